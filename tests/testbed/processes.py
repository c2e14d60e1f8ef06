"""Ends processes that the test cluster started, and no others."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def stop_group(process: subprocess.Popen, grace: float = 15) -> None:
    """Ends a process that leads its own group, and with it the group."""
    # Once a process has been waited for, its id may be somebody else's.
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            os.killpg(process.pid, signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)


def kill_jobs(environment: Mapping[str, str]) -> None:
    """Kills, without warning, every job step that has a process with all these variables.

    slurmstepd detaches from slurmd, so its steps can be told from another cluster's only by environment.
    """
    wanted = {f"{key}={value}".encode() for key, value in environment.items()}
    parents = _parents()
    marked = [pid for pid in parents if wanted <= set(_read(pid, "environ").split(b"\0"))]
    steps = {parents[pid] for pid in marked if _read(parents[pid], "comm") == b"slurmstepd\n"}
    # slurmstepd goes first, or it would report how its job ended.
    doomed = [*steps, *marked]
    for pid in doomed:
        doomed.extend([child for child, parent in parents.items() if parent == pid and child not in doomed])
    for pid in doomed:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _parents() -> dict[int, int]:
    stats = {int(name): _read(int(name), "stat") for name in os.listdir("/proc") if name.isdigit()}
    return {pid: int(stat.rpartition(b")")[2].split()[1]) for pid, stat in stats.items() if stat}


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
