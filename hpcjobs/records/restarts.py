"""Logs whose steps start again, as they do when a run resumes from a checkpoint or begins anew."""

from typing import List, Sequence, Tuple

Entry = Tuple[float, int]  # A step and its row.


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
