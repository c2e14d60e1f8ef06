"""The success tests and observations of the tasks of `demos`, read straight from PhysX.

They are an extra to the fast path, which needs none. These five are trained on most, and run half as fast
again with them.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from .maniskill import is_stock
from .shortcuts import grasps, is_below, length
from .tasks import Array, Tree

_ROBOTS = ("Panda", "PandaWristCam")


class TaskRules(Protocol):
    """One task's success test and observation."""

    def success(self) -> bool: ...

    def extra(self) -> Tree:
        """Return the `extra` part of ManiSkill's observation, with the keys in the same order."""


class _TabletopTask:
    """A Panda at a table."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._robot, self._hand = env.agent.robot._objs[0], _body(env.agent.tcp)

    def _is_grasped(self, actor: Any) -> np.bool_:
        return np.bool_(grasps(self._env.agent, actor))

    def _rests_on(self, actor: Any, base: Any, slack: float, height: float) -> bool:
        top = _body(actor)
        x, y, z = (top.entity_pose.p - base.entity_pose.p).tolist()
        return (
            is_below(math.hypot(x, y), slack)
            and is_below(abs(z - height), 0.005)
            and is_below(length(top.linear_velocity), 0.01)
            and is_below(length(top.angular_velocity), 0.5)
            and not self._is_grasped(actor)
        )


class _SlideCube(_TabletopTask):
    def __init__(self, env: Any, ceiling: float = math.inf) -> None:
        super().__init__(env)
        self._cube = _body(env.obj)
        self._goal = _body(env.goal_region)
        self._ceiling = ceiling

    def success(self) -> bool:
        cube = self._cube.entity_pose.p
        gap = length((cube - self._goal.entity_pose.p)[:2])
        return is_below(gap, self._env.goal_radius) and is_below(float(cube[2]), self._ceiling)

    def extra(self) -> Tree:
        return {
            "tcp_pose": _pose(self._hand),
            "goal_pos": self._goal.entity_pose.p,
            "obj_pose": _pose(self._cube),
        }


class _PickCube(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._cube, self._goal = _body(env.cube), _body(env.goal_site)

    def success(self) -> bool:
        gap = length(self._goal.entity_pose.p - self._cube.entity_pose.p)
        return is_below(gap, self._env.goal_thresh) and is_below(float(abs(self._robot.qvel[:-2]).max()), 0.2)

    def extra(self) -> Tree:
        hand = _pose(self._hand)
        cube = _pose(self._cube)
        goal = self._goal.entity_pose.p
        return {
            "is_grasped": self._is_grasped(self._env.cube),
            "tcp_pose": hand,
            "goal_pos": goal,
            "obj_pose": cube,
            "tcp_to_obj_pos": cube[:3] - hand[:3],
            "obj_to_goal_pos": goal - cube[:3],
        }


class _StackCube(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._top, self._base = _body(env.cubeA), _body(env.cubeB)
        x, y, z = env.cube_half_size.tolist()
        self._slack, self._height = math.hypot(x, y) + 0.005, 2 * z

    def success(self) -> bool:
        return self._rests_on(self._env.cubeA, self._base, self._slack, self._height)

    def extra(self) -> Tree:
        hand = _pose(self._hand)
        top = _pose(self._top)
        base = _pose(self._base)
        return {
            "tcp_pose": hand,
            "cubeA_pose": top,
            "cubeB_pose": base,
            "tcp_to_cubeA_pos": top[:3] - hand[:3],
            "tcp_to_cubeB_pos": base[:3] - hand[:3],
            "cubeA_to_cubeB_pos": base[:3] - top[:3],
        }


class _PlaceSphere(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._sphere, self._bin = _body(env.obj), _body(env.bin)

    def success(self) -> bool:
        return self._rests_on(
            self._env.obj, self._bin, 0.005, self._env.radius + self._env.block_half_size[0]
        )

    def extra(self) -> Tree:
        hand, sphere = _pose(self._hand), _pose(self._sphere)
        return {
            "is_grasped": self._is_grasped(self._env.obj),
            "tcp_pose": hand,
            "bin_pos": self._bin.entity_pose.p,
            "obj_pose": sphere,
            "tcp_to_obj_pos": sphere[:3] - hand[:3],
        }


RULES: dict[str, Callable[[Any], TaskRules]] = {
    "PickCube-v1": _PickCube,
    "PlaceSphere-v1": _PlaceSphere,
    "PullCube-v1": _SlideCube,
    "PushCube-v1": lambda env: _SlideCube(env, ceiling=env.cube_half_size + 0.005),
    "StackCube-v1": _StackCube,
}


def _pose(body: Any) -> Array:
    pose = body.entity_pose
    return np.concatenate((pose.p, pose.q))


def _body(part: Any) -> Any:
    return part._bodies[0]


def has_rules(name: str, env: Any) -> bool:
    """Whether the task `name`, built as `env`, is one of these, with the robot that they are written for."""
    return name in RULES and is_stock(env) and type(env.agent).__name__ in _ROBOTS and is_stock(env.agent)
