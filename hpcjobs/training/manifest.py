"""The list of sizes and hashes that makes a folder a complete checkpoint."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from . import files

NAME = "hpcjobs-checkpoint.json"
FORMAT = 1


class Damaged(ValueError):
    """The folder is not a complete checkpoint."""


@dataclass(frozen=True)
class Manifest:
    step: int
    count: int
    """How many checkpoints have counted towards `keep_every`, up to this one."""
    counted: bool
    kept: bool
    origin: str
    """The path that the run was told to resume from, if any."""
    files: dict[str, dict[str, Any]]


_TYPES = {"step": int, "count": int, "counted": bool, "kept": bool, "origin": str, "files": dict}


def seal(folder: Path, *, step: int, count: int, counted: bool, kept: bool, origin: str) -> None:
    """List what the folder holds, and bring all of it to the disk."""
    if (folder / NAME).exists():
        raise ValueError(f"write must not make a file called {NAME}")
    paths = sorted(folder.rglob("*"))
    listed = {
        path.relative_to(folder).as_posix(): {"size": path.stat().st_size, "sha256": _digest(path)}
        for path in paths
        if path.is_file()
    }
    if not listed:
        raise ValueError("write must put a file into the directory that it is given")
    record = {"format": FORMAT, **asdict(Manifest(step, count, counted, kept, origin, listed))}
    (folder / NAME).write_text(json.dumps(record, indent=1) + "\n")
    for path in (*paths, folder / NAME, folder):
        if path.is_file() or path.is_dir():
            files.sync(path)


def read(folder: Path) -> Manifest:
    try:
        record = json.loads((folder / NAME).read_bytes())
    except OSError as error:
        raise Damaged(f"{NAME}: {error.strerror}") from None
    except ValueError:
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise Damaged(f"{NAME} is garbled")
    if record["format"] > FORMAT:
        raise files.LaterFormat(
            f"{folder} has checkpoint format {record['format']}. Upgrade hpcjobs to read it."
        )
    if not all(isinstance(record.get(name), kind) for name, kind in _TYPES.items()) or not all(
        isinstance(entry, dict) for entry in record["files"].values()
    ):
        raise Damaged(f"{NAME} is garbled")
    return Manifest(**{name: record[name] for name in _TYPES})


def verify(folder: Path) -> Manifest:
    manifest = read(folder)
    for name, entry in manifest.files.items():
        try:
            if (size := os.path.getsize(folder / name)) != entry.get("size"):
                raise Damaged(f"{name} has {size} bytes, not {entry.get('size')}")
            if _digest(folder / name) != entry.get("sha256"):
                raise Damaged(f"{name} has changed")
        except OSError as error:
            raise Damaged(f"{name}: {error.strerror}") from None
    return manifest


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
