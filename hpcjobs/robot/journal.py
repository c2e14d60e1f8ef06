"""The finished batches of an unfinished evaluation: a header line, then a line for each batch.

A line that holds only a task's name says that the task left the fast path, and voids its batches so far.
A line that holds an object lists modules that the policy had imported when it played the next batch.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcjobs.robot.policy_code import Module, PolicyCode
from hpcjobs.robot.results import Record
from hpcjobs.training.progress import say

from .program import write_text

FORMAT_VERSION = 1
_Entry = str | list[dict[str, Any]] | dict[str, Module]


class Journal:
    def __init__(self, path: Path, recipe: object, code: PolicyCode | None = None) -> None:
        """Take up the batches in `path` if they come from the same `recipe` and the same `code`."""
        self._path, self._code = path, code
        self._modules: dict[str, Module] = {}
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
        if code and (changed := code.changed(self._modules)):
            say(f"{', '.join(changed[:5])} changed since {path} was written: starting again")
            self._modules, self.records, self.fallen, kept = {}, [], [], kept[:1]
        write_text(path, "\n".join(kept) + "\n")

    def append(self, batch: Sequence[Record]) -> None:
        if self._code:
            self._code.scan()
            if new := {name: self._code.modules[name] for name in self._code.modules.keys() - self._modules}:
                self._write(new)
        self._write([asdict(record) for record in batch])

    def void(self, task: str) -> None:
        self._write(task)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _write(self, entry: _Entry) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._take(entry)

    def _take(self, entry: _Entry) -> None:
        if isinstance(entry, str):
            self.fallen.append(entry)
            self.records = [record for record in self.records if record.task != entry]
        elif isinstance(entry, dict):
            self._modules |= {name: Module(*module) for name, module in entry.items()}
        else:
            self.records += [Record(**fields) for fields in entry]
