"""ManiSkill's state Diffusion Policy. Put this file beside its train.py."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from train import Agent, Args

from hpcjobs.robot.policy import Observation

ARGS = Args()  # The checkpoint does not hold these. Give the ones that you changed for the training.


class DiffusionPolicy:
    obs_mode = "state"
    history = ARGS.obs_horizon

    def __init__(self, checkpoint: str, device: str) -> None:
        self.weights = torch.load(checkpoint, map_location=device, weights_only=True)["ema_agent"]
        self.device = device

    def reset(self, observations: Sequence[Observation]) -> None:
        action_size = len(self.weights["noise_pred_net.final_conv.1.bias"])
        spaces = SimpleNamespace(
            single_observation_space=Box(-np.inf, np.inf, (self.history, len(observations[0].state))),
            single_action_space=Box(-1, 1, (action_size,)),
        )
        self.agent = Agent(spaces, ARGS).to(self.device).eval()
        self.agent.load_state_dict(self.weights)

    def act(self, observations: Sequence[Observation]) -> Any:
        states = np.array([[past.state for past in seen.history] for seen in observations])
        return self.agent.get_action(torch.tensor(states, device=self.device))
