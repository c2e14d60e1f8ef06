"""Each known task's test of success and its observation, read straight from PhysX.

The tests here are in float64 and ManiSkill's in float32. Where that could matter they raise `TooClose`, and
ManiSkill decides.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from hpcjobs.robot.tasks import Array, Tree

# Relative to the limit. The least limit is 5 mm, so this is still 30 times float32's error at half a metre.
_MARGIN = 2e-4

_GRIP_NEWTONS, _GRIP_DEGREES = 0.5, 85.0


class TooClose(Exception):
    pass


class Rules(Protocol):
    def success(self) -> bool: ...

    def extra(self) -> Tree:
        """The part of the observation that ManiSkill calls so, in its order."""


class _Table:
    """A Panda at a table."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._robot, self._hand = env.agent.robot._objs[0], _body(env.agent.tcp)
        self._fingers = {_body(env.agent.finger1_link): 1, _body(env.agent.finger2_link): -1}

    def _is_grasped(self, actor: Any) -> np.bool_:
        try:
            return np.bool_(self._grasps(_body(actor)))
        except TooClose:
            return np.bool_(self._env.agent.is_grasping(actor).item())

    def _grasps(self, thing: Any) -> bool:
        """Whether `thing` presses both fingers outwards."""
        physics = self._env.scene.px
        impulses = {finger: np.zeros(3) for finger in self._fingers}
        for contact in physics.get_contacts():
            first, second = contact.bodies
            finger, sign = (first, 1) if second is thing else (second, -1) if first is thing else (None, 0)
            if finger in impulses:
                for point in contact.points:
                    impulses[finger] += sign * point.impulse
        for finger, side in self._fingers.items():
            force = impulses[finger] / physics.timestep
            newtons = _length(force)
            if _under(newtons, _GRIP_NEWTONS):
                return False
            outwards = side * finger.entity_pose.to_transformation_matrix()[:3, 1]
            cosine = min(1.0, max(-1.0, float(force @ outwards) / newtons))
            if not _under(math.degrees(math.acos(cosine)), _GRIP_DEGREES):
                return False
        return True

    def _rests_on(self, top: Any, base: Any, slack: float, height: float) -> bool:
        x, y, z = (top.entity_pose.p - base.entity_pose.p).tolist()
        return (
            _under(math.hypot(x, y), slack)
            and _under(abs(z - height), 0.005)
            and _under(_length(top.linear_velocity), 0.01)
            and _under(_length(top.angular_velocity), 0.5)
            and not self._grasps(top)
        )


class _Slide(_Table):
    def __init__(self, env: Any, ceiling: float = math.inf) -> None:
        super().__init__(env)
        self._cube, self._goal, self._ceiling = _body(env.obj), _body(env.goal_region), ceiling

    def success(self) -> bool:
        cube = self._cube.entity_pose.p
        gap = _length((cube - self._goal.entity_pose.p)[:2])
        return _under(gap, self._env.goal_radius) and _under(float(cube[2]), self._ceiling)

    def extra(self) -> Tree:
        return {
            "tcp_pose": pose_of(self._hand),
            "goal_pos": self._goal.entity_pose.p,
            "obj_pose": pose_of(self._cube),
        }


class _Pick(_Table):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._cube, self._goal = _body(env.cube), _body(env.goal_site)

    def success(self) -> bool:
        gap = _length(self._goal.entity_pose.p - self._cube.entity_pose.p)
        return _under(gap, self._env.goal_thresh) and _under(float(abs(self._robot.qvel[:-2]).max()), 0.2)

    def extra(self) -> Tree:
        hand, cube, goal = pose_of(self._hand), pose_of(self._cube), self._goal.entity_pose.p
        return {
            "is_grasped": self._is_grasped(self._env.cube),
            "tcp_pose": hand,
            "goal_pos": goal,
            "obj_pose": cube,
            "tcp_to_obj_pos": cube[:3] - hand[:3],
            "obj_to_goal_pos": goal - cube[:3],
        }


class _Stack(_Table):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._top, self._base = _body(env.cubeA), _body(env.cubeB)
        x, y, z = env.cube_half_size.tolist()
        self._slack, self._height = math.hypot(x, y) + 0.005, 2 * z

    def success(self) -> bool:
        return self._rests_on(self._top, self._base, self._slack, self._height)

    def extra(self) -> Tree:
        hand, top, base = pose_of(self._hand), pose_of(self._top), pose_of(self._base)
        return {
            "tcp_pose": hand,
            "cubeA_pose": top,
            "cubeB_pose": base,
            "tcp_to_cubeA_pos": top[:3] - hand[:3],
            "tcp_to_cubeB_pos": base[:3] - hand[:3],
            "cubeA_to_cubeB_pos": base[:3] - top[:3],
        }


class _Place(_Table):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._sphere, self._bin = _body(env.obj), _body(env.bin)

    def success(self) -> bool:
        return self._rests_on(self._sphere, self._bin, 0.005, self._env.radius + self._env.block_half_size[0])

    def extra(self) -> Tree:
        hand, sphere = pose_of(self._hand), pose_of(self._sphere)
        return {
            "is_grasped": self._is_grasped(self._env.obj),
            "tcp_pose": hand,
            "bin_pos": self._bin.entity_pose.p,
            "obj_pose": sphere,
            "tcp_to_obj_pos": sphere[:3] - hand[:3],
        }


RULES: dict[str, Callable[[Any], Rules]] = {
    "PickCube-v1": _Pick,
    "PlaceSphere-v1": _Place,
    "PullCube-v1": _Slide,
    "PushCube-v1": lambda env: _Slide(env, ceiling=env.cube_half_size + 0.005),
    "StackCube-v1": _Stack,
}


def pose_of(body: Any) -> Array:
    pose = body.entity_pose
    return np.concatenate((pose.p, pose.q))


def _body(part: Any) -> Any:
    return part._bodies[0]


def _length(vector: Array) -> float:
    return math.hypot(*vector.tolist())


def _under(value: float, limit: float) -> bool:
    if abs(value - limit) < _MARGIN * limit:
        raise TooClose
    return value < limit
