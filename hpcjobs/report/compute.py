"""What the runs cost, over every attempt."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..status.state import RunState


@dataclass(frozen=True)
class Usage:
    """Times are in seconds, and None where no attempt recorded them. `untimed` attempts add nothing."""

    runs: int
    attempts: int
    untimed: int
    wall: float | None
    unsuccessful: float | None
    cpu: float | None
    gpu: float | None
    peak_mb: float | None
    asked_mb: float | None
    longest: float | None
    limit: float | None


@dataclass(frozen=True)
class _Attempt:
    seconds: float | None
    is_unsuccessful: bool
    cpus: float | None
    gpus: float | None
    peak_mb: float | None
    asked_mb: float | None
    limit: float | None


def usage_of(states: Sequence[RunState]) -> Usage:
    attempts = [attempt for state in states for attempt in _attempts(state)]
    timed = [(attempt, attempt.seconds) for attempt in attempts if attempt.seconds is not None]
    return Usage(
        runs=len(states),
        attempts=len(attempts),
        untimed=len(attempts) - len(timed),
        wall=_total([seconds for _, seconds in timed]),
        unsuccessful=_total([seconds * a.is_unsuccessful for a, seconds in timed]),
        cpu=_total([seconds * a.cpus for a, seconds in timed if a.cpus is not None]),
        gpu=_total([seconds * a.gpus for a, seconds in timed if a.gpus is not None]),
        peak_mb=max((a.peak_mb for a in attempts if a.peak_mb), default=None),
        asked_mb=max((a.asked_mb for a in attempts if a.asked_mb), default=None),
        longest=max((seconds for _, seconds in timed), default=None),
        limit=max((a.limit for a in attempts if a.limit), default=None),
    )


def _total(values: Sequence[float]) -> float | None:
    return sum(values) if values else None


def _amount(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < 1e12 else None


def _attempts(state: RunState) -> Iterator[_Attempt]:
    history = state.record.history()
    for number, (start, end) in enumerate(history, 1):
        is_running = number == len(history) and state.state == "running"
        until = _amount(end.time) if end else time.time() if is_running else None
        since, asked = (_amount(start.time), start.asked) if start else (None, {})
        # What is asked for is on each node, and the runs of a pack share its GPUs.
        nodes, sharing = _amount(asked.get("nodes")) or 1, _amount(asked.get("at_once")) or 1
        cpus, gpus = _amount(asked.get("cpus")), _amount(asked.get("gpus"))
        yield _Attempt(
            seconds=max(0, until - since) if until and since else None,
            # An interrupted attempt is not lost: the next one resumes from it.
            is_unsuccessful=bool(end and end.state not in ("done", "interrupted")),
            cpus=cpus and cpus * nodes,
            gpus=gpus and gpus * nodes / sharing,
            peak_mb=_amount(end.peak_mb) if end else None,
            asked_mb=_amount(asked.get("mem_mb")),
            limit=_amount(asked.get("seconds")),
        )
