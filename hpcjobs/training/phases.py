"""Phases that follow one another, forward only."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import settings
from .curriculum import GroupResult, Lesson, SeededCurriculum

# A mean that is exactly at its threshold can come out one rounding below it.
_ROUNDING = 1e-12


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
        self._thresholds = settings.several("thresholds", thresholds)
        self._min_episodes = settings.whole("min_episodes", min_episodes, 0)
        self._window = settings.whole("window", window, 1)
        self._rewards: deque[float] = deque(maxlen=self._window)
        self._phase = 1
        self._episodes = 0

    def sample(self) -> Lesson:
        return Lesson(self._random.choice(self._tasks), self._phase)

    def probabilities(self) -> dict[Lesson, float]:
        return {
            Lesson(task, phase): (phase == self._phase) / len(self._tasks)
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

    def _learned(self) -> dict[str, Any]:
        return {"phase": self._phase, "episodes": self._episodes, "rewards": list(self._rewards)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._phase, self._episodes = state["phase"], state["episodes"]
        self._rewards = deque(state["rewards"], maxlen=self._window)
