"""How a run was made, and all that it rests on. The job with the score is seldom the one that trained."""

from __future__ import annotations

from collections.abc import Mapping

from ..records.layout import Run
from ..store.catalog import Catalog, RunRecord
from .gates import decision_of

_TRAITS = {
    "code": "code versions",
    "image_stamp": "images",
    "setting": "settings (env, setup, modules or render)",
}
Found = dict[str, set[str]]


class Lineage:
    """Opens one provenance for each way of making a run: the index tells which runs were made alike."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._own: dict[tuple[str, str], dict[str, str]] = {}
        self._behind: dict[Run, Found] = {}

    def traits(self, record: RunRecord) -> Mapping[str, str]:
        """What should be the same for all of a group's seeds."""
        own = self._made(record)
        if not record.files.upstream:
            return own
        return own | {trait: " and ".join(sorted(values)) for trait, values in self._upstream(record).items()}

    def mixed(self, record: RunRecord) -> list[str]:
        """The traits that differ among the seeds that this run gathers."""
        return [trait for trait, values in self._upstream(record).items() if len(values) > 1]

    def _made(self, record: RunRecord) -> dict[str, str]:
        job, making = record.run.job, record.marker.making if record.marker else ""
        if not making or not self._own.get((job, making)):
            provenance = record.provenance()
            own = {trait: str(provenance[key]) for key, trait in _TRAITS.items() if provenance.get(key)}
            if decision := decision_of(provenance):
                own[f"branches at the gate of {job}"] = "passed" if decision.passed else "fallen back"
            self._own[job, making] = own
        return self._own[job, making]

    def _upstream(self, record: RunRecord) -> Found:
        found: Found = {}
        for run in record.files.upstream:
            for trait, values in self._handed_down(run).items():
                found.setdefault(trait, set()).update(values)
        return found

    def _handed_down(self, run: Run) -> Found:
        if run not in self._behind:
            record = self._catalog.record(run)
            found = self._behind[run] = self._upstream(record)
            # A gate that fell back from a failed run used nothing of it.
            for trait, value in self._made(record).items() if record.is_done else ():
                found[f"{trait} of {run.job}" if trait in _TRAITS.values() else trait] = {value}
        return self._behind[run]
