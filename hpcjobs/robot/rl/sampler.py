"""The policy as the rollouts see it: one version of the weights, with normal noise on its actions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hpcjobs.robot.rl.objectives import log_probabilities

from ..envs.tasks import Array
from ..policies.network import Checkpoint, ChunkNetwork, Layout


@dataclass(frozen=True)
class Sampler:
    version: int
    """How many times the rollouts had been given new weights before these."""
    layout: Layout
    weights: dict[str, Array]
    """Arrays, because multiprocessing would pass tensors through shared memory."""
    log_std: Array
    hold: int
    """For how many steps each action is taken."""

    @classmethod
    def of(cls, policy: Checkpoint) -> "Sampler":
        """To play a saved policy, without noise."""
        weights = {name: tensor.numpy() for name, tensor in policy.weights.items()}
        return cls(policy.step, policy.layout, weights, np.zeros(policy.layout.action_size, np.float32), 1)

    def sample(self, task: str, state: Array, noise: np.random.Generator | None) -> tuple[Array, Array]:
        """A chunk, and the log-probability of each of its actions. With no `noise`, the likeliest chunk."""
        with torch.inference_mode():
            (means,) = self._network(torch.from_numpy(self.layout.encode(task, state[None])))
            log_std, actions = torch.tensor(self.log_std), means
            if noise is not None:
                draws = noise.standard_normal(tuple(means.shape), dtype=np.float32)
                actions = means + log_std.exp() * torch.from_numpy(draws)
            return actions.numpy(), log_probabilities(actions, means, log_std).numpy()

    @cached_property
    def _network(self) -> ChunkNetwork:
        network = ChunkNetwork(self.layout)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        return network
