"""The file metrics.jsonl."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

from . import files
from .messages import say, warn

NAME = "metrics.jsonl"
VERSION = 1
_SYNC_INTERVAL_S = 1.0


class Journal:
    def __init__(self, folder: Path, resume_from: int | None) -> None:
        self._path = folder / NAME
        self._synced_at = -math.inf
        self._failing = False
        if not self._path.is_file() or not self._path.stat().st_size:
            return
        if resume_from is None:
            earlier = self._path.rename(files.unused(folder, "metrics.earlier_{}.jsonl"))
            say(f"moved an earlier {NAME} to {earlier}")
        else:
            self._rewind(resume_from)

    def append(self, row: Mapping[str, object]) -> None:
        line = json.dumps({"version": VERSION, **row}, allow_nan=False).encode() + b"\n"
        try:
            self._write(line)
        except OSError as error:
            if not self._failing:
                warn(f"{self._path} cannot be written ({error.strerror}); training goes on")
            self._failing = True
        else:
            self._failing = False

    def _write(self, line: bytes) -> None:
        with self._path.open("ab", buffering=0) as stream:
            end = stream.tell()
            try:
                while line:
                    line = line[stream.write(line) :]
            except OSError:
                # Half a line would spoil the next one too.
                stream.truncate(end)
                raise
            if time.monotonic() - self._synced_at >= _SYNC_INTERVAL_S:
                os.fsync(stream.fileno())
                self._synced_at = time.monotonic()

    def _rewind(self, step: int) -> None:
        with self._path.open("r+b") as stream:
            end, last = 0, b"\n"
            for line in iter(stream.readline, b""):
                found = self._step(line)
                if found is not None and found > step:
                    break
                if found is not None:
                    end, last = stream.tell(), line
            # Steps never fall, so cutting the end off is enough. Unlike a copy, that needs no free space.
            stream.truncate(end)
            if not last.endswith(b"\n"):
                stream.seek(end)
                stream.write(b"\n")

    def _step(self, line: bytes) -> int | None:
        try:
            row = json.loads(line)
            if row.get("version", VERSION) > VERSION:
                raise files.LaterFormat(
                    f"{self._path} has version {row['version']}. Upgrade hpcjobs to go on."
                )
            return int(row["step"])
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            return None
