"""The protocol for a simulator of your own: `--tasks module:NAME`. It need not import this module."""

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

__all__ = ["Simulator"]


class Simulator(Protocol):
    """What the module's `make(name: str, **env_kwargs)` returns. It plays one episode at a time.

    An observation is an array, or nested dictionaries of arrays. It may also have these:

    `max_episode_steps`: the step limit, unless the setting of that name is given.
    `action_space`: Gymnasium's, or anything with `low` and `high`. Without it, `rl` acts between -1 and 1.
    `instruction`: text for the policy. It is read after every reset and step.
    `cameras` and `render(camera, size)`: the names of its cameras, and one's picture as uint8 of shape
        (height, width, 3). `size` is (width, height), or None for its own. Videos show the first camera.
    `fps`: for videos. By default 30.
    `close()`: called before it is dropped for another task's.
    """

    action_size: int

    def reset(self, seed: int) -> Any:
        """Start an episode that depends on nothing but the seed, and return its first observation."""

    def step(self, action: NDArray[Any]) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        """As in Gymnasium: the observation, the reward, `terminated`, `truncated` and `info`.

        `info["success"]` tells of success, if the task has a test for that.
        """
