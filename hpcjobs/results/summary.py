"""One summary for each group, which accounts for every seed that was ever asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..config.units import describe_seeds
from ..errors import Error, InputError, suggest
from ..records.layout import format_seeds
from ..records.metrics import Unreadable
from ..records.rows import EPISODES, STEPS, TOTAL_NAME, Score, base_name
from ..records.values import printable
from .groups import Group, Result, Seed
from .labels import lookalikes
from .metrics import Scores, own_warnings, read_scores
from .statistics import Estimate, estimate
from .unlike import odd_seeds, refuse_mixtures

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
    source: Group = field(repr=False)

    @property
    def results(self) -> Mapping[Seed, Result]:
        return self.source.results

    @property
    def failed(self) -> list[Seed]:
        """The missing seeds that will not come, as against those that are pending or were cancelled."""
        return [seed for seed in self.missing if seed not in self.source.waiting]

    @property
    def notes(self) -> list[str]:
        """Which rows counted, where that is not plain."""
        windows = [score.window for score in self.overall.scores.values() if score.window]
        if all(counted == total for counted, total in windows):
            return []
        counted, total = (" to ".join(map(str, sorted({min(c), max(c)}))) for c in zip(*windows, strict=True))
        return [f"the last {counted} of {total} training episodes count. For all, ask for {self.metric}:mean"]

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
    return [summary_of(group, metric or _own_metric(group, chosen[group.job])) for group in groups]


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
    names = [name for name in names if base_name(name) not in STEPS + EPISODES] or names
    if declared or len(names) < 2:
        return (declared or names or [_NO_METRIC])[0]
    ways = "--metric" if any(group.files for group in groups) else "--metric, or set `metric`"
    raise InputError(f"{groups[0].job} has several metrics. Choose with {ways}: {', '.join(names[:20])}.")


def _own_metric(group: Group, usual: str) -> str:
    """Runs of an earlier definition may have declared another metric."""
    return next((metric for metric in (usual, *group.declared) if group.has(metric)), usual)


def summary_of(group: Group, metric: str, until: Mapping[Seed, Mapping[str, float]] | None = None) -> Summary:
    """`until` has the step at which each seed's log is to be read, for each task."""
    scores, missing = _read(group, metric, (), {})
    # What is a task in one seed is no summary in another, even if it happens to equal one.
    known = {task for own in scores.values() for task in own.tasks if TOTAL_NAME.fullmatch(task)}
    if known:
        scores, missing = _read(group, metric, known, {})
    odd = odd_seeds(group, metric, scores)
    if until:
        scores = _read(group, metric, known, until)[0]
    scores = {seed: own for seed, own in scores.items() if seed not in odd and seed not in missing}
    refuse_mixtures(group, metric, scores)
    before = {seed: found for seed in scores if (found := _before(group.results[seed], metric))}
    tasks = dict.fromkeys(task for own in scores.values() for task in own.tasks)
    missing = {s: f"{group.files[s]}: {why}" if group.files else why for s, why in (missing | odd).items()}
    return Summary(
        job=group.job,
        group=group.name,
        params=group.params,
        metric=metric,
        overall=_series(metric, None, scores, before),
        tasks={task: _series(metric, task, scores, before) for task in tasks},
        missing=dict(sorted({**group.missing, **missing}.items(), key=lambda item: item[0] or 0)),
        warnings=[
            *group.warnings,
            *_own_warnings(group, scores),
            *_mixtures(group, scores),
            *(
                f"has tasks that are spelt almost alike: {', '.join(map(printable, t))}"
                for t in lookalikes(tasks)
            ),
        ],
        source=group,
    )


def _read(
    group: Group, metric: str, known_tasks: Collection[str], until: Mapping[Seed, Mapping[str, float]]
) -> tuple[dict[Seed, Scores], dict[Seed, str]]:
    scores, missing = {}, {}
    advice = "" if group.has(metric) else f". {_advice(metric, [group])}"
    for seed, result in group.results.items():
        try:
            scores[seed] = read_scores(result.data, metric, known_tasks, until.get(seed))
        except Unreadable as error:
            missing[seed] = f"{error}{advice}"
    return scores, missing


def _series(
    metric: str, task: str | None, scores: Mapping[Seed, Scores], before: Mapping[Seed, Scores]
) -> Series:
    now, earlier = (
        {seed: score for seed, own in side.items() if (score := own.tasks.get(task) if task else own.overall)}
        for side in (scores, before)
    )
    if not earlier or len(earlier) < len(now):
        return Series(now, estimate([*now.values()], metric))
    for seed, score in earlier.items():  # It was scored on the same starts, which it does not list again.
        if score.episodes and (later := now[seed].episodes) and later.played == score.episodes.played:
            earlier[seed] = score._replace(episodes=score.episodes._replace(starts=later.starts))
    return Series(
        now, estimate([*now.values()], metric), Series(earlier, estimate([*earlier.values()], metric))
    )


def _before(result: Result, metric: str) -> Scores | None:
    earlier = result.data.get("_before")
    try:
        return read_scores(earlier, metric) if isinstance(earlier, dict) else None
    except Unreadable:
        return None


def _own_warnings(group: Group, scores: Collection[Seed]) -> Iterator[str]:
    seeds: dict[str, list[Seed]] = {}
    for seed in scores:
        for text in dict.fromkeys(own_warnings(group.results[seed].data)):
            seeds.setdefault(text, []).append(seed)
    for text, warned in seeds.items():
        where = "" if warned == [None] else f" in {describe_seeds(warned)}"
        yield f"warns{where}: {printable(text).removesuffix('.')}"


def _mixtures(group: Group, seeds: Collection[Seed]) -> Iterator[str]:
    kinds: dict[str, dict[str, list[Seed]]] = {}
    for seed in seeds:
        traits = {**group.results[seed].traits, **group.results[seed].back_ends}
        for trait, value in traits.items():
            if value:
                kinds.setdefault(trait, {}).setdefault(str(value), []).append(seed)
    for trait, values in kinds.items():
        if len(values) > 1:
            yield f"mixes {trait}: " + "; ".join(
                f"seeds {format_seeds(s)} have {v}" for v, s in values.items()
            )
