"""Scripted experts. Each is a route for the gripper, planned from the first observation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .envs.tasks import Array, Tree

CONTROL_MODE = "pd_ee_delta_pos"
OPEN, CLOSED = 1.0, -1.0

# What an action of 1 asks of this controller.
_METRES = 0.1


@dataclass(frozen=True)
class Leg:
    """Head for `position` for a fixed number of steps.

    Fixed timing makes a chunk of actions a smooth function of the start. Legs that ended on arrival would
    move the closing of the gripper from one demonstration to the next, which is much harder to clone.
    """

    position: Array
    steps: int
    gripper: float


def _push(seen: Tree, direction: float) -> list[Leg]:
    behind = seen["obj_pose"][:3] - (0.055 * direction, 0, 0)
    end = np.append(seen["goal_pos"][:2], behind[2]) - (0.06 * direction, 0, 0)
    return [Leg(_above(behind, 0.07), 5, CLOSED), Leg(behind, 4, CLOSED), Leg(end, 11, CLOSED)]


def _grasp(position: Array) -> list[Leg]:
    return [Leg(_above(position, 0.06), 6, OPEN), Leg(position, 4, OPEN), Leg(position, 2, CLOSED)]


def _place(source: Array, target: Array) -> list[Leg]:
    return [
        *_grasp(source),
        Leg(_above(source, 0.09), 2, CLOSED),
        Leg(_above(target, 0.035), 8, CLOSED),
        Leg(target, 5, CLOSED),
        Leg(target, 2, OPEN),
        Leg(_above(target, 0.05), 6, OPEN),
    ]


def _pick_cube(seen: Tree) -> list[Leg]:
    return [*_grasp(seen["obj_pose"][:3]), Leg(seen["goal_pos"], 14, CLOSED)]


def _stack_cube(seen: Tree) -> list[Leg]:
    top, base = seen["cubeA_pose"], seen["cubeB_pose"]
    return _place(top[:3], _above(base[:3], 0.042))


def _place_sphere(seen: Tree) -> list[Leg]:
    return _place(seen["obj_pose"][:3], _above(seen["bin_pos"], 0.026))


ROUTES: dict[str, Callable[[Tree], list[Leg]]] = {
    "PickCube-v1": _pick_cube,
    "PlaceSphere-v1": _place_sphere,
    "PullCube-v1": lambda seen: _push(seen, direction=-1),
    "PushCube-v1": lambda seen: _push(seen, direction=1),
    "StackCube-v1": _stack_cube,
}


def route(task: str, observation: Tree) -> Iterator[Leg]:
    """The leg to follow at each step."""
    for leg in ROUTES[task](observation["extra"]):
        yield from [leg] * leg.steps


def steer(leg: Leg, observation: Tree) -> Array:
    pose = observation["extra"]["tcp_pose"]
    shift = (leg.position - pose[:3]) / _METRES
    return np.array([*np.clip(shift, -1, 1), leg.gripper], dtype=np.float32)


def _above(position: Array, height: float) -> Array:
    return np.array([position[0], position[1], position[2] + height], dtype=float)
