"""The arithmetic of RL: advantages, the clipped loss, and PPO's shaped reward."""

from dataclasses import dataclass

import numpy as np
import torch

from ..envs.tasks import Array, Tree

LOWEST_RATIO, HIGHEST_RATIO = 0.8, 1.28
DUAL_CLIP = 10.0
GRADIENT_NORM = 1.0

_SHARPNESS_PER_METRE = 5.0


def group_advantages(rewards: Array) -> Array:
    """Standardise the rewards within their group. Equal rewards give zeros, and so no gradient."""
    spread = rewards.std(ddof=1) if len(rewards) > 1 else 0.0
    return np.asarray((rewards - rewards.mean()) / (spread + 1e-6))


def generalised_advantages(rewards: Array, values: Array, discount: float, smoothing: float) -> Array:
    """GAE. `values` has one more entry than `rewards`, for the state in which the episode stopped."""
    advantages = rewards + discount * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += discount * smoothing * advantages[step + 1]
    return np.asarray(advantages)


def clipped_loss(log_ratios: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Return each action's dual-clip loss. The second clip bounds it for a bad action that became likely."""
    # An infinite ratio would make the gradient NaN even where a clip discards it.
    ratios = log_ratios.clamp(-20, 20).exp()
    loss = torch.maximum(-advantages * ratios, -advantages * ratios.clamp(LOWEST_RATIO, HIGHEST_RATIO))
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * DUAL_CLIP), loss)


def log_probabilities(actions: torch.Tensor, means: torch.Tensor, log_std: torch.Tensor) -> torch.Tensor:
    """Return each action's log-probability under normal noise: (chunks, h, size) gives (chunks, h)."""
    noise = (actions - means) / log_std.exp()
    return (-0.5 * noise.square() - log_std - 0.5 * float(np.log(2 * np.pi))).sum(dim=-1)


@dataclass(frozen=True)
class ShapingTarget:
    """Names the object and its goal in the observation's `extra`, and the hand's offset from the object."""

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
    """Return 0 to 1, for how near the hand is to the object and the object to the goal.

    A task without an entry in `SHAPING_TARGETS` gets 0, and learns from its successes alone.
    """
    if (target := SHAPING_TARGETS.get(task)) is None:
        return 0.0
    hand, moved, goal = (observation["extra"][name][:3] for name in ("tcp_pose", target.moved, target.goal))
    return (_nearness(hand - moved - target.hand_offset) + _nearness(moved - goal)) / 2


def _nearness(gap: Array) -> float:
    return float(1 - np.tanh(_SHARPNESS_PER_METRE * np.linalg.norm(gap)))
