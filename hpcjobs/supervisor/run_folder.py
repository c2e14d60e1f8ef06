"""Prepare a run's folder and outputs for an attempt, so that it resumes only from its own work."""

import math
import re
import shutil
import time
from pathlib import Path
from typing import Dict, Optional

from ..records.claims import claim_path
from ..records.fingerprints import content, digest, stamp
from ..records.formats import AttemptStart, InputSnapshot, PathClaim, load, save
from ..records.layout import ELSEWHERE, Run, files_and_links, names_in
from ..records.run_files import RunFiles
from .monitor import log

# Causes that mean the program itself went wrong. With any other, it was only stopped.
PROGRAM_FAILURES = (
    "error",
    "killed",
    "hang",
    "out-of-memory",
    "missing-output",
    "bad-result",
    "shared-checkpoint",
)


def prepare_folder(
    files: RunFiles,
    attempt: int,
    start: AttemptStart,
    upstream: Dict[str, int],
    forced_after: int,
    may_resume: bool,
) -> bool:
    """Returns whether the attempt resumes. Attempts up to `forced_after` were discarded by --force."""
    built_on, outside, writer = (
        files.input_snapshot(),
        files.outside_outputs(),
        PathClaim(*files.run, attempt),
    )
    writers = {path: claim_path(files.layout, path, writer, start) for path in outside.values()}
    is_own = all(run in (None, files.run) for run in writers.values())
    resumes = False
    if built_on and built_on.first > forced_after and may_resume and is_own:
        ends = filter(None, map(files.end, range(built_on.first, attempt)))
        cannot_resume = any(end.state == "done" or end.cause == "shared-checkpoint" for end in ends)
        resumes = not (cannot_resume or files.is_cleaned() or files.outdated(upstream))
    if not resumes:
        start_afresh(files, attempt, upstream, written_since(files, writers, forced_after >= 0))
    for folder in [files.out] + [path.parent for path in outside.values()]:
        folder.mkdir(parents=True, exist_ok=True)
    return resumes


def written_since(files: RunFiles, writers: Dict[Path, Optional[Run]], is_forced: bool) -> Dict[Path, float]:
    """For each outside output, when a run first wrote to it. Files that are older are the user's."""
    built_on, found = files.input_snapshot(), {}
    for name, path in files.outside_outputs().items():
        runs = [run for run in [writers[path]] if run and run != files.run]
        if built_on and stamp(path) != built_on.before.get(name):
            runs.append(files.run)
        starts = (load(AttemptStart, files.layout.attempt(run, 1) / "start.json") for run in runs)
        found[path] = min(
            (start.time if start else 0 for start in starts), default=0 if is_forced else math.inf
        )
    return found


def start_afresh(files: RunFiles, attempt: int, upstream: Dict[str, int], since: Dict[Path, float]) -> None:
    archive = files.layout.archive(files.run) / f"before_attempt_{attempt}"
    if names_in(files.out):
        archive.parent.mkdir(parents=True, exist_ok=True)
        files.out.rename(archive)
    for name, path in files.outside_outputs().items():
        archive_output(files, path, archive / ELSEWHERE / digest(name)[:6] / path.name, since[path])
    ignore = files.ignored_in_inputs()
    inputs = {name: (stamp(path, ignore), content(path, ignore)) for name, path in files.inputs().items()}
    before = {name: stamp(path) for name, path in files.outside_outputs().items()}
    began = files.upstream_start_times(upstream)
    built_on = InputSnapshot(attempt, time.time(), files.spec.result, upstream, began, inputs, before)
    save(files.layout.record(files.run) / "basis.json", built_on)


def archive_output(files: RunFiles, path: Path, place: Path, since: float) -> None:
    """Archive an existing output at `place`: a file, or a folder's newer files. An input is copied."""
    layout = files.layout
    if any(
        path.resolve() in (ours, *ours.parents) for ours in (layout.project.resolve(), layout.root.resolve())
    ):
        return
    found = [path] if path.is_file() else []
    if since < math.inf:
        found += [entry for entry in files_and_links(path) if entry.lstat().st_mtime >= since]
    inputs = set(files.inputs().values())
    for file in found:
        target = place / file.relative_to(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if any(own in inputs for own in (file, *file.parents) if path in (own, *own.parents)):
            shutil.copy2(file, target, follow_symlinks=False)
        else:
            shutil.move(str(file), str(target))
            remove_emptied(file.parent, path)
    if found:
        log(f"what was at {path} is kept in {place}")


def remove_emptied(folder: Path, top: Path) -> None:
    """A trainer may take an empty checkpoint-500 for a checkpoint."""
    while top in folder.parents and not names_in(folder):
        folder.rmdir()
        folder = folder.parent


def leftover_result(files: RunFiles, attempt: int) -> str:
    """The stamp of the result that is there, if the attempt that wrote it then failed."""
    path = files.resolve(files.spec.result) if files.spec.result else None
    if not path or not path.is_file():
        return ""
    for number in range(attempt - 1, 0, -1):
        start = files.layout.attempt(files.run, number) / "start.json"
        if start.exists() and start.stat().st_mtime <= path.stat().st_mtime:
            end = files.end(number)
            return stamp(path) if end and end.cause in PROGRAM_FAILURES else ""
    return stamp(path)


def is_own_checkpoint(files: RunFiles, name: str, resumes: bool) -> bool:
    """True in the run's folder. When resuming, also in a declared output, or a folder named for the seed."""
    project, path = files.layout.project.resolve(), (files.layout.project / name).resolve()
    if files.out.resolve() in path.parents:
        return True
    if not resumes or files.layout.snapshots.resolve() in path.parents:
        return False
    inside = path.parent.relative_to(project) if project in path.parents else path.parent
    is_declared = any(own.resolve() in path.parents for own in files.outside_outputs().values())
    return is_declared or files.run.seed is None or str(files.run.seed) in re.findall(r"\d+", str(inside))
