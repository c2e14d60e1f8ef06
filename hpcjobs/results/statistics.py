"""Summaries over seeds. A seed is the unit: episodes of one seed share its luck."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Interval = tuple[float, float]
Z95 = statistics.NormalDist().inv_cdf(0.975)


class Score(NamedTuple):
    """One seed's value. A success rate has the counts behind it, and the end of a log has its step."""

    value: float
    counts: tuple[int, int] | None = None
    step: float | None = None


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float | None
    std: float | None
    ci: Interval | None


def wilson(successes: int, episodes: int, z: float = Z95) -> Interval:
    rate, weight = successes / episodes, z**2 / episodes
    centre = (rate + weight / 2) / (1 + weight)
    half = z * math.sqrt(rate * (1 - rate) / episodes + weight / (4 * episodes)) / (1 + weight)
    return (centre - half if successes else 0.0), (centre + half if successes < episodes else 1.0)


@functools.cache
def t95(freedom: int) -> float:
    """Student's 97.5% point. Importing scipy for it would take longer than all the rest of `collect`.

    For whole degrees of freedom the probability is a finite series in the angle atan(t / sqrt(freedom)).
    It is concave there, so Newton's method rises to the answer from the normal's point.
    """
    angle, is_odd = math.atan(Z95 / math.sqrt(freedom)), freedom % 2
    scale = 2 / math.sqrt(math.pi) * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    for _ in range(12):
        cosine = math.cos(angle)
        term, total = cosine if is_odd else 1.0, 0.0
        for power in range(is_odd, freedom - 1, 2):
            total += term
            term *= cosine**2 * (power + 1) / (power + 2)
        inside = (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
        angle += (0.95 - inside) / (scale * cosine ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(angle)


@functools.lru_cache(4)
def _spread(*values: float) -> float:
    return statistics.stdev(values)


def t_interval(values: Sequence[float]) -> Interval:
    half = t95(len(values) - 1) * _spread(*values) / math.sqrt(len(values))
    return statistics.fmean(values) - half, statistics.fmean(values) + half


def pooled_counts(scores: Sequence[Score]) -> tuple[int, int] | None:
    counts = [score.counts for score in scores if score.counts]
    return (sum(s for s, _ in counts), sum(e for _, e in counts)) if len(counts) == len(scores) > 0 else None


def estimate(scores: Sequence[Score], is_rate: bool = False) -> Estimate:
    """The t interval over seeds, widened to hold the pooled Wilson interval where counts are known.

    t alone has no width when seeds agree by chance, and Wilson alone ignores the spread between seeds.
    """
    values = [score.value for score in scores]
    if len(values) < 2:
        return Estimate(len(values), values[0] if values else None, None, None)
    low, high = t_interval(values)
    if counts := pooled_counts(scores):
        pooled = wilson(*counts)
        low, high, is_rate = min(low, pooled[0]), max(high, pooled[1]), True
    if is_rate and all(0 <= value <= 1 for value in values):
        low, high = max(0.0, low), min(1.0, high)
    return Estimate(len(values), statistics.fmean(values), _spread(*values), (low, high))
