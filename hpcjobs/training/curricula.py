"""Curricula choose the task and level to train on next, and adapt to the results."""

import math
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from . import validation

FORMAT = 1

_REACH = 3

# A mean that is exactly at its threshold can come out one rounding below it.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Lesson:
    """What to train on next. Levels count from 1, the easiest; the trainer decides what they mean."""

    task: str
    level: int = 1


@dataclass(frozen=True)
class GroupResult:
    """The results of one lesson, with an entry for each episode. Arrays and tensors are accepted."""

    lesson: Lesson
    rewards: Sequence[float]
    successes: Sequence[bool]
    advantages: Sequence[float]

    def __post_init__(self) -> None:
        # Plain copies: the trainer may reuse its buffers, and a curriculum's state has to stay JSON.
        object.__setattr__(self, "rewards", tuple(map(float, self.rewards)))
        object.__setattr__(self, "successes", tuple(map(bool, self.successes)))
        object.__setattr__(self, "advantages", tuple(map(float, self.advantages)))
        sizes = (len(self.rewards), len(self.successes), len(self.advantages))
        validation.require(
            min(sizes) == max(sizes) > 0,
            "the lengths of rewards, successes and advantages",
            sizes,
            "equal and at least 1",
        )
        for name, values in (("rewards", self.rewards), ("advantages", self.advantages)):
            validation.require(all(map(math.isfinite, values)), name, values, "finite")


class Curriculum(ABC):
    """Chooses what to train on. Subclass it for a curriculum of your own."""

    @abstractmethod
    def sample(self) -> Lesson:
        """Draw the lesson for one group of episodes."""

    @abstractmethod
    def probabilities(self) -> dict[Lesson, float]:
        """Return the probability of every lesson at the next draw, including those at zero."""

    @abstractmethod
    def update(self, results: Iterable[GroupResult]) -> None:
        """Learn from the groups of one batch."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Values to log."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return all that changes, including the random state, as JSON values."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class SeededCurriculum(Curriculum):
    """The base of the built-in curricula. It holds the tasks and the random state, and checks inputs."""

    _KIND: str

    def __init__(self, tasks: Iterable[str], seed: int) -> None:
        names = list(tasks) if isinstance(tasks, Iterable) and not isinstance(tasks, str) else []
        validation.require(
            all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names) > 0,
            "tasks",
            tasks,
            "a list of one or more different names",
        )
        # The order of a set or of a folder's listing can differ after a restart, and the draws must not.
        self._tasks = tuple(sorted(names))
        self._random = random.Random(validation.integer("seed", seed, 0))

    def sample(self) -> Lesson:
        chances = self.probabilities()
        return self._random.choices(list(chances), list(chances.values()))[0]

    def update(self, results: Iterable[GroupResult]) -> None:
        batch = list(results)
        for result in batch:
            task = result.lesson.task
            validation.require(task in self._tasks, "a result's task", task, f"one of {list(self._tasks)}")
        self._learn(batch)

    def state_dict(self) -> dict[str, Any]:
        version, words, _ = self._random.getstate()
        return {"format": FORMAT, **self._identity(), "random": [version, list(words)], **self._own_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, own in {"format": FORMAT, **self._identity()}.items():
            validation.require(
                state.get(name) == own, f"the saved curriculum's {name}", state.get(name), repr(own)
            )
        self._restore(state)
        version, words = state["random"]
        self._random.setstate((version, tuple(words), None))

    def _identity(self) -> dict[str, Any]:
        """Return the settings that a saved state must match. The others may change on a resume."""
        return {"kind": self._KIND, "tasks": list(self._tasks)}

    @abstractmethod
    def _learn(self, batch: Sequence[GroupResult]) -> None: ...

    @abstractmethod
    def _own_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> None: ...


class Bandit(SeededCurriculum):
    """Draws tasks by a softmax over a running mean Q of their signal. The level is always 1.

    The signal is `adv`, the mean absolute advantage, or `progress`, the signed change of the mean reward
    since the task was last in a batch. `floor` is each task's least probability.
    """

    _KIND = "bandit"

    def __init__(
        self,
        tasks: Iterable[str],
        *,
        seed: int = 0,
        signal: str = "adv",
        lr: float = 0.1,
        temperature: float = 1.0,
        floor: float = 0.02,
    ) -> None:
        super().__init__(tasks, seed)
        validation.require(signal in ("adv", "progress"), "signal", signal, "'adv' or 'progress'")
        self._signal = signal
        self._lr = validation.positive("lr", lr, 1)
        self._temperature = validation.positive("temperature", temperature)
        self._floor = validation.number("floor", floor, 0, 1)
        self._q = dict.fromkeys(self._tasks, 0.0)
        self._last_rewards: dict[str, float] = {}

    def probabilities(self) -> dict[Lesson, float]:
        return {Lesson(task): weight for task, weight in self._weights().items()}

    def metrics(self) -> dict[str, float]:
        values = {}
        for task, weight in self._weights().items():
            values[f"bandit/{task}/q"] = self._q[task]
            values[f"bandit/{task}/weight"] = weight
        return values

    def _weights(self) -> dict[str, float]:
        best = max(self._q.values())
        powers = {task: math.exp((q - best) / self._temperature) for task, q in self._q.items()}
        total = math.fsum(powers.values())
        above = {task: max(power / total - self._floor, 0) for task, power in powers.items()}
        spare = 1 - len(self._tasks) * self._floor
        all_above = math.fsum(above.values())
        if spare <= 0 or all_above == 0:
            return dict.fromkeys(self._tasks, 1 / len(self._tasks))
        return {task: self._floor + spare * part / all_above for task, part in above.items()}

    def _learn(self, batch: Sequence[GroupResult]) -> None:
        for task in self._tasks:
            groups = [result for result in batch if result.lesson.task == task]
            signal = self._observe(task, groups) if groups else 0.0
            self._q[task] = (1 - self._lr) * self._q[task] + self._lr * signal

    def _observe(self, task: str, groups: Sequence[GroupResult]) -> float:
        episodes = sum(len(group.rewards) for group in groups)
        reward = math.fsum(value for group in groups for value in group.rewards) / episodes
        change = reward - self._last_rewards.get(task, reward)
        self._last_rewards[task] = reward
        if self._signal == "progress":
            return change
        return math.fsum(abs(value) for group in groups for value in group.advantages) / episodes

    def _own_state(self) -> dict[str, Any]:
        return {"q": dict(self._q), "last_rewards": dict(self._last_rewards)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._q = {task: state["q"][task] for task in self._tasks}
        self._last_rewards = dict(state["last_rewards"])


@dataclass
class _TaskLevel:
    target: int
    outcomes: list[bool] = field(default_factory=list)
    cooldown: int = 0

    @property
    def accuracy(self) -> float:
        return sum(self.outcomes) / len(self.outcomes) if self.outcomes else 0.0


class AdaptiveDifficulty(SeededCurriculum):
    """Draws a task evenly, and then a level near that task's target.

    `floor` gives each level's least probability, and by its length the number of levels.
    """

    _KIND = "difficulty"

    def __init__(
        self,
        tasks: Iterable[str],
        *,
        seed: int = 0,
        start: int = 1,
        window: int = 20,
        cooldown: int = 10,
        raise_at: float = 0.75,
        lower_at: float = 0.25,
        floor: Sequence[float] = (0.20, 0.15, 0.10, 0.05, 0.0),
    ) -> None:
        super().__init__(tasks, seed)
        self._floor = validation.number_list("floor", floor, 0, 1)
        validation.require(
            len(self._floor) > 0 and math.fsum(self._floor) < 1,
            "floor",
            floor,
            "a probability for each level, with a sum below 1",
        )
        self._levels = range(1, len(self._floor) + 1)
        self._window = validation.integer("window", window, 1)
        self._cooldown = validation.integer("cooldown", cooldown, 0)
        self._raise_at = validation.number("raise_at", raise_at, 0, 1)
        self._lower_at = validation.number("lower_at", lower_at, 0, 1)
        validation.require(lower_at < raise_at, "lower_at", lower_at, f"below raise_at ({raise_at})")
        start = validation.integer("start", start, 1, len(self._levels))
        self._task_levels = {task: _TaskLevel(start) for task in self._tasks}

    def sample(self) -> Lesson:
        task = self._random.choice(self._tasks)
        return Lesson(task, self._random.choices(self._levels, list(self._chances(task).values()))[0])

    def probabilities(self) -> dict[Lesson, float]:
        return {
            Lesson(task, level): chance / len(self._tasks)
            for task in self._tasks
            for level, chance in self._chances(task).items()
        }

    def metrics(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for task, task_level in self._task_levels.items():
            values[f"difficulty/{task}/target"] = task_level.target
            values[f"difficulty/{task}/rolling_acc"] = task_level.accuracy
            chances = self._chances(task)
            for level in (1, (len(chances) + 1) // 2, len(chances)):
                values[f"difficulty/{task}/dist_d{level}"] = chances[level]
        return values

    def _chances(self, task: str) -> dict[int, float]:
        target = self._task_levels[task].target
        nearness = [max(0, _REACH - abs(target - level)) for level in self._levels]
        share = (1 - math.fsum(self._floor)) / sum(nearness)
        return {level: self._floor[level - 1] + share * nearness[level - 1] for level in self._levels}

    def _learn(self, batch: Sequence[GroupResult]) -> None:
        for result in batch:
            self._record(
                self._task_levels[result.lesson.task], 2 * sum(result.successes) > len(result.successes)
            )

    def _record(self, task_level: _TaskLevel, correct: bool) -> None:
        task_level.outcomes = [*task_level.outcomes, correct][-self._window :]
        task_level.cooldown = max(0, task_level.cooldown - 1)
        if task_level.cooldown or len(task_level.outcomes) < self._window:
            return
        if task_level.accuracy >= self._raise_at:
            move = 1
        elif task_level.accuracy <= self._lower_at:
            move = -1
        else:
            return
        if task_level.target + move in self._levels:
            task_level.target += move
            task_level.cooldown = self._cooldown

    def _identity(self) -> dict[str, Any]:
        return {**super()._identity(), "levels": len(self._levels)}

    def _own_state(self) -> dict[str, Any]:
        return {"standings": {task: asdict(task_level) for task, task_level in self._task_levels.items()}}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._task_levels = {task: _TaskLevel(**state["standings"][task]) for task in self._tasks}


class Phases(SeededCurriculum):
    """Draws a task evenly. The level is the phase, and there is one more phase than `thresholds`.

    A phase lasts `min_episodes`, and then until the mean reward of the last `window` reaches its threshold.
    """

    _KIND = "phases"

    def __init__(
        self,
        tasks: Iterable[str],
        *,
        seed: int = 0,
        thresholds: Sequence[float] = (0.6, 1.0),
        min_episodes: int = 500,
        window: int = 200,
    ) -> None:
        super().__init__(tasks, seed)
        self._thresholds = validation.number_list("thresholds", thresholds)
        self._min_episodes = validation.integer("min_episodes", min_episodes, 0)
        self._window = validation.integer("window", window, 1)
        self._rewards: deque[float] = deque(maxlen=self._window)
        self._phase = 1
        self._episodes = 0

    def sample(self) -> Lesson:
        return Lesson(self._random.choice(self._tasks), self._phase)

    def probabilities(self) -> dict[Lesson, float]:
        return {
            Lesson(task, phase): 1 / len(self._tasks) if phase == self._phase else 0.0
            for task in self._tasks
            for phase in range(1, len(self._thresholds) + 2)
        }

    def metrics(self) -> dict[str, float]:
        return {
            "phases/phase": self._phase,
            "phases/episodes": self._episodes,
            "phases/rolling_reward": self._mean_reward(),
        }

    def _mean_reward(self) -> float:
        return math.fsum(self._rewards) / len(self._rewards) if self._rewards else 0.0

    def _learn(self, batch: Sequence[GroupResult]) -> None:
        for result in batch:
            for reward in result.rewards:
                # An episode that was drawn before a change says nothing about the new phase.
                if result.lesson.level == self._phase:
                    self._record(reward)

    def _record(self, reward: float) -> None:
        self._rewards.append(reward)
        self._episodes += 1
        if (
            self._phase <= len(self._thresholds)
            and self._episodes >= self._min_episodes
            and len(self._rewards) == self._window
            and self._mean_reward() >= self._thresholds[self._phase - 1] - _ROUNDING
        ):
            self._phase += 1
            self._episodes = 0
            self._rewards.clear()

    def _identity(self) -> dict[str, Any]:
        return {**super()._identity(), "phases": len(self._thresholds) + 1}

    def _own_state(self) -> dict[str, Any]:
        return {"phase": self._phase, "episodes": self._episodes, "rewards": list(self._rewards)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._phase, self._episodes = state["phase"], state["episodes"]
        self._rewards = deque(state["rewards"], maxlen=self._window)
