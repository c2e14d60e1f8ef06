"""Which of the project's files are code or settings, and a digest of all of them."""

import hashlib
import os
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Optional, Tuple

from .fingerprints import digest, file_info
from .formats import Received, SentFiles, load
from .layout import RECEIVED, SENT_FILES, SUPERVISOR_FOLDER, Layout
from .processes import output_of

VERSION_FILE = ".hpcjobs-version.json"
CODE_SUFFIXES = (".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".h", ".jl", ".R", ".rs")
# Programs also write files of these kinds, so they count only when git tracks them.
SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".xml", ".urdf")
# These stay out of the digest of all the code, which is compared with that of runs from version 0.1.0.
MORE_CODE_SUFFIXES = (".hpp", ".cuh", ".r", ".m", ".lua", ".pl", ".rb", ".js", ".go", ".java", "Makefile")
# These count too when a run reads or names them.
OTHER_SUFFIXES = (
    *(".json", ".jsonnet", ".txt", ".conf", ".env", ".args", ".j2", ".jinja", ".ipynb", ".sbatch", ".so"),
    *(".mjcf", ".usda", ".xacro", ".sdf"),
)
USED_SUFFIXES = CODE_SUFFIXES + MORE_CODE_SUFFIXES + SETTINGS_SUFFIXES + OTHER_SUFFIXES
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".msgpack", ".zip", ".npz", ".h5")
OUR_FILES = ("hpcjobs.yaml", "hpcjobs.local.yaml", "submit_all.sh", VERSION_FILE)


def git_files(project: Path, *options: str) -> List[str]:
    return (output_of(["git", "ls-files", "-z", *options], project) or "").split("\0")[:-1]


def sent_files(project: Path) -> List[str]:
    """What `--on` has put there. It counts as what git tracks, since the repository stays behind."""
    sent = load(SentFiles, project / SENT_FILES)
    return [name for name in sent.versions if (project / name).is_file()] if sent else []


def _is_tracked_code(name: str, is_executable: bool) -> bool:
    is_ours = os.path.basename(name) == "hpcjobs.yaml" or name.endswith(".sbatch")
    is_ours |= os.path.basename(os.path.dirname(name)) == SUPERVISOR_FOLDER
    return (is_executable or name.endswith(CODE_SUFFIXES + SETTINGS_SUFFIXES)) and not is_ours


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
    for folder, subfolders, files in os.walk(project):
        here = Path(folder)
        is_environment = "pyvenv.cfg" in files or "conda-meta" in subfolders
        if is_environment and here != project:
            subfolders[:], files = [], []
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and here / n not in ignore)
        yield from (str((here / n).relative_to(project)) for n in files if n.endswith(suffixes))


def code_files(project: Path, ignore: Collection[Path]) -> Dict[str, str]:
    """Each code file's name and blob id. In a git checkout only the changed files are read."""
    tracked = git_files(project, "--stage")
    sent = [
        name for name in sent_files(project) if _is_tracked_code(name, os.access(project / name, os.X_OK))
    ]
    if not tracked:
        return {name: blob_id(project / name) for name in {*walk_code(project, ignore), *sent}}
    files = {name: blob_id(project / name) for name in sent}
    for entry in tracked:
        fields, name = entry.split("\t", 1)
        mode, blob, _ = fields.split()
        if mode == "160000" and (project / name).is_dir():
            files.update({f"{name}/{n}": b for n, b in code_files(project / name, ignore).items()})
        elif _is_tracked_code(name, mode == "100755"):
            files[name] = blob
    for name in git_files(project, "--modified", "--others", "--exclude-standard"):
        ours = any(folder in ignore for folder in (project / name).parents)
        if name in files or (name.endswith(CODE_SUFFIXES) and not ours):
            files[name] = blob_id(project / name)
    return {name: blob for name, blob in files.items() if blob}


def settings_files(project: Path, ignore: Collection[Path]) -> List[str]:
    """Files that a command may take its options from, and rarer kinds of code, unless git ignores them."""
    tracked, suffixes = git_files(project), SETTINGS_SUFFIXES + MORE_CODE_SUFFIXES
    others = git_files(project, "--others", "--exclude-standard") if tracked else None
    found = walk_code(project, ignore, suffixes) if others is None else others
    known = dict.fromkeys([*tracked, *sent_files(project)])
    names = [name for name in known if name.endswith((".json", *MORE_CODE_SUFFIXES))]
    names += [name for name in found if name.endswith(suffixes)]
    inside = tuple(f"{folder}/" for folder in ignore)
    return [name for name in names if not f"{project}/{name}".startswith(inside)]


def project_files(layout: Layout) -> List[str]:
    """All code and settings, with those that git ignores one by one, as it may a personal config."""
    project, ignore = layout.project, [layout.root, layout.records]
    ignored = git_files(project, "--others", "--ignored", "--exclude-standard", "--directory")
    names = [*code_files(project, ignore), *settings_files(project, ignore)]
    names += [name for name in ignored if name.endswith(CODE_SUFFIXES + SETTINGS_SUFFIXES)]
    return sorted({name for name in names if os.path.basename(name) not in OUR_FILES})


def checkpoints_written(layout: Layout, start: float, end: float) -> Iterator[str]:
    """Checkpoints in the project from that time. No Python reports them, since torch writes them in C++."""
    for name in walk_code(layout.project, [layout.root, layout.records], CHECKPOINT_SUFFIXES):
        info = file_info(layout.project / name)
        if info and start <= info.mtime / 1e9 <= end:
            yield name


def current_commit(project: Path) -> Optional[str]:
    return (output_of(["git", "rev-parse", "HEAD"], project) or "").strip() or None


def code_version(project: Path, files: Dict[str, str]) -> Dict[str, Optional[str]]:
    received = load(Received, project / RECEIVED)
    times = (file_info(project / name) for name in (RECEIVED, *files)) if received else ()
    if received and max(info.mtime for info in times if info) == (project / RECEIVED).stat().st_mtime_ns:
        # Nothing has been edited here since it was sent.
        return {"code": digest(files), "commit": received.commit, "changes": received.changes}
    commit, changes = current_commit(project), None
    if commit:
        diff = output_of(["git", "diff", "--no-ext-diff", "HEAD", "--", "."], project)
        new = {n: files[n] for n in git_files(project, "--others", "--exclude-standard") if n in files}
        changes = digest([diff, new]) if diff or new else None
    return {"code": digest(files), "commit": commit, "changes": changes}
