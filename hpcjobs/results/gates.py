"""What gates decided, as the runs recorded it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..records.values import is_number, show, to_number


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
