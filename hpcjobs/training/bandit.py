"""More draws for the tasks on which there is most to learn."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import settings
from .curriculum import GroupResult, Lesson, SeededCurriculum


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
        settings.require(signal in ("adv", "progress"), "signal", signal, "'adv' or 'progress'")
        self._signal = signal
        self._lr = settings.positive("lr", lr, 1)
        self._temperature = settings.positive("temperature", temperature)
        self._floor = settings.number("floor", floor, 0, 1)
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
        spare, all_above = 1 - len(self._tasks) * self._floor, math.fsum(above.values())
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

    def _learned(self) -> dict[str, Any]:
        return {"q": dict(self._q), "last_rewards": dict(self._last_rewards)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._q = {task: state["q"][task] for task in self._tasks}
        self._last_rewards = dict(state["last_rewards"])
