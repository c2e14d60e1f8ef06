"""The state of one run."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..store.catalog import RunRecord

LIVE = ("pending", "running")
UNSUCCESSFUL = ("failed", "cancelled", "skipped")


class Carrier(NamedTuple):
    """A submission that may still run, or is running, a run: a Slurm task, or a process on some machine."""

    token: str
    user: str
    host: str
    pid: int
    process_start_time: str
    time: float
    on_slurm: bool
    slurm_id: str | None
    slurm_name: str
    task: int
    has_attempt: bool
    logs: Mapping[str, int]
    refusal: str | None = None
    is_overtaken: bool = False


@dataclass(frozen=True)
class RunStatus:
    """`verified` is false where Slurm could not be asked, and the state is the last one known."""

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


class RunState(NamedTuple):
    record: RunRecord
    state: str
    cause: str | None = None
    detail: str = ""
    verified: bool = True
    live: tuple[Carrier, ...] = ()
    last: Carrier | None = None
    logs: Mapping[str, int] = MappingProxyType({})

    @property
    def is_reusable(self) -> bool:
        return self.state == "done" and self.cause is None

    @property
    def is_closed(self) -> bool:
        """A gate has stopped it, or a run that it needs. That is an answer, not a failure."""
        return self.state == "skipped" and self.cause == "gate-closed"

    @property
    def slurm_id(self) -> str | None:
        if self.last:
            return self.last.slurm_id
        # The row that the last attempt answered names its task, and saves opening the attempt's record.
        rows = [row for row in self.record.rows if row.attempts < self.record.attempts]
        if len(rows) == 1 and rows[0].submission.slurm_id:
            return f"{rows[0].submission.slurm_id}_{rows[0].task}"
        return self.record.start.slurm_id if self.record.start else None

    @property
    def log_files(self) -> Mapping[str, int]:
        """Each log of the last attempt, and where in it that attempt begins."""
        start = self.record.start
        return self.logs or (self.last.logs if self.last else start.logs if start else {})

    @property
    def elapsed(self) -> float | None:
        marker = self.record.marker
        if self.state == "done" and marker and marker.seconds.isdecimal():
            return int(marker.seconds)
        start, end = self.record.start, self.record.end
        if not start or (self.last and not self.last.has_attempt) or self.state == "pending":
            return None
        if end and end.time:
            return max(0, end.time - start.time)
        return max(0, time.time() - start.time) if self.state == "running" else None

    @property
    def progress(self) -> str:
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
            attempts=record.attempts,
            cause=self.cause,
            detail=self.detail,
            verified=self.verified,
        )
