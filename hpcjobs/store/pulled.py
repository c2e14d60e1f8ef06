"""The runs that `pull` has fetched, and one catalog over them and this machine's own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Error
from ..records.formats import GroupSpec, Submission, load
from ..records.layout import Layout, Run, names_in, shard_of
from ..records.staleness import provenance_digest
from ..records.usage import INPUT, key_of
from .catalog import HASHING_FOR_STATUS, Catalog, RunRecord
from .versions import Origin


class PulledRun(NamedTuple):
    """A run's state as its own site judged it. `began` is the time since which its folder has been kept.

    `outdated` has the fields of each `Change`, `explanation` what `explain` said of a problem, and `accepted`
    the entries of accepted.json.
    """

    job: str
    group: str
    seed: int | None
    attempts: int = 0
    began: float = 0
    state: str = "failed"
    cause: str | None = "lost"
    detail: str = "there is no record of it"
    progress: str = ""
    elapsed: float | None = None
    outdated: Sequence[Sequence[str]] = ()
    explanation: Sequence[str] = ()
    accepted: Sequence[dict[str, Any]] = ()

    @property
    def run(self) -> Run:
        return Run(self.job, self.group, self.seed)


class Pulled(NamedTuple):
    """pulled.json. `user` is the login there, and `site` the entry of `sites` that applies there.

    `shared_files` are the project's files that both machines have. `described` has the names and notes there.
    """

    time: float
    user: str
    site: Any
    shared_files: list[str]
    runs: list[dict[str, Any]]
    described: dict[str, Any]

    @property
    def entries(self) -> list[PulledRun]:
        return [PulledRun(**{k: v for k, v in each.items() if k in PulledRun._fields}) for each in self.runs]


def pulled_layout(own: Layout, remote: str) -> Layout:
    """Texts and manifests are named by their content, so all sites share this machine's."""
    folder = own.remotes / remote
    return Layout(own.project, folder, folder / "records", own.ignore_of, contents=own.contents)


def pulled_file(layout: Layout) -> Path:
    return layout.root / "pulled.json"


def load_pulled(layout: Layout) -> Pulled | None:
    found = load(Pulled, pulled_file(layout))
    is_whole = found and all(each.keys() >= {"job", "group", "seed"} for each in found.runs)
    if not is_whole and pulled_file(layout).exists():
        raise Error(f"{pulled_file(layout)} is damaged. To mend it: hpcjobs pull {layout.root.name}")
    return found


class PulledCatalog(Catalog):
    """It has the runs and the attempts that pulled.json names, whatever a later pull has half fetched."""

    def __init__(self, layout: Layout, pulled: Pulled) -> None:
        super().__init__(layout)
        self.remote, self.pulled = layout.root.name, pulled
        self.entries = {entry.run: entry for entry in pulled.entries}
        self._shared_origins: dict[object, Origin] = {}

    @cached_property
    def user(self) -> str:
        return self.pulled.user

    def entry(self, run: Run) -> PulledRun:
        return self.entries.get(run) or PulledRun(*run)

    def jobs(self) -> list[str]:
        return sorted({run.job for run in self.entries})

    def runs(self, job: str, with_shards: bool = False) -> list[Run]:
        return [run for run in self.entries if run.job == job and (with_shards or not shard_of(run.group))]

    def record(self, run: Run) -> RunRecord:
        record = super().record(run)
        vars(record)["attempts"] = self.entry(run).attempts
        return record

    def origin(self, record: RunRecord) -> Origin:
        """There is no index here to tell which runs were made alike."""
        if record not in self._shared_origins:
            digest = provenance_digest(record.provenance(), record.usage, record.accepted)
            found = replace(super().origin(record), remote=self.remote)
            self._shared_origins[record] = self._shared_origins.setdefault(
                (record.run.job, record.is_done, digest), found
            )
        return self._shared_origins[record]


class CombinedCatalog(Catalog):
    """`parts` has this machine's own catalog first. A run may be in several of them."""

    def __init__(self, layout: Layout, budget: float = HASHING_FOR_STATUS) -> None:
        super().__init__(layout, budget=budget)
        self.own = Catalog(layout)
        layouts = (pulled_layout(layout, name) for name in sorted(names_in(layout.remotes)))
        self.pulled = [PulledCatalog(each, found) for each in layouts if (found := load_pulled(each))]
        self.parts: list[Catalog] = [self.own, *self.pulled]
        for part in self.parts:
            part.contents, part.comparer, part.experiments = self.contents, self.comparer, self.experiments
        self._with_inputs = cache(
            lambda origin, inputs: replace(origin, used={**origin.used, **dict(inputs)})
        )

    @cached_property
    def homes(self) -> dict[Run, list[Catalog]]:
        found: dict[Run, list[Catalog]] = {}
        for part in self.parts:
            for run in (run for job in part.jobs() for run in part.runs(job, with_shards=True)):
                found.setdefault(run, []).append(part)
        return found

    @cached_property
    def _group_homes(self) -> dict[tuple[str, str], Catalog]:
        return {run[:2]: parts[0] for run, parts in self.homes.items()}

    def jobs(self) -> list[str]:
        return sorted({job for part in self.parts for job in part.jobs()})

    def runs(self, job: str, with_shards: bool = False) -> list[Run]:
        runs = [run for run in self.homes if run.job == job and (with_shards or not shard_of(run.group))]
        places = {group: place for place, group in enumerate(dict.fromkeys(run.group for run in runs))}
        return sorted(runs, key=lambda run: (places[run.group], run.seed or 0))

    def spec(self, job: str, group: str) -> GroupSpec:
        return self._group_homes.get((job, group), self.own).spec(job, group)

    def submissions(self, job: str) -> list[Submission]:
        found: Iterable[Submission] = (each for part in self.parts for each in part.submissions(job))
        return sorted(found, key=lambda submission: submission.time)

    def record(self, run: Run) -> RunRecord:
        records = [part.record(run) for part in self.homes.get(run, [self.own])]
        return max(records, key=lambda record: record.is_done)

    def origin(self, record: RunRecord) -> Origin:
        """With its declared inputs, since each site has checked only its own copies of those."""
        built_on = record.files.input_snapshot() if record.files.spec.inputs else None
        manifests = (built_on and built_on.manifests) or {}
        inputs = [(key_of(INPUT, name), each) for name, each in manifests.items() if "${HPCJOBS_" not in name]
        origin = record.catalog.origin(record)
        return self._with_inputs(origin, tuple(inputs)) if inputs else origin


def open_catalog(layout: Layout, budget: float = HASHING_FOR_STATUS) -> Catalog:
    """For commands that show runs. Those that start, stop or remove runs know only this machine's."""
    return CombinedCatalog(layout, budget) if layout.remotes.exists() else Catalog(layout, budget=budget)
