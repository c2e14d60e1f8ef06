"""Find, signal and end the processes of an attempt."""

import contextlib
import os
import re
import signal
import sys
import time
from typing import (
    Callable,
    Container,
    Dict,
    Iterable,
    List,
    Optional,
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
    table = all_processes()
    return _with_descendants([p for p in table if p.parent == os.getpid() and p.pid not in without], table)


def _with_descendants(roots: List[Process], table: List[Process]) -> List[Process]:
    children: Dict[int, List[Process]] = {}
    for entry in table:
        children.setdefault(entry.parent, []).append(entry)
    found = list(roots)
    for entry in found:
        found.extend(children.pop(entry.pid, []))
    return found


def has_srun(tree: List[Process]) -> bool:
    return any(entry.name == "srun" for entry in tree)


def step_processes(progress: str) -> List[Process]:
    """What `srun` has started on this node for the attempt with that progress file. Slurm is their parent."""
    own = {name: os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURMD_NODENAME")}
    table, members = all_processes(), {}
    for entry in table:
        env = dict(pair.partition("=")[::2] for pair in proc_file(entry.pid, "environ").split("\0"))
        is_step = "SLURM_STEP_ID" in env and env["SLURM_STEP_ID"] != os.environ.get("SLURM_STEP_ID")
        is_ours = env.get("HPCJOBS_PROGRESS", progress) == progress  # `srun --export=NONE` drops it.
        if is_step and is_ours and all(env.get(name) == value for name, value in own.items()):
            members[entry.pid] = entry
    return _with_descendants([entry for entry in members.values() if entry.parent not in members], table)


def with_variable(variable: str) -> List[Process]:
    return [entry for entry in all_processes() if variable in proc_file(entry.pid, "environ").split("\0")]


def adopt_orphans() -> None:
    """Keep a program's daemons in our tree, so that they end with it."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def signal_mask(entry: Process, field: str) -> Optional[int]:
    """`SigCgt` has the signals that it catches, and `SigBlk` those that it blocks. Bit 0 is signal 1."""
    match = re.search(rf"^{field}:\s*(\w+)", proc_file(entry.pid, "status"), re.MULTILINE)
    return int(match.group(1), 16) if match else None


def send(entries: Iterable[Process], number: int) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):
            os.kill(entry.pid, number)


def programs(entries: List[Process]) -> List[Process]:
    """Without srun and the container's own processes, which must outlast the program while it saves."""
    return [entry for entry in entries if entry.name not in ("srun", *RUNTIME_NAMES, *FUSE_NAMES)]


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
