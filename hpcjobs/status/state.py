"""The state of one run."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..errors import spelt_out
from ..records.contents import some_names
from ..records.liveness import JobRef, attempt_ref
from ..records.usage import COMMAND, HIDDEN, PACKAGE, SETTING, UNSET, VARIABLE, key_name, split_key
from ..store.catalog import Row, RunRecord
from ..store.pulled import PulledRun

LIVE = ("pending", "running")
UNSUCCESSFUL = ("failed", "cancelled", "skipped")

_SHARD_PROGRESS = re.compile(r"(\d+)/\d+ episodes \((\d+) in all shards\)")

GONE, UNREADABLE, UNHASHED = "(gone)", "(unreadable)", "(copied or touched, and too large to hash here)"
ALL_CODE_COUNTS = (
    "All of the project's code counts, since no Python reported what was read. "
    "If the job replaces PYTHONPATH, add to it instead. Otherwise list what it does not need under `ignore`."
)


class Change(NamedTuple):
    """Something that a run of `job` used has another version now."""

    job: str
    key: str
    old: str
    new: str

    @property
    def name(self) -> str:
        """Such as `model.py`, or `numpy (1.26.4 -> 2.0.1)`. It never shows a hash."""
        if self.new in (GONE, UNREADABLE, UNHASHED):
            return f"{key_name(self.key)} {self.new}"
        old, new = (readable_version(self.key, version) for version in (self.old, self.new))
        return f"{key_name(self.key)} ({old} -> {new})" if old and new and old != new else key_name(self.key)


def readable_version(key: str, version: str) -> str:
    """Empty for a version that is only a hash."""
    if split_key(key)[0] not in (PACKAGE, VARIABLE, SETTING):
        return ""
    return "unset" if version == UNSET else re.sub(rf" ?{HIDDEN}[0-9a-f]{{10,16}}$", "", version)


def change_names(changes: Iterable[Change], job: str | None = None) -> list[str]:
    """Those of another job than `job` say whose they are."""
    return list(dict.fromkeys(c.name if job in (None, c.job) else f"{c.name} in {c.job}" for c in changes))


def describe_changes(changes: Iterable[Change], job: str | None = None) -> str:
    return some_names(change_names(changes, job), most=5)


@dataclass(frozen=True)
class RunStatus:
    """`verified` is false where Slurm could not be asked, and the state is the last one known.

    `outdated` names what the run, or one upstream of it, used and has changed since. `remote` is where it was
    pulled from.
    """

    job: str
    params: Mapping[str, Any]
    seed: int | None
    state: str
    dir: Path
    slurm_id: str | None
    attempts: int
    cause: str | None
    detail: str
    verified: bool
    outdated: Sequence[str] = ()
    user: str | None = None
    remote: str | None = None


class RunState(NamedTuple):
    """`live` has the jobs that run it or may yet run it. `last` is the job that the state comes from."""

    record: RunRecord
    state: str
    cause: str | None = None
    detail: str = ""
    verified: bool = True
    live: tuple[JobRef, ...] = ()
    last: JobRef | None = None
    logs: Mapping[str, int] = MappingProxyType({})
    outdated: tuple[Change, ...] = ()  # Only `ChangeFinder.mark` fills it in.
    is_held: bool = False
    shards: tuple[RunState, ...] = ()  # Only `shown_states` fills it in.
    pulled: PulledRun | None = None
    copies: tuple[RunState, ...] = ()  # The same run on other sites, which does not count.

    @property
    def with_cause(self) -> str:
        """Such as `failed (hang)`."""
        return self.state if self.cause in (None, self.state) else f"{self.state} ({self.cause})"

    @property
    def other_places(self) -> str:
        """Such as `also done on narval`."""
        places = (f"{s.state} {f'on {s.record.place}' if s.pulled else 'here'}" for s in self.copies)
        return f"also {', '.join(places)}" if self.copies else ""

    @property
    def remote_to_accept_on(self) -> str | None:
        """Only its own site can accept a pulled run that is stale or unfinished, or an edited command."""
        is_command = any(split_key(change.key)[0] == COMMAND for change in self.outdated)
        return self.record.remote if is_command or self.state != "done" else None

    @property
    def is_reusable(self) -> bool:
        return self.state == "done" and self.cause is None

    @property
    def has_ended_well(self) -> bool:
        return self.state == "done" or self.is_gate_closed

    @property
    def is_gate_closed(self) -> bool:
        """A gate has stopped this run, or one that it needs. That does not count as a failure."""
        return self.state == "skipped" and self.cause == "gate-closed"

    @property
    def slurm_id(self) -> str | None:
        if self.last:
            return self.last.slurm_id
        # With one submission, its row names the task, which saves opening start.json.
        rows = [row for row in self.record.rows if row.attempts < self.record.attempts]
        if len(rows) == 1 and rows[0].submission.slurm_id:
            return f"{rows[0].submission.slurm_id}_{rows[0].task}"
        return self.record.start.slurm_id if self.record.start else None

    @property
    def log_files(self) -> Mapping[str, int]:
        """Each log of the last attempt, and where in it that attempt begins."""
        start = None if self.pulled else self.record.start
        return self.logs or (self.last.logs if self.last else start.logs if start else {})

    @property
    def elapsed(self) -> float | None:
        if self.pulled:
            return self.pulled.elapsed
        if self.shards:
            return max(
                (seconds for shard in self.shards if (seconds := shard.elapsed) is not None), default=None
            )
        index_entry = self.record.index_entry
        if self.state == "done" and index_entry and index_entry.seconds.isdecimal():
            return int(index_entry.seconds)
        start, end = self.record.start, self.record.end
        if not start or (self.last and not self.last.has_attempt) or self.state == "pending":
            return None
        if end and end.time:
            return max(0, end.time - start.time)
        return max(0, time.time() - start.time) if self.state == "running" else None

    @property
    def attempts(self) -> int:
        return max(state.record.attempts for state in (self, *self.shards))

    @property
    def progress(self) -> str:
        if self.pulled:
            return self.pulled.progress
        if self.shards and self.state in LIVE:
            begun = (
                shard.record for shard in self.shards if not shard.record.is_forced and shard.record.attempts
            )
            counts = list(filter(None, (_SHARD_PROGRESS.fullmatch(record.progress()) for record in begun)))
            return f"{sum(int(count[1]) for count in counts)}/{counts[0][2]} episodes" if counts else ""
        return self.record.progress() if self.state == "running" and self.record.is_unfinished else ""

    def public(self) -> RunStatus:
        record = self.record
        return RunStatus(
            job=record.run.job,
            params=record.files.spec.params,
            seed=record.run.seed,
            state=self.state,
            dir=record.files.out,
            slurm_id=self.slurm_id,
            attempts=self.attempts,
            cause=self.cause,
            detail=self.detail,
            verified=self.verified,
            outdated=change_names(self.outdated, record.run.job),
            user=record.user,
            remote=record.remote,
        )


def with_copies(states: Iterable[RunState]) -> list[RunState]:
    return [each for state in states for each in (state, *state.copies)]


def add_owner_columns(table: Sequence[list[str]], states: Sequence[Sequence[RunState]]) -> None:
    """Before the last column: whose the runs of each row are, and where. Each only if some run needs it."""
    records = [[state.record for state in row] for row in states]
    columns = {}
    if not all(record.is_own for row in records for record in row):
        columns["user"] = [{record.user or "-" for record in row} for row in records]
    if any(record.remote for row in records for record in row):
        columns["on"] = [{record.place or "here" for record in row} for row in records]
    for heading, cells in columns.items():
        texts = (spelt_out(",".join(sorted(cell)), "") for cell in cells)
        for row, text in zip(table, [heading, *texts], strict=True):
            row.insert(-1, text)


def job_refs(record: RunRecord) -> list[JobRef]:
    """The job of an unfinished attempt, then each submission that has started no attempt, oldest first."""
    refs = [_row_ref(record, row)._replace(is_overtaken=True) for row in record.overtaken_rows]
    refs += [_row_ref(record, row) for row in record.open_rows]
    if not record.is_unfinished:
        has_failed = not record.is_done and record.end and record.end.state == "failed"
        start = record.start if has_failed else None
        if start and start.slurm_id and not record.is_packed(start.token):
            return [attempt_ref(start)._replace(has_failed=True), *refs]
        return refs
    if record.start:
        return [attempt_ref(record.start), *refs]
    # start.json is damaged, so the last submission before it is the best guess.
    earlier = [row for row in record.rows if row.attempts < record.attempts]
    return [_row_ref(record, row)._replace(has_attempt=True) for row in earlier[-1:]] + refs


def _row_ref(record: RunRecord, row: Row) -> JobRef:
    submission = row.submission
    return JobRef(
        token=submission.token,
        user=submission.user,
        host=submission.host,
        pid=submission.pid,
        process_start_time=submission.process_start_time,
        time=submission.time,
        on_slurm=submission.on_slurm,
        slurm_id=f"{submission.slurm_id}_{row.task}" if submission.slurm_id else None,
        slurm_name=submission.slurm_name,
        task=row.task,
        has_attempt=False,
        logs=record.row_logs(row),
        refusal=submission.refusal,
        cluster=submission.cluster,
    )
