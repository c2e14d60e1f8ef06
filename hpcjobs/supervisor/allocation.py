"""What a running task asks of Slurm."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import List, Optional, Tuple

from ..records.processes import proc_file

WAITING_STATES = ("PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT")
ENDED_STATES = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"),
)


def ask_slurm(*command: str) -> Tuple[bool, str]:
    env = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_"))}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=30,
            # A requeue makes Slurm send TERM to all of the job's processes, and these must still get through.
            preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace").strip()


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
    _, reply = ask_slurm("squeue", "-h", "-r", "-t", "all", "-j", job, "-o", "%i")
    found = {int(index) for index in re.findall(rf"^{job}_(\d+)$", reply, re.MULTILINE)}
    if not found and (low, high, count) == (min(planned), max(planned), len(planned)):
        return planned
    return sorted(found | {own})


def queue_state(task: str, name: str) -> Optional[str]:
    """`GONE` if Slurm does not know the task; None if it does not answer."""
    answered, reply = ask_slurm("squeue", "-h", "-r", "-t", "all", "-j", task.split("_")[0], "-o", "%i|%T|%j")
    if not answered:
        return "GONE" if "Invalid job id" in reply else None
    for line in reply.splitlines():
        fields = line.split("|", 2)
        if fields[::2] == [task, name]:
            return fields[1]
    return "GONE"


def task_state(task: str, name: str) -> Optional[str]:
    """`GONE` also where none of the task's processes can be left."""
    state = queue_state(task, name)
    return "GONE" if state in ENDED_STATES + WAITING_STATES else state


def is_queued(task: str, name: str) -> bool:
    return queue_state(task, name) not in (None, "GONE", *ENDED_STATES)


def allocated_nodes() -> List[str]:
    """This node first. None outside an allocation."""
    names, own = os.environ.get("SLURM_JOB_NODELIST"), os.environ.get("SLURMD_NODENAME")
    if not names or not own:
        return []
    answered, reply = ask_slurm("scontrol", "show", "hostnames", names)
    return [own, *(name for name in reply.split() if answered and name != own)]


def address_seen_by(node: str) -> str:
    """Ours, on the route to that node. A host's own name may resolve to loopback."""
    match = re.search(r"\bNodeAddr=(\S+)", ask_slurm("scontrol", "show", "node", node)[1])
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
    _, reply = ask_slurm("sinfo", "-h", "-N", "-n", os.environ.get("SLURMD_NODENAME", ""), "-o", "%m")
    return min((int(size) for size in re.findall(r"^(\d+)\s*$", reply, re.MULTILINE)), default=None)


def kills_whole_job_for_memory() -> bool:
    """Sites without cgroups may poll a job's memory, and then SIGKILL all of it, the supervisor too."""
    try:
        settings = Path(os.environ["SLURM_CONF"]).read_text(errors="replace")
    except (KeyError, OSError):
        settings = "include"
    if re.search(r"(?im)^\s*include\b", settings):
        settings = ask_slurm("scontrol", "show", "config")[1]
    return bool(re.search(r"(?im)^\s*JobAcctGatherParams *=[^#\n]*\bOverMemoryKill", settings))


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in our cgroup (v2 or v1)."""
    for line in proc_file(os.getpid(), "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if "memory" in controllers.split(","):
            counters = Path(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
        else:
            counters = Path(f"/sys/fs/cgroup{group}/memory.events")
        with contextlib.suppress(OSError):
            for count in re.findall(r"^oom_kill (\d+)", counters.read_text(), re.MULTILINE):
                return int(count)
    return 0


def requeue(task: str, new_memory_mb: Optional[int], delay: int = 0) -> Optional[str]:
    """Put this task back in the queue, under the same id. Returns Slurm's reason if it would not."""
    for pause in (1, 5, 0):
        requeued, reply = ask_slurm("scontrol", "requeue", task)
        if requeued:
            break
        time.sleep(pause)
    else:
        return reply
    # The task cannot start again until this process has gone, so it needs no hold that could outlive us.
    if new_memory_mb:
        ask_slurm("scontrol", "update", f"JobId={task}", f"MinMemoryNode={new_memory_mb}")
    ask_slurm("scontrol", "update", f"JobId={task}", f"StartTime=now+{delay}")
    return None
