"""Ready a run's folder and outputs for an attempt, so that it resumes from its own work and no other's."""

import os
import re
import shutil
import time
from pathlib import Path
from typing import Collection, Dict

from .claim import claim_path
from .fingerprints import content, digest, stamp
from .layout import names_in
from .outputs import RunFiles, is_there
from .records import Basis, Start, Writer, save
from .watch import say

ELSEWHERE = "elsewhere"  # In an archive, the folder of what lay outside the run's own.
# After these the program itself had gone wrong. After any other, it was only stopped.
FAULTS = ("error", "killed", "hang", "out-of-memory", "missing-output", "bad-result", "shared-checkpoint")


def begin(
    files: RunFiles, attempt: int, start: Start, upstream: Dict[str, int], forced_after: int, may_resume: bool
) -> bool:
    """Returns whether the attempt goes on from what earlier ones left."""
    basis, elsewhere, writer = files.basis(), files.elsewhere(), Writer(*files.run, attempt)
    writers = {path: claim_path(files.layout, path, writer, start) for path in elsewhere.values()}
    is_own = all(run in (None, files.run) for run in writers.values())
    resumes = False
    if basis and basis.first > forced_after and may_resume and is_own:
        ends = filter(None, map(files.end, range(basis.first, attempt)))
        is_spent = any(end.state == "done" or end.cause == "shared-checkpoint" for end in ends)
        resumes = not (is_spent or files.is_cleaned() or files.outdated(upstream))
    if not resumes:
        written = [path for n, path in elsewhere.items() if basis and stamp(path) != basis.before.get(n)]
        claimed = [path for path, run in writers.items() if forced_after >= 0 or run not in (None, files.run)]
        start_afresh(files, attempt, upstream, written + claimed)
    for folder in [files.out] + [path.parent for path in elsewhere.values()]:
        folder.mkdir(parents=True, exist_ok=True)
    return resumes


def start_afresh(files: RunFiles, attempt: int, upstream: Dict[str, int], of_runs: Collection[Path]) -> None:
    """A folder outside is emptied only if it is among `of_runs`: any other may be the user's own."""
    archive = files.layout.archive(files.run) / f"before_attempt_{attempt}"
    if names_in(files.out):
        archive.parent.mkdir(parents=True, exist_ok=True)
        files.out.rename(archive)
    for name, path in files.elsewhere().items():
        if is_there(path) and (path in of_runs or not path.is_dir()):
            set_aside(files, path, archive / ELSEWHERE / digest(name)[:6] / path.name)
    ignore = files.not_inputs()
    inputs = {name: (stamp(path, ignore), content(path, ignore)) for name, path in files.inputs().items()}
    before = {name: stamp(path) for name, path in files.elsewhere().items()}
    began = files.upstream_began(upstream)
    basis = Basis(attempt, time.time(), files.spec.result, upstream, began, inputs, before)
    save(files.layout.record(files.run) / "basis.json", basis)


def set_aside(files: RunFiles, path: Path, place: Path) -> None:
    """Move an output that is already there. What the command also reads is copied."""
    layout, real = files.layout, path.resolve()

    def holds(other: Path) -> bool:
        return real == other.resolve() or real in other.resolve().parents

    if any(map(holds, (layout.project, layout.root, layout.records))):
        return
    is_read = any(map(holds, files.inputs().values()))
    place.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_dir():
        (shutil.copy2 if is_read else shutil.move)(str(path), str(place))
    elif is_read:
        shutil.copytree(path, place, symlinks=True)
    else:  # The folder itself stays, since it may be a link or a mount.
        place.mkdir(exist_ok=True)
        for name in os.listdir(path):
            shutil.move(str(path / name), str(place / name))
    say(f"{path} was there already, and is kept as {place}")


def leftover_result(files: RunFiles, attempt: int) -> str:
    """The stamp of the result that is there, if the attempt that wrote it then failed."""
    path = files.place(files.spec.result) if files.spec.result else None
    if not path or not path.is_file():
        return ""
    for number in range(attempt - 1, 0, -1):
        start = files.layout.attempt(files.run, number) / "start.json"
        if start.exists() and start.stat().st_mtime <= path.stat().st_mtime:
            end = files.end(number)
            return stamp(path) if end and end.cause in FAULTS else ""
    return stamp(path)


def is_own_checkpoint(files: RunFiles, name: str, resumes: bool) -> bool:
    """In the run's folder or, on resuming, in one that the run may have to itself."""
    project, path = files.layout.project.resolve(), (files.layout.project / name).resolve()
    if files.out.resolve() in path.parents:
        return True
    if not resumes or files.layout.snapshots.resolve() in path.parents:
        return False
    inside = path.parent.relative_to(project) if project in path.parents else path.parent
    is_declared = any(own.resolve() in path.parents for own in files.elsewhere().values())
    return is_declared or files.run.seed is None or str(files.run.seed) in re.findall(r"\d+", str(inside))
