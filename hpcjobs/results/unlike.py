"""Seeds whose scores must not be averaged with the others'."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ..errors import InputError
from ..records.advice import shell_word
from ..records.metrics import split_metric
from ..records.rows import STEPS, Score, base_name
from ..records.values import is_number, printable, to_number
from .groups import Group, Seed
from .kinds import is_fraction, is_percent
from .labels import format_label
from .metrics import Scores

LEAST_STEPS = 0.9


def odd_seeds(group: Group, metric: str, scores: Mapping[Seed, Scores]) -> dict[Seed, str]:
    """Why each is left out."""
    odd = dict(_unfinished(group))
    odd |= _other_tasks({seed: own for seed, own in scores.items() if seed not in odd})
    overall = {seed: own.overall for seed, own in scores.items() if seed not in odd}
    series = {"": dict(_with_steps(group, overall))}
    for seed in overall:
        for task, score in scores[seed].tasks.items():
            series.setdefault(f" on {printable(task)}", {})[seed] = score
    may_be_unfinished = group.files and "final" not in split_metric(metric)[1]
    for place, own in series.items():
        odd = dict(_few_episodes(own, place)) | odd
        odd = dict(_short_logs(own, place, metric) if may_be_unfinished else ()) | odd
    return odd


def _unfinished(group: Group) -> Iterator[tuple[Seed, str]]:
    """As a tracker's table of runs tells it."""
    for seed, result in group.results.items() if group.files else ():
        for name in (name for name in result.data if name.lower() in ("state", "status")):
            cell = result.data[name][-1] if result.is_table else result.data[name]
            if (state := str(cell).lower()) in ("crashed", "failed", "killed", "running"):
                yield seed, f"its {name} is {state}"


def _other_tasks(scores: Mapping[Seed, Scores]) -> Iterator[tuple[Seed, str]]:
    """The standard is a seed that has every task, or else what most seeds have."""
    counts = Counter(frozenset(own.tasks) for own in scores.values())
    every = frozenset[str]().union(*counts)
    usual = every if every in counts else max(counts, key=lambda t: (counts[t], len(t)), default=every)
    for seed, own in scores.items():
        lacking, extra = (
            ", ".join(map(printable, sorted(t))) for t in (usual - {*own.tasks}, {*own.tasks} - usual)
        )
        if lacking:
            yield seed, f"it has no score on {lacking}" + (f", and has one on {extra}" if extra else "")
        elif extra:
            yield seed, f"it alone was scored on {extra}"


def _few_episodes(scores: Mapping[Seed, Score], place: str) -> Iterator[tuple[Seed, str]]:
    played = {seed: s.episodes.played for seed, s in scores.items() if s.episodes and not s.window}
    most = max(played.values(), default=0)
    for seed in (seed for seed, count in played.items() if count < most / 2):
        yield seed, f"it has {played[seed]} episodes{place}, and another seed has {most}"


def _with_steps(group: Group, scores: Mapping[Seed, Score]) -> Mapping[Seed, Score]:
    """A log that stopped after one line does not look like one."""
    if all(score.step is None for score in scores.values()):
        return scores
    found = dict(scores)
    for seed in (seed for seed, score in scores.items() if score.step is None):
        data = group.results[seed].data
        cells = [cell for name, cell in data.items() if base_name(name) in (*STEPS, "total_steps", "l")]
        steps = [cell[-1] if isinstance(cell, list) and cell else cell for cell in cells]
        found[seed] = scores[seed]._replace(step=next((to_number(s) for s in steps if is_number(s)), None))
    return found


def _short_logs(scores: Mapping[Seed, Score], place: str, metric: str) -> Iterator[tuple[Seed, str]]:
    ends = {seed: score.step for seed, score in scores.items() if score.step is not None}
    last = max(ends.values(), default=0)
    for seed in (seed for seed, step in ends.items() if step < LEAST_STEPS * last):
        yield (
            seed,
            f"its log{place} ends at step {ends[seed]:.12g}, and another seed's at {last:.12g}. "
            f"If it was meant to end there, ask for {metric}:final",
        )


def mixed_scales(metric: str, values: Sequence[float]) -> tuple[float, float] | None:
    """A rate that looks like a fraction, and one that looks like a percentage."""
    small, large = [v for v in values if 0 < v <= 1], [v for v in values if 1 < v <= 100]
    if is_fraction(metric) and not is_percent(metric) and small and large and max(large) > 5 * max(small):
        return max(small), max(large)
    return None


def scales_advice(metric: str, small: float, large: float) -> str:
    return (
        f"has {metric} as a fraction, {small:g}, and as a percentage, {large:g}. Write {large:g}% or "
        f"{large / 100:g}. If both are percentages, add --metric {shell_word(metric + ':percent')}."
    )


def refuse_mixtures(group: Group, metric: str, scores: Mapping[Seed, Scores]) -> None:
    title = f"{group.job} {format_label({name: str(value) for name, value in group.params.items()})}".strip()
    values = [score.value for own in scores.values() for score in (*own.tasks.values(), own.overall)]
    if mixed := mixed_scales(metric, values):
        raise InputError(f"{title} {scales_advice(metric, *mixed)}")
    key, suffixes = split_metric(metric)
    suspects = [name for name in group.suspects if name.casefold() != key.casefold()]
    if scores and suspects and "mean" not in suffixes:
        name = printable(suspects[0])
        raise InputError(
            f"{title} has rows that differ in {name}. "
            f"If that is a parameter, add --group-by {shell_word(name)}. "
            f"To average over it, add --metric {shell_word(metric + ':mean')}."
        )
