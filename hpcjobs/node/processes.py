"""Find, signal and end the processes of an attempt."""

import contextlib
import getpass
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Callable, Container, Dict, Iterable, List, NamedTuple, Optional

from .layout import names_in
from .sources import output_of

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


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    born: str
    memory: int


def proc_file(pid: int, name: str) -> str:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def process(pid: int) -> Optional[Process]:
    head, _, tail = proc_file(pid, "stat").rpartition(")")
    fields = tail.split()
    # The state is the main thread's. While another thread lives, the process still has its children.
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
    return Process(pid, int(fields[1]), head.partition("(")[2], fields[19], memory)


def all_processes() -> List[Process]:
    if sys.platform != "linux":
        rows = (output_of(["ps", "-axo", "pid=,ppid=,rss=,state=,ucomm="]) or "").splitlines()
        fields = [row.split(None, 4) for row in rows]
        live = [f for f in fields if len(f) == 5 and f[3][0] != "Z" and f[4].strip() != "ps"]
        return [Process(int(f[0]), int(f[1]), f[4].strip(), "", int(f[2]) << 10) for f in live]
    found = (process(int(name)) for name in names_in(Path("/proc")) if name.isdecimal())
    return [entry for entry in found if entry]


def birth(pid: int) -> str:
    """With the pid, this names one process for good."""
    entry = process(pid)
    return entry.born if entry else ""


def this_process() -> Dict[str, Any]:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    pid = os.getpid()
    return {"time": time.time(), "user": user, "host": os.uname().nodename, "pid": pid, "born": birth(pid)}


def is_alive(host: str, pid: int, born: str) -> Optional[bool]:
    """None for a process on another machine."""
    if host != os.uname().nodename:
        return None
    return birth(pid) == born if born else any(entry.pid == pid for entry in all_processes())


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
    # Reading takes a moment, and a parent that ends in it hides its children. By the next, they are ours.
    return below_us(without) or below_us(without)


def below_us(without: Container[int]) -> List[Process]:
    children: Dict[int, List[Process]] = {}
    for entry in all_processes():
        children.setdefault(entry.parent, []).append(entry)
    found = [entry for entry in children.pop(os.getpid(), []) if entry.pid not in without]
    for entry in found:
        found.extend(children.pop(entry.pid, []))
    return found


def carrying(variable: str) -> List[Process]:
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
    """On purpose. Programs in Go, and a shell with an EXIT trap, catch every signal, even SIGVTALRM."""
    for line in proc_file(entry.pid, "status").splitlines():
        if line.startswith("SigCgt:"):
            caught = int(line.split()[1], 16)
            return bool(caught & 1 << (number - 1)) and not caught & 1 << (signal.SIGVTALRM - 1)
    return False


def listeners(tree: List[Process], number: int) -> List[Process]:
    """The topmost processes that handle a signal. It would kill the others, and workers follow a parent."""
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
