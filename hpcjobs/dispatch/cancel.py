"""Stop runs, and what waits for them."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence

from .. import slurm
from ..config.project import Config
from ..errors import Error
from ..node.layout import Run, run_label
from ..node.processes import is_alive, this_process
from ..node.records import Start, Verdict
from ..status.carriers import carriers_of
from ..status.select import Selection, select, with_downstream
from ..status.state import Carrier, RunState
from ..status.survey import survey
from ..store.catalog import Catalog, RunRecord


def cancel(config: Config, selection: Selection, force: bool = False) -> list[RunState]:
    """`force` marks runs as cancelled even where nothing can confirm that they have stopped."""
    catalog = Catalog(config.layout)
    runs = select(config, catalog, selection)
    states = survey(catalog, with_downstream(catalog, runs))
    user = this_process()["user"]
    chosen = {run for run in runs if any(carrier.user == user for carrier in states[run].live)}
    for run, state in states.items():
        if state.live and state.state != "running" and not chosen.isdisjoint(state.record.files.upstream):
            chosen.add(run)
    doomed = [state for run, state in states.items() if run in chosen]
    stop_if_reached(doomed, "cancelled with hpcjobs cancel", force)
    return doomed


def stop_if_reached(states: Sequence[RunState], reason: str, force: bool = False) -> None:
    for state in states:
        if not state.verified and not force:
            raise Error(
                f"cannot reach {run_label(state.record.run)} ({state.detail}), so nothing was cancelled. "
                "Try again later. If you know that it has ended: "
                f"{state.record.files.command('cancel')} --force"
            )
    stop(states, reason)


def stop(states: Sequence[RunState], reason: str) -> None:
    """Only what the survey has just seen to be ours, and this user's."""
    user = this_process()["user"]
    carriers = [(state, carrier) for state in states for carrier in state.live if carrier.user == user]
    tasks = {c.slurm_id for state, c in carriers if c.slurm_id and state.verified}
    try:
        slurm.cancel(tasks - _needed_by_others(carriers))
    except slurm.Unreachable as error:
        raise Error(f"{error}. Nothing was cancelled; try again later.") from None
    # Downstream first: a local runner that saw only the upstream run cancelled would record `skipped`.
    for state, carrier in reversed(carriers):
        # Read anew, because a run that was pending may have started since.
        record = state.record.reread()
        start = record.start if record.is_unfinished else None
        record.settle(carrier.token, Verdict("cancelled", "cancelled", reason))
        if (
            start
            and start.token == carrier.token
            and not start.slurm_id
            and not _has_other_runs(record, start)
            and is_alive(start.host, start.pid, start.born)
        ):
            with contextlib.suppress(ProcessLookupError):
                os.kill(start.pid, signal.SIGTERM)


def _has_other_runs(record: RunRecord, start: Start) -> bool:
    """Under bare bash one process takes every row in turn. It stops a run by its verdict, and goes on."""
    own = (row.submission for row in record.rows if row.submission.token == start.token)
    return any(submission.pid == start.pid and len(submission.rows) > 1 for submission in own)


def _needed_by_others(carriers: Sequence[tuple[RunState, Carrier]]) -> set[str | None]:
    """The tasks of packs that hold runs which are to go on. In those, a run is stopped by its verdict."""
    doomed = {state.record.run for state, _ in carriers}
    packs = {c.slurm_id: (state.record, c) for state, c in carriers if state.record.is_packed(c.token)}
    if not packs:
        return set()
    catalog, needed = Catalog(carriers[0][0].record.layout), set()
    for task, (record, carrier) in packs.items():
        submission = next(row.submission for row in record.rows if row.submission.token == carrier.token)
        rows = (row for row in submission.rows if row[0] // submission.pack == carrier.task)
        for run in {Run(record.run.job, group, seed) for _, group, seed, _ in rows} - doomed:
            other = catalog.record(run)
            if any(c.token == carrier.token for c in carriers_of(other)) and not other.verdict(carrier.token):
                needed.add(task)
    return needed
