"""One episode at a time on physx_cpu, in a scene that ManiSkill builds only once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hpcjobs.robot.fast.drives import DRIVES
from hpcjobs.robot.fast.rules import RULES, TooClose, pose_of
from hpcjobs.robot.maniskill import sapien
from hpcjobs.robot.moments import Moment, Stretch
from hpcjobs.robot.plain import PlainScene
from hpcjobs.robot.tasks import Array, Start, Tree

_AT_REST = np.zeros(6, dtype=np.float32)


class FastScene:
    def __init__(self, built: PlainScene) -> None:
        """Takes `built` over."""
        self._built = built
        self._env = env = built.env
        self._drive, self._rules = DRIVES[env.control_mode](env.agent), RULES[built.task.name](env)
        self._robot = env.agent.robot._objs[0]
        self._actors = {
            name: actor._bodies[0]
            for name, actor in env.scene.state_dict_registry.actors.items()
            if actor.px_body_type != "static"
        }

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[Moment]:
        (start,) = starts
        _renew_physics(self._env)
        # How near a body is to sleep is the one thing that moves with it.
        for body in (self._robot.root, *(body for body in self._actors.values() if not body.kinematic)):
            body.wake_up()
        _draw_start(self._env, start.seed)
        return [self._moment()] if start.state is None else self.restore([start.state])

    @torch.inference_mode()
    def restore(self, states: Sequence[Tree]) -> list[Moment]:
        self._built.place(states)
        return [self._moment()]

    @torch.inference_mode()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[Stretch]:
        (chunk,) = np.asarray(chunks, dtype=np.float32)
        if np.isnan(chunk).any():
            raise ValueError("an action is NaN")
        step, substeps = self._env.scene.px.step, range(self._env.sim_freq // self._env.control_freq)
        successes, states = [], []
        for command in self._drive.prepare(chunk):
            self._drive.apply(command)
            for _ in substeps:
                step()
            successes.append(self._success())
            if keep_states:
                states.append(self._state())
            if until_success and successes[-1]:
                break
        return [Stretch(np.array(successes), states, self._moment())]

    def close(self) -> None:
        self._built.close()

    def _success(self) -> bool:
        try:
            return self._rules.success()
        except TooClose:
            return bool(self._env.evaluate()["success"])

    def _moment(self) -> Moment:
        agent = {"qpos": self._robot.qpos, "qvel": self._robot.qvel}
        return Moment({"agent": agent, "extra": self._rules.extra()}, self._state())

    def _state(self) -> Tree:
        robot = np.concatenate((_motion(self._robot.root), self._robot.qpos, self._robot.qvel))
        actors = {
            name: np.concatenate((pose_of(body), _AT_REST)) if body.kinematic else _motion(body)
            for name, body in self._actors.items()
        }
        return {"actors": actors, "articulations": {self._env.agent.robot.name: robot}}


def _motion(body: Any) -> Array:
    return np.concatenate((pose_of(body), body.linear_velocity, body.angular_velocity))


def _draw_start(env: Any, seed: int) -> None:
    """The part of ManiSkill's `reset` that moves things."""
    everything = torch.arange(1)
    env._set_episode_rng([seed], everything)
    env._clear_sim_state()
    env.agent.reset()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        env._initialize_episode(everything, {})


def _renew_physics(env: Any) -> None:
    """Move the bodies, in the order of their building, into a new PhysX scene.

    The contacts, caches and pools through which one episode changes the next belong to the scene, and a new
    one costs a fiftieth of a rebuild. Taking the bodies out and putting them back does not clear them.
    """
    (used,) = env.scene.sub_scenes
    entities = used.entities
    for entity in entities:
        used.remove_entity(entity)
    # SAPIEN's settings are global, and another task may have changed them.
    env._set_scene_config()
    physics = sapien.physx.PhysxCpuSystem()
    physics.timestep = env.sim_timestep
    env.scene.px, env.scene.sub_scenes = physics, [sapien.Scene([physics])]
    for entity in entities:
        env.scene.sub_scenes[0].add_entity(entity)
