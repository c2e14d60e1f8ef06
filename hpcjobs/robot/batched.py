"""A batch of episodes in one scene on physx_cuda."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from hpcjobs.robot.moments import Moment
from hpcjobs.robot.plain import PlainScene
from hpcjobs.robot.tasks import Start


class BatchedScene(PlainScene):
    """Every start has to come with its state: ManiSkill draws a whole batch's from the first seed."""

    lean = False
    """For the tasks that the fast path knows. No seed changes what they build, and observing changes nothing
    in them, so the scene is built once and observed only where a stretch ends."""

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[Moment]:
        if not self.lean:
            return super().reset(starts)
        states = [start.state for start in starts if start.state is not None]
        self.env.reset(seed=[start.seed for start in starts])
        moments = self.restore(states)
        self.env.agent.controller.reset()
        return moments

    def _step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor]:
        if not self.lean:
            return super()._step(actions)
        with mock.patch.object(self.env, "get_obs", lambda info, unflattened: None):
            return super()._step(actions)
