"""One score from many rows: the mean of episodes, or the end of a log."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from .statistics import Score
from .values import is_number, is_truth, to_number

STEPS = ("step", "global_step", "_step", "timestep", "timesteps", "iteration", "iter", "epoch")
EPISODES = ("episode", "episode_id", "episode_index", "rollout", "trial", "start_seed")
TASKS = ("task", "env_id", "env")
Row = Mapping[str, Any]


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def as_columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    flat = [flatten(row) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name) for row in flat] for name in names}


def flatten(row: Row, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def column(holder: Row, names: Sequence[str], length: int) -> list[Any] | None:
    """The first of these columns, in any letter case, that runs beside one of this length."""
    lists = {key.lower(): v for key, v in holder.items() if isinstance(v, list) and len(v) == length}
    return next((lists[name] for name in names if name in lists), None)


def by_task(holder: Row, key: str) -> dict[str, dict[str, list[Any]]]:
    length = len(holder[key])
    places: dict[str, list[int]] = {}
    for place, task in enumerate(column(holder, TASKS, length) or []):
        if task is not None:
            places.setdefault(str(task), []).append(place)
    lists = {name: v for name, v in holder.items() if isinstance(v, list) and len(v) == length}
    return {task: {name: [v[i] for i in own] for name, v in lists.items()} for task, own in places.items()}


def reduce_rows(holder: Row, key: str, how: str | None, metric: str) -> Score:
    """Raises ValueError as `to_number` does. `how` is "mean", "last", or None to tell from the rows."""
    values = holder[key]
    given = [value for value in values if value is not None]
    if not given:
        raise ValueError("is empty")
    if how == "last":
        return Score(to_number(given[-1]))
    if how == "mean":
        return _mean(values)
    is_episodes = bool(column(holder, EPISODES, len(values))) or "episodes" in metric.lower()
    steps = column(holder, STEPS, len(values))
    step, last = _last_step(values, steps) if steps else (None, [])
    # Beside each episode, a step is more likely its length than a place in training.
    if last and (len(last) > 1 or not all(map(is_truth, given))):
        score = _mean(last)
        return Score(score.value, score.counts, step)
    numbers = {to_number(value) for value in given}
    if is_episodes or len(values) == 1 or numbers <= {0, 1} or column(holder, TASKS, len(values)):
        return _mean(values)
    raise ValueError(
        f"has {len(values)} values. Ask for {metric}:mean if they are episodes, or {metric}:last for a log"
    )


def _last_step(values: Sequence[Any], steps: Sequence[Any]) -> tuple[float | None, list[Any]]:
    """The values at the latest step, where the rows run through their steps one way or the other."""
    pairs = [(step, value) for step, value in zip(steps, values, strict=True) if value is not None]
    if not all(is_number(step) for step, _ in pairs):
        return None, []
    order = [to_number(step) for step, _ in pairs]
    if order not in (sorted(order), sorted(order, reverse=True)):
        return None, []
    latest = max(order)
    return latest, [value for step, (_, value) in zip(order, pairs, strict=True) if step == latest]


def _mean(values: Sequence[Any]) -> Score:
    numbers = []
    for place, value in enumerate(values, 1):
        try:
            numbers.append(to_number(value))
        except ValueError as error:
            raise ValueError(f"in row {place} {error}" if len(values) > 1 else str(error)) from None
    is_outcomes = len(numbers) > 1 and set(numbers) <= {0, 1}
    return Score(statistics.fmean(numbers), (int(sum(numbers)), len(numbers)) if is_outcomes else None)
