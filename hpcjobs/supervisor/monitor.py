"""Run the job's command: pass on Slurm's signals, notice a hang, and end all its processes."""

import contextlib
import os
import re
import resource
import select
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from ..records.fingerprints import stamp
from ..records.processes import Process, output_of, proc_file, process
from .image_mount import protect_mounts
from .process_tree import descendants, end_all, has_srun, kill_all, send, step_processes, wait_for_none
from .warning import TimeWarning

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
SECONDS_TO_SAVE = 20
SMALLEST_CHECKPOINT = 1 << 15  # In bytes. A Python that only starts writes less.


def log(message: str) -> None:
    with contextlib.suppress(OSError):  # A full disk must not stop the records from being tried.
        os.write(2, os.fsencode(f"[hpcjobs {time.strftime('%Y-%m-%d %H:%M:%S')}] {message}\n"))


def log_sizes() -> Dict[str, int]:
    """Standard output and error, where they are files."""
    sizes = {}
    for descriptor, variable in ((1, "HPCJOBS_STDOUT"), (2, "HPCJOBS_STDERR")):
        with contextlib.suppress(OSError):
            info = os.fstat(descriptor)
            if stat.S_ISREG(info.st_mode):
                sizes[os.environ.get(variable) or os.readlink(f"/proc/self/fd/{descriptor}")] = info.st_size
    return sizes


def bytes_written() -> int:
    """By this process and its ended children, to anything but the logs."""
    match = re.search(r"^wchar: (\d+)", proc_file(os.getpid(), "io"), re.MULTILINE)
    return int(match.group(1)) - sum(log_sizes().values()) if match else 0


class Signals:
    """Records when each signal arrived. Any signal wakes `pause`."""

    def __init__(self) -> None:
        self.seen: Dict[int, float] = {}
        self.wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGCONT, signal.SIGCHLD):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self.note)

    def note(self, number: int, _frame: Any) -> None:
        self.seen[number] = time.monotonic()

    def since(self, number: int) -> float:
        return time.monotonic() - self.seen[number] if number in self.seen else float("inf")

    def stopped(self) -> bool:
        return any(number in self.seen for number in STOP_SIGNALS)

    def pause(self, seconds: float) -> None:
        if select.select([self.wakeups], [], [], seconds)[0]:
            os.read(self.wakeups, 4096)

    def await_stop(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.stopped() and time.monotonic() < deadline:
            self.pause(0.1)


class Exit(NamedTuple):
    """`why` is `exited`, `stopped` (by a signal to us), `time-limit`, `memory`, `hang`, or a plugin's."""

    why: str
    status: int
    peak_mb: int
    had_steps: bool  # It was seen to call srun.
    may_have_saved: bool


class Limits(NamedTuple):
    """`memory` is in bytes. With no `warning`, the command is not told that the time limit is near."""

    watchdog: Optional[int]
    grace: int
    memory: Optional[int]
    warning: Optional[TimeWarning]


class MonitorPlugin:
    """Something that the monitor polls while the command runs, and that may end the command."""

    def start(self) -> List[int]:
        """Start its own processes, and return their pids. They do not count as the command's."""
        return []

    def poll(self, monitor: "ProcessMonitor") -> Optional[str]:
        """Why the command should end now, if it should."""
        return None

    def is_running(self, monitor: "ProcessMonitor") -> bool:
        """Whether the job goes on though the command has exited 0."""
        return False

    def warn(self) -> None:
        """Called when the command has been warned."""

    def finish(self, monitor: "ProcessMonitor", why: str) -> str:
        """Called when the command has ended, or is about to be stopped. It may return a better `why`."""
        return why

    def stop(self) -> None:
        """Called when the command's processes are gone."""


class ProcessMonitor:
    def __init__(
        self, signals: Signals, attempt: Path, out: Path, limits: Limits, plugins: List[MonitorPlugin]
    ) -> None:
        self.plugins = plugins
        self.plugin_statuses: Dict[int, Optional[int]] = {}
        self.signals = signals
        self.attempt = attempt
        self.out = out
        self.watchdog, self.grace, self.memory_limit, self.warning = limits
        self.status: Optional[int] = None
        self.failed_status = 0  # The exit status of a plugin's process, where that decides the outcome.
        self.warned = self.had_steps = False
        self.peak = 0
        self.began = self.last_activity = time.monotonic()
        self.next_poll = self.began + 0.2
        self.activity: List[Any] = []

    def run(self, command: List[str], env: Dict[str, str]) -> Exit:
        self.plugin_statuses = {pid: None for plugin in self.plugins for pid in plugin.start()}
        # In a session of its own, so that Ctrl-C reaches the supervisor alone.
        self.child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
        written = bytes_written()
        why = self.wait()
        for plugin in self.plugins:
            why = plugin.finish(self, why)
        self.stop_processes(why)
        for plugin in self.plugins:
            plugin.stop()
        if self.plugin_statuses and not wait_for_none(descendants, SECONDS_TO_SAVE + 5):
            end_all(descendants, 2)
        self.reap()
        status = self.failed_status or (137 if self.status is None else self.status)
        may_have_saved = self.warned or self.had_steps or bytes_written() - written > SMALLEST_CHECKPOINT
        return Exit(why, status, self.peak >> 20, self.had_steps, may_have_saved)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            for pid, status, usage in iter(lambda: os.wait4(-1, os.WNOHANG), None):
                if not pid:
                    return
                self.peak = max(self.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
                code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                if pid == self.child.pid:
                    self.status = self.child.returncode = code
                elif pid in self.plugin_statuses:
                    self.plugin_statuses[pid] = code

    def command_processes(self) -> List[Process]:
        return self.with_steps(descendants(self.plugin_statuses))

    def with_steps(self, tree: List[Process]) -> List[Process]:
        if not has_srun(tree):
            return tree
        self.had_steps = True
        return tree + step_processes(str(self.attempt / "progress"))

    def wait(self) -> str:
        while True:
            self.reap()
            if self.status is not None and (self.status == 143 or self.signals.since(signal.SIGCONT) < 2):
                # Slurm sends CONT, then TERM to one process after another. Ours may still be on its way.
                self.signals.await_stop(2)
            if self.signals.stopped():
                return "stopped"
            near_limit = signal.SIGUSR1 in self.signals.seen
            goes_on = self.status == 0 and any(plugin.is_running(self) for plugin in self.plugins)
            if self.status is not None and not goes_on:
                # A program that saves when warned may well exit 0 with its work half done.
                return "time-limit" if self.warned else "exited"
            if near_limit and self.signals.since(signal.SIGUSR1) > self.grace * 0.75:
                return "time-limit"
            if near_limit and not self.warned:
                self.warn()
            for plugin in self.plugins:
                why = plugin.poll(self)
                if why:
                    return why
            if time.monotonic() >= self.next_poll:
                self.next_poll = time.monotonic() + self.poll_interval()
                tree = self.with_steps(descendants())
                self.sample_memory(tree)
                protect_mounts(tree)
                if self.is_hung():
                    return "hang"
            pause = self.memory_pause()
            if pause is None:
                return "memory"
            self.signals.pause(pause)

    def sample_memory(self, tree: List[Process]) -> int:
        used = sum(entry.memory for entry in tree)
        self.peak = max(self.peak, used)
        return used

    def memory_pause(self) -> Optional[float]:
        """Seconds until the next poll: fewer near the memory limit, and None once it is reached."""
        if not self.memory_limit:
            return 0.5
        if time.monotonic() < self.began + 0.02:  # The script has not even reached the command.
            return 0.02
        began, myself = time.monotonic(), process(os.getpid())
        used = self.sample_memory(self.with_steps(descendants()))
        room = self.memory_limit - used - (myself.memory if myself else 0)
        return max(min(0.5, room / 4e9), 10 * (time.monotonic() - began)) if room > 0 else None

    def warn(self) -> None:
        if self.warning and self.warning.send(descendants(self.plugin_statuses)):
            log(f"the time limit is near: sent {self.warning.signal.name}")
            self.warned = True
            for plugin in self.plugins:
                plugin.warn()

    def poll_interval(self) -> float:
        """Seconds between samples of memory and checks for a hang: short at first, then longer."""
        return min(0.4 + (time.monotonic() - self.began) / 20, 10, (self.watchdog or 40) / 4)

    def is_hung(self) -> bool:
        now, logs = time.monotonic(), log_sizes()
        if not self.watchdog or not logs:  # On a terminal or a pipe, output cannot be seen from here.
            return False
        activity = [logs, stamp(self.attempt / "progress"), self.signals.seen.get(signal.SIGCONT)]
        if activity != self.activity:
            self.activity, self.last_activity = activity, now
        return now - self.last_activity > self.watchdog and not self.wrote_lately(self.watchdog)

    def wrote_lately(self, seconds: int) -> bool:
        for folder, subfolders, files in os.walk(self.out):
            subfolders[:] = [name for name in subfolders if name != "wandb"]  # It writes on a timer.
            for name in files:
                with contextlib.suppress(OSError):
                    if abs(time.time() - os.stat(os.path.join(folder, name)).st_mtime) < seconds:
                        return True
        return False

    def dump_stacks(self) -> None:
        log(f"no output and no heartbeat for {self.watchdog} s: ending the command")
        tree, lines = self.command_processes(), []
        pythons = [entry for entry in tree if "python" in proc_file(entry.pid, "maps")[:1000] + entry.name]
        for entry in tree:
            lines.append(
                f"{entry.pid} {entry.name} (parent {entry.parent}) in {proc_file(entry.pid, 'wchan')}"
            )
        for entry in pythons[:4]:
            lines.append(output_of(["py-spy", "dump", "--native", "--pid", str(entry.pid)]) or "")
        with contextlib.suppress(OSError):
            (self.attempt / "stacks.txt").write_bytes(os.fsencode("\n".join(lines) + "\n"))
        # With PYTHONFAULTHANDLER set, Python writes every thread's stack to the log as it aborts.
        for entry in pythons[:8]:
            with contextlib.suppress(OSError):
                resource.prlimit(entry.pid, resource.RLIMIT_CORE, (0, 0))
            send([entry], signal.SIGABRT)
            time.sleep(0.2)

    def stop_processes(self, why: str) -> None:
        if why == "hang":
            self.dump_stacks()
        elif why == "memory":
            kill_all(self.command_processes)
        elif why == "stopped" and "SLURM_ARRAY_JOB_ID" in os.environ:
            time.sleep(0.2)
            self.reap()
        elif self.status is not None:
            wait_for_none(self.command_processes, 1)
        if why == "stopped" and self.status is not None:
            # Slurm has signalled every process, and a second TERM could cut a checkpoint short.
            wait_for_none(self.command_processes, SECONDS_TO_SAVE)
            kill_all(self.command_processes)
        else:
            end_all(
                self.command_processes,
                SECONDS_TO_SAVE if why in ("stopped", "stop-requested") else min(5, self.grace * 0.15),
            )
