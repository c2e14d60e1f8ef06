"""Two groups' logs, read at a step that all of them reached."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from ..records.metrics import split_metric
from .groups import Seed
from .metrics import logged_steps
from .summary import Summary, summary_of
from .unlike import LEAST_STEPS


class NoCommonStep(Exception):
    """Why the logs cannot be compared."""


def aligned(ours: Summary, theirs: Summary) -> tuple[Summary, Summary, dict[str, float]]:
    """Also returns each task's step. There is none where the logs end together, or are no logs."""
    sides = [
        {seed: logged_steps(s.results[seed].data, s.metric, s.tasks) for seed in s.overall.scores}
        for s in (ours, theirs)
        if "final" not in split_metric(s.metric)[1]
        if all(score.step is not None for score in s.overall.scores.values())
    ]
    logs = [log for side in sides for log in side.values()]
    ends = [score.step or 0 for s in (ours, theirs) for score in s.overall.scores.values()]
    if len(sides) == 2 and not all(logs) and min(ends) < LEAST_STEPS * max(ends):
        raise NoCommonStep(
            f"Their results are from steps {min(ends):.12g} to {max(ends):.12g}. "
            f"To compare them anyway, ask for {ours.metric}:final."
        )
    if len(sides) < 2 or not all(logs) or any(log.keys() != logs[0].keys() for log in logs):
        return ours, theirs, {}
    if all(len({log[task][-1] for log in logs}) == 1 for task in logs[0]):
        return ours, theirs, {}
    steps = {task: _common_step([log[task] for log in logs], ours.metric) for task in logs[0]}

    def cut(summary: Summary, side: dict[Seed, dict[str, list[float]]]) -> Summary:
        until = {seed: {t: _nearest(log[t], step) for t, step in steps.items()} for seed, log in side.items()}
        return summary_of(summary.source, summary.metric, until)

    return cut(ours, sides[0]), cut(theirs, sides[1]), steps


def _common_step(logs: Sequence[Sequence[float]], metric: str) -> float:
    """Trainers seldom log at exactly the same steps, so a row within a tenth of the step will do."""
    for step in reversed(min(logs, key=lambda log: log[-1])):
        if step > 0 and all(abs(_nearest(log, step) - step) <= (1 - LEAST_STEPS) * step for log in logs):
            return step
    raise NoCommonStep(f"Their logs have no step in common. To compare their ends, ask for {metric}:final.")


def _nearest(log: Sequence[float], step: float) -> float:
    place = bisect.bisect_left(log, step)
    return min(log[max(0, place - 1) : place + 1], key=lambda logged: abs(logged - step))
