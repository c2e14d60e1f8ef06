"""Put the files and Slurm's word together into each run's state."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterable

from ..records.fingerprints import stamp
from ..records.formats import Failure, Outcome
from ..records.layout import Run, run_label
from ..store.catalog import Catalog, RunRecord
from .carriers import Fate, Witness, carriers_of
from .logs import log_tail
from .state import LIVE, UNSUCCESSFUL, Carrier, RunState

# An `sbatch` that timed out may still be taken up by the controller.
SECONDS_IN_FLIGHT = 120


def get_states(catalog: Catalog, runs: Iterable[Run]) -> dict[Run, RunState]:
    """The states of these runs and of all that they rest on, upstream first."""
    records: dict[Run, RunRecord] = {}

    def visit(run: Run) -> None:
        if run not in records:
            record = catalog.record(run)
            for up in record.files.upstream:
                visit(up)
            records[run] = record

    for run in runs:
        visit(run)
    carriers = {run: carriers_of(record) for run, record in records.items() if not record.is_settled}
    unanswered = {
        run: [c for c in found if not records[run].verdict(c.token)] for run, found in carriers.items()
    }
    witness = Witness([carrier for found in unanswered.values() for carrier in found])
    states: dict[Run, RunState] = {}
    stamp_once = functools.cache(stamp)  # Many runs share one dataset.
    for run, record in records.items():
        upstream = [states[up] for up in record.files.upstream]
        if run not in carriers:
            states[run] = _finished(record, upstream, stamp_once)
        elif any(witness.fate(witness.identify(c)).kind == "gone" for c in unanswered[run]):
            # A task may have ended, and written its end, between the reading of its files and of the queue.
            anew = record.reread()
            states[run] = _state(anew, carriers_of(anew), upstream, witness, stamp_once)
        else:
            states[run] = _state(record, carriers[run], upstream, witness, stamp_once)
        if catalog.undescribed and states[run].state == "done" and run[:2] in catalog.undescribed:
            detail = f"{catalog.layout.spec(*run[:2])} cannot be read. Submit the job again to mend it"
            states[run] = RunState(record, "failed", "damaged-record", detail)
    return states


def _state(
    record: RunRecord,
    carriers: list[Carrier],
    upstream: list[RunState],
    witness: Witness,
    stamp_of: Callable[..., str],
) -> RunState:
    live: list[tuple[Carrier, Fate]] = []
    ended: list[tuple[Carrier, Outcome]] = []
    for carrier in map(witness.identify, carriers):
        verdict, fate = record.verdict(carrier.token), witness.fate(carrier)
        if verdict and verdict.cause == "lost" and (task := witness.queued(carrier)) and task.live:
            verdict, fate = None, Fate("live", task)
        if verdict is None and fate.kind != "gone":
            live.append((carrier, fate))
        else:
            verdict = verdict or _settle(record, carrier, fate, upstream)
            ended += [] if carrier.is_overtaken else [(carrier, verdict)]
    finished = _finished(record, upstream, stamp_of) if record.is_done and not record.is_forced else None
    if finished and finished.is_reusable:
        return finished
    if live:
        return _live(record, live, upstream)
    if finished:
        return finished
    for carrier, verdict in reversed(ended):
        if verdict.cause == "gate-closed" and not any(up.is_closed for up in upstream):
            return RunState(record, "stale", "upstream-redone", "the gate before it is no longer closed")
        if verdict.state != "passed":
            return RunState(
                record, verdict.state, verdict.cause, verdict.detail, last=carrier, logs=verdict.logs or {}
            )
    if record.end and record.end.cause == "gate-closed":
        return _outdated(record, upstream) or RunState(record, "skipped", "gate-closed", record.end.detail)
    return _unsuccessful(record)


def _live(record: RunRecord, live: list[tuple[Carrier, Fate]], upstream: list[RunState]) -> RunState:
    carrier, fate = live[0]
    carriers = tuple(c for c, _ in live)

    def state(name: str, detail: str, cause: str | None = None) -> RunState:
        return RunState(record, name, cause, detail, fate.kind != "unknown", carriers, carrier)

    may_wait = not carrier.has_attempt and (record.files.spec.awaited or (fate.task and fate.task.started))
    if may_wait and (awaited := record.waiting_for(carrier.token)):
        return state("pending", awaited)
    is_at_work, is_packed = carrier.has_attempt and not record.end, record.is_packed(carrier.token)
    if fate.task.started and (is_at_work or not is_packed) if fate.task else is_at_work:
        return state("running", fate.task.waiting if fate.task else fate.why)
    if not carrier.has_attempt and (blocked := _blocked(record, upstream, fate)):
        return state("skipped", blocked.detail, blocked.cause)
    waits_for = next((f"waiting for {up.record.run.job}" for up in upstream if up.state in LIVE), "")
    restart = f"after {record.end.cause}: " if record.end and record.end.state == "interrupted" else ""
    in_queue = fate.task.waiting or "waiting for its turn in the pack" if fate.task else "waiting to start"
    reason = fate.why or waits_for or in_queue
    return state("pending", restart.replace("cancelled", "an interruption") + reason)


def failed_upstream(record: RunRecord, upstream: list[RunState]) -> list[RunState]:
    """The upstream runs that the gate does without, because the one that it names has failed."""
    jobs = record.files.spec.optional_upstream
    if not jobs:
        return []
    optional_upstream = [up for up in upstream if up.record.run.job in jobs]
    has_failed = any(
        up.record.run.job == jobs[0] and up.state == "failed" and up.record.attempts
        for up in optional_upstream
    )
    return optional_upstream if has_failed else []


def _blocked(record: RunRecord, upstream: list[RunState], fate: Fate) -> Outcome | None:
    excused = {up.record.run for up in failed_upstream(record, upstream)}
    blockers = [up for up in upstream if up.state in UNSUCCESSFUL and up.record.run not in excused]
    for up in sorted(blockers, key=lambda up: up.is_closed):
        if up.is_closed:
            return Outcome("skipped", "gate-closed", f"{run_label(up.record.run)} is behind a closed gate")
        return Outcome("skipped", "upstream-failed", f"{run_label(up.record.run)} is {up.state}")
    if fate.task and fate.task.reason == "DependencyNeverSatisfied":
        return Outcome("skipped", "upstream-failed", "a run that it needs failed")
    return None


def _settle(record: RunRecord, carrier: Carrier, fate: Fate, upstream: list[RunState]) -> Outcome:
    """Why a submission ended without finishing its run."""
    if carrier.on_slurm and not carrier.slurm_id:
        verdict = Outcome("failed", "not-submitted", carrier.refusal or "the submission did not reach Slurm")
        if carrier.refusal or time.time() - carrier.time < SECONDS_IN_FLIGHT:
            return verdict
    elif not carrier.has_attempt and (blocked := _blocked(record, upstream, fate)):
        verdict = blocked
    else:
        verdict = _last_word(record, carrier, fate)
    record.settle(carrier.token, verdict)
    return verdict


def _last_word(record: RunRecord, carrier: Carrier, fate: Fate) -> Outcome:
    state, cause = (fate.task.outcome if fate.task else None) or ("failed", "lost")
    if cause != "lost" and fate.task:
        return Outcome(state, cause, f"Slurm ended it as {fate.task.state}")
    from .. import causes

    is_packed = record.is_packed(carrier.token)
    tail = log_tail({**carrier.logs, **(record.pack_log(carrier.slurm_id or "") if is_packed else {})})
    finding = causes.slurm_verdict(tail) if carrier.on_slurm else None
    if finding and finding.cause.name != "requeued":
        cause = finding.cause.name
        return Outcome("cancelled" if cause == "cancelled" else "failed", cause, finding.cause.summary)
    if "No space left on device" in tail[-2000:] or "Disk quota exceeded" in tail[-2000:]:
        return Outcome("failed", "disk-full", "its records could not be written")
    if fate.task and fate.task.exit_code and not carrier.has_attempt:
        return Outcome("failed", "launch-failure", "the script failed before the run could start")
    where = "Slurm no longer has it" if carrier.on_slurm else "its process is gone"
    return Outcome("failed", "lost", f"{where}, and it left no record of an end")


def _attempts(upstream: list[RunState]) -> dict[str, int]:
    return {run_label(up.record.run): up.record.attempts for up in upstream}


def _overturned(record: RunRecord, upstream: list[RunState]) -> RunState | None:
    excused = {up.record.run for up in failed_upstream(record, upstream)}
    for up in upstream:
        if (up.state == "stale" or up.state in LIVE) and up.record.run not in excused:
            change = "is stale" if up.state == "stale" else "is being run again"
            return RunState(record, "stale", "upstream-redone", f"{run_label(up.record.run)} {change}")
    return None


def _outdated(record: RunRecord, upstream: list[RunState]) -> RunState | None:
    with contextlib.suppress(Failure):
        if outdated := record.files.outdated(_attempts(upstream)):
            return RunState(record, "stale", *outdated)
    return _overturned(record, upstream)


def _asked_for_since(record: RunRecord, upstream: list[RunState]) -> bool:
    """If so, an upstream run may have been removed and made again, which the seal does not show."""
    if not upstream:
        return False
    made = max((row.submission.time for row in record.rows if row.attempts < record.attempts), default=0)
    return any(up.record.rows and up.record.rows[-1].submission.time > made for up in upstream)


def _finished(record: RunRecord, upstream: list[RunState], stamp_of: Callable[..., str]) -> RunState:
    files, attempts = record.files, _attempts(upstream) if upstream else {}
    if upstream and (overturned := _overturned(record, upstream)):
        return overturned
    try:
        seal = files.seal(attempts, stamp_of)
        if record.marker and record.marker.seal == seal and not _asked_for_since(record, upstream):
            return RunState(record, "done")
        if not record.end or record.end.state != "done":
            return _unsuccessful(record)
        outdated = files.outdated(attempts)
        if outdated:
            return RunState(record, "stale", *outdated)
        for path in files.gone(record.end):
            return RunState(record, "done", "outputs-gone", f"{path} is gone or has been replaced")
    except Failure as failure:
        return RunState(
            record, "done", None, f"its files cannot be checked: {failure.detail}", verified=False
        )
    if not record.marker or record.marker.seal != seal:
        record.index(seal)
    return RunState(record, "done")


def _unsuccessful(record: RunRecord) -> RunState:
    end = record.end
    if end is None or end.state in ("interrupted", "done"):
        return RunState(record, "failed", "lost", "there is no record of its end")
    state = RunState(record, end.state, end.cause, end.detail)
    if end.cause not in ("error", "killed"):
        return state
    from .. import causes

    finding = causes.diagnose(log_tail(state.log_files))
    return state._replace(cause=finding.cause.name, detail=finding.cause.summary) if finding else state
