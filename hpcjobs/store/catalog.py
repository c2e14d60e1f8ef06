"""Every run that was ever submitted, and its records. A file is opened only when it is needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..records.advice import identifying
from ..records.contents import Contents
from ..records.formats import (
    EMPTY_SPEC,
    Aliases,
    AttemptEnd,
    AttemptStart,
    GroupSpec,
    Outcome,
    Submission,
    Usage,
    WaitReason,
    load,
    load_fields,
    save,
)
from ..records.layout import Layout, Run, names_in, shard_of, shard_runs
from ..records.processes import this_process
from ..records.run_files import RunFiles, lazy
from ..records.secrets import is_secret, redact
from ..records.staleness import index_summary, provenance_digest
from ..records.usage import Versions, accepted_versions, load_usage, usage_before
from .experiments import Experiment, ExperimentIndex, GroupKey
from .versions import Origin, VersionComparer, origin_of

# How many bytes of changed inputs a command may hash on the login node.
HASHING_FOR_STATUS = 256 << 20
HASHING_FOR_RESULTS = 4 << 30


class Row(NamedTuple):
    """One run in one submission. `attempts` is how many the run had when it was submitted."""

    submission: Submission
    number: int
    attempts: int

    @property
    def task(self) -> int:
        return self.number // max(1, self.submission.pack)


class IndexEntry(NamedTuple):
    """The fields in an index entry's name. Runs with equal code and settings share a `provenance_digest`."""

    attempt: int
    state: str
    stat_digest: str
    seconds: str
    provenance_digest: str


class RunRecord:
    """One run's records, as they were when first read. `index_entry` is kept only if it says done."""

    def __init__(
        self,
        files: RunFiles,
        rows: list[Row],
        index_entry: IndexEntry | None,
        catalog: Catalog,
        may_exist: Callable[[Run], bool] = lambda _: True,
    ) -> None:
        self.catalog = catalog
        self._may_exist = may_exist
        self.files = files
        self.layout = files.layout
        self.run = files.run
        self.rows = rows
        self.index_entry = index_entry if index_entry and index_entry.state == "done" else None

    def reread(self) -> RunRecord:
        return RunRecord(self.files, self.rows, None, self.catalog)

    @property
    def experiment(self) -> Experiment:
        return self.catalog.experiments.get(self.run.job, self.run.group)

    @property
    def remote(self) -> str | None:
        """The remote that it was pulled from."""
        return self.catalog.remote

    @property
    def place(self) -> str | None:
        return self.catalog.place

    @property
    def user(self) -> str | None:
        """Who submitted it last."""
        return self.rows[-1].submission.user if self.rows else self.start and self.start.user

    @property
    def is_own(self) -> bool:
        return self.user in (None, self.catalog.user)

    def sibling_groups(self) -> list[GroupSpec]:
        """All recorded groups of this run's job."""
        return self.catalog.specs(self.run.job)

    @lazy
    def attempts(self) -> int:
        if self.index_entry:
            return self.index_entry.attempt
        return self.layout.attempts(self.run) if self.has_folder else 0

    @lazy
    def has_folder(self) -> bool:
        """Taken from one listing of the group's folder, which saves a `stat` for each pending run."""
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
        is_written = (self.folder / "end.json").exists()
        end = self.files.end(self.attempts)
        if end is None and is_written:
            return AttemptEnd("failed", "damaged-record", f"{self.folder}/end.json cannot be read", 0)
        return end

    @property
    def is_done(self) -> bool:
        return bool(self.index_entry or (self.end and self.end.state == "done"))

    @property
    def is_unfinished(self) -> bool:
        return (
            bool(self.attempts) and not self.index_entry and (not self.end or self.end.state == "interrupted")
        )

    @property
    def open_rows(self) -> list[Row]:
        """Submissions since which no attempt has started."""
        return [row for row in self.rows if row.attempts >= self.attempts]

    @lazy
    def overtaken_rows(self) -> list[Row]:
        """Submissions that may still be queued, though another has started an attempt since."""
        earlier = [row for row in self.rows if row.attempts < self.attempts and row.submission.slurm_id]
        if len(earlier) < 2 or self.is_done:
            return []
        started = {start.token for start, _ in self.history() if start}
        started |= {
            name.split("_")[-1].removesuffix(".json") for name in names_in(self.layout.record(self.run))
        }
        return [row for row in earlier if row.submission.token not in started]

    @property
    def is_forced(self) -> bool:
        """It was submitted with `--force`, and the new attempt has not started yet."""
        return any(row.submission.force for row in self.open_rows)

    @property
    def overrides(self) -> dict[str, str]:
        """The parameters given in this run's last submission. group.json has those of any seed's last one."""
        stored = self.rows[-1].submission.overrides if self.rows else None
        own = (stored or {}).get(self.run.group)
        # `accept` may have given the group a parameter since.
        return self.files.spec.overrides if own is None else identifying(self.files.spec) | own

    @property
    def shards(self) -> list[Run]:
        """The runs that its last submission merges."""
        count = self.rows[-1].submission.shards if self.rows else 0
        return shard_runs(self.run, count) if count else []

    @property
    def result_file(self) -> Path:
        return Path(self.result_text)

    @property
    def result_text(self) -> str:
        return self.layout.attempt_text(self.run, self.attempts) + "/result.json"

    @property
    def is_indexed_done(self) -> bool:
        """The index has it as done, and nobody has asked for it since."""
        if self.index_entry is None:
            return False
        return all(row.attempts < self.index_entry.attempt for row in self.rows)

    def provenance(self) -> dict[str, Any]:
        return load_fields(self.folder / "provenance.json")

    @lazy
    def first_attempt(self) -> int:
        """The attempt since which the run's folder has been kept."""
        built_on = self.files.input_snapshot()
        return built_on.first if built_on else self.attempts

    @lazy
    def usage(self) -> Usage | None:
        """None for a run of version 0.1.0, and for one that has not reached its command."""
        found = load_usage(self.layout, self.run, self.attempts) if self.attempts else None
        if found or not self.attempts or self.is_done:
            return found
        return usage_before(self.layout, self.run, self.attempts, self.first_attempt)

    @lazy
    def accepted(self) -> Versions:
        has_any = self.has_folder and self.layout.accepted(self.run).exists()
        return accepted_versions(self.layout, self.run, self.first_attempt) if has_any else {}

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

    def outcome(self, token: str) -> Outcome | None:
        return load(Outcome, self.layout.outcome(self.run, self.attempts, token)) if self.has_folder else None

    def waiting_for(self, token: str) -> str:
        waiting = load(WaitReason, self.layout.waiting(self.run, token))
        return waiting.detail if waiting else ""

    def record_outcome(self, token: str, outcome: Outcome) -> None:
        """Slurm will forget it. A user without write access asks Slurm again next time."""
        with contextlib.suppress(OSError):
            save(self.layout.outcome(self.run, self.attempts, token), outcome)
            vars(self)["has_folder"] = True

    def index(self, stat_digest: str) -> None:
        """Write the index entry of a done run, where it is missing or outdated."""
        with contextlib.suppress(OSError):
            self.layout.index(self.run.job).mkdir(exist_ok=True)
            seconds = self.end.time - self.start.time if self.start and self.end else 0
            note = index_summary(seconds, provenance_digest(self.provenance(), self.usage, self.accepted))
            self.layout.index_entry(self.run, self.attempts, "done", stat_digest, note).touch()
            if self.index_entry and self.index_entry.stat_digest != stat_digest:
                old = f"{self.index_entry.seconds}@{self.index_entry.provenance_digest}"
                self.layout.index_entry(
                    self.run, self.attempts, "done", self.index_entry.stat_digest, old
                ).unlink()

    def row_logs(self, row: Row) -> dict[str, int]:
        array = row.submission.slurm_id or row.submission.token
        return {self.layout.log_text(self.run.job, array, row.number, stream): 0 for stream in ("out", "err")}

    def pack_log(self, task: str) -> dict[str, int]:
        """The pack's log, where Slurm writes why it ended the task."""
        array, _, index = task.partition("_")
        return {str(self.layout.log(self.run.job, array, f"pack{index}", "err")): 0}

    def written_elsewhere(self, token: str) -> str | None:
        """The records folder that this submission's jobs write to, if that is not this one."""
        place = next((row.submission.records for row in self.rows if row.submission.token == token), None)
        if place in (None, str(self.layout.records)):
            return None
        with contextlib.suppress(OSError):
            if os.path.samefile(str(place), self.layout.records):
                return None
        return place

    def copied_from(self, token: str) -> str | None:
        """The same, if the submission's record is still there: this folder was copied, and not moved."""
        place = self.written_elsewhere(token)
        record = self.layout.submission(self.run.job, token).relative_to(self.layout.records) if place else ""
        return place if place and os.path.exists(Path(place, record)) else None

    def is_packed(self, token: str) -> bool:
        return any(row.submission.token == token and row.submission.pack > 1 for row in self.rows)


class Catalog:
    """All runs under one records folder. `specs` describe groups that may have no record yet.

    `budget` is how many bytes it may hash to tell whether inputs have changed.
    """

    def __init__(
        self, layout: Layout, specs: Iterable[GroupSpec] = (), budget: float = HASHING_FOR_STATUS
    ) -> None:
        self.layout = layout
        self.remote: str | None = None
        self.place: str | None = None  # As `remote`, but NAME.1 for copies that outlived a purge.
        self.same_as: Mapping[GroupKey, GroupKey] = {}  # See `CombinedCatalog`.
        self.contents = Contents(layout, budget)
        self.comparer = VersionComparer(self.contents)
        self.experiments = ExperimentIndex(self)
        self._submissions: dict[str, list[Submission]] = {}
        self._origins: dict[object, Origin] = {}
        self._specs = {(spec.job, spec.group): spec for spec in specs}
        self._jobs: dict[str, tuple[dict[Run, list[Row]], dict[Run, IndexEntry]]] = {}
        self._records: dict[Run, RunRecord] = {}
        self._group_names: dict[str, set[str]] = {}
        self._listings: dict[tuple[str, str], set[int | None]] = {}
        self.damaged_groups: set[tuple[str, str]] = set()

    @cached_property
    def user(self) -> str:
        """The user's login where these runs are."""
        return str(this_process()["user"])

    @cached_property
    def aliases(self) -> Aliases:
        return load(Aliases, self.layout.aliases) or Aliases({}, {})

    @property
    def own(self) -> Catalog:
        """The part that has this machine's runs. Only a `CombinedCatalog` has several."""
        return self

    def by_part(self, runs: Sequence[Run]) -> dict[Catalog, list[Run]]:
        return {self: list(runs)}

    def jobs(self) -> list[str]:
        return sorted(name for name in names_in(self.layout.records) if not name.startswith("."))

    def spec(self, job: str, group: str) -> GroupSpec:
        if (job, group) not in self._specs:
            # With its description damaged, a group is still listed; the next submit writes it again.
            spec = load(GroupSpec, self.layout.spec(job, group))
            if spec is None:
                self.damaged_groups.add((job, group))
                spec = EMPTY_SPEC._replace(job=job, group=group, params={"group": group})
            self._specs[job, group] = _masked(spec)
        return self._specs[job, group]

    def record(self, run: Run) -> RunRecord:
        record = self._records.get(run)
        if record is None:
            rows, entries = self._job(run.job)
            files = RunFiles(self.layout, self.spec(run.job, run.group), run.seed)
            record = self._records[run] = RunRecord(
                files, rows.get(run, []), entries.get(run), self, self._is_listed
            )
        return record

    def specs(self, job: str) -> list[GroupSpec]:
        return [self.spec(job, group) for group in dict.fromkeys(run.group for run in self.runs(job))]

    def origin(self, record: RunRecord) -> Origin:
        """How the run was made. The index tells which runs were made alike, so only one of them is opened."""
        shared = (record.run.job, record.index_entry.provenance_digest) if record.index_entry else None
        found = self._origins.get(shared) or self._origins.get(record)
        if not found:
            provenance, usage, accepted = record.provenance(), record.usage, record.accepted
            found = origin_of(record.files, usage, accepted, provenance, record.is_done)
            is_as_indexed = shared == (record.run.job, provenance_digest(provenance, usage, accepted))
            self._origins[shared if is_as_indexed else record] = found
        return found

    def runs(self, job: str, with_shards: bool = False) -> list[Run]:
        """In the order that their groups were first asked for."""
        rows, entries = self._job(job)
        seeds: dict[str, set[int | None]] = {}
        for _, group, seed in (*rows, *entries):
            seeds.setdefault(group, set()).add(seed)
        for group in sorted(self.group_names(job)):
            seeds.setdefault(group, set()).update(self._listed(job, group))
        groups = (group for group in seeds if with_shards or not shard_of(group))
        return [
            Run(job, group, seed) for group in groups for seed in sorted(seeds[group], key=lambda s: s or 0)
        ]

    def group_names(self, job: str) -> set[str]:
        """The job's groups that have a folder of records."""
        if job not in self._group_names:
            self._group_names[job] = set(names_in(self.layout.records / job)) - {
                "index",
                "scripts",
                "submissions",
            }
        return self._group_names[job]

    def _listed(self, job: str, group: str) -> set[int | None]:
        if (job, group) not in self._listings:
            names = names_in(self.layout.records / job / group) if group in self.group_names(job) else ()
            self._listings[job, group] = set(map(_seed_named, names)) - {-1}
        return self._listings[job, group]

    def _is_listed(self, run: Run) -> bool:
        return run.seed in self._listed(run.job, run.group)

    def _job(self, job: str) -> tuple[dict[Run, list[Row]], dict[Run, IndexEntry]]:
        if job not in self._jobs:
            self._jobs[job] = self._rows(job), self._index_entries(job)
        return self._jobs[job]

    def submissions(self, job: str) -> list[Submission]:
        """Oldest first."""
        if job not in self._submissions:
            folder = self.layout.submissions(job)
            loaded = (
                load(Submission, folder / name) for name in names_in(folder) if not name.startswith(".")
            )
            self._submissions[job] = sorted(filter(None, loaded), key=lambda submission: submission.time)
        return self._submissions[job]

    def _rows(self, job: str) -> dict[Run, list[Row]]:
        rows: dict[Run, list[Row]] = {}
        for submission in self.submissions(job):
            for index, group, seed, attempts in submission.rows:
                rows.setdefault(Run(job, group, seed), []).append(Row(submission, index, attempts))
            for group, seeds in (submission.earlier_seeds or {}).items():
                for earlier in seeds:
                    rows.setdefault(Run(job, group, earlier), [])
        return rows

    def _index_entries(self, job: str) -> dict[Run, IndexEntry]:
        entries: dict[Run, IndexEntry] = {}
        for fields in (name.split("@") for name in names_in(self.layout.index(job))):
            if len(fields) == 7 and fields[2].isdecimal() and (seed := _seed_named(fields[1])) != -1:
                run, index_entry = Run(job, fields[0], seed), IndexEntry(int(fields[2]), *fields[3:])
                if seed not in self._listed(job, fields[0]) and not self.layout.record(run).exists():
                    with contextlib.suppress(
                        OSError
                    ):  # Its record was removed, so it would mislead a new one.
                        (self.layout.index(job) / "@".join(fields)).unlink()
                elif entries.setdefault(run, index_entry) < index_entry:
                    entries[run] = index_entry
        return entries


def _masked(spec: GroupSpec) -> GroupSpec:
    """Records of version 0.1.0 may hold a secret as a parameter."""
    secret = {n: "..." for n, v in spec.params.items() if isinstance(v, str) and is_secret(n, v)}
    return spec._replace(params=spec.params | secret) if secret else spec


@cache
def _seed_named(name: str) -> int | None:
    """The seed in a run folder's name: None if it is unseeded, and -1 for any other name."""
    if name == "shared":
        return None
    return int(name[5:]) if name.startswith("seed_") and name[5:].isdecimal() else -1
