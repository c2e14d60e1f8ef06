"""One summary for each group, which accounts for every seed that was ever asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..config.units import describe_seeds, format_seeds
from ..errors import Error, InputError, suggest
from .groups import Group, Result, Seed
from .labels import printable
from .metrics import Unreadable, is_rate, read_score, task_scores
from .rows import STEPS
from .statistics import Estimate, Score, estimate
from .values import is_number, to_number

_USUAL = ("_held_out.pass1", "success", "success_rate", "episodes.success")
_NO_METRIC = "metric"


@dataclass(frozen=True)
class Series:
    """One metric over seeds."""

    scores: Mapping[Seed, Score]
    estimate: Estimate
    before: Series | None = None
    """The same before training, if every seed's result has it under `_before`."""

    @property
    def mean_before(self) -> float | None:
        return self.before.estimate.mean if self.before else None


@dataclass(frozen=True)
class Summary:
    job: str
    group: str
    params: Mapping[str, Any]
    metric: str
    overall: Series
    tasks: Mapping[str, Series]
    missing: Mapping[Seed, str]
    warnings: Sequence[str]
    results: Mapping[Seed, Result] = field(default_factory=dict, repr=False)

    @property
    def expected(self) -> int:
        return len(self.overall.scores) + len(self.missing)


def summarise(groups: Sequence[Group], metrics: Sequence[str]) -> list[Summary]:
    """A summary for each metric and group. With no metric, each job has its default."""
    chosen: list[str | None] = [*dict.fromkeys(metrics)]
    summaries = [summary for metric in chosen or [None] for summary in _on_metric(groups, metric)]
    # No status tells what went wrong with files made elsewhere, so a table of dashes would be no answer.
    if any(group.files for group in groups) and not any(s.overall.scores for s in summaries):
        for summary in summaries:
            for seed in summary.results:
                raise InputError(f"{summary.missing[seed].removesuffix('.')}.")
    return summaries


def _on_metric(groups: Sequence[Group], metric: str | None) -> list[Summary]:
    if metric and any(group.results for group in groups):
        jobs = {group.job for group in groups if group.has(metric)}
        if not jobs:
            place = f" in {groups[0].job}" if groups[0].files else ""
            raise InputError(f'no result{place} has "{metric}". {_advice(metric, groups)}')
        # A job with no result yet may well have the metric, and its seeds are missing.
        others = {group.job for group in groups if group.results} - jobs
        groups = [group for group in groups if group.job not in others]
    # One metric for a job, so that a group with no result yet still has its row in the job's table.
    chosen = {
        job: metric or _default_metric([group for group in groups if group.job == job])
        for job in dict.fromkeys(group.job for group in groups)
    }
    return [_summary(group, metric or _own_metric(group, chosen[group.job])) for group in groups]


def require_complete(summaries: Sequence[Summary]) -> None:
    missing = {(s.job, s.group, seed) for s in summaries for seed in s.missing}
    warned = {(s.job, s.group) for s in summaries if s.warnings}
    if not summaries:
        raise Error("--strict: no run matches.")
    if missing:
        expected = {(s.job, s.group, seed) for s in summaries for seed in (*s.overall.scores, *s.missing)}
        raise Error(
            f"--strict: {len(missing)} of {len(expected)} seeds are missing; "
            f"groups with warnings: {len(warned)}."
        )
    if warned:
        raise Error(f"--strict: no seed is missing, but there are warnings for {len(warned)} of the groups.")


def _advice(metric: str, groups: Sequence[Group]) -> str:
    names = list(dict.fromkeys(name for group in groups for name in group.names()))
    if not names:
        return 'A result must hold a number, like {"success": 0.62}.'
    endings = [name for name in names if name.endswith(f".{metric}")]
    overall = [name for name in endings if name.startswith("_")] or endings
    return f"Write it in full: {', '.join(overall[:6])}." if endings else suggest(metric, set(names[:200]))


def _default_metric(groups: Sequence[Group]) -> str:
    declared = [metric for group in groups for metric in group.declared]
    for metric in declared or _USUAL:
        if any(group.has(metric) for group in groups):
            return metric
    names = [n for g in groups for n in g.names(plain=True)] or [n for g in groups for n in g.names()]
    names = list(dict.fromkeys(names))
    if declared or len(names) < 2:
        return (declared or names or [_NO_METRIC])[0]
    ways = "--metric" if any(group.files for group in groups) else "--metric, or set `metric`"
    raise InputError(f"{groups[0].job} has several metrics. Choose with {ways}: {', '.join(names[:20])}.")


def _own_metric(group: Group, usual: str) -> str:
    """Runs of an earlier definition may have declared another metric."""
    return next((metric for metric in (usual, *group.declared) if group.has(metric)), usual)


def _summary(group: Group, metric: str) -> Summary:
    scores, missing = {}, dict(group.missing)
    tasks: dict[str, dict[Seed, Score]] = {}
    advice = "" if group.has(metric) else f". {_advice(metric, [group])}"
    for seed, result in group.results.items():
        try:
            scores[seed] = read_score(result.data, metric)
        except Unreadable as error:
            missing[seed] = (f"{group.files[seed]}: " if group.files else "") + f"{error}{advice}"
            continue
        for task, score in task_scores(result.data, metric).items():
            tasks.setdefault(task, {})[seed] = score

    def series(values: Mapping[Seed, Score], before: Series | None = None) -> Series:
        return Series(values, estimate(list(values.values()), is_rate(metric)), before)

    def with_before(values: Mapping[Seed, Score], task: str | None = None) -> Series:
        found = {seed: score for seed in values if (score := _before(group.results[seed], metric, task))}
        return series(values, series(found) if found and len(found) == len(values) else None)

    return Summary(
        job=group.job,
        group=group.name,
        params=group.params,
        metric=metric,
        overall=with_before(scores),
        tasks={task: with_before(values, task) for task, values in tasks.items()},
        missing=dict(sorted(missing.items(), key=lambda item: item[0] or 0)),
        warnings=[
            *group.warnings,
            *_own_warnings(group, scores),
            *_mixtures(group, scores, tasks),
            *_scales(metric, scores),
        ],
        results=group.results,
    )


def _before(result: Result, metric: str, task: str | None) -> Score | None:
    earlier = result.data.get("_before")
    if not isinstance(earlier, dict):
        return None
    try:
        return task_scores(earlier, metric).get(task) if task else read_score(earlier, metric)
    except Unreadable:
        return None


def _own_warnings(group: Group, scores: Mapping[Seed, Score]) -> Iterator[str]:
    seeds: dict[str, list[Seed]] = {}
    for seed in scores:
        for text in dict.fromkeys(group.results[seed].warnings):
            seeds.setdefault(text, []).append(seed)
    for text, warned in seeds.items():
        where = "" if warned == [None] else f" in {describe_seeds(warned)}"
        yield f"warns{where}: {printable(text).removesuffix('.')}"


def _mixtures(
    group: Group, scores: Mapping[Seed, Score], tasks: Mapping[str, Mapping[Seed, Score]]
) -> Iterator[str]:
    kinds: dict[str, dict[str, list[Seed]]] = {}
    has_logs = any(score.step is not None for score in scores.values())
    for seed, score in scores.items():
        data, traits = group.results[seed].data, dict(group.results[seed].traits)
        if has_logs:  # A log that stopped after one line reads as a plain result.
            steps = [score.step, *(value for name, value in data.items() if name.lower() in STEPS)]
            traits["last steps"] = next(
                (f"{to_number(step):.12g}" for step in steps if is_number(step)), None
            )
        if tasks:
            traits["sets of tasks"] = ", ".join(task for task in tasks if seed in tasks[task])
        traits |= group.results[seed].back_ends
        for trait, value in traits.items():
            if value:
                kinds.setdefault(trait, {}).setdefault(str(value), []).append(seed)
    for trait, values in kinds.items():
        if len(values) > 1:
            yield f"mixes {trait}: " + "; ".join(
                f"seeds {format_seeds(s)} have {v}" for v, s in values.items()
            )


def _scales(metric: str, scores: Mapping[Seed, Score]) -> Iterator[str]:
    small = {seed: score.value for seed, score in scores.items() if 0 < score.value <= 1}
    large = {seed: score.value for seed, score in scores.items() if 1 < score.value <= 100}
    if small and large and min(large.values()) > (5 if is_rate(metric) else 30) * max(small.values()):
        yield (
            f"may mix fractions and percentages: {metric} is at most 1 in seeds {format_seeds(small)}, "
            f"and up to {max(large.values()):g} in seeds {format_seeds(large)}"
        )
