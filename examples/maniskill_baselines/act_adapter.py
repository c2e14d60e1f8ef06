"""ManiSkill's state ACT. Put this file beside its train.py, and evaluate it with ensemble=0.01."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from train import Agent, Args

from hpcjobs.robot.policy import Observation

ARGS = Args()  # The checkpoint does not hold these. Give the ones that you changed for the training.


class ActPolicy:
    obs_mode = "state"

    def __init__(self, checkpoint: str, device: str) -> None:
        saved = torch.load(checkpoint, map_location=device, weights_only=True)
        weights = saved["ema_agent"]
        spaces = SimpleNamespace(
            single_observation_space=np.empty(weights["model.input_proj_robot_state.weight"].shape[1]),
            single_action_space=np.empty(len(weights["model.action_head.bias"])),
        )
        self.agent = Agent(spaces, ARGS).to(device).eval()
        self.agent.load_state_dict(weights)
        self.device = device
        self.stats = saved["norm_stats"]  # None in a control mode with `delta` in its name.

    def act(self, observations: Sequence[Observation]) -> Any:
        states = torch.tensor(np.array([seen.state for seen in observations]), device=self.device)
        if not self.stats:
            return self.agent.get_action(states)
        chunks = self.agent.get_action((states - self.stats["state_mean"]) / self.stats["state_std"])
        return chunks * self.stats["action_std"] + self.stats["action_mean"]
