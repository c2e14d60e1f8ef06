"""How far apart two means over seeds are.

Seeds decide the interval. What episodes add can only widen it: the interval is the union of the two, and
the p-value is the larger, so that they always agree.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray
from scipy.special import bdtr, ndtr, stdtr, stdtrit

from ..records.rows import Score
from .statistics import Z95, Interval, PooledEpisodes, all_equal, pool_episodes, t_interval, wilson

ALPHA, POWER, MAX_SEEDS = 0.05, 0.8, 1000
Counts = tuple[float, int]


@dataclass(frozen=True)
class Significance:
    ci: Interval
    p: float


@dataclass(frozen=True)
class Variance:
    """One source's share of the variance of a difference, and its degrees of freedom."""

    value: float
    freedom: float


@dataclass(frozen=True)
class PairedVariance:
    """The variance of a difference over shared starts, and the part that more seeds cannot lessen."""

    total: Variance
    common: Variance


def mean_score(scores: Sequence[Score]) -> float:
    return statistics.fmean(score.value for score in scores)


def t_test(difference: float, shares: Sequence[Variance]) -> Significance | None:
    """With the degrees of freedom of Welch and Satterthwaite. None where nothing varies."""
    total = sum(share.value for share in shares)
    if math.sqrt(total) <= 1e-12 * abs(difference):
        return None
    freedom = 1 / sum((share.value / total) ** 2 / share.freedom for share in shares)
    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * math.sqrt(total)
    p = 2 * float(stdtr(freedom, -abs(difference) / math.sqrt(total)))
    return Significance((difference - half, difference + half), p)


def _between_seeds(scores: Sequence[Score]) -> Variance:
    values = [score.value for score in scores]
    return Variance(0 if all_equal(values) else statistics.variance(values) / len(values), len(values) - 1)


def _between_episodes(pooled: PooledEpisodes) -> Variance:
    return Variance(pooled.variance / pooled.size, max(1, pooled.size - 1))


def newcombe(ours: Counts, theirs: Counts, z: float = Z95) -> Interval:
    a, b = ours[0] / ours[1], theirs[0] / theirs[1]
    (a_low, a_high), (b_low, b_high) = wilson(*ours, z), wilson(*theirs, z)
    return a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def _newcombe_test(ours: Counts, theirs: Counts) -> Significance:
    narrow, wide = 0.0, 40.0
    for _ in range(40):  # The p-value is the level at which the interval touches zero.
        z = (narrow + wide) / 2
        low, high = newcombe(ours, theirs, z)
        narrow, wide = (narrow, z) if low <= 0 <= high else (z, wide)
    return Significance(newcombe(ours, theirs), 2 * float(ndtr(-narrow)))


def _wilson_test(counts: Counts, figure: float) -> Significance:
    low, high = wilson(*counts)
    gap, error = abs(counts[0] / counts[1] - figure), math.sqrt(figure * (1 - figure) / counts[1])
    return Significance(
        (low - figure, high - figure), 2 * float(ndtr(-gap / error)) if error else float(not gap)
    )


def _union(*tests: Significance | None) -> Significance | None:
    made = [test for test in tests if test]
    if not made:
        return None
    return Significance((min(t.ci[0] for t in made), max(t.ci[1] for t in made)), max(t.p for t in made))


def difference_of_groups(
    ours: Sequence[Score], theirs: Sequence[Score], starts: PairedVariance | None = None
) -> Significance | None:
    if min(len(ours), len(theirs)) < 2:
        return None
    difference, seeds = mean_score(ours) - mean_score(theirs), [_between_seeds(ours), _between_seeds(theirs)]
    if starts:
        return _union(t_test(difference, [*seeds, starts.common]), t_test(difference, [starts.total]))
    a, b = pool_episodes(ours), pool_episodes(theirs)
    if a and b and a.spread is b.spread is None:
        return _union(t_test(difference, seeds), _newcombe_test(a.counts, b.counts))
    episodes = [_between_episodes(p) if p else share for p, share in zip((a, b), seeds, strict=True)]
    return _union(t_test(difference, seeds), t_test(difference, episodes))


def difference_from_baseline(scores: Sequence[Score], figure: float) -> Significance | None:
    if len(scores) < 2:
        return None
    difference, pooled = mean_score(scores) - figure, pool_episodes(scores)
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
    for seeds in range(2, MAX_SEEDS + 1):
        freedom = (seeds - 1) / sum((spread / total) ** 2 for spread in spreads)
        reach = float(stdtrit(freedom, 1 - ALPHA / 2) + stdtrit(freedom, POWER))
        if reach * math.sqrt(total / seeds + common) <= abs(difference):
            return seeds
    return None


def _seed_variance(scores: Sequence[Score]) -> float:
    """A few seeds may agree by luck, so count at least the noise of their episodes."""
    pooled = pool_episodes(scores)
    distinct = statistics.fmean(score.episodes.distinct if score.episodes else 1 for score in scores)
    episodes = pooled.variance / distinct if pooled else 0
    return max(statistics.variance(score.value for score in scores), episodes)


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

    def starts(self) -> PairedVariance:
        """A hard start costs both groups alike, and cancels. One that suits a group suits all its seeds,
        so the spread between seeds cannot show it: that is the common part.
        """
        count = len(self.tasks)
        _, strata = numpy.unique(self.tasks, return_inverse=True)
        if numpy.bincount(strata).min() < 2:
            strata = numpy.zeros_like(strata)
        freedom = count - int(strata.max()) - 1
        ours, theirs = _centre_by_task(self.ours, strata), _centre_by_task(self.theirs, strata)
        total = float(((ours.mean(0) - theirs.mean(0)) ** 2).sum()) / freedom / count
        noise = sum(float(side.var(0, ddof=1).sum()) / len(side) for side in (ours, theirs)) / freedom / count
        # As if one more start had been won and one lost, so that full agreement is not certainty.
        floor = 2 / count**2 if self.is_success else 0
        return PairedVariance(Variance(total + floor, freedom), Variance(max(0.0, total - noise), freedom))


def _centre_by_task(matrix: Matrix, strata: NDArray[Any]) -> Matrix:
    """Tasks are chosen, not drawn, so the differences between them are not noise."""
    centred = matrix.copy()
    for stratum in range(strata.max() + 1):
        centred[:, strata == stratum] -= matrix[:, strata == stratum].mean(1, keepdims=True)
    return centred


def pair_on_starts(ours: Sequence[Score], theirs: Sequence[Score]) -> Pairing | None:
    episodes = [score.episodes for score in (*ours, *theirs)]
    met = [(own and own.starts) or {} for own in episodes]
    if len(met[0]) < 2 or any(outcomes.keys() != met[0].keys() for outcomes in met):
        return None
    starts = sorted(met[0])
    matrix = numpy.array([[outcomes[start] for start in starts] for outcomes in met])
    is_success = all(own and own.spread is None for own in episodes)
    return Pairing(matrix[: len(ours)], matrix[len(ours) :], [task for task, _ in starts], is_success)


def _middle_means(samples: Matrix) -> Matrix:
    cut = samples.shape[1] // 4
    return numpy.asarray(numpy.sort(samples, axis=1)[:, cut : samples.shape[1] - cut].mean(axis=1))


def iqm(scores: Matrix) -> float:
    return float(_middle_means(scores.reshape(1, -1))[0])


def iqm_interval(scores: Matrix) -> Interval | None:
    """The bootstrap alone is too narrow with few seeds, so it is widened by t over the seeds' own IQMs."""
    if len(scores) < 2:
        return None
    (low, high), (bottom, top) = bootstrap_iqm(scores), t_interval([iqm(seed) for seed in scores])
    return min(low, iqm(scores) - (top - bottom) / 2), max(high, iqm(scores) + (top - bottom) / 2)


def bootstrap_iqm(scores: Matrix) -> Interval:
    """A bootstrap of each task's seeds. Seeded, so that the same results give the same interval."""
    seeds, tasks = scores.shape
    random = numpy.random.default_rng(0)
    # A small matrix has few possible means, so a quantile jumps between them unless there are many draws.
    resamples = min(100_000, max(2000, 2_000_000 // scores.size))
    batches = (random.integers(seeds, size=(100, seeds, tasks)) for _ in range(resamples // 100))
    means = [_middle_means(scores[picks, numpy.arange(tasks)].reshape(100, -1)) for picks in batches]
    low, high = numpy.quantile(numpy.concatenate(means), [0.025, 0.975])
    return float(low), float(high)


def probability_of_improvement(ours: Matrix, theirs: Matrix) -> float:
    """That a random seed of ours beats a random one of theirs on a random task. A tie counts half."""
    return float((numpy.sign(ours[:, None] - theirs[None]).mean() + 1) / 2)
