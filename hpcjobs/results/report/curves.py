"""Read learning curves from files that may be huge, damaged or still being written."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...records.columns import STEPS, flatten
from ...records.fingerprints import CURVES
from ...records.values import LARGEST

MAX_BYTES = 4 << 20
WINDOWS = 128
MAX_POINTS = 600
_NOT_METRICS = (*STEPS, "version", "seed", "time", "timestamp", "_timestamp", "_runtime")

Point = tuple[float, float]


@dataclass(frozen=True)
class Curves:
    """One run's curves, by metric. A value that is not finite is NaN, which leaves a gap in the line."""

    axis: str
    lines: Mapping[str, Sequence[Point]]
    notes: Sequence[str]


def read_curves(folder: Path) -> Curves | None:
    path = folder / CURVES
    try:
        if not path.is_file():
            return None
        size = path.stat().st_size
        texts = [text for text in _read_lines(path, size) if text.strip()]
    except OSError as error:
        return Curves("line", {}, [f"{CURVES} cannot be read: {error.strerror}"])
    rows = [row for row in map(_parse, texts) if row is not None]
    axis = next((key for key in STEPS if any(key in row for row in rows)), "line")
    # In a sample, a line's number can only be estimated.
    lines = _by_metric(rows, axis, scale=max(1, size / MAX_BYTES))
    gaps = sum(math.isnan(value) for points in lines.values() for _, value in points)
    counts = {
        "unreadable lines left out": len(texts) - len(rows),
        "values that are NaN or infinite": gaps,
        "lines with no step left out": sum(axis not in row for row in rows) if axis != "line" else 0,
    }
    notes = [f"{what}: {count}" for what, count in counts.items() if count]
    if size > MAX_BYTES:
        notes.append(f"sampled evenly from {size / 2**20:.0f} MiB")
    return Curves(axis, {name: _downsample(points) for name, points in lines.items()}, notes)


def _read_lines(path: Path, size: int) -> Iterator[bytes]:
    """All the lines of a small file, or those in evenly spaced windows of a large one."""
    with path.open("rb") as stream:
        if size <= MAX_BYTES:
            yield from stream.read(MAX_BYTES).splitlines()
            return
        width = MAX_BYTES // WINDOWS
        for window in range(WINDOWS):
            stream.seek((size - width) * window // (WINDOWS - 1))
            lines = stream.read(width).splitlines()
            # A window's first and last lines are cut, except at the ends of the file.
            if window > 0:
                lines = lines[1:]
            if window < WINDOWS - 1:
                lines = lines[:-1]
            yield from lines


def _parse(text: bytes) -> dict[str, float] | None:
    try:
        row = json.loads(text)
        return dict(_numbers(row)) if isinstance(row, dict) else None
    except (ValueError, RecursionError):
        return None


def _numbers(row: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in flatten(row).items():
        if value is None:  # JSON writers put null for NaN.
            yield name, math.nan
        elif isinstance(value, int | float):
            yield name, float(value) if abs(value) < LARGEST else math.nan


def _by_metric(rows: Sequence[Mapping[str, float]], axis: str, scale: float) -> dict[str, list[Point]]:
    lines: dict[str, dict[float, float]] = {}
    for position, row in enumerate(rows, 1):
        step = position * scale if axis == "line" else row.get(axis, math.nan)
        for name, value in row.items():
            if name not in _NOT_METRICS and not math.isnan(step):
                # A resumed run repeats steps, and the later value counts.
                lines.setdefault(name, {})[step] = value
    return {name: sorted(points.items()) for name, points in lines.items()}


def _downsample(points: Sequence[Point]) -> Sequence[Point]:
    """Keep the least and greatest point of each bucket, so that a spike still shows."""
    if len(points) <= MAX_POINTS:
        return points
    width = math.ceil(2 * len(points) / MAX_POINTS)
    kept = dict([points[0], points[-1]])
    for first in range(0, len(points), width):
        bucket = points[first : first + width]
        finite = sorted((p for p in bucket if not math.isnan(p[1])), key=lambda p: p[1]) or bucket
        kept.update([finite[0], finite[-1]])
    return sorted(kept.items())
