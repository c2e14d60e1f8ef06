"""A policy for benchmarks, which `eval-rollout` gets through an environment variable."""

import json
import os
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hpcjobs.robot.envs.tasks import Array
from hpcjobs.robot.policy import Observation

FLAG = "--policy=random_policy:from_environment"
VARIABLE = "RANDOM_POLICY"


@dataclass(frozen=True)
class RandomPolicy:
    """Its actions are random, but decided by the robot's joints, so that every side meets the same ones."""

    control_mode: str
    action_size: int
    h: int = 16
    cameras: dict[str, tuple[int, int]] | None = None
    wait: float = 0.0
    """Seconds for each observation, in which it uses no core, as on a GPU or behind a server."""
    overlap: bool = False

    @property
    def obs_mode(self) -> str:
        return "rgb" if self.cameras else "state"

    def reset(self, observations: Sequence[Observation]) -> None:
        """It has no memory."""

    def act(self, observations: Sequence[Observation]) -> Array:
        time.sleep(self.wait * len(observations))
        return np.stack([self.chunk(seen.state, seen.step) for seen in observations])

    def chunk(self, state: Array, step: int) -> Array:
        generator = np.random.default_rng([zlib.crc32(state[:3].tobytes()), step])
        return generator.normal(0, 0.5, (self.h, self.action_size)).astype(np.float32)

    def as_json(self) -> str:
        return json.dumps(asdict(self))


def from_environment(checkpoint: Any, device: str) -> RandomPolicy:
    return RandomPolicy(**json.loads(os.environ[VARIABLE]))
