"""PPO and GRPO. They share the policy and its loss, and differ in where advantages come from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..envs.tasks import Array
from ..policies.network import ChunkNetwork, NetworkLayout
from . import objectives
from .rollouts import ActionSampler, Diverged, Episode, RolloutGroup

_DISCOUNT, _SMOOTHING = 0.85, 0.8
_VALUE_LR = 1e-3


@dataclass(frozen=True)
class Hyperparameters:
    lr: float
    noise: float
    epochs: int
    mini_batch: int


@dataclass(frozen=True)
class _Chunks:
    """A training batch, with a row for each chunk of some groups."""

    inputs: torch.Tensor
    actions: torch.Tensor
    log_probs: torch.Tensor
    taken: torch.Tensor
    """False for the actions that were not taken because the episode had ended."""
    advantages: torch.Tensor
    returns: torch.Tensor
    group: torch.Tensor


class Learner(nn.Module, ABC):
    hold = 1
    shaped = False

    def __init__(self, network: ChunkNetwork, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.network, self._hyperparameters = network, hyperparameters
        self.log_std = nn.Parameter(
            torch.full((network.layout.action_size,), math.log(hyperparameters.noise))
        )

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), lr=self._hyperparameters.lr)

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        self.load_state_dict(state)

    def sampler(self, version: int) -> ActionSampler:
        weights = {name: _array(tensor) for name, tensor in self.network.state_dict().items()}
        return ActionSampler(version, self.network.layout, weights, _array(self.log_std), self.hold)

    def export(self) -> tuple[NetworkLayout, dict[str, torch.Tensor]]:
        """Return the policy without its noise, as `train` would save it."""
        weights = {name: tensor.cpu().clone() for name, tensor in self.network.state_dict().items()}
        # Repeat the output layer's weight and bias, so that a chunk holds the action.
        for name in list(weights)[-2:]:
            weights[name] = torch.cat([weights[name]] * self.hold)
        return replace(self.network.layout, h=self.network.layout.h * self.hold), weights

    def update(
        self, groups: Sequence[RolloutGroup], optimizer: torch.optim.Optimizer, random: np.random.Generator
    ) -> dict[str, float]:
        chunks, values = self._gather(groups), []
        for _ in range(self._hyperparameters.epochs):
            for chosen in random.permutation(len(groups)).reshape(-1, self._hyperparameters.mini_batch):
                rows = torch.isin(chunks.group, self._tensor(chosen))
                values.append(self._step(chunks, rows, optimizer))
        # Weights that the last step has ruined must not reach a checkpoint.
        with torch.no_grad():
            if not self._loss(chunks, chunks.group >= 0)[0].isfinite():
                raise Diverged("the loss")
        return {name: float(np.mean([step[name] for step in values])) for name in values[0]}

    @abstractmethod
    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        """Return, for each episode, the advantage and the return of each of its chunks."""

    def _value_loss(self, inputs: torch.Tensor, returns: torch.Tensor) -> torch.Tensor | float:
        return 0.0

    def _loss(self, chunks: _Chunks, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss, and the probability ratio of each action that was taken."""
        inputs, taken = chunks.inputs[rows], chunks.taken[rows]
        log_probs = objectives.log_probabilities(chunks.actions[rows], self.network(inputs), self.log_std)
        log_ratios = log_probs - chunks.log_probs[rows]
        loss = objectives.clipped_loss(log_ratios, chunks.advantages[rows, None])[taken].mean()
        return loss + self._value_loss(inputs, chunks.returns[rows]), log_ratios.detach()[taken].exp()

    def _step(
        self, chunks: _Chunks, rows: torch.Tensor, optimizer: torch.optim.Optimizer
    ) -> dict[str, float]:
        loss, ratios = self._loss(chunks, rows)
        self.zero_grad()
        loss.backward()
        norms = [
            nn.utils.clip_grad_norm_(part["params"], objectives.GRADIENT_NORM).item()
            for part in optimizer.param_groups
        ]
        if not math.isfinite(loss.item() + sum(norms)):
            raise Diverged("the loss")
        optimizer.step()
        clipped = (ratios < objectives.LOWEST_RATIO) | (ratios > objectives.HIGHEST_RATIO)
        return {"loss": loss.item(), "gradient_norm": norms[0], "clipped": clipped.float().mean().item()}

    def _gather(self, groups: Sequence[RolloutGroup]) -> _Chunks:
        layout, parts = self.network.layout, []
        for index, group in enumerate(groups):
            for episode, targets in zip(group.episodes, self._advantages_and_returns(group), strict=True):
                inputs = layout.encode(group.request.task.name, episode.states[:-1])
                taken = np.arange(layout.h) * self.hold < episode.steps[:, None]
                targets32 = [part.astype(np.float32) for part in targets]
                numbers = np.full(len(inputs), index)
                parts.append((inputs, episode.actions, episode.log_probs, taken, *targets32, numbers))
        return _Chunks(*(self._tensor(np.concatenate(column)) for column in zip(*parts, strict=True)))

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self.log_std.device)


class Grpo(Learner):
    """Gives every action of an episode the same advantage: its score, relative to the rest of its group."""

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        """GRPO does not learn its noise, so keep the one from the flags."""
        super().restore({**state, "log_std": self.log_std.detach().clone()})

    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        advantages = objectives.group_advantages(group.rewards)
        return [
            (np.full(len(episode.steps), advantage), episode.rewards)
            for episode, advantage in zip(group.episodes, advantages, strict=True)
        ]


class Ppo(Learner):
    """Chooses one action and holds it for several steps, because noise at every step would average out."""

    shaped = True

    def __init__(self, layout: NetworkLayout, hyperparameters: Hyperparameters) -> None:
        super().__init__(ChunkNetwork(replace(layout, h=1)), hyperparameters)
        self.hold = layout.h
        self.critic = ChunkNetwork(replace(layout, h=1, action_size=1))

    def fit_scales(self, groups: Sequence[RolloutGroup]) -> None:
        encode = self.network.layout.encode
        inputs = [encode(group.request.task.name, e.states) for group in groups for e in group.episodes]
        for network in (self.network, self.critic):
            network.fit_scales(self._tensor(np.concatenate(inputs)))

    def make_optimizer(self) -> torch.optim.Optimizer:
        parts: list[dict[str, Any]] = [
            {"params": [*self.network.parameters(), self.log_std], "lr": self._hyperparameters.lr},
            {"params": list(self.critic.parameters()), "lr": _VALUE_LR},
        ]
        return torch.optim.Adam(parts)

    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        return [self._episode_advantages(group.request.task.name, episode) for episode in group.episodes]

    def _episode_advantages(self, task: str, episode: Episode) -> tuple[Array, Array]:
        with torch.no_grad():
            values = _array(self._values(self._tensor(self.network.layout.encode(task, episode.states))))
        # The policy cannot see the time, so the step limit is a truncation: bootstrap from the last state.
        rewards = (1 - _DISCOUNT) * episode.rewards
        advantages = objectives.generalised_advantages(rewards, values, _DISCOUNT, _SMOOTHING)
        if episode.success:
            # Value the actions up to the first success as if the policy then stayed at the goal for ever.
            # Otherwise a policy that has not yet learned to stay would gain too little by arriving.
            arrival = episode.chunks_to_success
            way = np.append(rewards[: arrival - 1], 1 - _DISCOUNT), np.append(values[:arrival], 1.0)
            advantages[:arrival] = objectives.generalised_advantages(*way, _DISCOUNT, _SMOOTHING)
        return advantages, advantages + values[:-1]

    def _gather(self, groups: Sequence[RolloutGroup]) -> _Chunks:
        chunks = super()._gather(groups)
        centred = chunks.advantages - chunks.advantages.mean()
        return replace(chunks, advantages=centred / (centred.std(correction=0) + 1e-6))

    def _value_loss(self, inputs: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
        return (self._values(inputs) - returns).square().mean()

    def _values(self, inputs: torch.Tensor) -> torch.Tensor:
        values: torch.Tensor = self.critic(inputs)
        return values.flatten()


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
