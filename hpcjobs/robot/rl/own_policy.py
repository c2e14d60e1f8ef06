"""A torch policy of the user's, as GRPO trains it. docs/rl.md has the protocol."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..envs.actions import ActionRange
from ..envs.tasks import Array
from ..policies.loading import CheckedPolicy, import_factory, seed_generators
from ..policy import Observation
from ..program import InputError
from .actors import Weights

_CPU = torch.device("cpu")
# Of an action's reach. It is above the rounding of bfloat16, and below any useful noise.
_TOLERANCE = 0.02


class OwnNetwork(nn.Module):
    """Holds the parameters that the policy lets train. The frozen ones never leave its own checkpoint."""

    policy: Any

    def __init__(self, policy: Any) -> None:
        super().__init__()
        vars(self)["policy"] = policy  # As an attribute it would become part of this module.
        self.trained = nn.ParameterList(part for part in policy.parameters() if part.requires_grad)

    def forward(self, observations: Array) -> Any:
        return self.policy.act(list(observations)).float()


@dataclass(frozen=True)
class OwnActor:
    name: str
    checkpoint: str | None
    seed: int
    history: int
    action_range: ActionRange

    def build(self, device: str) -> OwnNetwork:
        return OwnNetwork(load_own_policy(self.name, self.checkpoint, self.seed, device))

    def encode(self, observation: Observation) -> Observation:
        return observation

    def batch(self, inputs: Sequence[Observation], device: torch.device) -> Array:
        return np.fromiter(inputs, object)

    def decode(self, outputs: Array) -> Array:
        return self.action_range.clip(outputs)

    def save(self, path: Path, weights: Weights, step: int) -> None:
        network = _spare_network(self)
        network.load_state_dict(weights)
        network.policy.save(str(path))
        if not path.exists():
            raise InputError(f"{self.name}: save(path) wrote nothing at {path}. Use the path as it is given.")

    def check(self, network: OwnNetwork, observations: Sequence[Observation]) -> None:
        """Refuse now what would make the training or its result wrong."""
        if any(self.action_range.is_choice):
            raise InputError(f"GRPO adds noise to the actions of {self.name}, so they cannot be discrete.")
        alone = _act(network.policy, self.name, observations, len(self.action_range.low))
        together = network.policy.act(observations[::-1])
        if not (torch.is_tensor(together) and together.requires_grad):
            raise InputError(
                f"{self.name}: the actions have no gradient. Let `act` return a tensor, without no_grad, "
                "inference_mode, detach or numpy."
            )
        if not self._is_close(together.detach().float().cpu().numpy()[::-1], alone):
            raise InputError(
                f"{self.name} gave other actions for the same observations. It must not sample or remember: "
                "return the mean action, and use Observation.history or Observation.seed."
            )
        self._check_round_trip(network, observations)

    def _check_round_trip(self, network: OwnNetwork, observations: Sequence[Observation]) -> None:
        """The weights are changed first, so that a factory that ignores its checkpoint cannot pass."""
        changed = {name: weight.cpu() + 0.01 for name, weight in network.state_dict().items()}
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder) / "final.pt", changed, 0)
            loaded = OwnNetwork(load_own_policy(self.name, str(path), self.seed, "cpu")).state_dict()
        if loaded.keys() != changed.keys() or not all(map(torch.equal, loaded.values(), changed.values())):
            raise InputError(
                f"{self.name} does not load what its save(path) writes. The factory must take that path as "
                "its checkpoint, and give the same parameters."
            )

    def _is_close(self, one: Array, other: Array) -> bool:
        _, reach = self.action_range.middle_and_reach()
        return one.shape == other.shape and bool((abs(one - other) <= _TOLERANCE * reach).all())


def load_own_policy(name: str, checkpoint: str | None, seed: int, device: str) -> Any:
    seed_generators(seed)  # So that every process, and the evaluation, draws the same first weights.
    policy: Any = import_factory(name)(checkpoint, device)
    for member, example in (
        ("parameters", "as a torch.nn.Module has"),
        ("save", "save(path), to write a checkpoint"),
    ):
        if not callable(getattr(policy, member, None)):
            raise InputError(f"{name}: to be trained, the policy needs `{member}`, {example}.")
    if not any(part.requires_grad for part in policy.parameters()):
        raise InputError(f"{name}: all its parameters are frozen. Set requires_grad on those to train.")
    return policy


@cache
def _spare_network(actor: OwnActor) -> OwnNetwork:
    """A policy can save only the weights that it has, and those in training must stay as they are."""
    return actor.build("cpu")


def _act(policy: Any, name: str, observations: Sequence[Observation], action_size: int) -> Array:
    checked = CheckedPolicy(policy, name)
    return np.concatenate([checked.act([observation], action_size) for observation in observations])
