"""Free the space that ended runs hold. Results, records and logs stay."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config.project import Config
from ..node.layout import Run, names_in
from ..node.outputs import CLEANED
from ..node.records import Failure
from ..node.sources import VERSION_FILE
from ..plan.identity import HASH_DIGITS
from ..status.select import Selection, all_runs, select
from ..status.state import RunState
from ..status.survey import survey
from ..store.catalog import Catalog
from ..store.lock import submit_lock


@dataclass(frozen=True)
class Litter:
    """Files that can go: a run's, or with no run, a snapshot's."""

    run: Run | None
    folders: tuple[Path, ...]
    files: tuple[Path, ...]
    size: int


def find_litter(config: Config, selection: Selection) -> tuple[list[Litter], list[Run]]:
    """What can be removed, and the runs that are kept because something live needs them."""
    layout, catalog = config.layout, Catalog(config.layout)
    runs = select(config, catalog, selection)
    states = survey(catalog, all_runs(catalog))
    needed = _needed(states)
    found = [_of_run(states[run]) for run in runs if run not in needed]
    if selection == Selection():
        in_use = {row.submission.snapshot for s in states.values() if s.live for row in s.record.rows}
        spare = set(names_in(layout.snapshots)) - in_use - {".gitignore"}
        found += [
            _litter(None, [layout.snapshots / name], _of_snapshot(layout.snapshots / name))
            for name in sorted(spare)
        ]
    return [litter for litter in found if litter.files], [run for run in runs if run in needed]


def _needed(states: Mapping[Run, RunState]) -> set[Run]:
    live = [state.record for state in states.values() if state.live]
    needed = {run for record in live for run in (record.run, *record.files.upstream)}
    # A live run may also name another's folder by its path, as in checkpoint=...
    named = [text for record in live for text in record.files.spec.values.values()]
    for record in live:
        with contextlib.suppress(Failure):
            named += map(os.path.realpath, record.files.inputs().values())
    hashes = set(re.findall(f"(?=([0-9a-f]{{{HASH_DIGITS}}}))", "\n".join(set(named))))
    return needed | {run for run in states if run.group[-HASH_DIGITS:] in hashes}


def _of_run(state: RunState) -> Litter:
    files = state.record.files
    result = files.spec.result
    kept = [os.path.basename(result).replace("${HPCJOBS_SEED}", str(files.run.seed))] if result else []
    with contextlib.suppress(Failure):
        kept += [files.place(result).name] if result else []
    folders = [files.out, files.layout.archive(files.run)]
    found = (path for folder in folders for path in _files_in(folder))
    return _litter(files.run, folders, [path for path in found if path.name not in (*kept, CLEANED)])


def _of_snapshot(folder: Path) -> list[Path]:
    """Without what a command has written into its working folder since."""
    version = folder / VERSION_FILE
    taken = version.stat().st_mtime_ns if version.exists() else 0
    return [path for path in _files_in(folder) if path.is_symlink() or path.stat().st_mtime_ns <= taken]


def _litter(run: Run | None, folders: Sequence[Path], files: Sequence[Path]) -> Litter:
    return Litter(run, tuple(folders), tuple(files), sum(path.lstat().st_size for path in files))


def _files_in(folder: Path) -> Iterator[Path]:
    """Links count as files, and are never followed."""
    for parent, subfolders, names in () if folder.is_symlink() else os.walk(folder):
        yield from (Path(parent, name) for name in names)
        yield from (Path(parent, name) for name in subfolders if Path(parent, name).is_symlink())


def remove_litter(config: Config, selection: Selection, agreed: Sequence[Litter]) -> int:
    """Looks again first, since something may have been submitted while the user read the list."""
    allowed, freed = {path for litter in agreed for path in litter.files}, 0
    with submit_lock(config.layout):
        for litter in find_litter(config, selection)[0]:
            doomed = allowed.intersection(litter.files)
            if litter.run and any(litter.folders[0] in path.parents for path in doomed):
                (litter.folders[0] / CLEANED).touch()
            for path in doomed:
                freed += path.lstat().st_size
                path.unlink()
            for parent, _, _ in (
                entry for folder in litter.folders for entry in os.walk(folder, topdown=False)
            ):
                with contextlib.suppress(OSError):
                    os.rmdir(parent)
    return freed
