"""The columns of a table of results, and the names that trainers give them."""

import re
from array import array
from typing import Any, Collection, Dict, List, Mapping, Optional, Sequence

from .value_text import show

# Column names, in lower case, by what the column holds. The first that a table has is used.
STEPS = (
    *("step", "global_step", "_step", "env_steps", "env_step", "timestep", "timesteps", "total_timesteps"),
    *("timesteps_total", "num_timesteps", "totalenvinteracts", "frame", "iteration", "training_iteration"),
    *("iter", "num_updates", "epoch"),
)
_STEP_WORD = re.compile(r"(time|env)?steps?|frames?|iter(ation)?s?|itr|epochs?|updates?|samples|interactions")
TRAINING_STEPS = (*STEPS, "total_steps")
STARTS = ("start_seed", "episode_seed", "start_id")
EPISODE_NUMBERS = ("episode", "episode_id", "episode_index", "episode_idx", "episode_ix")
ROLLOUTS = ("rollout", "trial")
EPISODES = (*EPISODE_NUMBERS, *ROLLOUTS, *STARTS)
TASKS = ("task", "task_name", "task_id", "env_id", "env_name", "env")
MONITOR = ("r", "l", "t")  # Stable-Baselines3's reward, length and time.
# The name of a row that summarises the others, such as "Total", "macro avg" or "Mean (3 tasks)".
TOTAL_NAME = re.compile(
    r"(?:[a-z0-9]+[ _-](?!all))?(total|sum|mean|average|avg|median|std|stdev|overall|all)"
    r"(?:[\W_]+[a-z0-9]+){0,2}\W*",
    re.IGNORECASE,
)
Row = Mapping[str, Any]
NULL = -1.5e308  # Stands for JSON's null in an array of numbers.


class Scalars:
    """One metric of a log, with steps of its own, as TensorBoard stores it. A value takes 16 bytes.

    With `is_episodes`, each value is an episode of training. `is_skipped` marks a metric of a long log that
    was not asked for, and so was not kept.
    """

    def __init__(self, is_episodes: bool = False, is_skipped: bool = False) -> None:
        self.steps, self.values = array("d"), array("d")
        self.is_episodes = is_episodes
        self.is_skipped = is_skipped

    def forget_from(self, step: float) -> None:
        while self.steps and self.steps[-1] >= step:
            self.steps.pop()
            self.values.pop()

    def as_columns(self, key: str, first: int) -> Dict[str, List[Any]]:
        """From the value at index `first` on."""
        if self.is_skipped:
            raise ValueError("is one of many in a long log. Ask for it with --metric")
        steps, values = list(self.steps[first:]), [None if v == NULL else v for v in self.values[first:]]
        if len(steps) > 1 and not any(steps):  # They were logged with no step.
            return {key: values}
        # CleanRL numbers the episodes of its final evaluation as if they were steps.
        if key == "eval/episodic_return" and steps == list(range(len(steps))):
            return {"episode": steps, key: values}
        episodes = {"episode": list(range(len(steps)))} if self.is_episodes else {}
        return {"step": steps, **episodes, key: values}


def step_column(names: Collection[str]) -> Optional[str]:
    """The column whose name is known to be that of the step."""
    spellings = {**{base_name(name): name for name in names}, **{name.lower(): name for name in names}}
    return next((spellings[name] for name in STEPS if name in spellings), None)


def may_count_steps(name: str) -> bool:
    """Such as `n_updates` or `Env Steps`. Only the column's values can tell that from an episode's length."""
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    return any(map(_STEP_WORD.fullmatch, words)) and not words & {"per", "time", "mean", "avg", "len", "sec"}


def base_name(column: str) -> str:
    """A column's name without the section that loggers put first, as in time/total_timesteps."""
    return column.lower().rpartition("/")[2]


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def as_columns(rows: Sequence[Row]) -> Dict[str, List[Any]]:
    """Turn rows into columns. An absent key becomes "", like an empty cell. A written null stays None."""
    flat = [flatten(row) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name, "") for row in flat] for name in names}


def flatten(row: Row, prefix: str = "") -> Dict[str, Any]:
    """Replace nested mappings with dotted keys."""
    flat: Dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def without_totals(rows: List[Any], numeric_columns: Sequence[str] = EPISODES + STEPS) -> List[Any]:
    """Drop rows that have a word like "mean" in a numeric column, and a last row that starts with "total".

    A task may really have such a name, so `Rows` decides about the task column once the metric is known.
    """

    def is_total_row(row: Row) -> bool:
        first_name, first_cell = next(iter(row.items()), ("", None))
        if row is rows[-1] and show(first_cell).lower() == "total" and first_name.lower() not in TASKS:
            return True
        cells = (cell for name, cell in row.items() if name.lower() in numeric_columns)
        return any(TOTAL_NAME.fullmatch(show(cell)) for cell in cells)

    return [row for row in rows if not is_total_row(row)] or rows
