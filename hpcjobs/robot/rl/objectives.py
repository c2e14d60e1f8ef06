"""Advantages and the clipped loss. Pure."""

from dataclasses import dataclass

import numpy as np
import torch

from ..envs.tasks import Array, Tree

LOWEST_RATIO, HIGHEST_RATIO = 0.8, 1.28
DUAL_CLIP = 10.0
GRADIENT_NORM = 1.0


def group_advantages(rewards: Array) -> Array:
    """Each reward against the others of its group. Equal rewards give zeros, and so teach nothing."""
    spread = rewards.std(ddof=1) if len(rewards) > 1 else 0.0
    return np.asarray((rewards - rewards.mean()) / (spread + 1e-6))


def generalised_advantages(rewards: Array, values: Array, discount: float, smoothing: float) -> Array:
    """`values` has one more entry than `rewards`: that of the state in which the episode stopped."""
    advantages = rewards + discount * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += discount * smoothing * advantages[step + 1]
    return np.asarray(advantages)


def clipped_loss(log_ratios: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """For each action. The second clip bounds the loss of a bad action that has become far more likely."""
    # An infinite ratio would make the gradient NaN even where a clip discards it.
    ratios = log_ratios.clamp(-20, 20).exp()
    loss = torch.maximum(-advantages * ratios, -advantages * ratios.clamp(LOWEST_RATIO, HIGHEST_RATIO))
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * DUAL_CLIP), loss)


def log_probabilities(actions: torch.Tensor, means: torch.Tensor, log_std: torch.Tensor) -> torch.Tensor:
    """Of each action of each chunk under independent normal noise: (chunks, h, size) gives (chunks, h)."""
    noise = (actions - means) / log_std.exp()
    return (-0.5 * noise.square() - log_std - 0.5 * float(np.log(2 * np.pi))).sum(dim=-1)


_SHARPNESS_PER_METRE = 5.0


@dataclass(frozen=True)
class ShapingTarget:
    """Names two entries of the observation's `extra`, and where the hand belongs, seen from the object."""

    moved: str
    goal: str
    hand_offset: tuple[float, float, float] = (0, 0, 0)


SHAPING_TARGETS = {
    "PickCube-v1": ShapingTarget("obj_pose", "goal_pos"),
    "PlaceSphere-v1": ShapingTarget("obj_pose", "bin_pos"),
    "PullCube-v1": ShapingTarget("obj_pose", "goal_pos", (0.03, 0, 0)),
    "PushCube-v1": ShapingTarget("obj_pose", "goal_pos", (-0.03, 0, 0)),
    "StackCube-v1": ShapingTarget("cubeA_pose", "cubeB_pose"),
}


def shaped_reward(task: str, observation: Tree) -> float:
    """From 0 to 1. A task with no entry above gets 0, and so learns from its successes alone."""
    if (target := SHAPING_TARGETS.get(task)) is None:
        return 0.0
    hand, moved, goal = (observation["extra"][name][:3] for name in ("tcp_pose", target.moved, target.goal))
    return (_nearness(hand - moved - target.hand_offset) + _nearness(moved - goal)) / 2


def _nearness(gap: Array) -> float:
    return float(1 - np.tanh(_SHARPNESS_PER_METRE * np.linalg.norm(gap)))
