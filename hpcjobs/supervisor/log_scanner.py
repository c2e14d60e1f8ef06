"""Read the command's log while it is written."""

import contextlib
import os
import re
from typing import Callable, List, Optional

from .monitor import MonitorPlugin, ProcessMonitor, log_sizes

PIECE_BYTES = 1 << 20
OVERLAP_BYTES = 8192  # A secret or a line may lie across two pieces.
# On Slurm, Lightning saves this file in default_root_dir when warned, and loads any that it finds there.
RESTORED = re.compile(rb"Restoring states from the checkpoint path at (.*hpc_ckpt_\d+\.ckpt)")
# Each step has a memory limit of its own, and only Slurm's words tell that one has hit it.
STEP_OUT_OF_MEMORY = re.compile(
    rb"error: (?:\S+: tasks? [\d,-]+: Out Of Memory|Detected \d+ oom.kill event"
    rb"|StepId=\S+ exceeded memory limit)"
)


class LogScanner(MonitorPlugin):
    """Masks secrets, and notices another run's checkpoint being loaded, or a step running out of memory.

    The login node may not know a secret's value, so the value is overwritten in the log itself.
    """

    def __init__(self, secrets: List[str], may_load: Callable[[str], bool] = lambda _: True) -> None:
        self.secrets = [os.fsencode(value) for value in secrets]
        self.may_load = may_load
        self.positions = log_sizes()
        self.starts = dict(self.positions)
        self.foreign_checkpoint = ""
        self.step_ran_out_of_memory = False

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        self.scan(most_bytes=64 * PIECE_BYTES)
        return "shared-checkpoint" if self.foreign_checkpoint else None

    def scan(self, most_bytes: int = 1 << 62) -> None:
        for path, size in log_sizes().items():
            if size > self.positions.get(path, size):
                with contextlib.suppress(OSError):
                    self.scan_file(path, min(size, self.positions[path] + most_bytes))

    def scan_whole(self, path: str) -> None:
        self.starts[path] = self.positions[path] = 0
        with contextlib.suppress(OSError):
            self.scan_file(path, os.path.getsize(path))

    def scan_file(self, path: str, end: int) -> None:
        with open(path, "r+b", buffering=0) as stream:
            for place in range(self.positions[path], end, PIECE_BYTES):
                start = max(self.starts[path], place - OVERLAP_BYTES)
                data = os.pread(stream.fileno(), min(end, place + PIECE_BYTES) - start, start)
                for secret in self.secrets:
                    for match in re.finditer(re.escape(secret), data):
                        os.pwrite(stream.fileno(), b"*" * len(secret), start + match.start())
                self.step_ran_out_of_memory |= bool(STEP_OUT_OF_MEMORY.search(data))
                for name in map(os.fsdecode, RESTORED.findall(data)):
                    if not self.may_load(name):
                        self.foreign_checkpoint = name
        self.positions[path] = end
