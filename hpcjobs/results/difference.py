"""How far apart two means over seeds are.

Seeds decide the interval. What episodes add can only widen it: the interval is the union of the two, and
the p-value is the larger, so that they always agree.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import bdtr, ndtr, stdtr, stdtrit

from ..records.rows import Score
from .statistics import Z95, Interval, Pool, pool, ties, wilson

ALPHA, POWER, MOST_SEEDS = 0.05, 0.8, 1000
Counts = tuple[float, int]


@dataclass(frozen=True)
class Evidence:
    ci: Interval
    p: float


@dataclass(frozen=True)
class Variance:
    """One source's share of the variance of a difference, and its degrees of freedom."""

    value: float
    freedom: float


@dataclass(frozen=True)
class Starts:
    """The variance of a difference over shared starts, and the part that more seeds cannot lessen."""

    total: Variance
    common: Variance


def mean(scores: Sequence[Score]) -> float:
    return statistics.fmean(score.value for score in scores)


def t_test(difference: float, shares: Sequence[Variance]) -> Evidence | None:
    """With the degrees of freedom of Welch and Satterthwaite. None where nothing varies."""
    total = sum(share.value for share in shares)
    if math.sqrt(total) <= 1e-12 * abs(difference):
        return None
    freedom = 1 / sum((share.value / total) ** 2 / share.freedom for share in shares)
    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * math.sqrt(total)
    p = 2 * float(stdtr(freedom, -abs(difference) / math.sqrt(total)))
    return Evidence((difference - half, difference + half), p)


def _between_seeds(scores: Sequence[Score]) -> Variance:
    values = [score.value for score in scores]
    return Variance(0 if ties(values) else statistics.variance(values) / len(values), len(values) - 1)


def _between_episodes(pooled: Pool) -> Variance:
    return Variance(pooled.variance / pooled.size, max(1, pooled.size - 1))


def newcombe(ours: Counts, theirs: Counts, z: float = Z95) -> Interval:
    a, b = ours[0] / ours[1], theirs[0] / theirs[1]
    (a_low, a_high), (b_low, b_high) = wilson(*ours, z), wilson(*theirs, z)
    return a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def _newcombe_test(ours: Counts, theirs: Counts) -> Evidence:
    narrow, wide = 0.0, 40.0
    for _ in range(40):  # The p-value is the level at which the interval touches zero.
        z = (narrow + wide) / 2
        low, high = newcombe(ours, theirs, z)
        narrow, wide = (narrow, z) if low <= 0 <= high else (z, wide)
    return Evidence(newcombe(ours, theirs), 2 * float(ndtr(-narrow)))


def _wilson_test(counts: Counts, figure: float) -> Evidence:
    low, high = wilson(*counts)
    gap, error = abs(counts[0] / counts[1] - figure), math.sqrt(figure * (1 - figure) / counts[1])
    return Evidence((low - figure, high - figure), 2 * float(ndtr(-gap / error)) if error else float(not gap))


def _union(*tests: Evidence | None) -> Evidence | None:
    made = [test for test in tests if test]
    if not made:
        return None
    return Evidence((min(t.ci[0] for t in made), max(t.ci[1] for t in made)), max(t.p for t in made))


def two_groups(
    ours: Sequence[Score], theirs: Sequence[Score], starts: Starts | None = None
) -> Evidence | None:
    if min(len(ours), len(theirs)) < 2:
        return None
    difference, seeds = mean(ours) - mean(theirs), [_between_seeds(ours), _between_seeds(theirs)]
    if starts:
        return _union(t_test(difference, [*seeds, starts.common]), t_test(difference, [starts.total]))
    a, b = pool(ours), pool(theirs)
    if a and b and a.spread is b.spread is None:
        return _union(t_test(difference, seeds), _newcombe_test(a.counts, b.counts))
    episodes = [_between_episodes(p) if p else share for p, share in zip((a, b), seeds, strict=True)]
    return _union(t_test(difference, seeds), t_test(difference, episodes))


def against_figure(scores: Sequence[Score], figure: float) -> Evidence | None:
    if len(scores) < 2:
        return None
    difference, pooled = mean(scores) - figure, pool(scores)
    seeds = t_test(difference, [_between_seeds(scores)])
    if pooled and pooled.spread is None and 0 <= figure <= 1:
        return _union(seeds, _wilson_test(pooled.counts, figure))
    return _union(seeds, t_test(difference, [_between_episodes(pooled)]) if pooled else None)


def mcnemar(won: int, lost: int) -> float:
    return min(1.0, 2 * float(bdtr(min(won, lost), won + lost, 0.5))) if won + lost else 1.0


def holm(values: Sequence[float]) -> list[float]:
    adjusted, floor = list(values), 0.0
    for rank, place in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(values) - rank) * values[place]))
    return adjusted


def seeds_needed(difference: float, groups: Sequence[Sequence[Score]], common: float = 0) -> int | None:
    """For each group, to find this difference four times in five. None if no sane number would."""
    spreads = [_seed_variance(scores) for scores in groups]
    total = sum(spreads)
    if not total:
        return None
    for seeds in range(2, MOST_SEEDS + 1):
        freedom = (seeds - 1) / sum((spread / total) ** 2 for spread in spreads)
        reach = float(stdtrit(freedom, 1 - ALPHA / 2) + stdtrit(freedom, POWER))
        if reach * math.sqrt(total / seeds + common) <= abs(difference):
            return seeds
    return None


def _seed_variance(scores: Sequence[Score]) -> float:
    """A few seeds may agree by luck, so count at least the noise of their episodes."""
    pooled = pool(scores)
    distinct = statistics.fmean(score.episodes.distinct if score.episodes else 1 for score in scores)
    episodes = pooled.variance / distinct if pooled else 0
    return max(statistics.variance(score.value for score in scores), episodes)
