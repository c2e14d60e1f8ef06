"""A job on several nodes. The first one's supervisor starts a worker on each of the others."""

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

from .allocation import address_seen_by, allocated_nodes, free_port
from .environment import LOOPBACK, job_command, node_folders
from .monitor import Limits, MonitorPlugin, ProcessMonitor, Signals, log, log_sizes
from .table import SupervisorConfig, allotted_gpus, allotted_nodes
from .warning import TimeWarning

SECONDS_TO_NOTICE_A_LOSS = 3
# How torchrun reports that its first worker to fail was killed, as opposed to one that raised an error.
KILLED_WORKER = rb"failed \(exitcode: (-9|-15|75)\) local_rank"
# What the job asked for in all. srun would ask the same for a step on one node.
WHOLE_JOB_REQUEST = re.compile(r"SLURM_(GPUS|(GPUS|NTASKS|CPUS|TRES)_PER_\w+|(GPU|TRES)_BIND)")


class MultiNodeLauncher(MonitorPlugin):
    """Starts the script with --worker on each further node. A worker stops when its standard input closes."""

    def __init__(self, script: Path, config: SupervisorConfig, env: Dict[str, str], signals: Signals) -> None:
        self.script = script
        self.config = config
        self.env = env
        self.signals = signals
        self.workers: List["subprocess.Popen[bytes]"] = []
        self.logs = log_sizes()
        nodes, self.count, gpus = allocated_nodes(), allotted_nodes(config), allotted_gpus(config)
        self.hosts = nodes[1 : self.count] if len(nodes) >= self.count else []
        address, port = address_seen_by(self.hosts[0]) if self.hosts else LOOPBACK, str(free_port())
        env.update(HPCJOBS_NODES=str(self.count), HPCJOBS_NODE_RANK="0", HPCJOBS_GPUS=str(gpus))
        if config.launcher == "ray":
            env.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())
            env.update(RAY_ADDRESS=f"{address}:{port}", RAY_USAGE_STATS_ENABLED="0")
            if address == LOOPBACK:  # Whatever its name says, this keeps Ray off the network on Linux too.
                env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        else:
            env.update(PET_NNODES=str(self.count), PET_NODE_RANK="0")
            env.update(PET_MASTER_ADDR=address, PET_MASTER_PORT=port, MASTER_ADDR=address, MASTER_PORT=port)
            env.setdefault("PET_NPROC_PER_NODE", str(gpus or 1))
            if address == LOOPBACK:  # The script's hook does the same for the rendezvous itself.
                env["PET_LOCAL_ADDR"] = LOOPBACK
                if sys.platform == "linux":
                    env.setdefault("GLOO_SOCKET_IFNAME", "lo")
                    env.setdefault("NCCL_SOCKET_IFNAME", "lo")

    def start(self) -> List[int]:
        request = {name: value for name, value in self.env.items() if WHOLE_JOB_REQUEST.fullmatch(name)}
        env = {name: value for name, value in self.env.items() if not (self.hosts and name in request)}
        for rank in range(1, self.count):
            command = ["bash", str(self.script), "--worker", str(rank)]
            if self.hosts:
                place = [f"--nodelist={self.hosts[rank - 1]}", "--whole", "--cpu-bind=none"]
                command[:0] = ["env", *map("=".join, request.items())]
                command[:0] = ["srun", "--quiet", "--nodes=1", "--ntasks=1", "--export=ALL", *place]
            self.workers.append(
                subprocess.Popen(command, env=env, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
            )
        return [worker.pid for worker in self.workers]

    def warn(self) -> None:
        if self.config.launcher != "torchrun":
            return
        for worker in self.workers:
            with contextlib.suppress(OSError):
                if worker.stdin:
                    worker.stdin.write(b"warn\n")

    def is_running(self, monitor: ProcessMonitor) -> bool:
        return self.config.launcher == "torchrun" and None in monitor.plugin_statuses.values()

    def has_failed_worker(self, monitor: ProcessMonitor) -> bool:
        """Ray's workers must run until they are stopped. torchrun's may exit 0 before the first node."""
        ended = [status for status in monitor.plugin_statuses.values() if status is not None]
        if self.config.launcher == "ray":
            return bool(ended) or Path(self.env["HPCJOBS_TMP"], "ray-lost").exists()
        return any(ended)

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        if monitor.warned or not self.has_failed_worker(monitor):
            return None
        self.signals.await_stop(2)  # Slurm may be ending the whole job, one node after another.
        return "stopped" if self.signals.stopped() else "broken"

    def finish(self, monitor: ProcessMonitor, why: str) -> str:
        is_ray = self.config.launcher == "ray"
        if why == "exited" and monitor.status:
            self.wait_for_workers(monitor, SECONDS_TO_NOTICE_A_LOSS, until_all_end=not is_ray)
        elif why == "exited" and not is_ray and self.has_failed_worker(monitor):
            why = "broken"
        elif why == "time-limit" and monitor.status and not is_ray:  # The other ranks may still be saving.
            self.wait_for_workers(monitor, self.config.grace // 5, until_all_end=True)
        if why == "broken" or (why == "exited" and monitor.status):
            why = self.classify_failure(monitor)
        for worker in self.workers:
            worker.returncode = 0  # The monitor reaps it.
            if worker.stdin:
                worker.stdin.close()
        return why

    def wait_for_workers(self, monitor: ProcessMonitor, seconds: int, until_all_end: bool) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.signals.stopped():
            monitor.reap()
            has_ended = (
                None not in monitor.plugin_statuses.values()
                if until_all_end
                else self.has_failed_worker(monitor)
            )
            if has_ended:
                return
            self.signals.pause(0.1)

    def classify_failure(self, monitor: ProcessMonitor) -> str:
        """A worker that was killed, or exited 75, counts as lost. Any other failure is the program's."""
        statuses = [status for status in monitor.plugin_statuses.values() if status]
        if self.config.launcher == "ray":
            is_lost = self.has_failed_worker(monitor) and Path(self.env["HPCJOBS_TMP"], "ray-ready").exists()
        else:
            is_lost = any(status in (os.EX_TEMPFAIL, 137, 143) for status in statuses) or self.logged_a_kill()
        if is_lost:
            return "worker-lost"
        monitor.failed_status = monitor.status or next(iter(statuses), 1)
        return "exited"

    def logged_a_kill(self) -> bool:
        for path, size in log_sizes().items():
            with contextlib.suppress(OSError), open(path, "rb") as stream:
                stream.seek(max(self.logs.get(path, 0), size - (256 << 10)))
                if re.search(KILLED_WORKER, stream.read(256 << 10)):
                    return True
        return False


class StdinWatcher(MonitorPlugin):
    """On a worker: a line on standard input warns of the time limit, and its end means stop."""

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        if not select.select([sys.stdin], [], [], 0)[0]:
            return None
        if not os.read(sys.stdin.fileno(), 4096):
            return "stop-requested"
        monitor.signals.note(signal.SIGUSR1, None)
        return None


def run_worker_node(script: Path, config: SupervisorConfig, rank: str) -> int:
    """A worker inherits the first node's variables. It keeps no records, and reports by its exit status."""
    env, signals = dict(os.environ, HPCJOBS_NODE_RANK=rank), Signals()
    gpus = str(allotted_gpus(config))  # With --gpus, nodes may differ.
    if config.launcher == "torchrun":
        env["PET_NODE_RANK"] = rank
        if env["PET_NPROC_PER_NODE"] == env["HPCJOBS_GPUS"]:
            env["PET_NPROC_PER_NODE"] = gpus
    env["HPCJOBS_GPUS"] = gpus
    with node_folders(env, config):
        folder = Path(env["HPCJOBS_TMP"])
        monitor = ProcessMonitor(
            signals, folder, folder, Limits(None, config.grace, None, TimeWarning(config)), [StdinWatcher()]
        )
        ended = monitor.run(job_command(script), env)
    if ended.why in ("stop-requested", "time-limit"):
        return 0
    if ended.why == "exited" and ended.status:
        log(f"node {rank} ({socket.gethostname()}): exit status {ended.status}")
    return ended.status if ended.why == "exited" else os.EX_TEMPFAIL
