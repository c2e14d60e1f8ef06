"""The rollout loop, which alternates between the policy and the simulator."""

import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..envs.tasks import Array
from ..policies.loading import CheckedPolicy
from ..policy import Observation
from ..settings import EvalSettings
from .groups import EvalGroup
from .schedule import ActionChooser, Histories, Schedule, policy_seed
from .simulation import Batch, Rollout, Simulation


@dataclass(frozen=True)
class RolloutRunner:
    simulation: Simulation
    policy: CheckedPolicy
    schedule: Schedule
    settings: EvalSettings

    @property
    def overlaps(self) -> bool:
        """Whether the policy acts on one half of a batch while the other half is simulated."""
        return self.policy.overlap and self.simulation.steps_apart and self.settings.group_batch_size > 1

    @property
    def groups_at_once(self) -> int:
        return self.settings.group_batch_size * (2 if self.overlaps else 1)

    def dry_run(self, group: EvalGroup) -> tuple[int, ...]:
        """Ask the policy for one chunk, so that a task that cannot work fails early. Returns its shape."""
        rollout = Rollout(group, 0)
        batch = self.simulation.start_dry_run(rollout)
        episodes = _Episodes(self, batch, [rollout], range(1))
        self.policy.reset(episodes.observations())
        chunks = self.policy.act(episodes.observations(), batch.action_size)
        ActionChooser(self.schedule, self.policy.name).choose(chunks, step=0)
        self.simulation.falls_back(group.task)
        return chunks.shape[1:]

    def run_batch(self, rollouts: Sequence[Rollout], for_videos: bool) -> Batch:
        """Play the episodes, which are of one task, to their ends."""
        batch, everyone = self.simulation.start(rollouts, for_videos), range(len(rollouts))
        middle = len(rollouts) // 2
        fits = len(rollouts) <= self.settings.group_batch_size * self.settings.k
        shares = [everyone] if fits else [everyone[:middle], everyone[middle:]]
        parts = [_Episodes(self, batch, rollouts, share) for share in shares]
        self.policy.reset([seen for part in parts for seen in part.observations()])
        if fits:
            while parts[0].take(parts[0].choose()):
                pass
        else:
            _take_turns(parts)
        return batch


class _Episodes:
    """The episodes of a batch that the policy is shown together. `share` has their places in the batch."""

    def __init__(
        self, runner: RolloutRunner, batch: Batch, rollouts: Sequence[Rollout], share: range
    ) -> None:
        self._policy, self._schedule = runner.policy, runner.schedule
        self._batch, self._first, self._running = batch, share.start, list(share)
        self._step, self._limit = 0, rollouts[0].group.task.max_episode_steps or sys.maxsize
        self._chooser = ActionChooser(runner.schedule, runner.policy.name)
        settings, task = runner.settings, rollouts[0].group.task
        seeds = [policy_seed(settings.seed, rollouts[number]) for number in share]
        self._histories = Histories(task, seeds, runner.schedule.history, settings.instruction)
        self._look()

    def observations(self) -> list[Observation]:
        return self._histories.observations(set(self._places()), self._step)

    def choose(self) -> Array:
        """Ask the policy, and return the actions to take before it is asked again."""
        chunks = self._policy.act(self.observations(), self._batch.action_size)
        return self._chooser.choose(chunks, self._step)[:, : self._limit - self._step]

    def take(self, actions: Array) -> bool:
        """Simulate, and return whether an episode goes on."""
        # The batch finds an episode's actions by its place.
        actions = np.pad(actions, ((self._first, 0), (0, 0), (0, 0))) if self._first else actions
        if self._step + actions.shape[1] == self._limit:
            self._batch.step(actions, self._running)
            return False
        for piece in self._schedule.pieces(actions):
            self._running = self._batch.step(piece, self._running)
            self._step += piece.shape[1]
            if not self._running:
                return False
            self._look()
        return True

    def _look(self) -> None:
        self._histories.add(self._places(), self._batch.view(self._running), self._step)

    def _places(self) -> list[int]:
        return [number - self._first for number in self._running]


def _take_turns(parts: Sequence[_Episodes]) -> None:
    """The policy stays in this thread, and is called in a fixed order. Another waits for the workers."""
    with ThreadPoolExecutor(1) as simulator:
        queue = deque((part, simulator.submit(part.take, part.choose())) for part in parts)
        while queue:
            part, goes_on = queue.popleft()
            if goes_on.result():
                queue.append((part, simulator.submit(part.take, part.choose())))
