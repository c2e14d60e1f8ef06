"""Read event files and long logs as a stream, so that memory does not grow with their size."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from ..records.columns import EPISODES, MONITOR, NULL, STEPS, TASKS, Scalars, flatten, step_column
from ..records.metric_names import split_metric
from ..records.tables import (
    COMMENT,
    CUT_OFF,
    FileContent,
    Unreadable,
    is_json,
    merge_monitors,
    monitor_start,
    row_after_cut,
    split_table,
)
from ..records.values import is_number
from .events import Restart, event_points

MOST_LOG_BYTES = 2 << 30
MOST_VALUES = 5_000_000  # That one run keeps.
FEW_VALUES = 100_000  # Up to here a log keeps every metric, and then only those that were asked for.
LONGEST_LINE = 1 << 20


class NoPlainLog(Exception):
    """The file has tasks, seeds or episodes, or no steps, and so must be read whole."""


class BadLine(NamedTuple):
    """`is_cut` says that it looks like what a killed writer leaves."""

    number: int
    is_cut: bool


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


class _Collector:
    """Keeps a log's values. Once they are many, `skipped` has the metrics that nobody has asked for."""

    def __init__(self, metrics: Collection[str], path: Path, is_episodes: bool = False) -> None:
        self.wanted = {name.casefold() for metric in metrics for name in (metric, split_metric(metric)[0])}
        self.path = path
        self.is_episodes = is_episodes
        self.found: dict[str, Scalars] = {}
        self.skipped: set[str] = set()
        self.count = 0

    def add(self, name: str, step: float, value: float) -> None:
        scalars = self.found.get(name) or self.found.setdefault(name, Scalars(self.is_episodes))
        scalars.steps.append(step)
        scalars.values.append(value)
        self.count += 1
        if self.count % FEW_VALUES == 0 and len(self.found) > 1:
            self.skipped.update(name for name in self.found if name.casefold() not in self.wanted)
            self.found.update({name: Scalars(is_skipped=True) for name in self.skipped})
        if self.count > MOST_VALUES:
            raise Unreadable(
                f"{self.path} has over {MOST_VALUES:,} values. Score a metric that is logged less often"
            )


def read_events(paths: Sequence[Path], metrics: Collection[str]) -> FileContent:
    collector, problems = _Collector(metrics, paths[-1]), list[str]()
    for point in event_points(paths, problems):
        if isinstance(point, Restart):
            for name in [point.name] if point.name else collector.found:
                collector.found[name].forget_from(point.step)
        elif point.name not in collector.skipped:
            collector.add(*point)
    if not collector.found:
        raise Unreadable(problems[0] if problems else f"{paths[-1]} holds no scalars yet")
    return FileContent(collector.found, problems[-1] if problems else None)


def log_rows(path: Path) -> Iterator[dict[str, Any] | BadLine]:
    """Each row of a UTF-8 log in JSON Lines or CSV."""
    too_long = f"{path} has over {MOST_LOG_BYTES >> 30} GiB. Have the program log less often"
    if path.stat().st_size > MOST_LOG_BYTES:
        raise Unreadable(too_long)
    with io.TextIOWrapper(open_bytes(path), "utf-8-sig", "replace") as stream:

        def lines() -> Iterator[str]:
            size = 0
            while line := stream.readline(LONGEST_LINE):
                if (size := size + len(line)) > MOST_LOG_BYTES:
                    raise Unreadable(too_long)
                yield line

        head = list(itertools.islice(rest := lines(), 20))
        if not "".join(head).strip():
            return
        parse = _json_rows if is_json(path, "".join(head)) else _table_rows
        yield from parse(path, head, rest)


def _json_rows(path: Path, head: Sequence[str], rest: Iterable[str]) -> Iterator[dict[str, Any] | BadLine]:
    for number, line in enumerate(itertools.chain(head, rest), 1):
        try:
            row = json.loads(line)
            yield (
                (flatten(row) if line.count("{") > 1 else row)
                if isinstance(row, dict)
                else BadLine(number, False)
            )
        except (ValueError, RecursionError):
            if appended := row_after_cut(line):
                yield flatten(appended)
            elif line.strip():
                yield BadLine(number, is_cut=not line.rstrip().endswith("}"))


def _table_rows(path: Path, head: Sequence[str], rest: Iterable[str]) -> Iterator[dict[str, Any] | BadLine]:
    separator, ((header_line, header), *_) = split_table(path, "".join(head))
    body = (line.replace("\0", "") for line in itertools.chain(head[header_line:], rest))
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if len(cells) == len(header) and cells != header:
                yield {
                    name: _number_or_text(cell)
                    for name, cell in zip(header, cells, strict=True)
                    if name and cell
                }
            elif any(cells) and cells != header and not COMMENT.match(cells[0]):
                yield BadLine(header_line + reader.line_num, is_cut=True)
    except csv.Error as error:
        raise Unreadable(f"{path}:{header_line + reader.line_num} is not valid CSV: {error}") from None


def _number_or_text(cell: str) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return cell


def read_long_log(
    paths: Sequence[Path], metrics: Collection[str], text_columns: Sequence[str]
) -> FileContent:
    """Raises NoPlainLog unless each row is a step of one run, or an episode in a monitor file."""
    first = next(log_rows(paths[0]), None)
    if not isinstance(first, dict):
        raise NoPlainLog
    is_monitor, problems = first.keys() >= {*MONITOR}, list[str]()
    collector = _Collector([*metrics, "r"] if is_monitor else metrics, paths[-1], is_monitor)
    rows = in_order(
        paths, [_whole_rows(path, problems, is_last=path == paths[-1]) for path in paths], is_monitor
    )
    settings = _collect_rows(rows, collector, {*TASKS, *EPISODES, "seed", *map(str.lower, text_columns)})
    if not collector.found:
        raise NoPlainLog
    return FileContent(collector.found | settings, problems[-1] if problems else None)


def in_order(
    paths: Sequence[Path], rows: Sequence[Iterable[dict[str, Any]]], is_monitor: bool
) -> Iterator[dict[str, Any]]:
    """The rows of all of a run's files, given those of each."""
    if not is_monitor or len(paths) == 1:
        return itertools.chain(*rows)
    starts = []
    for path in paths:
        with open_bytes(path) as stream:
            starts.append(monitor_start(stream.readline(LONGEST_LINE).decode(errors="replace")))
    return merge_monitors(list(zip(starts, rows, strict=True)))


def _whole_rows(path: Path, problems: list[str], is_last: bool) -> Iterator[dict[str, Any]]:
    """Other damage than a cut is left to the reader of whole tables, which says more about it."""
    bad, count = None, 0
    for row in log_rows(path):
        if bad:
            if not bad.is_cut or (count := count + 1) > 100:
                raise NoPlainLog
            problems.append(CUT_OFF.format(path=path, line=bad.number))
        bad = row if isinstance(row, BadLine) else None
        if isinstance(row, dict):
            yield row
    if bad and not bad.is_cut:
        raise NoPlainLog
    if bad and is_last:
        problems.append(CUT_OFF.format(path=path, line=bad.number))


def _collect_rows(rows: Iterable[dict[str, Any]], collector: _Collector, fixed: set[str]) -> dict[str, Any]:
    """The columns in `fixed`, such as the seed, must never change. Returns their values."""
    axis, step = "l" if collector.is_episodes else None, 0.0
    known: set[str] = set()
    constants: dict[str, Any] = {}  # The columns that have not changed so far.
    others: set[str] = set()  # Steps, and text.
    for number, row in enumerate(rows):
        if not known.issuperset(row):
            axis = axis or step_column(row)
            for name in row.keys() - known:
                if name.lower() in STEPS or (name == axis and not collector.is_episodes):
                    others.add(name)
                if name.lower() in fixed or name.casefold() not in collector.wanted:
                    constants[name] = row[name]
            known.update(row)
        before, at = step, row.get(axis or "")
        if not isinstance(at, (int, float)) or not abs(at) < 1e18:
            if axis or number > 100:
                raise NoPlainLog
            continue
        step = step + at if collector.is_episodes else at
        for name in [name for name, value in constants.items() if row.get(name, value) != value]:
            del constants[name]
            # A column that changes just where the steps start again may be a parameter.
            if name.lower() in fixed or step < before:
                raise NoPlainLog
        for name, value in row.items():
            if name in others or name in collector.skipped:
                continue
            if isinstance(value, (int, float)):
                collector.add(name, step, value if abs(value) < 1e300 else math.nan)
            elif isinstance(value, str) and value:
                if name in collector.found or is_number(value):
                    raise NoPlainLog  # Such as "62%" or "0,62", which only the reader of whole tables knows.
                others.add(name)
            elif value is None and name in collector.found:
                collector.add(name, step, NULL)
    return {name: value for name, value in constants.items() if name.lower() in fixed}
