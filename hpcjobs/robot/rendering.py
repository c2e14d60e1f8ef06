"""Fast frames on the CPU for a ManiSkill program of your own: call `make` in place of `gymnasium.make`."""

from typing import Any

import gymnasium

from .envs.software_rendering import SoftwareRendering

__all__ = ["make"]


def make(id: str, **kwargs: Any) -> Any:
    """Return `gymnasium.make(id, **kwargs)`. If it draws on the CPU, its cameras are lit and fast."""
    return SoftwareRendering(id).build(lambda: gymnasium.make(id, **kwargs))
