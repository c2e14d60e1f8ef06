"""Several runs in one allocation. Each has a supervisor of its own, forked from this one."""

import os
import signal
import traceback
from pathlib import Path
from typing import Dict, List, Tuple

from ..records.formats import Failure, Submission
from ..records.run_files import RunFiles
from .allocation import memory_mb, requeue
from .attempt import more_memory
from .monitor import Signals, log
from .process_tree import adopt_orphans, descendants, end_all
from .run import NEEDS_MEMORY, NEEDS_TIME, Task
from .table import SupervisorConfig


class Pack:
    def __init__(
        self, script: Path, policy: SupervisorConfig, submission: Submission, rows: Dict[int, RunFiles]
    ) -> None:
        tasks = [(index, Task(script, policy, submission, files)) for index, files in sorted(rows.items())]
        self.policy = policy
        self.waiting: List[Tuple[int, Task]] = tasks
        self.running: Dict[int, Task] = {}
        self.unfinished: List[Task] = []
        self.needs_memory = False
        self.has_failed = False

    def run(self, signals: Signals) -> int:
        warned = stopped = False
        while self.running or (self.waiting and not (warned or stopped)):
            while self.waiting and len(self.running) < self.policy.at_once and not (warned or stopped):
                self.start(*self.waiting.pop(0), signals)
            signals.pause(1 if self.running else 0)
            self.reap()
            # The warning comes to the batch shell alone. So does TERM, from `scancel --batch`.
            if signal.SIGUSR1 in signals.seen and not warned:
                warned = self.tell(signal.SIGUSR1)
            if signals.stopped() and not stopped:
                stopped = self.tell(signal.SIGTERM)
        end_all(descendants, 1)
        left = self.unfinished + [task for _, task in self.waiting if not task.is_answered()]
        if left and not stopped and left[0].may_requeue():
            self.come_back(left)
        return int(bool(left or self.has_failed))

    def tell(self, number: int) -> bool:
        for pid in self.running:
            os.kill(pid, number)
        return True

    def start(self, index: int, task: Task, signals: Signals) -> None:
        if task.is_answered():
            return
        pid = os.fork()
        if pid:
            self.running[pid] = task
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

    def reap(self) -> None:
        for pid in list(self.running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            task, code = self.running.pop(pid), os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1
            self.unfinished += [task] * (code in (NEEDS_TIME, NEEDS_MEMORY))
            self.needs_memory |= code == NEEDS_MEMORY
            self.has_failed |= code != 0

    def come_back(self, left: List[Task]) -> None:
        at_once, now = self.policy.at_once, memory_mb()
        memory = more_memory(self.policy, now and now // at_once) if self.needs_memory else None
        refusal = requeue(str(left[0].slurm_id), memory and memory * at_once)
        cause = "out-of-memory" if self.needs_memory else "time-limit"
        for task in left if refusal else ():
            task.stand_down(
                Failure(cause, f"it needs another allocation, and Slurm would not requeue: {refusal}")
            )


def supervise_in_pack(index: int, task: Task, inherited: Signals) -> int:
    signals = Signals()
    signals.seen.update(inherited.seen)
    adopt_orphans()
    os.environ["HPCJOBS_CPUS"] = str(task.policy.cpus)
    for descriptor, stream in ((1, "out"), (2, "err")):
        path = task.layout.log(task.run.job, os.environ["SLURM_ARRAY_JOB_ID"], index, stream)
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), descriptor)
    return task.supervise(signals)
