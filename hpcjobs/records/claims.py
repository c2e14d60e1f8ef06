"""One writer for each run and output, without locks: `flock` cannot be trusted on cluster file systems."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any, Optional

from ..supervisor.allocation import task_state
from .atomic import temporary_name
from .fingerprints import digest
from .formats import AttemptStart, Failure, Outcome, PathClaim, load, save
from .layout import Layout, Run, names_in, run_label
from .processes import is_alive


def create_claim(folder: Path, name: str, record: Any) -> bool:
    """Make `folder`, with its owner's record already in it. Of all who try, one succeeds.

    A rename never replaces a folder that holds a file. Unlike `mkdir`, it leaves no moment in which a
    claim has no owner.
    """
    draft = temporary_name(folder)
    try:
        save(draft / name, record)
        with contextlib.suppress(OSError):
            os.rename(draft, folder)
        if not folder.exists() and draft.exists():
            os.rename(draft, folder)  # Nobody else has it, so let the real error out.
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # NFS can report a failure for a rename that it carried out, so the record decides.
    return bool(load(type(record), folder / name) == record)


def holder(layout: Layout, run: Run, attempt: int, me: AttemptStart) -> str:
    """Whether the last attempt is `over`, is `running`, or is in a state that is `unsure` for now."""
    folder = layout.attempt(run, attempt)
    if attempt == 0 or (folder / "end.json").exists():
        return "over"
    start = load(AttemptStart, folder / "start.json")
    if start is None:
        settled = any(layout.record(run).glob(layout.verdict(run, attempt, "*").name))
        # A claim is made with its record in it. Only a purge, which may leave folders, parts the two.
        is_purged = folder.is_dir() and "start.json" not in names_in(folder)
        return "over" if settled or is_purged else "unsure"
    verdict = load(Outcome, layout.verdict(run, attempt, start.token))
    if start.slurm_id is None:
        alive = is_alive(start.host, start.pid, start.process_start_time)
    elif (start.slurm_id, start.token) == (me.slurm_id, me.token):
        return "over"
    else:
        state = task_state(start.slurm_id, start.slurm_name)
        if state == "COMPLETING":
            return "unsure"
        alive = None if state is None else state != "GONE"
    if alive is None:
        return "over" if verdict else "unsure"
    if alive:
        return "unsure" if verdict else "running"  # Cancelled, and still saving.
    return "over"


def claim_path(layout: Layout, path: Path, writer: PathClaim, me: AttemptStart) -> Optional[Run]:
    """Claim an output outside the run's folder. Returns the run that had it before, which may be this one."""
    real, project = Path(os.path.realpath(path.parent), path.name), layout.project.resolve()
    folder = layout.path_claims(digest(str(real.relative_to(project) if project in real.parents else real)))
    while True:
        last = max((int(name) for name in names_in(folder) if name.isdecimal()), default=0)
        earlier = load(PathClaim, folder / str(last) / "writer.json")
        run = Run(earlier.job, earlier.group, earlier.seed) if earlier else None
        is_other = earlier and run and run != writer[:3] and layout.attempt(run, earlier.attempt).exists()
        if earlier and run and is_other and holder(layout, run, earlier.attempt, me) != "over":
            raise Failure("path-in-use", f"{run_label(run)} of {run.group} is writing {path} too")
        if create_claim(folder / str(last + 1), "writer.json", writer):
            return run
