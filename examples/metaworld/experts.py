"""Meta-World's own scripted experts, as one policy for all its tasks."""

import warnings
from collections.abc import Sequence
from typing import Any

from metaworld.policies import ENV_POLICY_MAP

from hpcjobs.robot.policy import Observation

warnings.filterwarnings("ignore", "Constant.s. may be too high")  # The environment clips their actions.


class Experts:
    obs_mode = "state"

    def __init__(self, checkpoint: str | None, device: str) -> None:
        pass

    def reset(self, observations: Sequence[Observation]) -> None:
        self.expert = ENV_POLICY_MAP[observations[0].task.removeprefix("metaworld:")]()

    def act(self, observations: Sequence[Observation]) -> list[list[Any]]:
        return [[self.expert.get_action(seen.state.copy())] for seen in observations]  # They write to it.
