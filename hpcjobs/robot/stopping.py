"""SIGUSR1 and SIGTERM end a program with status 75, which asks its caller to run it again."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

SIGNALS = (signal.SIGUSR1, signal.SIGTERM)


def stop_on_signals() -> None:
    """Leave at once on a signal. That is safe wherever SIGKILL is: finished work is already on disk."""
    _handle(_stop)


def ignore_signals() -> None:
    """For a program that has its answer: a signal while Python shuts down must not change the exit status."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def postponed() -> Iterator[threading.Event]:
    """Turn a signal into an event, and stop only after the block, which has then had its chance to save."""
    requested = threading.Event()
    _handle(requested.set)
    try:
        yield requested
    finally:
        stop_on_signals()
    if requested.is_set():
        _stop()


def _handle(action: Callable[[], None]) -> None:
    for number in SIGNALS:
        signal.signal(number, lambda *_: action())


def _stop() -> NoReturn:
    # An exception would not do: an import of torch, or a user's policy, can swallow it.
    for child in multiprocessing.active_children():
        child.kill()
        child.join(timeout=5)
    with suppress(OSError):
        os.write(2, b"stopped by a signal; run the same command to continue\n")
    os._exit(os.EX_TEMPFAIL)
