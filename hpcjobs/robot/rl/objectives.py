"""The arithmetic of RL: advantages, probabilities and the clipped loss."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from ..envs.tasks import Array

Numbers = TypeVar("Numbers", Array, torch.Tensor)

LOWEST_RATIO, HIGHEST_RATIO = 0.8, 1.28
DUAL_CLIP = 10.0
GRADIENT_NORM = 1.0

_LEAST_LOG_STD, _MOST_LOG_STD = -5.0, 1.0


def group_advantages(rewards: Array) -> Array:
    """Standardise the rewards within their group. Equal rewards give zeros, and so no gradient."""
    spread = rewards.std(ddof=1) if len(rewards) > 1 else 0.0
    return np.asarray((rewards - rewards.mean()) / (spread + 1e-6))


def generalised_advantages(rewards: Array, values: Array, discounts: Array, smoothing: Array) -> Array:
    """GAE. `values` has one more entry than the others, for the state in which the episode stopped."""
    advantages = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += discounts[step] * smoothing[step] * advantages[step + 1]
    return np.asarray(advantages)


def discounted_sums(rewards: Sequence[Array], discount: float) -> Array:
    """Return, for each stretch of steps, its rewards discounted to its first step and added up."""
    return np.array([own @ discount ** np.arange(len(own)) for own in rewards])


def reward_scale(rewards: Sequence[Array]) -> float:
    """Return what to divide rewards by, so that large ones come near 1."""
    return max(1.0, float(np.sqrt(np.mean(np.concatenate(rewards) ** 2))))


def clipped_loss(log_ratios: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Return each action's dual-clip loss. The second clip bounds it for a bad action that became likely."""
    # An infinite ratio would make the gradient NaN even where a clip discards it.
    ratios = log_ratios.clamp(-20, 20).exp()
    loss = torch.maximum(-advantages * ratios, -advantages * ratios.clamp(LOWEST_RATIO, HIGHEST_RATIO))
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * DUAL_CLIP), loss)


def log_probabilities(draws: Numbers, log_std: Numbers) -> Numbers:
    """Return each action's log-probability, given its noise in standard deviations. The last axis goes."""
    summed: Numbers = (-0.5 * draws * draws - log_std).sum(-1) - draws.shape[-1] * math.log(2 * math.pi) / 2
    return summed


def bounded_log_std(outputs: torch.Tensor) -> torch.Tensor:
    """Outputs near 0, as a fresh network gives, mean a deviation near 1."""
    return _MOST_LOG_STD - (_MOST_LOG_STD - _LEAST_LOG_STD) * (1.6 + outputs).neg().sigmoid()
