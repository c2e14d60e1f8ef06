"""A group's scores on one metric, accounting for every seed that was asked for.

A seed whose score cannot be averaged with the others' is listed as missing, with the reason.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..config.units import describe_seeds
from ..errors import Error, InputError, suggest
from ..records.advice import shell_word
from ..records.columns import EPISODES, MONITOR, STEPS, TOTAL_NAME, TRAINING_STEPS, base_name
from ..records.contents import some_names
from ..records.layout import format_seeds
from ..records.metric_names import SUFFIX_ADVICE, is_fraction, is_percent, split_metric
from ..records.rows import MIN_STEP_FRACTION, Score
from ..records.tables import Unreadable
from ..records.value_text import printable
from ..records.values import is_number, to_number
from .counted import row_notes
from .groups import Result, ResultGroup, Seed
from .labels import format_label, similar_names
from .metrics import (
    DEFAULT_METRICS,
    SeedScores,
    read_scores,
    result_warnings,
    rollout_notes,
)
from .statistics import Estimate, estimate

_NO_METRIC = "metric"
_CLOCKS = ("wall time", "wall_time", "time", "timestamp", "_timestamp", "_runtime")
# What tables show beside a score: its name in data, and its heading as a column and as a row.
BESIDE = {
    "before": ("before", "before training"),
    "before_at_end": ("before at end", "before, at the last step"),
    "at_end": ("mean at end", "at the last step"),
}


class SeveralMetrics(InputError):
    """No metric was named, and none is the obvious one."""


@dataclass(frozen=True)
class Series:
    """One metric over seeds. `before` is the same before training, if every result has `_before`.

    For a success rate of `rl`, `at_end` is the rate at the episodes' last step.
    """

    scores: Mapping[Seed, Score]
    estimate: Estimate
    before: Series | None = None
    at_end: Series | None = None

    def value(self, seed: Seed) -> float | None:
        return self.scores[seed].value if seed in self.scores else None

    @property
    def beside(self) -> dict[str, Series]:
        """Those of `BESIDE` that it has."""
        earlier = self.before and self.before.at_end
        found = {"at_end": self.at_end, "before": self.before, "before_at_end": earlier}
        return {name: series for name, series in found.items() if series}

    def mean_of(self, name: str) -> float | None:
        return self.beside[name].estimate.mean if name in self.beside else None


@dataclass(frozen=True)
class Summary:
    """One group's scores on one metric, overall and by task. `missing` says why a seed has none."""

    job: str
    group: str
    params: Mapping[str, Any]
    metric: str
    overall: Series
    tasks: Mapping[str, Series]
    missing: Mapping[Seed, str]
    warnings: Sequence[str]
    source: ResultGroup = field(repr=False)
    is_mean_over_tasks: bool = False  # It was made from the summaries of several groups.

    @property
    def results(self) -> Mapping[Seed, Result]:
        return self.source.results

    @property
    def failed(self) -> list[Seed]:
        """The missing seeds that failed, and so not those that are pending or were cancelled."""
        return [seed for seed in self.missing if seed not in self.source.waiting]

    @property
    def outdated(self) -> list[str]:
        """What has changed since the seeds that count used it."""
        return list(
            dict.fromkeys(name for seed in self.overall.scores for name in self.results[seed].outdated)
        )

    @property
    def outdated_mark(self) -> str:
        return some_names(self.outdated, most=5)

    @cached_property
    def notes(self) -> list[str]:
        if self.is_mean_over_tasks:
            return []
        metas = [self.results[seed].meta for seed in self.overall.scores]
        return [*self.source.unlike, *row_notes(self.metric, self.overall.scores), *rollout_notes(metas)]

    @property
    def expected(self) -> int:
        return len(self.overall.scores) + len(self.missing)


def summarise(groups: Sequence[ResultGroup], metrics: Sequence[str]) -> list[Summary]:
    """A summary for each metric and group. With no metric, each job has its default."""
    chosen: list[str | None] = [*dict.fromkeys(metrics)]
    summaries = [summary for metric in chosen or [None] for summary in _summarise_metric(groups, metric)]
    # With --from there is no `status` to explain an empty table, so the first cause becomes an error.
    if any(group.files for group in groups) and not any(s.overall.scores for s in summaries):
        causes = [summary.missing[seed] for summary in summaries for seed in summary.results]
        if causes:
            raise InputError(f"{causes[0].removesuffix('.')}.")
    return summaries


def require_every_job(groups: Sequence[ResultGroup], summaries: Sequence[Summary], metric: str) -> None:
    """A job that was named must not drop out of a table for want of the metric."""
    shown = {summary.job for summary in summaries}
    if left_out := [group for group in groups if group.job not in shown]:
        own = [group for group in left_out if group.job == left_out[0].job]
        raise InputError(
            f'no result of {own[0].job} has "{metric}". Add a --metric for it. {_metric_advice(metric, own)}'
        )


def _summarise_metric(groups: Sequence[ResultGroup], metric: str | None) -> list[Summary]:
    if metric and any(group.results for group in groups):
        jobs = {group.job for group in groups if group.has_metric(metric)}
        if not jobs:
            where = f" in {groups[0].job}" if groups[0].files else ""
            raise InputError(f'no result{where} has "{metric}". {_metric_advice(metric, groups)}')
        # Drop the jobs whose results lack the metric. One with no results yet stays, with missing seeds.
        others = {group.job for group in groups if group.results} - jobs
        groups = [group for group in groups if group.job not in others]
    # Choose the default by job, so that a group with no result yet has a row in its job's table.
    chosen = {
        job: metric or _default_metric([group for group in groups if group.job == job])
        for job in dict.fromkeys(group.job for group in groups)
    }
    return [summary_of(group, metric or _group_metric(group, chosen[group.job])) for group in groups]


def require_complete(summaries: Sequence[Summary]) -> None:
    """Raise the error of `--strict` if a seed is missing or outdated, or a group has a warning."""
    missing = {(s.job, s.group, seed) for s in summaries for seed in s.missing}
    warned = {(s.job, s.group) for s in summaries if s.warnings or s.source.unlike}
    if not summaries:
        raise Error("--strict: no run matches.")
    if missing:
        expected = {(s.job, s.group, seed) for s in summaries for seed in (*s.overall.scores, *s.missing)}
        raise Error(
            f"--strict: {len(missing)} of {len(expected)} seeds are missing; "
            f"groups with warnings: {len(warned)}."
        )
    if outdated := {(s.job, s.group) for s in summaries if s.outdated}:
        raise Error(
            f"--strict: {len(outdated)} of {len({(s.job, s.group) for s in summaries})} rows are outdated."
        )
    if warned:
        raise Error(f"--strict: no seed is missing, but there are warnings for {len(warned)} of the groups.")


def _metric_names(groups: Sequence[ResultGroup], plain: bool = False) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.metric_names(plain)))


def _metric_advice(metric: str, groups: Sequence[ResultGroup]) -> str:
    names = _metric_names(groups)
    if not names:
        return 'A result must hold a number, like {"success": 0.62}.'
    if ":" in metric and metric.rpartition(":")[0] in names:
        return SUFFIX_ADVICE
    endings = [name for name in names if name.endswith((f".{metric}", f"/{metric}"))]
    overall = [name for name in endings if name.startswith("_")] or endings
    return f"Write it in full: {', '.join(overall[:6])}." if endings else suggest(metric, set(names[:200]))


def _default_metric(groups: Sequence[ResultGroup]) -> str:
    declared = [metric for group in groups for metric in group.declared]
    for metric in declared or DEFAULT_METRICS:
        if any(group.has_metric(metric) for group in groups):
            return metric
    names = _metric_names(groups, plain=True) or _metric_names(groups)
    if not declared and {*names} >= {*MONITOR}:
        return "r"
    if not declared and {*names} >= {"timesteps", "results"}:  # Stable-Baselines3's evaluations.npz.
        return "successes" if "successes" in names else "results"
    names = [name for name in names if base_name(name) not in STEPS + EPISODES + _CLOCKS] or names
    if declared or len(names) < 2:
        return (declared or names or [_NO_METRIC])[0]
    options = "--metric" if any(group.files for group in groups) else "--metric, or set `metric`"
    raise SeveralMetrics(
        f"{groups[0].job} has several metrics. Choose with {options}: {', '.join(names[:20])}."
    )


def _group_metric(group: ResultGroup, usual: str) -> str:
    """The job's metric, or else the one that this group's earlier definition of the job declared."""
    return next((metric for metric in (usual, *group.declared) if group.has_metric(metric)), usual)


def summary_of(
    group: ResultGroup, metric: str, until: Mapping[Seed, Mapping[str, float]] | None = None
) -> Summary:
    """Score one group. `until` has the step at which to read each seed's log, by task."""
    scores, missing = _read_seeds(group, metric, (), {})
    # A task named like "median" in one seed is a task in all, even where it equals that statistic.
    known = {task for own in scores.values() for task in own.tasks if TOTAL_NAME.fullmatch(task)}
    if known:
        scores, missing = _read_seeds(group, metric, known, {})
    if group.files:
        scores |= _before_a_short_rerun(group, metric, known, scores)
    excluded = _excluded_seeds(group, metric, scores)
    if until:  # Read last, because a seed is excluded for where its whole log ends.
        scores = _read_seeds(group, metric, known, until)[0]
    scores = {seed: own for seed, own in scores.items() if seed not in excluded and seed not in missing}
    _refuse_mixtures(group, metric, scores)
    series = _series_by_task(group, metric, scores)
    tasks = dict.fromkeys(task for own in scores.values() for task in own.tasks)
    missing = {
        s: f"{group.files[s]}: {why}" if group.files else why for s, why in (missing | excluded).items()
    }
    return Summary(
        job=group.job,
        group=group.name,
        params=group.params,
        metric=metric,
        overall=series(None),
        tasks={task: series(task) for task in tasks},
        missing=dict(sorted({**group.missing, **missing}.items(), key=lambda item: item[0] or 0)),
        warnings=[
            *group.warnings,
            *_warnings_from_results(group, scores),
            *_mixed_trait_warnings(group, scores),
            *(
                f"has tasks that are spelt almost alike: {', '.join(map(printable, t))}"
                for t in similar_names(tasks)
            ),
        ],
        source=group,
    )


def _read_seeds(
    group: ResultGroup, metric: str, known_tasks: Collection[str], until: Mapping[Seed, Mapping[str, float]]
) -> tuple[dict[Seed, SeedScores], dict[Seed, str]]:
    scores, missing = {}, {}
    advice = "" if group.has_metric(metric) else f". {_metric_advice(metric, [group])}"
    for seed, result in group.results.items():
        try:
            scores[seed] = read_scores(result.data, metric, known_tasks, until.get(seed))
        except Unreadable as error:
            missing[seed] = f"{error}{advice}"
    return scores, missing


def _before_a_short_rerun(
    group: ResultGroup, metric: str, known_tasks: Collection[str], scores: Mapping[Seed, SeedScores]
) -> dict[Seed, SeedScores]:
    """Where a seed's log starts again and stops short of the other seeds' end, its score from before that."""
    end = max((own.overall.step or 0 for own in scores.values()), default=0)
    short = [
        seed
        for seed, (overall, _) in scores.items()
        if overall.step is not None and overall.counted and overall.counted.reached
        if overall.step < MIN_STEP_FRACTION * end <= overall.counted.reached <= end / MIN_STEP_FRACTION
    ]
    if not short or not {"final", "last"}.isdisjoint(split_metric(metric)[1]):
        return {}
    rerun = replace(group, results={seed: group.results[seed] for seed in short})
    return _read_seeds(rerun, f"{metric}:furthest", known_tasks, {})[0]


def _on_task(scores: Mapping[Seed, SeedScores], task: str | None) -> dict[Seed, Score]:
    """Each seed's score on the task, or its overall score if there is no task."""
    if not task:
        return {seed: own.overall for seed, own in scores.items()}
    return {seed: own.tasks[task] for seed, own in scores.items() if task in own.tasks}


def _series_by_task(
    group: ResultGroup, metric: str, scores: Mapping[Seed, SeedScores]
) -> Callable[[str | None], Series]:
    results = {seed: group.results[seed].data for seed in scores}
    earlier = {seed: data.get("_before") for seed, data in results.items()}
    before, last = _readable(earlier, metric), re.sub(r"\b(pass1|success_once)$", "success_at_end", metric)
    is_rl = last != metric and all("_training" in data for data in results.values())
    at_end, before_at_end = (_readable(own, last) if is_rl else {} for own in (results, earlier))

    def series(task: str | None) -> Series:
        found = _series(metric, task, scores, before)
        if not at_end or len(_on_task(at_end, task)) < len(found.scores):
            return found
        ends = _series(last, task, at_end, before_at_end)
        return replace(
            found,
            at_end=replace(ends, before=None),
            before=found.before and replace(found.before, at_end=ends.before),
        )

    return series


def _series(
    metric: str, task: str | None, scores: Mapping[Seed, SeedScores], before: Mapping[Seed, SeedScores]
) -> Series:
    now, earlier = _on_task(scores, task), _on_task(before, task)
    if not earlier or len(earlier) < len(now):
        return Series(now, estimate([*now.values()], metric))
    # The score before training is on the same starts, which the result lists only once.
    for seed, score in earlier.items():
        if score.episodes and (later := now[seed].episodes) and later.played == score.episodes.played:
            earlier[seed] = score._replace(episodes=score.episodes._replace(starts=later.starts))
    return Series(
        now, estimate([*now.values()], metric), Series(earlier, estimate([*earlier.values()], metric))
    )


def _readable(results: Mapping[Seed, object], metric: str) -> dict[Seed, SeedScores]:
    scores = {}
    for seed, data in results.items():
        if isinstance(data, dict):
            with contextlib.suppress(Unreadable):
                scores[seed] = read_scores(data, metric)
    return scores


def _warnings_from_results(group: ResultGroup, scores: Collection[Seed]) -> Iterator[str]:
    seeds: dict[str, list[Seed]] = {}
    for seed in scores:
        for text in dict.fromkeys(result_warnings(group.results[seed].data)):
            seeds.setdefault(text, []).append(seed)
    for text, warned in seeds.items():
        where = "" if warned == [None] else f" in {describe_seeds(warned)}"
        yield f"warns{where}: {printable(text).removesuffix('.')}"


def _mixed_trait_warnings(group: ResultGroup, seeds: Collection[Seed]) -> Iterator[str]:
    seeds_by_trait: dict[str, dict[str, list[Seed]]] = {}
    for seed in seeds:
        for trait, value in group.results[seed].backends.items():
            if value:
                seeds_by_trait.setdefault(trait, {}).setdefault(str(value), []).append(seed)
    for trait, values in seeds_by_trait.items():
        if len(values) > 1:
            yield f"mixes {trait}: " + "; ".join(
                f"seeds {format_seeds(s)} have {v}" for v, s in values.items()
            )


def _excluded_seeds(group: ResultGroup, metric: str, scores: Mapping[Seed, SeedScores]) -> dict[Seed, str]:
    """The seeds that did less than the others, or something else, and the reason for each."""
    excluded = dict(_unfinished_seeds(group)) if group.files else {}
    excluded |= _seeds_with_other_tasks({seed: own for seed, own in scores.items() if seed not in excluded})
    overall = {seed: own.overall for seed, own in scores.items() if seed not in excluded}
    series = {"": dict(_with_steps(group, overall))}
    for seed in overall:
        for task, score in scores[seed].tasks.items():
            series.setdefault(f" on {printable(task)}", {})[seed] = score
    may_be_unfinished = group.files and "final" not in split_metric(metric)[1]
    for where, own in series.items():
        excluded = dict(_seeds_with_few_episodes(own, where)) | excluded
        if may_be_unfinished:
            excluded = dict(_seeds_with_short_logs(own, where, metric)) | excluded
    return excluded


def _unfinished_seeds(group: ResultGroup) -> Iterator[tuple[Seed, str]]:
    """Seeds whose state says so, as in a table of runs exported from Weights & Biases."""
    for seed, result in group.results.items():
        for name in (name for name in result.data if name.lower() in ("state", "status")):
            cell = result.data[name][-1] if result.is_table else result.data[name]
            if (state := str(cell).lower()) in ("crashed", "failed", "killed", "running"):
                yield seed, f"its {name} is {state}"


def _seeds_with_other_tasks(scores: Mapping[Seed, SeedScores]) -> Iterator[tuple[Seed, str]]:
    """The expected tasks are all of them if some seed has all, or else those that most seeds have."""
    counts = Counter(frozenset(own.tasks) for own in scores.values())
    every = frozenset[str]().union(*counts)
    usual = every if every in counts else max(counts, key=lambda t: (counts[t], len(t)), default=every)
    for seed, own in scores.items():
        lacking = ", ".join(map(printable, sorted(usual.difference(own.tasks))))
        extra = ", ".join(map(printable, sorted(own.tasks.keys() - usual)))
        if lacking:
            yield seed, f"it has no score on {lacking}" + (f", and has one on {extra}" if extra else "")
        elif extra:
            yield seed, f"it alone was scored on {extra}"


def _seeds_with_few_episodes(scores: Mapping[Seed, Score], where: str) -> Iterator[tuple[Seed, str]]:
    played = {
        seed: s.episodes.played
        for seed, s in scores.items()
        if s.episodes and not (s.counted and s.counted.kind == "training")
    }
    most = max(played.values(), default=0)
    for seed in (seed for seed, count in played.items() if count < most / 2):
        yield seed, f"it has {played[seed]} episodes{where}, and another seed has {most}"


def _with_steps(group: ResultGroup, scores: Mapping[Seed, Score]) -> Mapping[Seed, Score]:
    """Add the step to scores that lack one, because a log of a single line is not recognised as a log."""
    if all(score.step is None for score in scores.values()):
        return scores
    found = dict(scores)
    for seed in (seed for seed, score in scores.items() if score.step is None):
        data = group.results[seed].data
        # In Stable-Baselines3's monitor files, `l` is an episode's length.
        cells = [cell for name, cell in data.items() if base_name(name) in (*TRAINING_STEPS, "l")]
        steps = [cell[-1] if isinstance(cell, list) and cell else cell for cell in cells]
        found[seed] = scores[seed]._replace(step=next((to_number(s) for s in steps if is_number(s)), None))
    return found


def _seeds_with_short_logs(
    scores: Mapping[Seed, Score], where: str, metric: str
) -> Iterator[tuple[Seed, str]]:
    ends = {seed: score.step for seed, score in scores.items() if score.step is not None}
    last = max(ends.values(), default=0)
    for seed in (seed for seed, step in ends.items() if step < MIN_STEP_FRACTION * last):
        yield (
            seed,
            f"its log{where} ends at step {ends[seed]:.12g}, and another seed's at {last:.12g}. "
            f"If it was meant to end there, ask for {metric}:final",
        )


def mixed_scales(metric: str, values: Sequence[float]) -> tuple[float, float] | None:
    """A value that looks like a fraction and one that looks like a percentage, if a rate has both."""
    small, large = [v for v in values if 0 < v <= 1], [v for v in values if 1 < v <= 100]
    if is_fraction(metric) and not is_percent(metric) and small and large and max(large) > 5 * max(small):
        return max(small), max(large)
    return None


def mixed_scales_advice(metric: str, small: float, large: float) -> str:
    return (
        f"has {metric} as a fraction, {small:g}, and as a percentage, {large:g}. Write {large:g}% or "
        f"{large / 100:g}. If both are percentages, add --metric {shell_word(metric + ':percent')}."
    )


def _refuse_mixtures(group: ResultGroup, metric: str, scores: Mapping[Seed, SeedScores]) -> None:
    """Raise if the group mixes fractions with percentages, or has a column that may be a parameter."""
    title = f"{group.job} {format_label({name: str(value) for name, value in group.params.items()})}".strip()
    values = [score.value for own in scores.values() for score in (*own.tasks.values(), own.overall)]
    if mixed := mixed_scales(metric, values):
        raise InputError(f"{title} {mixed_scales_advice(metric, *mixed)}")
    key, suffixes = split_metric(metric)
    possible_params = [name for name in group.possible_params if name.casefold() != key.casefold()]
    if scores and possible_params and "mean" not in suffixes:
        name = printable(possible_params[0])
        raise InputError(
            f"{title} has rows that differ in {name}. "
            f"If that is a parameter, add --group-by {shell_word(name)}. "
            f"To average over it, add --metric {shell_word(metric + ':mean')}."
        )
