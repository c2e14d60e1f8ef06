"""The fast path: the same episodes as the plain path, bit for bit, without most of ManiSkill's Python.

It reuses the scene, has its own controllers, and observes only at the end of a chunk. All of this uses
private parts of ManiSkill and SAPIEN, so `Scene` compares a sample of episodes with the plain path.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .controllers import fast_controller
from .headless import headless
from .maniskill import BaseAgent, BaseEnv
from .plain import PlainScene
from .reuse import Build, renew_physics, watch_build
from .rules import RULES, has_rules
from .shortcuts import NearThreshold, actor_state, articulation_state, shortcuts
from .tasks import Array, ChunkResult, EnvState, Start, Task, Tree


class FastScene:
    """One episode at a time of any task, on physx_cpu. The task's own code resets, judges and observes it."""

    def __init__(self, built: PlainScene, build: Build) -> None:
        """Take ownership of `built`."""
        self._built, self._build, self._env = built, build, built.env
        self.task, self.action_space, self.action_size = built.task, built.action_space, built.action_size
        self._info: Tree = {}
        self._observation: Tree | None = None
        # A task's own `step` and dense rewards may read the observation.
        is_stock = type(self._env).step is BaseEnv.step
        self._skips_observations = is_stock and self._env.reward_mode in ("none", "sparse")
        self._take_over_controller()

    @torch.inference_mode()
    @shortcuts()
    def reset(self, starts: Sequence[Start]) -> list[EnvState]:
        if self._build.can_restore(self._env):
            self._build.restore(self._env)
            env_states = self._built.reset(starts, rebuild=False)
        else:
            with watch_build(self.task, to_restore=True) as self._build:
                env_states = self._built.reset(starts)
        self._take_over_controller()
        return env_states

    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        return self._built.restore(states)

    @torch.inference_mode()
    @headless()
    @shortcuts()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        return self._advance(chunks, keep_states, until_success)

    def close(self) -> None:
        self._built.close()

    def _advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        (chunk,) = np.array(chunks, dtype=np.float32)
        if np.isnan(chunk).any():
            raise ValueError("an action is NaN")
        successes, rewards, states = [], [], []
        for action in chunk:
            reward, success = self._step(action)
            rewards.append(reward)
            successes.append(success)
            if keep_states:
                states.append(self._state())
            if until_success and successes[-1]:
                break
        return [ChunkResult(np.array(successes), np.array(rewards, np.float32), states, self._env_state())]

    def _take_over_controller(self) -> None:
        agent = self._env.agent
        self._control = control = fast_controller(agent.controller)
        if type(agent).set_action is BaseAgent.set_action:
            agent.set_action = lambda action: control(action.float().numpy()[0])

    def _step(self, action: Array) -> tuple[float, bool]:
        """Take one action, and return its reward and whether the task is then solved."""
        env = self._env
        if self._skips_observations:
            env.get_obs = _no_observation
        try:
            self._observation, reward, _, _, self._info = env.step(torch.from_numpy(action[None]))
        finally:
            vars(env).pop("get_obs", None)
        return float(reward), bool(self._info["success"])

    def _env_state(self) -> EnvState:
        observation = self._env.get_obs(self._info) if self._observation is None else self._observation
        return self._built.env_states(observation)[0]

    def _state(self) -> Tree:
        return self._built.states()[0]


def _no_observation(info: Tree, unflattened: bool) -> None:
    return None


class RuledScene(FastScene):
    """A task that has rules of ours, and so needs ManiSkill only to place its objects."""

    def __init__(self, built: PlainScene, build: Build) -> None:
        super().__init__(built, build)
        env = self._env
        self._rules = RULES[built.task.name](env)
        self._robot = env.agent.robot._objs[0]
        self._substeps = range(env.sim_freq // env.control_freq)

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[EnvState]:
        (start,) = starts
        renew_physics(self._env)
        _initialize_episode(self._env, start.seed)
        return [self._env_state()] if start.state is None else self.restore([start.state])

    @torch.inference_mode()
    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        self._built.place(states)
        return [self._env_state()]

    @torch.inference_mode()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        return self._advance(chunks, keep_states, until_success)

    def _step(self, action: Array) -> tuple[float, bool]:
        self._control(action)
        step = self._env.scene.px.step
        for _ in self._substeps:
            step()
        if self._env.reward_mode != "none":
            with shortcuts():
                info = self._env.evaluate()
                return float(self._env.get_reward(None, None, info)), bool(info["success"])
        try:
            return 0.0, self._rules.success()
        except NearThreshold:
            return 0.0, bool(self._env.evaluate()["success"])

    def _env_state(self) -> EnvState:
        agent = {"qpos": self._robot.qpos, "qvel": self._robot.qvel}
        return EnvState({"agent": agent, "extra": self._rules.extra()}, self._state())

    def _state(self) -> Tree:
        registry = self._env.scene.state_dict_registry
        actors = {name: own for name, own in registry.actors.items() if own.px_body_type != "static"}
        return {
            "actors": {name: actor_state(own) for name, own in actors.items()},
            "articulations": {name: articulation_state(own) for name, own in registry.articulations.items()},
        }


def _initialize_episode(env: Any, seed: int) -> None:
    """Run the part of ManiSkill's `reset` that places the robot and the objects."""
    everything = torch.arange(1)
    env._set_episode_rng([seed], everything)
    env._clear_sim_state()
    env.agent.reset()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        env._initialize_episode(everything, {})


# These keep no target of their own, and need no call between two steps of the physics.
_STATELESS_MODES = ("pd_ee_delta_pos", "pd_ee_delta_pose", "pd_joint_delta_pos", "pd_joint_pos")


def fast_scene(task: Task) -> FastScene:
    with watch_build(task, to_restore=True) as build:
        built = PlainScene(task)
    is_ruled = has_rules(task.name, built.env) and built.env.control_mode in _STATELESS_MODES
    return (RuledScene if is_ruled else FastScene)(built, build)
