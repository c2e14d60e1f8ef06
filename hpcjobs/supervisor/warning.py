"""Pass the warning of the time limit to the programs that handle it, whatever they were started by."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path
from typing import List, Optional, Set, Tuple

from .. import slurm
from ..records.processes import Process, proc_file
from .allocation import allocated_nodes
from .process_tree import has_srun, programs, send, signal_mask, step_processes
from .table import SupervisorConfig

# These catch signals, but either end their programs for it or pass on only some.
LAUNCHERS = ("uv", "pixi", "timeout", "torchrun", "pt_elastic")
LAUNCHER_MODULES = re.compile(r"\0-m\0torch\.distributed\.(run|launch)\0|^[^\0]*\0[^\0]*/torchrun\0")
OUR_TRAPS = re.compile(r"trap : TERM INT|trap 'exit 143' TERM")  # They keep a shell in the container alive.
SECONDS_BETWEEN_SEARCHES = 10
WARNED = "warned"


def _has_handler(entry: Process, number: int) -> bool:
    return bool((signal_mask(entry, "SigCgt") or 0) & 1 << (number - 1))


def catches(entry: Process, number: int) -> bool:
    """Whether the process has a handler for this signal in particular."""
    if not _has_handler(entry, number):
        return False
    command = proc_file(entry.pid, "cmdline")
    if entry.name in LAUNCHERS or LAUNCHER_MODULES.search(command):
        return False
    # Programs in Go, and a shell with an EXIT trap, catch every signal. So a shell's text is searched.
    catches_all = _has_handler(entry, signal.SIGVTALRM)
    if entry.name.endswith("sh") and (catches_all or number in (signal.SIGINT, signal.SIGTERM)):
        text = OUR_TRAPS.sub("", command + proc_file(entry.pid, "fd/255"))  # Bash reads its script there.
        names = f"(SIG)?{signal.Signals(number).name[3:]}|{int(number)}"
        return bool(re.search(rf"(?i)\btrap\b.*\b({names})\b", text))
    return not catches_all


def listeners(tree: List[Process], number: int) -> Tuple[List[Process], List[Process]]:
    """The topmost processes that handle a signal, and those that are below none of these.

    The signal would kill a process that does not handle it.
    """
    found, rest = [], []
    covered: Set[int] = set()
    for entry in tree:
        if entry.parent in covered:
            covered.add(entry.pid)
        elif programs([entry]) and catches(entry, number):
            covered.add(entry.pid)
            found.append(entry)
        else:
            rest.append(entry)
    return found, rest


class TimeWarning:
    """`script` is the job's, where other nodes can read it. `progress` tells this attempt's steps."""

    def __init__(self, config: SupervisorConfig, script: Optional[Path] = None, progress: str = "") -> None:
        self.signal = signal.Signals[config.signal or "SIGUSR1"]
        self.script = script
        self.progress = progress or os.environ.get("HPCJOBS_PROGRESS", "")
        self.next_search = 0.0

    def send(self, tree: List[Process]) -> bool:
        """Returns whether any program handles it. `tree` has the command's processes on this node."""
        found, rest = listeners(tree, self.signal)
        has_steps = has_srun(rest)
        if has_steps:
            found += listeners(step_processes(self.progress), self.signal)[0]
        send(found, self.signal)
        if has_steps and (found or time.monotonic() > self.next_search):
            self.next_search = time.monotonic() + SECONDS_BETWEEN_SEARCHES
            return self.send_on_other_nodes() or bool(found)
        return bool(found)

    def send_on_other_nodes(self) -> bool:
        """Not by `scancel --signal`, which also hits launchers and data loaders, and so kills them."""
        others = allocated_nodes()[1:] if self.script else []
        if not others:
            return False
        command = ["srun", "--quiet", "--overlap", "--export=ALL", f"--nodelist={','.join(others)}"]
        command += [f"--nodes={len(others)}", f"--ntasks={len(others)}", "--ntasks-per-node=1"]
        command += ["bash", str(self.script), "--warn", self.signal.name]
        env = dict(slurm.environment(keep=["SLURM_JOB_ID"]), HPCJOBS_PROGRESS=self.progress)
        env["PROJECT_DIR"] = os.environ["PWD"]
        try:
            done = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=20
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return WARNED.encode() in done.stdout.split()


def warn_steps_here(name: str) -> int:
    """On a further node, for `send_on_other_nodes`."""
    number = signal.Signals[name]
    found = listeners(step_processes(os.environ["HPCJOBS_PROGRESS"]), number)[0]
    send(found, number)
    print(WARNED if found else "")
    return 0
