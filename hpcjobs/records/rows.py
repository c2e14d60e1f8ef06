"""Reduce a list of values to one score: the mean of episodes, the end of a log, or the end of training.

The rules are those of "Lists and rows" in docs/results.md.
"""

import copy
import itertools
import math
import re
import statistics
from typing import (
    Any,
    Collection,
    Dict,
    Iterable,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Optional,
    Sequence,
    Set,
    Tuple,
)

from .values import is_boolean, is_number, normalize_name, precision_of, printable, show, to_number

# Column names, in lower case, by what the column holds. The first that a table has is used.
STEPS = (
    *("step", "global_step", "_step", "env_steps", "timestep", "timesteps", "total_timesteps"),
    *("totalenvinteracts", "iteration", "training_iteration", "iter", "num_updates", "epoch"),
)
TRAINING_STEPS = (*STEPS, "total_steps")
STARTS = ("start_seed", "episode_seed", "start_id")
EPISODE_NUMBERS = ("episode", "episode_id", "episode_index", "episode_idx", "episode_ix")
ROLLOUTS = ("rollout", "trial")
EPISODES = (*EPISODE_NUMBERS, *ROLLOUTS, *STARTS)
TASKS = ("task", "task_name", "task_id", "env_id", "env_name", "env")
MONITOR = ("r", "l", "t")  # Stable-Baselines3's reward, length and time.
LAST_EPISODES = 100
# The name of a row that summarises the others, such as "Total", "macro avg" or "Mean (3 tasks)".
TOTAL_NAME = re.compile(
    r"(?:[a-z0-9]+[ _-](?!all))?(total|sum|mean|average|avg|median|std|stdev|overall|all)"
    r"(?:[\W_]+[a-z0-9]+){0,2}\W*",
    re.IGNORECASE,
)
Row = Mapping[str, Any]


class Episodes(NamedTuple):
    """The episodes behind a score. Rollouts from one start are not independent, so `distinct` counts starts.

    `spread` is the standard deviation between starts, or None if every outcome is 0 or 1. `starts` maps each
    (task, start) to its mean outcome, if the starts are named.
    """

    played: int
    distinct: int
    spread: Optional[float] = None
    starts: Optional[Dict[Tuple[str, str], float]] = None


class Score(NamedTuple):
    """One seed's value.

    `step` is where its log was read. `window` is (counted, total) if the rows were episodes of training.
    """

    value: float
    episodes: Optional[Episodes] = None
    step: Optional[float] = None
    window: Optional[Tuple[int, int]] = None


def average(values: Collection[float]) -> float:
    return math.fsum(values) / len(values)


def episodes_of(outcomes: Sequence[Tuple[Tuple[str, str], float]], is_named: bool) -> Episodes:
    """Count the episodes, given the (task, start) and the outcome of each rollout."""
    rollouts: Dict[Tuple[str, str], List[float]] = {}
    for start, outcome in outcomes:
        rollouts.setdefault(start, []).append(outcome)
    starts, spread = {start: average(values) for start, values in rollouts.items()}, None
    if any(outcome not in (0, 1) for _, outcome in outcomes):
        tasks: Dict[str, List[float]] = {}
        for (task, _), value in starts.items():
            tasks.setdefault(task, []).append(value)
        means = {task: average(values) for task, values in tasks.items()}
        squares = math.fsum((value - means[task]) ** 2 for (task, _), value in starts.items())
        spread = math.sqrt(squares / max(1, len(starts) - len(tasks)))
    return Episodes(len(outcomes), len(starts), spread, starts if is_named else None)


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


def _equals_total(name: str, cell: Any, others: Sequence[Any], weights: Sequence[Sequence[Any]]) -> bool:
    """Whether `cell` equals, to its printed digits, the statistic of `others` that `name` stands for."""
    if not others or not all(map(is_number, [cell, *others])):
        return False
    value, values = to_number(cell), [to_number(other) for other in others]
    finest = min(map(precision_of, [cell, *others]))
    tolerance = finest / 2 if value.is_integer() else precision_of(cell) / 2  # JSON prints 1.00 as 1.
    if finest <= abs(value) / 20:  # The other rows may have been rounded after the total was computed.
        tolerance += finest / 2
    match = TOTAL_NAME.fullmatch(name)
    statistic = match[1].lower().replace("stdev", "std") if match else ""
    return any(abs(value - total) <= tolerance + 1e-9 for total in _totals(statistic, values, weights))


def _totals(statistic: str, values: List[float], weights: Sequence[Sequence[Any]]) -> Iterator[float]:
    """The values that a row named `statistic` could hold. A mean may be weighted by any column of counts."""
    if statistic == "median":
        yield statistics.median(values)
        return
    if statistic == "std":
        yield statistics.pstdev(values)
        yield statistics.stdev(values) if len(values) > 1 else 0
        return
    if statistic not in ("mean", "average", "avg"):
        yield math.fsum(values)
    if statistic != "sum":
        yield average(values)
        for column in weights:
            counts = [to_number(cell) for cell in column if is_number(cell)]
            if len(counts) == len(values) and all(count >= 1 and count.is_integer() for count in counts):
                yield math.fsum(value * count for value, count in zip(values, counts)) / sum(counts)


class Rows:
    """A metric's list of values, with the other lists of the same length as the columns of a table.

    A row is passed around as its index. `counted` has the rows that are neither totals nor repeats.
    A name in `known_tasks` is a task even if it looks like a total. Errors are ValueErrors that finish a
    sentence about the metric, like those of `to_number`.
    """

    def __init__(self, holder: Row, key: str, known_tasks: Collection[str] = ()) -> None:
        self.key = key
        self.values: List[Any] = holder[key]
        self.columns = {n: v for n, v in holder.items() if isinstance(v, list) and len(v) == len(self.values)}
        self._spellings = {base_name(name): name for name in self.columns if base_name(name) in STEPS}
        self._spellings.update((name.lower(), name) for name in self.columns)
        # A seed that varies within one run names the episode's start, as in LeRobot's results.
        if len(set(map(show, self.column(["seed"])))) > 1:
            self._spellings.setdefault("start_seed", self._spellings["seed"])
        for name in ("env_id", "env"):  # Numbers in these columns are workers, not tasks.
            if all(show(cell).isdecimal() for cell in self.column([name])):
                self._spellings.pop(name, None)
        self.tasks = [""] * len(self.values)
        if self._names(TASKS):
            self.tasks = list(map(normalize_name, self.column(TASKS)))
        self.steps = self.column(STEPS)
        totals = set(self._total_rows(known_tasks))
        self.counted = [row for row in range(len(self.values)) if row not in totals]
        if self._names(EPISODE_NUMBERS + ROLLOUTS):
            self.counted = self._without_repeats(self.counted, list(self.columns))
        training_steps = self._training_steps()
        self.is_training = training_steps is not None
        if training_steps is not None:
            self.steps = training_steps

    def column(self, names: Iterable[str]) -> List[Any]:
        """The first of these columns that the table has, or else a column of None."""
        return next((self.columns[name] for name in self._names(names)), [None] * len(self.values))

    def with_values(self) -> List[int]:
        """The counted rows in which the metric is not empty."""
        return [row for row in self.counted if self.values[row] not in (None, "")]

    def by_task(self) -> Dict[str, "Rows"]:
        found = {}
        for task, rows in self._group_by_task(self.counted).items():
            found[task] = copy.copy(self)
            found[task].counted = rows
        return found

    def score(
        self, reduction: Optional[str], metric: str, until: Optional[Mapping[str, float]] = None
    ) -> Score:
        """Reduce the rows to one score. `reduction` is "mean", "last", or None to infer it from the rows.

        `until` gives each task a step after which a log's rows are ignored.
        """
        filled = self.with_values()
        if not filled:
            raise ValueError("is empty")
        nameless = [row for row in filled if not self.tasks[row]]
        if 0 < len(nameless) < len(filled):
            raise ValueError(f"in row {nameless[0] + 1} has no task. Name its task, or remove the row")
        filled = sorted([*filled, *self._trailing_nulls()])
        if until:
            filled = [r for r in filled if to_number(self.steps[r]) <= until.get(self.tasks[r], -math.inf)]
        if reduction == "last":
            rows, step = self._at_latest_step(filled) or self._last_written(filled)
            return self._mean(rows, step)
        if self.is_training:
            return self._training_score(filled, use_all=reduction == "mean")
        if reduction == "mean":
            score = self._mean(self.counted)
            is_log = self._steps_vary() and not self._names(EPISODES)
            return score._replace(episodes=None) if is_log else score
        return self._inferred_score(filled, metric)

    def _inferred_score(self, filled: Sequence[int], metric: str) -> Score:
        """The mean of episodes or the end of a log. Rows that could be either are refused."""
        is_episodes = bool(self._names(EPISODES)) or "episodes" in metric[: -len(self.key)].lower()
        latest = self._at_latest_step(filled)
        rows = self.counted
        step: Optional[float] = None
        if self._steps_vary():
            # With one row for each episode, "step" may be the episode's length or a point in training.
            # It is taken as a length only if it is out of order.
            is_row_per_episode = is_episodes or all(is_boolean(self.values[row]) for row in filled)
            if self._names(EPISODES) and self._has_repeats(rows):
                is_row_per_episode = False
            if latest and not is_row_per_episode:
                rows, step = latest
            elif latest or not is_row_per_episode:
                raise ValueError(self._ambiguity_message(metric, filled))
        elif latest and self._names(["_step"]):  # Weights & Biases exports last values with their step.
            rows, step = latest
        score = self._mean(rows, step)
        is_binary = score.episodes is not None and score.episodes.spread is None
        if (is_episodes or is_binary) and not self._names(EPISODE_NUMBERS + ROLLOUTS):
            return score
        # Trainers often log their last step twice.
        unique = rows if step is None else self._without_repeats(rows, [*self._names(STEPS), self.key])
        if self._has_repeats(unique):
            raise ValueError(self._ambiguity_message(metric, rows))
        return score if len(unique) == len(rows) else self._mean(unique, step)

    def _names(self, wanted: Iterable[str]) -> List[str]:
        """The table's own spelling of each wanted column that it has."""
        return [self._spellings[name] for name in wanted if name in self._spellings]

    def _steps_vary(self) -> bool:
        return len({show(self.steps[row]) for row in self.counted}) > 1

    def _group_by_task(self, rows: Iterable[int]) -> Dict[str, List[int]]:
        found: Dict[str, List[int]] = {}
        for row in rows:
            found.setdefault(self.tasks[row], []).append(row)
        return found

    def _total_rows(self, known_tasks: Collection[str]) -> Iterator[int]:
        """Rows whose task is blank or a word like "mean", and whose value is that statistic of the others."""
        names = {task for task in set(self.tasks) if not task or TOTAL_NAME.fullmatch(task)}
        if not any(self.tasks) or not names:
            return
        by_step: Dict[str, List[int]] = {}
        for row in range(len(self.values)):
            by_step.setdefault("" if self._names(EPISODES) else show(self.steps[row]), []).append(row)
        for rows in by_step.values():
            candidates = [
                own[0]
                for task, own in self._group_by_task(rows).items()
                if task in names and task not in known_tasks and len(own) == 1
            ]
            for previous, row in zip([-1, *candidates], candidates):
                # It may summarise the plain tasks, every other row, or the section since the previous total.
                scopes = [[r for r in rows if r not in candidates], [r for r in rows if r != row]]
                section = [r for r in rows if previous < r < row]
                if len(section) > 1:
                    scopes.append(section)
                if self.values[row] == "" or any(self._is_total_of(row, scope) for scope in scopes):
                    yield row

    def _is_total_of(self, row: int, others: Sequence[int]) -> bool:
        weights = [[column[other] for other in others] for column in self.columns.values()]
        return _equals_total(self.tasks[row], self.values[row], [self.values[r] for r in others], weights)

    def _training_steps(self) -> Optional[List[Any]]:
        """If each row is an episode of training, the steps taken up to each row. Otherwise None."""
        if len(self._names(MONITOR)) == len(MONITOR):
            lengths = (to_number(cell) if is_number(cell) else 0 for cell in self.column(["l"]))
            return list(itertools.accumulate(lengths))
        numbers = self._rising_column(EPISODE_NUMBERS)
        is_numbered = bool(numbers) and numbers[-1] - numbers[0] == len(set(numbers)) - 1 == len(numbers) - 1
        is_cleanrl = base_name(self.key).startswith("episodic_") and "eval" not in self.key
        if not is_numbered and not is_cleanrl:
            return None
        for name in TRAINING_STEPS:
            steps = self._rising_column([name])
            # A few episodes' lengths may rise by chance, and "step" is often a length.
            min_rows = 10 if name == "step" else 5
            # CleanRL's parallel environments end many episodes at the same step.
            max_rows_per_step = 64 if is_cleanrl and len(set(steps)) >= 10 else 2
            if min_rows <= len(steps) < len(set(steps)) * max_rows_per_step:
                return self.column([name])
        is_exploring = len(set(map(show, self.column(["epsilon", "exploration_rate"])))) > 2
        may_be_training = is_numbered and not self._names(STARTS) and not any(self.tasks)
        if is_exploring or (may_be_training and self._improves_steadily()):
            return self.steps
        return None

    def _improves_steadily(self) -> bool:
        """Whether 100 or more episodes get better from each quarter to the next, far beyond chance."""
        size = len(self.counted) // 4
        if size < 25 or not all(is_number(self.values[row]) for row in self.counted):
            return False
        values = [to_number(self.values[row]) for row in self.counted]
        quarters = [values[i * size : (i + 1) * size] for i in range(4)]
        means = list(map(average, quarters))
        noise = math.sqrt((statistics.pvariance(quarters[0]) + statistics.pvariance(quarters[3])) / size)
        return means[0] < means[1] < means[2] < means[3] and means[3] - means[0] > 6 * noise

    def _rising_column(self, names: Sequence[str]) -> List[float]:
        """The column's numbers if they never fall, or else an empty list."""
        cells = self.column(names)
        if not self._names(names) or not all(is_number(cells[row]) for row in self.counted):
            return []
        numbers = [to_number(cells[row]) for row in self.counted]
        return numbers if numbers == sorted(numbers) else []

    def _training_score(self, filled: Sequence[int], use_all: bool) -> Score:
        """The mean of each task's last 100 episodes, or of its last tenth if that is fewer."""
        last: List[int] = []
        for rows in self._group_by_task(filled).values():
            count = len(rows) if use_all else min(LAST_EPISODES, math.ceil(len(rows) / 10))
            last += rows[-count:]
        step = to_number(self.steps[filled[-1]]) if is_number(self.steps[filled[-1]]) else None
        return self._mean(last, step)._replace(window=(len(last), len(filled)))

    def _at_latest_step(self, filled: Sequence[int]) -> Optional[Tuple[List[int], float]]:
        """Each task's rows at its latest step, and the least such step. None if steps are out of order."""
        if not all(is_number(self.steps[row]) for row in filled):
            return None
        last, ends = [], []
        for rows in self._group_by_task(filled).values():
            steps = [to_number(self.steps[row]) for row in rows]
            if steps not in (sorted(steps), sorted(steps, reverse=True)):
                return None
            ends.append(max(steps))
            last += [row for row, step in zip(rows, steps) if step == ends[-1]]
        return last, min(ends)

    def _last_written(self, filled: Sequence[int]) -> Tuple[List[int], Optional[float]]:
        """Each task's last row and the other episodes at its step. A resumed log needs this."""
        steps, episodes = self.steps, self.column(EPISODES)
        last: List[int] = []
        for rows in self._group_by_task(filled).values():
            step = steps[rows[-1]]
            seen: Set[str] = set()
            for row in reversed(rows):
                if seen and (not is_number(step) or steps[row] != step or show(episodes[row]) in seen):
                    break
                seen.add(show(episodes[row]))
                last.append(row)
        return last, min((to_number(steps[row]) for row in last if is_number(steps[row])), default=None)

    def _trailing_nulls(self) -> Iterator[int]:
        """The nulls that end a log. JSON writers put null for NaN, so an earlier value must not be used.

        A log that also has a null before a value uses null for "not measured", and yields nothing.
        """
        written = (row for row in self.counted if self.values[row] != "")
        for rows in self._group_by_task(written).values():
            nulls = [row for row in rows if self.values[row] is None]
            if len(nulls) < len(rows) and nulls == rows[-len(nulls) :]:
                yield from nulls

    def _row_keys(self, rows: Iterable[int], also: Sequence[str]) -> List[Tuple[str, ...]]:
        """Each row's task, its episode, and its cells in the columns `also`."""
        names = [*self._names(TASKS + EPISODES), *also]
        return [tuple(show(self.columns[name][row]) for name in names) for row in rows]

    def _has_repeats(self, rows: Iterable[int], also: Sequence[str] = ()) -> bool:
        keys = self._row_keys(rows, also)
        return len(set(keys)) < len(keys)

    def _without_repeats(self, rows: Sequence[int], also: Sequence[str]) -> List[int]:
        """Of the rows that have the same key, keep the last."""
        return sorted(dict(zip(self._row_keys(rows, also), rows)).values())

    def _ambiguity_message(self, metric: str, rows: Sequence[int]) -> str:
        step_names = self._names(STEPS)
        stepless = [row for row in rows if not is_number(self.steps[row])]
        if step_names and stepless:
            shown = printable(show(self.steps[stepless[0]]))
            return f'in row {stepless[0] + 1} has the {step_names[0]} "{shown}". Give it a number'
        # A column that tells repeated rows apart may be a parameter. Prefer the first that holds text.
        separating = []
        if self._has_repeats(rows, step_names):
            others = [name for name in self.columns if name not in (self.key, *step_names)]
            separating = [name for name in others if not self._has_repeats(rows, [*step_names, name])]
        name = min(separating, key=lambda name: is_number(self.columns[name][rows[0]]), default=None)
        grouping = f"If {printable(name)} is a parameter, add --group-by {printable(name)}. " if name else ""
        return (
            f"has {len(self.values)} values. {grouping}"
            f"Ask for {metric}:mean if they are episodes, or {metric}:last for a log"
        )

    def _mean(self, rows: Sequence[int], step: Optional[float] = None) -> Score:
        numbers = []
        for row in rows:
            try:
                numbers.append(to_number(self.values[row]))
            except ValueError as error:
                where = f"in row {row + 1} " if len(self.values) > 1 else ""
                raise ValueError(f"{where}{error}") from None
        # A task's only row holds its rate and is not an episode, even if all the rates are 0 or 1.
        if len(numbers) == len(self._group_by_task(rows)):
            return Score(average(numbers), None, step)
        # An episode's number groups its rollouts. It does not name a start that other seeds share.
        starts = self.column(STARTS + EPISODE_NUMBERS if self._names(ROLLOUTS) else STARTS)
        names = [normalize_name(starts[row]) for row in rows]
        keys = [(self.tasks[row], name or f"row {row}") for row, name in zip(rows, names)]
        is_named = bool(self._names(STARTS)) and all(names)
        return Score(average(numbers), episodes_of(list(zip(keys, numbers)), is_named), step)
