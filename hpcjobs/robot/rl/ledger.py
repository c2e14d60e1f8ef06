"""rollouts.jsonl: what became of each group in an asynchronous run."""

import json
import threading
import time
from pathlib import Path

from ..program import RobotError

NAME = "rollouts.jsonl"
FORMAT_VERSION = 1


class Ledger:
    """Only ever appended to. Each attempt begins with a `start` event."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / NAME, threading.Lock()

    def note(self, event: str, **facts: object) -> None:
        line = json.dumps({"version": FORMAT_VERSION, "event": event, "time": round(time.time(), 3), **facts})
        try:
            with self._lock, self._path.open("a", encoding="utf-8") as stream:
                stream.write(line + "\n")
        except OSError as error:
            raise RobotError(f"{self._path}: {error.strerror}.") from error
