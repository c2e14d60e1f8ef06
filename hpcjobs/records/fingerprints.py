"""Digests, and what `stat` says of the files in a folder."""

import functools
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple, Union

# What locks, editors, desktops and tools leave in a folder.
LITTER = (
    *("*.lock", "*.lck", ".locks", "lock.mdb", ".nfs*", ".fuse_hidden*", ".~lock.*", "~$*", ".*.sw?", "*~"),
    *(".DS_Store", "._*", "__MACOSX", "Thumbs.db", "desktop.ini", ".directory", ".Trash-*"),
    *(".git", ".cache", "__pycache__", ".ipynb_checkpoints", "offline-run-*"),
)
CURVES = "metrics.jsonl"
# These differ every time, and no program resumes from them.
LOGS = (CURVES, "*.log", "log.txt", "*.tfevents.*", "wandb", ".hydra", "gate.json")
ITSELF = "."  # The name of the one entry in the listing of a file.


class FileInfo(NamedTuple):
    size: int
    mtime: int
    ctime: int


class Listing(NamedTuple):
    """`files` are by their names inside the folder. `unreadable` are the subfolders that cannot be listed."""

    files: Dict[str, FileInfo]
    unreadable: List[str]


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


@functools.lru_cache(None)
def matcher(patterns: Tuple[str, ...]) -> Callable[[str], Any]:
    """Tells whether any pattern matches whole parts of a path. `*` stays within a part, and `**` does not."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    expressions = [
        "".join(wildcards.get(piece) or re.escape(piece) for piece in re.split(r"(\*\*/?|[*?])", pattern))
        for pattern in (os.path.normpath(pattern).strip("/") for pattern in patterns)
    ]
    return re.compile(f"(?:^|/)(?:{'|'.join(expressions) or '(?!)'})(?:/|$)", re.DOTALL).search


def list_files(path: Union[Path, str], leave_out: Optional[Callable[[str], Any]] = None) -> Listing:
    """Follows links. The order is part of stored digests: a folder's files, then its subfolders, by name."""
    listing, visited = Listing({}, []), set()
    if not os.path.isdir(path):
        _add_file(listing, ITSELF, os.fspath(path))
        return listing
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        try:
            folder = os.stat(f"{path}/{prefix}")
            entries = sorted(os.scandir(f"{path}/{prefix}"), key=lambda entry: entry.name)
        except OSError:
            listing.unreadable.append(prefix)
            continue
        if (folder.st_dev, folder.st_ino) in visited:
            continue
        visited.add((folder.st_dev, folder.st_ino))
        subfolders = []
        for entry in entries:
            name = prefix + entry.name
            if entry.name == "__pycache__" or (leave_out and leave_out(name)):
                continue
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                subfolders.append(name + "/")
            else:
                _add_file(listing, name, entry.path)
        prefixes += reversed(subfolders)
    return listing


def file_info(path: Union[Path, str]) -> Optional[FileInfo]:
    try:
        info = os.stat(path)
    except (OSError, ValueError):
        return None
    return FileInfo(info.st_size, info.st_mtime_ns, info.st_ctime_ns)


def _add_file(listing: Listing, name: str, path: str) -> None:
    info = file_info(path)
    if info:
        listing.files[name] = info


FILES_IN_AN_OLD_STAMP = 2000  # Version 0.1.0 looked at no more.


def stamp_of(files: Dict[str, Any], most: Optional[int] = None) -> str:
    """A digest of names, sizes and modification times; empty if there is no file."""
    return digest([(name, info[0], info[1]) for name, info in files.items()][:most]) if files else ""


def stamp(path: Path) -> str:
    return stamp_of(list_files(path).files)


def has_stamp(path: Path, old: Optional[str]) -> bool:
    files = list_files(path).files
    return old in (stamp_of(files), stamp_of(files, FILES_IN_AN_OLD_STAMP))
