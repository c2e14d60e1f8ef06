"""What one result holds: its metrics, and a metric's score overall and on each task."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ..records.metrics import (
    COUNTS,
    Unreadable,
    counted_episodes,
    find_metric,
    is_rate,
    locate,
    read_score,
    split_metric,
)
from ..records.rows import Rows, Score, as_columns, average, episodes_of, is_rows
from ..records.values import is_number, to_number


class SeedScores(NamedTuple):
    overall: Score
    tasks: Mapping[str, Score]


def result_warnings(result: Mapping[str, Any]) -> list[str]:
    found = (result["_meta"].get("warnings") if isinstance(result.get("_meta"), dict) else None) or []
    return [str(text) for text in (found if isinstance(found, list) else [found])]


def metric_names(result: Mapping[str, Any], prefix: str = "", plain: bool = False) -> Iterator[str]:
    """`plain` leaves out lists, and numbers written as text."""
    for key, value in result.items():
        if isinstance(value, dict):
            yield from metric_names(value, f"{prefix}{key}.", plain)
        elif isinstance(value, int | float):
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
    """Tasks come from their own sections, or from rows that name them."""
    overall, tasks = read_score(result, metric, known_tasks, until), dict[str, Score]()
    if metric[:1] != "_" and type(result.get(metric)) in (int, float):
        return SeedScores(overall, {})
    found = find_metric(result, metric)
    if found and isinstance(found.holder[found.key], list):
        for task, rows in Rows(found.holder, found.key, known_tasks).by_task().items():
            with contextlib.suppress(ValueError):
                tasks |= (
                    {task: _with_episode_count(rows, rows.score(found.how, metric, until))} if task else {}
                )
        return SeedScores(overall, tasks)
    for task, name in _task_metrics(result, metric).items():
        with contextlib.suppress(Unreadable):
            tasks[task] = read_score(result, name)
    # The first release wrote such figures, with this warning.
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
    if not found or not isinstance(found.holder[found.key], list):
        return {}
    rows, steps = Rows(found.holder, found.key, known_tasks), dict[str, list[float]]()
    for place in rows.given:
        if not is_number(rows.steps[place]):
            return {}
        steps.setdefault(rows.tasks[place], []).append(to_number(rows.steps[place]))
    return {task: sorted(own) for task, own in steps.items()}


def _with_episode_count(rows: Rows, score: Score) -> Score:
    """A task's only row may say how many episodes it stands for."""
    if len(rows.places) > 1 or not is_rate(rows.key):
        return score
    return score._replace(episodes=counted_episodes(rows.column(COUNTS)[rows.places[0]], score.value))


def _task_metrics(result: Mapping[str, Any], metric: str) -> dict[str, str]:
    """Each task's name for an overall metric. Tasks are the top-level keys that do not start with `_`."""
    section, _, key = metric.partition(".")
    if not section.startswith("_") or not key:
        return {}
    tasks = {
        name: value for name, value in result.items() if isinstance(value, dict) and not name.startswith("_")
    }
    nested = {name: f"{name}.{metric}" for name, value in tasks.items() if locate(value, metric)}
    if nested or section == "_in_dist":  # A task's own figures are not in-distribution ones.
        return nested
    return {name: f"{name}.{key}" for name, value in tasks.items() if locate(value, key)}


def _rollouts(result: Mapping[str, Any], metric: str) -> list[tuple[tuple[str, str], float]]:
    """Each episode's (task, start) and outcome, from the records of `eval-rollout`."""
    section, _, key = metric.rpartition(".")
    task, split = section.removesuffix("._in_dist"), "in_dist" if section.endswith("_in_dist") else "held_out"
    field = "success_once" if key == "pass1" else key
    return [
        ((str(episode.get("task")), str(episode["start_seed"])), float(episode[field]))
        for episode in (result["_episodes"] if is_rows(result.get("_episodes")) else ())
        if episode.get("split") == split and (section.startswith("_") or episode.get("task") == task)
        if split == "held_out" or episode.get("trained_on") is not False
        if episode.get("start_seed") is not None and episode.get(field) in (0, 1)
    ]


def _with_starts(score: Score, rollouts: list[tuple[tuple[str, str], float]]) -> Score:
    """Only where the episodes account for the score."""
    if not rollouts or not math.isclose(average([o for _, o in rollouts]), score.value, abs_tol=5e-4):
        return score
    return score._replace(episodes=episodes_of(rollouts, is_named=True))


_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|costs?|collisions?|crash(es)?|fail(ures?)?|violations?|regret|latency"
    r"|perplexity|ppl|nll|mse|rmse|mae|wer|fid"
)
_HIGHER = re.compile(
    r"success(es)?|pass|wins?|solved?|completion|acc(uracy)?|returns?|rewards?|rew|r|score"
    r"|precision|recall|f|auc|auroc|m?iou|spl"
)
_FRACTION = re.compile(r"precision|recall|f|auc|auroc|m?iou|spl")
# These may follow the word that names the kind, as in loss_mean or success_at_end.
_NEUTRAL = re.compile(
    r"mean|avg|average|median|total|final|last|best|rate|pct|percent|once|at|end|top"
    r"|val|valid|validation|test|train|eval"
)
# These turn the kind around, or make something else of it, as in collision_free or steps_to_success.
_NEGATING = re.compile(r"no|non|not|neg|negative|without|free|inverse|to|until|before|first|std|var")


def _name_words(metric: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", split_metric(metric)[0]).lower())


def _kind_word(metric: str) -> str:
    words = _name_words(metric)
    if any(map(_NEGATING.fullmatch, words)):
        return ""
    telling = [word for word in words if not _NEUTRAL.fullmatch(word)]
    if telling[-1:] == ["score"] and len(telling) > 1:  # fid_score is a kind of its own.
        return telling[-2] if _LOWER.fullmatch(telling[-2]) or _FRACTION.fullmatch(telling[-2]) else "score"
    if (
        len(telling) > 1
        and telling[0] in ("rew", "reward", "rewards")
        and telling[-1] not in ("loss", "error")
    ):
        return ""  # A term of the reward, such as reward_collision, may have either sign.
    return telling[-1] if telling else ""


def is_lower_better(metric: str) -> bool | None:
    """None for a metric of no known kind."""
    kind = _kind_word(metric)
    return True if _LOWER.fullmatch(kind) else False if _HIGHER.fullmatch(kind) else None


def is_fraction(metric: str) -> bool:
    """Whether it runs from 0 to 1, or to 100%."""
    return is_rate(split_metric(metric)[0]) or bool(_FRACTION.fullmatch(_kind_word(metric)))


def is_percent(metric: str) -> bool:
    return (
        "%" in metric
        or "percent" in split_metric(metric)[1]
        or not {"pc", "pct", "percent"}.isdisjoint(_name_words(metric))
    )


def value_range(metric: str, values: Collection[float]) -> tuple[float, float]:
    """Values outside a kind's range show that the metric is not of that kind."""
    if min(values) < 0:
        return -math.inf, math.inf
    if (is_fraction(metric) or is_percent(metric)) and max(values) <= 100:
        return 0, 100 if is_percent(metric) or max(values) > 1 else 1
    return 0 if is_lower_better(metric) else -math.inf, math.inf
