"""Figures over a matrix of seeds by tasks, which no single task can dominate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy

from .pairing import Matrix
from .statistics import Interval, range_of, t_interval, within
from .summary import Summary


@dataclass(frozen=True)
class AcrossTasks:
    tasks: int
    iqm: float
    iqm_ci: Interval | None
    against_iqm: float | None = None
    against_iqm_ci: Interval | None = None
    probability_of_improvement: float | None = None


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


def _matrix(summary: Summary) -> Matrix | None:
    seeds = summary.overall.scores
    tasks = [summary.tasks[task].scores for task in sorted(summary.tasks)]
    if len(tasks) < 2 or any(len(scores) < len(seeds) for scores in tasks):
        return None
    return numpy.array([[scores[seed].value for scores in tasks] for seed in seeds])


def _interval(summary: Summary, scores: Matrix) -> Interval | None:
    every = [score for series in summary.tasks.values() for score in series.scores.values()]
    found = iqm_interval(scores)
    return found and within(found, range_of(summary.metric, every))


def across_tasks(summary: Summary, against: Summary | None, lower_is_better: bool) -> AcrossTasks | None:
    ours = _matrix(summary)
    if ours is None:
        return None
    own = (len(summary.tasks), iqm(ours), _interval(summary, ours))
    theirs = _matrix(against) if against and against.tasks.keys() == summary.tasks.keys() else None
    if theirs is None or against is None:
        return AcrossTasks(*own)
    chance = probability_of_improvement(*((theirs, ours) if lower_is_better else (ours, theirs)))
    return AcrossTasks(*own, iqm(theirs), _interval(against, theirs), chance)
