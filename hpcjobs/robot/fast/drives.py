"""Turns actions into the Panda's drive targets, rounding as ManiSkill's controllers do: in float32."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch

from hpcjobs.robot.maniskill import sapien
from hpcjobs.robot.tasks import Array

Quaternion: TypeAlias = tuple[np.float32, ...]

_ZERO = np.float32(0)
_IK_ITERATIONS = 100


class Drive(Protocol):
    def prepare(self, chunk: Array) -> Array:
        """All that does not depend on where the robot is: a command for each action."""

    def apply(self, command: Array) -> None: ...


class StockDrive:
    """ManiSkill's own controller, where the rounding of torch's sines and matrix products decides."""

    def __init__(self, agent: Any) -> None:
        self._controller = agent.controller

    def prepare(self, chunk: Array) -> Array:
        return chunk

    def apply(self, command: Array) -> None:
        self._controller.set_action(torch.tensor(command)[None])


class JointDrive:
    """A command is the arm's targets, then the one of both fingers."""

    def __init__(self, agent: Any) -> None:
        self._arm, gripper = (agent.controller.controllers[part] for part in ("arm", "gripper"))
        self._robot = agent.robot._objs[0]
        self._setters = [joint._objs[0].set_drive_target for joint in (*self._arm.joints, *gripper.joints)]
        self._ranges = [
            (slice(*agent.controller.action_mapping[name]), *_middle_and_reach(part))
            for name, part in (("arm", self._arm), ("gripper", gripper))
            if part.config.normalize_action
        ]

    def prepare(self, chunk: Array) -> Array:
        commands = chunk.copy()
        for columns, middle, reach in self._ranges:
            commands[:, columns] = middle + reach * chunk[:, columns].clip(-1, 1)
        return commands

    def apply(self, command: Array) -> None:
        finger = float(command[-1])
        targets = (*self._arm_targets(command[:-1]).tolist(), finger, finger)
        for set_target, target in zip(self._setters, targets, strict=True):
            set_target(target)

    def _arm_targets(self, command: Array) -> Array:
        return command


class JointShiftDrive(JointDrive):
    def _arm_targets(self, command: Array) -> Array:
        targets: Array = self._robot.qpos[:-2] + command
        return targets


class HandShiftDrive(JointDrive):
    """Moves the hand without turning it, through the solver that ManiSkill set up."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        kinematics = self._arm.kinematics
        self._solve, self._link = kinematics.pmodel.compute_inverse_kinematics, kinematics.end_link_idx
        self._movable = kinematics.qmask.numpy().astype(np.int32)
        self._base, self._hand = self._arm.root_link._objs[0], self._arm.ee_link._objs[0]

    def _arm_targets(self, command: Array) -> Array:
        joints = self._robot.qpos
        solution, solved, _ = self._solve(
            self._link, self._goal(command), joints, self._movable, max_iterations=_IK_ITERATIONS
        )
        targets: Array = (solution if solved else joints)[:-2]
        return targets

    def _goal(self, shift: Array) -> Any:
        """Where the hand is to go, seen from the base, which PhysX never reports as exactly upright."""
        base, hand = self._base.entity_pose, self._hand.entity_pose
        turn = tuple(base.q)
        undo = _conjugate(turn)
        position = _rotate(undo, -base.p) + _rotate(undo, hand.p)
        facing = np.array(_product(undo, tuple(hand.q)))
        return sapien.Pose(shift + position, -facing if facing[0] < 0 else facing)


def _product(left: Quaternion, right: Quaternion) -> Quaternion:
    """Each sum runs through `left` in order. Any other order would round differently from ManiSkill."""
    (a, b, c, d), (w, x, y, z) = left, right
    return (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )


def _conjugate(turn: Quaternion) -> Quaternion:
    return turn[0], -turn[1], -turn[2], -turn[3]


def _rotate(turn: Quaternion, point: Array) -> Array:
    return np.array(_product(_product(turn, (_ZERO, *point)), _conjugate(turn))[1:])


def _middle_and_reach(controller: Any) -> tuple[Array, Array]:
    low, high = controller.action_space_low.numpy(), controller.action_space_high.numpy()
    return (high + low) / 2, (high - low) / 2


DRIVES: dict[str, Callable[[Any], Drive]] = {
    "pd_ee_delta_pos": HandShiftDrive,
    "pd_ee_delta_pose": StockDrive,
    "pd_joint_delta_pos": JointShiftDrive,
    "pd_joint_pos": JointDrive,
}
