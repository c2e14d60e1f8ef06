"""Pair two groups on the starting states that all of their seeds met."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from ..records.rows import Score
from .difference import Starts, Variance

Matrix = NDArray[numpy.float64]


@dataclass(frozen=True)
class Pairing:
    """Each group's outcomes, seeds by starts, and each start's task."""

    ours: Matrix
    theirs: Matrix
    tasks: Sequence[str]
    is_success: bool = True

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
        floor = 2 / count**2 if self.is_success else 0
        return Starts(Variance(total + floor, freedom), Variance(max(0.0, total - noise), freedom))


def _centred(matrix: Matrix, strata: NDArray[Any]) -> Matrix:
    """Tasks are chosen, not drawn, so the differences between them are not noise."""
    centred = matrix.copy()
    for stratum in range(strata.max() + 1):
        centred[:, strata == stratum] -= matrix[:, strata == stratum].mean(1, keepdims=True)
    return centred


def pair(ours: Sequence[Score], theirs: Sequence[Score]) -> Pairing | None:
    episodes = [score.episodes for score in (*ours, *theirs)]
    met = [(own and own.starts) or {} for own in episodes]
    if len(met[0]) < 2 or any(outcomes.keys() != met[0].keys() for outcomes in met):
        return None
    starts = sorted(met[0])
    matrix = numpy.array([[outcomes[start] for start in starts] for outcomes in met])
    is_success = all(own and own.spread is None for own in episodes)
    return Pairing(matrix[: len(ours)], matrix[len(ours) :], [task for task, _ in starts], is_success)
