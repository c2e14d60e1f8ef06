"""States over several sites. Each site has judged its own environment, and this machine judges the code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..config.jobs import Job
from ..config.project import Config
from ..plan.ordering import upstream_first
from ..records.layout import Run
from ..records.usage import COMMAND, FILE, SETTING, split_key
from ..store.catalog import Catalog, RunRecord
from ..store.combined import CombinedCatalog
from ..store.pulled import PulledCatalog
from ..store.versions import Origin
from .changes import ChangeFinder
from .state import Change, RunState
from .states import shown_states

_PREFERRED = ("done", "running", "pending", "stale")


class PulledChangeFinder(ChangeFinder):
    catalog: PulledCatalog

    def __init__(self, config: Config, catalog: PulledCatalog) -> None:
        super().__init__(config.at_site(catalog.pulled.site), catalog)
        self._shared_files = set(catalog.pulled.shared_files)

    def _is_judged_here(self, job: str, key: str) -> bool:
        kind, name = split_key(key)
        if kind in (SETTING, COMMAND):
            return job in self.config.jobs and not self.config.jobs[job].is_script
        return kind == FILE and name in self._shared_files

    def _today(self, origin: Origin, job: Job | None, key: str) -> str | None:
        return super()._today(origin, job, key) if self._is_judged_here(origin.job, key) else None

    def own_changes(self, state: RunState) -> tuple[Change, ...]:
        origin, entry = self.catalog.origin(state.record), self.catalog.entry(state.record.run)
        theirs = (
            change
            for change in (Change(*fields) for fields in entry.outdated)
            if not self._is_judged_here(change.job, change.key)
            and change.new not in origin.accepted.get(change.key, ())
        )
        return (*super().own_changes(state), *theirs)

    def edits_since_submission(self, record: RunRecord, names: Iterable[str] | None = None) -> list[Change]:
        return []


def finder_for(config: Config, catalog: Catalog) -> ChangeFinder:
    if isinstance(catalog, PulledCatalog):
        return PulledChangeFinder(config, catalog)
    return ChangeFinder(config, catalog)


def states_by_site(
    config: Config, catalog: CombinedCatalog, runs: Sequence[Run]
) -> list[Mapping[Run, RunState]]:
    """For each of the catalog's parts, the states of those runs that it has, and of what lies upstream."""
    parts = catalog.by_part(runs).items()
    return [finder_for(config, part).mark(shown_states(part, own)) for part, own in parts]


def combined_states(config: Config, catalog: CombinedCatalog, runs: Sequence[Run]) -> dict[Run, RunState]:
    """One state for each run, upstream first. A seed that ran in two places counts once."""
    found: dict[Run, list[RunState]] = {}
    for states in states_by_site(config, catalog, runs):
        for run, state in states.items():
            found.setdefault(catalog.listed_as(run), []).append(state)
    ranked = {run: sorted(states, key=_preference) for run, states in found.items()}
    best = {run: first._replace(copies=tuple(rest)) for run, (first, *rest) in ranked.items()}

    def above(run: Run) -> list[Run]:
        return [catalog.listed_as(up) for up in best[catalog.listed_as(run)].record.files.upstream]

    return {run: best[catalog.listed_as(run)] for run in upstream_first(runs, above)}


def _preference(state: RunState) -> tuple[int, bool, float]:
    """Of equals, the last that was submitted counts, as after --force. No score has a say."""
    place = _PREFERRED.index(state.state) if state.state in _PREFERRED else len(_PREFERRED)
    return place, bool(state.outdated), -state.record.rows[-1].submission.time if state.record.rows else 0
