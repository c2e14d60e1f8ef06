"""Read one metric from one result. Gates, `collect`, `compare` and `report` all do it here."""

import json
import math
import os
from pathlib import Path
from typing import Any, Collection, Mapping, NamedTuple, Optional, Sequence, Union

from .columns import Scalars, as_columns, is_rows, without_totals
from .metric_names import RowChoice, is_rate, row_choice, split_metric
from .rows import Episodes, Rows, Score
from .tables import Unreadable, parse_files
from .trainer_formats import in_rows
from .value_text import find_name
from .values import is_boolean, is_number, to_number

MEMORY_PER_BYTE = 10  # What parsed JSON may take.
MEMORY_PER_TABLE_BYTE = 50
COUNTS = ("episodes", "n_episodes", "num_episodes")


class MetricLocation(NamedTuple):
    """The mapping that holds a metric, its key there, and the rows that its suffixes ask for."""

    holder: Mapping[str, Any]
    key: str
    choice: RowChoice = RowChoice()

    def rows(self, known_tasks: Collection[str] = ()) -> Optional[Rows]:
        """The metric as rows, or None if it is a single value."""
        has_rows = isinstance(self.holder[self.key], (list, Scalars))
        return Rows(self.holder, self.key, self.choice, known_tasks) if has_rows else None


def read_result(path: Union[Path, str], memory_mb: int = 0) -> Mapping[str, Any]:
    """`memory_mb` is a job's limit, if there is one. Slurm kills what goes beyond it, with no MemoryError."""
    try:
        with open(path, "rb", buffering=0) as stream:
            if memory_mb:
                _check_memory(path, os.fstat(stream.fileno()).st_size * MEMORY_PER_BYTE, memory_mb)
            result = json.loads(stream.readall())
    except MemoryError:
        raise Unreadable(f"{path} is too large for the memory here. Keep the bulk in another file") from None
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{path} is not valid JSON: {error}") from None
    return as_result(in_rows(result))


def read_tables(paths: Sequence[Path], memory_mb: int) -> Mapping[str, Any]:
    """Like `read_result`, for a run's files of JSON Lines or CSV. It is how a gate reads them."""
    _check_memory(paths[0], sum(path.stat().st_size for path in paths) * MEMORY_PER_TABLE_BYTE, memory_mb)
    return as_result(parse_files(paths).data)


def _check_memory(path: Union[Path, str], needed: int, memory_mb: int) -> None:
    if 0 < memory_mb < needed >> 20:
        raise Unreadable(f"{path} is too large for this job's memory. Give it `mem: {needed >> 20}M`")


def as_result(data: Any) -> Mapping[str, Any]:
    """Any JSON value as a mapping. A list of rows becomes columns, and a bare value gets the key "value"."""
    if is_rows(data):
        return as_columns(without_totals(data))
    return data if isinstance(data, dict) else {"value": data}


def locate(result: Mapping[str, Any], name: str) -> Optional[MetricLocation]:
    """Find a dotted name in nested mappings, whose keys may have dots of their own."""
    if name in result:
        return MetricLocation(result, name)
    for key, value in result.items():
        if name.startswith(f"{key}.") and (isinstance(value, dict) or is_rows(value)):
            found = locate(as_result(value), name[len(key) + 1 :])
            if found:
                return found
    spelling = find_name(result, name)
    return None if spelling is None else MetricLocation(result, spelling)


def find_metric(result: Mapping[str, Any], metric: str) -> Optional[MetricLocation]:
    """Like `locate`, for a name that may have suffixes. A key that really ends in one takes precedence."""
    found, (key, suffixes) = locate(result, metric), split_metric(metric)
    if found or not suffixes:
        return found
    found = locate(result, key)
    return found._replace(choice=row_choice(metric)) if found else None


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
    holder, key, choice = found
    try:
        rows = found.rows(known_tasks)
        if rows:
            return rows.score(metric, until)
        if choice.kind not in (None, "mean", "last") or choice.window > 1:
            raise ValueError(f"is a single value, with no steps to choose from. Ask for {key}")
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
