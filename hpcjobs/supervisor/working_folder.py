"""With `snapshot`, a run has a working folder of its own, which it keeps over all its attempts.

Each attempt copies the submitted code into it, and takes that out again. What the program wrote stays.
"""

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Tuple

from ..records.code import VERSION_FILE
from ..records.fingerprints import FileInfo, file_info
from ..records.formats import Failure, load_fields, save
from ..records.layout import Run, files_and_links, names_in
from ..records.run_files import RunFiles
from .monitor import log
from .readiness import upstream_files

PLACED = ".hpcjobs-placed.json"
MOST_BYTES_COPIED = 1 << 30  # Of what upstream runs left. Each file counts as 1 MiB at least.


@contextlib.contextmanager
def working_folder(files: RunFiles, snapshot: Path, resumed_from: Optional[int]) -> Iterator[Path]:
    """`resumed_from` is the earlier attempt whose work this one goes on with."""
    if not (snapshot / VERSION_FILE).exists():
        raise Failure("missing-input", f"the submitted code in {snapshot} is gone. Submit the job again")
    folder = files.layout.work(files.run)
    _take_out(folder)
    try:
        linked = _place(folder, snapshot, list(_inherited(files, resumed_from)))
        yield folder
    finally:
        _take_out(folder)
        if names_in(folder):
            log(f"what it wrote to its working folder is in {folder}")
    for path, info in linked.items():
        if file_info(path) != info:
            detail = f"{path} belongs to a run upstream, and was changed. Save under another name"
            raise Failure("path-in-use", f"{detail}, and submit that run's job with --force")


def _place(
    folder: Path, snapshot: Path, inherited: List[Tuple[Path, Path]]
) -> Dict[Path, Optional[FileInfo]]:
    """Returns the inherited files that were too many or too large to copy, and so are linked."""
    made = (snapshot / VERSION_FILE).stat().st_mtime_ns
    code = [
        (path.relative_to(snapshot), path) for path in files_and_links(snapshot) if not _is_newer(path, made)
    ]
    sizes = itertools.accumulate(max(source.lstat().st_size, 1 << 20) for _, source in inherited)
    linked = {
        source: file_info(source) for (_, source), size in zip(inherited, sizes) if size > MOST_BYTES_COPIED
    }
    placed: Dict[str, List[int]] = {}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name, source in [*code, *inherited]:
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
    return linked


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


def _inherited(files: RunFiles, resumed_from: Optional[int]) -> Iterator[Tuple[Path, Path]]:
    """What upstream runs left in their working folders. A run finds it in its own, as under sbatch."""
    if resumed_from:
        yield from _left_by(files, files.run, resumed_from)
    runs = list(files.upstream)
    for run in runs:
        yield from _left_by(files, run, files.layout.attempts(run))
        their_files = upstream_files(files, run)
        runs += [up for up in (their_files.upstream if their_files else []) if up not in runs]


def _left_by(files: RunFiles, run: Run, attempt: int) -> Iterator[Tuple[Path, Path]]:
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
