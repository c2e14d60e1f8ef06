"""The finished batches of an unfinished evaluation: a header line, then a line for each batch.

A line that holds only a task's name says that the task left the fast path, and voids its batches so far.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcjobs.robot import atomic
from hpcjobs.robot.progress import say
from hpcjobs.robot.results import Record

FORMAT_VERSION = 1


class Journal:
    def __init__(self, path: Path, recipe: object) -> None:
        """Take up the batches in `path` if the same `recipe`, which is all that decides them, wrote it."""
        self._path = path
        self.records: list[Record] = []
        self.fallen: list[str] = []
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        kept = [json.dumps({"version": FORMAT_VERSION, "recipe": digest})]
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        if lines[:1] == kept:
            # A kill can tear the last line.
            with suppress(ValueError, TypeError):
                for line in lines[1:]:
                    self._take(json.loads(line))
                    kept.append(line)
        elif lines:
            say(f"{path} is from another checkpoint or other settings: starting again")
        atomic.write_text(path, "\n".join(kept) + "\n")

    def append(self, batch: Sequence[Record]) -> None:
        self._write([asdict(record) for record in batch])

    def void(self, task: str) -> None:
        self._write(task)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _write(self, entry: str | list[dict[str, Any]]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._take(entry)

    def _take(self, entry: str | list[dict[str, Any]]) -> None:
        if isinstance(entry, str):
            self.fallen.append(entry)
            self.records = [record for record in self.records if record.task != entry]
        else:
            self.records += [Record(**fields) for fields in entry]


def fingerprint(path: Path) -> str:
    """Of a file, its SHA-256. A folder may hold a huge model, so its files count by name, size and time."""
    digest = hashlib.sha256()
    if path.is_dir():
        for file in filter(Path.is_file, sorted(path.rglob("*"))):
            digest.update(
                repr((str(file.relative_to(path)), file.stat().st_size, file.stat().st_mtime)).encode()
            )
    else:
        with path.open("rb") as content:
            while block := content.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
