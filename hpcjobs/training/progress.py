"""What a running program reports: messages in its log, and the one line in $HPCJOBS_PROGRESS."""

import math
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8
_WRITE_INTERVAL_S = 1.0


def say(message: str) -> None:
    # The log can be on the very disk that is full.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def describe(error: BaseException) -> str:
    """Format an error as one line, with secrets masked, since a failed request often quotes them."""
    text = str(error)
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${name}")
    return ": ".join(filter(None, [type(error).__name__, " ".join(text.split())]))


def write_progress(line: str) -> None:
    """Set the line that `hpcjobs status` shows. Outside a job this does nothing."""
    if path := os.environ.get("HPCJOBS_PROGRESS"):
        with suppress(OSError):
            Path(path).write_text(f"{line}\n", "utf-8")


def touch_progress() -> None:
    """Show the watchdog that work continues, without changing the line. It looks at the file's age."""
    if path := os.environ.get("HPCJOBS_PROGRESS"):
        with suppress(OSError):
            os.utime(path)


@dataclass
class Progress:
    """A counter that keeps the progress line current, at most once a second."""

    total: int
    unit: str
    done: int = 0
    _written_at: float = field(default=-math.inf, init=False)

    def __str__(self) -> str:
        return f"{self.done}/{self.total} {self.unit}"

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self.done == self.total:
            self.write()
        else:
            self.heartbeat()

    def heartbeat(self) -> None:
        """Show the watchdog that work continues, although the count has not changed."""
        if time.monotonic() - self._written_at >= _WRITE_INTERVAL_S:
            self.write()

    def write(self) -> None:
        self._written_at = time.monotonic()
        write_progress(str(self))
