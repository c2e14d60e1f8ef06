"""What all curricula share: they hand out lessons, and learn from how each went."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import settings

FORMAT = 1


@dataclass(frozen=True)
class Lesson:
    """What to train on next. Levels count from 1, the easiest; the trainer decides what they mean."""

    task: str
    level: int = 1


@dataclass(frozen=True)
class GroupResult:
    """How the episodes of one lesson went, with one entry for each episode. Arrays and tensors will do."""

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
        settings.require(
            min(sizes) == max(sizes) > 0,
            "the lengths of rewards, successes and advantages",
            sizes,
            "equal and at least 1",
        )
        for name, values in (("rewards", self.rewards), ("advantages", self.advantages)):
            settings.require(all(map(math.isfinite, values)), name, values, "finite")


class Curriculum(ABC):
    """Chooses what to train on. Subclass it for a curriculum of your own."""

    @abstractmethod
    def sample(self) -> Lesson:
        """Draw the lesson for one group of episodes."""

    @abstractmethod
    def probabilities(self) -> dict[Lesson, float]:
        """The chance of every lesson at the next draw, those with none included."""

    @abstractmethod
    def update(self, results: Iterable[GroupResult]) -> None:
        """Learn from the groups of one batch."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Values to log."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """All that changes, the random state included, as values that JSON can hold."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""


class SeededCurriculum(Curriculum):
    """The tasks, the random state and the checks of the built-in curricula."""

    _KIND: str

    def __init__(self, tasks: Iterable[str], seed: int) -> None:
        names = list(tasks) if isinstance(tasks, Iterable) and not isinstance(tasks, str) else []
        settings.require(
            all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names) > 0,
            "tasks",
            tasks,
            "a list of one or more different names",
        )
        # The order of a set or of a folder's listing can differ after a restart, and the draws must not.
        self._tasks = tuple(sorted(names))
        self._random = random.Random(settings.whole("seed", seed, 0))

    def sample(self) -> Lesson:
        chances = self.probabilities()
        return self._random.choices(list(chances), list(chances.values()))[0]

    def update(self, results: Iterable[GroupResult]) -> None:
        batch = list(results)
        for result in batch:
            task = result.lesson.task
            settings.require(task in self._tasks, "a result's task", task, f"one of {list(self._tasks)}")
        self._learn(batch)

    def state_dict(self) -> dict[str, Any]:
        version, words, _ = self._random.getstate()
        return {"format": FORMAT, **self._identity(), "random": [version, list(words)], **self._learned()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, own in {"format": FORMAT, **self._identity()}.items():
            settings.require(
                state.get(name) == own, f"the saved curriculum's {name}", state.get(name), repr(own)
            )
        self._restore(state)
        version, words = state["random"]
        self._random.setstate((version, tuple(words), None))

    def _identity(self) -> dict[str, Any]:
        """What a saved state must agree on. Other settings may change on a resume."""
        return {"kind": self._KIND, "tasks": list(self._tasks)}

    @abstractmethod
    def _learn(self, batch: Sequence[GroupResult]) -> None: ...

    @abstractmethod
    def _learned(self) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> None: ...
