"""The state checkpoints of ManiSkill's PPO, SAC and BC baselines, played as their own evaluations do."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..policy import Observation
from ..program import InputError
from .network import read_tensors

# What the baselines' scripts use by default. Their checkpoints do not say.
DEFAULT_CONTROL_MODE = "pd_joint_delta_pos"


@dataclass(frozen=True)
class _Actor:
    """`layers` matches the names of its linear layers, which a state dict has in order."""

    section: str | None
    layers: str
    activation: Callable[[torch.Tensor], torch.Tensor]

    def weights(self, content: dict[str, Any]) -> dict[str, torch.Tensor]:
        found = content.get(self.section) if self.section else content
        return found if isinstance(found, dict) else {}

    def layer_names(self, content: dict[str, Any]) -> list[str]:
        matches = (re.fullmatch(rf"({self.layers})\.weight", str(key)) for key in self.weights(content))
        return [match[1] for match in matches if match]


_ACTORS = {
    "maniskill:ppo": _Actor(None, r"actor_mean\.\d+", torch.tanh),
    "maniskill:sac": _Actor("actor", r"backbone\.\d+|fc_mean", torch.relu),
    "maniskill:bc": _Actor("actor", r"net\.\d+", torch.relu),
}


class BaselinePolicy:
    """Takes the mean action, with no noise."""

    obs_mode = "state"

    def __init__(self, name: str, path: Path, device: str) -> None:
        torch.set_num_threads(1)
        self._path, self._device, self._actor = path, device, _ACTORS[name]
        content = read_tensors(path) or {}
        names, weights = self._actor.layer_names(content), self._actor.weights(content)
        if not names:
            other = next((other for other, actor in _ACTORS.items() if actor.layer_names(content)), None)
            advice = f"Use --policy {other}." if other else "Copy it again, or use --policy module:factory."
            raise InputError(f"{path}: truncated, or not a state checkpoint of {name}. {advice}")
        if any(tensor.dim() == 4 for tensor in weights.values()):
            raise InputError(
                f"{path} is of a baseline that sees images. Load it with --policy module:factory."
            )
        self._weights = {key: tensor.to(device) for key, tensor in weights.items()}
        self._layers = [(self._weights[f"{n}.weight"], self._weights[f"{n}.bias"]) for n in names]

    def reset(self, observations: Sequence[Observation]) -> None:
        takes, given = self._layers[0][0].shape[1], len(observations[0].state)
        if takes != given:
            raise InputError(
                f"{self._path} takes {takes} numbers of state, but {observations[0].task} gives {given}. "
                "Give the task, env_kwargs and control_mode that it was trained with."
            )

    def act(self, observations: Sequence[Observation]) -> torch.Tensor:
        # One row at a time: a matmul rounds differently for each batch size, and contacts amplify that.
        rows = (torch.tensor(seen.state[None], device=self._device) for seen in observations)
        return torch.stack([self._action(row) for row in rows])

    def _action(self, values: torch.Tensor) -> torch.Tensor:
        for weight, bias in self._layers[:-1]:
            values = self._actor.activation(torch.nn.functional.linear(values, weight, bias))
        values = torch.nn.functional.linear(values, *self._layers[-1])
        if "action_scale" in self._weights:
            return values.tanh() * self._weights["action_scale"] + self._weights["action_bias"]
        return values
