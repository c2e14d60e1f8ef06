"""One score from many rows: the mean of episodes, the end of a log, or the last episodes of training."""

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

STEPS = (
    *("step", "global_step", "_step", "env_steps", "timestep", "timesteps", "total_timesteps"),
    *("totalenvinteracts", "iteration", "training_iteration", "iter", "num_updates", "epoch"),
)
STARTS = ("start_seed", "episode_seed", "start_id")
NUMBERS = ("episode", "episode_id", "episode_index", "episode_idx", "episode_ix")
ROLLOUTS = ("rollout", "trial")
EPISODES = (*NUMBERS, *ROLLOUTS, *STARTS)
TASKS = ("task", "task_name", "task_id", "env_id", "env_name", "env")
MONITOR = ("r", "l", "t")  # Stable-Baselines3's reward, length and time.
LAST_EPISODES = 100
Row = Mapping[str, Any]


class Episodes(NamedTuple):
    """The evidence behind a score. Rollouts from one start are not independent, so they count as one.

    `spread` is the standard deviation between starts, or None where every outcome is 0 or 1.
    `starts` holds each (task, start)'s mean outcome, where the starts are named.
    """

    played: int
    distinct: int
    spread: Optional[float] = None
    starts: Optional[Dict[Tuple[str, str], float]] = None


class Score(NamedTuple):
    """One seed's value. A log has its last `step`, and a `window` is (counted, all) training episodes."""

    value: float
    episodes: Optional[Episodes] = None
    step: Optional[float] = None
    window: Optional[Tuple[int, int]] = None


def average(values: Collection[float]) -> float:
    return math.fsum(values) / len(values)


def episodes_of(outcomes: Sequence[Tuple[Tuple[str, str], float]], is_named: bool) -> Episodes:
    """From the (task, start) and the outcome of each rollout."""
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
    """Loggers put a section first, as in time/total_timesteps."""
    return column.lower().rpartition("/")[2]


def is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def as_columns(rows: Sequence[Row]) -> Dict[str, List[Any]]:
    """A key that a row lacks is "", as an empty cell is. None is a null that was written."""
    flat = [flatten(row) for row in rows]
    names = dict.fromkeys(name for row in flat for name in row)
    return {name: [row.get(name, "") for row in flat] for name in names}


def flatten(row: Row, prefix: str = "") -> Dict[str, Any]:
    flat: Dict[str, Any] = {}
    for key, value in row.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flat


class Rows:
    """A list of values, and the lists that run beside it. Methods raise ValueError as `to_number` does.

    `places` are the rows that count. `known_tasks` are tasks for sure, whatever they are called.
    """

    def __init__(self, holder: Row, key: str, known_tasks: Collection[str] = ()) -> None:
        self.key = key
        self.values: List[Any] = holder[key]
        self.columns = {n: v for n, v in holder.items() if isinstance(v, list) and len(v) == len(self.values)}
        self._spellings = {base_name(name): name for name in self.columns if base_name(name) in STEPS}
        self._spellings.update((name.lower(), name) for name in self.columns)
        if len(set(map(show, self.column(["seed"])))) > 1:  # Within one run, as LeRobot names its starts.
            self._spellings.setdefault("start_seed", self._spellings["seed"])
        for name in ("env_id", "env"):  # A number there is that of a worker.
            if all(show(cell).isdecimal() for cell in self.column([name])):
                self._spellings.pop(name, None)
        self.tasks = (
            list(map(normalize_name, self.column(TASKS))) if self.named(TASKS) else [""] * len(self.values)
        )
        self.steps = self.column(STEPS)
        totals = set(self._totals(known_tasks))
        self.places = [place for place in range(len(self.values)) if place not in totals]
        if self.named(NUMBERS + ROLLOUTS):
            self.places = self._once_each(self.places, list(self.columns))
        self.is_training = self._find_training_steps()

    def named(self, names: Iterable[str]) -> List[str]:
        """Those of these columns that it has, in any letter case."""
        return [self._spellings[name] for name in names if name in self._spellings]

    def column(self, names: Iterable[str]) -> List[Any]:
        return next((self.columns[name] for name in self.named(names)), [None] * len(self.values))

    @property
    def given(self) -> List[int]:
        return [place for place in self.places if self.values[place] not in (None, "")]

    def by_task(self) -> Dict[str, "Rows"]:
        found = {}
        for task, places in self._task_places(self.places).items():
            found[task] = copy.copy(self)
            found[task].places = places
        return found

    def score(self, how: Optional[str], metric: str, until: Optional[Mapping[str, float]] = None) -> Score:
        """`how` is "mean", "last", or None to tell from the rows. Where they do not tell, it refuses.

        `until` has a step for each task, after which a log's rows do not count.
        """
        given = self.given
        if not given:
            raise ValueError("is empty")
        nameless = [place for place in given if not self.tasks[place]]
        if 0 < len(nameless) < len(given):
            raise ValueError(f"in row {nameless[0] + 1} has no task. Name its task, or remove the row")
        given = sorted([*given, *self._diverged()])
        if until:
            given = [p for p in given if to_number(self.steps[p]) <= until.get(self.tasks[p], -math.inf)]
        if self.is_training and how != "last":
            return self._last_episodes(given, is_all=how == "mean")
        has_steps = len({show(self.steps[place]) for place in self.places}) > 1
        if how == "mean":
            score = self._mean(self.places)
            return score._replace(episodes=None) if has_steps and not self.named(EPISODES) else score
        end = self._end(given)
        if how == "last":
            return self._mean(*end or self._tail(given))
        is_episodes = bool(self.named(EPISODES)) or "episodes" in metric[: -len(self.key)].lower()
        # Weights & Biases exports a run's last values with their step.
        places, step = end if end and self.named(["_step"]) and not has_steps else (self.places, None)
        if has_steps:
            # Beside each episode, a step may be its length, or a place in training.
            is_truths = all(is_boolean(self.values[place]) for place in given)
            is_each_once = (is_episodes or is_truths) and not (self.named(EPISODES) and self._repeat(places))
            if end and not is_each_once:
                places, step = end
            elif end or not is_each_once:
                raise ValueError(self._doubt(metric, given))
        score = self._mean(places, step)
        is_outcomes = score.episodes is not None and score.episodes.spread is None
        if (is_episodes or is_outcomes) and not self.named(NUMBERS + ROLLOUTS):
            return score
        # Trainers often log their last step twice.
        once = places if step is None else self._once_each(places, [*self.named(STEPS), self.key])
        if self._repeat(once):
            raise ValueError(self._doubt(metric, places))
        return score if len(once) == len(places) else self._mean(once, step)

    def _totals(self, known_tasks: Collection[str]) -> Iterator[int]:
        """Rows whose task is blank or a word like "mean", and whose value is that summary of the others."""
        names = {task for task in set(self.tasks) if not task or TOTAL_NAME.fullmatch(task)}
        if not any(self.tasks) or not names:
            return
        together: Dict[str, List[int]] = {}
        for place in range(len(self.values)):
            together.setdefault("" if self.named(EPISODES) else show(self.steps[place]), []).append(place)
        for places in together.values():
            named = {task: own for task, own in self._task_places(places).items() if task in names}
            suspects = [own[0] for task, own in named.items() if len(own) == 1 and task not in known_tasks]
            for before, place in zip([-1, *suspects], suspects):
                # The other suspects may be summaries too, or tasks that this one sums up, or end a section.
                rivals = [[p for p in places if p not in left_out] for left_out in (suspects, [place])]
                section = [p for p in places if before < p < place]
                rivals += [section] if len(section) > 1 else []
                if self.values[place] == "" or any(self._sums_up(place, others) for others in rivals):
                    yield place

    def _sums_up(self, place: int, others: Sequence[int]) -> bool:
        weights = [[column[other] for other in others] for column in self.columns.values()]
        return is_total(self.tasks[place], self.values[place], [self.values[p] for p in others], weights)

    def _find_training_steps(self) -> bool:
        """Whether there is a row for each episode of training. If so, `steps` count the steps so far."""
        if len(self.named(MONITOR)) == len(MONITOR):
            lengths = (to_number(cell) if is_number(cell) else 0 for cell in self.column(["l"]))
            self.steps = list(itertools.accumulate(lengths))
            return True
        numbers = self._rising(NUMBERS)
        is_numbered = bool(numbers) and numbers[-1] - numbers[0] == len(set(numbers)) - 1 == len(numbers) - 1
        is_cleanrl = base_name(self.key).startswith("episodic_") and "eval" not in self.key
        if not is_numbered and not is_cleanrl:
            return False
        for name in (*STEPS, "total_steps"):
            steps = self._rising([name])
            # A few episodes' lengths may rise by chance, and "step" is often a length.
            is_each_own = len(set(steps)) > len(steps) / (64 if is_cleanrl and len(set(steps)) >= 10 else 2)
            if len(steps) >= (10 if name == "step" else 5) and is_each_own:
                self.steps = self.column([name])
                return True
        explores = len(set(map(show, self.column(["epsilon", "exploration_rate"])))) > 2
        return explores or (
            is_numbered and not self.named(STARTS) and not any(self.tasks) and self._improves()
        )

    def _improves(self) -> bool:
        """Whether a hundred or more episodes get better from each quarter to the next, far beyond chance."""
        size = len(self.places) // 4
        if size < 25 or not all(is_number(self.values[place]) for place in self.places):
            return False
        quarters = [[to_number(self.values[p]) for p in self.places[i * size :][:size]] for i in range(4)]
        means = list(map(average, quarters))
        noise = math.sqrt(sum(statistics.pvariance(quarters[i]) for i in (0, 3)) / size)
        return means == sorted(set(means)) and means[3] - means[0] > 6 * noise

    def _rising(self, names: Sequence[str]) -> List[float]:
        """The column's numbers, if they never fall."""
        cells = self.column(names)
        if not self.named(names) or not all(is_number(cells[place]) for place in self.places):
            return []
        numbers = [to_number(cells[place]) for place in self.places]
        return numbers if numbers == sorted(numbers) else []

    def _last_episodes(self, given: Sequence[int], is_all: bool) -> Score:
        last: List[int] = []
        for places in self._task_places(given).values():
            last += places if is_all else places[-min(LAST_EPISODES, math.ceil(len(places) / 10)) :]
        step = to_number(self.steps[given[-1]]) if is_number(self.steps[given[-1]]) else None
        return self._mean(last, step)._replace(window=(len(last), len(given)))

    def _task_places(self, places: Iterable[int]) -> Dict[str, List[int]]:
        found: Dict[str, List[int]] = {}
        for place in places:
            found.setdefault(self.tasks[place], []).append(place)
        return found

    def _end(self, given: Sequence[int]) -> Optional[Tuple[List[int], float]]:
        """Each task's rows at its latest step, where they run through their steps one way or the other."""
        if not all(is_number(self.steps[place]) for place in given):
            return None
        last, ends = [], []
        for places in self._task_places(given).values():
            order = [to_number(self.steps[place]) for place in places]
            if order not in (sorted(order), sorted(order, reverse=True)):
                return None
            ends.append(max(order))
            last += [place for place, step in zip(places, order) if step == ends[-1]]
        return last, min(ends)

    def _tail(self, given: Sequence[int]) -> Tuple[List[int], Optional[float]]:
        """Each task's last row, and the other episodes of that row's step. A resumed log is out of order."""
        steps, episodes = self.steps, self.column(EPISODES)
        last: List[int] = []
        for places in self._task_places(given).values():
            step = steps[places[-1]]
            seen: Set[str] = set()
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
        written = (place for place in self.places if self.values[place] != "")
        for places in self._task_places(written).values():
            nulls = [place for place in places if self.values[place] is None]
            if len(nulls) < len(places) and nulls == places[-len(nulls) :]:
                yield from nulls

    def _keys(self, places: Iterable[int], also: Sequence[str] = ()) -> List[Tuple[str, ...]]:
        names = [*self.named(TASKS + EPISODES), *also]
        return [tuple(show(self.columns[name][place]) for name in names) for place in places]

    def _repeat(self, places: Iterable[int], also: Sequence[str] = ()) -> bool:
        """Whether two rows claim the same task and episode."""
        keys = self._keys(places, also)
        return len(set(keys)) < len(keys)

    def _once_each(self, places: Sequence[int], also: Sequence[str]) -> List[int]:
        """Without rows that repeat another's task, its episode, and these columns."""
        return sorted(dict(zip(self._keys(places, also), places)).values())

    def _doubt(self, metric: str, places: Sequence[int]) -> str:
        steps = self.named(STEPS)
        for place in places if steps else ():
            if not is_number(self.steps[place]):
                shown = printable(show(self.steps[place]))
                return f'in row {place + 1} has the {steps[0]} "{shown}". Give it a number'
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

    def _mean(self, places: Sequence[int], step: Optional[float] = None) -> Score:
        numbers = []
        for place in places:
            try:
                numbers.append(to_number(self.values[place]))
            except ValueError as error:
                raise ValueError(f"in row {place + 1} " * (len(self.values) > 1) + str(error)) from None
        # One row for each task holds that task's rate, even where all the rates are 0 or 1.
        if len(numbers) == len(self._task_places(places)):
            return Score(average(numbers), None, step)
        # An episode's number tells its rollouts from the others', but need not mean one start in all seeds.
        starts = self.column(STARTS + NUMBERS if self.named(ROLLOUTS) else STARTS)
        names = [normalize_name(starts[place]) for place in places]
        keys = [(self.tasks[place], name or f"row {place}") for place, name in zip(places, names)]
        is_named = bool(self.named(STARTS)) and all(names)
        return Score(average(numbers), episodes_of(list(zip(keys, numbers)), is_named), step)


# With a word or two beside it, as in "macro avg", "Std Dev" or "Mean (3 tasks)".
TOTAL_NAME = re.compile(
    r"(?:[a-z0-9]+[ _-](?!all))?(total|sum|mean|average|avg|median|std|stdev|overall|all)"
    r"(?:[\W_]+[a-z0-9]+){0,2}\W*",
    re.IGNORECASE,
)


def without_totals(rows: List[Any], numbered: Sequence[str], tasks: Sequence[str]) -> List[Any]:
    """Leaves out rows with a word like "mean" in a column of numbers, and a last row that starts "total".

    A task may really have such a name. `is_total` decides that, once the metric is known.
    """

    def is_left_out(row: Mapping[str, Any]) -> bool:
        first, value = next(iter(row.items()), ("", None))
        if row is rows[-1] and show(value).lower() == "total" and first.lower() not in tasks:
            return True
        return any(TOTAL_NAME.fullmatch(show(cell)) for name, cell in row.items() if name.lower() in numbered)

    return [row for row in rows if not is_left_out(row)] or rows


def is_total(name: str, cell: Any, others: Sequence[Any], weights: Sequence[Sequence[Any]]) -> bool:
    """Whether `cell` is, to its printed digits, the summary of `others` that its row is named for."""
    if not others or not all(map(is_number, [cell, *others])):
        return False
    value, values = to_number(cell), [to_number(other) for other in others]
    finest = min(map(precision_of, [cell, *others]))
    # JSON prints 1.00 as 1, and the other rows may have been rounded after they were summed up.
    slack = finest / 2 if value.is_integer() else precision_of(cell) / 2
    slack += finest / 2 if finest <= abs(value) / 20 else 0
    named = TOTAL_NAME.fullmatch(name)
    totals = _possible_totals(named[1].lower().replace("stdev", "std") if named else "", values, weights)
    return any(abs(value - total) <= slack + 1e-9 for total in totals)


def _possible_totals(name: str, values: List[float], weights: Sequence[Sequence[Any]]) -> Iterator[float]:
    if name == "median":
        yield statistics.median(values)
    elif name == "std":
        yield statistics.pstdev(values)
        yield statistics.stdev(values) if len(values) > 1 else 0
    if name not in ("median", "std", "mean", "average", "avg"):
        yield math.fsum(values)
    if name not in ("median", "std", "sum"):
        for column in [[1] * len(values), *(column for column in weights if all(map(is_number, column)))]:
            shares = [to_number(cell) for cell in column]
            if min(shares) >= 1 and all(share.is_integer() for share in shares):
                yield math.fsum(value * share for value, share in zip(values, shares)) / sum(shares)
