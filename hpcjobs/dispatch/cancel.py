"""Stop runs, and what waits for them."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence

from .. import slurm
from ..config.project import Config
from ..errors import Error, InputError
from ..plan.runs import describe_runs
from ..records.formats import AttemptStart, Outcome
from ..records.layout import Run, run_label
from ..records.liveness import JobRef
from ..records.processes import is_alive, this_process
from ..status.select import Selection, select, with_downstream
from ..status.state import RunState, job_refs
from ..status.states import and_shards, get_states
from ..store.catalog import Catalog, RunRecord


def cancel(config: Config, selection: Selection, force: bool = False) -> list[RunState]:
    """`force` marks runs as cancelled even where nothing can confirm that they have stopped."""
    catalog = Catalog(config.layout)
    runs = select(config, catalog, selection)
    states = get_states(catalog, and_shards(catalog, with_downstream(catalog, runs)))
    user = this_process()["user"]
    chosen = {run for run in and_shards(catalog, runs) if any(ref.user == user for ref in states[run].live)}
    for run, state in states.items():
        if state.live and state.state != "running" and not chosen.isdisjoint(state.record.files.upstream):
            chosen.add(run)
    to_cancel = [state for run, state in states.items() if run in chosen]
    stop_verified(to_cancel, "cancelled with hpcjobs cancel", force)
    return to_cancel


def stop_verified(states: Sequence[RunState], reason: str, force: bool = False) -> None:
    for state in () if force else states:
        _refuse_in_a_copy(state)
        if not state.verified:
            raise Error(
                f"cannot reach {run_label(state.record.run)} ({state.detail}), so nothing was cancelled. "
                "Try again later. If you know that it has ended: "
                f"{state.record.files.command('cancel')} --force"
            )
    stop(states, reason)


def _refuse_in_a_copy(state: RunState) -> None:
    if original := next(filter(None, (state.record.copied_from(ref.token) for ref in state.live)), None):
        raise InputError(
            f"this project is a copy, and the job of {run_label(state.record.run)} belongs to {original}. "
            "Nothing was cancelled. Cancel it there, or add --force to give the run up in this copy alone."
        )


def stop(states: Sequence[RunState], reason: str) -> None:
    """Cancel the live jobs of these runs, if they are this user's."""
    user = this_process()["user"]
    refs = [(state, ref) for state in states for ref in state.live if ref.user == user]
    own = [(state, ref) for state, ref in refs if not state.record.copied_from(ref.token)]
    needed = _needed_by_others(own)
    tasks: dict[str | None, set[str]] = {}
    for state, ref in own:
        if ref.slurm_id and state.verified and ref.slurm_id not in needed:
            tasks.setdefault(ref.cluster, set()).add(ref.slurm_id)
    try:
        for cluster, ids in tasks.items():
            slurm.cancel(ids, cluster)
    except slurm.Unreachable as error:
        raise Error(f"{error}. Nothing was cancelled; try again later.") from None
    unstopped = []
    # Downstream first: a local runner that saw only the upstream run cancelled would record `skipped`.
    for state, ref in reversed(refs):
        # Read again, because a run that was pending may have started since.
        record = state.record.reread()
        start = record.start if record.is_unfinished else None
        record.record_outcome(ref.token, Outcome("cancelled", "cancelled", reason))
        if (
            start
            and start.token == ref.token
            and not start.slurm_id
            and not record.copied_from(ref.token)
            and not _has_other_runs(record, start)
            and is_alive(start.host, start.pid, start.process_start_time)
        ):
            with contextlib.suppress(ProcessLookupError):
                os.kill(start.pid, signal.SIGTERM)
        elif ref.slurm_id not in tasks.get(ref.cluster, ()) and not record.outcome(ref.token):
            unstopped.append(record.run)  # Only its record could have stopped it.
    if unstopped:
        raise Error(
            f"{describe_runs(unstopped)} could not be cancelled, as nothing can be written in "
            f"{states[0].record.layout.records}. Free some space (hpcjobs clean), and cancel again."
        )


def _has_other_runs(record: RunRecord, start: AttemptStart) -> bool:
    """Under bare bash one process takes every row in turn. It polls for the outcome, and goes on."""
    own = (row.submission for row in record.rows if row.submission.token == start.token)
    return any(submission.pid == start.pid and len(submission.rows) > 1 for submission in own)


def _needed_by_others(refs: Sequence[tuple[RunState, JobRef]]) -> set[str | None]:
    """The tasks of packs that hold runs which are to go on. A run in them stops when it sees its outcome."""
    to_cancel = {state.record.run for state, _ in refs}
    packs = {c.slurm_id: (state.record, c) for state, c in refs if state.record.is_packed(c.token)}
    if not packs:
        return set()
    catalog, needed = Catalog(refs[0][0].record.layout), set()
    for task, (record, ref) in packs.items():
        submission = next(row.submission for row in record.rows if row.submission.token == ref.token)
        rows = (row for row in submission.rows if row[0] // submission.pack == ref.task)
        for run in {Run(record.run.job, group, seed) for _, group, seed, _ in rows} - to_cancel:
            other = catalog.record(run)
            if any(c.token == ref.token for c in job_refs(other)) and not other.outcome(ref.token):
                needed.add(task)
    return needed
