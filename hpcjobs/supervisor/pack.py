"""Several runs in one allocation. Each has a supervisor of its own, forked from this one."""

import math
import os
import signal
import time
import traceback
from pathlib import Path
from typing import Dict, List, Optional, Tuple

from ..records.formats import Failure, Submission
from ..records.run_files import RunFiles
from .allocation import free_port, memory_mb, requeue, seconds_left
from .attempt import more_memory
from .monitor import Signals, log
from .process_tree import adopt_orphans, descendants, end_all
from .run import NEEDS_MEMORY, NEEDS_TIME, RunSupervisor
from .table import SupervisorConfig


class PackSupervisor:
    def __init__(
        self, script: Path, config: SupervisorConfig, submission: Submission, rows: Dict[int, RunFiles]
    ) -> None:
        tasks = [
            (index, RunSupervisor(script, config, submission, files)) for index, files in sorted(rows.items())
        ]
        self.config = config
        self.waiting: List[Tuple[int, RunSupervisor]] = tasks
        self.running: Dict[int, RunSupervisor] = {}
        self.unfinished: List[RunSupervisor] = []
        self.began: Dict[int, float] = {}
        self.longest = 0.0  # Of the runs that this allocation has finished.
        self.deadline: Optional[float] = None
        self.needs_memory = False
        self.has_failed = False

    def run(self, signals: Signals) -> int:
        warned = stopped = False
        while self.running or (self.waiting and not (warned or stopped)):
            while self.waiting and len(self.running) < self.config.at_once and not (warned or stopped):
                self.start(*self.waiting.pop(0), signals)
            signals.pause(1 if self.running else 0)
            self.reap()
            # Only this process gets Slurm's USR1, and the TERM of `scancel --batch`.
            if signal.SIGUSR1 in signals.seen and not warned:
                self.signal_runs(signal.SIGUSR1)
                warned = True
            if signals.stopped() and not stopped:
                self.signal_runs(signal.SIGTERM)
                stopped = True
        end_all(descendants, 1)
        left = self.unfinished + [task for _, task in self.waiting if not task.is_finished()]
        if left and not stopped and left[0].may_requeue():
            self.requeue_pack(left)
        return int(bool(left or self.has_failed))

    def signal_runs(self, number: int) -> None:
        for pid in self.running:
            os.kill(pid, number)

    def start(self, index: int, task: RunSupervisor, signals: Signals) -> None:
        if task.is_finished():
            return
        task.is_late = len(self.began) >= self.config.at_once
        if task.is_late and not self.has_time_for(task):
            self.unfinished.append(task)
            return
        if self.config.at_once > 1:  # Programs would otherwise work one port out from the job's id.
            os.environ.update(dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], str(free_port())))
        pid = os.fork()
        if pid:
            self.running[pid], self.began[pid] = task, time.monotonic()
            return
        status = 1
        try:
            status = supervise_in_pack(index, task, signals)
        except SystemExit:
            pass
        except OSError as error:
            log(f"cannot keep the run's records: {error}")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def has_time_for(self, task: RunSupervisor) -> bool:
        """Whether it should end before the warning, judging by the runs before it."""
        if self.deadline is None:
            left = seconds_left(str(task.slurm_id))
            self.deadline = math.inf if left is None else time.monotonic() + left
        left_now = self.deadline - time.monotonic()
        return left_now >= min(self.config.time_limit or math.inf, self.longest + self.config.grace)

    def reap(self) -> None:
        for pid in list(self.running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            task, code = self.running.pop(pid), os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1
            if code in (NEEDS_TIME, NEEDS_MEMORY):
                self.unfinished.append(task)
            self.longest = max(self.longest, time.monotonic() - self.began[pid])
            self.needs_memory |= code == NEEDS_MEMORY
            self.has_failed |= code != 0

    def requeue_pack(self, left: List[RunSupervisor]) -> None:
        at_once, now = self.config.at_once, memory_mb()
        memory = more_memory(self.config, now and now // at_once) if self.needs_memory else None
        refusal = requeue(str(left[0].slurm_id), memory and memory * at_once)
        if not refusal:
            return
        cause = "out-of-memory" if self.needs_memory else "time-limit"
        for task in left:
            task.record_outcome(
                Failure(cause, f"it needs another allocation, and Slurm would not requeue: {refusal}")
            )


def supervise_in_pack(index: int, task: RunSupervisor, inherited: Signals) -> int:
    signals = Signals()
    signals.seen.update(inherited.seen)
    adopt_orphans()
    os.environ["HPCJOBS_CPUS"] = str(task.config.cpus)
    for descriptor, stream in ((1, "out"), (2, "err")):
        path = task.layout.log(task.run.job, os.environ["SLURM_ARRAY_JOB_ID"], index, stream)
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), descriptor)
    return task.supervise(signals)
