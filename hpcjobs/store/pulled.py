"""The runs that `pull` has fetched from one remote."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Error
from ..records.formats import load
from ..records.layout import Layout, Run, shard_of
from ..records.staleness import provenance_digest
from .catalog import Catalog, RunRecord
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

    user: str
    site: Any
    shared_files: list[str]
    runs: list[dict[str, Any]]
    described: dict[str, Any]

    @property
    def entries(self) -> list[PulledRun]:
        return [PulledRun(**{k: v for k, v in each.items() if k in PulledRun._fields}) for each in self.runs]

    def with_entries(self, entries: Iterable[PulledRun]) -> Pulled:
        return self._replace(runs=[entry._asdict() for entry in entries])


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
        name = layout.root.name
        fix = "Restore it, or move its folder away" if "." in name else f"To mend it: hpcjobs pull {name}"
        raise Error(f"{pulled_file(layout)} is damaged. {fix}")
    return found


class PulledCatalog(Catalog):
    """It has the runs and the attempts that pulled.json names, whatever a later pull has half fetched."""

    def __init__(self, layout: Layout, pulled: Pulled) -> None:
        super().__init__(layout)
        self.place, self.remote, self.pulled = layout.root.name, layout.root.name.partition(".")[0], pulled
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
            found = replace(super().origin(record), place=self.place)
            self._shared_origins[record] = self._shared_origins.setdefault(
                (record.run.job, record.is_done, digest), found
            )
        return self._shared_origins[record]
