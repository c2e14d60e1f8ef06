"""A run that was started several times: which files belong together, and which rows still count."""

import re
from pathlib import Path
from typing import List, Sequence, Tuple

# What trainers add to a folder's name each time that they start: a date, a time, a counter, or a node.
_EACH_START = (
    r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[A-Za-z-]*\d*|(?<![\d.])(1\d{9}|20\d\d[-_.]?[01]\d[-_.]?[0-3]\d)"
    r"([-_T /.]?\d\d[-_:.]?\d\d([-_:.]?\d\d)?)?(?!\d)|(?<=/)(version|[A-Z][A-Z\d]+|Recurrent\w+)_\d+(?=/)"
)

Entry = Tuple[float, int]  # A step and its row.


def lasting_name(path: Path) -> str:
    """The path without what changes when a run resumes, as in runs/ppo__1700000000.

    The monitor files of parallel environments, such as 0.monitor.csv, have one such name too.
    """
    return re.sub(r"/\d+\.(?=monitor\.csv/$)", "/", re.sub(_EACH_START, "", f"/{path}/"))


def passes_of(entries: Sequence[Entry]) -> List[List[Entry]]:
    """The stretches of a log in which the steps never fall."""
    passes: List[List[Entry]] = []
    for entry in entries:
        if not passes or entry[0] < passes[-1][-1][0]:
            passes.append([])
        passes[-1].append(entry)
    return passes


def last_pass(passes: Sequence[Sequence[Entry]], furthest: bool) -> List[int]:
    """The rows that lead to the end of the last pass, or of the one that got furthest."""
    end = max(range(len(passes)), key=lambda place: (passes[place][-1][0] if furthest else 0, place))
    kept: List[Entry] = []
    for entries in passes[: end + 1]:
        while kept and kept[-1][0] >= entries[0][0]:
            kept.pop()
        kept += entries
    return [row for _, row in kept]
