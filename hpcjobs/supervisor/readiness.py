"""Whether a run can start: its upstream runs, its inputs, the files that it waits for, and its gate."""

import os
import signal
import time
from typing import Dict, Optional

from ..records.claims import attempt_state
from ..records.contents import Contents
from ..records.formats import AttemptStart, Failure, Gate, GateDecision, GroupSpec, Outcome, Submission, load
from ..records.layout import Layout, Run, names_in, run_label
from ..records.liveness import attempt_liveness
from ..records.metric_names import is_rate, split_metric
from ..records.metrics import read_result, read_score, read_tables
from ..records.result_files import KEPT_JSON, is_table_file
from ..records.run_files import SCORE_VARIABLE, RunFiles, gate_variable
from ..records.staleness import UNCHECKED, find_staleness, upstream_attempts
from ..records.tables import Unreadable
from .monitor import Signals

SECONDS_TO_SETTLE = 5


class NotYet(Exception):
    """What the run needs is still being made. With `is_timed`, the job's `wait_for` timeout applies."""

    def __init__(self, detail: str, is_timed: bool) -> None:
        super().__init__(detail)
        self.detail = detail
        self.is_timed = is_timed


def contents_until_signal(layout: Layout, signals: Signals) -> Contents:
    """A node hashes any amount, but stops when the job is cancelled or near its time limit."""
    return Contents(layout, should_stop=lambda: signals.stopped() or signal.SIGUSR1 in signals.seen)


def upstream_files(files: RunFiles, up: Run) -> Optional[RunFiles]:
    spec = load(GroupSpec, files.layout.spec(up.job, up.group))
    return RunFiles(files.layout, spec, up.seed) if spec else None


def last_outcomes(files: RunFiles, up: Run, attempt: int) -> Dict[str, Optional[str]]:
    paths = files.layout.record(up).glob(files.layout.outcome(up, attempt, "*").name)
    return {found.state: found.cause for found in (load(Outcome, path) for path in paths) if found}


def is_running(files: RunFiles, up: Run, attempt: int, me: AttemptStart) -> bool:
    """A duplicate task exits at once, so Slurm may start us while the real one runs or is requeued."""
    start = load(AttemptStart, files.layout.attempt(up, attempt) / "start.json")
    their_files = upstream_files(files, up)
    end = their_files.end(attempt) if their_files else None
    if not start or (end and end.state != "interrupted"):
        return False
    if start.slurm_id:
        kind = attempt_liveness(start).kind  # Another user's job may be hidden, and so unknown.
        return kind == "live" or (kind == "unknown" and not last_outcomes(files, up, attempt))
    return attempt_state(files.layout, up, attempt, me) == "running"


def has_failed(files: RunFiles, up: Run, attempt: int, me: AttemptStart) -> bool:
    """It started and died. One that was cancelled, or never started, has not failed."""
    their_files, outcomes = upstream_files(files, up), last_outcomes(files, up, attempt)
    end = their_files.end(attempt) if their_files else None
    if not their_files or not attempt or "cancelled" in outcomes:
        return False
    if end:
        return end.state == "failed" or (end.state == "interrupted" and "failed" in outcomes)
    return (
        not (files.layout.attempt(up, attempt) / "end.json").exists()
        and attempt_state(files.layout, up, attempt, me) == "over"
    )


def check_upstream(
    files: RunFiles, attempts: Dict[str, int], me: AttemptStart, contents: Contents
) -> Optional[Run]:
    """Raise unless every upstream run is done. Returns the gate's `if_failed` run, if that has failed."""
    for up in files.upstream:
        if is_running(files, up, attempts[run_label(up)], me):
            raise NotYet(f"waiting for {run_label(up)}", is_timed=False)
    optional_upstream = [up for up in files.upstream if up.job in files.spec.optional_upstream]
    may_fail = [up for up in optional_upstream if up.job == files.spec.optional_upstream[0]]
    failed_upstream = next(
        (up for up in may_fail if has_failed(files, up, attempts[run_label(up)], me)), None
    )
    for up in files.upstream:
        if not (failed_upstream and up in optional_upstream):
            check_done(files, up, attempts[run_label(up)], contents)
    return failed_upstream


def check_done(files: RunFiles, up: Run, attempt: int, contents: Contents) -> None:
    """Slurm forgets a finished job after MinJobAge, and then treats it as having succeeded."""
    their_files, label = upstream_files(files, up), run_label(up)
    end = their_files.end(attempt) if their_files else None
    outcomes = last_outcomes(files, up, attempt)
    advice = f"Run the script for {up.job} first ({up.job}.sbatch), or: {files.command('submit')}"
    if their_files and end and end.state == "done":
        missing = their_files.missing_outputs(end, contents)
        if missing:
            raise Failure("upstream-missing", f"{missing[0]} of {label} is gone. {advice}")
        if their_files.is_cleaned():
            raise Failure("upstream-missing", f"{label} was cleaned. Run: {files.command('submit')}")
        if is_stale(their_files, upstream_attempts(their_files), contents):
            raise Failure("upstream-failed", f"{label} is stale", "skipped")
    elif "gate-closed" in (end and end.cause, outcomes.get("skipped")):
        raise Failure("gate-closed", f"{label} is behind a closed gate", "skipped")
    elif attempt or outcomes or was_asked_for(files, up):
        raise Failure("upstream-failed", f"{label} is not done", "skipped")
    else:
        raise Failure("upstream-missing", f"{label} has not run. {advice}")


def is_stale(files: RunFiles, upstream: Dict[str, int], contents: Contents) -> bool:
    found = find_staleness(files, upstream, contents)
    if found and found.cause == UNCHECKED and contents.should_stop():
        raise Failure("time-limit", "it was stopped while it hashed its inputs. A retry goes on with that")
    return found is not None


def was_asked_for(files: RunFiles, up: Run) -> bool:
    folder = files.layout.submissions(up.job)
    submissions = filter(None, (load(Submission, folder / name) for name in names_in(folder)))
    return any(tuple(row[1:3]) == up[1:] for submission in submissions for row in submission.rows)


def check_inputs(files: RunFiles) -> None:
    inputs = files.inputs()
    for name, path in inputs.items():
        if name not in files.spec.awaited and not path.exists():
            raise Failure("missing-input", f"the input {path} does not exist")
    for path in (inputs[name] for name in files.spec.awaited):
        found = Contents(files.layout).listing(path, files.ignored).files
        if not found:
            raise NotYet(f"waiting for {path}", is_timed=True)
        if any(abs(time.time() - info.mtime / 1e9) < SECONDS_TO_SETTLE for info in found.values()):
            raise NotYet(f"waiting for {path} to stop changing", is_timed=True)


def gate_score(scored: RunFiles, metric: str) -> float:
    up, memory = scored.run, os.environ.get("SLURM_MEM_PER_NODE", "")
    attempt, memory_mb = scored.layout.attempts(up), int(memory) if memory.isdecimal() else 0
    try:
        logs = scored.kept_logs(attempt)
        if not all(map(is_table_file, logs)):
            raise Unreadable(f"a gate reads only JSON, JSON Lines and CSV, and its result is {logs[0].name}")
        if logs:
            return read_score(read_tables(logs, memory_mb), metric).value
        return read_score(
            read_result(scored.layout.attempt(up, attempt) / KEPT_JSON, memory_mb), metric
        ).value
    except Unreadable as error:
        raise Failure("bad-metric", f"the gate needs {metric} of {run_label(up)}, but {error}") from None


def decide_gate(gate: Gate, files: RunFiles, failed_upstream: Optional[Run]) -> GateDecision:
    """`failed_upstream` is the run of `if_failed`, if that has failed."""
    value, threshold = None, float(gate.threshold)
    if failed_upstream:
        passed, why = False, f"{run_label(failed_upstream)} failed"
    else:
        up = next(run for run in files.upstream if run.job == gate.job)
        scored = upstream_files(files, up)
        if not scored:
            raise Failure("upstream-missing", f"the records of {run_label(up)} are gone")
        value = gate_score(scored, gate.metric)
        key, suffixes = split_metric(gate.metric)
        if is_rate(key) and "percent" not in suffixes and 0 < threshold < 1 < value:
            detail = f"{gate.metric} of {run_label(up)} is {value!r}, so give the gate's level in percent too"
            raise Failure("bad-metric", detail)
        if gate.at_least:
            passed = value >= threshold
            words = "at least" if passed else "below"
        else:
            passed = value <= threshold
            words = "at most" if passed else "above"
        why = f"{gate.metric} of {run_label(up)} is {value!r}, {words} {gate.threshold}"
        files.variables[SCORE_VARIABLE] = repr(value)
    branch = gate.then if passed else gate.otherwise or {}
    chosen = {name: files.expand(text) for name, text in branch.items()}
    files.variables.update({gate_variable(name): text for name, text in chosen.items()})
    return GateDecision(gate.job, gate.metric, value, threshold, passed, why, chosen)
