"""Means and intervals over seeds. The seed is the unit, because one seed's episodes are not independent."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import stdtrit  # Much quicker to import than scipy.stats.

from ..records.metric_names import value_range
from ..records.rows import Score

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
    """Wilson's score interval. scipy's takes only whole counts, and a rate averaged over seeds gives none."""
    rate, weight = successes / episodes, z**2 / episodes
    centre = (rate + weight / 2) / (1 + weight)
    half = z * math.sqrt(rate * (1 - rate) / episodes + weight / (4 * episodes)) / (1 + weight)
    low = centre - half if successes else 0.0
    high = centre + half if successes < episodes else 1.0
    return low, high


def t95(degrees_of_freedom: int) -> float:
    """The multiple of the standard error that gives a two-sided 95% interval."""
    return float(stdtrit(degrees_of_freedom, 0.975))


def t_interval(values: Sequence[float]) -> Interval:
    return _t_interval(statistics.fmean(values), statistics.stdev(values), len(values))


def _t_interval(mean: float, std: float, count: int) -> Interval:
    half = t95(count - 1) * std / math.sqrt(count)
    return mean - half, mean + half


def all_equal(values: Sequence[float]) -> bool:
    return math.isclose(min(values), max(values), rel_tol=1e-12)


def pool_episodes(scores: Sequence[Score]) -> PooledEpisodes | None:
    """All the seeds' episodes, with each distinct start counted once. None if a seed counts none."""
    episodes = [score.episodes for score in scores if score.episodes]
    if not episodes or len(episodes) < len(scores):
        return None
    values = [score.value for score in scores]
    named = {start for own in episodes for start in own.starts or ()}
    unnamed = [own.distinct for own in episodes if not own.starts]
    # Seeds that tie and name no starts may all have replayed the same ones.
    count = len(named) + (max(unnamed, default=0) if all_equal(values) else sum(unnamed))
    if all(own.spread is None for own in episodes):
        return PooledEpisodes(statistics.fmean(values), count, None)
    variances = (
        PooledEpisodes(value, 1, own.spread).variance for value, own in zip(values, episodes, strict=True)
    )
    return PooledEpisodes(statistics.fmean(values), count, math.sqrt(statistics.fmean(variances)))


def score_range(metric: str, scores: Sequence[Score]) -> Interval:
    """The least and greatest value that the metric can have."""
    if all(score.episodes and score.episodes.spread is None for score in scores):
        return 0, 1
    return value_range(metric, [score.value for score in scores])


def clip_interval(interval: Interval, limits: Interval) -> Interval | None:
    """Clip to the limits. An interval of no width becomes None: the noise is unknown, not absent."""
    if all_equal(interval):
        return None
    return max(interval[0], float(limits[0])), min(interval[1], float(limits[1]))


def estimate(scores: Sequence[Score], metric: str = "") -> Estimate:
    """The t interval over seeds, widened to contain the interval over their episodes if those are known.

    The first has no width when seeds agree by chance, and the second ignores the spread between seeds.
    """
    values = [score.value for score in scores]
    if len(values) < 2:
        return Estimate(len(values), values[0] if values else None, None, None)
    mean, std = statistics.fmean(values), statistics.stdev(values)
    ends = [*_t_interval(mean, std, len(values))]
    if (pooled := pool_episodes(scores)) and pooled.spread is None:
        ends += wilson(*pooled.counts)
    elif pooled and pooled.size > 1:
        half = t95(min(pooled.size - 1, 1000)) * math.sqrt(pooled.variance / pooled.size)
        ends += [pooled.mean - half, pooled.mean + half]
    ci = clip_interval((min(ends), max(ends)), score_range(metric, scores))
    return Estimate(len(values), mean, std, ci)
