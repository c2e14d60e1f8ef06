"""Summaries over seeds. A seed is the unit: episodes of one seed share its luck."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..records.rows import Score
from .metrics import value_range

Interval = tuple[float, float]
Z95 = statistics.NormalDist().inv_cdf(0.975)


class PooledEpisodes(NamedTuple):
    """A group's episodes taken together. `spread` is None where every outcome is 0 or 1."""

    mean: float
    size: int
    spread: float | None

    @property
    def counts(self) -> tuple[float, int]:
        return self.mean * self.size, self.size

    @property
    def variance(self) -> float:
        return self.mean * (1 - self.mean) if self.spread is None else self.spread**2


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float | None
    std: float | None
    ci: Interval | None


def wilson(successes: float, episodes: int, z: float = Z95) -> Interval:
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


def all_equal(values: Sequence[float]) -> bool:
    return math.isclose(min(values), max(values), rel_tol=1e-12)


def pool_episodes(scores: Sequence[Score]) -> PooledEpisodes | None:
    """Each distinct start counts once. Seeds that tie and name no starts may all have replayed the same."""
    episodes = [score.episodes for score in scores if score.episodes]
    if not episodes or len(episodes) < len(scores):
        return None
    values = [score.value for score in scores]
    named = {start for own in episodes for start in own.starts or ()}
    unnamed = [own.distinct for own in episodes if not own.starts]
    count = len(named) + (max(unnamed, default=0) if all_equal(values) else sum(unnamed))
    if all(own.spread is None for own in episodes):
        return PooledEpisodes(statistics.fmean(values), count, None)
    variances = (
        PooledEpisodes(value, 1, own.spread).variance for value, own in zip(values, episodes, strict=True)
    )
    return PooledEpisodes(statistics.fmean(values), count, math.sqrt(statistics.fmean(variances)))


def score_range(metric: str, scores: Sequence[Score]) -> Interval:
    if all(score.episodes and score.episodes.spread is None for score in scores):
        return 0, 1
    return value_range(metric, [score.value for score in scores])


def clip_interval(interval: Interval, limits: Interval) -> Interval | None:
    """None where nothing varied, since that shows that the noise is unknown, and not that there is none."""
    return (
        None
        if all_equal(interval)
        else (max(interval[0], float(limits[0])), min(interval[1], float(limits[1])))
    )


def estimate(scores: Sequence[Score], metric: str = "") -> Estimate:
    """The t interval over seeds, widened to hold the interval of their episodes where those are known.

    t alone has no width when seeds agree by chance, and episodes alone ignore the spread between seeds.
    """
    values = [score.value for score in scores]
    if len(values) < 2:
        return Estimate(len(values), values[0] if values else None, None, None)
    ends = [*t_interval(values)]
    if (pooled := pool_episodes(scores)) and pooled.spread is None:
        ends += wilson(*pooled.counts)
    elif pooled and pooled.size > 1:
        half = t95(min(pooled.size - 1, 1000)) * math.sqrt(pooled.variance / pooled.size)
        ends += [pooled.mean - half, pooled.mean + half]
    ci = clip_interval((min(ends), max(ends)), score_range(metric, scores))
    return Estimate(len(values), statistics.fmean(values), _spread(*values), ci)
