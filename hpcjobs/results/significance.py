"""Significance tests of a difference between means over seeds, and statistics across tasks.

Each difference is tested over seeds and over episodes. Its interval is the union of the two, and its p-value
is the larger, so episodes can never make a result look more certain than the seeds do.

scipy.stats is slow to import, so only the statistics across tasks load it.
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

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 1000
Counts = tuple[float, int]  # Successes and episodes.
Matrix = NDArray[numpy.float64]  # A row for each seed.


@dataclass(frozen=True)
class Significance:
    """The 95% interval of a difference, and its two-sided p-value."""

    ci: Interval
    p: float


@dataclass(frozen=True)
class Variance:
    """One part of the variance of a difference, and its degrees of freedom."""

    value: float
    dof: float


@dataclass(frozen=True)
class PairedVariance:
    """The variance of a difference over shared starts. More seeds do not reduce the `common` part."""

    total: Variance
    common: Variance


def mean_score(scores: Sequence[Score]) -> float:
    return statistics.fmean(score.value for score in scores)


def t_test(difference: float, parts: Sequence[Variance]) -> Significance | None:
    """A t test with Welch-Satterthwaite degrees of freedom, or None if nothing varies.

    scipy's Welch test takes two samples, and a paired comparison has a third part.
    """
    total = sum(part.value for part in parts)
    if math.sqrt(total) <= 1e-12 * abs(difference):
        return None
    dof = 1 / sum((part.value / total) ** 2 / part.dof for part in parts)
    half = float(stdtrit(dof, 1 - ALPHA / 2)) * math.sqrt(total)
    p = 2 * float(stdtr(dof, -abs(difference) / math.sqrt(total)))
    return Significance((difference - half, difference + half), p)


def _between_seeds(scores: Sequence[Score]) -> Variance:
    values = [score.value for score in scores]
    return Variance(0 if all_equal(values) else statistics.variance(values) / len(values), len(values) - 1)


def _between_episodes(pooled: PooledEpisodes) -> Variance:
    return Variance(pooled.variance / pooled.size, max(1, pooled.size - 1))


def newcombe(ours: Counts, theirs: Counts, z: float = Z95) -> Interval:
    """Newcombe's interval for the difference of two rates."""
    a, b = ours[0] / ours[1], theirs[0] / theirs[1]
    (a_low, a_high), (b_low, b_high) = wilson(*ours, z), wilson(*theirs, z)
    return a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def _newcombe_test(ours: Counts, theirs: Counts) -> Significance:
    narrow, wide = 0.0, 40.0
    for _ in range(40):  # Bisect for the z at which the interval touches zero, which gives the p-value.
        z = (narrow + wide) / 2
        low, high = newcombe(ours, theirs, z)
        if low <= 0 <= high:
            wide = z
        else:
            narrow = z
    return Significance(newcombe(ours, theirs), 2 * float(ndtr(-narrow)))


def _wilson_test(counts: Counts, baseline: float) -> Significance:
    low, high = wilson(*counts)
    gap, error = abs(counts[0] / counts[1] - baseline), math.sqrt(baseline * (1 - baseline) / counts[1])
    ci = low - baseline, high - baseline
    if not error:  # A baseline of 0 or 1 allows only one outcome.
        return Significance(ci, 0.0 if gap else 1.0)
    return Significance(ci, 2 * float(ndtr(-gap / error)))


def _union(*tests: Significance | None) -> Significance | None:
    results = [test for test in tests if test]
    if not results:
        return None
    return Significance(
        (min(t.ci[0] for t in results), max(t.ci[1] for t in results)), max(t.p for t in results)
    )


def difference_of_groups(
    ours: Sequence[Score], theirs: Sequence[Score], paired: PairedVariance | None = None
) -> Significance | None:
    """Test our mean minus theirs. None if a side has fewer than two seeds, or nothing varies."""
    if min(len(ours), len(theirs)) < 2:
        return None
    difference, seeds = mean_score(ours) - mean_score(theirs), [_between_seeds(ours), _between_seeds(theirs)]
    if paired:
        return _union(t_test(difference, [*seeds, paired.common]), t_test(difference, [paired.total]))
    a, b = pool_episodes(ours), pool_episodes(theirs)
    if a and b and a.spread is None and b.spread is None:
        return _union(t_test(difference, seeds), _newcombe_test(a.counts, b.counts))
    episodes = [_between_episodes(p) if p else part for p, part in zip((a, b), seeds, strict=True)]
    return _union(t_test(difference, seeds), t_test(difference, episodes))


def difference_from_baseline(scores: Sequence[Score], baseline: float) -> Significance | None:
    """Test the mean minus a baseline, which is taken as exact."""
    if len(scores) < 2:
        return None
    difference, pooled = mean_score(scores) - baseline, pool_episodes(scores)
    seeds = t_test(difference, [_between_seeds(scores)])
    if pooled and pooled.spread is None and 0 <= baseline <= 1:
        return _union(seeds, _wilson_test(pooled.counts, baseline))
    return _union(seeds, t_test(difference, [_between_episodes(pooled)]) if pooled else None)


def difference_from_one_seed(single: Sequence[Score], several: Sequence[Score]) -> Significance | None:
    """Whether one score lies outside the prediction interval of another method's seeds."""
    if len(single) > 1 or len(several) < 2:
        return None
    mean = _between_seeds(several)
    return t_test(
        single[0].value - mean_score(several), [Variance(mean.value * (len(several) + 1), mean.dof)]
    )


def mcnemar(won: int, lost: int) -> float:
    """The p-value of McNemar's exact test."""
    return min(1.0, 2 * float(bdtr(min(won, lost), won + lost, 0.5))) if won + lost else 1.0


def holm(values: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction, in the same order."""
    adjusted, floor = list(values), 0.0
    for rank, index in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        floor = max(floor, min(1.0, (len(values) - rank) * values[index]))
        adjusted[index] = floor
    return adjusted


def seeds_needed(difference: float, groups: Sequence[Sequence[Score]], common: float = 0) -> int | None:
    """The seeds that each group needs to detect this difference with 80% power. None above MAX_SEEDS."""
    variances = [_seed_variance(scores) for scores in groups]
    total = sum(variances)
    if not total:
        return None
    for seeds in range(2, MAX_SEEDS + 1):
        dof = (seeds - 1) / sum((variance / total) ** 2 for variance in variances)
        multiple = float(stdtrit(dof, 1 - ALPHA / 2) + stdtrit(dof, POWER))
        if multiple * math.sqrt(total / seeds + common) <= abs(difference):
            return seeds
    return None


def _seed_variance(scores: Sequence[Score]) -> float:
    """The variance between seeds. A few may agree by chance, so it is at least that of their episodes."""
    pooled = pool_episodes(scores)
    distinct = statistics.fmean(score.episodes.distinct if score.episodes else 1 for score in scores)
    episodes = pooled.variance / distinct if pooled else 0
    return max(statistics.variance(score.value for score in scores), episodes)


@dataclass(frozen=True)
class Pairing:
    """Each group's outcomes, as seeds by starts, and the task of each start."""

    ours: Matrix
    theirs: Matrix
    tasks: Sequence[str]
    is_binary: bool = True

    def discordant(self) -> tuple[int, int] | None:
        """The starts won and lost, if each side has one seed and every outcome is 0 or 1."""
        both = numpy.concatenate([self.ours, self.theirs])
        if len(both) > 2 or not numpy.isin(both, (0, 1)).all():
            return None
        return int((self.ours > self.theirs).sum()), int((self.ours < self.theirs).sum())

    def variance(self) -> PairedVariance:
        """The variance of the difference between the groups, over starts.

        A start that is hard for both groups cancels out. A start that suits one group suits all its seeds, so
        the spread between seeds does not show it. That effect is the common part.
        """
        count = len(self.tasks)
        _, strata = numpy.unique(self.tasks, return_inverse=True)
        if numpy.bincount(strata).min() < 2:
            strata = numpy.zeros_like(strata)
        dof = count - int(strata.max()) - 1
        ours, theirs = _centre_by_task(self.ours, strata), _centre_by_task(self.theirs, strata)
        total = float(((ours.mean(0) - theirs.mean(0)) ** 2).sum()) / dof / count
        noise = sum(float(side.var(0, ddof=1).sum()) / len(side) for side in (ours, theirs)) / dof / count
        # Add one start won and one lost, so that groups that agree on every start keep some variance.
        floor = 2 / count**2 if self.is_binary else 0
        return PairedVariance(Variance(total + floor, dof), Variance(max(0.0, total - noise), dof))


def _centre_by_task(matrix: Matrix, strata: NDArray[Any]) -> Matrix:
    """Subtract each task's mean. Tasks are chosen and not sampled, so their differences are not noise."""
    centred = matrix.copy()
    for stratum in range(strata.max() + 1):
        centred[:, strata == stratum] -= matrix[:, strata == stratum].mean(1, keepdims=True)
    return centred


def pair_on_starts(ours: Sequence[Score], theirs: Sequence[Score]) -> Pairing | None:
    """The groups' outcomes side by side, if all their seeds played the same named starts."""
    episodes = [score.episodes for score in (*ours, *theirs)]
    by_seed = [(own and own.starts) or {} for own in episodes]
    if len(by_seed[0]) < 2 or any(outcomes.keys() != by_seed[0].keys() for outcomes in by_seed):
        return None
    starts = sorted(by_seed[0])
    matrix = numpy.array([[outcomes[start] for start in starts] for outcomes in by_seed])
    is_binary = all(own and own.spread is None for own in episodes)
    return Pairing(matrix[: len(ours)], matrix[len(ours) :], [task for task, _ in starts], is_binary)


def iqm(scores: Matrix) -> float:
    """The interquartile mean: that of the middle half of all the scores."""
    from scipy.stats import trim_mean

    return float(trim_mean(scores.ravel(), 0.25))


def iqm_interval(scores: Matrix) -> Interval | None:
    """The bootstrap alone is too narrow with few seeds, so it is widened by t over the seeds' own IQMs."""
    if len(scores) < 2:
        return None
    low, high = bootstrap_iqm(scores)
    t_low, t_high = t_interval([iqm(seed) for seed in scores])
    centre, half = iqm(scores), (t_high - t_low) / 2
    return min(low, centre - half), max(high, centre + half)


def bootstrap_iqm(scores: Matrix) -> Interval:
    """A percentile bootstrap of each task's seeds, seeded so that the interval is reproducible."""
    from scipy.stats import trim_mean

    seeds, tasks = scores.shape
    random = numpy.random.default_rng(0)
    # A small matrix has few possible means, so a quantile jumps between them unless there are many draws.
    resamples = min(100_000, max(2000, 100 * (20_000 // scores.size)))
    batch_size = resamples // 20  # Drawn in batches, to limit memory.
    batches = (random.integers(seeds, size=(batch_size, seeds, tasks)) for _ in range(20))
    samples = (scores[picks, numpy.arange(tasks)].reshape(batch_size, -1) for picks in batches)
    means = [trim_mean(batch, 0.25, axis=1) for batch in samples]
    low, high = numpy.quantile(numpy.concatenate(means), [0.025, 0.975])
    return float(low), float(high)


def probability_of_improvement(ours: Matrix, theirs: Matrix) -> float:
    """The chance that one of our seeds beats one of theirs on a random task. A tie counts half."""
    from scipy.stats import mannwhitneyu

    wins = mannwhitneyu(ours, theirs, method="asymptotic").statistic  # One count for each task.
    return float(wins.mean()) / (len(ours) * len(theirs))
