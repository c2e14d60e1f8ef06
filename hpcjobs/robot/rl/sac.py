"""Soft actor-critic (Haarnoja et al. 2018), with demonstrations as in RLPD (Ball et al. 2023)."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...training.progress import touch_progress
from ..envs.tasks import Array
from ..policies.network import ChunkNetwork
from . import objectives
from .actors import ActionSampler, BuiltInActor, Snapshot, arrays, weights_of
from .environments import Steps
from .learners import Hyperparameters, Learner, holding_snapshot
from .rollouts import Demonstration, Diverged, Episode, RolloutGroup

_BATCH, _DEMO_ROWS, _CAPACITY = 128, 32, 500_000
_FIRST_STEPS = 500  # Extra gradient steps in the first update.
_ACTOR_EVERY = 2
_TARGET_RATE, _AVERAGE_RATE = 0.05, 0.02
_FIRST_TEMPERATURE = 0.02
_SATURATION_PENALTY = 0.2
# Cloning leads while the critics know little, and fades so that the policy can outdo its teacher.
_CLONING, _CLONING_HALF_LIFE = 10.0, 3000
# A transition spans several actions (n-step returns). Long spans teach a policy to stay at the goal even if
# the state hides why it leaves, such as a cube's speed. In failed episodes they would blame good actions.
_SPAN, _SPAN_OF_SUCCESS = 3, 10


class _Batch(NamedTuple):
    inputs: torch.Tensor
    actions: torch.Tensor
    rewards: torch.Tensor
    discounts: torch.Tensor
    next_inputs: torch.Tensor


class ReplayBuffer(nn.Module):
    """The latest transitions, as rows. They stay on the host, and are part of the learner's state."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self._rows, self._added = torch.empty(_CAPACITY, columns), 0

    def __len__(self) -> int:
        return min(self._added, _CAPACITY)

    def add(self, rows: torch.Tensor) -> None:
        rows = rows[-_CAPACITY:]
        self._rows[(self._added + torch.arange(len(rows))) % _CAPACITY] = rows
        self._added += len(rows)

    def sample(self, count: int, generator: torch.Generator) -> torch.Tensor:
        return self._rows.index_select(0, torch.randint(len(self), (count,), generator=generator))

    def get_extra_state(self) -> dict[str, Any]:
        return {"rows": self._rows[: len(self)].clone(), "added": self._added}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._rows[: len(state["rows"])], self._added = state["rows"], state["added"]


class _TwinCritics(nn.Module):
    """Two networks that run as one batch of matrix products, because small calls to torch cost the most."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(sizes):
            for own, rows in ((self.weights, inputs), (self.biases, 1)):
                own.append(torch.empty(2, rows, outputs).uniform_(-1, 1) / math.sqrt(inputs))

    def layers(self, frozen: bool) -> list[tuple[torch.Tensor, torch.Tensor]]:
        pairs = zip(self.weights, self.biases, strict=True)
        return [(weight.detach(), bias.detach()) if frozen else (weight, bias) for weight, bias in pairs]


def _values(
    layers: Sequence[tuple[torch.Tensor, torch.Tensor]], inputs: torch.Tensor, actions: torch.Tensor
) -> torch.Tensor:
    """Return both critics' values, of shape (2, rows, 1)."""
    hidden = torch.cat([inputs, actions], dim=1).expand(2, -1, -1)
    for weight, bias in layers[:-1]:
        hidden = torch.baddbmm(bias, hidden, weight)
        # Normalising keeps the values bounded for actions that the data lacks.
        hidden = functional.layer_norm(hidden, hidden.shape[-1:]).relu()
    return torch.baddbmm(layers[-1][1], hidden, layers[-1][0])


class Sac(Learner):
    """The network's two rows of outputs are an action's mean and its spread, both before tanh."""

    actor: BuiltInActor
    network: ChunkNetwork
    reward_scale: torch.Tensor
    gradient_steps: torch.Tensor

    def __init__(self, actor: BuiltInActor, network: ChunkNetwork, hyperparameters: Hyperparameters) -> None:
        super().__init__(actor, network, hyperparameters)
        layout = actor.layout
        self._columns = [layout.input_size, layout.action_size, 1, 1, layout.input_size]
        sizes = [layout.input_size + layout.action_size, *[layout.width] * layout.depth, 1]
        self.critics = _TwinCritics(sizes).to(self.device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.average = copy.deepcopy(network).requires_grad_(False)
        """A moving average of the weights, which plays more steadily than the latest ones."""
        self.log_temperature = nn.Parameter(torch.tensor(math.log(_FIRST_TEMPERATURE), device=self.device))
        self.register_buffer("reward_scale", torch.ones(()))
        self.register_buffer("gradient_steps", torch.tensor(0))
        self.replay = ReplayBuffer(sum(self._columns))
        self._demos = torch.zeros(0, sum(self._columns))

    def prepare(self, episodes: Sequence[Episode], demos: Sequence[Demonstration]) -> None:
        """Take the first episodes, and the demonstrations."""
        rewards = [*(episode.steps.rewards for episode in episodes), *(demo.steps.rewards for demo in demos)]
        self.reward_scale.fill_(objectives.reward_scale(rewards))
        self.average.load_state_dict(self.network.state_dict())
        self._demos = torch.cat([self._demos, *map(self._demo_rows, demos)])
        self.replay.add(torch.cat(list(map(self._episode_rows, episodes))))

    def make_optimizer(self) -> torch.optim.Optimizer:
        parameters = [*self.network.parameters(), *self.critics.parameters(), self.log_temperature]
        return torch.optim.Adam(parameters, lr=self.hyperparameters.lr, fused=True)

    def sampler(self, version: int) -> ActionSampler:
        weights = arrays(weights_of(self.network))
        return ActionSampler(version, self.actor, weights, None, self.hyperparameters.hold)

    def snapshot(self, step: int) -> Snapshot:
        return holding_snapshot(self.actor, self.average, self.hyperparameters.hold, step)

    def update(
        self, groups: Sequence[RolloutGroup], optimizer: torch.optim.Optimizer, random: np.random.Generator
    ) -> dict[str, float]:
        rows = torch.cat([self._episode_rows(episode) for group in groups for episode in group.episodes])
        self.replay.add(rows)
        done = int(self.gradient_steps)
        count = max(_ACTOR_EVERY, round(len(rows) * self.hyperparameters.gradient_steps))
        count += 0 if done else _FIRST_STEPS
        generator = torch.Generator().manual_seed(int(random.integers(2**63)))
        critics, frozen = self.critics.layers(frozen=False), self.critics.layers(frozen=True)
        targets = self.targets.layers(frozen=True)
        followers = [
            (tuple(self.targets.parameters()), tuple(self.critics.parameters()), _TARGET_RATE),
            (tuple(self.average.parameters()), tuple(self.network.parameters()), _AVERAGE_RATE),
        ]
        losses, entropies = [], []
        for step in range(done, done + count):
            batch = self._sample(generator)
            draws = torch.randn(2, *batch.actions.shape, generator=generator).to(self.device)
            loss = self._critic_loss(batch, critics, targets, draws[0])
            losses.append(loss.detach())
            if step % _ACTOR_EVERY == 0:
                actor_loss, entropy = self._actor_loss(batch, frozen, draws[1], step)
                loss = loss + actor_loss
                entropies.append(entropy)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % _ACTOR_EVERY == 0:
                with torch.no_grad():
                    for following, followed, rate in followers:
                        torch._foreach_lerp_(following, followed, rate)
            if step % 1000 == 0:
                touch_progress()
        self.gradient_steps += count
        loss = torch.stack(losses).mean()
        if not all(tensor.isfinite().all() for tensor in (loss, *self.parameters())):
            raise Diverged("the loss")
        entropy = torch.stack(entropies).mean() / self.actor.layout.action_size
        return {
            "loss": loss.item(),
            "entropy": entropy.item(),
            "temperature": self.log_temperature.exp().item(),
        }

    def _sample(self, generator: torch.Generator) -> _Batch:
        """The rows from demonstrations come first."""
        if not len(self._demos):
            rows = self.replay.sample(_BATCH, generator)
        else:
            shown = self._demos[torch.randint(len(self._demos), (_DEMO_ROWS,), generator=generator)]
            rows = torch.cat([shown, self.replay.sample(_BATCH - _DEMO_ROWS, generator)])
        return _Batch(*rows.to(self.device).split(self._columns, dim=1))

    def _act(
        self, inputs: torch.Tensor, draws: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return sampled actions, their log-probabilities, and the means before tanh."""
        means, spreads = self.network.layers(inputs).chunk(2, dim=1)
        log_std = objectives.bounded_log_std(spreads)
        actions = torch.addcmul(means, log_std.exp(), draws).tanh()
        # tanh squeezes the distribution by its slope.
        log_probs = objectives.log_probabilities(draws, log_std + (1 + 1e-6 - actions.square()).log())
        return actions, log_probs[:, None], means

    def _critic_loss(self, batch: _Batch, critics: Any, targets: Any, draws: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            actions, log_probs, _ = self._act(batch.next_inputs, draws)
            later = _values(targets, batch.next_inputs, actions).amin(dim=0)
            later -= self.log_temperature.exp() * log_probs
            wanted = torch.addcmul(batch.rewards, batch.discounts, later)
        return functional.mse_loss(_values(critics, batch.inputs, batch.actions), wanted.expand(2, -1, -1))

    def _actor_loss(
        self, batch: _Batch, critics: Any, draws: torch.Tensor, step: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss of the policy and of the temperature, and the policy's entropy."""
        actions, log_probs, means = self._act(batch.inputs, draws)
        entropy, target = -log_probs.mean(), self.hyperparameters.target_entropy * actions.shape[1]
        loss = -_values(critics, batch.inputs, actions).mean() - self.log_temperature.detach().exp() * entropy
        loss = loss + self.log_temperature * (entropy.detach() - target)
        loss = loss + _SATURATION_PENALTY * means.square().mean()
        if len(self._demos):
            error = functional.mse_loss(means[:_DEMO_ROWS].tanh(), batch.actions[:_DEMO_ROWS])
            loss = loss + _CLONING * 0.5 ** (step / _CLONING_HALF_LIFE) * error
        return loss, entropy.detach()

    def _episode_rows(self, episode: Episode) -> torch.Tensor:
        span = _SPAN_OF_SUCCESS if episode.success else _SPAN
        times, actions = np.cumsum([0, *episode.lengths]), np.tanh(episode.outputs[:, 0])
        return self._rows(np.stack(episode.inputs), times, actions, episode.steps, span)

    def _demo_rows(self, demo: Demonstration) -> torch.Tensor:
        """Every step begins a transition, whose action is the mean of the next `hold`."""
        layout, hold = self.actor.layout, self.hyperparameters.hold
        outputs = (
            layout.action_range.outputs(demo.actions) if layout.action_range else demo.actions.clip(-1, 1)
        )
        actions = np.stack([outputs[step : step + hold].mean(axis=0) for step in range(len(outputs))])
        inputs = layout.encode(demo.task, demo.states)
        return self._rows(inputs, np.arange(len(inputs)), actions, demo.steps, _SPAN_OF_SUCCESS * hold)

    def _rows(self, inputs: Array, times: Array, actions: Array, steps: Steps, span: int) -> torch.Tensor:
        """Return a transition from each input to the one `span` later. `times` has each input's step."""
        discount = self.hyperparameters.discount
        later = np.minimum(np.arange(len(actions)) + span, len(actions))
        earned = [steps.rewards[first:last] for first, last in zip(times, times[later], strict=False)]
        rewards = objectives.discounted_sums(earned, discount)
        discounts = discount ** (times[later] - times[:-1]) * ~(steps.terminated & (later == len(actions)))
        states = self.network.standardise(self._tensor(inputs)).cpu()
        middle = np.column_stack([actions, rewards / self.reward_scale.item(), discounts])
        return torch.cat([states[:-1], torch.tensor(middle, dtype=torch.float32), states[later]], dim=1)
