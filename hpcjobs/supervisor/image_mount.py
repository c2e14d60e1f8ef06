"""Keep a container's image mounted through the SIGTERM that Slurm sends to every process of a job.

Apptainer serves a SIF through squashfuse, which would unmount it, and leave the program unable to import what
it needs to save. Apptainer passes no signal mask on, so the mask of the running process is set by ptrace.
"""

import contextlib
import os
import signal
from typing import List

from ..records.processes import Process
from .process_tree import FUSE_NAMES, signal_mask

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_SETSIGMASK = 17, 0x4206, 0x4207, 0x420B
ANY_KIND_OF_CHILD = 0x40000000  # __WALL
TERM_BIT = 1 << (signal.SIGTERM - 1)


def protect_mounts(tree: List[Process]) -> None:
    """Does nothing where the site forbids ptrace. A helper still ends when Apptainer unmounts the image."""
    for entry in tree:
        blocked = signal_mask(entry, "SigBlk") if entry.name in FUSE_NAMES else None
        if blocked is not None and not blocked & TERM_BIT:
            with contextlib.suppress(ImportError, OSError):
                _set_mask(entry.pid, blocked | TERM_BIT)


def _set_mask(pid: int, mask: int) -> None:
    """Of the main thread. FUSE's other threads block SIGTERM by themselves."""
    import ctypes

    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, pid, None, None) == 0:
        ptrace(PTRACE_INTERRUPT, pid, None, None)
        os.waitpid(pid, ANY_KIND_OF_CHILD)
        ptrace(PTRACE_SETSIGMASK, pid, ctypes.c_size_t(8), ctypes.byref(ctypes.c_uint64(mask)))
        ptrace(PTRACE_DETACH, pid, None, None)
