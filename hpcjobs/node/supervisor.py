"""The entry point: find this task's run, claim it, attempt it, and decide whether to try again."""

import getpass
import json
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from .attempt import Attempt, Policy, allotted_cpus, more_memory, storage_failure
from .claim import holder, take
from .layout import Layout, Run, run_label
from .outputs import RunFiles
from .processes import adopt_orphans, birth
from .records import End, Failure, NewerFormat, Spec, Start, Submission, Verdict, load, save
from .scheduler import array_indices, array_task, memory_mb, requeue, task_state
from .watch import Signals, log_sizes, say

SECONDS_FOR_A_HOLDER_TO_END = 300


def this_process() -> Dict[str, Any]:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    pid = os.getpid()
    return {"time": time.time(), "user": user, "host": socket.gethostname(), "pid": pid, "born": birth(pid)}


class Task:
    """One row of a submission."""

    def __init__(self, script: Path, policy: Policy, submission: Submission, files: RunFiles) -> None:
        self.script = script
        self.policy = policy
        self.submission = submission
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.slurm_id = array_task() if submission.on_slurm else None
        before = [row[3] for row in submission.rows if (row[1], row[2]) == self.run[1:]]
        self.forced_after = before[0] if before and submission.force else -1

    def supervise(self, signals: Signals) -> int:
        while True:
            try:
                number, start, upstream = self.claim(signals)
            except Failure as failure:
                return self.stand_down(failure)
            attempt = Attempt(self.script, self.policy, self.submission, self.files, number)
            end = attempt.run(start, upstream, self.forced_after, signals)
            again, memory = self.may_restart(end, start, signals)
            attempt.publish(end._replace(state="interrupted") if again else end)
            say(f"{run_label(self.run)}: " + (end.detail or "done") + (". Trying again" if again else ""))
            if not again:
                return 0 if end.state == "done" else 1
            if self.slurm_id:
                refusal = requeue(self.slurm_id, memory)
                if refusal:
                    detail = f"{end.detail}, and Slurm would not requeue it: {refusal}"
                    self.stand_down(Failure(end.cause or "error", detail))
                return 1
            signals.seen.pop(signal.SIGUSR1, None)

    def stand_down(self, failure: Failure) -> int:
        say(f"{run_label(self.run)}: {failure.detail}")
        path = self.layout.verdict(self.run, self.layout.attempts(self.run), self.submission.token)
        save(
            path, Verdict(failure.state, failure.cause, failure.detail, dict.fromkeys(log_sizes(), 0)), False
        )
        return 0 if failure.state == "passed" else 1

    def claim(self, signals: Signals) -> Tuple[int, Start, Dict[str, int]]:
        deadline = time.monotonic() + SECONDS_FOR_A_HOLDER_TO_END
        while True:
            last = self.layout.attempts(self.run)
            start = self.start_after(last)
            verdict = load(Verdict, self.layout.verdict(self.run, last, start.token))
            if signals.stopped() and self.slurm_id:
                raise SystemExit(1)  # Slurm may be requeueing the task, and knows which.
            if signals.stopped() or (verdict and verdict.state == "cancelled" and not self.slurm_id):
                raise Failure("cancelled", "cancelled before it started", "cancelled")
            state = holder(self.layout, self.run, last, start)
            if state == "running":
                raise Failure("", "another task is running it, so there is nothing to do", "passed")
            if state == "over":
                upstream = self.check(last)
                if take(self.layout.attempt(self.run, last + 1), "start.json", start):
                    return last + 1, start, upstream
            elif time.monotonic() > deadline:
                raise Failure("lost", f"attempt {last} may still be running. If not: hpcjobs cancel --force")
            else:
                signals.await_stop(3)

    def start_after(self, last: int) -> Start:
        earlier = load(Start, self.layout.attempt(self.run, last) / "start.json")
        restarts: Dict[str, int] = {}
        if earlier and earlier.token == self.submission.token:
            end, restarts = self.files.end(last), dict(earlier.restarts)
            kind = restart_kind(end.cause if end else None)
            restarts[kind] = restarts.get(kind, 0) + 1
        asked = {
            "seconds": self.policy.seconds,
            "mem_mb": memory_mb() if self.slurm_id else None,
            "cpus": allotted_cpus(self.policy),
            "gpus": self.policy.gpus,
        }
        return Start(
            token=self.submission.token,
            slurm_id=self.slurm_id,
            slurm_name=self.submission.slurm_name,
            logs=log_sizes(),
            restarts=restarts,
            asked=asked,
            **this_process(),
        )

    def check(self, last: int) -> Dict[str, int]:
        """Raises unless there is work to do and all that it needs is there. Returns the upstream attempts."""
        files = self.files
        upstream = {up.job: self.layout.attempts(up) for up in files.upstream}
        end = files.end(last)
        is_done = end and end.state == "done" and not files.gone(end) and not files.outdated(upstream)
        if is_done and last > self.forced_after:
            raise Failure("", f"already done, in {files.out}", "passed")
        # Slurm forgets a finished job after MinJobAge, and then treats it as having succeeded.
        for up in files.upstream:
            self.check_upstream(up, upstream[up.job])
        for path in files.inputs().values():
            if not path.exists():
                raise Failure("missing-input", f"the input {path} does not exist")
        return upstream

    def check_upstream(self, up: Run, attempt: int) -> None:
        spec = load(Spec, self.layout.spec(up.job, up.group))
        files = RunFiles(self.layout, spec, up.seed) if spec else None
        end = files.end(attempt) if files else None
        advice = f"Run the script for {up.job} first ({up.job}.sbatch), or: hpcjobs submit {self.run.job}"
        if files and end and end.state == "done":
            for path in files.gone(end):
                raise Failure("upstream-missing", f"{path} of {run_label(up)} is gone. {advice}")
            if files.is_cleaned():
                raise Failure(
                    "upstream-missing", f"{run_label(up)} was cleaned. Run: hpcjobs submit {self.run.job}"
                )
        elif attempt:
            raise Failure("upstream-failed", f"{run_label(up)} is not done. {advice}", "skipped")
        else:
            raise Failure("upstream-missing", f"{run_label(up)} has not run. {advice}")

    def may_restart(self, end: End, start: Start, signals: Signals) -> Tuple[bool, Optional[int]]:
        """Whether to try again, and with how much memory if that must change."""
        kind = restart_kind(end.cause)
        limits = {"time-limit": self.policy.restarts, "hang": min(self.policy.restarts, 2)}
        limits.update({"out-of-memory": self.policy.restarts, "error": self.policy.retries})
        if end.state != "failed" or start.restarts.get(kind, 0) >= limits.get(kind, 0):
            return False, None
        if kind == "out-of-memory":
            memory = more_memory(self.policy, start.asked["mem_mb"])
            return memory is not None, memory
        if signals.stopped():
            return False, None
        # A requeue would revive a job that was cancelled a moment ago.
        return not self.slurm_id or task_state(self.slurm_id, start.slurm_name) in ("RUNNING", None), None


def restart_kind(cause: Optional[str]) -> str:
    if cause in ("time-limit", "hang", "out-of-memory"):
        return str(cause)
    return "error" if cause in ("error", "killed", "missing-output", "bad-result") else "other"


def register(
    layout: Layout, spec: Spec, seeds: Dict[int, Optional[int]], token: str, on_slurm: bool
) -> Submission:
    """Under bare `sbatch` or `bash`, the first task records what was asked for."""
    path = layout.submission(spec.job, token)
    submission = load(Submission, path)
    if submission:
        return submission
    layout.prepare()
    save(layout.spec(spec.job, spec.group), spec)
    submission = Submission(
        token=token,
        on_slurm=on_slurm,
        slurm_id=os.environ["SLURM_ARRAY_JOB_ID"] if on_slurm else None,
        slurm_name=os.environ.get("SLURM_JOB_NAME", spec.job),
        rows=[(i, spec.group, s, layout.attempts(Run(spec.job, spec.group, s))) for i, s in seeds.items()],
        **this_process(),
    )
    save(path, submission, replace=False)
    return submission


def seed_at(index: int, spec: Spec, seeds: List[Optional[int]], indices: List[int]) -> Optional[int]:
    if index in indices:
        return seeds[indices.index(index)]
    if spec.seeded and seeds == list(indices):  # The index is the seed, so `sbatch --array` may name any.
        return index
    raise SystemExit(
        f"hpcjobs: this script has no row {index}. Render it again with the seeds that you want."
    )


def run_rows(script: Path, table: Dict[str, Any], options: Dict[str, str]) -> int:
    spec, policy, env = Spec(**table["group"]), Policy(**table["policy"]), os.environ
    project = Path(env["PWD"])
    root = Path(os.path.normpath(project / env["HPCJOBS_ROOT"]))
    records = Path(os.path.normpath(project / (env.get("HPCJOBS_RECORDS") or root / "records")))
    layout = Layout(project, root, records)
    on_slurm = "--row" not in options and array_task() is not None
    if on_slurm:
        mine, token = [int(env["SLURM_ARRAY_TASK_ID"])], "slurm-" + env["SLURM_ARRAY_JOB_ID"]
    else:
        mine = [int(options["--row"])] if "--row" in options else table["rows"]
        token = "bash-" + os.urandom(4).hex()
    token = options.get("--token", token)
    is_first = on_slurm and not layout.submission(spec.job, token).exists()
    asked = array_indices(table["rows"]) if is_first else mine
    seeds = {index: seed_at(index, spec, table["seeds"], table["rows"]) for index in asked}
    signals = Signals()
    submission = register(layout, spec, seeds, token, on_slurm)
    adopt_orphans()
    return max(
        Task(script, policy, submission, RunFiles(layout, spec, seeds[i])).supervise(signals) for i in mine
    )


def main(arguments: List[str]) -> int:
    """Takes the script's path, then `--token T` from `hpcjobs submit`, and `--row N` without Slurm."""
    table = json.loads(os.environ.pop("HPCJOBS_TABLE"))
    try:
        return run_rows(Path(arguments[0]), table, dict(zip(arguments[1::2], arguments[2::2])))
    except NewerFormat as error:
        say(str(error))
    except OSError as error:
        say(f"cannot keep the run's records: {storage_failure(error).detail}")
    return 1
