"""Find, signal and end the processes of an attempt."""

import contextlib
import os
import signal
import sys
import time
from typing import (
    Callable,
    Container,
    Dict,
    Iterable,
    List,
)

from ..records.processes import Process, all_processes, proc_file

RUNTIME_NAMES = (
    "apptainer",
    "singularity",
    "starter",
    "starter-suid",
    "Apptainer",
    "Singularity",
    "appinit",
    "sinit",
)
FUSE_NAMES = ("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs")


def has_children() -> bool:
    try:
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(without: Container[int] = ()) -> List[Process]:
    """Parents come before their children. `without` names children to leave out, with all below them."""
    if not has_children():  # A busy node has thousands of processes to read.
        return []
    # A parent that exits while the table is read hides its children. By a second read, we have adopted them.
    return _read_descendants(without) or _read_descendants(without)


def _read_descendants(without: Container[int]) -> List[Process]:
    children: Dict[int, List[Process]] = {}
    for entry in all_processes():
        children.setdefault(entry.parent, []).append(entry)
    found = [entry for entry in children.pop(os.getpid(), []) if entry.pid not in without]
    for entry in found:
        found.extend(children.pop(entry.pid, []))
    return found


def with_variable(variable: str) -> List[Process]:
    return [entry for entry in all_processes() if variable in proc_file(entry.pid, "environ").split("\0")]


def adopt_orphans() -> None:
    """Keep a program's daemons in our tree, so that they end with it."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def send(entries: Iterable[Process], number: int) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):
            os.kill(entry.pid, number)


def programs(entries: List[Process]) -> List[Process]:
    """Without the container's own processes, which must outlast the program while it saves."""
    return [entry for entry in entries if entry.name not in RUNTIME_NAMES + FUSE_NAMES]


def catches(entry: Process, number: int) -> bool:
    """Whether the process has a handler for this signal in particular.

    Programs in Go, and a shell with an EXIT trap, catch every signal. They are told by catching SIGVTALRM.
    """
    for line in proc_file(entry.pid, "status").splitlines():
        if line.startswith("SigCgt:"):
            caught = int(line.split()[1], 16)
            return bool(caught & 1 << (number - 1)) and not caught & 1 << (signal.SIGVTALRM - 1)
    return False


def listeners(tree: List[Process], number: int) -> List[Process]:
    """The topmost processes that handle a signal. It would kill those that do not."""
    found, covered = [], set()
    for entry in tree:
        if entry.parent in covered:
            covered.add(entry.pid)
        elif catches(entry, number):
            covered.add(entry.pid)
            found.append(entry)
    return found


def wait_for_none(find: Callable[[], List[Process]], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while find():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def end_all(find: Callable[[], List[Process]], patience: float) -> None:
    send(programs(find()), signal.SIGTERM)
    if not wait_for_none(find, patience):
        kill_all(find)


def kill_all(find: Callable[[], List[Process]]) -> None:
    for _ in range(20):
        send(find(), signal.SIGKILL)
        if wait_for_none(find, 0.25):
            return
