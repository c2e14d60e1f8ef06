"""Prepare a run's folder and outputs for an attempt, so that it resumes only from its own work."""

import hashlib
import math
import re
import shutil
import time
from pathlib import Path
from typing import Dict, Optional

from ..records.claims import claim_path
from ..records.contents import Contents, hash_file
from ..records.fingerprints import CURVES, LITTER, LOGS, digest, has_stamp, list_files, matcher, stamp
from ..records.formats import FAILED_AT_EXIT, AttemptStart, InputSnapshot, PathClaim, load, save
from ..records.layout import ELSEWHERE, WORKING_FOLDER, Run, files_and_links, names_in
from ..records.run_files import RunFiles
from ..records.staleness import redone_upstream, upstream_contents
from .monitor import log
from .readiness import is_stale

# Causes that mean the program itself went wrong. With any other, it was only stopped.
PROGRAM_FAILURES = (
    "error",
    "killed",
    "hang",
    "out-of-memory",
    "missing-output",
    "bad-result",
    "shared-checkpoint",
    FAILED_AT_EXIT,
)
_SETTINGS_DUMP = re.compile(
    r"(args|config|cfg|params|opts|options|settings|meta|command)\w*\.(json|ya?ml|txt|toml)$"
)
# The fields of a curve's row that differ each time.
_TIMING = re.compile(
    rb'(?i)"[^"]*(time|second|elapsed|duration|per_s|fps|sps|memory)[^"]*": *("[^"]*"|[^,}]*)'
)


def prepare_folder(
    files: RunFiles,
    attempt: int,
    start: AttemptStart,
    upstream: Dict[str, int],
    forced_after: int,
    may_resume: bool,
    contents: Contents,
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
        resumes = not (cannot_resume or files.is_cleaned() or is_stale(files, upstream, contents))
    if not resumes:
        start_afresh(files, attempt, upstream, written_since(files, writers, forced_after >= 0), contents)
    for folder in [files.out] + [path.parent for path in outside.values()]:
        folder.mkdir(parents=True, exist_ok=True)
    return resumes


def written_since(files: RunFiles, writers: Dict[Path, Optional[Run]], is_forced: bool) -> Dict[Path, float]:
    """For each outside output, when a run first wrote to it. Files that are older are the user's."""
    built_on, found = files.input_snapshot(), {}
    for name, path in files.outside_outputs().items():
        runs = [run for run in [writers[path]] if run and run != files.run]
        if built_on and not has_stamp(path, built_on.before.get(name)):
            runs.append(files.run)
        starts = (load(AttemptStart, files.layout.attempt(run, 1) / "start.json") for run in runs)
        found[path] = min(
            (start.time if start else 0 for start in starts), default=0 if is_forced else math.inf
        )
    return found


def start_afresh(
    files: RunFiles, attempt: int, upstream: Dict[str, int], since: Dict[Path, float], contents: Contents
) -> None:
    archive = files.layout.archive(files.run) / f"before_attempt_{attempt}"
    if names_in(files.out):
        archive.parent.mkdir(parents=True, exist_ok=True)
        files.out.rename(archive)
    if names_in(files.layout.work(files.run)):
        archive.mkdir(parents=True, exist_ok=True)
        files.layout.work(files.run).rename(archive / WORKING_FOLDER)
    for name, path in files.outside_outputs().items():
        archive_output(files, path, archive / ELSEWHERE / digest(name)[:6] / path.name, since[path])
    # Listed anew, since an output that was just archived may have lain in an input.
    now = Contents(files.layout, should_stop=contents.should_stop)
    built_on = InputSnapshot(
        first=attempt,
        time=time.time(),
        result=files.spec.result,
        upstream=upstream,
        began=files.upstream_start_times(upstream),
        inputs={},
        before={name: stamp(path) for name, path in files.outside_outputs().items()},
        manifests={
            name: now.store(now.manifest(path, files.ignored)) for name, path in files.inputs().items()
        },
        made=upstream_contents(files, upstream),
    )
    save(files.layout.record(files.run) / "basis.json", built_on)


def forget_redone_upstream(
    files: RunFiles, upstream: Dict[str, int], start: AttemptStart
) -> Optional[InputSnapshot]:
    """An upstream run that was redone while this one read it spoils it, even if it made the same."""
    built_on = files.input_snapshot()
    if built_on:
        began = files.upstream_start_times(upstream)
        redone = [
            up for up in redone_upstream(files, built_on, upstream) if began.get(up, math.inf) > start.time
        ]
        if redone:
            made = {label: made for label, made in (built_on.made or {}).items() if label not in redone}
            save(files.layout.record(files.run) / "basis.json", built_on._replace(made=made))
    return built_on


def content_digest(files: RunFiles, outside: Dict[str, str], contents: Contents) -> str:
    """A digest of all that the run made, but for its logs. Empty if there is too much to hash, or nothing."""
    declared = tuple(f"{path}/" for path in files.outputs().values())
    found, curves = {}, {}
    for place, folder in enumerate((files.out, files.layout.work(files.run))):
        for name, info in list_files(folder, matcher(LITTER)).files.items():
            if not matcher(LOGS)(name) or f"{folder}/{name}/".startswith(declared):
                found[f"{place}/{name}"] = folder / name, info.size
            elif name.endswith(CURVES):
                curves[f"{place}/{name}"] = folder / name
    # A run that has left only its settings keeps its real work somewhere else.
    has_work = outside or declared or not all(map(_SETTINGS_DUMP.search, found))
    if not has_work or sum(size for _, size in found.values()) > contents.budget:
        return ""
    hashes = {name: hash_file(path, contents.should_stop) for name, (path, _) in found.items()}
    hashes.update({name: _curve_digest(path) for name, path in curves.items()})
    return digest([hashes, outside]) if all(hashes.values()) else ""


def _curve_digest(path: Path) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as stream:
        for line in stream:
            hasher.update(_TIMING.sub(b"", line))
    return hasher.hexdigest()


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
    written = max((path.stat().st_mtime for path in files.result_paths()), default=None)
    if written is None:
        return ""
    for number in range(attempt - 1, 0, -1):
        start = files.layout.attempt(files.run, number) / "start.json"
        if start.exists() and start.stat().st_mtime <= written:
            end = files.end(number)
            return files.result_stamp() if end and end.cause in PROGRAM_FAILURES else ""
    return files.result_stamp()


def is_own_checkpoint(files: RunFiles, name: str, resumes: bool) -> bool:
    """True in the run's folder. When resuming, also in a declared output, or a folder named for the seed."""
    project, path = files.layout.project.resolve(), (files.layout.project / name).resolve()
    if files.out.resolve() in path.parents:
        return True
    work = files.layout.work(files.run).resolve()
    if work.exists() and work in (work / name).resolve().parents:
        return True
    if not resumes or files.layout.snapshots.resolve() in path.parents:
        return False
    inside = path.parent.relative_to(project) if project in path.parents else path.parent
    is_declared = any(own.resolve() in path.parents for own in files.outside_outputs().values())
    return is_declared or files.run.seed is None or str(files.run.seed) in re.findall(r"\d+", str(inside))
