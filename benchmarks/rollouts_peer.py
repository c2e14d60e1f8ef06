"""ManiSkill's own evaluation loop, put together as its imitation baselines do it."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from rollouts_setup import stopwatch

from hpcjobs.robot.envs import maniskill
from hpcjobs.robot.envs.headless import headless
from hpcjobs.robot.envs.tasks import Array, Start, Task, map_leaves, row, state_digest
from hpcjobs.robot.evaluation.groups import EvalGroup
from hpcjobs.robot.policies.network import ClonedPolicy, load_checkpoint
from hpcjobs.robot.policy import Observation, Policy


@dataclass(frozen=True)
class Loop:
    rebuild: bool = True
    """`reconfiguration_freq=1`, as the baselines have it. Without it, episodes leak into each other."""
    freeze: bool = False
    """`gc.freeze()`, which the baselines lack, and which makes a rebuild much cheaper."""
    envs: int = 1


@dataclass(frozen=True)
class Played:
    outcomes: list[dict[str, Any]]
    """With the keys of our records."""
    seconds: float
    """Without the making of the environments."""
    cpu_seconds: float


class _Starts(gym.Wrapper):
    """Lays a dataset's state over what the seed gives, and reports the last state's digest."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        if (state := options[seed]) is not None:
            self.unwrapped.set_state_dict(map_leaves(lambda leaf: torch.tensor(leaf)[None], state))
            self.unwrapped.agent.controller.reset()
            observation = self.unwrapped.get_obs()[0].numpy()
        return observation, info

    def digest(self) -> str:
        return state_digest(row(map_leaves(torch.Tensor.numpy, self.unwrapped.get_state_dict()), 0))


def play_on_cpu(groups: Sequence[EvalGroup], player: Path | Policy, loop: Loop) -> Played:
    """`groups` are of one task. `player` is a policy, or a checkpoint of `train`."""
    task = groups[0].task
    policy = ClonedPolicy(load_checkpoint(player), player, "cpu") if isinstance(player, Path) else player
    if loop.freeze:
        gc.freeze()
    vector = (
        gym.vector.SyncVectorEnv if loop.envs == 1 else partial(gym.vector.AsyncVectorEnv, context="fork")
    )
    outcomes = []
    # Spared its meshes and textures like ours, so that neither side needs Vulkan.
    with headless(), closing(vector([partial(_cpu_env, task, loop.rebuild)] * loop.envs)) as envs:
        stop = stopwatch()
        for starts in _rounds(groups, loop.envs):
            states = {start.seed: start.state for start in starts}
            observations, _ = envs.reset(seed=[start.seed for start in starts], options=states)
            successes = _episodes(envs, policy, task, observations)
            outcomes += map(_outcome, successes, envs.call("digest"))
        return Played(outcomes[: len(groups)], *stop())


def play_batched(groups: Sequence[EvalGroup], checkpoint: Path, backend: str, envs: int) -> Played:
    """The loop for physx_cuda. ManiSkill draws these starts itself, so only the speed compares."""
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    task, policy = groups[0].task, ClonedPolicy(load_checkpoint(checkpoint), checkpoint, "cpu")
    outcomes = []
    with headless():
        env = _make(task, rebuild=True, sim_backend=backend, num_envs=envs)
        vector = ManiSkillVectorEnv(env, auto_reset=False, ignore_terminations=True, record_metrics=True)
        stop = stopwatch()
        for starts in _rounds(groups, envs):
            observations, _ = vector.reset(seed=[start.seed for start in starts])
            outcomes += [_outcome(success, "") for success in _episodes(vector, policy, task, observations)]
        return Played(outcomes[: len(groups)], *stop())


def _make(task: Task, rebuild: bool, **options: Any) -> gym.Env:
    fixed = {
        "obs_mode": "state",
        "reward_mode": "sparse",
        "control_mode": task.control_mode,
        "render_backend": "none",
        "reconfiguration_freq": int(rebuild),
        "max_episode_steps": maniskill.episode_steps(task),
    }
    return gym.make(task.name, **{**task.env_kwargs, **fixed, **options})


def _cpu_env(task: Task, rebuild: bool) -> gym.Env:
    from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper

    env = _make(task, rebuild, sim_backend="physx_cpu")
    return _Starts(CPUGymWrapper(env, ignore_terminations=True, record_metrics=True))


def _rounds(groups: Sequence[EvalGroup], size: int) -> Iterator[list[Start]]:
    starts = [group.start for group in groups]
    for first in range(0, len(starts), size):
        yield (starts[first : first + size] + starts[-1:] * size)[:size]


def _episodes(envs: Any, policy: Policy, task: Task, observations: Any) -> Array:
    """Each environment's success after each step."""
    successes: list[Array] = []
    limit = maniskill.episode_steps(task)
    while (step := len(successes)) < limit:
        seen = [Observation(task.name, task.instruction, step, 0, state, {}) for state in _host(observations)]
        for actions in np.asarray(policy.act(seen)).swapaxes(0, 1)[: limit - step]:
            observations, _, _, _, info = envs.step(actions)
            successes.append(_host(info["success"]))
    return np.stack(successes, axis=1)


def _host(values: Any) -> Array:
    return np.array(values.cpu().numpy() if torch.is_tensor(values) else values)


def _outcome(success: Array, digest: str) -> dict[str, Any]:
    return {
        "success_once": bool(success.any()),
        "success_at_end": bool(success[-1]),
        "first_success_step": int(success.argmax()) + 1 if success.any() else None,
        "final_state": digest,
    }
