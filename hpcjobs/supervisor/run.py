"""Supervise one run: claim it, make an attempt, and decide whether to try again."""

import os
import signal
import time
from pathlib import Path
from typing import Dict, Optional, Tuple

from ..records.claims import attempt_state, create_claim
from ..records.contents import Contents
from ..records.formats import AttemptEnd, AttemptStart, Failure, Outcome, Submission, WaitReason, load, save
from ..records.layout import Run, names_in, run_label, shard_runs
from ..records.processes import this_process
from ..records.run_files import RunFiles
from ..records.staleness import upstream_attempts
from .allocation import array_task, may_requeue, memory_mb, requeue
from .attempt import Attempt, more_memory
from .monitor import Signals, log, log_sizes
from .readiness import NotYet, check_inputs, check_upstream, contents_until_signal, is_stale
from .restarts import reason_to_stop, restart_kind
from .shards import check_shards
from .table import SupervisorConfig, allotted_cpus, allotted_gpus, allotted_nodes

SECONDS_FOR_AN_ATTEMPT_TO_END = 300
SECONDS_TO_WAIT_ON_A_NODE = 15
# A run in a pack must not requeue its neighbours, so it asks for another allocation by these exit statuses.
NEEDS_TIME = 75
NEEDS_MEMORY = 76
# The attempt's number, its record, the upstream attempts, and the gate's `if_failed` run if that has failed.
Claim = Tuple[int, AttemptStart, Dict[str, int], Optional[Run]]


class NothingToDo(Failure):
    """The run is done, or another task has it. The script then exits 0."""

    def __init__(self, detail: str) -> None:
        super().__init__("", detail, "passed")


class RunSupervisor:
    def __init__(
        self, script: Path, config: SupervisorConfig, submission: Submission, files: RunFiles
    ) -> None:
        self.script = script
        self.config = config
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.slurm_id = array_task() if submission.on_slurm else None
        self.is_packed = bool(self.slurm_id and submission.pack > 1)
        self.is_late = False  # Other runs of its pack have had this allocation before it.
        before = [n for _, group, seed, n in submission.rows if (group, seed) == self.run[1:]]
        # With --force, the number of attempts that the run had when it was submitted. Those do not count.
        self.forced_after = before[0] if before and submission.force else -1

    def supervise(self, signals: Signals) -> int:
        while True:
            try:
                number, start, upstream, failed_upstream = self.claim_when_ready(signals)
            except Failure as failure:
                return self.record_outcome(failure)
            attempt = Attempt(self.script, self.config, self.submission, self.files, number)
            end = attempt.run(start, upstream, failed_upstream, self.forced_after, signals)
            end, again, memory = self.after(end, number, start, signals)
            attempt.record_end(end)
            log(f"{run_label(self.run)}: " + (end.detail or "done") + (". Trying again" if again else ""))
            if not again:
                return 0 if end.state == "done" else 1
            if self.is_packed and (memory or signal.SIGUSR1 in signals.seen or end.cause == "preempted"):
                return NEEDS_MEMORY if memory else NEEDS_TIME
            if self.slurm_id and not self.is_packed:
                refusal = requeue(self.slurm_id, memory)
                if refusal:
                    detail = f"{end.detail}, and Slurm would not requeue it: {refusal}"
                    self.record_outcome(Failure(end.cause or "error", detail))
                return 1
            signals.seen.pop(signal.SIGUSR1, None)

    def record_outcome(self, failure: Failure) -> int:
        """Record why this submission makes no further attempt. Returns the exit status."""
        log(f"{run_label(self.run)}: {failure.detail}")
        path = self.layout.outcome(self.run, self.layout.attempts(self.run), self.submission.token)
        whole_logs = dict.fromkeys(log_sizes(), 0)
        save(path, Outcome(failure.state, failure.cause, failure.detail, whole_logs), replace=False)
        return 0 if isinstance(failure, NothingToDo) else 1

    def claim_when_ready(self, signals: Signals) -> Claim:
        may_wait_in_queue = self.slurm_id and not self.is_packed
        requeue_at = time.monotonic() + SECONDS_TO_WAIT_ON_A_NODE if may_wait_in_queue else None
        while True:
            try:
                return self.claim(signals)
            except NotYet as reason:
                waited, limit = self.record_waiting(reason), self.config.wait_seconds
                if reason.is_timed and waited >= limit:
                    raise Failure("wait-timeout", f"gave up {reason.detail} after {limit} s") from None
                should_requeue = requeue_at and time.monotonic() > requeue_at and not signals.stopped()
                if should_requeue and self.slurm_id and self.may_requeue():
                    # The wait goes on in the queue, where it holds no GPU.
                    delay = min(900, 10 + waited / 2, limit - waited if reason.is_timed else 900)
                    if not requeue(self.slurm_id, None, int(delay)):
                        raise SystemExit(1) from None
                    requeue_at = None
                signals.await_stop(1 if reason.is_timed else 5)

    def record_waiting(self, reason: NotYet) -> float:
        """Returns how long this submission has waited, over all its requeues."""
        path = self.layout.waiting(self.run, self.submission.token)
        earlier = load(WaitReason, path)
        since = earlier.since if earlier and earlier.is_timed == reason.is_timed else time.time()
        if not earlier or earlier.detail != reason.detail:
            log(f"{run_label(self.run)}: {reason.detail}")
            save(path, WaitReason(since, reason.detail, reason.is_timed))
        return time.time() - since

    def is_finished(self) -> bool:
        """Whether this submission has finished with the run, whatever other submissions have done since.

        A requeued pack must not start a run again that has failed or been cancelled.
        """
        layout, token = self.layout, self.submission.token
        if any(name.endswith(f"_{token}.json") for name in names_in(layout.record(self.run))):
            return True
        numbers = range(1, layout.attempts(self.run) + 1)
        attempts = (
            (load(AttemptStart, layout.attempt(self.run, n) / "start.json"), self.files.end(n))
            for n in numbers
        )
        return any(s and s.token == token and end and end.state != "interrupted" for s, end in attempts)

    def may_requeue(self) -> bool:
        return not self.slurm_id or may_requeue(self.slurm_id)

    def claim(self, signals: Signals) -> Claim:
        deadline = time.monotonic() + SECONDS_FOR_AN_ATTEMPT_TO_END
        while True:
            last = self.layout.attempts(self.run)
            start = self.next_start(last)
            outcome = load(Outcome, self.layout.outcome(self.run, last, start.token))
            if signals.stopped() and self.slurm_id:
                raise SystemExit(1)  # Only Slurm knows whether this is a requeue or a cancellation.
            is_cancelled = outcome and outcome.state == "cancelled" and (self.is_packed or not self.slurm_id)
            if signals.stopped() or is_cancelled:
                raise Failure("cancelled", "cancelled before it started", "cancelled")
            state = attempt_state(self.layout, self.run, last, start)
            if state == "running":
                raise NothingToDo("another task is running it, so there is nothing to do")
            if state == "over":
                upstream = upstream_attempts(self.files)
                contents = contents_until_signal(self.layout, signals)
                self.check_not_done(last, upstream, contents)
                self.check_requeue(last, start)
                failed_upstream = check_upstream(self.files, upstream, start, contents)
                check_shards(self.files, shard_runs(self.run, self.config.shards), start, contents)
                check_inputs(self.files)
                if create_claim(self.layout.attempt(self.run, last + 1), "start.json", start):
                    return last + 1, start, upstream, failed_upstream
            elif time.monotonic() > deadline:
                cancel = self.files.command("cancel")
                raise Failure("lost", f"attempt {last} may still be running. If not: {cancel} --force")
            else:
                signals.await_stop(3)

    def next_start(self, last: int) -> AttemptStart:
        earlier = load(AttemptStart, self.layout.attempt(self.run, last) / "start.json")
        restarts: Dict[str, int] = {}
        if earlier and earlier.token == self.submission.token:
            restarts = dict(earlier.restarts)
            kind = restart_kind(self.config, earlier, self.files.last_word(last))
            restarts[kind] = restarts.get(kind, 0) + 1
        memory = memory_mb() if self.slurm_id else None
        asked = {
            "seconds": self.config.time_limit,
            "mem_mb": memory and memory // self.config.at_once,
            "cpus": allotted_cpus(self.config),
            "gpus": allotted_gpus(self.config),
            "nodes": allotted_nodes(self.config),
            "at_once": self.config.at_once,
            "is_late": self.is_late,
        }
        return AttemptStart(
            token=self.submission.token,
            slurm_id=self.slurm_id,
            slurm_name=self.submission.slurm_name,
            logs=log_sizes(),
            restarts=restarts,
            asked=asked,
            cluster=self.submission.cluster and os.environ.get("SLURM_CLUSTER_NAME"),
            **this_process(),
        )

    def check_not_done(self, last: int, upstream: Dict[str, int], contents: Contents) -> None:
        files, end = self.files, self.files.end(last)
        if not end or end.state != "done" or last <= self.forced_after:
            return
        if not is_stale(files, upstream, contents) and not files.missing_outputs(end, contents):
            raise NothingToDo(f"already done, in {files.out}")

    def check_requeue(self, last: int, start: AttemptStart) -> None:
        """Raise if this task is back in vain: its program has requeued it, or it got no more memory."""
        earlier = load(AttemptStart, self.layout.attempt(self.run, last) / "start.json")
        end = self.files.last_word(last)
        if not (earlier and end and earlier.token == start.token and end.state == "interrupted"):
            return
        if end.cause in ("time-limit", "cancelled"):
            failure = reason_to_stop(self.config, self.script, self.files, last, earlier, end)
            if failure:
                raise failure
        memory = start.asked["mem_mb"]
        if end.cause == "out-of-memory" and memory and memory <= earlier.asked["mem_mb"]:
            raise Failure("out-of-memory", f"{end.detail}, and Slurm gave it no more than {memory}M again")

    def after(
        self, end: AttemptEnd, number: int, start: AttemptStart, signals: Signals
    ) -> Tuple[AttemptEnd, bool, Optional[int]]:
        """The end to record, whether to ask for another attempt, and its memory if that must change."""
        if end.state != "failed":
            return end, False, None
        failure = reason_to_stop(self.config, self.script, self.files, number, start, end)
        if not failure and end.cause == "out-of-memory":
            memory = more_memory(self.config, start.asked["mem_mb"])
            return end._replace(state="interrupted") if memory else end, bool(memory), memory
        if self.slurm_id and (signals.stopped() or not self.may_requeue()):
            # Slurm is ending the job, which may be what broke the command. It may also requeue it.
            cause = end.cause if end.cause in ("time-limit", "preempted") else "cancelled"
            return end._replace(state="interrupted", cause=cause), False, None
        if failure:
            return end._replace(cause=failure.cause, detail=failure.detail), False, None
        again = not signals.stopped()
        return end._replace(state="interrupted") if again else end, again, None
