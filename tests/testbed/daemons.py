"""Starts and stops the cluster's daemons, each in the foreground as a child of pytest."""

import subprocess

from testbed.layout import NODES, Layout
from testbed.processes import stop_group


class Daemons:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        stepd = ["-d", f"{layout.slurm}/bin/slurmstepd"] if layout.slurm else []
        self._commands = {
            "munge": [
                "munged",
                "--foreground",
                # munged otherwise objects to a folder under /tmp, which everyone may write to.
                "--force",
                f"--socket={layout.munge_socket}",
                f"--key-file={layout.munge_key}",
                f"--pid-file={layout.root}/munge.pid",
                f"--seed-file={layout.root}/munge.seed",
            ],
            "mariadb": [
                "mariadbd",
                *layout.database_options,
                f"--socket={layout.database_socket}",
                "--bind-address=127.0.0.1",
                f"--port={layout.ports['mariadb']}",
                "--innodb-flush-log-at-trx-commit=0",
            ],
            "slurmdbd": ["slurmdbd", "-D"],
            "slurmctld": ["slurmctld", "-D"],
            **{node: ["slurmd", "-D", "-N", node, *stepd] for node in NODES},
        }

    def start(self, *names: str) -> None:
        for name in names:
            if name in self._running:
                continue
            with (self._layout.logs / f"{name}.out").open("ab") as output:
                self._running[name] = subprocess.Popen(
                    # KILL, because a stalled controller would never act on TERM.
                    self._layout.user.command(*self._commands[name], parent_death_signal="KILL"),
                    cwd=self._layout.root,
                    env={"PATH": self._layout.path, "SLURM_CONF": str(self._layout.slurm_conf)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    # Ctrl-C must not reach the daemons before the jobs have been cancelled.
                    start_new_session=True,
                )

    def stop(self, *names: str) -> None:
        for name in names:
            if name in self._running:
                stop_group(self._running[name])
                del self._running[name]

    def stop_all(self) -> None:
        self.stop(*reversed(self._commands))

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def send_signal(self, name: str, number: int) -> None:
        self._running[name].send_signal(number)

    def check_alive(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended with status {process.returncode}:\n{self.last_words(name)}")

    def last_words(self, name: str) -> str:
        path = self._layout.logs / f"{name}.out"
        return "\n".join(path.read_text(errors="replace").splitlines()[-15:]) if path.exists() else ""
