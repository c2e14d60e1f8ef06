"""With `snapshot`, a run has a working folder of its own, which it keeps over all its attempts.

Each attempt copies the submitted code into it, and takes that out again. What the program wrote stays.
With `workdir: out`, that folder is the run's own.
"""

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Optional, Sequence, Tuple

from ..records.code import USED_SUFFIXES, VERSION_FILE, project_files
from ..records.fingerprints import file_info
from ..records.formats import Failure, load_fields, save
from ..records.layout import Run, files_and_links, names_in
from ..records.result_files import fixed_part
from ..records.run_files import RunFiles
from .monitor import log
from .readiness import upstream_files

PLACED = ".hpcjobs-placed.json"
MOST_BYTES_COPIED = 1 << 30  # Of what upstream runs left. Each file counts as 1 MiB at least.
_LOG_FOLDERS = ("runs", "logs", "outputs", "results", "checkpoints", "videos", "wandb", "lightning_logs")
Entry = Tuple[Path, Path]  # A name in the working folder, and the file to put there.


@contextlib.contextmanager
def working_folder(files: RunFiles, snapshot: Path, resumed_from: Optional[int]) -> Iterator[Path]:
    """`resumed_from` is the earlier attempt whose work this one goes on with."""
    code, folder = _submitted(snapshot), files.layout.work(files.run)
    _take_out(folder)
    inherited = list(_inherited(files, resumed_from))
    sizes = itertools.accumulate(max(source.lstat().st_size, 1 << 20) for _, source in inherited)
    linked = {
        source: file_info(source) for (_, source), size in zip(inherited, sizes) if size > MOST_BYTES_COPIED
    }
    try:
        _place(folder, [*code, *inherited], linked)
        yield folder
    finally:
        _take_out(folder)
        if names_in(folder):
            log(f"what it wrote to its working folder is in {folder}")
    for path, info in linked.items():
        if file_info(path) != info:
            detail = f"{path} belongs to a run upstream, and was changed. Save under another name"
            raise Failure("path-in-use", f"{detail}, and submit that run's job with --force")


@contextlib.contextmanager
def code_in_own_folder(files: RunFiles, snapshot: Optional[Path]) -> Iterator[Path]:
    """For `workdir: out`. Bare sbatch and `preflight` have no snapshot, and take the project's code.

    Of the project's other files it links only the inputs, and what lies beside code in a subfolder. Through
    any more links, runs could write to one shared file while they seem to write to their own folders.
    """
    project = files.layout.project
    entries = _submitted(snapshot) if snapshot else _current(files)
    declared = (files.resolve(name) for name in [*files.spec.outputs, fixed_part(files.spec.result)] if name)
    written = {path.relative_to(files.out).parts[0] for path in declared if files.out in path.parents}
    linked = {
        source
        for name, source in entries
        if (source.is_symlink() if snapshot else source.suffix not in USED_SUFFIXES)
    }
    entries = [
        (name, source)
        for name, source in entries
        if source not in linked or (len(name.parts) > 1 and name.parts[0] not in {*written, *_LOG_FOLDERS})
    ]
    read = [*files.inputs().values(), *map(files.resolve, files.spec.paths)]
    inputs = [
        path
        for path in (Path(os.path.normpath(path)) for path in read)
        if project in path.parents and files.layout.root not in path.parents and path.exists()
    ]
    entries = [*((path.relative_to(project), path) for path in inputs), *entries]
    _take_out(files.out)
    try:
        _place(files.out, entries, {*inputs, *(() if snapshot else linked)})
        yield files.out
    finally:
        _take_out(files.out)
        files.out.mkdir(exist_ok=True)


def _submitted(snapshot: Path) -> List[Entry]:
    if not (snapshot / VERSION_FILE).exists():
        raise Failure("missing-input", f"the submitted code in {snapshot} is gone. Submit the job again")
    made = (snapshot / VERSION_FILE).stat().st_mtime_ns
    return [
        (path.relative_to(snapshot), path) for path in files_and_links(snapshot) if not _is_newer(path, made)
    ]


def _current(files: RunFiles) -> List[Entry]:
    """The project's code, and all that lies beside it."""
    project = files.layout.project
    folders = {parent for name in project_files(files.layout) for parent in Path(name).parents}
    names = {
        folder / name for folder in folders for name in names_in(project / folder) if name != "__pycache__"
    }
    return [(name, project / name) for name in sorted(names - folders)]


def _place(folder: Path, entries: Sequence[Entry], linked: Collection[Path]) -> None:
    """Copy each entry into the folder, or link it."""
    placed: Dict[str, List[int]] = {}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name, source in entries:
            target = folder / name
            is_behind_link = any((folder / parent).is_symlink() for parent in list(name.parents)[:-1])
            if os.path.lexists(target) or is_behind_link:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if source in linked:
                target.symlink_to(source)
            else:
                shutil.copy2(source, target, follow_symlinks=False)
            placed[str(name)] = _signature(target)
    finally:
        save(folder / PLACED, {"files": placed})


def _signature(path: Path) -> List[int]:
    info = path.lstat()
    return [info.st_size, info.st_mtime_ns]


def _is_newer(path: Path, moment: int) -> bool:
    return not path.is_symlink() and path.lstat().st_mtime_ns > moment


def _take_out(folder: Path) -> None:
    """Remove what `_place` put there, unless the program has changed it."""
    placed = load_fields(folder / PLACED).get("files", {})
    for name, signature in placed.items():
        with contextlib.suppress(OSError):
            if _signature(folder / name) == signature:
                (folder / name).unlink()
    with contextlib.suppress(OSError):
        (folder / PLACED).unlink()
    for parent in sorted({parent for name in placed for parent in Path(name).parents}, reverse=True):
        shutil.rmtree(folder / parent / "__pycache__", ignore_errors=True)
        with contextlib.suppress(OSError):
            (folder / parent).rmdir()


def _inherited(files: RunFiles, resumed_from: Optional[int]) -> Iterator[Entry]:
    """What upstream runs left in their working folders. A run finds it in its own, as under sbatch."""
    if resumed_from:
        yield from _left_by(files, files.run, resumed_from)
    runs = list(files.upstream)
    for run in runs:
        yield from _left_by(files, run, files.layout.attempts(run))
        their_files = upstream_files(files, run)
        runs += [up for up in (their_files.upstream if their_files else []) if up not in runs]


def _left_by(files: RunFiles, run: Run, attempt: int) -> Iterator[Entry]:
    layout = files.layout
    folder, since = layout.work(run), 0
    snapshot = load_fields(layout.attempt(run, attempt) / "provenance.json").get("snapshot")
    if snapshot and not (layout.attempt(run, attempt) / "used.json").exists():
        folder = layout.snapshots / snapshot  # Version 0.1.0 ran commands in the snapshot itself.
        info = file_info(folder / VERSION_FILE)
        since = info.mtime if info else 0
    for path in files_and_links(folder):
        if _is_newer(path, since) and path.parent.name != "__pycache__":
            yield path.relative_to(folder), path
