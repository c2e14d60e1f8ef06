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
    """Groups from an earlier definition may have another metric, which must not share an axis."""
    by_metric: dict[str, list[tuple[Group, Summary]]] = {}
    summarised = [(group, group.summary) for group in groups if group.summary]
    # With no metric declared, a group that has no result yet cannot know the metric's name.
    usual = next((summary.metric for _, summary in summarised if summary.overall.scores), None)
    for group, summary in summarised:
        metric = usual if usual and not summary.overall.scores else summary.metric
        by_metric.setdefault(metric, []).append((group, summary))
    for position, (metric, rows) in enumerate(by_metric.items(), 1):
        yield Scores(job if position == 1 else f"{job}-metric{position}", job, metric, rows)
