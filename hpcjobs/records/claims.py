"""One writer for each run and output, without locks: `flock` cannot be trusted on cluster file systems."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any, Optional

from .atomic import temporary_name
from .fingerprints import digest
from .formats import AttemptStart, Failure, Outcome, PathClaim, load, save
from .layout import Layout, Run, names_in, run_label
from .liveness import attempt_liveness


def create_claim(folder: Path, name: str, record: Any) -> bool:
    """Make `folder`, with its owner's record already in it. Of concurrent callers, exactly one succeeds.

    A rename never replaces a folder that holds a file. Unlike `mkdir`, it leaves no moment in which a
    claim has no owner.
    """
    draft = temporary_name(folder)
    try:
        save(draft / name, record)
        with contextlib.suppress(OSError):
            os.rename(draft, folder)
        if not folder.exists() and draft.exists():
            os.rename(draft, folder)  # Nobody else has it, so raise the real error.
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # NFS can report a failure for a rename that it carried out, so the record decides.
    return bool(load(type(record), folder / name) == record)


def attempt_state(layout: Layout, run: Run, attempt: int, me: AttemptStart) -> str:
    """Whether the attempt is "over", is "running", or is "unsure", so that the caller should ask again."""
    folder = layout.attempt(run, attempt)
    if attempt == 0 or (folder / "end.json").exists():
        return "over"
    start = load(AttemptStart, folder / "start.json")
    if start is None:
        has_outcome = any(layout.record(run).glob(layout.outcome(run, attempt, "*").name))
        # A claim is made with its record in it, so only a purge leaves the folder without the record.
        is_purged = folder.is_dir() and "start.json" not in names_in(folder)
        return "over" if has_outcome or is_purged else "unsure"
    if start.slurm_id and (start.slurm_id, start.token) == (me.slurm_id, me.token):
        return "over"  # This very task, before it was requeued.
    outcome = load(Outcome, layout.outcome(run, attempt, start.token))
    kind, task, _ = attempt_liveness(start)
    if kind == "unknown":
        return "over" if outcome else "unsure"
    if kind == "gone" or (task and not task.may_have_processes):
        return "over"
    is_ending = outcome or (task and task.state == "COMPLETING")  # Cancelled, say, and still saving.
    return "unsure" if is_ending else "running"


def claim_path(layout: Layout, path: Path, writer: PathClaim, me: AttemptStart) -> Optional[Run]:
    """Claim an output outside the run's folder. Returns the run that had it before, which may be this one."""
    real, project = Path(os.path.realpath(path.parent), path.name), layout.project.resolve()
    folder = layout.path_claims(digest(str(real.relative_to(project) if project in real.parents else real)))
    while True:
        last = max((int(name) for name in names_in(folder) if name.isdecimal()), default=0)
        earlier = load(PathClaim, folder / str(last) / "writer.json")
        run = Run(earlier.job, earlier.group, earlier.seed) if earlier else None
        if earlier and run and run != writer[:3]:
            has_record = layout.attempt(run, earlier.attempt).exists()
            if has_record and attempt_state(layout, run, earlier.attempt, me) != "over":
                raise Failure("path-in-use", f"{run_label(run)} of {run.group} is writing {path} too")
        if create_claim(folder / str(last + 1), "writer.json", writer):
            return run
