"""The tasks on which the fast path has differed from the plain one, kept across a run's attempts.

Most episodes are not checked, so after one difference any of that task's may have been wrong. All tasks
share one network, so nothing of the training so far can stay.
"""

import threading
from collections.abc import Iterable
from pathlib import Path

from hpcjobs.robot.rl.errors import FastPathDiffered

from ..program import make_folder, write_text

NAME = "plain_tasks.txt"


class Fallbacks:
    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / NAME, threading.Lock()

    def tasks(self) -> frozenset[str]:
        return frozenset(self._path.read_text("utf-8").split() if self._path.is_file() else ())

    def raise_for(self, differed: Iterable[str]) -> None:
        """If there are such tasks, put them on disk before anything can interrupt, and end this training."""
        if tasks := sorted(set(differed)):
            with self._lock:
                make_folder(self._path.parent)
                write_text(self._path, "\n".join(sorted(self.tasks().union(tasks))) + "\n")
            raise FastPathDiffered(", ".join(tasks))
