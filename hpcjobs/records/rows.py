"""Reduce a list of values to one score: the mean of episodes, the end of a log, or the end of training.

The rules are those of "Which rows count" in docs/logs.md.
"""

import copy
import itertools
import math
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

from .columns import (
    EPISODE_NUMBERS,
    EPISODES,
    MONITOR,
    ROLLOUTS,
    STARTS,
    STEPS,
    TASKS,
    TOTAL_NAME,
    TRAINING_STEPS,
    Row,
    Scalars,
    base_name,
    may_count_steps,
)
from .metric_names import RowChoice, is_lower_better
from .restarts import last_pass, passes_of
from .totals import equals_total
from .value_text import normalize_name, printable, show
from .values import is_boolean, is_number, to_number

LAST_EPISODES = 100
LOG_END = 50_000  # How many values of a long log are looked at, where only its end counts.
# Two steps count as the same if the lesser is this fraction of the greater.
MIN_STEP_FRACTION = 0.9


class Episodes(NamedTuple):
    """The episodes behind a score. Rollouts from one start are not independent, so `distinct` counts starts.

    `spread` is the standard deviation between starts, or None if every outcome is 0 or 1. `starts` maps each
    (task, start) to its mean outcome, if the starts are named.
    """

    played: int
    distinct: int
    spread: Optional[float] = None
    starts: Optional[Dict[Tuple[str, str], float]] = None


class CountedRows(NamedTuple):
    """Which rows made a score: `rows` of `total`, from step `first` to step `last`.

    `kind` is "last", "step", "best", "training" or "all". If the log's steps start again, `reached` is the
    furthest that they got before.
    """

    kind: str
    rows: int
    total: int
    first: Optional[float] = None
    last: Optional[float] = None
    reached: Optional[float] = None


class Score(NamedTuple):
    """One seed's value. `step` is where its log ends, unless a step was asked for."""

    value: float
    episodes: Optional[Episodes] = None
    step: Optional[float] = None
    counted: Optional[CountedRows] = None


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


def _training_window(episodes: Sequence[object]) -> int:
    """100 episodes, or a tenth of them if that is fewer."""
    return min(LAST_EPISODES, math.ceil(len(episodes) / 10))


class Rows:
    """A metric's list of values, with the other lists of the same length as the columns of a table.

    A row is passed around as its index. `counted` has the rows that are neither totals nor repeats.
    A name in `known_tasks` is a task even if it looks like a total. Errors are ValueErrors that finish a
    sentence about the metric, like those of `to_number`.
    """

    def __init__(self, holder: Row, key: str, choice: RowChoice, known_tasks: Collection[str] = ()) -> None:
        self.key, self.choice = key, choice
        self.is_log, self.unread = False, 0
        if isinstance(holder[key], Scalars):
            if choice.kind in (None, "last") and not choice.furthest:
                self.unread = max(0, len(holder[key].values) - LOG_END - 100 * choice.window)
            holder = holder[key].as_columns(key, self.unread)
            self.is_log = "step" in holder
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
        self.steps = self.column(STEPS) if self._names(STEPS) != [key] else self.column([])
        totals = set(self._total_rows(known_tasks))
        self.counted = [row for row in range(len(self.values)) if row not in totals]
        if self._names(EPISODE_NUMBERS + ROLLOUTS):
            self.counted = self._without_repeats(self.counted, list(self.columns))
        self._find_other_steps()
        self.reached = self._drop_replaced_rows()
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

    def score(self, metric: str, until: Optional[Mapping[str, float]] = None) -> Score:
        """Reduce the rows to one score. `until` gives each task a step after which its rows are ignored."""
        filled = self.with_values()
        if not filled:
            raise ValueError("is empty")
        nameless = [row for row in filled if not self.tasks[row]]
        if 0 < len(nameless) < len(filled):
            raise ValueError(f"in row {nameless[0] + 1} has no task. Name its task, or remove the row")
        filled = sorted([*filled, *self._trailing_nulls()])
        if until:
            filled = [r for r in filled if to_number(self.steps[r]) <= until.get(self.tasks[r], -math.inf)]
        kind = self.choice.kind
        if kind == "step":
            return self._at_chosen_steps(filled)._replace(step=None)
        if kind in ("best", "max", "min"):
            return self._best(filled, metric)
        if self.choice.window:
            return self._last_several(filled)
        if kind == "last":
            rows, step = self._at_latest_step(filled) or self._last_written(filled)
            return self._mean(rows, "last", step)
        if self.is_training:
            return self._training_score(filled, use_all=kind == "mean")
        if kind == "mean":
            is_log = self._steps_vary() and not self._names(EPISODES)
            # A trainer writes other metrics on other rows, which are no gaps in this one.
            score = self._mean(filled if is_log else self.counted, "all")
            return score._replace(episodes=None) if is_log else score
        return self._inferred_score(filled, metric)

    def _by_step(self, filled: Sequence[int]) -> Iterator[List[List[int]]]:
        """For each task, its rows at each step in order. Without steps, each row stands alone."""
        has_steps = all(is_number(self.steps[row]) for row in filled) and not self.is_training
        for rows in self._group_by_task(filled).values():
            found: Dict[float, List[int]] = {}
            for row in rows:
                found.setdefault(to_number(self.steps[row]) if has_steps else row, []).append(row)
            yield [found[step] for step in sorted(found)]

    def _end(self, filled: Sequence[int]) -> Optional[float]:
        """The step that the log of every task has reached."""
        if not all(is_number(self.steps[row]) for row in filled):
            return None
        tasks = self._group_by_task(filled).values()
        return min(max(to_number(self.steps[row]) for row in rows) for rows in tasks)

    def _window_mean(self, rows: Sequence[int], kind: str, step: Optional[float]) -> Score:
        """Evaluations at several steps are no episodes, and give no interval of their own."""
        score = self._mean(rows, "training" if self.is_training and kind == "last" else kind, step)
        return score if self.is_training or self._names(EPISODES) else score._replace(episodes=None)

    def _last_several(self, filled: Sequence[int]) -> Score:
        count, rows = self.choice.window, []
        for steps in self._by_step(filled):
            if len(steps) < count:
                raise ValueError(f"needs {count} values, and has {len(steps)}")
            rows += [row for same in steps[-count:] for row in same]
        return self._window_mean(rows, "last", self._end(filled))

    def _at_chosen_steps(self, filled: Sequence[int]) -> Score:
        """The rows in a range of steps, or those nearest to one step. The log must reach that far."""
        low, high, chosen = self.choice.steps[0], self.choice.steps[-1], []
        if self._end(filled) is None:
            raise ValueError("has no steps. Give each row a `step`")
        for rows in self._group_by_task(filled).values():
            steps = {row: to_number(self.steps[row]) for row in rows}
            if max(steps.values()) < MIN_STEP_FRACTION * high:
                raise ValueError(f"ends at step {max(steps.values()):.12g}")
            nearest = min(steps.values(), key=lambda step: abs(step - high))
            if low < high:
                found = [row for row in rows if low <= steps[row] <= high]
            elif abs(nearest - high) > (1 - MIN_STEP_FRACTION) * high:
                found = []
            elif self.is_training:
                before = [row for row in rows if steps[row] <= nearest]
                found = before[-_training_window(before) :]
            else:
                found = [row for row in rows if steps[row] == nearest]
            if not found:
                raise ValueError(f"has no value there. The nearest is at step {nearest:.12g}")
            chosen += found
        return self._window_mean(chosen, "step", None)

    def _best(self, filled: Sequence[int], metric: str) -> Score:
        """Each task's best step or, among episodes of training, its best stretch."""
        is_lowest = is_lower_better(metric) if self.choice.kind == "best" else self.choice.kind == "min"
        if is_lowest is None:
            raise ValueError(f"could be best when high or low. Ask for {self.key}:max or {self.key}:min")
        chosen: List[int] = []
        for steps in self._by_step([row for row in filled if is_number(self.values[row])] or filled):
            means = [average([to_number(self.values[row]) for row in rows]) for rows in steps]
            width = _training_window(steps) if self.is_training else 1
            if width > 1:
                sums = [0.0, *itertools.accumulate(means)]
                means = [end - start for start, end in zip(sums, sums[width:])]
            first = means.index(min(means) if is_lowest else max(means))
            chosen += [row for rows in steps[first : first + width] for row in rows]
        return self._window_mean(chosen, "best", self._end(filled))

    def _inferred_score(self, filled: Sequence[int], metric: str) -> Score:
        """The mean of episodes or the end of a log. Rows that could be either are refused."""
        is_episodes = bool(self._names(EPISODES)) or "episodes" in metric[: -len(self.key)].lower()
        latest = self._at_latest_step(filled)
        rows = self.counted
        step: Optional[float] = None
        if self._steps_vary():
            # With one row for each episode, "step" may be the episode's length or a point in training.
            # It is taken as a length only if it is out of order.
            is_row_per_episode = is_episodes or self._has_outcomes(filled)
            if self._names(EPISODES) and (self._has_repeats(rows) or self._counts_episodes()):
                is_row_per_episode = False
            if latest and not is_row_per_episode:
                rows, step = latest
            elif latest or not is_row_per_episode:
                raise ValueError(self._ambiguity_message(metric, filled))
        elif latest and (self.is_log or self._names(["_step"])):  # W&B exports last values with their step.
            rows, step = latest
        score = self._mean(rows, "all" if step is None else "last", step)
        is_binary = score.episodes is not None and score.episodes.spread is None
        if (is_episodes or is_binary or self.is_log) and not self._names(EPISODE_NUMBERS + ROLLOUTS):
            return score
        # Trainers often log their last step twice.
        unique = rows if step is None else self._without_repeats(rows, [*self._names(STEPS), self.key])
        if self._has_repeats(unique):
            raise ValueError(self._ambiguity_message(metric, rows))
        return score if len(unique) == len(rows) else self._mean(unique, "last", step)

    def _has_outcomes(self, rows: Sequence[int]) -> bool:
        return all(is_boolean(self.values[row]) for row in rows)

    def _counts_episodes(self) -> bool:
        """Whether the episode's number is a counter in a log: it skips, while the steps rise evenly."""
        numbers, steps = self._rising_column(EPISODE_NUMBERS), self._rising_column(STEPS)
        gaps = {later - earlier for earlier, later in zip(steps, steps[1:])}
        has_lengths = bool(self._names(["episode_length", "ep_len", "length"]))
        skips = bool(numbers) and all(later - earlier > 1 for earlier, later in zip(numbers, numbers[1:]))
        return skips and bool(gaps) and 0 not in gaps and (has_lengths or len(gaps) == 1 < len(steps) - 1)

    def _find_other_steps(self) -> None:
        """Take a column such as `n_updates` for the step, if it rises too steadily to hold lengths."""
        if self._names(STEPS + EPISODES) or self._has_outcomes(self.with_values()):
            return
        for name in (name for name in self.columns if name != self.key and may_count_steps(name)):
            steps = self._rising_column([name.lower()])
            is_even = len({later - earlier for earlier, later in zip(steps, steps[1:])}) == 1
            if len(set(steps)) >= (3 if is_even else 5) and len(set(steps)) > len(steps) / 2:
                self._spellings["step"], self.steps = name, self.columns[name]
                return

    def _drop_replaced_rows(self) -> Optional[float]:
        """Where the steps start again, later rows replace earlier ones. Returns how far those had got."""
        filled, reached = self.with_values(), []
        replaced: Set[int] = set()
        is_episodes = self.choice.kind == "mean" and self._names(EPISODES) and not self._has_repeats(filled)
        is_log = self.is_log or not (is_episodes or self._has_outcomes(filled))
        if not is_log or not all(is_number(self.steps[row]) for row in filled):
            return None
        for rows in self._group_by_task(filled).values():
            passes = passes_of([(to_number(self.steps[row]), row) for row in rows])
            # Lightning's `validate` and `add_hparams` log once more at step 0, after the training.
            if len(passes) > 1 and passes[-1][-1][0] == 0 and len(passes[-2]) > 1:
                replaced.update(row for _, row in passes.pop())
            if len(passes) > 1 and (self.is_log or self._is_one_run(passes)):
                replaced |= set(rows) - set(last_pass(passes, self.choice.furthest))
                reached.append(max(own[-1][0] for own in passes[:-1]))
        if replaced:
            max_replaced = max(replaced)
            # Nulls after the last replaced row stay, as they may show that the run has diverged.
            nulls = [row for row in self.counted if self.values[row] is None and row > max_replaced]
            self.counted = sorted([*(row for row in filled if row not in replaced), *nulls])
        return max(reached, default=None)

    def _is_one_run(self, passes: Sequence[Sequence[Tuple[float, int]]]) -> bool:
        """Whether these are a run and its restarts, and not unsorted rows, lengths, or several settings."""
        steps = [{step for step, _ in own} for own in passes]
        repeats = all(min(later) in set().union(*steps[:place]) for place, later in enumerate(steps) if place)
        goes_on = sum(map(len, steps)) >= 5 * len(steps) and max(steps[-1]) == max(map(max, steps))
        if min(map(len, steps)) < 2 or not (repeats or goes_on):
            return False
        for name in (name for name in self.columns if name != self.key):
            cells = [{show(self.columns[name][row]) for _, row in own} for own in passes]
            if max(map(len, cells)) == 1 < len(set().union(*cells)):
                return False
        return True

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
        return equals_total(self.tasks[row], self.values[row], [self.values[r] for r in others], weights)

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
        last: List[int] = []
        for rows in self._group_by_task(filled).values():
            last += rows if use_all else rows[-_training_window(rows) :]
        step = to_number(self.steps[filled[-1]]) if is_number(self.steps[filled[-1]]) else None
        return self._mean(last, "training", step)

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
            f"has {len(self.with_values())} values. {grouping}"
            f"Ask for {metric}:mean if they are episodes, or {metric}:last for a log"
        )

    def _mean(self, rows: Sequence[int], kind: str, step: Optional[float] = None) -> Score:
        numbers = []
        for row in rows:
            try:
                numbers.append(to_number(self.values[row]))
            except ValueError as error:
                where = f"in row {row + 1} " if len(self.values) > 1 else ""
                raise ValueError(f"{where}{error}") from None
        steps = [to_number(self.steps[row]) for row in rows if is_number(self.steps[row])]
        span = min(steps, default=None), max(steps, default=None)
        counted = CountedRows(kind, len(rows), self.unread + len(self.with_values()), *span, self.reached)
        # A task's only row holds its rate and is not an episode, even if all the rates are 0 or 1.
        if len(numbers) == len(self._group_by_task(rows)):
            return Score(average(numbers), None, step, counted)
        # An episode's number groups its rollouts. It does not name a start that other seeds share.
        starts = self.column(STARTS + EPISODE_NUMBERS if self._names(ROLLOUTS) else STARTS)
        names = [normalize_name(starts[row]) for row in rows]
        keys = [(self.tasks[row], name or f"row {row}") for row, name in zip(rows, names)]
        is_named = bool(self._names(STARTS)) and all(names)
        return Score(average(numbers), episodes_of(list(zip(keys, numbers)), is_named), step, counted)
