"""A real sshd on loopback, run by the plain user with keys of its own, and a laptop that logs in to it."""

import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed import needs
from testbed.processes import stop_group
from testbed.user import PlainUser

# What a laptop has. Debian's Slurm is in /usr/bin, so that folder cannot be on its PATH.
LAPTOP_PROGRAMS = ("bash", "env", "git", "rsync", "script", "setpriv")


class Relay:
    """Carries the connections to sshd, so that a test can cut them as a network does."""

    def __init__(self, port: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._target = port
        self._open: list[socket.socket] = []
        self.port = self._listener.getsockname()[1]
        self.connections = self.bytes = 0
        self.cut_after: float = float("inf")  # Bytes, in both directions.
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        self.cut_after = float("inf")
        while self._open:
            with suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                self._open += ends
                self.connections += 1
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes += len(data)
                if self.bytes > self.cut_after:
                    self.cut()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class SshServer:
    """Each of `hosts` is a name in the laptop's SSH config, with a key, a home and variables of its own."""

    def __init__(self, hosts: Mapping[str, Mapping[str, str]], prefix: Sequence[str] = ()) -> None:
        needs.programs("sshd", "ssh", "ssh-keygen", *LAPTOP_PROGRAMS)
        self.user = PlainUser.find()
        self.root = Path(tempfile.mkdtemp(prefix="hpcjobs-ssh-test-", dir="/tmp"))
        self.homes = {host: self.root / host for host in hosts}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.relays = {host: Relay(port) for host in (*hosts, "stranger")}
        self._write_server_files(hosts, port)
        self._write_laptop_files()
        self.user.own(self.root)
        sshd = [shutil.which("sshd", path=needs.SYSTEM_PATH), "-D", "-f", f"{self.root}/sshd_config"]
        self._process = subprocess.Popen(
            self.user.command(*prefix, *sshd, "-E", f"{self.root}/sshd.log"), start_new_session=True
        )
        self.wait_until(lambda: (self.root / "sshd.pid").exists())

    def _key(self, name: str) -> str:
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.root / name], check=True)
        return (self.root / f"{name}.pub").read_text()

    def _write_server_files(self, hosts: Mapping[str, Mapping[str, str]], port: int) -> None:
        lines = []
        for host, variables in hosts.items():
            self.homes[host].mkdir()
            exports = (
                f"export {name}={shlex.quote(value)}\n" for name, value in variables.items() if name != "HOME"
            )
            (self.homes[host] / ".bash_profile").write_text("echo Welcome\n" + "".join(exports))
            # sshd would use the account's real home.
            command = f'cd {self.homes[host]} && HOME=$PWD exec bash -c \\"$SSH_ORIGINAL_COMMAND\\"'
            lines.append(f'command="{command}" {self._key(f"{host}.key")}')
        (self.root / "authorized_keys").write_text("".join(lines))
        (self.root / "known_hosts").write_text(f"testbed {self._key('host_key')}")
        (self.root / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {self.root}/host_key\nPidFile {self.root}/sshd.pid\n"
            f"AuthorizedKeysFile {self.root}/authorized_keys\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
        )

    def _write_laptop_files(self) -> None:
        self._key("stranger.key")
        entries = [f"Host {host}\n  Port {relay.port}\n" for host, relay in self.relays.items()]
        (self.root / "ssh_config").write_text(
            "".join(entries) + f"Host *\n  HostName 127.0.0.1\n  User {self.user.name}\n"
            "  HostKeyAlias testbed\n  BatchMode yes\n"
            f"  IdentityFile {self.root}/%n.key\n  IdentitiesOnly yes\n  IdentityAgent none\n"
            f"  UserKnownHostsFile {self.root}/known_hosts\n"
        )
        self.bin = self.root / "bin"
        self.bin.mkdir()
        for name in LAPTOP_PROGRAMS:
            (self.bin / name).symlink_to(shutil.which(name))
        (self.bin / "ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.root}/ssh_config "$@"\n'
        )
        (self.bin / "ssh").chmod(0o755)
        (self.root / "laptop").mkdir()
        self.laptop_environment = {"PATH": str(self.bin), "HOME": f"{self.root}/laptop", "LANG": "C.UTF-8"}

    @contextmanager
    def login_changed(self, old: str, new: str) -> Iterator[None]:
        """Edit the command that sshd runs for a login. Open connections are cut, as they keep theirs."""
        keys = self.root / "authorized_keys"
        usual = keys.read_text()
        assert old in usual
        self._replace_keys(usual.replace(old, new))
        try:
            yield
        finally:
            self._replace_keys(usual)

    def _replace_keys(self, text: str) -> None:
        (self.root / "authorized_keys").write_text(text)
        for relay in self.relays.values():
            relay.cut()

    def wait_until(self, predicate: Callable[[], object], timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not predicate():
            assert time.monotonic() < deadline, (self.root / "sshd.log").read_text()
            time.sleep(0.05)

    def close(self) -> None:
        for relay in self.relays.values():
            relay.close()  # That ends the laptop's shared connections, and their sessions.
        stop_group(self._process)
        shutil.rmtree(self.root, ignore_errors=True)


def login_variables() -> dict[str, str]:
    """For a host with no Slurm behind it. Its projects must say `site: local`."""
    path = f"{Path(sys.executable).parent}:{needs.SYSTEM_PATH}"
    return {"PATH": path, "LANG": "C.UTF-8"}
