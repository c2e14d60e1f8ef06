"""Tell whether a file or a folder is still what a run saw."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any, Collection, Iterator, List, Optional, Tuple

MOST_FILES = 2000
MOST_HASHED_BYTES = 64 << 20


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def files_under(
    path: Path, ignore: Collection[Path] = (), folders: Optional[List[str]] = None
) -> Iterator[Path]:
    """`folders` is given those that were looked into."""
    if not path.is_dir():
        yield path
    visited = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        if real in visited:
            subfolders[:], files = [], []
        visited.add(real)
        if folders is not None:
            folders.append(folder)
        subfolders[:] = sorted(n for n in subfolders if n != "__pycache__" and here / n not in ignore)
        yield from (here / name for name in sorted(files) if here / name not in ignore)


def listing(path: Path, ignore: Collection[Path]) -> List[Tuple[str, int, int]]:
    found = []
    for file in itertools.islice(files_under(path, ignore), MOST_FILES):
        try:
            info = file.stat()
        except OSError:
            continue
        found.append((str(file.relative_to(path)), info.st_size, info.st_mtime_ns))
    return found


def stamp(path: Path, ignore: Collection[Path] = ()) -> str:
    """A digest of names, sizes and times; empty if nothing is there."""
    files = listing(path, ignore)
    return digest(files) if files else ""


def content(path: Path, ignore: Collection[Path] = ()) -> str:
    """A digest of the bytes, so that a touched or copied file is the same. Empty if that costs too much."""
    files = listing(path, ignore)
    if not files or sum(size for _, size, _ in files) > MOST_HASHED_BYTES:
        return ""
    try:
        return digest([(name, digest((path / name).read_bytes())) for name, _, _ in files])
    except OSError:
        return ""


def has_changed(path: Path, old: Tuple[str, str], ignore: Collection[Path]) -> bool:
    """Against a stamp and a content digest. What is gone has not changed: scratch gets purged."""
    return stamp(path, ignore) not in ("", old[0]) and not (old[1] and content(path, ignore) == old[1])


def is_newer(path: Path, moment: float, ignore: Collection[Path]) -> bool:
    return any(changed > moment * 1e9 for _, _, changed in listing(path, ignore))
