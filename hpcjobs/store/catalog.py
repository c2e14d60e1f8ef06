"""Every run that was ever asked for, and what its files say. Files are opened only when needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..node.layout import Layout, Run, names_in
from ..node.outputs import RunFiles
from ..node.records import End, Spec, Start, Submission, Verdict, Waiting, load, load_fields, save


@dataclass(frozen=True)
class Row:
    """One submission's request for one run, made when the run had had `attempts`."""

    submission: Submission
    index: int
    attempts: int

    @property
    def task(self) -> int:
        return self.index // max(1, self.submission.pack)


@dataclass(frozen=True, order=True)
class Marker:
    attempt: int
    state: str
    seal: str


class RunRecord:
    def __init__(self, files: RunFiles, rows: list[Row], marker: Marker | None) -> None:
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.rows = rows
        self.marker = marker if marker and marker.state == "done" else None

    def reread(self) -> RunRecord:
        return RunRecord(self.files, self.rows, None)

    @cached_property
    def attempts(self) -> int:
        return self.marker.attempt if self.marker else self.layout.attempts(self.run)

    @property
    def folder(self) -> Path:
        return self.layout.attempt(self.run, self.attempts)

    @cached_property
    def start(self) -> Start | None:
        return load(Start, self.folder / "start.json") if self.attempts else None

    @cached_property
    def end(self) -> End | None:
        if not self.attempts:
            return None
        is_there = (self.folder / "end.json").exists()
        end = self.files.end(self.attempts)
        if end is None and is_there:
            return End("failed", "damaged-record", f"{self.folder}/end.json cannot be read", 0)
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

    @cached_property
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
    def result_file(self) -> Path:
        return self.folder / "result.json"

    def provenance(self) -> dict[str, Any]:
        return load_fields(self.folder / "provenance.json")

    def progress(self) -> str:
        with contextlib.suppress(OSError), (self.folder / "progress").open("rb") as stream:
            line = stream.readline(60).decode(errors="replace").strip()
            return "".join(filter(str.isprintable, line))
        return ""

    def stacks(self) -> Path | None:
        return self.folder / "stacks.txt" if (self.folder / "stacks.txt").exists() else None

    def history(self) -> list[tuple[Start | None, End | None]]:
        numbers = range(1, self.attempts + 1)
        return [
            (load(Start, self.layout.attempt(self.run, n) / "start.json"), self.files.end(n)) for n in numbers
        ]

    def verdict(self, token: str) -> Verdict | None:
        return load(Verdict, self.layout.verdict(self.run, self.attempts, token))

    def waiting_for(self, token: str) -> str:
        waiting = load(Waiting, self.layout.waiting(self.run, token))
        return waiting.detail if waiting else ""

    def settle(self, token: str, verdict: Verdict) -> None:
        """Keep what Slurm will forget. Someone who may only read the records asks again next time."""
        with contextlib.suppress(OSError):
            save(self.layout.verdict(self.run, self.attempts, token), verdict)

    def index(self, seal: str) -> None:
        """Put back a marker that is missing or outdated."""
        with contextlib.suppress(OSError):
            self.layout.index(self.run.job).mkdir(exist_ok=True)
            self.layout.marker(self.run, self.attempts, "done", seal).touch()
            if self.marker and self.marker.seal != seal:
                self.layout.marker(self.run, self.attempts, "done", self.marker.seal).unlink()

    def row_logs(self, row: Row) -> dict[str, int]:
        array = row.submission.slurm_id or row.submission.token
        logs = [self.layout.log(self.run.job, array, row.index, stream) for stream in ("out", "err")]
        if row.submission.pack > 1:  # Slurm's own last word is in the pack's log.
            logs.append(self.layout.log(self.run.job, array, f"pack{row.task}", "err"))
        return dict.fromkeys(map(str, logs), 0)

    def is_packed(self, token: str) -> bool:
        return any(row.submission.token == token and row.submission.pack > 1 for row in self.rows)


class Catalog:
    """`specs` stand for groups that may have no record yet."""

    def __init__(self, layout: Layout, specs: Iterable[Spec] = ()) -> None:
        self.layout = layout
        self._specs = {(spec.job, spec.group): spec for spec in specs}
        self._jobs: dict[str, tuple[dict[Run, list[Row]], dict[Run, Marker]]] = {}
        self._records: dict[Run, RunRecord] = {}
        self.undescribed: set[tuple[str, str]] = set()

    def jobs(self) -> list[str]:
        return sorted(name for name in names_in(self.layout.records) if not name.startswith("."))

    def spec(self, job: str, group: str) -> Spec:
        if (job, group) not in self._specs:
            # With its description damaged, a group is still listed; the next submit writes it again.
            spec = load(Spec, self.layout.spec(job, group))
            self._specs[job, group] = spec or Spec(
                job, group, True, {"group": group}, {}, {}, [], [], [], None, None, [], [], [], None, []
            )
            if spec is None:
                self.undescribed.add((job, group))
        return self._specs[job, group]

    def record(self, run: Run) -> RunRecord:
        if run not in self._records:
            rows, markers = self._job(run.job)
            files = RunFiles(self.layout, self.spec(run.job, run.group), run.seed)
            self._records[run] = RunRecord(files, rows.get(run, []), markers.get(run))
        return self._records[run]

    def runs(self, job: str) -> list[Run]:
        """In the order that their groups were first asked for."""
        rows, markers = self._job(job)
        found = dict.fromkeys([*rows, *markers, *self._unlisted(job)])
        order = {group: position for position, group in enumerate(dict.fromkeys(run.group for run in found))}
        return sorted(found, key=lambda run: (order[run.group], run.seed or 0))

    def _unlisted(self, job: str) -> Iterator[Run]:
        for group in sorted(set(names_in(self.layout.records / job)) - {"index", "scripts", "submissions"}):
            for name in names_in(self.layout.records / job / group):
                yield from _named_run(job, group, name)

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
            if len(fields) == 5 and fields[2].isdecimal():
                marker = Marker(int(fields[2]), fields[3], fields[4])
                for run in _named_run(job, fields[0], fields[1]):
                    markers[run] = max(marker, markers.get(run, marker))
        return markers


def _named_run(job: str, group: str, name: str) -> Iterator[Run]:
    if name == "shared":
        yield Run(job, group, None)
    elif name.startswith("seed_") and name[5:].isdecimal():
        yield Run(job, group, int(name[5:]))


def last_used(record: RunRecord) -> float | None:
    """When the oldest of a run's outputs was last touched, as a purge would see it."""
    times = []
    for path in record.files.outputs().values():
        with contextlib.suppress(OSError):
            info = os.stat(path)
            times.append(max(info.st_atime, info.st_mtime))
    return min(times, default=None)
