"""Pair two groups on the starting states that all of their seeds met."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from .difference import Starts, Variance
from .labels import name_of
from .metrics import resolve
from .rows import TASKS, Rows, is_rows
from .summary import Summary
from .values import is_number, to_number

Matrix = NDArray[numpy.float64]
Start = tuple[str, str]


@dataclass(frozen=True)
class Pairing:
    """Each group's success, seeds by starts, and each start's task."""

    ours: Matrix
    theirs: Matrix
    tasks: Sequence[str]

    def discordant(self) -> tuple[int, int] | None:
        """Starts won and lost, where each side is one policy with one outcome for each start."""
        both = numpy.concatenate([self.ours, self.theirs])
        if len(both) > 2 or not numpy.isin(both, (0, 1)).all():
            return None
        return int((self.ours > self.theirs).sum()), int((self.ours < self.theirs).sum())

    def starts(self) -> Starts:
        """A hard start costs both groups alike, and cancels. One that suits a group suits all its seeds,
        so the spread between seeds cannot show it: that is the common part.
        """
        count = len(self.tasks)
        _, strata = numpy.unique(self.tasks, return_inverse=True)
        if numpy.bincount(strata).min() < 2:
            strata = numpy.zeros_like(strata)
        freedom = count - int(strata.max()) - 1
        ours, theirs = _centred(self.ours, strata), _centred(self.theirs, strata)
        total = float(((ours.mean(0) - theirs.mean(0)) ** 2).sum()) / freedom / count
        noise = sum(float(side.var(0, ddof=1).sum()) / len(side) for side in (ours, theirs)) / freedom / count
        # As if one more start had been won and one lost, so that full agreement is not certainty.
        return Starts(Variance(total + 2 / count**2, freedom), Variance(max(0.0, total - noise), freedom))


def _centred(matrix: Matrix, strata: NDArray[Any]) -> Matrix:
    """Tasks are chosen, not drawn, so the differences between them are not noise."""
    centred = matrix.copy()
    for stratum in range(strata.max() + 1):
        centred[:, strata == stratum] -= matrix[:, strata == stratum].mean(1, keepdims=True)
    return centred


def pair(ours: Summary, theirs: Summary) -> Pairing | None:
    sides = [
        [_outcomes(s.results[seed].data, s.metric, score.value) for seed, score in s.overall.scores.items()]
        for s in (ours, theirs)
    ]
    starts = sorted(sides[0][0]) if all(sides) else []
    if len(starts) < 2 or any(sorted(seed) != starts for side in sides for seed in side):
        return None
    a, b = (numpy.array([[seed[start] for start in starts] for seed in side]) for side in sides)
    return Pairing(a, b, [task for task, _ in starts])


def _outcomes(result: Mapping[str, Any], metric: str, score: float) -> dict[Start, float]:
    """Each start's success over its rollouts. Empty unless the episodes account for the score."""
    rollouts: dict[Start, list[float]] = {}
    for task, start, outcome in _episodes(result, metric):
        if not name_of(start) or not is_number(outcome) or to_number(outcome) not in (0, 1):
            return {}
        rollouts.setdefault((name_of(task), name_of(start)), []).append(to_number(outcome))
    outcomes = {start: statistics.fmean(values) for start, values in rollouts.items()}
    is_whole = outcomes and math.isclose(statistics.fmean(outcomes.values()), score, abs_tol=5e-4)
    return outcomes if is_whole else {}


def _episodes(result: Mapping[str, Any], metric: str) -> Iterator[tuple[object, object, object]]:
    """Task, start and outcome: from the metric's own rows, or from the records of `eval-rollout`."""
    found = resolve(result, metric)
    if found and isinstance(found[0][found[1]], list):
        rows = Rows(found[0], found[1])
        yield from zip(rows.column(TASKS), rows.column(["start_seed"]), rows.values, strict=True)
        return
    section, _, key = metric.rpartition(".")
    task, split = section.removesuffix("._in_dist"), "in_dist" if section.endswith("_in_dist") else "held_out"
    field = "success_once" if key == "pass1" else key
    for episode in result["_episodes"] if is_rows(result.get("_episodes")) else ():
        if episode.get("split") == split and (section.startswith("_") or episode.get("task") == task):
            yield episode.get("task"), episode.get("start_seed"), episode.get(field)
