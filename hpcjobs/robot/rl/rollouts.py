"""Rolls out RL's groups in the environment workers. A group is `k` episodes from one start."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...rl_names import SUCCESS
from ...training.progress import touch_progress
from ..envs.actions import ActionRange
from ..envs.processes import WorkerProcess, map_in_order
from ..envs.tasks import Array, Start
from ..evaluation.schedule import Histories, Schedule
from ..policy import Observation
from ..program import RobotError, make_folder, write_text
from .actors import ActionSampler
from .environments import Environment, RunningEpisode, Steps
from .objectives import discounted_sums

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Played = TypeVar("Played", bound="RolloutGroup | Demonstration")

_PLAIN_TASKS_FILE = "plain_tasks.txt"


class Diverged(RobotError):
    """Something has become NaN or infinite. The message says what."""


class FastPathDiffered(RobotError):
    """The training must start again, with the tasks that the message names on the plain path."""


class WorkerLost(RobotError):
    """A Ray worker died or stopped answering. The exit status asks for the job to be run again."""

    exit_status = os.EX_TEMPFAIL


@dataclass(frozen=True)
class DemoPrefix:
    """Replay this share of a demonstration's steps to its first success before the policy takes over."""

    actions: Array
    share: float


@dataclass(frozen=True)
class GroupRequest:
    env: Environment
    start: Start
    k: int
    noise_seed: int | None
    """None asks for the policy's likeliest actions."""
    level: int = 1
    prefix: DemoPrefix | None = None


@dataclass(frozen=True)
class Episode:
    """One rollout. All but `steps` have an entry for each chunk."""

    inputs: list[Any]
    """This has one more, for the final state."""
    outputs: Array
    log_probs: Array
    """Of each action, under the weights that chose it."""
    versions: Array
    lengths: Array
    """The steps that each chunk lasted."""
    steps: Steps

    @property
    def success(self) -> bool:
        return bool(self.steps.success.any())

    @property
    def success_at_end(self) -> bool:
        return bool(self.steps.success[-1])

    def chunk_rewards(self, discount: float) -> Array:
        return discounted_sums(np.split(self.steps.rewards, np.cumsum(self.lengths)[:-1]), discount)

    def chunk_discounts(self, discount: float) -> Array:
        """Return the weight of the state after each chunk.

        The policy cannot see the time, so the step limit only cuts an episode short: its last state counts.
        """
        discounts: Array = discount ** self.lengths.astype(float)
        discounts[-1] *= not self.steps.terminated
        return discounts


@dataclass(frozen=True)
class RolloutGroup:
    request: GroupRequest
    episodes: list[Episode]
    differed: bool = False
    """Whether the request allowed the fast path, and the worker found it to differ from the plain one."""

    @property
    def task(self) -> str:
        return self.request.env.task.name

    @property
    def successes(self) -> Array:
        return np.array([episode.success for episode in self.episodes], dtype=float)

    @property
    def rewards(self) -> Array:
        """Each episode's return. For success, it is half for reaching the goal and half for ending there."""
        if self.request.env.reward == SUCCESS:
            return np.array([(episode.success + episode.success_at_end) / 2 for episode in self.episodes])
        return np.array([episode.steps.rewards.sum(dtype=float) for episode in self.episodes])

    @property
    def versions(self) -> list[int]:
        return sorted({int(version) for episode in self.episodes for version in episode.versions})


@dataclass(frozen=True)
class Demonstration:
    """An episode that another policy played, step by step. `states` has one more row than `actions`."""

    task: str
    states: Array
    actions: Array
    steps: Steps
    differed: bool


@dataclass(frozen=True)
class TaskInfo:
    observations: list[Observation]
    """The first of a few episodes."""
    action_range: ActionRange


def describe(worker: Any, request: tuple[Environment, int]) -> TaskInfo:
    env, history = request
    episodes = (env.start(worker, Start(seed)) for seed in range(2))
    seen = [(_Observer(env, episode, 0, history).observation(), episode.action_range) for episode in episodes]
    return TaskInfo([observation for observation, _ in seen], seen[0][1])


def run_group(worker: Any, request: GroupRequest, latest: Callable[[], ActionSampler]) -> RolloutGroup:
    """Roll out a group in a worker. Each chunk comes from the `latest` weights, which may change."""
    noise = None if request.noise_seed is None else np.random.default_rng(request.noise_seed)
    prefix, episodes = _prefix_actions(worker, request), []
    for _ in range(request.k):
        episode = request.env.start(worker, request.start, is_training=noise is not None)
        seed = request.start.seed if noise is None else int(noise.integers(2**32))
        observer = _Observer(request.env, episode, seed, latest().actor.history)
        if len(prefix):
            observer.take(prefix)
        episodes.append(_run_episode(observer, latest, noise))
    return RolloutGroup(request, episodes, request.env.differed(worker))


def run_group_with(worker: Any, job: tuple[GroupRequest, ActionSampler]) -> RolloutGroup:
    """Roll out a group with weights that stay the same."""
    request, sampler = job
    return run_group(worker, request, lambda: sampler)


def demonstrate(worker: Any, job: tuple[GroupRequest, ActionSampler]) -> Demonstration:
    """Play a policy without noise, and keep the state at every step of its chunks."""
    request, sampler = job
    observer = _Observer(request.env, request.env.start(worker, request.start), request.start.seed, 1)
    seen, actions, steps = [observer.observation()], list[Array](), list[Steps]()
    while not (steps and steps[-1].has_ended):
        if len(steps) == len(actions):
            outputs, _ = sampler.sample(sampler.actor.encode(seen[-1]), None)
            actions.extend(sampler.actor.decode(outputs))
        steps.append(observer.take(actions[len(steps)][None]))
        seen.append(observer.observation())
    states, taken = np.stack([observation.state for observation in seen]), np.stack(actions[: len(steps)])
    return Demonstration(seen[0].task, states, taken, Steps.join(steps), request.env.differed(worker))


def _prefix_actions(worker: Any, request: GroupRequest) -> Array:
    if request.prefix is None:
        return np.zeros(0)
    success = request.env.start(worker, request.start).step(request.prefix.actions).success
    before_success = success.argmax() if success.any() else len(success)
    return request.prefix.actions[: int(request.prefix.share * before_success)]


class _Observer:
    """Steps an episode, and shows it to the policy as an evaluation would."""

    def __init__(self, env: Environment, episode: RunningEpisode, seed: int, history: int) -> None:
        self._env, self._episode, self._schedule, self._step = env, episode, Schedule(history), 0
        self._histories = Histories(env.task, [seed], history, env.instruction)
        self._histories.add([0], [episode.view()], 0)

    def observation(self) -> Observation:
        return self._histories.observations({0}, self._step)[0]

    def take(self, actions: Array) -> Steps:
        parts = []
        for (piece,) in self._schedule.pieces(actions[None]):
            parts.append(self._env.step(self._episode, piece))
            self._step += len(parts[-1].rewards)
            self._histories.add([0], [self._episode.view()], self._step)
            if parts[-1].has_ended:
                break
        return Steps.join(parts)


def _run_episode(
    observer: _Observer, latest: Callable[[], ActionSampler], noise: np.random.Generator | None
) -> Episode:
    actor = latest().actor
    inputs, rows, steps = [actor.encode(observer.observation())], [], list[Steps]()
    while not (steps and steps[-1].has_ended):
        sampler = latest()
        outputs, log_probs = sampler.sample(inputs[-1], noise)
        if not np.isfinite(outputs).all():
            raise Diverged("an action")
        steps.append(observer.take(np.repeat(actor.decode(outputs), sampler.hold, axis=0)))
        rows.append((outputs, log_probs, sampler.version, len(steps[-1].rewards)))
        inputs.append(actor.encode(observer.observation()))
    outputs, log_probs, versions, lengths = map(np.array, zip(*rows, strict=True))
    return Episode(inputs, outputs, log_probs, versions, lengths, Steps.join(steps))


class PlainTasksFile:
    """plain_tasks.txt, which tells a run's later attempts on which tasks the fast path has differed.

    Most episodes are not checked, so after one difference any of that task's episodes may be wrong. All tasks
    share one network, so the whole training must start again.
    """

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / _PLAIN_TASKS_FILE, threading.Lock()

    def tasks(self) -> frozenset[str]:
        return frozenset(self._path.read_text("utf-8").split() if self._path.is_file() else ())

    def add_and_restart(self, differed: Iterable[str]) -> None:
        """If any task differed, write it to the file at once, and raise `FastPathDiffered`."""
        if tasks := sorted(set(differed)):
            with self._lock:
                make_folder(self._path.parent)
                write_text(self._path, "\n".join(sorted(self.tasks().union(tasks))) + "\n")
            raise FastPathDiffered(", ".join(tasks))


@dataclass(frozen=True)
class GroupCollector:
    """Rolls out groups in the workers, and restarts the training if one finds the fast path wrong."""

    workers: Sequence[WorkerProcess[Any]]
    plain_tasks: PlainTasksFile

    def collect(self, requests: Sequence[GroupRequest], sampler: ActionSampler) -> list[RolloutGroup]:
        return self.play(run_group_with, [(request, sampler) for request in requests])

    def play(self, function: Callable[[Any, Request], Played], requests: Sequence[Request]) -> list[Played]:
        played = self.map(function, requests)
        # Raise only after the last reply, so that none is left unread in a worker's pipe.
        self.plain_tasks.add_and_restart(one.task for one in played if one.differed)
        return played

    def map(self, function: Callable[[Any, Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        replies = []
        for reply in map_in_order(self.workers, function, requests):
            touch_progress()
            replies.append(reply)
        return replies
