"""Signs that the rows of one group, read from files made elsewhere, do not belong together."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .labels import lookalikes, name_of, printable
from .rows import EPISODES, STEPS, TASKS, Row
from .values import is_blank, is_number

_INCIDENTAL = re.compile(r"(?<![a-z])(date|time|host|node)", re.IGNORECASE)


def doubts(runs: Sequence[Sequence[Row]]) -> list[str]:
    """Each is the end of a sentence about the group."""
    return [*_mixed(runs), *_odd_tasks(runs)]


def _mixed(runs: Sequence[Sequence[Row]]) -> Iterator[str]:
    """A column of a few repeated words is likely a parameter, whose values must not be averaged.

    Rows that number their episodes or steps need no such guess: two groups among them repeat a number.
    """
    words: dict[str, list[str]] = {}
    for run in runs:
        for row in run:
            if len(run) > 1 and any(name.lower() in (*EPISODES, *STEPS) for name in row):
                continue
            for name, value in row.items():
                if isinstance(value, str) and name.lower() not in TASKS and not is_blank(value):
                    words.setdefault(name, []).append(value)
    for name, values in words.items():
        distinct = [] if _INCIDENTAL.search(name) else list(dict.fromkeys(values))
        if 1 < len(distinct) <= len(values) / 2 and not any(map(is_number, distinct)):
            shown = ", ".join(map(printable, distinct[:5]))
            yield f"mixes values of {name}: {shown}. Part them with --group-by {name}"


def _odd_tasks(runs: Sequence[Sequence[Row]]) -> Iterator[str]:
    tasks = [
        next((name_of(value) for name, value in row.items() if name.lower() in TASKS), "")
        for run in runs
        if len(run) > 1
        for row in run
    ]
    if any(tasks) and not all(tasks):
        yield f"has rows with no task, which count in the whole only: {tasks.count('')}"
    for names in lookalikes(tasks):
        yield f"has tasks that are spelt almost alike, and kept apart: {', '.join(map(printable, names))}"
