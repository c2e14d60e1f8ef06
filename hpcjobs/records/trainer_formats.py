"""The JSON that particular trainers write, rearranged into rows. Any other value stays as it is."""

import math
from typing import Any, Dict, List

from .columns import Row, as_columns, is_rows
from .values import is_number

# LeRobot's figures over all episodes: the list that each is the mean of, and its scale.
_LEROBOT = {
    "pc_success": ("successes", 100),
    "avg_sum_reward": ("sum_rewards", 1),
    "avg_max_reward": ("max_rewards", 1),
}


def in_rows(data: Any) -> Any:
    if isinstance(data, dict):
        return _lerobot(data) if is_rows(data.get("per_task")) else data
    if is_rows(data) and all(_is_curve(run) for run in data):  # Dreamer's scores.
        return [
            {**{key: run[key] for key in run if key != "xs"}, "step": x, "ys": y}
            for run in data
            for x, y in zip(run["xs"], run["ys"])
        ]
    if isinstance(data, list) and data and all(map(_is_tensorboard_point, data)):
        return [{"step": step, "value": value} for _, step, value in data]
    return data


def _is_curve(run: Row) -> bool:
    xs, ys = run.get("xs"), run.get("ys")
    return isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys) > 0


def _is_tensorboard_point(point: object) -> bool:
    """Its JSON export has [wall time, step, value]."""
    is_triple = isinstance(point, list) and len(point) == 3
    return isinstance(point, list) and is_triple and type(point[0]) in (int, float) and point[0] > 1e9


def _lerobot(info: Dict[str, Any]) -> Dict[str, Any]:
    """A row for each episode of `per_task`. The figures of `overall` get those rows too."""
    episodes: List[Row] = []
    for task in info["per_task"]:
        metrics = task.get("metrics")
        outcomes = metrics.get("successes") if isinstance(metrics, dict) else None
        if not isinstance(outcomes, list) or "task_group" not in task:
            return info
        lists = {
            key: own for key, own in metrics.items() if isinstance(own, list) and len(own) == len(outcomes)
        }
        name = "{} {}".format(task["task_group"], task.get("task_id", "")).strip()
        episodes += [
            {"task": name, "episode": number, "metrics": {key: own[number] for key, own in lists.items()}}
            for number in range(len(outcomes))
        ]
    if not episodes or not isinstance(info.get("overall"), dict):
        return info
    columns = as_columns(episodes)
    overall = dict(info["overall"], task=columns["task"], episode=columns["episode"])
    for figure, (name, scale) in _LEROBOT.items():
        cells, stated = columns.get(f"metrics.{name}", [None]), overall.get(figure)
        if all(isinstance(cell, (int, float)) and is_number(cell) for cell in [stated, *cells]):
            values = [scale * float(cell) for cell in cells]
            if math.isclose(sum(values) / len(values), info["overall"][figure], rel_tol=1e-4, abs_tol=1e-6):
                overall[figure] = values
    return dict(info, per_task=episodes, overall=overall)
