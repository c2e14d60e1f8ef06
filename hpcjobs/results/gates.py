"""What gates decided, as the runs recorded it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..node.layout import Run
from ..store.catalog import Catalog, RunRecord
from .labels import show
from .values import is_number, to_number

Taken = dict[str, set[str]]


@dataclass(frozen=True)
class Decision:
    job: str
    metric: str
    value: float | None
    threshold: float | None
    passed: bool
    why: str
    chosen: Mapping[str, str]


def decision_of(provenance: Mapping[str, Any]) -> Decision | None:
    gate = provenance.get("gate")
    if not isinstance(gate, dict) or not isinstance(gate.get("passed"), bool):
        return None
    value, threshold = (
        to_number(gate[k]) if is_number(gate.get(k)) else None for k in ("value", "threshold")
    )
    job, metric, why = (show(gate.get(key)) for key in ("job", "metric", "why"))
    chosen = gate["chosen"] if isinstance(gate.get("chosen"), dict) else {}
    return Decision(
        job, metric, value, threshold, gate["passed"], why, {k: show(v) for k, v in chosen.items()}
    )


class Branches:
    """The job with the score is often not the gated one, but one that was built on it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: dict[Run, Taken] = {}
        self._makings: dict[str, Mapping[str, Any]] = {}

    def making(self, record: RunRecord) -> Mapping[str, Any]:
        """The provenance of this run, or of one with the same code, image, setting and branch."""
        key = record.marker.making if record.marker else ""
        if not key or not self._makings.get(key):
            self._makings[key] = record.provenance()
        return self._makings[key]

    def behind(self, record: RunRecord, provenance: Mapping[str, Any]) -> Taken:
        """For each gated job among this run and all that it rests on, the branches taken."""
        taken: Taken = {}
        for run in record.files.upstream:
            if run not in self._known:
                upstream = self._catalog.record(run)
                self._known[run] = self.behind(upstream, self.making(upstream))
            for job, branches in self._known[run].items():
                taken.setdefault(job, set()).update(branches)
        if decision := decision_of(provenance):
            taken[record.run.job] = {"passed" if decision.passed else "fallen back"}
        return taken
