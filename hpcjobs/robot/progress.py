"""What a program tells the log, and the one line that it keeps in $HPCJOBS_PROGRESS."""

import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_INTERVAL_S = 1.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass
class Progress:
    total: int
    unit: str
    done: int = 0
    _written_at: float = field(default=-math.inf, init=False)

    def __str__(self) -> str:
        return f"{self.done}/{self.total} {self.unit}"

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self.done == self.total:
            self._write()
        else:
            self.beat()

    def beat(self) -> None:
        """Show that the work goes on: the file's age is the heartbeat."""
        if time.monotonic() - self._written_at >= _INTERVAL_S:
            self._write()

    def _write(self) -> None:
        self._written_at = time.monotonic()
        if path := os.environ.get("HPCJOBS_PROGRESS"):
            with suppress(OSError):
                Path(path).write_text(f"{self}\n")
