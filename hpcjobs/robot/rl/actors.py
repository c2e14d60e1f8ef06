"""The policy that is trained, ours or the user's, and the copy of its weights that plays in the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from ..envs.tasks import Array, SeenStarts
from ..policies.network import Checkpoint, NetworkLayout, save_checkpoint
from ..policy import Observation
from .objectives import bounded_log_std, log_probabilities

Weights = dict[str, torch.Tensor]


class Actor(Protocol):
    """Describes a policy's network, so that any process can build it."""

    @property
    def history(self) -> int: ...

    def build(self, device: str) -> nn.Module:
        """Return a network from a `batch` to outputs of shape (inputs, h, outputs for an action)."""

    def encode(self, observation: Observation) -> Any:
        """Return what the network needs of an observation. An episode keeps this."""

    def batch(self, inputs: Sequence[Any], device: torch.device) -> Any:
        """Join such inputs into something from which an array of booleans picks rows."""

    def decode(self, outputs: Array) -> Array:
        """Turn outputs into actions."""

    def save(self, path: Path, weights: Weights, step: int) -> None:
        """Write the policy as `eval-rollout` loads it."""


@dataclass(frozen=True)
class BuiltInActor:
    """The fields after `layout` only go into its checkpoints."""

    layout: NetworkLayout
    control_mode: str = field(repr=False)
    starts: dict[str, SeenStarts] = field(repr=False)
    seed: int
    history: int = 1

    def build(self, device: str) -> nn.Module:
        return self.layout.network().to(device)

    def encode(self, observation: Observation) -> Array:
        inputs: Array = self.layout.encode(observation.task, observation.state[None])[0]
        return inputs

    def batch(self, inputs: Sequence[Array], device: torch.device) -> torch.Tensor:
        return torch.from_numpy(np.stack(inputs)).to(device)

    def decode(self, outputs: Array) -> Array:
        return self.layout.decode(outputs)

    def save(self, path: Path, weights: Weights, step: int) -> None:
        save_checkpoint(
            path, Checkpoint(self.layout, weights, self.control_mode, self.starts, self.seed, step)
        )


@dataclass(frozen=True)
class Snapshot:
    """A policy without its noise, as it was after `step` updates."""

    actor: Actor
    weights: Weights
    step: int

    def save(self, path: Path) -> None:
        self.actor.save(path, self.weights, self.step)

    def sampler(self) -> "ActionSampler":
        return ActionSampler(self.step, self.actor, arrays(self.weights), np.zeros(1, np.float32), hold=1)


# In a worker: each actor's network, and the sampler whose weights it has now.
_NETWORKS: dict[str, tuple[nn.Module, "ActionSampler"]] = {}


@dataclass(frozen=True)
class ActionSampler:
    """One version of the policy's weights, which samples outputs with normal noise."""

    version: int
    """How many times the rollouts had received new weights before these."""
    actor: Actor
    weights: dict[str, Array]
    """Arrays, because multiprocessing would pass tensors through shared memory."""
    log_std: Array | None
    """None if the network gives it, as the second row of its outputs."""
    hold: int
    """For how many steps each action is taken."""

    def sample(self, inputs: Any, noise: np.random.Generator | None) -> tuple[Array, Array]:
        """Return a chunk of outputs, and each one's log-probability. Without `noise`, return the means."""
        with torch.no_grad():
            (means,) = self._network()(self.actor.batch([inputs], torch.device("cpu"))).numpy()
        log_std = self.log_std
        if log_std is None:
            means, log_std = means[:1], bounded_log_std(torch.from_numpy(means[1])).numpy()
        draws = (
            np.zeros_like(means) if noise is None else noise.standard_normal(means.shape, dtype=np.float32)
        )
        return means + np.exp(log_std) * draws, log_probabilities(draws, log_std)

    def _network(self) -> nn.Module:
        key = repr(self.actor)
        network, owner = _NETWORKS.get(key) or (self.actor.build("cpu"), None)
        if owner is not self:
            network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
            _NETWORKS[key] = network, self
        return network


def weights_of(network: nn.Module) -> Weights:
    return {name: tensor.detach().cpu().clone() for name, tensor in network.state_dict().items()}


def arrays(weights: Weights) -> dict[str, Array]:
    """numpy has no bfloat16, which float32 holds exactly."""
    return {
        name: (own.float() if own.dtype == torch.bfloat16 else own).numpy() for name, own in weights.items()
    }
