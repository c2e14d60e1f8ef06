"""Which of a project's files are its code, and which version of it this is."""

import hashlib
import itertools
import os
import subprocess
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Optional, Tuple

from .fingerprints import MOST_FILES, digest

VERSION_FILE = ".hpcjobs-version.json"
CODE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".h", ".jl", ".R", ".rs")
# Programs also write files of these kinds, so they count only when git tracks them.
SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".xml", ".urdf")


def output_of(command: List[str], folder: Optional[Path] = None) -> Optional[str]:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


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
        if mode == "160000" and (project / name).is_dir():
            files.update({f"{name}/{n}": b for n, b in code_files(project / name, ignore).items()})
        elif is_code and os.path.basename(name) != "hpcjobs.yaml" and not name.endswith(".sbatch"):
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
