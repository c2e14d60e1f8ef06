"""RESULT.partial, from which an interrupted evaluation resumes.

After a header, each line is one JSON value. A list holds the records of a finished batch. A string names a
task that left the fast path, and discards its earlier batches. An object lists modules that the policy had
imported when it ran the next batch, so that episodes from different code are never mixed.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ...training.progress import say
from ..program import fingerprint, write_text
from .results import EpisodeRecord

FORMAT_VERSION = 1


class ModuleDigest(NamedTuple):
    path: str
    """Relative to the working folder if it is inside it, because each snapshot has its own folder."""
    digest: str


class PolicyCode:
    """Tracks the modules that a user's policy imports. Create it just before importing the policy."""

    def __init__(self) -> None:
        self._seen = set(sys.modules)
        self.modules: dict[str, ModuleDigest] = {}

    def scan(self) -> None:
        """Hash the modules imported since the last call. Call it soon after an import, before any edit."""
        for name in sorted(sys.modules.keys() - self._seen):
            self._seen.add(name)
            # Not getattr, which makes a lazy module load itself.
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and os.path.isfile(file) and name.partition(".")[0] != "hpcjobs":
                path = Path(file)
                with suppress(ValueError):
                    path = path.relative_to(Path.cwd())
                self.modules[name] = ModuleDigest(str(path), fingerprint(path))

    def changed(self, earlier: Mapping[str, ModuleDigest]) -> list[str]:
        """Return the files, among an earlier attempt's modules, whose content has changed."""
        return [module.path for name, module in earlier.items() if not self._is_same(name, module)]

    def _is_same(self, name: str, earlier: ModuleDigest) -> bool:
        if name in self.modules:
            return self.modules[name].digest == earlier.digest
        # It was imported in the middle of an episode. torch.compile's modules vanish with the node's /tmp.
        path = Path(earlier.path)
        return fingerprint(path) == earlier.digest if path.exists() else path.is_absolute()


_Entry = str | list[dict[str, Any]] | dict[str, ModuleDigest]


class Journal:
    def __init__(self, path: Path, recipe: object, code: PolicyCode | None = None) -> None:
        """Load the batches in `path` if they come from the same `recipe` and the same `code`."""
        self._path, self._code = path, code
        self._modules: dict[str, ModuleDigest] = {}
        self.records: list[EpisodeRecord] = []
        self.plain_tasks: list[str] = []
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
            self._modules, self.records, self.plain_tasks, kept = {}, [], [], kept[:1]
        write_text(path, "\n".join(kept) + "\n")

    def append(self, batch: Sequence[EpisodeRecord]) -> None:
        if self._code:
            self._code.scan()
            if new := {name: self._code.modules[name] for name in self._code.modules.keys() - self._modules}:
                self._write(new)
        self._write([asdict(record) for record in batch])

    def discard_task(self, task: str) -> None:
        self._write(task)

    def _write(self, entry: _Entry) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._take(entry)

    def _take(self, entry: _Entry) -> None:
        if isinstance(entry, str):
            self.plain_tasks.append(entry)
            self.records = [record for record in self.records if record.task != entry]
        elif isinstance(entry, dict):
            self._modules |= {name: ModuleDigest(*module) for name, module in entry.items()}
        else:
            self.records += [EpisodeRecord(**fields) for fields in entry]
