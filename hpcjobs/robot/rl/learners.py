"""What all learners share, and the two that follow the policy's gradient: GRPO and PPO."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..envs.tasks import Array
from ..policies.network import ChunkNetwork
from . import objectives
from .actors import ActionSampler, Actor, BuiltInActor, Snapshot, arrays, weights_of
from .rollouts import Diverged, Episode, RolloutGroup

# GAE's lambda, for each step.
_SMOOTHING = 0.95
_VALUE_LR = 1e-3


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of the same names. Each learner reads its own."""

    lr: float
    noise: float | None
    epochs: int
    mini_batch: int
    hold: int = 1
    discount: float = 1.0
    entropy_bonus: float = 0.0
    target_entropy: float = -1.0
    gradient_steps: float = 1.0


class Learner(nn.Module, ABC):
    def __init__(self, actor: Actor, network: nn.Module, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.actor, self.network, self.hyperparameters = actor, network, hyperparameters

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @abstractmethod
    def make_optimizer(self) -> torch.optim.Optimizer:
        """The first group of parameters is the policy's."""

    @abstractmethod
    def sampler(self, version: int) -> ActionSampler: ...

    @abstractmethod
    def update(
        self, groups: Sequence[RolloutGroup], optimizer: torch.optim.Optimizer, random: np.random.Generator
    ) -> dict[str, float]:
        """Learn from these groups, and return metrics."""

    def restore(self, state: dict[str, Any]) -> None:
        self.load_state_dict({**self.state_dict(), **state})

    def snapshot(self, step: int) -> Snapshot:
        return Snapshot(self.actor, weights_of(self.network), step)

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self.device)


def holding_snapshot(actor: BuiltInActor, network: nn.Module, hold: int, step: int) -> Snapshot:
    """Return a policy whose chunk is the network's first action, `hold` times over."""
    weights = weights_of(network)
    for name in list(weights)[-2:]:  # The output layer's weight and bias.
        weights[name] = torch.cat([weights[name][: actor.layout.action_size]] * hold)
    return Snapshot(replace(actor, layout=replace(actor.layout, h=hold)), weights, step)


@dataclass(frozen=True)
class _Chunks:
    """A training batch, with a row for each chunk of some groups."""

    inputs: Any
    group: Array
    outputs: torch.Tensor
    log_probs: torch.Tensor
    taken: torch.Tensor
    """False for the actions that were not taken because the episode had ended."""
    advantages: torch.Tensor
    returns: torch.Tensor


class _PolicyGradient(Learner):
    """GRPO and PPO share the policy and its loss, and differ in where advantages come from."""

    def __init__(
        self, actor: Actor, network: nn.Module, hyperparameters: Hyperparameters, reach: Array
    ) -> None:
        """`reach` has, for each output of an action, what a noise of 1 amounts to."""
        super().__init__(actor, network, hyperparameters)
        self.log_std = nn.Parameter(self._tensor(np.log(hyperparameters.noise * reach)).float())

    def sampler(self, version: int) -> ActionSampler:
        weights, log_std = arrays(weights_of(self.network)), self.log_std.detach().cpu().numpy().copy()
        return ActionSampler(version, self.actor, weights, log_std, self.hyperparameters.hold)

    def update(
        self, groups: Sequence[RolloutGroup], optimizer: torch.optim.Optimizer, random: np.random.Generator
    ) -> dict[str, float]:
        chunks, values, size = self._gather(groups), [], self.hyperparameters.mini_batch
        for _ in range(self.hyperparameters.epochs):
            for chosen in np.split(random.permutation(len(groups)), range(size, len(groups), size)):
                rows = np.isin(chunks.group, chosen)
                values.append(self._step(chunks, rows, optimizer))
        # Weights that the last step has ruined must not reach a checkpoint.
        with torch.no_grad():
            if not self._loss(chunks, rows)[0].isfinite():
                raise Diverged("the loss")
        return {name: float(np.mean([step[name] for step in values])) for name in values[0]}

    def log_probabilities(self, outputs: torch.Tensor, means: torch.Tensor) -> torch.Tensor:
        return objectives.log_probabilities((outputs - means) / self.log_std.exp(), self.log_std)

    @abstractmethod
    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        """Return, for each episode, the advantage and the return of each of its chunks."""

    def _other_losses(self, inputs: Any, returns: torch.Tensor) -> torch.Tensor | float:
        return 0.0

    def _loss(self, chunks: _Chunks, rows: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss, and the probability ratio of each action that was taken."""
        inputs, taken = chunks.inputs[rows], chunks.taken[rows]
        log_ratios = (
            self.log_probabilities(chunks.outputs[rows], self.network(inputs)) - chunks.log_probs[rows]
        )
        loss = objectives.clipped_loss(log_ratios, chunks.advantages[rows][:, None])[taken].mean()
        return loss + self._other_losses(inputs, chunks.returns[rows]), log_ratios.detach()[taken].exp()

    def _step(self, chunks: _Chunks, rows: Array, optimizer: torch.optim.Optimizer) -> dict[str, float]:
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
        inputs, numbers, parts = [], [], []
        for number, group in enumerate(groups):
            for episode, targets in zip(group.episodes, self._advantages_and_returns(group), strict=True):
                inputs += episode.inputs[:-1]
                numbers += [number] * len(episode.lengths)
                first_steps = np.arange(episode.outputs.shape[1]) * self.hyperparameters.hold
                taken = first_steps < episode.lengths[:, None]
                parts.append((episode.outputs, episode.log_probs, taken, *np.array(targets, np.float32)))
        tensors = (self._tensor(np.concatenate(column)) for column in zip(*parts, strict=True))
        return _Chunks(self.actor.batch(inputs, self.device), np.array(numbers), *tensors)


class Grpo(_PolicyGradient):
    """Gives every action of an episode the same advantage: its reward, relative to the rest of its group."""

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), lr=self.hyperparameters.lr)

    def restore(self, state: dict[str, Any]) -> None:
        """GRPO does not learn its noise, so keep the one from the flags."""
        super().restore({**state, "log_std": self.log_std.detach().clone()})

    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        advantages = objectives.group_advantages(group.rewards)
        return [
            (np.full(len(episode.lengths), advantage), np.zeros(len(episode.lengths)))
            for episode, advantage in zip(group.episodes, advantages, strict=True)
        ]


class Ppo(_PolicyGradient):
    """From scratch it holds each action for several steps, because noise at every step would average out."""

    actor: BuiltInActor
    network: ChunkNetwork
    reward_scale: torch.Tensor

    def __init__(self, actor: BuiltInActor, network: ChunkNetwork, hyperparameters: Hyperparameters) -> None:
        super().__init__(actor, network, hyperparameters, np.ones(actor.layout.action_size))
        self.critic = ChunkNetwork(replace(actor.layout, h=1, action_size=1)).to(self.device)
        self.register_buffer("reward_scale", torch.ones(()))

    def prepare(self, episodes: Sequence[Episode]) -> None:
        """Fit the critic's scales to the first episodes."""
        self.critic.centres.copy_(self.network.centres)
        self.critic.scales.copy_(self.network.scales)
        self.reward_scale.fill_(objectives.reward_scale([episode.steps.rewards for episode in episodes]))

    def make_optimizer(self) -> torch.optim.Optimizer:
        parts: list[dict[str, Any]] = [
            {"params": [*self.network.parameters(), self.log_std], "lr": self.hyperparameters.lr},
            {"params": list(self.critic.parameters()), "lr": _VALUE_LR},
        ]
        return torch.optim.Adam(parts)

    def snapshot(self, step: int) -> Snapshot:
        hold = self.hyperparameters.hold
        return holding_snapshot(self.actor, self.network, hold, step) if hold > 1 else super().snapshot(step)

    def _advantages_and_returns(self, group: RolloutGroup) -> list[tuple[Array, Array]]:
        return list(map(self._episode_advantages, group.episodes))

    def _episode_advantages(self, episode: Episode) -> tuple[Array, Array]:
        discount = self.hyperparameters.discount
        with torch.no_grad():
            values = self.critic(self.actor.batch(episode.inputs, self.device)).flatten().cpu().numpy()
        # A value is then near 1 at any discount.
        rewards = episode.chunk_rewards(discount) * (1 - discount) / self.reward_scale.item()
        advantages = objectives.generalised_advantages(
            rewards, values, episode.chunk_discounts(discount), _SMOOTHING**episode.lengths
        )
        return advantages, advantages + values[:-1]

    def _gather(self, groups: Sequence[RolloutGroup]) -> _Chunks:
        chunks = super()._gather(groups)
        centred = chunks.advantages - chunks.advantages.mean()
        return replace(chunks, advantages=centred / (centred.std(correction=0) + 1e-6))

    def _other_losses(self, inputs: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
        value_loss: torch.Tensor = (self.critic(inputs).flatten() - returns).square().mean()
        return value_loss - self.hyperparameters.entropy_bonus * self.log_std.sum()
