"""Read the process table, and tell whether a recorded process is still alive."""

import os
import sys
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from .layout import names_in


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    process_start_time: str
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


def process_start_time(pid: int) -> str:
    """Pids are used again, but a pid and a start time identify one process."""
    entry = process(pid)
    return entry.process_start_time if entry else ""


def this_process() -> Dict[str, Any]:
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    pid = os.getpid()
    return {
        "time": time.time(),
        "user": user,
        "host": os.uname().nodename,
        "pid": pid,
        "process_start_time": process_start_time(pid),
    }


def is_alive(host: str, pid: int, start_time: str) -> Optional[bool]:
    """None for a process on another machine."""
    if host != os.uname().nodename:
        return None
    if start_time:
        return process_start_time(pid) == start_time
    return any(entry.pid == pid for entry in all_processes())


def output_of(command: List[str], folder: Optional[Path] = None) -> Optional[str]:
    """The command's standard output, or None if it fails."""
    import subprocess

    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
