"""Read a run's learning curves from logs that may be huge, damaged or still being written."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...records.columns import EPISODES, MONITOR, STEPS, TASKS, Row, base_name, is_rows, step_column
from ...records.event_records import is_event_file
from ...records.metrics import as_result
from ...records.restarts import lasting_name
from ...records.result_files import in_natural_order
from ...records.tables import Unreadable
from ...records.values import LARGEST, is_number, to_number
from ..events import Restart, event_points
from ..files import LONG_LOG, naming_errors, read_files
from ..labels import shared_length
from ..logs import BadLine, in_order, log_rows

MAX_POINTS = 600
MAX_LINES = 2000  # Of one run.
_NOT_METRICS = {
    *STEPS,
    *EPISODES,
    "version",
    "seed",
    "time",
    "timestamp",
    "_timestamp",
    "_runtime",
    "wall time",
}

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    """A value that is not finite is NaN, which leaves a gap. With `is_thinned`, points are means."""

    axis: str
    points: Sequence[Point]
    is_thinned: bool = False


@dataclass(frozen=True)
class Curves:
    """One run's lines, by metric."""

    lines: Mapping[str, Line]
    notes: Sequence[str]


class _Thinner:
    """One metric's values, averaged within stretches of steps that widen as they become too many."""

    def __init__(self) -> None:
        self.width = 0.0
        # Each has the number of the start that wrote it, a count, and the sums of the steps and the values.
        self.stretches: dict[float, list[float]] = {}
        self.starts = self.since_start = 0
        self.last_step = -math.inf

    def add(self, step: float, value: float) -> None:
        if step == 0 < self.last_step:  # It may be a lone validation after training, and no new start.
            return
        if step < self.last_step:
            self.starts, self.since_start = self.starts + 1, 0
        self.last_step = step
        self.since_start += 1
        key = step // self.width if self.width else step
        stretch = self.stretches.get(key)
        # A resumed run repeats steps, and the later values count. So does a number after a NaN.
        if stretch is None or stretch[0] != self.starts or math.isnan(stretch[3]):
            self.stretches[key] = [self.starts, 1, step, value]
            if len(self.stretches) > MAX_POINTS:
                self._widen()
        elif not math.isnan(value):
            stretch[1:] = stretch[1] + 1, stretch[2] + step, stretch[3] + value

    def forget_from(self, step: float) -> None:
        self.stretches = {key: own for key, own in self.stretches.items() if own[2] / own[1] < step}

    def _widen(self) -> None:
        steps = [steps / count for _, count, steps, _ in self.stretches.values()]
        # Powers of two give every seed the same stretches, and let two of them merge exactly.
        self.width = max(
            2 * self.width, 2.0 ** math.ceil(math.log2(max((max(steps) - min(steps)) / MAX_POINTS, 1e-9)))
        )
        merged: dict[float, list[float]] = {}
        for step, stretch in zip(steps, self.stretches.values(), strict=True):
            other = merged.setdefault(step // self.width, stretch)
            if math.isnan(other[3]):
                other[:] = stretch
            elif other is not stretch and not math.isnan(stretch[3]):
                other[:] = (
                    max(other[0], stretch[0]),
                    *(a + b for a, b in zip(other[1:], stretch[1:], strict=True)),
                )
        self.stretches = merged

    def line(self, axis: str) -> Line:
        points = sorted((steps / count, total / count) for _, count, steps, total in self.stretches.values())
        if self.since_start > 1:  # What an earlier start had logged beyond this one's end is void.
            points = [point for point in points if point[0] <= self.last_step + 1e-9 * abs(self.last_step)]
        return Line(axis, points, bool(self.width))


@dataclass
class _Reader:
    """Reads one log, which may be several files."""

    prefix: str = ""
    metrics: dict[str, _Thinner] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    axis: str = ""

    def add(self, name: str, step: float, value: float) -> None:
        if not abs(value) < LARGEST:
            self.counts["values that are NaN or infinite"] += 1
            value = math.nan
        thinner = self.metrics.get(name)
        if thinner is None and len(self.metrics) >= MAX_LINES:
            self.counts[f"values left out, as there are over {MAX_LINES:,} metrics"] += 1
        else:
            (thinner or self.metrics.setdefault(name, _Thinner())).add(step, value)

    def read_events(self, paths: Sequence[Path]) -> None:
        self.axis = "step"
        for point in event_points(paths, []):
            if not isinstance(point, Restart):
                self.add(*point)
            else:
                for name in [point.name] if point.name else self.metrics:
                    self.metrics[name].forget_from(point.step)

    def read_rows(self, rows: Iterable[Row | BadLine]) -> None:
        column, step, skipped, task_column = None, 0.0, set[str](), None
        known: set[str] = set()
        for number, row in enumerate(rows, 1):
            if isinstance(row, BadLine):
                self.counts["unreadable lines left out"] += 1
                continue
            if not known.issuperset(row):
                known.update(row)
                skipped = {name for name in known if name.lower() in _NOT_METRICS or base_name(name) in STEPS}
                task_column = next((name for name in row if name.lower() in TASKS), task_column)
                if not column and (column := "l" if known >= {*MONITOR} else step_column(known)):
                    self.metrics.clear()  # Earlier rows, such as one of settings, have no step.
                skipped |= {"t"} if column == "l" else set()
            at = _as_number(row.get(column)) if column else number
            if at is None or not abs(at) < LARGEST:
                self.counts["lines with no step left out"] += 1
                continue
            step = step + at if column == "l" else at
            task = row.get(task_column) if task_column else None
            suffix = f" ({task})" if isinstance(task, str) and task and not task.isdecimal() else ""
            for name, cell in row.items():
                value = cell if type(cell) is float else _as_number(cell)
                if name not in skipped and (value is not None or cell is None):  # JSON has null for NaN.
                    self.add(name + suffix, step, math.nan if value is None else value)
        self.axis = "line" if not column else "step" if column == "l" or "step" in column.lower() else column


def _as_number(cell: object) -> float | None:
    if isinstance(cell, int | float):
        return float(cell) if abs(cell) < LARGEST else math.nan
    return to_number(cell) if isinstance(cell, str) and cell and is_number(cell) else None


def read_curves(paths: Sequence[Path], table: Mapping[str, Any] | None = None) -> Curves | None:
    """`table` is a result that has been read already, and comes first.

    Trainers write the same metrics in several formats, so of logs that share a metric the first counts.
    """
    logs: dict[str, list[Path]] = {}
    for path in filter(Path.is_file, dict.fromkeys(paths)):
        logs.setdefault("" if is_event_file(path) else lasting_name(path), []).append(path)
    readers, notes, prefixes = [], [], _prefixes(logs)
    if table:
        readers.append(_Reader())
        readers[0].read_rows(_table_rows(table))
    for name, own in logs.items():
        readers.append(reader := _Reader(prefixes.get(name, "")))
        try:
            with naming_errors(own[-1]):
                reader.read_rows(_rows(in_natural_order(own))) if name else reader.read_events(own)
        except Unreadable as error:
            notes.append(str(error))
    # A file with no steps, such as a table of episodes, is no curve beside a real log.
    stepped = [reader for reader in readers if reader.metrics and reader.axis != "line"]
    lines: dict[str, Line] = {}
    for reader in stepped or readers:
        for name, thinner in reader.metrics.items():
            line = thinner.line(reader.axis or "step")
            if any(math.isfinite(value) for _, value in line.points):
                lines.setdefault(reader.prefix + name, line)
    counts = sum((reader.counts for reader in readers), Counter[str]())
    notes += [f"{what}: {count:,}" for what, count in counts.items()]
    return Curves(lines, notes) if readers else None


def _prefixes(names: Iterable[str]) -> dict[str, str]:
    """Logs of one kind, such as train/monitor.csv and eval/monitor.csv, put their place before a metric."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for name in filter(None, names):
        *place, kind = re.sub(r"[._]?(?=monitor\.csv/$)", "/", name, count=1).strip("/").split("/")
        kinds.setdefault(kind, {})[name] = list(filter(None, place))
    return {
        name: "".join(f"{part}/" for part in place[shared_length(list(places.values())) :])
        for places in kinds.values()
        for name, place in places.items()
    }


def _table_rows(table: Mapping[str, Any]) -> Iterator[Row]:
    return (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))


def _rows(paths: Sequence[Path]) -> Iterable[Row | BadLine]:
    """Lines of JSON are read one by one, so that a damaged one costs no more than itself."""
    suffix, size = paths[0].suffix.lower(), sum(path.stat().st_size for path in paths)
    if size > LONG_LOG and paths[0].name.endswith("monitor.csv"):
        return in_order(
            paths, [(row for row in log_rows(path) if isinstance(row, dict)) for path in paths], True
        )
    if suffix in (".jsonl", ".ndjson") or (size > LONG_LOG and suffix != ".npz"):
        return (row for path in paths for row in log_rows(path))
    data = read_files(paths).data if size else None
    return _table_rows(as_result(data)) if is_rows(data) else ()
