"""Run arrays under bash on this machine, as many runs at once as its cores and memory allow."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.project import Config
from ..plan.runs import Plan
from ..records.formats import Outcome
from ..records.layout import Run, run_label
from ..status.shards import with_shards
from ..status.state import LIVE, RunState
from ..status.states import Progress, get_states, wait_until_ended
from ..store.catalog import Catalog, RunRecord
from .notice import run_command
from .submissions import ArraySubmission, local_environment

if TYPE_CHECKING:
    import submitit


class LocalBackend:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.arrays: Sequence[ArraySubmission] = ()

    def submit(self, arrays: Sequence[ArraySubmission]) -> None:
        self.arrays = arrays

    def request_notice(self, plan: Plan, states: Mapping[Run, RunState]) -> None:
        """`wait` runs the command. There is no Slurm to send mail."""

    def wait(self, plan: Plan, progress: Progress) -> list[RunState]:
        LocalRunner(self.config, plan, self.arrays, progress).run()
        states = wait_until_ended(
            self.config.layout, plan.whole_runs, progress
        )  # Another process may have some.
        if self.arrays:
            run_command(self.config, states)
        return states

    def jobs(self) -> list[submitit.Job[Any]]:
        from .submitit_jobs import LocalRunJob, make_jobs

        return make_jobs(LocalRunJob, self.config.layout, self.arrays)


@dataclass(frozen=True)
class Capacity:
    cpus: int
    mem: int


def machine_capacity() -> Capacity:
    """What this process may use, within the limits of a container or an allocation."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpus = min(cpus, max(1, int(quota) // int(period)))
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return Capacity(cpus, memory >> 20)


@dataclass(frozen=True)
class _LocalRun:
    array: ArraySubmission
    index: int
    share: Capacity

    def record_outcome(self, record: RunRecord, outcome: Outcome) -> None:
        """Record how the run ended, unless it started an attempt or recorded an outcome itself."""
        token = self.array.submission.token
        if any(row.submission.token == token for row in record.open_rows) and not record.outcome(token):
            record.record_outcome(token, outcome)


@contextlib.contextmanager
def _handler_replaced(numbers: Sequence[int], old: Any, new: Any) -> Iterator[None]:
    """For those signals that have the handler `old`. Only the main thread can set one."""
    is_main = threading.current_thread() is threading.main_thread()
    replaced = [number for number in numbers if is_main and signal.getsignal(number) == old]
    for number in replaced:
        signal.signal(number, new)
    try:
        yield
    finally:
        for number in replaced:
            signal.signal(number, old)


def signals_as_interrupts() -> contextlib.AbstractContextManager[None]:
    """A closed terminal or a `kill` stops the runs as Ctrl-C does. Under nohup, a hangup does not."""
    return _handler_replaced((signal.SIGTERM, signal.SIGHUP), signal.SIG_DFL, signal.default_int_handler)


@contextlib.contextmanager
def _interrupts_delayed() -> Iterator[None]:
    """Raise an interrupt only after the block. A signal mask would do, but children inherit it."""
    stops, arrived = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP), list[int]()
    try:
        with _handler_replaced(stops, signal.default_int_handler, lambda number, _: arrived.append(number)):
            yield
    finally:
        if arrived:
            raise KeyboardInterrupt


class LocalRunner:
    def __init__(
        self, config: Config, plan: Plan, arrays: Sequence[ArraySubmission], progress: Progress
    ) -> None:
        self.config = config
        self.layout = config.layout
        self.plan = plan
        self.arrays = arrays
        self.progress = progress
        self.capacity = machine_capacity()
        self.max_running = arrays[0].submission.max_running if arrays else None
        self.waiting = {run: _LocalRun(b, i, self.share(b)) for b in arrays for i, run in b.runs.items()}
        self.running: dict[Run, tuple[_LocalRun, subprocess.Popen[bytes]]] = {}
        self.states: dict[Run, RunState] = {}
        self.ready: dict[Capacity, deque[Run]] = {}
        self.next_poll = 0.0

    def share(self, array: ArraySubmission) -> Capacity:
        """A run that asks for more than there is gets the whole machine."""
        asked = array.job.resources
        return Capacity(min(asked.cpus, self.capacity.cpus), min(asked.mem, self.capacity.mem))

    def run(self) -> None:
        with signals_as_interrupts():
            try:
                while self.waiting or self.running:
                    is_idle = not (self.running or any(self.ready.values()))
                    if is_idle or time.monotonic() >= self.next_poll:
                        self.poll()
                    self.start_what_fits()
                    self.wait_for_an_exit()
            finally:
                self.stop()

    def poll(self) -> None:
        """Poll less often when there are many runs, since each poll reads them all."""
        began, shown = time.monotonic(), self.plan.runs
        unsettled = [run for run in shown if run not in self.states or self.states[run].state in LIVE]
        self.states |= get_states(Catalog(self.layout), [*unsettled, *self.waiting])
        self.progress([self.shown_state(run) for run in self.plan.whole_runs])
        self.sort_waiting()
        self.next_poll = time.monotonic() + 10 * (time.monotonic() - began)

    def shown_state(self, run: Run) -> RunState:
        shards = [self.states[shard] for shard in self.states[run].record.shards if shard in self.states]
        state = with_shards(self.states[run], shards) if shards else self.states[run]
        is_between_shards = state.state == "pending" and any(shard.state == "done" for shard in shards)
        return state._replace(state="running") if is_between_shards else state

    def sort_waiting(self) -> None:
        self.ready = {}
        for run, task in list(self.waiting.items()):
            state = self.states[run]
            if state.state == "skipped":
                self.record_outcome(run, self.waiting.pop(run), Outcome("skipped", state.cause, state.detail))
            elif not state.live:  # Cancelled from another terminal.
                del self.waiting[run]
            elif not any(self.states[up].state in LIVE for up in self.plan.upstream(run)):
                self.ready.setdefault(task.share, deque()).append(run)

    def record_outcome(self, run: Run, task: _LocalRun, outcome: Outcome) -> None:
        task.record_outcome(self.states[run].record.reread(), outcome)

    def start_what_fits(self) -> None:
        for share, runs in self.ready.items():
            while runs and self.fits(share):
                run = runs.popleft()
                with _interrupts_delayed():  # `stop` must know of every process that was started.
                    self.running[run] = self.waiting[run], self.start(run, self.waiting[run])
                    del self.waiting[run]

    def fits(self, share: Capacity) -> bool:
        shares = [share, *(task.share for task, _ in self.running.values())]
        return (
            len(shares) <= (self.max_running or len(shares))
            and sum(s.cpus for s in shares) <= self.capacity.cpus
            and sum(s.mem for s in shares) <= self.capacity.mem
        )

    def start(self, run: Run, task: _LocalRun) -> subprocess.Popen[bytes]:
        token = task.array.submission.token
        out, err = (self.layout.log(run.job, token, task.index, stream) for stream in ("out", "err"))
        env = local_environment(self.config, task.array.job)
        env |= {"HPCJOBS_CPUS": str(task.share.cpus), "HPCJOBS_STDOUT": str(out), "HPCJOBS_STDERR": str(err)}
        command = ["bash", str(task.array.script(self.layout)), "--token", token, "--row", str(task.index)]
        with out.open("ab") as stdout, err.open("ab") as stderr:
            return subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def wait_for_an_exit(self) -> None:
        for _ in range(25):
            ended = [run for run, (_, process) in self.running.items() if process.poll() is not None]
            for run in ended:
                detail = f"the script of {run_label(run)} failed before the run could start"
                outcome = Outcome("failed", "launch-failure", detail)
                self.record_outcome(run, self.running.pop(run)[0], outcome)
            if ended or not (self.running or self.waiting):
                return
            time.sleep(0.02)

    def stop(self) -> None:
        cancelled = Outcome("cancelled", "cancelled", "stopped before it started")
        for _, process in self.running.values():
            process.terminate()
        try:
            catalog = Catalog(self.layout)
            for run, task in self.waiting.items():
                task.record_outcome(catalog.record(run), cancelled)
        finally:
            for run, (task, process) in self.running.items():
                process.wait()
                self.record_outcome(run, task, cancelled)
            # This process may live on, as a notebook does, and the runs must not look live because of it.
            for array in self.arrays:
                with contextlib.suppress(OSError):
                    array.record(self.layout, pid=0)
