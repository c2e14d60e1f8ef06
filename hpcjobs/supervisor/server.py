"""The job's `server`: it starts before the command, on loopback, and ends with it."""

import contextlib
import ipaddress
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path
from typing import Dict, Iterator, List, Optional

from ..records.formats import Failure
from ..records.run_files import RunFiles
from .allocation import oom_kills
from .environment import LOOPBACK, container_paths, job_command, mounts, named_paths, node_folders
from .monitor import MonitorPlugin, ProcessMonitor, Signals, log
from .process_tree import descendants, end_all
from .table import ServerSettings, SupervisorConfig

SECONDS_TO_END = 5
_LISTENING = "0A"


def listening_addresses(port: int) -> List[str]:
    """From the kernel's tables, because a WebSocket server logs a traceback for a bare connection."""
    if not Path("/proc/net/tcp").exists():
        with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), 1):
            return [LOOPBACK]
        return []
    found = []
    for table in (table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            digits, _, own_port = fields[1].partition(":")
            if fields[3] == _LISTENING and int(own_port, 16) == port:
                words = (struct.pack("=I", int(digits[n : n + 8], 16)) for n in range(0, len(digits), 8))
                address = ipaddress.ip_address(b"".join(words))
                found.append(str(getattr(address, "ipv4_mapped", None) or address))
    return found


class Server(MonitorPlugin):
    def __init__(self, settings: ServerSettings, port: int, signals: Signals) -> None:
        self.settings = settings
        self.port = port
        self.signals = signals
        self.child: Optional["subprocess.Popen[bytes]"] = None

    def launch(self, script: Path, env: Dict[str, str]) -> None:
        """Returns when it answers, or when the job is told to stop. Raises Failure otherwise."""
        command, began, kills = [*job_command(script), "server"], time.monotonic(), oom_kills()
        self.child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
        log(f"waiting for the server on port {self.port}")
        while not self.answers():
            status = self.child.poll()
            self.signals.await_stop(0.1 if status is None else 1)  # Slurm may be ending every process.
            if self.signals.stopped():
                return
            if signal.SIGUSR1 in self.signals.seen:
                raise Failure("time-limit", "the time limit came before the server answered")
            if status is not None:
                cause = "out-of-memory" if oom_kills() > kills and status in (-9, 137) else "server-start"
                raise Failure(cause, f"the server {_how_it_ended(status)} before it answered")
            if time.monotonic() - began > self.settings.timeout:
                detail = f"the server did not answer on port {self.port} in {self.settings.timeout} s"
                raise Failure("server-start", detail)
        log(f"the server answers, after {time.monotonic() - began:.0f} s")

    def answers(self) -> bool:
        addresses = listening_addresses(self.port)
        for address in addresses:
            if not ipaddress.ip_address(address).is_loopback:
                raise Failure(
                    "server-exposed", f"the server listens on {address}, where other machines reach it"
                )
        if not (addresses and self.settings.health):
            return bool(addresses)
        import http.client

        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=5)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", self.settings.health)
            return connection.getresponse().status == 200
        return False

    def start(self) -> List[int]:
        return [self.child.pid] if self.child and self.child.returncode is None else []

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        status = monitor.plugin_statuses.get(self.child.pid) if self.child else None
        if status is None or monitor.warned:
            return None
        log(f"the server {_how_it_ended(status)}")
        self.signals.await_stop(2)  # Slurm may be ending every process.
        return "stopped" if self.signals.stopped() else "server-died"

    def finish(self, monitor: ProcessMonitor, why: str) -> str:
        """A command that has outlived its server has failed, whatever it says itself."""
        if why == "exited":
            if monitor.status:  # It may have noticed before the server's last process has ended.
                self.signals.await_stop(1)
            monitor.reap()
            why = self.poll(monitor) or why
        if self.child:
            self.child.returncode = self.child.returncode or 0  # The monitor reaps it.
        return why

    def stop(self) -> None:
        end_all(descendants, SECONDS_TO_END)


def _how_it_ended(status: int) -> str:
    names = {code: number.name for number in signal.Signals for code in (-number, 128 + number)}
    return f"was killed by {names[status]}" if status in names else f"exited with status {status}"


@contextlib.contextmanager
def running_server(
    script: Path, config: SupervisorConfig, files: RunFiles, env: Dict[str, str], signals: Signals
) -> Iterator[MonitorPlugin]:
    """`env` is the command's. A run that only merges shards needs no server."""
    if not config.server or config.shards:
        yield MonitorPlugin()
        return
    settings = ServerSettings(**config.server)
    own = dict(env, **{name: files.expand(text) for name, text in settings.paths.items()})
    if settings.container:
        own.update({"APPTAINERENV_" + name: env[name] for name in config.secrets if name in env})
        own["HPCJOBS_SHARED_MOUNTS"] = mounts([*named_paths(files), *container_paths(own)])
    server = Server(settings, int(env["HPCJOBS_PORT"]), signals)
    with node_folders(own, config._replace(container=settings.container, launcher=None)):
        try:
            server.launch(script, own)
            yield server
        finally:
            server.stop()
