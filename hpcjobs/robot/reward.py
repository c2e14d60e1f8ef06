"""What a reward function of your own is given: `--reward module:function`. It need not import this module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

__all__ = ["Step"]


@dataclass(frozen=True)
class Step:
    """One step of a training episode. The function takes it, and returns the reward as one number."""

    task: str
    state: Mapping[str, Any]
    """The `named_state` before the action."""
    action: NDArray[Any]
    next_state: Mapping[str, Any]
    success: bool
    """Whether the task is solved after the action."""
    reward: float
    """The task's own dense reward, or 0 if it has none."""
