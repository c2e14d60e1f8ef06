"""Quick forms of the ManiSkill functions that tasks spend their time in. They return the same bits.

ManiSkill writes them for a batch, in dozens of torch calls each. Here they serve one episode on the CPU, and
hand any other arguments to the original.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .headless import Patch, patched
from .maniskill import Actor, Articulation, Panda, Pose, rotation_conversions, sapien
from .quaternions import product
from .tasks import Array

# Relative to the threshold. For the smallest, 5 mm, this is still 30 times float32's error at half a metre.
_MARGIN = 2e-4

_AT_REST = np.zeros(6, np.float32)

_actor_state = Actor.get_state
_create_pose = Pose.create
_is_grasping = Panda.is_grasping
_multiply = rotation_conversions.quaternion_raw_multiply
_to_matrix = rotation_conversions.quaternion_to_matrix


class NearThreshold(Exception):
    """A value is so near its threshold that ManiSkill must decide: it uses float32, and we use float64."""


def is_below(value: float, limit: float) -> bool:
    if abs(value - limit) <= _MARGIN * limit:
        raise NearThreshold
    return value < limit


def length(vector: Array) -> float:
    return math.hypot(*vector.tolist())


def grasps(panda: Any, actor: Any, min_force: float = 0.5, max_angle: float = 85) -> bool:
    """Whether `actor` presses both fingers outwards, within these limits in newtons and degrees."""
    try:
        return _presses_fingers(panda, actor._bodies[0], min_force, max_angle)
    except NearThreshold:
        return bool(_is_grasping(panda, actor, min_force, max_angle))


def _presses_fingers(panda: Any, thing: Any, min_force: float, max_angle: float) -> bool:
    physics = panda.scene.px
    sides = {panda.finger1_link._bodies[0]: 1, panda.finger2_link._bodies[0]: -1}
    impulses = {finger: np.zeros(3) for finger in sides}
    for contact in physics.get_contacts():
        first, second = contact.bodies
        if second is thing:
            finger, sign = first, 1
        elif first is thing:
            finger, sign = second, -1
        else:
            continue
        if finger in impulses:
            for point in contact.points:
                impulses[finger] += sign * point.impulse
    for finger, side in sides.items():
        force = impulses[finger] / physics.timestep
        newtons = length(force)
        if is_below(newtons, min_force):
            return False
        outwards = side * finger.entity_pose.to_transformation_matrix()[:3, 1]
        cosine = min(1.0, max(-1.0, float(force @ outwards) / newtons))
        if not is_below(math.degrees(math.acos(cosine)), max_angle):
            return False
    return True


def _quick_is_grasping(
    panda: Any, object: Any, min_force: float = 0.5, max_angle: float = 85
) -> torch.Tensor:
    return torch.from_numpy(np.array([grasps(panda, object, min_force, max_angle)]))


def _quick_create_pose(pose: Any, device: Any = None) -> Any:
    if type(pose) is not list or len(pose) != 1 or type(pose[0]) is not sapien.Pose:
        return _create_pose(pose, device)
    return Pose(_row(np.concatenate((pose[0].p, pose[0].q))))


def actor_state(actor: Any) -> Array:
    pose = actor._objs[0].pose
    motion = _velocities(actor._bodies[0]) if actor.px_body_type == "dynamic" else (_AT_REST,)
    return np.concatenate((pose.p, pose.q, *motion))


def articulation_state(articulation: Any) -> Array:
    (own,) = articulation._objs
    pose = own.root.entity_pose
    return np.concatenate((pose.p, pose.q, *_velocities(own.root), own.qpos, own.qvel))


def _quick_actor_state(actor: Any) -> Any:
    return _row(actor_state(actor)) if len(actor._objs) == 1 else _actor_state(actor)


def _velocities(body: Any) -> tuple[Array, Array]:
    return body.linear_velocity, body.angular_velocity


def _row(values: Array) -> torch.Tensor:
    return torch.from_numpy(values[None])


def _quick_multiply(a: torch.Tensor, b: torch.Tensor) -> Any:
    if not (_is_one_quaternion(a) and _is_one_quaternion(b)):
        return _multiply(a, b)
    return torch.from_numpy(np.array([product(tuple(a.numpy()[0]), tuple(b.numpy()[0]))]))


def _quick_to_matrix(quaternions: torch.Tensor) -> Any:
    if not _is_one_quaternion(quaternions):
        return _to_matrix(quaternions)
    w, x, y, z = quaternions.numpy()[0]
    # torch adds up a row in an order of its own.
    (scale,) = (2.0 / (quaternions * quaternions).sum(-1)).numpy()
    matrix = scale * np.array(
        [
            [y * y + z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, x * x + z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, x * x + y * y],
        ]
    )
    np.fill_diagonal(matrix, 1 - matrix.diagonal())
    return torch.from_numpy(matrix[None])


def _is_one_quaternion(tensor: torch.Tensor) -> bool:
    return tensor.shape == (1, 4) and tensor.dtype == torch.float32 and not tensor.requires_grad


_SHORTCUTS: list[Patch] = [
    (Actor, "get_state", _quick_actor_state),
    (Articulation, "get_state", lambda articulation: _row(articulation_state(articulation))),
    (Panda, "is_grasping", _quick_is_grasping),
    (Pose, "create", staticmethod(_quick_create_pose)),
    (rotation_conversions, "quaternion_raw_multiply", _quick_multiply),
    (rotation_conversions, "quaternion_to_matrix", _quick_to_matrix),
    (sys.modules[Pose.__module__], "quaternion_to_matrix", _quick_to_matrix),
]


@contextmanager
def shortcuts() -> Iterator[None]:
    """Put them in place for a while only, so that the plain path in this process stays ManiSkill's own."""
    with patched(_SHORTCUTS):
        yield
