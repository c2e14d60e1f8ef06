"""Advantages and the clipped loss. Pure."""

import numpy as np
import torch

from ..envs.tasks import Array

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
