"""What `submit` and `retry` do about runs that used something that has changed since."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence

from ..errors import InputError, OutdatedError
from ..plan.runs import Plan, describe_runs
from ..records.advice import command_line, picking
from ..records.code import checkpoints_written
from ..records.fingerprints import LITTER, LOGS, list_files, matcher
from ..records.formats import Failure
from ..records.layout import Run, whole_run
from ..records.staleness import UNCHECKED, find_staleness, upstream_attempts
from ..records.usage import FILE, split_key
from ..status.changes import ChangeFinder, conflict_changes
from ..status.state import ALL_CODE_COUNTS, LIVE, Change, RunState, describe_changes
from ..status.states import CODE_CHANGED, and_shards
from ..store.catalog import Catalog, RunRecord
from ..store.syntax import syntax_digest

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
        whole = whole_run(run)
        if whole != run and (states[whole].record.is_done and whole not in starting):
            continue  # The merged run has recorded what its shards used.
        if changes := _own_changes(finder, record):
            redo.add(run)
            if _has_work(finder, state, group.job.resumes):
                at_stake[run] = changes
    finder.comparer.remember()
    if at_stake and not may_redo:
        raise _error(finder.catalog, plan, states, at_stake, wanted)
    if at_stake:
        _check_syntax(finder, at_stake)
        log.info("Starting afresh, as they are outdated: %s.", describe_runs(at_stake))
    return {run for run in redo if states[run].state not in LIVE}


def _own_changes(finder: ChangeFinder, record: RunRecord) -> list[Change]:
    origin = finder.catalog.origin(record)
    changes = [*conflict_changes(finder.catalog, origin), *finder.changes(origin)]
    return [*{change.key: change for change in changes}.values()]


def _has_work(finder: ChangeFinder, state: RunState, resumes: bool) -> bool:
    """Whether the run has a result, or something to resume from, that it would keep but for the change."""
    record, files = state.record, state.record.files
    if record.is_done:
        return state.cause in (None, CODE_CHANGED, UNCHECKED) and not record.is_forced
    if not resumes or files.is_cleaned():
        return False
    with contextlib.suppress(Failure):
        found = find_staleness(files, upstream_attempts(files), finder.catalog.contents)
        if found and found.cause != UNCHECKED:
            return False
    places = [files.out, files.layout.work(files.run)]
    results = []  # That of a failed attempt does not count for the next.
    with contextlib.suppress(Failure):
        places += files.outside_outputs().values()
        results = files.result_paths()
    return bool(_checkpoint_in_project(record)) or any(
        info.size and place / name not in results
        for place in places
        for name, info in list_files(place, matcher(LITTER + LOGS)).files.items()
    )


def _checkpoint_in_project(record: RunRecord) -> str | None:
    """One that an unfinished run may have written. Starting afresh does not take it away."""
    start, end = record.start, record.end
    if record.is_done or not start or not end:
        return None
    return next(checkpoints_written(record.layout, start.time, end.time), None)


def _check_syntax(finder: ChangeFinder, at_stake: Mapping[Run, Sequence[Change]]) -> None:
    """Good runs must not be archived for an attempt that cannot start."""
    edits = {change: run for run, changes in at_stake.items() for change in changes}
    for change, run in edits.items():
        kind, name = split_key(change.key)
        origin = finder.catalog.origin(finder.catalog.record(run))
        if kind == FILE and name.endswith(".py") and not origin.is_assumed(change.key):
            old, new = (finder.comparer.text(origin, name, version) for version in (change.old, change.new))
            if old and new and syntax_digest(name, old) and not syntax_digest(name, new):
                raise InputError(
                    f"{name} has a syntax error now, so nothing was submitted. "
                    "If it only needs a later Python than that of hpcjobs, submit its job with --force."
                )


def _error(
    catalog: Catalog,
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
        seconds = sum(_seconds(catalog.record(run)) for run in set(and_shards(catalog, runs)))
        unfinished = "" if is_done else ", unfinished"
        lines.append(f"  {describe_runs(runs)} ({_duration(seconds)} of work{unfinished}): {names}")
    if any(catalog.origin(states[run].record).is_assumed(c.key) for run in at_stake for c in at_stake[run]):
        lines.append(ALL_CODE_COUNTS)
    left = next(filter(None, (_checkpoint_in_project(states[run].record) for run in at_stake)), None)
    first = f"remove checkpoints outside their folders, such as {left}, and " if left else ""
    choices = [f"To start them afresh, {first}add --redo."]
    for job in dict.fromkeys(run.job for run in at_stake):
        own = [run for run in at_stake if run.job == job]
        shared = picking({run.group: plan.groups[run].spec for run in own}.values(), catalog.specs(job))
        command = command_line("accept", plan.groups[own[0]].spec, [run.seed for run in own], shared)
        resume = "" if all(states[run].record.is_done for run in own) else ", so that they can resume"
        choices.append(f"To keep those of {job}{resume}, if the change is harmless: {command}")
    may_use_recorded = all(whole_run(run) not in wanted and states[run].state == "done" for run in at_stake)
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
