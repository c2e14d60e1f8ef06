"""Seeds the global random generators while a task's code runs."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def global_seed(episode_seed: int) -> int:
    """Return the seed for an episode's reset. A chunk adds 1 and the number of its first step."""
    return (episode_seed + 1) * 1_000_003


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """ManiSkill seeds only torch, and only for a reset. A task may draw from any generator at any time."""
    pythons, numpys, torchs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
        torch.set_rng_state(torchs)
