"""Find a metric in one result."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .statistics import Score

_RATE_NAME = re.compile(r"success|pass(@|_at_)?\d|accuracy|(^|_)acc($|_)", re.IGNORECASE)
_LARGEST = 1e150  # Squares of anything larger overflow.


class Unreadable(Exception):
    """Why a seed has no value."""


def read_result(path: Path) -> Mapping[str, Any]:
    try:
        result = json.loads(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid JSON: {error}") from None
    return result if isinstance(result, dict) else {"value": result}


def metric_names(result: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in result.items():
        if isinstance(value, dict):
            yield from metric_names(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key


def locate(result: Mapping[str, Any], metric: str) -> tuple[Mapping[str, Any], str] | None:
    """The mapping that holds a dotted metric, and its key there. Keys may have dots of their own."""
    if metric in result:
        return result, metric
    for key, value in result.items():
        if isinstance(value, dict) and metric.startswith(f"{key}."):
            found = locate(value, metric[len(key) + 1 :])
            if found:
                return found
    return None


def is_rate(metric: str) -> bool:
    return bool(_RATE_NAME.search(metric.rpartition(".")[2]))


def read_score(result: Mapping[str, Any], metric: str) -> Score:
    found = locate(result, metric)
    if not found:
        raise Unreadable(f"its result has no {metric}")
    holder, key = found
    value = holder[key]
    if not isinstance(value, int | float) or not abs(value) < _LARGEST:
        raise Unreadable(f"its {metric} is {json.dumps(value)[:40]}, not a finite number")
    return Score(float(value), _counts(holder, float(value)) if is_rate(key) else None)


def _counts(holder: Mapping[str, Any], rate: float) -> tuple[int, int] | None:
    episodes = holder.get("episodes")
    if type(episodes) is not int or episodes < 1 or not 0 <= rate <= 1:
        return None
    successes = round(rate * episodes)
    return (successes, episodes) if math.isclose(successes / episodes, rate, abs_tol=5e-4) else None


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
