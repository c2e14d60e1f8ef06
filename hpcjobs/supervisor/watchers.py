"""What an attempt watches for while its command runs: the result, a cancellation, and Slurm's stop."""

import contextlib
import signal
import time
from pathlib import Path
from typing import Optional

from ..records.fingerprints import stamp
from ..records.formats import AttemptEnd, Failure, Outcome, load, save
from ..records.result_files import is_log_file
from ..records.run_files import RunFiles
from .allocation import is_preempted
from .monitor import Exit, MonitorPlugin, ProcessMonitor, Signals

CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)
SECONDS_TO_EXIT = 60


class ResultWatcher(MonitorPlugin):
    """Notes when the result is first written. A program may also write it now and then, as it goes."""

    def __init__(self, files: RunFiles) -> None:
        # A log grows all through the run, so it does not show that the work is done.
        path = files.resolve(files.spec.result) if files.spec.result else None
        self.path = path if path and not is_log_file(path) else None
        self.before = self.path and stamp(self.path)
        self.written_at: Optional[float] = None
        self.next_poll = 0.0

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        if self.path and not self.written_at and time.monotonic() > self.next_poll:
            self.next_poll = time.monotonic() + 5
            self.written_at = time.monotonic() if stamp(self.path) != self.before else None
        return None

    def is_last_work(self, ended: Exit, monitor: ProcessMonitor) -> bool:
        """Whether the command crashed, or fell silent, just after it first wrote the result."""
        has_crashed = ended.why == "exited" and ended.status - 128 in CRASH_SIGNALS
        if not (has_crashed or ended.why == "hang") or not self.path or stamp(self.path) == self.before:
            return False
        if not self.path.is_file():
            return False
        last_sign_of_life = time.monotonic() if has_crashed else monitor.last_activity
        return last_sign_of_life - (self.written_at or last_sign_of_life) < SECONDS_TO_EXIT


class CancelWatcher(MonitorPlugin):
    """`cancel` cannot signal one run of a pack, or of a script under bash, so this polls for the
    outcome that it records.
    """

    def __init__(self, files: RunFiles, attempt: int, token: str) -> None:
        self.paths = [files.layout.outcome(files.run, number, token) for number in (attempt - 1, attempt)]
        self.next_poll = time.monotonic() + 2

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        if time.monotonic() < self.next_poll:
            return None
        self.next_poll = time.monotonic() + 2
        outcomes = (load(Outcome, path) for path in self.paths)
        return (
            "stop-requested"
            if any(outcome and outcome.state == "cancelled" for outcome in outcomes)
            else None
        )


def _why_slurm_stops(task: str, signals: Signals) -> Failure:
    if is_preempted(task):
        return Failure("preempted", "it was preempted", "interrupted")
    if signal.SIGUSR1 in signals.seen:
        return Failure("time-limit", "it was stopped when its time limit was near", "interrupted")
    # TERM alone does not tell a cancellation from a requeue. Slurm knows, and `status` asks.
    return Failure("cancelled", "stopped by a signal", "interrupted")


class StopWatcher(MonitorPlugin):
    """Notes at once why Slurm stops the task, since its SIGKILL may come before the program has ended."""

    def __init__(self, task: str, folder: Path) -> None:
        self.task = task
        self.folder = folder
        self.failure: Optional[Failure] = None

    def finish(self, monitor: ProcessMonitor, why: str) -> str:
        if why == "stopped":
            self.failure = found = _why_slurm_stops(self.task, monitor.signals)
            with contextlib.suppress(OSError):
                save(
                    self.folder / "stopping.json",
                    AttemptEnd(found.state, found.cause, found.detail, time.time()),
                )
        return why
