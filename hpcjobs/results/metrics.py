"""A result's metrics, and their scores on each task.

The overall score comes from `records.metrics.read_score`, which gates use too.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..records.columns import Scalars, as_columns, is_rows
from ..records.contents import some_names
from ..records.metric_names import is_rate, split_metric
from ..records.metrics import COUNTS, counted_episodes, find_metric, locate, read_score
from ..records.rows import Rows, Score, average, episodes_of
from ..records.tables import Unreadable
from ..records.value_text import printable
from ..records.values import is_number, to_number

# What `eval-rollout` is scored by. It has a later one only if it lacks the earlier.
ROLLOUT_METRICS = ("_held_out.pass1", "_held_out.return", "_validation.pass1", "_validation.return")
# A job with no `metric` is scored by the first of these that it has.
DEFAULT_METRICS = (
    *(*ROLLOUT_METRICS, "success", "success_rate", "episodes.success"),
    *("overall.pc_success", "aggregated.pc_success"),  # LeRobot
    *("eval/success_once", "eval/success_rate", "eval/success"),  # ManiSkill, Stable-Baselines3
    *("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return"),  # Stable-Baselines3, CleanRL
)


class SeedScores(NamedTuple):
    overall: Score
    tasks: Mapping[str, Score]


def meta_of(result: Mapping[str, Any]) -> Mapping[str, Any]:
    meta = result.get("_meta")
    return meta if isinstance(meta, dict) else {}


def result_warnings(result: Mapping[str, Any]) -> list[str]:
    found = meta_of(result).get("warnings") or []
    return [str(text) for text in (found if isinstance(found, list) else [found])]


def metric_names(result: Mapping[str, Any], prefix: str = "", plain: bool = False) -> Iterator[str]:
    """The dotted name of each number in a result. `plain` leaves out lists, and numbers written as text."""
    for key, value in result.items():
        if isinstance(value, dict):
            yield from metric_names(value, f"{prefix}{key}.", plain)
        elif isinstance(value, int | float | Scalars):
            yield prefix + key
        elif plain or key == "_episodes":
            continue
        elif is_rows(value):
            yield from metric_names(as_columns(value), f"{prefix}{key}.")
        elif any(map(is_number, value if isinstance(value, list) else [value])):
            yield prefix + key


def read_scores(
    result: Mapping[str, Any],
    metric: str,
    known_tasks: Collection[str] = (),
    until: Mapping[str, float] | None = None,
) -> SeedScores:
    """The overall score and each task's. A task is a section of the result, or is named by its rows."""
    overall, tasks = read_score(result, metric, known_tasks, until), dict[str, Score]()
    if metric[:1] != "_" and type(result.get(metric)) in (int, float):
        return SeedScores(overall, {})
    found = find_metric(result, metric)
    if found and not isinstance(found.holder[found.key], Scalars) and (table := found.rows(known_tasks)):
        for task, rows in table.by_task().items():
            if task:
                with contextlib.suppress(ValueError):
                    tasks[task] = _with_episode_count(rows, rows.score(metric, until))
        return SeedScores(overall, tasks)
    for task, name in _task_metrics(result, metric).items():
        with contextlib.suppress(Unreadable):
            tasks[task] = read_score(result, name)
    # Release 0.1 could score starts outside the training set as in-distribution, with this warning.
    if metric.startswith("_in_dist.") and any(
        "NOT in distribution" in text for text in result_warnings(result)
    ):
        raise Unreadable(f"its {metric} counts starts that its checkpoint never trained on")
    played = _rollouts(result, split_metric(metric)[0])
    return SeedScores(
        _with_starts(overall, played),
        {task: _with_starts(score, [p for p in played if p[0][0] == task]) for task, score in tasks.items()},
    )


def logged_steps(
    result: Mapping[str, Any], metric: str, known_tasks: Collection[str]
) -> dict[str, list[float]]:
    """The steps at which a log has a value, for each task. A log with no tasks has the task ""."""
    found = find_metric(result, metric)
    rows = found.rows(known_tasks) if found else None
    if not rows:
        return {}
    steps: dict[str, list[float]] = {}
    for row in rows.with_values():
        if not is_number(rows.steps[row]):
            return {}
        steps.setdefault(rows.tasks[row], []).append(to_number(rows.steps[row]))
    return {task: sorted(own) for task, own in steps.items()}


def _with_episode_count(rows: Rows, score: Score) -> Score:
    """A task's only row may say how many episodes it stands for."""
    if len(rows.counted) > 1 or not is_rate(rows.key):
        return score
    return score._replace(episodes=counted_episodes(rows.column(COUNTS)[rows.counted[0]], score.value))


def rollout_notes(metas: Sequence[Mapping[str, Any]]) -> list[str]:
    """What a reader of a score of `eval-rollout` should know, from the `_meta` of each seed."""
    notes = []
    if chosen := dict.fromkeys(_checkpoint_name(meta) for meta in metas if "checkpoint_step" in meta):
        notes.append(f"scores each seed's best checkpoint on validation starts: {some_names(list(chosen))}")
    lists = (meta["no_success_test"] for meta in metas if isinstance(meta.get("no_success_test"), list))
    if unjudged := dict.fromkeys(str(task) for tasks in lists for task in tasks):
        notes.append(
            f"has no success over all tasks, for want of a test in {some_names(list(unjudged))}. "
            "For one of the others: --metric TASK.pass1"
        )
    reasons = dict.fromkeys(str(meta["not_repeatable"]) for meta in metas if meta.get("not_repeatable"))
    return list(map(printable, [*notes, *(f"may not repeat: {reason}" for reason in reasons)]))


def _checkpoint_name(meta: Mapping[str, Any]) -> str:
    step = meta["checkpoint_step"]
    return str(meta.get("checkpoint")).rpartition("/")[2] if step is None else f"step {step}"


def _task_metrics(result: Mapping[str, Any], metric: str) -> dict[str, str]:
    """Each task's name for an overall metric. Tasks are the top-level keys that do not start with `_`."""
    section, _, key = metric.partition(".")
    if not section.startswith("_") or not key:
        return {}
    tasks = {
        name: value for name, value in result.items() if isinstance(value, dict) and not name.startswith("_")
    }
    nested = {name: f"{name}.{metric}" for name, value in tasks.items() if locate(value, metric)}
    if nested or section in ("_in_dist", "_validation"):  # A task's own figures are held-out ones.
        return nested
    return {name: f"{name}.{key}" for name, value in tasks.items() if locate(value, key)}


def _rollouts(result: Mapping[str, Any], metric: str) -> list[tuple[tuple[str, str], float]]:
    """Each episode's (task, start) and outcome, from the records of `eval-rollout`."""
    section, _, key = metric.rpartition(".")
    split = next((name for name in ("in_dist", "validation") if section.endswith(f"_{name}")), "held_out")
    task = section.removesuffix(f"._{split}")
    field = "success_once" if key == "pass1" else key
    return [
        ((str(episode.get("task")), str(episode["start_seed"])), float(episode[field]))
        for episode in (result["_episodes"] if is_rows(result.get("_episodes")) else ())
        if episode.get("split") == split and (section.startswith("_") or episode.get("task") == task)
        if split != "in_dist" or episode.get("trained_on") is not False
        if episode.get("start_seed") is not None and episode.get(field) in (0, 1)
    ]


def _with_starts(score: Score, rollouts: list[tuple[tuple[str, str], float]]) -> Score:
    """Attach the named starts to a score, if the rollouts' mean equals the score."""
    if not rollouts or not math.isclose(average([o for _, o in rollouts]), score.value, abs_tol=5e-4):
        return score
    return score._replace(episodes=episodes_of(rollouts, is_named=True))
