"""The groups that share a table and a plot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..results.summary import Summary
from .study import Group


@dataclass(frozen=True)
class Scores:
    """One job's groups, on one metric. `name` is safe for a file."""

    name: str
    job: str
    metric: str
    rows: Sequence[tuple[Group, Summary]]

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(name for group, _ in self.rows for name in group.label))

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for _, summary in self.rows for task in summary.tasks))


def scores_of(job: str, groups: Sequence[Group]) -> Iterator[Scores]:
    """One for each metric. Even with none asked for, groups of an earlier definition may have their own."""
    by_metric: dict[str, list[tuple[Group, Summary]]] = {}
    for group in groups:
        for summary in group.summaries:
            by_metric.setdefault(summary.metric, []).append((group, summary))
    for position, (metric, rows) in enumerate(by_metric.items(), 1):
        yield Scores(job if position == 1 else f"{job}-metric{position}", job, metric, rows)
