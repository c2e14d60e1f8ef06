"""The mean over tasks that were scored apart, in a group or a file each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..records.rows import Episodes, Score, average
from .groups import Seed, with_parameter
from .methods import task_of, task_parameter
from .statistics import estimate
from .summary import Series, Summary


def mean_over_tasks(tasks: Sequence[Summary]) -> Summary:
    """Each seed's unweighted mean. A seed that lacks a task is missing, so that no task weighs more."""
    seeds = dict.fromkeys(seed for task in tasks for seed in (*task.overall.scores, *task.missing))
    scores: dict[Seed, Score] = {}
    for seed in (seed for seed in seeds if all(seed in task.overall.scores for task in tasks)):
        own = [task.overall.scores[seed] for task in tasks]
        scores[seed] = Score(average([score.value for score in own]), _all_episodes(own))
    missing = {seed: "it has no score on some task" for seed in seeds if seed not in scores}
    waiting = [seed for seed in missing if not any(seed in task.failed for task in tasks)]
    outdated = list(dict.fromkeys(name for task in tasks for name in task.outdated))
    results = {seed: tasks[0].results[seed]._replace(outdated=outdated) for seed in scores}
    return replace(
        tasks[0],
        overall=Series(scores, estimate(list(scores.values()), tasks[0].metric)),
        missing=missing,
        warnings=(),
        source=replace(tasks[0].source, results=results, waiting=waiting, unlike=()),
        is_mean_over_tasks=True,
    )


def _all_episodes(scores: Sequence[Score]) -> Episodes | None:
    """They make one pool only if every task has as many."""
    own = [score.episodes for score in scores if score.episodes]
    if len(own) < len(scores) or len({(each.played, each.spread is None) for each in own}) > 1:
        return None
    spreads = [each.spread**2 for each in own if each.spread is not None]
    starts = {
        (f"{place} {task}", start): value
        for place, each in enumerate(own)
        for (task, start), value in (each.starts or {}).items()
    }
    return Episodes(
        sum(each.played for each in own),
        sum(each.distinct for each in own),
        math.sqrt(average(spreads)) if spreads else None,
        starts if all(each.starts for each in own) else None,
    )


def with_task_means(summaries: Sequence[Summary]) -> list[Summary]:
    """After the groups of `--from` that differ only in their task, one for their mean."""
    families: dict[object, list[Summary]] = {}
    for summary in summaries:
        name = task_parameter(summary.params) if summary.source.files and not summary.tasks else None
        rest = [(key, str(value)) for key, value in summary.params.items() if key != name]
        families.setdefault((summary.job, summary.metric, *rest) if name else id(summary), []).append(summary)
    found = []
    for tasks in families.values():
        found += tasks
        # A mean that lacked one of the tasks could not be set beside the others.
        if len(tasks) > 1 and len(tasks) == len(
            {task_of(s.params) for s in summaries if s.job == tasks[0].job}
        ):
            mean = mean_over_tasks(tasks)
            group = with_parameter(mean.source, str(task_parameter(mean.params)), "all tasks")
            found.append(replace(mean, group=group.name, params=group.params, source=group))
    return found
