"""The test cluster as a test sees it: a login node, and faults to inject."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from hpcjobs.slurm import expand_ids
from testbed.daemons import Daemons
from testbed.layout import ACCOUNT, NAME, NODES, Layout, Settings, has_accounting
from testbed.needs import LMOD_INIT
from testbed.processes import kill_jobs, stop_group
from testbed.user import PlainUser

T = TypeVar("T")
Argv = Sequence[str | os.PathLike[str]]
Environment = Mapping[str, str | os.PathLike[str]]


class Cluster:
    """Two nodes of 8 CPUs and 128000 MB, with the partitions `cpu` and `urgent`; `urgent` preempts."""

    def __init__(self, root: Path, user: PlainUser, slurm: Path | None) -> None:
        self._layout = Layout(root, user, slurm)
        self._daemons = Daemons(self._layout)
        self._changes: Settings = {}
        self._children: list[subprocess.Popen[str]] = []
        self.user = user.name
        self.home = self._layout.home
        self.logs = self._layout.logs
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{self._layout.path}",
            "HOME": str(self.home),
            "USER": user.name,
            "LOGNAME": user.name,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "SLURM_CONF": str(self._layout.slurm_conf),
            "REAL_SLURM": f"{slurm or '/usr'}/bin",  # For tests that wrap its commands.
            "MODULEPATH": str(self._layout.modules),
            # These correct OpenBLAS on processors where its own choice of kernel gives wrong results.
            **{key: value for key, value in os.environ.items() if key.startswith("OPENBLAS_")},
        }

    # The login node

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Environment | None = None,
        input: str | None = None,
        timeout: float = 120,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command as the plain user, by default in that user's home. `env` adds to the environment."""
        process = self._spawn(argv, cwd, env, stdin=subprocess.DEVNULL if input is None else subprocess.PIPE)
        try:
            stdout, stderr = process.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            output = [(text or b"").decode(errors="replace") for text in (late.stdout, late.stderr)]
            raise AssertionError(_describe(argv, f"still ran after {timeout} s", *output)) from None
        finally:
            _dismiss(process)
        if check and process.returncode:
            raise AssertionError(_describe(argv, f"exited with {process.returncode}", stdout, stderr))
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def popen(
        self, argv: Argv, *, cwd: Path | None = None, env: Environment | None = None
    ) -> subprocess.Popen[str]:
        """Starts a command like `run`, with piped output, as the leader of its own process group."""
        self._children.append(self._spawn(argv, cwd, env, stdin=subprocess.DEVNULL))
        return self._children[-1]

    def folder(self) -> Path:
        path = Path(tempfile.mkdtemp(dir=self._layout.work))
        path.chmod(0o755)
        self.own(path)
        return path

    def own(self, path: Path) -> None:
        """Hands the plain user what pytest wrote there as root."""
        self._layout.user.own(path)

    def wait_until(self, predicate: Callable[[], T], *, timeout: float = 60, what: str = "a condition") -> T:
        """Returns the predicate's first true value."""
        deadline = time.monotonic() + timeout
        while not (value := predicate()):
            self._daemons.check_alive()
            if time.monotonic() > deadline:
                log = self._daemons.last_words("slurmctld")
                raise AssertionError(f"waited {timeout} s for {what}. The controller's log ends:\n{log}")
            time.sleep(0.2)
        return value

    def queue(self) -> dict[str, str]:
        """The state of each unfinished job or array task, by its id."""
        reply = self.run(["squeue", "--noheader", "--format=%i %T"], env={"SLURM_BITSTR_LEN": "0"}).stdout
        return {task: state for ids, state in map(str.split, reply.splitlines()) for task in expand_ids(ids)}

    def wait_idle(self, timeout: float = 120) -> None:
        self.wait_until(lambda: not self.queue(), timeout=timeout, what="an empty queue")

    def cancel_all(self) -> None:
        """Ends all commands and jobs, and undoes what a test did to nodes and limits."""
        self._dismiss_children()
        self._cancel_jobs()
        for node, state in self._node_states().items():
            if state.startswith(("down", "drain", "fail")):
                self.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"])
        self._wait_for_nodes()
        if has_accounting(self._changes):
            self._set_submit_limit(None)

    # Faults

    @contextmanager
    def controller_stalled(self) -> Iterator[None]:
        """The controller accepts connections but does not answer; afterwards it acts on what it was sent."""
        self._daemons.send_signal("slurmctld", signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemons.send_signal("slurmctld", signal.SIGCONT)

    @contextmanager
    def accounting_down(self) -> Iterator[None]:
        """slurmdbd is away: sacct fails and jobs go on."""
        self._daemons.stop("slurmdbd")
        try:
            yield
        finally:
            self._start_slurmdbd()
            # Left alone, the controller takes its time to reconnect, and until then misses changed limits.
            self._restart_slurm()

    @contextmanager
    def configured(self, **changes: object) -> Iterator[None]:
        """Sets keys of slurm.conf; None removes one, and AccountingStorageType=None all accounting.

        The daemons restart on the way in and out. Running jobs survive that.
        """
        before = self._changes
        try:
            self._configure({**before, **changes})
            yield
        finally:
            self._configure(before)

    @contextmanager
    def submit_limit(self, jobs: int) -> Iterator[None]:
        """The user may have only so many jobs and array tasks in the queue."""
        self._set_submit_limit(jobs)
        try:
            yield
        finally:
            self._set_submit_limit(None)

    @contextmanager
    def node_failure(self, name: str) -> Iterator[None]:
        """The node loses power: its jobs die with no signal to catch, and it is down until the block ends."""
        self._daemons.kill(name)
        try:
            self._kill_jobs_on(name)
            # The controller would find out by itself, but only after SlurmdTimeout.
            self.run(["scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=power"])
            yield
        finally:
            self._daemons.start(name)
            # This is refused where the node has already come back by registering.
            self.run(["scontrol", "update", f"NodeName={name}", "State=RESUME"], check=False)
            self._wait_for_nodes()

    @contextmanager
    def second_cluster(self, name: str) -> Iterator[Path]:
        """Another controller and its nodes, on the same accounting. Yields its slurm.conf."""
        root = Path(tempfile.mkdtemp(dir=self._layout.root))
        layout = Layout(root, self._layout.user, self._layout.slurm)
        layout.munge_socket = self._layout.munge_socket
        layout.ports["slurmdbd"] = self._layout.ports["slurmdbd"]
        layout.create()
        layout.write_slurm_conf({"ClusterName": name})
        self._sacctmgr("add", "cluster", name)
        self._sacctmgr("add", "account", ACCOUNT, f"Cluster={name}")
        self._sacctmgr("add", "user", self.user, f"Cluster={name}", f"DefaultAccount={ACCOUNT}")
        daemons = Daemons(layout)
        try:
            daemons.start("slurmctld", *NODES)
            self._wait_for_success(["sinfo", f"--clusters={name}"])
            yield layout.slurm_conf
        finally:
            daemons.stop_all()
            kill_jobs({"SLURM_CONF": str(layout.slurm_conf)})

    # Starting and stopping

    def start(self) -> None:
        self._layout.create()
        login = self.run(["bash", "-c", f"source {LMOD_INIT} && env --null --unset=_ --unset=PWD"]).stdout
        self.environment = dict(entry.split("=", 1) for entry in login.split("\0") if entry)
        self._daemons.start("munge")
        self._start_database()
        self._start_slurmdbd()
        self._sacctmgr("add", "cluster", NAME)
        self._sacctmgr("add", "account", ACCOUNT)
        self._sacctmgr("add", "user", self.user, f"DefaultAccount={ACCOUNT}")
        self._restart_slurm()

    def stop(self) -> None:
        """Works from any state, also halfway through `start` or with the controller stalled."""
        try:
            self._dismiss_children()
        finally:
            self._daemons.stop_all()
            for node in NODES:
                self._kill_jobs_on(node)

    def _start_database(self) -> None:
        layout = self._layout
        owner = f"--auth-root-socket-user={self.user}"
        self.run(["mariadb-install-db", *layout.database_options, "--skip-test-db", owner])
        self._daemons.start("mariadb")
        client = ["mariadb", "--no-defaults", f"--socket={layout.database_socket}"]
        self._wait_for_success([*client, "--execute=SELECT 1"])
        password = layout.database_password
        self.run(client, input=f"GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY '{password}'")

    def _start_slurmdbd(self) -> None:
        self._daemons.start("slurmdbd")
        self._wait_for_success(["sacctmgr", "list", "cluster"])

    def _configure(self, changes: Settings) -> None:
        self._changes = changes
        self._layout.write_slurm_conf(changes)
        # `scontrol reconfigure` silently keeps the old value of many keys.
        self._restart_slurm()

    def _restart_slurm(self) -> None:
        self._daemons.stop(*NODES, "slurmctld")
        self._daemons.start("slurmctld")
        self._wait_for_success(["scontrol", "ping"])
        self._daemons.start(*NODES)
        self._wait_for_nodes()

    def _wait_for_nodes(self) -> None:
        def ready() -> bool:
            # A trailing "-" only means that the backfill scheduler has plans for the node.
            states = {state.rstrip("-") for state in self._node_states().values()}
            return states <= {"idle", "mixed", "allocated", "completing", "planned"}

        self.wait_until(ready, what="the nodes to be up")

    def _node_states(self) -> dict[str, str]:
        rows = self.run(["sinfo", "--noheader", "--Node", "--format=%N %T"]).stdout.splitlines()
        return dict(row.split() for row in rows)

    def _wait_for_success(self, argv: list[str]) -> None:
        self.wait_until(lambda: self.run(argv, check=False).returncode == 0, what=shlex.join(argv))

    def _cancel_jobs(self) -> None:
        def emptied() -> bool:
            # Again each time, since a job may requeue itself or submit another on its way out.
            self.run(["scancel", "--me"], check=False)
            return not self.queue()

        self.wait_until(emptied, what="the cancelled jobs to end")

    def _kill_jobs_on(self, node: str) -> None:
        kill_jobs({"SLURM_CONF": str(self._layout.slurm_conf), "SLURMD_NODENAME": node})

    def _set_submit_limit(self, jobs: int | None) -> None:
        def in_force() -> bool:
            cache = self.run(["scontrol", "show", "assoc_mgr", "flags=assoc", f"users={self.user}"]).stdout
            limits = {word.partition("(")[0] for word in cache.split() if word.startswith("MaxSubmitJobs=")}
            return limits - {"MaxSubmitJobs="} == (set() if jobs is None else {f"MaxSubmitJobs={jobs}"})

        if not in_force():
            self._sacctmgr(
                "modify", "user", self.user, "set", f"MaxSubmitJobs={-1 if jobs is None else jobs}"
            )
            self.wait_until(in_force, what="the controller to learn the submit limit")

    def _sacctmgr(self, *words: str) -> None:
        self.run(["sacctmgr", "--immediate", *words])

    def _spawn(
        self, argv: Argv, cwd: Path | None, env: Environment | None, stdin: int
    ) -> subprocess.Popen[str]:
        return subprocess.Popen(
            self._layout.user.command(*map(os.fspath, argv)),
            cwd=cwd or self.home,
            env={**self.environment, "PWD": cwd or self.home, **(env or {})},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def _dismiss_children(self) -> None:
        while self._children:
            _dismiss(self._children.pop())


def _dismiss(process: subprocess.Popen[str]) -> None:
    # Leaving the block closes the pipes.
    with process:
        stop_group(process, grace=5)


def _describe(argv: Argv, outcome: str, stdout: str, stderr: str) -> str:
    return f"{shlex.join(map(os.fspath, argv))} {outcome}\n--- stdout\n{stdout}\n--- stderr\n{stderr}"
