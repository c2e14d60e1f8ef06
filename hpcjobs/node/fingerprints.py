"""Tell whether a file or a folder is still what a run saw."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, List, Tuple

MOST_FILES = 2000
MOST_HASHED_BYTES = 64 << 20


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def files_under(path: Path, ignore: Collection[Path] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, files in os.walk(path):
        here = Path(folder)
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


def changed_inputs(inputs: Dict[str, Tuple[str, str]], project: Path, ignore: Collection[Path]) -> List[str]:
    """The inputs that now hold something else. One that is gone has not changed: scratch gets purged."""
    return [
        name
        for name, (old_stamp, old_content) in inputs.items()
        if stamp(project / name, ignore) not in ("", old_stamp)
        and not (old_content and content(project / name, ignore) == old_content)
    ]
