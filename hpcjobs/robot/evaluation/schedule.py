"""When a policy is asked, what it is shown of the past, and which of its actions are taken."""

import hashlib
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..envs.tasks import Array, Task, View
from ..policies.loading import CheckedPolicy
from ..policy import Observation
from ..program import InputError
from ..settings import EvalSettings
from .simulation import Rollout


@dataclass(frozen=True)
class Schedule:
    """`execute` is 0 for the whole chunk."""

    history: int = 1
    execute: int = 0
    ensemble: float | None = None

    @classmethod
    def of(cls, policy: CheckedPolicy, settings: EvalSettings) -> "Schedule":
        execute = settings.execute or (0 if settings.ensemble is None else 1)
        return cls(policy.history, execute, settings.ensemble)

    def pieces(self, actions: Array) -> list[Array]:
        """Split the actions at each step whose observation the policy will be shown."""
        steps = actions.shape[1]
        return np.split(actions, range(max(steps - self.history + 1, 1), steps), axis=1)


class ActionChooser:
    """Turns a batch's chunks into the actions to take before the policy is asked again."""

    def __init__(self, schedule: Schedule, policy_name: str) -> None:
        self._schedule, self._policy_name = schedule, policy_name
        self._chunks: list[tuple[int, Array]] = []  # Each with the step of its first action, oldest first.

    def choose(self, chunks: Array, step: int) -> Array:
        count = self._schedule.execute or chunks.shape[1]
        if count > chunks.shape[1]:
            raise InputError(
                f"execute is {count}, but {self._policy_name} gives only {chunks.shape[1]} at once. Lower it."
            )
        if self._schedule.ensemble is None:
            return chunks[:, :count]
        self._chunks = [(first, old) for first, old in self._chunks if first + old.shape[1] > step]
        self._chunks.append((step, chunks))
        return np.stack(
            [self._blend(at, self._schedule.ensemble) for at in range(step, step + count)], axis=1
        )

    def _blend(self, step: int, decay: float) -> Array:
        """ACT's temporal ensemble: the i-th oldest prediction for the step weighs exp(-decay * i)."""
        predictions = [
            chunks[:, step - first] for first, chunks in self._chunks if step - first < chunks.shape[1]
        ]
        exponents = -decay * np.arange(len(predictions))
        weights = np.exp(exponents - exponents.max())
        blended: Array = (np.stack(predictions) * (weights / weights.sum())[:, None, None]).sum(axis=0)
        return blended.astype(np.float32)


class Histories:
    """The last observations of each episode of a batch."""

    def __init__(self, task: Task, seeds: Sequence[int], length: int, instruction: str | None) -> None:
        self._task, self._seeds, self._length, self._instruction = task, seeds, length, instruction
        self._frames = [deque[Observation](maxlen=length) for _ in seeds]

    def add(self, numbers: Sequence[int], views: Sequence[View], step: int) -> None:
        for number, view in zip(numbers, views, strict=True):
            seen: dict[str, Any] = vars(view).copy()
            seen["instruction"] = self._instruction or view.instruction or self._task.instruction
            frame = Observation(task=self._task.name, step=step, seed=self._seeds[number], **seen)
            self._frames[number].extend([frame] * (1 if self._frames[number] else self._length))

    def observations(self, running: Collection[int], step: int) -> list[Observation]:
        """The policy gets the same episodes in every call, so one that has ended keeps its last one."""
        return [
            replace(frames[-1], step=step, history=tuple(frames), done=number not in running)
            for number, frames in enumerate(self._frames)
        ]


def policy_seed(seed: int, rollout: Rollout) -> int:
    name = repr((seed, *rollout.group.key, rollout.number))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")
