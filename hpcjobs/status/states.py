"""Work out each run's state from its records and from what Slurm reports."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence

from ..plan.ordering import upstream_first
from ..records.contents import some_names
from ..records.formats import Failure, Outcome
from ..records.layout import Layout, Run, run_label
from ..records.liveness import JobRef, Liveness, SchedulerSnapshot
from ..records.staleness import UNCHECKED, find_staleness, stat_digest
from ..records.usage import key_name
from ..store.catalog import Catalog, RunRecord
from ..store.pulled import PulledCatalog
from .logs import log_tail
from .shards import with_shards
from .state import LIVE, UNSUCCESSFUL, RunState, job_refs

# An `sbatch` that timed out may still be taken up by the controller.
SECONDS_IN_FLIGHT = 120
CODE_CHANGED = "code-changed"
Progress = Callable[[Sequence[RunState]], None]


def get_states(catalog: Catalog, runs: Iterable[Run]) -> dict[Run, RunState]:
    """The states of these runs and of all that they depend on, upstream first."""
    ordered = upstream_first(runs, lambda run: catalog.record(run).files.upstream)
    if isinstance(catalog, PulledCatalog):
        return {run: _as_pulled(catalog, run) for run in ordered}
    records = {run: catalog.record(run) for run in ordered}
    refs = {run: job_refs(record) for run, record in records.items() if not record.is_indexed_done}
    undecided = {
        run: [ref for ref in found if not records[run].outcome(ref.token)] for run, found in refs.items()
    }
    scheduler = SchedulerSnapshot([ref for found in undecided.values() for ref in found])
    states: dict[Run, RunState] = {}
    for run, record in records.items():
        upstream = [states[up] for up in record.files.upstream]
        if run not in refs:
            states[run] = _finished(record, upstream, catalog)
        elif any(scheduler.liveness(scheduler.with_slurm_id(ref)).kind == "gone" for ref in undecided[run]):
            # A task may have ended, and written its end, between the reading of its files and of the queue.
            reread = record.reread()
            states[run] = _state(reread, job_refs(reread), upstream, scheduler, catalog)
        else:
            states[run] = _state(record, refs[run], upstream, scheduler, catalog)
        if catalog.damaged_groups and states[run].state == "done" and run[:2] in catalog.damaged_groups:
            detail = f"{catalog.layout.spec(*run[:2])} cannot be read. Submit the job again to mend it"
            states[run] = RunState(record, "failed", "damaged-record", detail)
    catalog.comparer.remember()
    return states


def _as_pulled(catalog: PulledCatalog, run: Run) -> RunState:
    """Neither this machine's Slurm nor its disks can say anything of it."""
    record, entry = catalog.record(run), catalog.entry(run)
    shards = tuple(_as_pulled(catalog, shard) for shard in record.shards)
    is_verified = entry.state not in LIVE
    return RunState(record, entry.state, entry.cause, entry.detail, is_verified, shards=shards, pulled=entry)


def and_shards(catalog: Catalog, runs: Iterable[Run]) -> list[Run]:
    return [each for run in runs for each in (*catalog.record(run).shards, run)]


def shown_states(catalog: Catalog, runs: Iterable[Run]) -> dict[Run, RunState]:
    """As `get_states`, with the shards of a run folded into its state."""
    states = get_states(catalog, runs)
    if catalog.remote:
        return states
    if sharded := {run: shards for run, state in states.items() if (shards := state.record.shards)}:
        own = get_states(catalog, [shard for shards in sharded.values() for shard in shards])
        states |= {run: with_shards(states[run], [own[s] for s in shards]) for run, shards in sharded.items()}
    return states


def poll(layout: Layout, runs: Sequence[Run]) -> list[RunState]:
    states = shown_states(Catalog(layout), runs)
    return [states[run] for run in runs]


def poll_interval(seconds_waited: float) -> float:
    """It grows to a minute, because sites ask that the controller is not polled every few seconds."""
    return min(60, 1 + seconds_waited / 8)


def wait_until_ended(layout: Layout, runs: Sequence[Run], progress: Progress) -> list[RunState]:
    began = time.monotonic()
    while True:
        states = poll(layout, runs)
        progress(states)
        if not any(state.state in LIVE for state in states):
            return states
        time.sleep(poll_interval(time.monotonic() - began))


def _state(
    record: RunRecord,
    refs: list[JobRef],
    upstream: list[RunState],
    scheduler: SchedulerSnapshot,
    catalog: Catalog,
) -> RunState:
    live: list[tuple[JobRef, Liveness]] = []
    ended: list[tuple[JobRef, Outcome]] = []
    for ref in map(scheduler.with_slurm_id, refs):
        outcome, liveness = record.outcome(ref.token), scheduler.liveness(ref)
        if ref.has_failed:
            task = scheduler.queued(ref)
            if task and task.live and task.state != "COMPLETING" and not outcome:
                live.append((ref, liveness))
            elif not (task or outcome or scheduler.cluster(ref).error):
                record.record_outcome(ref.token, Outcome("passed", None, "Slurm has forgotten its job"))
            elif outcome:
                ended.append((ref, outcome))
            continue
        if outcome and outcome.cause == "lost" and (task := scheduler.queued(ref)) and task.live:
            outcome, liveness = None, Liveness("live", task)
        if outcome is None and liveness.kind != "gone":
            live.append((ref, liveness))
        else:
            outcome = outcome or _find_outcome(record, ref, liveness, upstream)
            if not ref.is_overtaken:
                ended.append((ref, outcome))
    finished = _finished(record, upstream, catalog) if record.is_done and not record.is_forced else None
    if finished and finished.is_reusable:
        return finished
    if live:
        state = _live(record, live, upstream)
        conflict = _conflict(record, catalog) if state.state == "running" and record.is_unfinished else None
        if conflict:
            return state._replace(
                detail="; ".join(filter(None, [state.detail, f"it will be stale: {conflict}"]))
            )
        return state
    if finished:
        return finished
    for ref, outcome in reversed(ended):
        if outcome.cause == "gate-closed" and not any(up.is_gate_closed for up in upstream):
            return RunState(record, "stale", "upstream-redone", "the gate before it is no longer closed")
        if outcome.state != "passed":
            return RunState(
                record, outcome.state, outcome.cause, outcome.detail, last=ref, logs=outcome.logs or {}
            )
    if record.end and record.end.cause == "gate-closed":
        return _stale(record, upstream, catalog) or RunState(
            record, "skipped", "gate-closed", record.end.detail
        )
    return _unsuccessful(record)


def _live(record: RunRecord, live: list[tuple[JobRef, Liveness]], upstream: list[RunState]) -> RunState:
    ref, liveness = live[0]
    refs = tuple(ref for ref, _ in live)

    def state(name: str, detail: str, cause: str | None = None) -> RunState:
        if original := record.copied_from(ref.token):
            detail = "; ".join(filter(None, [detail, f"this is a copy, and the job writes to {original}"]))
        return RunState(record, name, cause, detail, liveness.kind != "unknown", refs, ref)

    may_wait = not ref.has_attempt and (
        record.files.spec.awaited or (liveness.task and liveness.task.started)
    )
    if may_wait and (awaited := record.waiting_for(ref.token)):
        return state("pending", awaited)
    has_open_attempt, is_packed = ref.has_attempt and not record.end, record.is_packed(ref.token)
    is_running = (
        liveness.task.started and (has_open_attempt or not is_packed) if liveness.task else has_open_attempt
    )
    if is_running:
        return state("running", liveness.task.waiting if liveness.task else liveness.why)
    if not ref.has_attempt and (blocked := _blocked(record, upstream, liveness)):
        return state("skipped", blocked.detail, blocked.cause)
    if liveness.task and liveness.task.held:
        return state("pending", liveness.task.waiting)._replace(is_held=True)
    waits_for = next((f"waiting for {up.record.run.job}" for up in upstream if up.state in LIVE), "")
    restart = f"after {record.end.cause}: " if record.end and record.end.state == "interrupted" else ""
    in_queue = (
        (liveness.task.waiting or "waiting for its turn in the pack") if liveness.task else "waiting to start"
    )
    reason = liveness.why or waits_for or in_queue
    restart = restart.replace("cancelled", "an interruption").replace("preempted", "a preemption")
    return state("pending", restart + reason)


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


def _blocked(record: RunRecord, upstream: list[RunState], liveness: Liveness) -> Outcome | None:
    not_needed = {up.record.run for up in failed_upstream(record, upstream)}
    blockers = [up for up in upstream if up.state in UNSUCCESSFUL and up.record.run not in not_needed]
    if blockers:
        up = min(blockers, key=lambda up: up.is_gate_closed)  # A failure says more than a closed gate.
        if up.is_gate_closed:
            return Outcome("skipped", "gate-closed", f"{run_label(up.record.run)} is behind a closed gate")
        return Outcome("skipped", "upstream-failed", f"{run_label(up.record.run)} is {up.state}")
    if liveness.task and liveness.task.reason == "DependencyNeverSatisfied":
        return Outcome("skipped", "upstream-failed", "a run that it needs failed")
    return None


def _find_outcome(record: RunRecord, ref: JobRef, liveness: Liveness, upstream: list[RunState]) -> Outcome:
    """Find out why a submission ended without finishing its run, and record that."""
    if ref.on_slurm and not ref.slurm_id:
        outcome = Outcome("failed", "not-submitted", ref.refusal or "the submission did not reach Slurm")
        if ref.refusal or time.time() - ref.time < SECONDS_IN_FLIGHT:
            return outcome
    elif (place := record.written_elsewhere(ref.token)) and not _was_cancelled(liveness):
        detail = f"the project was copied or moved while this was live, so its job wrote to {place}"
        return Outcome("failed", "project-moved", detail)  # Not recorded, since those files may yet follow.
    elif not ref.has_attempt and (blocked := _blocked(record, upstream, liveness)):
        outcome = blocked
    else:
        outcome = _outcome_from_slurm(record, ref, liveness)
    record.record_outcome(ref.token, outcome)
    return outcome


def _was_cancelled(liveness: Liveness) -> bool:
    return bool(liveness.task and liveness.task.state == "CANCELLED")


def _outcome_from_slurm(record: RunRecord, ref: JobRef, liveness: Liveness) -> Outcome:
    state, cause = (liveness.task.outcome if liveness.task else None) or ("failed", "lost")
    if cause != "lost" and liveness.task:
        return Outcome(state, cause, f"Slurm ended it as {liveness.task.state}")
    from .. import causes

    is_packed = record.is_packed(ref.token)
    tail = log_tail({**ref.logs, **(record.pack_log(ref.slurm_id or "") if is_packed else {})})
    finding = causes.diagnose_slurmstepd(tail) if ref.on_slurm else None
    if finding and finding.cause.name != "requeued":
        cause = finding.cause.name
        return Outcome("cancelled" if cause == "cancelled" else "failed", cause, finding.cause.summary)
    if "No space left on device" in tail[-2000:] or "Disk quota exceeded" in tail[-2000:]:
        return Outcome("failed", "disk-full", "its records could not be written")
    if liveness.task and liveness.task.exit_code and not ref.has_attempt:
        return Outcome("failed", "launch-failure", "the script failed before the run could start")
    where = "Slurm no longer has it" if ref.on_slurm else "its process is gone"
    return Outcome("failed", "lost", f"{where}, and it left no record of an end")


def _attempts(upstream: list[RunState]) -> dict[str, int]:
    return {run_label(up.record.run): up.record.attempts for up in upstream}


def _stale_by_upstream(record: RunRecord, upstream: list[RunState]) -> RunState | None:
    not_needed = {up.record.run for up in failed_upstream(record, upstream)}
    for up in upstream:
        if (up.state == "stale" or up.state in LIVE) and up.record.run not in not_needed:
            change = "is stale" if up.state == "stale" else "is being run again"
            return RunState(record, "stale", "upstream-redone", f"{run_label(up.record.run)} {change}")
    return None


def _stale(record: RunRecord, upstream: list[RunState], catalog: Catalog) -> RunState | None:
    with contextlib.suppress(Failure):
        found = find_staleness(record.files, _attempts(upstream), catalog.contents)
        if found and found.cause != UNCHECKED:
            return RunState(record, "stale", *found)
    return _stale_by_upstream(record, upstream)


def _conflict(record: RunRecord, catalog: Catalog) -> str | None:
    """In words, what the run has used in two versions, or in another than the submitted one."""
    origin = catalog.origin(record)
    conflicts = catalog.comparer.conflicts(origin)
    if conflicts and not record.is_done:
        conflicts = {key: others for key, others in conflicts.items() if not origin.is_assumed(key)}
    if not conflicts or not origin.usage:
        return None
    is_mixed = any(
        others.intersection(origin.usage.earlier.get(key, ())) for key, others in conflicts.items()
    )
    when = "while it ran, or between its attempts" if is_mixed else "between submission and use"
    return f"{some_names([key_name(key) for key in conflicts], most=5)} changed {when}"


def _finished(record: RunRecord, upstream: list[RunState], catalog: Catalog) -> RunState:
    state = _checked_on_disk(record, upstream, catalog)
    if state.state == "done" and (conflict := _conflict(record, catalog)):
        return RunState(record, "stale", CODE_CHANGED, conflict)
    return state


def _checked_on_disk(record: RunRecord, upstream: list[RunState], catalog: Catalog) -> RunState:
    files, attempts = record.files, _attempts(upstream) if upstream else {}
    if upstream and (stale := _stale_by_upstream(record, upstream)):
        return stale
    try:
        checked = stat_digest(files, attempts, catalog.contents)
        if record.index_entry and record.index_entry.stat_digest == checked:
            return RunState(record, "done")
        if not record.end or record.end.state != "done":
            return _unsuccessful(record)
        found = find_staleness(files, attempts, catalog.contents)
        if found:
            return RunState(record, "done" if found.cause == UNCHECKED else "stale", *found)
        if missing := files.missing_outputs(record.end, catalog.contents):
            return RunState(record, "done", "outputs-gone", f"{missing[0]} is gone or has been replaced")
    except Failure as failure:
        return RunState(
            record, "done", None, f"its files cannot be checked: {failure.detail}", verified=False
        )
    record.index(checked)
    return RunState(record, "done")


def _unsuccessful(record: RunRecord) -> RunState:
    end = record.end
    if end is None or end.state in ("interrupted", "done"):
        return RunState(record, "failed", "lost", "there is no record of its end")
    state = RunState(record, end.state, end.cause, end.detail)
    if end.cause not in ("error", "killed"):
        return state
    from .. import causes

    tail = log_tail(state.log_files)
    stated = causes.stated_error(tail) if end.cause == "error" else None
    if finding := causes.diagnose(tail):
        name = finding.cause.name
        return state._replace(
            cause=name, detail=stated if stated and name == "server-error" else finding.cause.summary
        )
    return state._replace(detail=f"{end.detail}: {stated}") if stated else state
