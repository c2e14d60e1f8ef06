"""Fingerprints of files, folders and the project's code, to tell whether they have changed."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any, Collection, Dict, Iterator, List, Optional, Tuple

from .layout import SUPERVISOR_FOLDER
from .processes import output_of

MOST_FILES = 2000
MOST_HASHED_BYTES = 64 << 20


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def files_under(path: Path, ignore: Collection[Path] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    visited = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        if real in visited:
            subfolders[:], files = [], []
        visited.add(real)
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
    """`old` is a stamp and a content digest. A missing file counts as unchanged, since scratch is purged."""
    return stamp(path, ignore) not in ("", old[0]) and not (old[1] and content(path, ignore) == old[1])


def is_newer(path: Path, moment: float, ignore: Collection[Path]) -> bool:
    return any(changed > moment * 1e9 for _, _, changed in listing(path, ignore))


VERSION_FILE = ".hpcjobs-version.json"
CODE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".h", ".jl", ".R", ".rs")
# Programs also write files of these kinds, so they count only when git tracks them.
SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".xml", ".urdf")


def git_files(project: Path, *options: str) -> List[str]:
    return (output_of(["git", "ls-files", "-z", *options], project) or "").split("\0")[:-1]


def blob_id(path: Path) -> str:
    """Git's name for a file's bytes, so that a commit alone changes no fingerprint."""
    try:
        data = path.read_bytes()
    except OSError:
        return ""
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def walk_code(
    project: Path, ignore: Collection[Path], suffixes: Tuple[str, ...] = CODE_SUFFIXES
) -> Iterator[str]:
    for folder, subfolders, files in itertools.islice(os.walk(project), MOST_FILES):
        here = Path(folder)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in subfolders
        if is_environment and here != project:
            subfolders[:], files = [], []
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and here / n not in ignore)
        yield from (str((here / n).relative_to(project)) for n in files if n.endswith(suffixes))


def code_files(project: Path, ignore: Collection[Path]) -> Dict[str, str]:
    """Each code file's name and blob id. In a git checkout only the changed files are read."""
    tracked = git_files(project, "--stage")
    if not tracked:
        return {name: blob_id(project / name) for name in walk_code(project, ignore)}
    files = {}
    for entry in tracked:
        fields, name = entry.split("\t", 1)
        mode, blob, _ = fields.split()
        is_code = mode == "100755" or name.endswith(CODE_SUFFIXES + SETTINGS_SUFFIXES)
        is_ours = os.path.basename(name) == "hpcjobs.yaml" or name.endswith(".sbatch")
        is_ours |= os.path.basename(os.path.dirname(name)) == SUPERVISOR_FOLDER
        if mode == "160000" and (project / name).is_dir():
            files.update({f"{name}/{n}": b for n, b in code_files(project / name, ignore).items()})
        elif is_code and not is_ours:
            files[name] = blob
    for name in git_files(project, "--modified", "--others", "--exclude-standard"):
        ours = any(folder in ignore for folder in (project / name).parents)
        if name in files or (name.endswith(CODE_SUFFIXES) and not ours):
            files[name] = blob_id(project / name)
    return {name: blob for name, blob in files.items() if blob}


def code_version(project: Path, files: Dict[str, str]) -> Dict[str, Optional[str]]:
    commit = (output_of(["git", "rev-parse", "HEAD"], project) or "").strip()
    changes = None
    if commit:
        diff = output_of(["git", "diff", "--no-ext-diff", "HEAD", "--", "."], project)
        new = {n: files[n] for n in git_files(project, "--others", "--exclude-standard") if n in files}
        changes = digest([diff, new]) if diff or new else None
    return {"code": digest(files), "commit": commit or None, "changes": changes}
