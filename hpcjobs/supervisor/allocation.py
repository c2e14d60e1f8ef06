"""What a running task learns about its allocation, and how it requeues itself."""

import contextlib
import os
import re
import socket
import time
from pathlib import Path
from typing import List, Optional

from .. import slurm
from ..records.processes import proc_file


def _reply(*command: str) -> str:
    """Empty if Slurm does not answer."""
    try:
        return slurm.ask(*command)
    except slurm.Unreachable:
        return ""


def array_task() -> Optional[str]:
    job, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{job}_{index}" if job and index else None


def array_indices(planned: List[int]) -> List[int]:
    """Every index of this array, which `sbatch --array` may have changed from the script's."""
    own = int(os.environ["SLURM_ARRAY_TASK_ID"])
    low, high, count = (int(os.environ.get(f"SLURM_ARRAY_TASK_{n}", own)) for n in ("MIN", "MAX", "COUNT"))
    if count == high - low + 1:
        return list(range(low, high + 1))
    job = os.environ["SLURM_ARRAY_JOB_ID"]
    reply = _reply("squeue", "-h", "-t", "all", "-j", job, "-o", "%i")
    found = {
        int(task.partition("_")[2]) for ids in reply.split() if "_" in ids for task in slurm.expand_ids(ids)
    }
    if not found and (low, high, count) == (min(planned), max(planned), len(planned)):
        return planned
    return sorted(found | {own})


def may_requeue(task_id: str) -> bool:
    """A requeue would revive a task that was cancelled a moment ago."""
    try:
        task = slurm.array_queue(task_id.split("_")[0]).get(task_id)
    except slurm.Unreachable:
        return True
    return task is not None and task.state == "RUNNING"


def is_preempted(task: str) -> bool:
    """A preemption may send the time limit's warning, or TERM to the job's steps alone."""
    return bool(re.match(r"\s*\d{4}-", _reply("squeue", "-h", "-t", "all", "-j", task, "-O", "PreemptTime")))


def seconds_left(task: str) -> Optional[int]:
    match = re.match(r"\s*(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", _reply("squeue", "-h", "-j", task, "-o", "%L"))
    return match and sum(int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1)))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])


def allocated_nodes() -> List[str]:
    """This node comes first. The list is empty outside an allocation."""
    names, own = os.environ.get("SLURM_JOB_NODELIST"), os.environ.get("SLURMD_NODENAME")
    if not names or not own:
        return []
    return [own, *(name for name in _reply("scontrol", "show", "hostnames", names).split() if name != own)]


def address_seen_by(node: str) -> str:
    """This host's address on the route to that node. A host's own name may resolve to loopback."""
    match = re.search(r"\bNodeAddr=(\S+)", _reply("scontrol", "show", "node", node))
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.connect((match.group(1) if match else node, 9))  # This only picks the route, and sends nothing.
        return str(link.getsockname()[0])


def memory_mb() -> Optional[int]:
    env = os.environ
    if env.get("SLURM_MEM_PER_NODE", "").isdecimal():
        return int(env["SLURM_MEM_PER_NODE"])
    if env.get("SLURM_MEM_PER_CPU", "").isdecimal():
        return int(env["SLURM_MEM_PER_CPU"]) * int(env.get("SLURM_CPUS_ON_NODE", 1))
    return None


def node_memory_mb() -> Optional[int]:
    reply = _reply("sinfo", "-h", "-N", "-n", os.environ.get("SLURMD_NODENAME", ""), "-o", "%m")
    return min((int(size) for size in re.findall(r"^(\d+)\s*$", reply, re.MULTILINE)), default=None)


def kills_whole_job_for_memory() -> bool:
    """Sites without cgroups may poll a job's memory, and then SIGKILL all of it, the supervisor too."""
    try:
        settings = Path(os.environ["SLURM_CONF"]).read_text(errors="replace")
    except (KeyError, OSError):
        settings = "include"
    if re.search(r"(?im)^\s*include\b", settings):
        settings = _reply("scontrol", "show", "config")
    return bool(re.search(r"(?im)^\s*JobAcctGatherParams *=[^#\n]*\bOverMemoryKill", settings))


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in our job's cgroup (v2), or our step's (v1)."""
    for line in proc_file(os.getpid(), "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):
            counters = Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
        else:
            counters = Path(f"/sys/fs/cgroup{group.partition('/step_')[0]}/memory.events")
        with contextlib.suppress(OSError):
            for count in re.findall(r"^oom_kill (\d+)", counters.read_text(), re.MULTILINE):
                return int(count)
    return 0


def requeue(task: str, new_memory_mb: Optional[int], delay: int = 0) -> Optional[str]:
    """Put this task back in the queue, under the same id. Returns Slurm's reason if it would not."""
    for pause in (1, 5, None):
        try:
            slurm.ask("scontrol", "requeue", task)
            break
        except slurm.Unreachable as error:
            if pause is None:
                return str(error)
            time.sleep(pause)
    # The task cannot start again until this process has exited, so no hold is needed for these updates.
    if new_memory_mb:
        try:
            slurm.ask("scontrol", "update", f"JobId={task}", f"MinMemoryNode={new_memory_mb}")
        except slurm.Unreachable as error:
            _reply("scancel", task)  # It would only run out of memory again.
            return f"{new_memory_mb}M of memory was refused ({error})"
    # Slurm replaces a start time that has passed by one in two minutes.
    _reply("scontrol", "update", f"JobId={task}", f"StartTime=now+{max(delay, 3)}")
    return None
