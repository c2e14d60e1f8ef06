"""Free the space that one's own ended runs hold. Results, curves, records and logs stay."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..config.project import Config
from ..errors import Error
from ..plan.groups import HASH_DIGITS
from ..records.atomic import NO_SPACE
from ..records.code import VERSION_FILE
from ..records.formats import Failure
from ..records.layout import ELSEWHERE, Layout, Run, files_and_links
from ..records.processes import this_process
from ..records.result_files import is_curve_file
from ..records.run_files import CLEANED
from ..status.select import Selection, all_runs, select
from ..status.state import RunState
from ..status.states import shown_states
from ..store.catalog import Catalog, RunRecord
from ..store.lock import submit_lock
from .checks import check_owner
from .retry import GroupResolver
from .wandb_sync import needed_for_sync

LIVE = "Kept for live runs"
OTHERS = "Kept, as other users' runs"
RESUMABLE = "Kept for runs that can resume, unless you name the job"
UNREPEATABLE = "Kept, as they could not be made again, unless you name the job"
FOREIGN = "Kept files in their folders that these runs did not write"
PROTECTED = "Kept files in folders that were made read-only after these runs, until you `chmod u+w` them"
REPLACED = "Kept the files that these replaced outside their folders, unless you name the job and --seeds"


@dataclass(frozen=True)
class RemovableFiles:
    """Files that can go: a run's, or with no run, a snapshot's. `top` holds them all."""

    run: Run | None
    top: Path
    files: Mapping[Path, int]

    @property
    def size(self) -> int:
        return sum(self.files.values())


@dataclass(frozen=True)
class CleanPlan:
    """`kept` has the runs that stay, under a sentence that says why."""

    config: Config
    selection: Selection
    removable: list[RemovableFiles] = field(default_factory=list)
    kept: dict[str, list[Run]] = field(default_factory=dict)


def plan_clean(config: Config, selection: Selection) -> CleanPlan:
    check_owner(config.layout)
    catalog, recorded, found = Catalog(config.layout), GroupResolver(config), CleanPlan(config, selection)
    states, user = shown_states(catalog, all_runs(catalog)), this_process()["user"]
    live = [state.record for state in states.values() if state.live]
    resumable = [state.record for state in states.values() if _can_resume(config, state)]
    for_live, for_resumable = needed_by(live, states), needed_by(resumable, states)
    for run in select(config, catalog, selection):
        record = states[run].record
        if run in for_live:
            reason = LIVE
        elif record.start and record.start.user != user:
            reason = OTHERS
        else:
            own, reason = _of_run(states[run], user, selection)
            shards = (_of_run(shard, user, selection)[0] for shard in states[run].shards)
            removable = [each for each in (own, *shards) if each.files]
            if removable and not selection.job and run in for_resumable:
                reason = RESUMABLE
            elif removable and not selection.job and not _can_repeat(recorded, record):
                reason = UNREPEATABLE
            else:
                found.removable.extend(removable)
        if reason:
            found.kept.setdefault(reason, []).append(run)
    if selection == Selection():
        submissions = [row.submission for state in states.values() for row in state.record.rows]
        spare = {submission.snapshot for submission in submissions}
        spare -= {submission.snapshot for submission in submissions if submission.user != user}
        spare -= {row.submission.snapshot for record in (*live, *resumable) for row in record.rows}
        snapshots = (_of_snapshot(config.layout, name) for name in sorted(filter(None, spare)))
        found.removable.extend(snapshot for snapshot in snapshots if snapshot.files)
    return found


def _can_resume(config: Config, state: RunState) -> bool:
    record, job = state.record, config.jobs.get(state.record.run.job)
    has_stopped = state.state in ("failed", "cancelled") and bool(state.attempts) and not record.is_done
    return has_stopped and (not job or job.resumes) and not record.files.is_cleaned()


def _can_repeat(recorded: GroupResolver, record: RunRecord) -> bool:
    try:
        return bool(recorded.group(record, {})) and all(map(os.path.exists, record.files.inputs().values()))
    except Failure:
        return False


def needed_by(records: Sequence[RunRecord], every: Collection[Run]) -> set[Run]:
    """These runs, and those whose folders they read."""
    needed = {run for record in records for run in (record.run, *record.files.upstream)}
    # A run may also name another's folder by its path, as in checkpoint=...
    named = [text for record in records for text in record.files.spec.values.values()]
    for record in records:
        with contextlib.suppress(Failure):
            named += map(os.path.realpath, record.files.inputs().values())
    hashes = set(re.findall(f"(?=([0-9a-f]{{{HASH_DIGITS}}}))", "\n".join(set(named))))
    return needed | {run for run in every if run.group[-HASH_DIGITS:] in hashes}


def _of_run(state: RunState, user: str, selection: Selection) -> tuple[RemovableFiles, str]:
    """The run's removable files, and the reason why others stay, if any do."""
    files, periods = state.record.files, list(_periods(state, user))
    result, archive = files.spec.result, files.layout.archive(files.run)
    kept = [os.path.basename(result).replace("${HPCJOBS_SEED}", str(files.run.seed))] if result else []
    with contextlib.suppress(Failure):
        kept += [files.resolve(result).name, *(path.name for path in files.result_paths())] if result else []

    def is_runs(time: float) -> bool:
        return any(began <= time <= ended for began, ended in periods)

    @cache
    def is_protected(folder: Path) -> bool:
        """A run may leave a read-only folder, as `cp -r` does. One that became so later is meant to stay."""
        if folder == files.out.parent:
            return False
        info = folder.stat()
        return (not info.st_mode & stat.S_IWUSR and not is_runs(info.st_ctime)) or is_protected(folder.parent)

    entries = {path: info for folder in (files.out, archive) for path, info in _own_files(folder)}
    # After a chmod or a move of the whole root, change times tell nothing.
    has_change_times = any(is_runs(info.st_ctime) for info in entries.values())
    found, reason, not_uploaded = {}, "", needed_for_sync(state)
    for path, info in entries.items():
        if (
            path.name in (*kept, CLEANED)
            or is_curve_file(path)
            or (not_uploaded and {path, path.resolve()} & not_uploaded)
        ):
            continue
        if archive in path.parents and path.relative_to(archive).parts[1:2] == (ELSEWHERE,):
            why_not = "" if selection.job and selection.seeds else REPLACED
        elif has_change_times and not is_runs(info.st_ctime):
            why_not = FOREIGN
        else:  # A file with an older time was unpacked by the run, or moved in by it.
            is_brought = selection.job and has_change_times
            why_not = "" if is_runs(info.st_mtime) or is_brought else FOREIGN
        if not why_not and is_protected(path.parent):
            why_not = PROTECTED
        if not why_not:
            found[path] = info.st_size
        elif reason != REPLACED:
            reason = why_not
    return RemovableFiles(files.run, files.out.parent, found), reason


def _periods(state: RunState, user: str) -> Iterator[tuple[float, float]]:
    """When the user's attempts ran. A file of any other time was put there by someone else."""
    history = state.record.history()
    for (start, end), (following, _) in zip(history, [*history[1:], (None, None)], strict=False):
        if not start or start.user != user:
            continue
        if end:
            yield start.time, max(end.time, end.file_time)
        else:
            logs = (os.path.getmtime(path) for path in start.logs if os.path.exists(path))
            yield start.time, following.time if following else max(logs, default=0)


def _of_snapshot(layout: Layout, name: str) -> RemovableFiles:
    """Its copies and links, without what a command has written into its working folder since."""
    folder, found = layout.snapshots / name, {}
    with contextlib.suppress(FileNotFoundError):
        taken = (folder / VERSION_FILE).stat()
        for path, info in _own_files(folder):
            if path.is_symlink():
                is_ours = path.readlink() == layout.project / path.relative_to(folder)
            else:
                is_ours = info.st_mtime_ns <= taken.st_mtime_ns and info.st_ctime_ns <= taken.st_ctime_ns
            if is_ours:
                found[path] = info.st_size
    return RemovableFiles(None, layout.snapshots, found)


def _own_files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    if folder.is_symlink():
        return
    for path in files_and_links(folder):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if (info := path.lstat()).st_uid == os.geteuid():
                yield path, info


def remove_files(agreed: CleanPlan) -> int:
    """Check again first, since a run may have been submitted while the user read the list. Returns bytes."""
    config, freed = agreed.config, 0
    allowed = {path for removable in agreed.removable for path in removable.files}
    errors: list[OSError] = []
    with submit_lock(config.layout, frees_space=True):
        for removable in plan_clean(config, agreed.selection).removable:
            sizes = {path: size for path, size in removable.files.items() if path in allowed}
            out = config.layout.out(removable.run) if removable.run else None
            try:
                freed += _remove(sizes, removable.top, out, errors)
            except OSError as error:
                errors.append(error)
    if errors:
        others = f", and {len(errors) - 1:,} more" if len(errors) > 1 else ""
        raise Error(
            f"some files could not be removed: {errors[0].filename}: {errors[0].strerror}{others}. "
            f"The rest, {freed:,} bytes, are gone. Check who owns those folders."
        )
    return freed


def _remove(sizes: Mapping[Path, int], top: Path, out: Path | None, errors: list[OSError]) -> int:
    """Remove these files, and the folders below `top` that they leave empty. Failures go to `errors`."""
    folders = sorted({folder for path in sizes for folder in path.parents if top in folder.parents})
    freed = 0
    with _writable(folders):
        own = [path for path in sizes if out in path.parents]
        reused = _mark_cleaned(out, min(own, key=sizes.__getitem__)) if out and own else None
        for path, size in sizes.items():
            try:
                path.unlink(missing_ok=True)
                freed += size
            except OSError as error:
                errors.append(error)
        # A link holds no space of its own, and what it leads to is not ours to empty.
        if reused and stat.S_ISREG((info := reused.lstat()).st_mode) and info.st_nlink == 1:
            reused.chmod(info.st_mode | stat.S_IWUSR)
            os.truncate(reused, 0)
        for folder in reversed(folders):
            with contextlib.suppress(OSError):
                folder.rmdir()
    return freed


def _mark_cleaned(out: Path, spare: Path) -> Path | None:
    """The mark comes first, so that no job takes half a folder for a whole one.

    With no room for a new file, `spare` becomes the mark, which is then returned to be emptied.
    """
    mark = out / CLEANED
    try:
        if not os.path.lexists(mark):
            mark.touch()
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        return spare.rename(mark)
    return None


@contextlib.contextmanager
def _writable(folders: Sequence[Path]) -> Iterator[None]:
    """Those that are still there afterwards get their permissions back."""
    modes = {}
    try:
        for folder in folders:
            with contextlib.suppress(OSError):
                if not (mode := folder.stat().st_mode) & stat.S_IWUSR:
                    folder.chmod(mode | stat.S_IWUSR)
                    modes[folder] = mode
        yield
    finally:
        for folder, mode in modes.items():
            with contextlib.suppress(OSError):
                folder.chmod(mode)
