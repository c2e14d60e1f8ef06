"""Find a metric in one result."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from .labels import spelling_in
from .rows import Rows, as_columns, is_rows, without_summaries
from .statistics import Score
from .values import is_number, is_truth, to_number

_RATE_NAME = re.compile(r"success|pass(@|_at_)?\d|accuracy|(?<![a-z])acc(?![a-z])", re.IGNORECASE)
_AMOUNT_NAME = re.compile(r"successes|(?<![a-z])(n|num|count|steps?|time)(?![a-z])", re.IGNORECASE)


class Unreadable(Exception):
    """Why a seed has no value."""


def read_result(path: Path | str) -> Mapping[str, Any]:
    try:
        with open(path, "rb", buffering=0) as stream:
            result = json.loads(stream.readall())
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid JSON: {error}") from None
    return as_result(result)


def as_result(data: Any) -> Mapping[str, Any]:
    if is_rows(data):
        return as_columns(without_summaries(data))
    return data if isinstance(data, dict) else {"value": data}


def metric_names(result: Mapping[str, Any], prefix: str = "", plain: bool = False) -> Iterator[str]:
    """`plain` leaves out lists, and numbers written as text."""
    for key, value in result.items():
        if isinstance(value, dict):
            yield from metric_names(value, f"{prefix}{key}.", plain)
        elif isinstance(value, int | float):
            yield prefix + key
        elif plain or key == "_episodes":
            continue
        elif is_rows(value):
            yield from metric_names(as_columns(value), f"{prefix}{key}.")
        elif any(map(is_number, value if isinstance(value, list) else [value])):
            yield prefix + key


def locate(result: Mapping[str, Any], metric: str) -> tuple[Mapping[str, Any], str] | None:
    """The mapping that holds a dotted metric, and its key there. Keys may have dots of their own."""
    if metric in result:
        return result, metric
    for key, value in result.items():
        if metric.startswith(f"{key}.") and (isinstance(value, dict) or is_rows(value)):
            found = locate(as_result(value), metric[len(key) + 1 :])
            if found:
                return found
    spelling = spelling_in(result, metric)
    return None if spelling is None else (result, spelling)


def resolve(result: Mapping[str, Any], metric: str) -> tuple[Mapping[str, Any], str, str | None] | None:
    """As `locate`, and how a list becomes one number, where the name ends in `:mean` or `:last`."""
    if found := locate(result, metric):
        return *found, None
    name, _, how = metric.rpartition(":")
    found = locate(result, name) if how in ("mean", "last") else None
    return (*found, how) if found else None


@cache
def is_rate(metric: str) -> bool:
    name = metric.rpartition(".")[2]
    return bool(_RATE_NAME.search(name)) and not _AMOUNT_NAME.search(name)


def read_score(result: Mapping[str, Any], metric: str) -> Score:
    found = resolve(result, metric)
    if not found:
        raise Unreadable(f"its result has no {metric}")
    return _score(*found, metric)


def _score(holder: Mapping[str, Any], key: str, how: str | None, metric: str) -> Score:
    try:
        if isinstance(holder[key], list):
            return Rows(holder, key).score(how, metric)
        value = to_number(holder[key])
    except ValueError as error:
        raise Unreadable(f"its {metric} {error}") from None
    return Score(value, _counts(holder, value) if is_rate(key) else None)


def _counts(holder: Mapping[str, Any], rate: float) -> tuple[int, int] | None:
    key = spelling_in(holder, "episodes")
    if key is None:
        return None
    written = holder[key]
    episodes = int(to_number(written)) if is_number(written) and not is_truth(written) else 0
    if episodes < 1 or not 0 <= rate <= 1:
        return None
    successes = round(rate * episodes)
    return (successes, episodes) if math.isclose(successes / episodes, rate, abs_tol=5e-4) else None


def task_scores(result: Mapping[str, Any], metric: str) -> dict[str, Score]:
    """From each task's own section, or from rows that name their task."""
    if metric[:1] != "_" and type(result.get(metric)) in (int, float):
        return {}
    places = {task: resolve(result, name) for task, name in task_metrics(result, metric).items()}
    found = resolve(result, metric)
    if found and isinstance(found[0][found[1]], list):
        holder, key, how = found
        places = {task: (rows, key, how) for task, rows in Rows(holder, key).by_task().items()}
    scores = {}
    for task, place in places.items():
        with contextlib.suppress(Unreadable):
            if place:
                scores[task] = _score(*place, metric)
    return scores


def task_metrics(result: Mapping[str, Any], metric: str) -> dict[str, str]:
    """Each task's name for an overall metric. Tasks are the top-level keys that do not start with `_`."""
    section, _, key = metric.partition(".")
    if not section.startswith("_") or not key:
        return {}
    tasks = {
        name: value for name, value in result.items() if isinstance(value, dict) and not name.startswith("_")
    }
    nested = {name: f"{name}.{metric}" for name, value in tasks.items() if locate(value, metric)}
    if nested or section == "_in_dist":  # A task's own figures are not in-distribution ones.
        return nested
    return {name: f"{name}.{key}" for name, value in tasks.items() if locate(value, key)}
