"""A job on several nodes. The first one's supervisor starts a member on each of the others."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Dict, List, Optional

from .allocation import address_seen_by, allocated_nodes
from .environment import on_this_node
from .monitor import Limits, MonitorPlugin, ProcessMonitor, Signals, log, log_sizes
from .table import SupervisorConfig

LOOPBACK = "127.0.0.1"
SECONDS_TO_HEAR_OF_A_LOSS = 3
# How torchrun reports that its first worker to fail was killed, as opposed to one that raised an error.
KILLED_WORKER = rb"failed \(exitcode: (-9|-15|75)\) local_rank"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])


class MultiNodeLauncher(MonitorPlugin):
    """A member's standard input is its lifeline: when that closes, for whatever reason, it winds up."""

    def __init__(self, script: Path, policy: SupervisorConfig, env: Dict[str, str], signals: Signals) -> None:
        self.script = script
        self.policy = policy
        self.env = env
        self.signals = signals
        self.members: List["subprocess.Popen[bytes]"] = []
        self.logs = log_sizes()
        nodes = allocated_nodes()
        self.hosts = nodes[1 : policy.nodes] if len(nodes) >= policy.nodes else []
        address, port = address_seen_by(self.hosts[0]) if self.hosts else LOOPBACK, str(free_port())
        env.update(HPCJOBS_NODES=str(policy.nodes), HPCJOBS_NODE_RANK="0", HPCJOBS_GPUS=str(policy.gpus))
        if policy.launcher == "ray":
            env.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())
            env.update(RAY_ADDRESS=f"{address}:{port}", RAY_USAGE_STATS_ENABLED="0")
            if address == LOOPBACK:  # Whatever its name says, this keeps Ray off the network on Linux too.
                env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        else:
            env.update(PET_NNODES=str(policy.nodes), PET_NODE_RANK="0")
            env.update(PET_MASTER_ADDR=address, PET_MASTER_PORT=port, MASTER_ADDR=address, MASTER_PORT=port)
            env.setdefault("PET_NPROC_PER_NODE", str(policy.gpus or 1))
            if address == LOOPBACK:  # The script's hook does the same for the rendezvous itself.
                env["PET_LOCAL_ADDR"] = LOOPBACK
                for library in ("GLOO", "NCCL") if sys.platform == "linux" else ():
                    env.setdefault(f"{library}_SOCKET_IFNAME", "lo")

    def start(self) -> List[int]:
        for rank in range(1, self.policy.nodes):
            command = ["bash", str(self.script), "--member", str(rank)]
            if self.hosts:
                # srun does not inherit --cpus-per-task in Slurm 22.05 and 23.02.
                place = [f"--nodelist={self.hosts[rank - 1]}", f"--cpus-per-task={self.env['HPCJOBS_CPUS']}"]
                command[:0] = ["srun", "--quiet", "--nodes=1", "--ntasks=1", "--export=ALL", *place]
            self.members.append(
                subprocess.Popen(
                    command, env=self.env, stdin=subprocess.PIPE, bufsize=0, start_new_session=True
                )
            )
        return [member.pid for member in self.members]

    def warn(self) -> None:
        for member in self.members if self.policy.launcher == "torchrun" else ():
            with contextlib.suppress(OSError):
                if member.stdin:
                    member.stdin.write(b"warn\n")

    def is_at_work(self, watch: ProcessMonitor) -> bool:
        return self.policy.launcher == "torchrun" and None in watch.others.values()

    def is_broken(self, watch: ProcessMonitor) -> bool:
        """Ray's members run until they are dismissed. torchrun's finish with the job."""
        ended = [status for status in watch.others.values() if status is not None]
        if self.policy.launcher == "ray":
            return bool(ended) or Path(self.env["HPCJOBS_TMP"], "ray-lost").exists()
        return any(ended)

    def look(self, watch: ProcessMonitor) -> Optional[str]:
        if watch.warned or not self.is_broken(watch):
            return None
        self.signals.await_stop(2)  # Slurm may be ending the whole job, one node after another.
        return "stopped" if self.signals.stopped() else "broken"

    def conclude(self, watch: ProcessMonitor, why: str) -> str:
        is_ray = self.policy.launcher == "ray"
        if why == "exited" and watch.status:
            self.settle(watch, SECONDS_TO_HEAR_OF_A_LOSS, until_all_end=not is_ray)
        elif why == "exited" and not is_ray and self.is_broken(watch):
            why = "broken"
        elif why == "time-limit" and watch.status and not is_ray:  # The other ranks may still be saving.
            self.settle(watch, self.policy.grace // 5, until_all_end=True)
        if why == "broken" or (why == "exited" and watch.status):
            why = self.blame(watch)
        for member in self.members:
            member.returncode = 0  # The watch reaps it.
            if member.stdin:
                member.stdin.close()
        return why

    def settle(self, watch: ProcessMonitor, seconds: int, until_all_end: bool) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.signals.stopped():
            watch.reap()
            if None not in watch.others.values() if until_all_end else self.is_broken(watch):
                return
            self.signals.pause(0.1)

    def blame(self, watch: ProcessMonitor) -> str:
        """A member that was killed, or says that it lost something, is bad luck. Any other is an error."""
        statuses = [status for status in watch.others.values() if status]
        if self.policy.launcher == "ray":
            is_lost = self.is_broken(watch) and Path(self.env["HPCJOBS_TMP"], "ray-ready").exists()
        else:
            is_lost = any(status in (os.EX_TEMPFAIL, 137, 143) for status in statuses) or self.logged_a_kill()
        if is_lost:
            return "worker-lost"
        watch.failed_status = watch.status or next(iter(statuses), 1)
        return "exited"

    def logged_a_kill(self) -> bool:
        for path, size in log_sizes().items():
            with contextlib.suppress(OSError), open(path, "rb") as stream:
                stream.seek(max(self.logs.get(path, 0), size - (256 << 10)))
                if re.search(KILLED_WORKER, stream.read(256 << 10)):
                    return True
        return False


class Lifeline(MonitorPlugin):
    def look(self, watch: ProcessMonitor) -> Optional[str]:
        if not select.select([sys.stdin], [], [], 0)[0]:
            return None
        if not os.read(sys.stdin.fileno(), 4096):
            return "dismissed"
        watch.signals.note(signal.SIGUSR1, None)
        return None


def run_worker_node(script: Path, policy: SupervisorConfig, rank: str) -> int:
    """Its variables are the first node's. It keeps no records, and its exit status is its report."""
    env, signals = dict(os.environ, HPCJOBS_NODE_RANK=rank), Signals()
    if policy.launcher == "torchrun":
        env["PET_NODE_RANK"] = rank
    with on_this_node(env, policy):
        folder = Path(env["HPCJOBS_TMP"])
        watch = ProcessMonitor(signals, folder, folder, Limits(None, policy.grace, None, True), [Lifeline()])
        ended = watch.run(["bash", str(script), "--job"], env)
    if ended.why in ("dismissed", "time-limit"):
        return 0
    if ended.why == "exited" and ended.status:
        log(f"node {rank} ({socket.gethostname()}): exit status {ended.status}")
    return ended.status if ended.why == "exited" else os.EX_TEMPFAIL
