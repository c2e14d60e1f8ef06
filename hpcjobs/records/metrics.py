"""Read one metric from one result. Gates, `collect`, `compare` and `report` all do it here."""

import functools
import json
import math
import os
import re
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Optional, Tuple, Union

from .rows import Episodes, Rows, Score, as_columns, is_rows, without_totals
from .values import find_name, is_boolean, is_number, to_number

MEMORY_PER_BYTE = 10  # What parsed JSON may take.
SUFFIXES = ("mean", "last", "final", "percent")
COUNTS = ("episodes", "n_episodes", "num_episodes")
_RATE_NAME = re.compile(
    r"success|pass(@|_at_)?\d|accuracy|(?<![a-z])acc(?![a-z])"
    r"|(win|solve|completion|collision|crash|fail|failure|error|violation)[_ -]?rate",
    re.IGNORECASE,
)
_AMOUNT_NAME = re.compile(r"successes|(?<![a-z])(n|num|count|steps?|time|loss)(?![a-z])", re.IGNORECASE)


class Unreadable(Exception):
    """A seed has no value. The message says why."""


class MetricLocation(NamedTuple):
    """The mapping that holds a metric, its key there, and "mean" or "last" if its suffix asks for that."""

    holder: Mapping[str, Any]
    key: str
    reduction: Optional[str]

    def rows(self, known_tasks: Collection[str] = ()) -> Optional[Rows]:
        """The metric as rows, or None if it is a single value."""
        return Rows(self.holder, self.key, known_tasks) if isinstance(self.holder[self.key], list) else None


def read_result(path: Union[Path, str], memory_mb: int = 0) -> Mapping[str, Any]:
    """`memory_mb` is a job's limit, if there is one. Slurm kills what goes beyond it, with no MemoryError."""
    try:
        with open(path, "rb", buffering=0) as stream:
            needed_mb = os.fstat(stream.fileno()).st_size * MEMORY_PER_BYTE >> 20 if memory_mb else 0
            if needed_mb > memory_mb:
                raise Unreadable(f"{path} is too large for this job's memory. Give it `mem: {needed_mb}M`")
            result = json.loads(stream.readall())
    except MemoryError:
        raise Unreadable(f"{path} is too large for the memory here. Keep the bulk in another file") from None
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid JSON: {error}") from None
    return as_result(result)


def as_result(data: Any) -> Mapping[str, Any]:
    """Any JSON value as a mapping. A list of rows becomes columns, and a bare value gets the key "value"."""
    if is_rows(data):
        return as_columns(without_totals(data))
    return data if isinstance(data, dict) else {"value": data}


@functools.lru_cache(None)
def split_metric(metric: str) -> Tuple[str, Tuple[str, ...]]:
    """Split "return:mean" into its key and its suffixes."""
    name, _, suffix = metric.rpartition(":")
    if not name or suffix not in SUFFIXES:
        return metric, ()
    key, earlier = split_metric(name)
    return key, (*earlier, suffix)


def locate(result: Mapping[str, Any], name: str) -> Optional[MetricLocation]:
    """Find a dotted name in nested mappings, whose keys may have dots of their own."""
    if name in result:
        return MetricLocation(result, name, None)
    for key, value in result.items():
        if name.startswith(f"{key}.") and (isinstance(value, dict) or is_rows(value)):
            found = locate(as_result(value), name[len(key) + 1 :])
            if found:
                return found
    spelling = find_name(result, name)
    return None if spelling is None else MetricLocation(result, spelling, None)


def find_metric(result: Mapping[str, Any], metric: str) -> Optional[MetricLocation]:
    """Like `locate`, for a name that may have suffixes. A key that really ends in one takes precedence."""
    found, (key, suffixes) = locate(result, metric), split_metric(metric)
    if found or not suffixes:
        return found
    found = locate(result, key)
    reduction = next((name for name in ("mean", "last") if name in suffixes), None)
    return found._replace(reduction=reduction) if found else None


@functools.lru_cache(None)
def is_rate(metric: str) -> bool:
    """Whether the name is that of a share of episodes, such as success_rate, and not of a count."""
    name = metric.rpartition(".")[2]
    return bool(_RATE_NAME.search(name)) and not _AMOUNT_NAME.search(name)


def read_score(
    result: Mapping[str, Any],
    metric: str,
    known_tasks: Collection[str] = (),
    until: Optional[Mapping[str, float]] = None,
) -> Score:
    """The metric's value in a result. See `Rows` for `known_tasks` and `until`. Raises Unreadable."""
    found = find_metric(result, metric)
    if not found:
        raise Unreadable(f"its result has no {metric}")
    holder, key, reduction = found
    try:
        rows = found.rows(known_tasks)
        if rows:
            return rows.score(reduction, metric, until)
        value = to_number(holder[key])
    except ValueError as error:
        raise Unreadable(f"its {metric} {error}") from None
    count = next((holder[name] for name in holder if name.lower() in COUNTS), None) if is_rate(key) else None
    step = to_number(holder["_step"]) if "_step" in holder and is_number(holder["_step"]) else None
    return Score(value, counted_episodes(count, value), step)


def counted_episodes(count: object, rate: float) -> Optional[Episodes]:
    """The episodes that a count beside a rate stands for, or None if that count cannot give the rate."""
    episodes = int(to_number(count)) if count and is_number(count) and not is_boolean(count) else 0
    if episodes < 1 or not 0 <= rate <= 1:
        return None
    is_possible = math.isclose(round(rate * episodes) / episodes, rate, abs_tol=5e-4)
    return Episodes(episodes, episodes) if is_possible else None
