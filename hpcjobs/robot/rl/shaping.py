"""PPO's reward away from the goal: how near the hand is to the object, and the object to the goal. Pure."""

from dataclasses import dataclass

import numpy as np

from ..envs.tasks import Array, Tree

_SHARPNESS_PER_METRE = 5.0


@dataclass(frozen=True)
class Aim:
    """Names two entries of the observation's `extra`, and where the hand belongs, seen from the object."""

    moved: str
    goal: str
    hand_offset: tuple[float, float, float] = (0, 0, 0)


AIMS = {
    "PickCube-v1": Aim("obj_pose", "goal_pos"),
    "PlaceSphere-v1": Aim("obj_pose", "bin_pos"),
    "PullCube-v1": Aim("obj_pose", "goal_pos", (0.03, 0, 0)),
    "PushCube-v1": Aim("obj_pose", "goal_pos", (-0.03, 0, 0)),
    "StackCube-v1": Aim("cubeA_pose", "cubeB_pose"),
}


def shaped_reward(task: str, observation: Tree) -> float:
    """From 0 to 1. A task with no entry above gets 0, and so learns from its successes alone."""
    if (aim := AIMS.get(task)) is None:
        return 0.0
    hand, moved, goal = (observation["extra"][name][:3] for name in ("tcp_pose", aim.moved, aim.goal))
    return (_nearness(hand - moved - aim.hand_offset) + _nearness(moved - goal)) / 2


def _nearness(gap: Array) -> float:
    return float(1 - np.tanh(_SHARPNESS_PER_METRE * np.linalg.norm(gap)))
