"""What `submit` and `retry` do about runs that used something that has changed since."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence

from ..errors import OutdatedError
from ..plan.runs import Plan, describe_runs
from ..records.advice import command_line, identifying
from ..records.fingerprints import LITTER, LOGS, list_files, matcher
from ..records.formats import Failure
from ..records.layout import Run, run_label
from ..records.staleness import UNCHECKED, find_staleness
from ..status.changes import ChangeFinder
from ..status.state import LIVE, Change, RunState, describe_changes
from ..status.states import CODE_CHANGED
from ..store.catalog import RunRecord

log = logging.getLogger("hpcjobs")


def runs_to_redo(
    finder: ChangeFinder, plan: Plan, states: Mapping[Run, RunState], wanted: Collection[Run], may_redo: bool
) -> set[Run]:
    """The runs that must start afresh. Unless `may_redo`, it raises if that would discard any work."""
    starting, redo, at_stake = set(plan.start), set(), {}
    for run, group in plan.groups.items():
        state, record = states[run], states[run].record
        if group.recorded or run in plan.forced or not record.attempts or state.state == "running":
            continue
        if not record.is_done and run not in starting:
            continue
        if changes := _own_changes(finder, record):
            redo.add(run)
            if _has_work(finder, state, group.job.resumes):
                at_stake[run] = changes
    finder.comparer.remember()
    if at_stake and not may_redo:
        raise _error(plan, states, at_stake, wanted)
    if at_stake:
        log.info("Starting afresh, as they are outdated: %s.", describe_runs(at_stake))
    return {run for run in redo if states[run].state not in LIVE}


def _own_changes(finder: ChangeFinder, record: RunRecord) -> list[Change]:
    origin = finder.catalog.origin(record)
    conflicts = finder.comparer.conflicts(origin).items()
    changes = {key: Change(origin.job, key, min(others), origin.used[key]) for key, others in conflicts}
    return [*(changes | {change.key: change for change in finder.changes(origin)}).values()]


def _has_work(finder: ChangeFinder, state: RunState, resumes: bool) -> bool:
    """Whether the run has a result, or something to resume from, that it would keep but for the change."""
    record, files = state.record, state.record.files
    if record.is_done:
        return state.cause in (None, CODE_CHANGED, UNCHECKED) and not record.is_forced
    if not resumes or files.is_cleaned():
        return False
    with contextlib.suppress(Failure):
        upstream = {run_label(up): files.layout.attempts(up) for up in files.upstream}
        found = find_staleness(files, upstream, finder.catalog.contents)
        if found and found.cause != UNCHECKED:
            return False
    places = [files.out, files.layout.work(files.run)]
    result = None  # That of a failed attempt does not count for the next.
    with contextlib.suppress(Failure):
        places += files.outside_outputs().values()
        result = files.resolve(files.spec.result) if files.spec.result else None
    return any(
        info.size and place / name != result
        for place in places
        for name, info in list_files(place, matcher(LITTER + LOGS)).files.items()
    )


def _error(
    plan: Plan,
    states: Mapping[Run, RunState],
    at_stake: Mapping[Run, Sequence[Change]],
    wanted: Collection[Run],
) -> OutdatedError:
    lines = ["what these runs used has changed, so nothing was submitted."]
    by_cause: dict[tuple[str, str, bool], list[Run]] = {}
    for run, changes in at_stake.items():
        by_cause.setdefault((run.job, describe_changes(changes), states[run].record.is_done), []).append(run)
    for (_, names, is_done), runs in by_cause.items():
        seconds = sum(_seconds(states[run].record) for run in runs)
        unfinished = "" if is_done else ", unfinished"
        lines.append(f"  {describe_runs(runs)} ({_duration(seconds)} of work{unfinished}): {names}")
    choices = ["To start them afresh, add --redo."]
    for job in dict.fromkeys(run.job for run in at_stake):
        own = [run for run in at_stake if run.job == job]
        first, *rest = map(identifying, {run.group: plan.groups[run].spec for run in own}.values())
        shared = {key: text for key, text in first.items() if all(other.get(key) == text for other in rest)}
        command = command_line("accept", plan.groups[own[0]].spec, [run.seed for run in own], shared)
        choices.append(f"To keep those of {job}, if the change is harmless: {command}")
    may_use_recorded = all(run not in wanted and states[run].state == "done" for run in at_stake)
    if may_use_recorded:
        choices.append("To build on them as they are, add --recorded.")
    return OutdatedError("\n".join(lines + choices), at_stake, may_use_recorded)


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else "under 2 minutes"


def _seconds(record: RunRecord) -> float:
    """The time of all the attempts that made the run's folder."""
    if record.index_entry and record.attempts == 1 and record.index_entry.seconds.isdecimal():
        return int(record.index_entry.seconds)
    attempts = record.history()[record.first_attempt - 1 :]
    return sum(max(0, end.time - start.time) for start, end in attempts if start and end)
