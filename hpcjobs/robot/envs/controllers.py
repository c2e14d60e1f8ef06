"""ManiSkill's usual controllers in numpy, for any robot. They round as its own do, in float32."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch

from .maniskill import is_stock, sapien
from .quaternions import Quaternion, conjugate, from_angles, product, rotate, standard
from .tasks import Array

Controller: TypeAlias = Callable[[Array], None]
"""Turns one action into the drive targets of the robot's joints."""

_ONE = np.float32(1)
_IK_ITERATIONS = 100


def fast_controller(stock: Any) -> Controller:
    """Return a controller that does what `stock` does. A part that has no fast form keeps its own code."""
    kind = type(stock).__name__ if is_stock(stock) else None
    if kind == "CombinedController":
        return _Combined(stock)
    if (
        kind in _KINDS
        and not (stock.config.interpolate or stock.config.use_target)
        and _KINDS[kind].fits(stock)
    ):
        return _KINDS[kind](stock)
    set_action = stock.set_action
    return lambda action: set_action(torch.tensor(action[None]))


class _Combined:
    def __init__(self, stock: Any) -> None:
        self._parts = [
            (slice(*stock.action_mapping[name]), fast_controller(part))
            for name, part in stock.controllers.items()
        ]

    def __call__(self, action: Array) -> None:
        for columns, part in self._parts:
            part(action[columns])


class _JointPos:
    def __init__(self, stock: Any) -> None:
        self._stock, self._config, self._robot = stock, stock.config, stock.articulation._objs[0]
        self._joints: Array = stock.active_joint_indices.numpy()
        self._setters = [joint._objs[0].set_drive_target for joint in stock.joints]
        self._is_normalized = stock._normalize_action
        if self._is_normalized:
            low, high = stock.action_space_low.numpy(), stock.action_space_high.numpy()
            self._middle, self._reach = (high + low) / 2, (high - low) / 2

    @staticmethod
    def fits(stock: Any) -> bool:
        return True

    def __call__(self, action: Array) -> None:
        targets = self._targets(self._scaled(action) if self._is_normalized else action)
        for set_target, target in zip(self._setters, targets.tolist(), strict=True):
            set_target(target)
        self._stock._target_qpos = torch.from_numpy(
            targets.astype(np.float32)[None]
        )  # Some tasks observe it.

    def _scaled(self, action: Array) -> Array:
        scaled: Array = self._middle + self._reach * np.minimum(np.maximum(action, -_ONE), _ONE)
        return scaled

    def _targets(self, command: Array) -> Array:
        targets: Array = self._robot.qpos[self._joints] + command if self._config.use_delta else command
        return targets


class _Mimic(_JointPos):
    """Some joints follow others, as a gripper's second finger does."""

    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        self._leaders, self._followers, self._followed, self._factors, self._offsets = (
            tensor.numpy()
            for tensor in (
                stock.control_joint_indices,
                stock.mimic_joint_indices,
                stock.mimic_control_joint_indices,
                stock._multiplier,
                stock._offset,
            )
        )
        self._joints = self._joints[self._leaders]

    @staticmethod
    def fits(stock: Any) -> bool:
        return len(stock.control_joint_indices) + len(stock.mimic_joint_indices) == len(stock.joints)

    def _targets(self, command: Array) -> Array:
        targets = np.empty(len(self._setters), np.float32)
        targets[self._leaders] = super()._targets(command)
        targets[self._followers] = targets[self._followed] * self._factors + self._offsets
        return targets


class _HandShift(_JointPos):
    """Moves the hand without turning it, using ManiSkill's own inverse kinematics solver."""

    _FRAME = "root_translation"

    def __init__(self, stock: Any) -> None:
        super().__init__(stock)
        kinematics = stock.kinematics
        self._solve, self._link = kinematics.pmodel.compute_inverse_kinematics, kinematics.end_link_idx
        self._movable = np.asarray(kinematics.qmask).astype(np.int32)
        self._given = np.asarray(kinematics.pmodel_active_joint_indices)
        self._solved = np.asarray(kinematics.pmodel_controlled_joint_indices)
        self._base, self._hand = stock.root_link._objs[0], stock.ee_link._objs[0]

    @classmethod
    def fits(cls, stock: Any) -> bool:
        return stock.config.use_delta and stock.config.frame == cls._FRAME and not stock.kinematics.use_gpu_ik

    def _targets(self, command: Array) -> Array:
        joints = self._robot.qpos
        solution, solved, _ = self._solve(
            self._link, self._goal(command), joints[self._given], self._movable, max_iterations=_IK_ITERATIONS
        )
        targets: Array = solution[self._solved] if solved else joints[self._joints]
        return targets

    def _goal(self, command: Array) -> Any:
        position, facing = self._hand_in_base()
        return sapien.Pose(command + position, facing)

    def _hand_in_base(self) -> tuple[Array, Quaternion]:
        """The base is never exactly upright, so it must be turned back."""
        base, hand = self._base.entity_pose, self._hand.entity_pose
        undo = conjugate(tuple(base.q))
        return rotate(undo, -base.p) + rotate(undo, hand.p), standard(product(undo, tuple(hand.q)))


class _HandShiftAndTurn(_HandShift):
    _FRAME = "root_translation:root_aligned_body_rotation"

    @classmethod
    def fits(cls, stock: Any) -> bool:
        return super().fits(stock) and np.isscalar(stock.config.rot_lower)

    def _scaled(self, action: Array) -> Array:
        scaled, turn = super()._scaled(action), action[3:]
        # Only torch rounds a length as torch does.
        if turn @ turn > 0.99 and (length := torch.linalg.norm(torch.tensor(turn[None]), axis=1).numpy()) > 1:
            turn = turn * (1 / length)
        scaled[3:] = turn * np.float32(self._config.rot_lower)
        return scaled

    def _goal(self, command: Array) -> Any:
        position, facing = self._hand_in_base()
        return sapien.Pose(position + command[:3], standard(product(from_angles(command[3:]), facing)))


_KINDS: dict[str, type[_JointPos]] = {
    "PDJointPosController": _JointPos,
    "PDJointPosMimicController": _Mimic,
    "PDEEPosController": _HandShift,
    "PDEEPoseController": _HandShiftAndTurn,
}
