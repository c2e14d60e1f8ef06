"""Every run that was ever asked for, and what its files say. Files are opened only when needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..records.formats import (
    EMPTY_SPEC,
    AttemptEnd,
    AttemptStart,
    GroupSpec,
    Outcome,
    Submission,
    WaitReason,
    load,
    load_fields,
    save,
)
from ..records.layout import Layout, Run, names_in
from ..records.run_files import RunFiles, lazy, marker_note
from ..records.secrets import is_secret, redact


class Row(NamedTuple):
    """One submission's request for one run, made when the run had had `attempts`."""

    submission: Submission
    place: int
    attempts: int

    @property
    def task(self) -> int:
        return self.place // max(1, self.submission.pack)


class Marker(NamedTuple):
    """Runs that were made alike have the same `making`."""

    attempt: int
    state: str
    seal: str
    seconds: str
    making: str


class RunRecord:
    def __init__(
        self,
        files: RunFiles,
        rows: list[Row],
        marker: Marker | None,
        may_exist: Callable[[Run], bool] = lambda _: True,
    ) -> None:
        self._may_exist = may_exist
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.rows = rows
        self.marker = marker if marker and marker.state == "done" else None

    def reread(self) -> RunRecord:
        return RunRecord(self.files, self.rows, None)

    @lazy
    def attempts(self) -> int:
        if self.marker:
            return self.marker.attempt
        return self.layout.attempts(self.run) if self.has_folder else 0

    @lazy
    def has_folder(self) -> bool:
        """One listing of the group answers for all its runs that have not started."""
        return self._may_exist(self.run)

    @property
    def folder(self) -> Path:
        return self.layout.attempt(self.run, self.attempts)

    @lazy
    def start(self) -> AttemptStart | None:
        return load(AttemptStart, self.folder / "start.json") if self.attempts else None

    @lazy
    def end(self) -> AttemptEnd | None:
        if not self.attempts:
            return None
        is_there = (self.folder / "end.json").exists()
        end = self.files.end(self.attempts)
        if end is None and is_there:
            return AttemptEnd("failed", "damaged-record", f"{self.folder}/end.json cannot be read", 0)
        return end

    @property
    def is_done(self) -> bool:
        return bool(self.marker or (self.end and self.end.state == "done"))

    @property
    def is_unfinished(self) -> bool:
        return bool(self.attempts) and not self.marker and (not self.end or self.end.state == "interrupted")

    @property
    def open_rows(self) -> list[Row]:
        """Requests that no attempt has answered yet."""
        return [row for row in self.rows if row.attempts >= self.attempts]

    @lazy
    def overtaken_rows(self) -> list[Row]:
        """Requests that may still be queued, though another has started an attempt since they were made."""
        earlier = [row for row in self.rows if row.attempts < self.attempts and row.submission.slurm_id]
        if len(earlier) < 2 or self.is_done:
            return []
        answered = {start.token for start, _ in self.history() if start}
        answered |= {
            name.split("_")[-1].removesuffix(".json") for name in names_in(self.layout.record(self.run))
        }
        return [row for row in earlier if row.submission.token not in answered]

    @property
    def is_forced(self) -> bool:
        """`--force` has disowned what the run holds, and no attempt has replaced it yet."""
        return any(row.submission.force for row in self.open_rows)

    @property
    def overrides(self) -> dict[str, str]:
        """Of the run's own last submission. The group's record has those of any seed's."""
        stored = self.rows[-1].submission.overrides if self.rows else None
        return (stored or {}).get(self.run.group, self.files.spec.overrides)

    @property
    def result_file(self) -> Path:
        return Path(self.result_text)

    @property
    def result_text(self) -> str:
        return self.layout.attempt_text(self.run, self.attempts) + "/result.json"

    @property
    def is_settled(self) -> bool:
        """The index has it as done, and nobody has asked for it since."""
        if self.marker is None:
            return False
        return all(row.attempts < self.marker.attempt for row in self.rows)

    def provenance(self) -> dict[str, Any]:
        return load_fields(self.folder / "provenance.json")

    def progress(self) -> str:
        with contextlib.suppress(OSError), (self.folder / "progress").open("rb") as stream:
            line = stream.readline(60).decode(errors="replace").strip()
            return redact("".join(filter(str.isprintable, line)))
        return ""

    def stacks(self) -> Path | None:
        return self.folder / "stacks.txt" if (self.folder / "stacks.txt").exists() else None

    def history(self) -> list[tuple[AttemptStart | None, AttemptEnd | None]]:
        numbers = range(1, self.attempts + 1)
        return [
            (load(AttemptStart, self.layout.attempt(self.run, n) / "start.json"), self.files.end(n))
            for n in numbers
        ]

    def verdict(self, token: str) -> Outcome | None:
        return load(Outcome, self.layout.verdict(self.run, self.attempts, token)) if self.has_folder else None

    def waiting_for(self, token: str) -> str:
        waiting = load(WaitReason, self.layout.waiting(self.run, token))
        return waiting.detail if waiting else ""

    def settle(self, token: str, verdict: Outcome) -> None:
        """Keep what Slurm will forget. Someone who may only read the records asks again next time."""
        with contextlib.suppress(OSError):
            save(self.layout.verdict(self.run, self.attempts, token), verdict)
            vars(self)["has_folder"] = True

    def index(self, seal: str) -> None:
        """Put back a marker that is missing or outdated."""
        with contextlib.suppress(OSError):
            self.layout.index(self.run.job).mkdir(exist_ok=True)
            seconds = self.end.time - self.start.time if self.start and self.end else 0
            note = marker_note(seconds, self.provenance())
            self.layout.marker(self.run, self.attempts, "done", seal, note).touch()
            if self.marker and self.marker.seal != seal:
                old = f"{self.marker.seconds}@{self.marker.making}"
                self.layout.marker(self.run, self.attempts, "done", self.marker.seal, old).unlink()

    def row_logs(self, row: Row) -> dict[str, int]:
        array = row.submission.slurm_id or row.submission.token
        return {self.layout.log_text(self.run.job, array, row.place, stream): 0 for stream in ("out", "err")}

    def pack_log(self, task: str) -> dict[str, int]:
        """Slurm's own last word on a packed run is in here."""
        array, _, index = task.partition("_")
        return {str(self.layout.log(self.run.job, array, f"pack{index}", "err")): 0}

    def is_packed(self, token: str) -> bool:
        return any(row.submission.token == token and row.submission.pack > 1 for row in self.rows)


class Catalog:
    """`specs` stand for groups that may have no record yet."""

    def __init__(self, layout: Layout, specs: Iterable[GroupSpec] = ()) -> None:
        self.layout = layout
        self._specs = {(spec.job, spec.group): spec for spec in specs}
        self._jobs: dict[str, tuple[dict[Run, list[Row]], dict[Run, Marker]]] = {}
        self._records: dict[Run, RunRecord] = {}
        self._listings: dict[tuple[str, str], set[int | None]] = {}
        self.undescribed: set[tuple[str, str]] = set()

    def jobs(self) -> list[str]:
        return sorted(name for name in names_in(self.layout.records) if not name.startswith("."))

    def spec(self, job: str, group: str) -> GroupSpec:
        if (job, group) not in self._specs:
            # With its description damaged, a group is still listed; the next submit writes it again.
            spec = load(GroupSpec, self.layout.spec(job, group))
            if spec is None:
                self.undescribed.add((job, group))
                spec = EMPTY_SPEC._replace(job=job, group=group, params={"group": group})
            self._specs[job, group] = _masked(spec)
        return self._specs[job, group]

    def record(self, run: Run) -> RunRecord:
        record = self._records.get(run)
        if record is None:
            rows, markers = self._job(run.job)
            files = RunFiles(self.layout, self.spec(run.job, run.group), run.seed)
            record = self._records[run] = RunRecord(
                files, rows.get(run, []), markers.get(run), self._is_listed
            )
        return record

    def runs(self, job: str) -> list[Run]:
        """In the order that their groups were first asked for."""
        rows, markers = self._job(job)
        seeds: dict[str, set[int | None]] = {}
        for _, group, seed in (*rows, *markers):
            seeds.setdefault(group, set()).add(seed)
        for group in sorted(set(names_in(self.layout.records / job)) - {"index", "scripts", "submissions"}):
            seeds.setdefault(group, set()).update(self._listed(job, group))
        return [
            Run(job, g, seed) for g, found in seeds.items() for seed in sorted(found, key=lambda s: s or 0)
        ]

    def _listed(self, job: str, group: str) -> set[int | None]:
        if (job, group) not in self._listings:
            self._listings[job, group] = set(
                map(_seed_named, names_in(self.layout.records / job / group))
            ) - {-1}
        return self._listings[job, group]

    def _is_listed(self, run: Run) -> bool:
        return run.seed in self._listed(run.job, run.group)

    def _job(self, job: str) -> tuple[dict[Run, list[Row]], dict[Run, Marker]]:
        if job not in self._jobs:
            self._jobs[job] = self._rows(job), self._markers(job)
        return self._jobs[job]

    def _rows(self, job: str) -> dict[Run, list[Row]]:
        folder = self.layout.submissions(job)
        loaded = (load(Submission, folder / name) for name in names_in(folder) if not name.startswith("."))
        rows: dict[Run, list[Row]] = {}
        for submission in sorted(filter(None, loaded), key=lambda s: s.time):
            for index, group, seed, attempts in submission.rows:
                rows.setdefault(Run(job, group, seed), []).append(Row(submission, index, attempts))
        return rows

    def _markers(self, job: str) -> dict[Run, Marker]:
        markers: dict[Run, Marker] = {}
        for fields in (name.split("@") for name in names_in(self.layout.index(job))):
            if len(fields) == 7 and fields[2].isdecimal() and (seed := _seed_named(fields[1])) != -1:
                run, marker = Run(job, fields[0], seed), Marker(int(fields[2]), *fields[3:])
                if seed not in self._listed(job, fields[0]) and not self.layout.record(run).exists():
                    with contextlib.suppress(OSError):  # It would outrank the attempts of a new record.
                        (self.layout.index(job) / "@".join(fields)).unlink()
                elif markers.setdefault(run, marker) < marker:
                    markers[run] = marker
        return markers


def _masked(spec: GroupSpec) -> GroupSpec:
    """The first release took a secret as a parameter, and recorded it."""
    secret = {n: "..." for n, v in spec.params.items() if isinstance(v, str) and is_secret(n, v)}
    return spec._replace(params=spec.params | secret) if secret else spec


@cache
def _seed_named(name: str) -> int | None:
    """-1 for a name that is no run's."""
    if name == "shared":
        return None
    return int(name[5:]) if name.startswith("seed_") and name[5:].isdecimal() else -1


def last_used(record: RunRecord) -> float | None:
    """When the oldest of a run's outputs was last touched, as a purge would see it."""
    times = []
    for path in record.files.outputs().values():
        with contextlib.suppress(OSError):
            info = os.stat(path)
            times.append(max(info.st_atime, info.st_mtime))
    return min(times, default=None)
