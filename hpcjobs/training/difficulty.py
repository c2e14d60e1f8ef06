"""A target level for each task, which follows the recent accuracy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from . import settings
from .curriculum import GroupResult, Lesson, SeededCurriculum

_REACH = 3


@dataclass
class _Standing:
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
        self._floor = settings.several("floor", floor, 0, 1)
        settings.require(
            len(self._floor) > 0 and math.fsum(self._floor) < 1,
            "floor",
            floor,
            "a probability for each level, with a sum below 1",
        )
        self._levels = range(1, len(self._floor) + 1)
        self._window = settings.whole("window", window, 1)
        self._cooldown = settings.whole("cooldown", cooldown, 0)
        self._raise_at = settings.number("raise_at", raise_at, 0, 1)
        self._lower_at = settings.number("lower_at", lower_at, 0, 1)
        settings.require(lower_at < raise_at, "lower_at", lower_at, f"below raise_at ({raise_at})")
        start = settings.whole("start", start, 1, len(self._levels))
        self._standings = {task: _Standing(start) for task in self._tasks}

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
        for task, standing in self._standings.items():
            values[f"difficulty/{task}/target"] = standing.target
            values[f"difficulty/{task}/rolling_acc"] = standing.accuracy
            chances = self._chances(task)
            for level in (1, (len(chances) + 1) // 2, len(chances)):
                values[f"difficulty/{task}/dist_d{level}"] = chances[level]
        return values

    def _chances(self, task: str) -> dict[int, float]:
        target = self._standings[task].target
        nearness = [max(0, _REACH - abs(target - level)) for level in self._levels]
        share = (1 - math.fsum(self._floor)) / sum(nearness)
        return {level: self._floor[level - 1] + share * nearness[level - 1] for level in self._levels}

    def _learn(self, batch: Sequence[GroupResult]) -> None:
        for result in batch:
            self._record(
                self._standings[result.lesson.task], 2 * sum(result.successes) > len(result.successes)
            )

    def _record(self, standing: _Standing, correct: bool) -> None:
        standing.outcomes = [*standing.outcomes, correct][-self._window :]
        standing.cooldown = max(0, standing.cooldown - 1)
        if standing.cooldown or len(standing.outcomes) < self._window:
            return
        move = (standing.accuracy >= self._raise_at) - (standing.accuracy <= self._lower_at)
        if move and standing.target + move in self._levels:
            standing.target += move
            standing.cooldown = self._cooldown

    def _identity(self) -> dict[str, Any]:
        return {**super()._identity(), "levels": len(self._levels)}

    def _learned(self) -> dict[str, Any]:
        return {"standings": {task: asdict(standing) for task, standing in self._standings.items()}}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._standings = {task: _Standing(**state["standings"][task]) for task in self._tasks}
