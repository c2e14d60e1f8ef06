"""The ways in which training ends early."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ...training.progress import touch_progress
from ..data.dataset import Demo, TaskDemos
from ..envs import maniskill
from ..envs.processes import Worker, spread
from ..envs.scene import Scene, StartChecker
from ..envs.tasks import Array, Moment, Start, Task, flatten
from ..policies.network import Checkpoint, ChunkNetwork, Layout
from ..program import RobotError, make_folder, write_text
from .objectives import log_probabilities, shaped_reward


class Diverged(RobotError):
    """Says what has become NaN or infinite."""


class FastPathDiffered(RobotError):
    """Names the tasks. The training starts again, with those on the plain path."""


class WorkerLost(RobotError):
    exit_status = os.EX_TEMPFAIL


@dataclass(frozen=True)
class Sampler:
    version: int
    """How many times the rollouts had been given new weights before these."""
    layout: Layout
    weights: dict[str, Array]
    """Arrays, because multiprocessing would pass tensors through shared memory."""
    log_std: Array
    hold: int
    """For how many steps each action is taken."""

    @classmethod
    def of(cls, policy: Checkpoint) -> "Sampler":
        """To play a saved policy, without noise."""
        weights = {name: tensor.numpy() for name, tensor in policy.weights.items()}
        return cls(policy.step, policy.layout, weights, np.zeros(policy.layout.action_size, np.float32), 1)

    def sample(self, task: str, state: Array, noise: np.random.Generator | None) -> tuple[Array, Array]:
        """A chunk, and the log-probability of each of its actions. With no `noise`, the likeliest chunk."""
        with torch.inference_mode():
            (means,) = self._network(torch.from_numpy(self.layout.encode(task, state[None])))
            log_std, actions = torch.tensor(self.log_std), means
            if noise is not None:
                draws = noise.standard_normal(tuple(means.shape), dtype=np.float32)
                actions = means + log_std.exp() * torch.from_numpy(draws)
            return actions.numpy(), log_probabilities(actions, means, log_std).numpy()

    @cached_property
    def _network(self) -> ChunkNetwork:
        network = ChunkNetwork(self.layout)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network


@dataclass(frozen=True)
class LeadIn:
    """The policy takes over after this share of a demonstration's way to its first success."""

    actions: Array
    share: float


@dataclass(frozen=True)
class Order:
    task: Task
    start: Start
    k: int
    noise_seed: int | None
    """None asks for the policy's likeliest actions."""
    shaped: bool = False
    level: int = 1
    lead_in: LeadIn | None = None
    fast: bool = True
    """Whether the task may take the fast path."""


@dataclass(frozen=True)
class Episode:
    """It runs to the step limit, as in an evaluation. Each array has a row for each chunk."""

    states: Array
    """And one for the state at the end."""
    actions: Array
    log_probs: Array
    """Of each action, under the weights that chose it."""
    versions: Array
    steps: Array
    rewards: Array
    """The mean over the chunk's steps: 1 at the goal, and elsewhere 0 or the shaped reward."""
    success: bool
    """At any step."""
    success_at_end: bool
    chunks_to_success: int
    """Up to and with the first success, or 0."""

    @property
    def score(self) -> float:
        """Half for reaching the goal, and half for being there at the last step."""
        return (self.success + self.success_at_end) / 2


@dataclass(frozen=True)
class Group:
    order: Order
    episodes: list[Episode]
    differed: bool = False
    """The order allowed the fast path, and this worker has found it to differ from the plain one."""

    @property
    def successes(self) -> Array:
        return np.array([episode.success for episode in self.episodes], dtype=float)

    @property
    def rewards(self) -> Array:
        """What each episode earned: its score, or the mean of its shaped rewards."""
        return np.array([e.rewards.mean() if self.order.shaped else e.score for e in self.episodes])

    @property
    def versions(self) -> list[int]:
        return sorted({int(version) for episode in self.episodes for version in episode.versions})


class Gym:
    """What a worker keeps between calls: a scene for each task."""

    def __init__(self) -> None:
        self._scenes: dict[str, Scene] = {}
        self._began_fast: set[str] = set()
        self._trained_on: set[str] = set()

    def has_fast_path(self, task: Task) -> bool:
        self._scene(task)
        return task.name in self._began_fast

    def sizes(self, task: Task) -> tuple[int, int]:
        """Of a state, and of an action."""
        scene = self._scene(task)
        (moment,) = scene.reset([Start(0)])
        return len(flatten(moment.observation)), scene.action_size

    def whole_demos(self, part: TaskDemos) -> list[Demo]:
        """Those whose start can be reproduced whole."""
        return list(filter(StartChecker(part.task).is_whole, part.demos))

    def play(self, job: tuple[Order, Sampler]) -> Group:
        order, sampler = job
        return self.follow(order, lambda: sampler)

    def follow(self, order: Order, latest: Callable[[], Sampler]) -> Group:
        """Each chunk comes from the `latest` weights, so an episode goes on when they change.

        The scene is rebuilt once, so a group depends on nothing that this worker played before it.
        """
        name, scene = order.task.name, self._scene(order.task, order.fast)
        noise = None if order.noise_seed is None else np.random.default_rng(order.noise_seed)
        # A scene checks its first episodes, but those are for validation: they have no noise and no restore.
        check = None
        if noise is not None and name not in self._trained_on:
            self._trained_on.add(name)
            check = True
        first, limit = _take_over(scene, order, check)
        episodes = []
        for number in range(order.k):
            if number or order.lead_in:
                # Its observation is not used: `is_grasped` would still show the last episode's contacts.
                scene.restore([first.state])
            episodes.append(_episode(scene, first, limit, order.shaped, latest, noise))
        return Group(order, episodes, differed=order.fast and name in self._began_fast and not scene.fast)

    def _scene(self, task: Task, fast: bool = True) -> Scene:
        scene = self._scenes.get(task.name)
        if scene is None or (scene.fast and not fast):
            if scene is not None:
                scene.close()
            scene = self._scenes[task.name] = Scene(task, fast=fast)
            if scene.fast:
                self._began_fast.add(task.name)
        return scene


def _take_over(scene: Scene, order: Order, check: bool | None) -> tuple[Moment, int]:
    """Where the policy starts, and how many steps it has left."""
    moments, limit = scene.reset([order.start], check), maniskill.episode_steps(order.task)
    if order.lead_in is None:
        return moments[0], limit
    for action in order.lead_in.actions[:limit]:
        (stretch,) = scene.advance(action[None, None])
        if stretch.success[0]:
            break
        moments.append(stretch.end)
    steps = int(order.lead_in.share * (len(moments) - 1))
    return moments[steps], limit - steps


def _episode(
    scene: Scene,
    first: Moment,
    limit: int,
    shaped: bool,
    latest: Callable[[], Sampler],
    noise: np.random.Generator | None,
) -> Episode:
    task, states, rows = scene.task.name, [flatten(first.observation)], []
    at_goal: list[bool] = []
    arrival = 0
    while len(at_goal) < limit:
        sampler = latest()
        actions, log_probs = sampler.sample(task, states[-1], noise)
        if not np.isfinite(actions).all():
            raise Diverged("an action")
        (stretch,) = scene.advance(np.repeat(actions, sampler.hold, axis=0)[None, : limit - len(at_goal)])
        elsewhere = shaped_reward(task, stretch.end.observation) if shaped else 0.0
        reward = np.where(stretch.success, 1.0, elsewhere).mean()
        rows.append((actions, log_probs, sampler.version, len(stretch.success), reward))
        states.append(flatten(stretch.end.observation))
        at_goal += stretch.success.tolist()
        if not arrival and stretch.success.any():
            arrival = len(rows)
    actions, log_probs, versions, counts, rewards = map(np.array, zip(*rows, strict=True))
    return Episode(
        np.stack(states), actions, log_probs, versions, counts, rewards, any(at_goal), at_goal[-1], arrival
    )


NAME = "plain_tasks.txt"


class Fallbacks:
    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / NAME, threading.Lock()

    def tasks(self) -> frozenset[str]:
        return frozenset(self._path.read_text("utf-8").split() if self._path.is_file() else ())

    def raise_for(self, differed: Iterable[str]) -> None:
        """If there are such tasks, put them on disk before anything can interrupt, and end this training."""
        if tasks := sorted(set(differed)):
            with self._lock:
                make_folder(self._path.parent)
                write_text(self._path, "\n".join(sorted(self.tasks().union(tasks))) + "\n")
            raise FastPathDiffered(", ".join(tasks))


@dataclass(frozen=True)
class Team:
    workers: Sequence[Worker[Gym]]
    fallbacks: Fallbacks

    def has_fast_path(self, task: Task) -> bool:
        return self.workers[0].submit(Gym.has_fast_path, task)()

    def whole_demos(self, part: TaskDemos) -> list[Demo]:
        return self.workers[0].submit(Gym.whole_demos, part)()

    def sizes(self, task: Task) -> tuple[int, int]:
        return self.workers[0].submit(Gym.sizes, task)()

    def play(self, orders: Sequence[Order], sampler: Sampler) -> list[Group]:
        groups = []
        for group in spread(self.workers, Gym.play, [(order, sampler) for order in orders]):
            groups.append(group)
            touch_progress()
        # Only now, so that no worker is left with a reply that nobody takes.
        self.fallbacks.raise_for(group.order.task.name for group in groups if group.differed)
        return groups
