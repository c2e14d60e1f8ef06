"""One score from many rows: the mean of episodes, or the end of a log."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .labels import name_of, printable, show
from .statistics import Score
from .values import is_number, is_truth, to_number

STEPS = ("step", "global_step", "_step", "env_steps", "timestep", "timesteps", "iteration", "iter", "epoch")
EPISODES = ("episode", "episode_id", "episode_index", "rollout", "trial", "start_seed")
TASKS = ("task", "task_name", "task_id", "env_id", "env_name", "env")
Row = Mapping[str, Any]
_SUMMARY = re.compile(r"(grand )?total:?|sum|mean|average|avg|median|std|overall|all", re.IGNORECASE)


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def as_columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """A key that a row lacks is "", as an empty cell is. None is a null that was written."""
    flat = [flatten(row) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name, "") for row in flat] for name in names}


def without_summaries(rows: list[Row], columns: Sequence[str] = (*TASKS, *EPISODES, *STEPS)) -> list[Row]:
    """A row that sums up the others would count them twice. Elsewhere, "mean" may be a parameter's value."""

    def is_summary(row: Row) -> bool:
        names = (show(value) for name, value in row.items() if name.lower() in columns)
        first = show(next(iter(row.values()), None))
        return any(map(_SUMMARY.fullmatch, names)) or (row is rows[-1] and first.lower() == "total")

    return [row for row in rows if not is_summary(row)] or rows


def flatten(row: Row, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class Rows:
    """A list of values, and the lists that run beside it. Methods raise ValueError as `to_number` does."""

    def __init__(self, holder: Row, key: str) -> None:
        self.key = key
        self.values: list[Any] = holder[key]
        self.columns = {n: v for n, v in holder.items() if isinstance(v, list) and len(v) == len(self.values)}
        self._spellings = {name.lower(): name for name in self.columns}

    def named(self, names: Iterable[str]) -> list[str]:
        """Those of these columns that it has, in any letter case."""
        return [self._spellings[name] for name in names if name in self._spellings]

    def column(self, names: Iterable[str]) -> list[Any]:
        return next((self.columns[name] for name in self.named(names)), [None] * len(self.values))

    def by_task(self) -> dict[str, dict[str, list[Any]]]:
        return {
            task: {name: [cells[place] for place in places] for name, cells in self.columns.items()}
            for task, places in self._task_places(range(len(self.values))).items()
            if task
        }

    def score(self, how: str | None, metric: str) -> Score:
        """`how` is "mean", "last", or None to tell from the rows. Where they do not tell, it refuses."""
        every = range(len(self.values))
        given = [place for place in every if self.values[place] not in (None, "")]
        if not given:
            raise ValueError("is empty")
        if how == "mean":
            return self._mean(every)
        given = sorted([*given, *self._diverged()])
        end = self._end(given)
        if how == "last":
            return self._mean(*end or self._tail(given))
        is_episodes = bool(self.named(EPISODES)) or "episodes" in metric.removesuffix(self.key).lower()
        is_truths = all(is_truth(self.values[place]) for place in given)
        places: Sequence[int] = every
        step = None
        if len({show(cell) for cell in self.column(STEPS)}) > 1:
            # Beside each episode, a step may be its length, or a place in training.
            is_each_once = (is_episodes or is_truths) and not (self.named(EPISODES) and self._repeat(every))
            if end and not is_each_once:
                places, step = end
            elif end or not is_each_once:
                raise ValueError(self._doubt(metric, given))
        score = self._mean(places, step)
        may_repeat = not self.named(EPISODES) and (is_episodes or score.counts)
        if not may_repeat and self._repeat(places):
            raise ValueError(self._doubt(metric, places))
        return score

    def _task_places(self, places: Iterable[int]) -> dict[str, list[int]]:
        tasks = self.column(TASKS)
        found: dict[str, list[int]] = {}
        for place in places:
            found.setdefault(name_of(tasks[place]), []).append(place)
        return found

    def _end(self, given: Sequence[int]) -> tuple[list[int], float] | None:
        """Each task's rows at its latest step, where they run through their steps one way or the other."""
        steps = self.column(STEPS)
        if not all(is_number(steps[place]) for place in given):
            return None
        last, ends = [], []
        for places in self._task_places(given).values():
            order = [to_number(steps[place]) for place in places]
            if order not in (sorted(order), sorted(order, reverse=True)):
                return None
            ends.append(max(order))
            last += [place for place, step in zip(places, order, strict=True) if step == ends[-1]]
        return last, min(ends)

    def _tail(self, given: Sequence[int]) -> tuple[list[int], float | None]:
        """Each task's last row, and the other episodes of that row's step. A resumed log is out of order."""
        steps, episodes = self.column(STEPS), self.column(EPISODES)
        last: list[int] = []
        for places in self._task_places(given).values():
            step = steps[places[-1]]
            seen: set[str] = set()
            for place in reversed(places):
                if seen and (not is_number(step) or steps[place] != step or show(episodes[place]) in seen):
                    break
                seen.add(show(episodes[place]))
                last.append(place)
        return last, min((to_number(steps[place]) for place in last if is_number(steps[place])), default=None)

    def _diverged(self) -> Iterator[int]:
        """Nulls that end a log. JSON has no NaN, so its writers put null, and an earlier value must not pass.

        Where a null comes before a value too, it is only how that log says that nothing was measured.
        """
        written = (place for place, value in enumerate(self.values) if value != "")
        for places in self._task_places(written).values():
            nulls = [place for place in places if self.values[place] is None]
            if len(nulls) < len(places) and nulls == places[-len(nulls) :]:
                yield from nulls

    def _repeat(self, places: Iterable[int], also: Sequence[str] = ()) -> bool:
        """Whether two rows claim the same task and episode."""
        names = [*self.named((*TASKS, *EPISODES)), *also]
        keys = [tuple(show(self.columns[name][place]) for name in names) for place in places]
        return len(set(keys)) < len(keys)

    def _doubt(self, metric: str, places: Sequence[int]) -> str:
        steps = self.named(STEPS)
        for place in places if steps else ():
            if not is_number(step := self.columns[steps[0]][place]):
                return f'in row {place + 1} has the {steps[0]} "{printable(show(step))}". Give it a number'
        # A parameter tells the rows apart, and comes before the figures in most tables.
        parting = (
            name
            for name in self.columns
            if name not in (self.key, *steps) and self._repeat(places, steps)
            if not self._repeat(places, [*steps, name])
        )
        name = min(parting, key=lambda name: is_number(self.columns[name][places[0]]), default=None)
        grouping = f"If {printable(name)} is a parameter, add --group-by {printable(name)}. " if name else ""
        return (
            f"has {len(self.values)} values. {grouping}"
            f"Ask for {metric}:mean if they are episodes, or {metric}:last for a log"
        )

    def _mean(self, places: Sequence[int], step: float | None = None) -> Score:
        numbers = []
        for place in places:
            try:
                numbers.append(to_number(self.values[place]))
            except ValueError as error:
                raise ValueError(f"in row {place + 1} " * (len(self.values) > 1) + str(error)) from None
        # One row for each task holds that task's rate, even where all the rates are 0 or 1.
        is_outcomes = set(numbers) <= {0, 1} and len(numbers) > len(self._task_places(places))
        return Score(
            statistics.fmean(numbers), (int(sum(numbers)), len(numbers)) if is_outcomes else None, step
        )
