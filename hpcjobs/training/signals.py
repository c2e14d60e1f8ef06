"""Stop on SIGUSR1 or SIGTERM, which warn of a time limit or a preemption.

A program that stops exits with status 75, which asks the supervisor to run it again.
"""

import mmap
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import NoReturn

from .progress import say

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM)
_TORCH_SIGNALS = "torch.utils.data._utils.signal_handling"
_STOPPED = "stopped by a signal; run the same command to continue"


class Interruption:
    """Becomes true when SIGUSR1 or SIGTERM arrives inside its `with` block. Then save and leave the block.

    Leaving it exits with status 75, so the code after the block runs only when the work is complete.
    """

    def __init__(self) -> None:
        self._received = False

    def __bool__(self) -> bool:
        return self._received

    def __enter__(self) -> "Interruption":
        self._pid = os.getpid()
        self._previous_handlers = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        self._cleanup = ExitStack()
        self._cleanup.enter_context(_loaders_outlast_sigterm())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if self._received and kind is None:
            # The handlers stay, because a second signal must not cut short the closing of files.
            say(_STOPPED)
            raise SystemExit(os.EX_TEMPFAIL)
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        self._received = True
        if number == signal.SIGTERM and os.getpid() != self._pid:
            # A forked worker inherits this handler, and its pool would wait for ever for it to terminate.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif number == signal.SIGTERM and _TORCH_SIGNALS in sys.modules:
            # A worker that was not forked in the block dies now, and torch would raise that during the save.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


@contextmanager
def _loaders_outlast_sigterm() -> Iterator[None]:
    """Slurm sends SIGTERM to every process. A DataLoader's workers must serve until the loop can save."""
    module = sys.modules.get(_TORCH_SIGNALS)
    set_handlers = getattr(module, "_set_worker_signal_handlers", None)
    if not module or not set_handlers:
        yield
        return
    has_left = mmap.mmap(-1, 1)  # Shared with forked workers.

    def set_worker_handlers() -> None:
        set_handlers()
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0) if has_left[0] else None)

    vars(module)["_set_worker_signal_handlers"] = set_worker_handlers
    try:
        yield
    finally:
        has_left[0] = 1
        vars(module)["_set_worker_signal_handlers"] = set_handlers


def exit_on_signals() -> None:
    """Exit at once on a stop signal. Use it where all finished work is already on disk."""
    # Imported here, because it registers `__mp_main__`, and importing the library must have no effects.
    import multiprocessing

    def exit_now(*_: object) -> NoReturn:
        # SystemExit would not do: an import of torch, or a user's policy, can swallow an exception.
        for child in multiprocessing.active_children():
            child.kill()
            child.join(timeout=5)
        with suppress(OSError):
            os.write(2, f"{_STOPPED}\n".encode())
        os._exit(os.EX_TEMPFAIL)

    for number in STOP_SIGNALS:
        signal.signal(number, exit_now)


def ignore_signals() -> None:
    """Call this when the work has ended, so that a signal during shutdown cannot change the exit status."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
