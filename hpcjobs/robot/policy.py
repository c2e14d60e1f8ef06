"""The protocol for a policy of your own: `--policy module:factory`. It need not import this module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    """The flat state. Without "state" in `obs_mode`, only the part that ManiSkill gives along with images."""
    images: Mapping[str, NDArray[Any]]
    """For each camera, uint8 of shape (height, width, 3)."""
    named_state: Mapping[str, Any] = field(default_factory=dict)
    """The same numbers as `state`, in nested dictionaries, such as `named_state["agent"]["qpos"]`."""
    depth: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """For each camera, millimetres as int16 of shape (height, width, 1)."""
    segmentation: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """For each camera, the id of each pixel's object, of shape (height, width, 1)."""
    camera_params: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    """For each camera, ManiSkill's `intrinsic_cv`, `extrinsic_cv` and `cam2world_gl`."""
    history: Sequence["Observation"] = ()
    """The observations of the policy's last `history` steps, oldest first, the present one included.

    At the start, the first one is repeated.
    """
    done: bool = False
    """The episode has ended, and its actions are dropped."""


class Policy(Protocol):
    """What `factory(checkpoint: str | None, device: str)` returns. It may also have these:

    `control_mode`: for ManiSkill, where no setting or dataset gives it.
    `cameras`: their names, or a mapping from name to (width, height). A policy that sees pictures needs it.
    `history`: how many consecutive steps it sees. By default 1.
    `overlap`: True if it has no memory, or keeps that by `Observation.seed`. It then acts on some episodes
    while others are simulated.
    `close()`: called when it is no longer needed.
    """

    obs_mode: str
    """One or more of "state", "rgb", "depth" and "segmentation", joined by "+"."""

    def reset(self, observations: Sequence[Observation]) -> None:
        """Start a batch of episodes of one task. A policy with no memory can leave it out."""

    def act(self, observations: Sequence[Observation]) -> Any:
        """Return an array or tensor of shape (episodes, h, action size).

        Until the next reset it gets the same episodes, in the same order. With `overlap`, it gets the two
        halves of them in turn.
        """
