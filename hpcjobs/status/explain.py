"""Why a run is as it is, with the evidence and what to do next."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from .. import causes
from ..config.units import format_megabytes, format_seconds
from ..errors import spelt_out
from ..records.advice import command_line, identifying, on_remote
from ..records.layout import shard_label
from ..records.secrets import redact
from ..records.texts import is_private_name
from ..records.usage import FILE, acceptances, split_key
from ..store.catalog import Catalog, RunRecord
from ..store.versions import Origin
from .changes import conflict_changes
from .logs import OWN_LINE, log_tail
from .state import ALL_CODE_COUNTS, LIVE, RunState, describe_changes
from .states import CODE_CHANGED

MOST_DIFFS = 5
MOST_DIFF_LINES = 20
# For these the record says it all, and the log's end would only mislead.
_NOT_IN_THE_LOG = (
    "upstream-failed",
    "upstream-redone",
    "input-changed",
    "input-unchecked",
    "code-changed",
    "result-changed",
    "unlit-frames",
    "outputs-gone",
    "not-submitted",
    "gate-closed",
    "bad-metric",
    "wait-timeout",
    "path-in-use",
    "shared-checkpoint",
    "project-moved",
    "shard-failed",
)
_IN_THE_SERVERS_LOG = ("server-start", "server-died", "server-exposed")
# Times, sizes, addresses and process ids differ between seeds that fail in the same way.
_NUMBER = re.compile(r"0x[0-9a-f]+|-?[0-9][0-9.]*(e[+-][0-9]+)?( ?([KMGT]i?B|bytes))?")
_WIDTH_COMPARED = 200


def explain(
    state: RunState, label: Mapping[str, str], secrets: Collection[str], alike: Sequence[RunState] = ()
) -> Iterator[str]:
    """`label` has the parameters that set this run's group apart. `secrets` are values to mask.

    The commands in the fix cover the runs in `alike` too.
    """
    seeds = list(dict.fromkeys(each.record.run.seed for each in (state, *alike)))
    lines = _lines(state, label, seeds)
    if state.pulled:
        lines = _pulled_lines(state, state.pulled.explanation or lines)
    return (spelt_out(redact(line, secrets)) for line in lines)


def _pulled_lines(state: RunState, lines: Iterable[str]) -> Iterator[str]:
    remote = state.record.remote
    yield "; ".join(filter(None, [f"Remote: {state.record.place}", state.other_places]))
    for line in lines:
        if line.startswith("Fix: "):
            start, accept, rest = line.partition("hpcjobs accept")
            line = (
                on_remote(start, remote)
                + on_remote(accept, state.remote_to_accept_on)
                + on_remote(rest, remote)
            )
        yield line


def group_alike(states: Sequence[RunState]) -> list[list[RunState]]:
    """Put together the seeds of a group that have the same problem."""
    groups: dict[object, list[RunState]] = {}
    for state in states:
        has_problem = (state.cause or state.outdated) and state.state not in LIVE
        groups.setdefault(_problem(state) if has_problem else state.record.run, []).append(state)
    return list(groups.values())


def _problem(state: RunState) -> tuple[object, ...]:
    run = state.record.run
    if state.pulled:  # Its commands name its own seed.
        return (run,)
    detail = re.sub(rf"\bseed[ _]{run.seed}\b", "seed", state.detail)
    shown: Sequence[str] = ()
    if state.cause and state.cause not in _NOT_IN_THE_LOG:
        tail = _program_output(state)
        if finding := _finding(state, tail):
            shown = finding.lines[-1:]
        elif state.cause in ("error", "killed"):
            shown = causes.last_error(tail)
    error = tuple(_NUMBER.sub("0", line)[:_WIDTH_COMPARED] for line in shown)
    return run.job, run.group, state.state, state.cause, state.outdated, detail, error


def _lines(state: RunState, label: Mapping[str, str], seeds: Sequence[int | None]) -> Iterator[str]:
    cause, detail = causes.find_cause(state.cause or ""), state.detail
    if state.cause == "hang" and (finding := causes.diagnose_hang(log_tail(state.log_files))):
        cause, detail = finding.cause, f"{detail}: {finding.cause.summary}"
    elif state.cause in _IN_THE_SERVERS_LOG and (finding := causes.diagnose(_program_output(state))):
        detail = f"{detail}: {finding.cause.summary}"
    if detail:
        yield f"{'Now' if state.state in LIVE else 'Cause'}: {detail}"
    yield from _evidence(state)
    lost = next((shard for shard in state.shards if shard.state == "failed"), None)
    if lost and state.state in LIVE:
        yield f"Failed, {shard_label(lost.record.run.group)}: {lost.detail}"
        yield from _evidence(lost)
        cause = causes.find_cause(lost.cause or "")
    if state.outdated:
        yield f"Outdated: {describe_changes(state.outdated, state.record.run.job)} changed since it was used"
    yield from _differences(state)
    if cause:
        yield "Fix: " + _with_commands(_fix_for(cause, state), state, label, seeds)
    elif state.outdated and state.state == "done":
        fix = "To run it again: {submit} --redo. If the change is harmless: {accept}"
        yield "Fix: " + _with_commands(fix, state, label, seeds)
    yield from (f"Accepted {line}" for line in acceptance_lines(state.record))
    decision = state.record.provenance().get("gate") if not state.is_gate_closed else None
    if isinstance(decision, dict):
        yield f"The gate {'passed' if decision.get('passed') else 'fell back'}: {decision.get('why')}"
    yield from _earlier_attempts(state)
    yield from _usage(max(state.shards, key=lambda shard: shard.elapsed or 0, default=state))
    if state.state not in ("done", "stale") and not state.is_gate_closed:
        yield from (f"Log: {path}" for path in state.log_files if state.record.attempts or state.logs)
    if state.record.stacks():
        yield f"Processes: {state.record.stacks()}"


def _fix_for(cause: causes.Cause, state: RunState) -> str:
    if _states_its_error(state):
        return "If a parameter is wrong, submit the job with the right one. After any other change: {retry}"
    # A run that never started has no provenance, and may have a container.
    provenance = state.record.provenance()
    return cause.host_fix if cause.host_fix and provenance and not provenance.get("image") else cause.fix


def _with_commands(fix: str, state: RunState, label: Mapping[str, str], seeds: Sequence[int | None]) -> str:
    spec = state.record.files.spec
    picked = {key.removeprefix(f"{spec.job}."): text for key, text in identifying(spec).items()}
    commands = {
        f"{{{verb}}}": command_line(verb, spec, seeds, {**picked, **label}) for verb in ("retry", "accept")
    }
    commands["{submit}"] = command_line("submit", spec, seeds, state.record.overrides)
    return re.sub("|".join(commands), lambda match: commands[match[0]], fix)


def _differences(state: RunState) -> Iterator[str]:
    """The first lines of a diff for each file that has changed, or that the run used in two versions."""
    if not state.outdated and state.cause != CODE_CHANGED:
        return
    catalog = state.record.catalog
    origin, comparer = catalog.origin(state.record), catalog.comparer
    by_key = {change.key: change for change in (*state.outdated, *conflict_changes(catalog, origin))}
    files = [change for key, change in by_key.items() if split_key(key)[0] == FILE]
    if any(change.job == origin.job and origin.is_assumed(change.key) for change in files):
        yield ALL_CODE_COUNTS
    for change in files[:MOST_DIFFS]:
        name = split_key(change.key)[1]
        comparer.paths[change.new] = str(catalog.layout.project / name)
        if lines := file_diff(catalog, name, (origin, change.old), (origin, change.new)):
            yield f"In {name}:"
            yield from (f"    {line}" for line in lines)


def file_diff(catalog: Catalog, name: str, *versions: tuple[Origin, str]) -> list[str]:
    """Between two versions of a file, if both are still to be had."""
    old, new = (catalog.comparer.text(origin, name, version) for origin, version in versions)
    if old is None or new is None or is_private_name(name):
        return []
    return [line[:200] for line in diff_lines(old.decode(errors="replace"), new.decode(errors="replace"))]


def diff_lines(old: str, new: str) -> list[str]:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[2:]
    more = [f"and {len(lines) - MOST_DIFF_LINES:,} more lines"] if len(lines) > MOST_DIFF_LINES else []
    return [*lines[:MOST_DIFF_LINES], *more]


def acceptance_lines(record: RunRecord) -> Iterator[str]:
    for entry in acceptances(record.layout, record.run, record.first_attempt):
        note = f": {entry['note']}" if entry.get("note") else ""
        yield f"by {entry.get('user')} on {entry.get('date')}, for {entry.get('what')}{note}"


def _evidence(state: RunState) -> Iterator[str]:
    if not causes.find_cause(state.cause or "") or state.cause in _NOT_IN_THE_LOG:
        return
    if _states_its_error(state):
        return
    tail = _program_output(state)
    finding = _finding(state, tail)
    lines = finding.lines if finding else causes.log_excerpt(tail)
    if lines:
        yield "The log shows it:" if finding else "The log ends:"
        yield from ("    " + "".join(c if c.isprintable() else " " for c in line) for line in lines)


def _states_its_error(state: RunState) -> bool:
    """Whether the run's detail is the program's own message, so that the log has nothing to add."""
    stated = state.cause == "error" and causes.stated_error(_program_output(state))
    return bool(stated and stated in state.detail)


def _program_output(state: RunState) -> str:
    lines = log_tail(state.log_files).splitlines(True)
    if state.cause in _IN_THE_SERVERS_LOG:
        mark = causes.SERVER_LINE
        return "".join(line.removeprefix(mark) for line in lines if line.startswith(mark))
    return "".join(line for line in lines if not line.startswith(OWN_LINE))


def _finding(state: RunState, tail: str) -> causes.Diagnosis | None:
    """The lines that show the run's cause or, for a hang, what it was waiting for."""
    if state.cause == "hang":
        return causes.diagnose_hang(tail)
    findings = (causes.diagnose(tail), causes.diagnose_slurmstepd(tail))
    return next((finding for finding in findings if finding and finding.cause.name == state.cause), None)


def _earlier_attempts(state: RunState) -> Iterator[str]:
    ends = [state.record.files.last_word(number) for number in range(1, state.record.attempts)]
    if ends:
        words = [
            (end.cause or end.state).replace("cancelled", "stopped") if end else "cut off" for end in ends
        ]
        yield f"Earlier attempts: {', '.join(words[-10:])}"


def _usage(state: RunState) -> Iterator[str]:
    start, end, built_on = state.record.start, state.record.end, state.record.files.input_snapshot()
    if not start or state.state in LIVE:
        return
    if not isinstance(start.asked.get("seconds"), int) or not isinstance(
        start.asked.get("mem_mb"), int | None
    ):
        return
    memory_asked = format_megabytes(start.asked["mem_mb"]) if start.asked.get("mem_mb") else ""
    if not end or state.elapsed is None:
        if memory_asked:
            limit = f", and {format_seconds(start.asked['seconds'])}" if start.asked["seconds"] else ""
            yield f"Asked for: {memory_asked} of memory{limit}"
        return
    asked = memory_asked and f" of {memory_asked}"
    limit = (
        f" of {format_seconds(start.asked['seconds'])}" if start.slurm_id and start.asked["seconds"] else ""
    )
    yield f"Used: {end.peak_mb}M{asked} of memory at its peak, and {format_seconds(state.elapsed)}{limit}"
    if end.state == "done" and built_on:
        series = [(s, e) for s, e in state.record.history()[built_on.first - 1 :] if s and e]
        seconds = sum(e.time - s.time for s, e in series)
        memory = math.ceil(max(e.peak_mb for _, e in series) * 1.25 / 512) * 512
        duration = max(600, math.ceil(seconds * 1.5 / 300) * 300)
        advice = f"mem {format_megabytes(max(memory, 512))}, time {format_seconds(duration)}"
        yield f"Next time, ask for about: {advice}"
