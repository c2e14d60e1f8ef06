"""A task as RL plays it: one episode at a time in a worker, with a reward for each step."""

import math
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from ...rl_names import DENSE, SUCCESS
from ..envs.actions import ActionRange
from ..envs.simulator_worker import EpisodeRequest, SimulatorEpisode, SimulatorWorker
from ..envs.tasks import Array, ObservationSpec, Start, Task, Tree, View
from ..program import InputError, first_line, import_users_function
from ..reward import Step


@dataclass(frozen=True)
class Steps:
    """What came of some actions. The arrays have an entry for each that was taken."""

    rewards: Array
    success: Array
    is_judged: bool = True
    """Whether the task said if it was solved."""
    terminated: bool = False
    """Whether the task itself ended the episode, so that no reward can follow."""
    has_ended: bool = False

    @classmethod
    def join(cls, parts: list["Steps"]) -> "Steps":
        return replace(
            parts[-1],
            rewards=np.concatenate([part.rewards for part in parts]),
            success=np.concatenate([part.success for part in parts]),
            is_judged=any(part.is_judged for part in parts),
        )


class RunningEpisode(Protocol):
    action_range: ActionRange

    def step(self, actions: Array) -> Steps:
        """Take the actions, until the episode ends. The rewards are the task's own."""

    def state(self) -> Tree:
        """Return the state by name, which needs no drawing."""

    def view(self) -> View: ...


@dataclass(frozen=True)
class Environment(ABC):
    """It is sent to the workers with each request."""

    task: Task
    reward: str
    spec: ObservationSpec
    instruction: str | None
    fast: bool = field(default=True, kw_only=True)
    """Whether the task may take a fast path."""

    @abstractmethod
    def new_worker(self) -> Any:
        """Return what a worker process keeps between calls."""

    @abstractmethod
    def start(self, worker: Any, start: Start, is_training: bool = False) -> RunningEpisode: ...

    def differed(self, worker: Any) -> bool:
        """Whether the task may take a fast path, and the worker has found that to be wrong."""
        return False

    def step(self, episode: RunningEpisode, actions: Array) -> Steps:
        """Take the actions, and return the rewards that the settings ask for."""
        if self.reward in (DENSE, SUCCESS):
            steps = episode.step(actions)
            return replace(steps, rewards=steps.success.astype(float)) if self.reward == SUCCESS else steps
        parts = []
        for action in actions:
            state, step = episode.state(), episode.step(action[None])
            parts.append(self.with_reward(step, state, action, episode.state()))
            if step.has_ended:
                break
        return Steps.join(parts)

    def with_reward(self, step: Steps, state: Tree, action: Array, next_state: Tree) -> Steps:
        """Give one step the reward that the settings ask for."""
        success, own = bool(step.success[0]), float(step.rewards[0])
        if self.reward in (DENSE, SUCCESS):
            return replace(step, rewards=np.array([own if self.reward == DENSE else float(success)]))
        function = reward_function(self.reward)
        try:
            given = function(Step(self.task.name, state, action, next_state, success, own))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            raise InputError(
                f"{frame.filename}:{frame.lineno}: --reward {self.reward} raised {type(error).__name__}: "
                f"{first_line(error)}. The state of {self.task.name} has {', '.join(_paths(state))}."
            ) from error
        try:
            reward = float(np.asarray(given).item())
        except (TypeError, ValueError):
            reward = math.nan
        if not math.isfinite(reward):
            raise InputError(f"--reward {self.reward} returned {given!r}. Return one finite number.")
        return replace(step, rewards=np.array([reward]))


def _paths(tree: Mapping[str, object]) -> Iterator[str]:
    for name, part in tree.items():
        for rest in _paths(part) if isinstance(part, Mapping) else [""]:
            yield f'["{name}"]{rest}'


@cache
def reward_function(name: str) -> Callable[[Step], object]:
    return import_users_function(name, "--reward", "function", ["step"])


@dataclass(frozen=True)
class SimulatorEnvironment(Environment):
    """A task of Gymnasium, Meta-World or the user's own simulator."""

    success: str

    def new_worker(self) -> SimulatorWorker:
        return SimulatorWorker()

    def start(self, worker: SimulatorWorker, start: Start, is_training: bool = False) -> RunningEpisode:
        request = EpisodeRequest(0, self.task, start.seed, self.success, until_success=False)
        return _SimulatorEpisode(
            SimulatorEpisode(request, worker.simulator(self.task.name, self.task)), self.spec
        )


class _SimulatorEpisode:
    def __init__(self, episode: SimulatorEpisode, spec: ObservationSpec) -> None:
        self._episode, self._spec, self.state = episode, spec, episode.state
        simulator = episode.simulator
        self.action_range = ActionRange.of(getattr(simulator, "action_space", None), simulator.action_size)

    def step(self, actions: Array) -> Steps:
        episode, first = self._episode, len(self._episode.flags)
        episode.advance(actions)
        if episode.has_ended:
            episode.check_success_key()
        flags = episode.flags[first:]
        is_judged = any(flag is not None for flag in flags)
        rewards, success = np.array(episode.rewards[first:]), np.array(flags, bool)
        return Steps(rewards, success, is_judged, episode.terminated, episode.has_ended)

    def view(self) -> View:
        return self._episode.view(self._spec)
