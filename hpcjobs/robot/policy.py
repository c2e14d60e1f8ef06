"""The protocol for a policy of your own: `--policy module:factory`. It need not import this module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

__all__ = ["Observation", "Policy"]


@dataclass(frozen=True)
class Observation:
    """What a policy sees of one episode."""

    task: str
    instruction: str
    step: int
    """The number of actions taken so far."""
    seed: int
    """Fixed for the episode and different for each rollout, for a policy that samples."""
    state: NDArray[Any]
    """ManiSkill's flat state. In the mode "rgb", only the part that ManiSkill gives along with images."""
    images: Mapping[str, NDArray[Any]]
    """For each camera, uint8 of shape (height, width, 3)."""


class Policy(Protocol):
    """What `factory(checkpoint: str, device: str)` returns.

    One that sees images also has `cameras`: their names, or a mapping from name to (width, height).
    """

    obs_mode: str
    """ "state", "rgb" or "state+rgb"."""
    control_mode: str

    def reset(self, observations: Sequence[Observation]) -> None:
        """Start a batch of episodes of one task. Until the next reset, `act` gets these, in this order."""

    def act(self, observations: Sequence[Observation]) -> Any:
        """Return an array or tensor of shape (episodes, h, action size). All h actions are taken."""
