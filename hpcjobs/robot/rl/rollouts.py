"""Rolls out RL's groups in the environment workers. A group is `k` episodes from one start."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..data.dataset import Demo, TaskDemos
from ..envs import maniskill
from ..envs.pool import EnvPool, EnvWorker
from ..envs.scene import Scene
from ..envs.tasks import Array, EnvState, Start, Task, flatten
from ..policies.network import Checkpoint, ChunkNetwork, NetworkLayout
from ..program import RobotError, make_folder, write_text
from .objectives import log_probabilities, shaped_reward

_PLAIN_TASKS_FILE = "plain_tasks.txt"


class Diverged(RobotError):
    """Something has become NaN or infinite. The message says what."""


class FastPathDiffered(RobotError):
    """The training must start again, with the tasks that the message names on the plain path."""


class WorkerLost(RobotError):
    """A Ray worker died or stopped answering. The exit status asks for the job to be run again."""

    exit_status = os.EX_TEMPFAIL


@dataclass(frozen=True)
class ActionSampler:
    """One version of the policy's weights, which samples actions with normal noise."""

    version: int
    """How many times the rollouts had received new weights before these."""
    layout: NetworkLayout
    weights: dict[str, Array]
    """Arrays, because multiprocessing would pass tensors through shared memory."""
    log_std: Array
    hold: int
    """For how many steps each action is taken."""

    @classmethod
    def of(cls, policy: Checkpoint) -> "ActionSampler":
        """Wrap a saved policy, to run it without noise."""
        weights = {name: tensor.numpy() for name, tensor in policy.weights.items()}
        return cls(policy.step, policy.layout, weights, np.zeros(policy.layout.action_size, np.float32), 1)

    def sample(self, task: str, state: Array, noise: np.random.Generator | None) -> tuple[Array, Array]:
        """Return a chunk and each action's log-probability. Without `noise`, return the mean chunk."""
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
class DemoPrefix:
    """Replay this share of a demonstration's steps to its first success before the policy takes over."""

    actions: Array
    share: float


@dataclass(frozen=True)
class GroupRequest:
    task: Task
    start: Start
    k: int
    noise_seed: int | None
    """None asks for the policy's likeliest actions."""
    shaped: bool = False
    level: int = 1
    prefix: DemoPrefix | None = None
    fast: bool = True
    """Whether the task may take the fast path."""


@dataclass(frozen=True)
class Episode:
    """One rollout. It runs to the step limit, as in an evaluation. Each array has a row for each chunk."""

    states: Array
    """This has one more row, for the final state."""
    actions: Array
    log_probs: Array
    """Each action's log-probability under the weights that chose it."""
    versions: Array
    steps: Array
    rewards: Array
    """The mean over the chunk's steps: 1 at the goal, and elsewhere 0 or the shaped reward."""
    success: bool
    """Whether it was at the goal after any step."""
    success_at_end: bool
    chunks_to_success: int
    """The number of chunks up to and including the first success, or 0 without one."""

    @property
    def score(self) -> float:
        """Half for reaching the goal, and half for being there at the last step."""
        return (self.success + self.success_at_end) / 2


@dataclass(frozen=True)
class RolloutGroup:
    request: GroupRequest
    episodes: list[Episode]
    differed: bool = False
    """Whether the request allowed the fast path, and the worker found it to differ from the plain one."""

    @property
    def successes(self) -> Array:
        return np.array([episode.success for episode in self.episodes], dtype=float)

    @property
    def rewards(self) -> Array:
        """What each episode earned: its score, or the mean of its shaped rewards."""
        return np.array([e.rewards.mean() if self.request.shaped else e.score for e in self.episodes])

    @property
    def versions(self) -> list[int]:
        return sorted({int(version) for episode in self.episodes for version in episode.versions})


def run_group(worker: EnvWorker, request: GroupRequest, latest: Callable[[], ActionSampler]) -> RolloutGroup:
    """Roll out a group in a worker. Each chunk comes from the `latest` weights, which may change meanwhile.

    The scene is reset once, so the group does not depend on what this worker ran before.
    """
    scene = _scene(worker, request.task, request.fast)
    noise = None if request.noise_seed is None else np.random.default_rng(request.noise_seed)
    # A scene checks its own first episodes, but those are validation episodes, with no noise and no
    # restore. So the first training group is checked too.
    check = None
    if noise is not None and worker.is_first(("training group", request.task.name)):
        check = True
    first, limit = _reset_to_start(scene, request, check)
    episodes = []
    for number in range(request.k):
        if number or request.prefix:
            # Ignore the observation that this returns: `is_grasped` would show the last episode's contacts.
            scene.restore([first.state])
        episodes.append(_run_episode(scene, first, limit, request.shaped, latest, noise))
    return RolloutGroup(request, episodes, differed=request.fast and scene.differed)


def run_group_with(worker: EnvWorker, job: tuple[GroupRequest, ActionSampler]) -> RolloutGroup:
    """Roll out a group with weights that stay the same."""
    request, sampler = job
    return run_group(worker, request, lambda: sampler)


def has_fast_path(worker: EnvWorker, task: Task) -> bool:
    """Whether the task began on the fast path, even if it has left it since."""
    scene = _scene(worker, task)
    return scene.fast or scene.differed


def state_and_action_sizes(worker: EnvWorker, task: Task) -> tuple[int, int]:
    scene = _scene(worker, task)
    (env_state,) = scene.reset([Start(0)])
    return len(flatten(env_state.observation)), scene.action_size


def reproducible_demos(worker: EnvWorker, part: TaskDemos) -> list[Demo]:
    return [demo for demo in part.demos if worker.can_reproduce(part.task, demo)]


def _scene(worker: EnvWorker, task: Task, fast: bool = True) -> Scene:
    return worker.scene(task.name, task, fast)


def _reset_to_start(scene: Scene, request: GroupRequest, check: bool | None) -> tuple[EnvState, int]:
    """Return the state in which the policy takes over, and how many steps it has left."""
    env_states = scene.reset([request.start], check)
    limit = maniskill.episode_steps(request.task)
    if request.prefix is None:
        return env_states[0], limit
    for action in request.prefix.actions[:limit]:
        (chunk_result,) = scene.advance(action[None, None])
        if chunk_result.success[0]:
            break
        env_states.append(chunk_result.end)
    steps = int(request.prefix.share * (len(env_states) - 1))
    return env_states[steps], limit - steps


def _run_episode(
    scene: Scene,
    first: EnvState,
    limit: int,
    shaped: bool,
    latest: Callable[[], ActionSampler],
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
        (chunk_result,) = scene.advance(
            np.repeat(actions, sampler.hold, axis=0)[None, : limit - len(at_goal)]
        )
        elsewhere = shaped_reward(task, chunk_result.end.observation) if shaped else 0.0
        reward = np.where(chunk_result.success, 1.0, elsewhere).mean()
        rows.append((actions, log_probs, sampler.version, len(chunk_result.success), reward))
        states.append(flatten(chunk_result.end.observation))
        at_goal += chunk_result.success.tolist()
        if not arrival and chunk_result.success.any():
            arrival = len(rows)
    actions, log_probs, versions, counts, rewards = map(np.array, zip(*rows, strict=True))
    return Episode(
        np.stack(states), actions, log_probs, versions, counts, rewards, any(at_goal), at_goal[-1], arrival
    )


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
    """Rolls out groups in the pool, and restarts the training if a worker finds the fast path wrong."""

    pool: EnvPool
    plain_tasks: PlainTasksFile

    def collect(self, requests: Sequence[GroupRequest], sampler: ActionSampler) -> list[RolloutGroup]:
        groups = list(self.pool.map(run_group_with, [(request, sampler) for request in requests]))
        # Raise only after the last reply, so that none is left unread in a worker's pipe.
        self.plain_tasks.add_and_restart(group.request.task.name for group in groups if group.differed)
        return groups
