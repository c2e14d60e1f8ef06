"""One summary for each group, which accounts for every seed that was ever asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.project import Config
from ..config.units import format_seeds
from ..errors import InputError, suggest
from ..status.state import RunState
from .metrics import Unreadable, is_rate, locate, metric_names, read_result, read_score, task_metrics
from .statistics import Estimate, Score, estimate

Seed = int | None


@dataclass(frozen=True)
class Series:
    """One metric over seeds."""

    scores: Mapping[Seed, Score]
    estimate: Estimate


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

    @property
    def expected(self) -> int:
        return len(self.overall.scores) + len(self.missing)


@dataclass(frozen=True)
class _Group:
    states: Sequence[RunState]
    results: Mapping[Seed, Mapping[str, Any]]
    missing: Mapping[Seed, str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.results.values() for name in metric_names(result)))

    def has(self, metric: str) -> bool:
        return any(locate(result, metric) for result in self.results.values())


def summarise(config: Config, states: Sequence[RunState], metric: str | None) -> list[Summary]:
    grouped: dict[tuple[str, str], list[RunState]] = {}
    for state in states:
        if state.record.files.spec.result or state.record.result_file.exists():
            grouped.setdefault((state.record.run.job, state.record.run.group), []).append(state)
    if states and not grouped:
        job = states[-1].record.run.job
        raise InputError(
            f"{job} has no `result` to collect. Name its JSON file in hpcjobs.yaml, and submit with --force."
        )
    groups = [_read(members) for members in grouped.values()]
    if metric and any(group.results for group in groups):
        jobs = {group.states[0].record.run.job for group in groups if group.has(metric)}
        if not jobs:
            raise InputError(
                f'no result has "{metric}". {_advice(metric, [n for g in groups for n in g.names])}'
            )
        groups = [group for group in groups if group.states[0].record.run.job in jobs]
    return [_summary(group, metric or _default_metric(config, group)) for group in groups]


def _advice(metric: str, names: Sequence[str]) -> str:
    endings = [name for name in dict.fromkeys(names) if name.endswith(f".{metric}")]
    overall = [name for name in endings if name.startswith("_")] or endings
    return f"Write it in full: {', '.join(overall[:6])}." if endings else suggest(metric, set(names[:200]))


def _read(states: Sequence[RunState]) -> _Group:
    results, missing = {}, {}
    for state in states:
        seed = state.record.run.seed
        if state.state != "done":
            cause = f" ({state.cause})" if state.cause not in (None, state.state) else ""
            missing[seed] = state.state + cause + (f": {state.detail}" if state.detail else "")
            continue
        try:
            results[seed] = read_result(state.record.result_file)
        except Unreadable as error:
            missing[seed] = str(error)
    return _Group(states, results, missing)


def _default_metric(config: Config, group: _Group) -> str:
    spec = group.states[0].record.files.spec
    declared = [
        m for m in (config.jobs[spec.job].metric if spec.job in config.jobs else None, spec.metric) if m
    ]
    names = group.names
    for metric in [*declared, *(() if declared else ("_held_out.pass1", "success", "success_rate"))]:
        if group.has(metric):
            return metric
    if declared or len(names) < 2:
        return (declared or names or ["none"])[0]
    raise InputError(
        f"{spec.job} has several metrics. Choose with --metric, or set `metric`: {', '.join(names[:20])}."
    )


def _summary(group: _Group, metric: str) -> Summary:
    spec = group.states[0].record.files.spec
    scores, missing = {}, dict(group.missing)
    tasks: dict[str, dict[Seed, Score]] = {}
    for seed, result in group.results.items():
        try:
            scores[seed] = read_score(result, metric)
        except Unreadable as error:
            missing[seed] = (
                f"{error}. {_advice(metric, group.names)}" if not group.has(metric) else str(error)
            )
            continue
        for task, name in task_metrics(result, metric).items():
            with contextlib.suppress(Unreadable):
                tasks.setdefault(task, {})[seed] = read_score(result, name)

    def series(values: Mapping[Seed, Score]) -> Series:
        return Series(values, estimate(list(values.values()), is_rate(metric)))

    return Summary(
        job=spec.job,
        group=spec.group,
        params=spec.params,
        metric=metric,
        overall=series(scores),
        tasks={task: series(values) for task, values in tasks.items()},
        missing=dict(sorted(missing.items(), key=lambda item: item[0] or 0)),
        warnings=list(_mixtures(group, scores)),
    )


def _mixtures(group: _Group, scores: Mapping[Seed, Score]) -> Iterator[str]:
    kinds: dict[str, dict[str, list[Seed]]] = {}
    for state in (state for state in group.states if state.record.run.seed in scores):
        seed, made = state.record.run.seed, state.record.provenance()
        meta = group.results[seed].get("_meta")
        traits = {"code versions": made.get("code"), "images": made.get("image_stamp")}
        if isinstance(meta, dict):
            traits |= {
                f"values of {key}": meta.get(key) for key in ("device", "sim_backend", "render_backend")
            }
        for trait, value in traits.items():
            if value:
                kinds.setdefault(trait, {}).setdefault(str(value), []).append(seed)
    for trait, values in kinds.items():
        if len(values) > 1:
            yield f"mixes {trait}: " + "; ".join(
                f"seeds {format_seeds(s)} have {v}" for v, s in values.items()
            )
