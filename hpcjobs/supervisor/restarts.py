"""Whether a run that has not finished is worth another attempt."""

from pathlib import Path
from typing import Optional

from ..records.formats import FAILED_AT_EXIT, AttemptEnd, AttemptStart, Failure
from ..records.run_files import RunFiles
from .progress import lack_of_progress
from .table import SupervisorConfig

RESTARTED = ("time-limit", "hang", "out-of-memory", "worker-lost", "server-died", "unfinished")
ERRORS = ("error", "killed", "missing-output", "bad-result", FAILED_AT_EXIT)
# Slurm does not tell who has requeued a job. So many more than `restarts` must be the program's doing.
REQUEUES_BY_OTHERS = 20


def restart_kind(config: SupervisorConfig, start: AttemptStart, end: Optional[AttemptEnd]) -> str:
    """What a restart after this attempt is counted as. Those of the kind "other" are free."""
    if not end or end.cause == "preempted":
        return "other"
    if end.cause == "time-limit" and start.asked.get("is_late") and end.time - start.time < config.time_limit:
        return "other"  # Others in its pack had used up its time.
    if end.cause in RESTARTED:
        return str(end.cause)
    if end.cause == "cancelled":
        return "requeued"
    return "error" if end.cause in ERRORS else "final"


def restart_limit(config: SupervisorConfig, script: Path, kind: str) -> int:
    if kind == "requeued":
        return config.restarts + (0 if b"scontrol requeue" in script.read_bytes() else REQUEUES_BY_OTHERS)
    limits = dict.fromkeys(RESTARTED, config.restarts)
    limits.update(dict.fromkeys(("hang", "server-died"), min(config.restarts, 2)), error=config.retries)
    if not config.resumes:  # It would only run into the same limit again.
        limits["time-limit"] = 0
    return limits.get(kind, 0)


def reason_to_stop(
    config: SupervisorConfig, script: Path, files: RunFiles, number: int, start: AttemptStart, end: AttemptEnd
) -> Optional[Failure]:
    """None if the run may start again after this attempt."""
    kind = restart_kind(config, start, end)
    if kind == "other":
        return None
    done = start.restarts.get(kind, 0)
    if done >= restart_limit(config, script, kind):
        if kind == "requeued":
            return Failure("unfinished", f"it was requeued {done + 1} times. To allow more, raise `restarts`")
        return Failure(end.cause or "error", end.detail)
    lack = lack_of_progress(files, number, start, end) if kind == "time-limit" and done else None
    return Failure("no-progress", lack) if lack else None
