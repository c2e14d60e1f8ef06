"""The rollout loop, which alternates between the policy and the simulator."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ..policies.loading import CheckedPolicy
from ..settings import EvalSettings
from .groups import EvalGroup
from .schedule import ActionChooser, Histories, Schedule
from .simulation import Batch, Rollout, Simulation


@dataclass(frozen=True)
class RolloutRunner:
    simulation: Simulation
    policy: CheckedPolicy
    schedule: Schedule
    settings: EvalSettings

    def dry_run(self, group: EvalGroup) -> tuple[int, ...]:
        """Ask the policy for one chunk, so that a task that cannot work fails early. Returns its shape."""
        rollout = Rollout(group, 0)
        batch = self.simulation.start_dry_run(rollout)
        histories = self._begin(batch, [rollout])
        chunks = self.policy.act(histories.observations([0], step=0), batch.action_size)
        ActionChooser(self.schedule, self.policy.name).choose(chunks, step=0)
        self.simulation.falls_back(group.task)
        return chunks.shape[1:]

    def run_batch(self, rollouts: Sequence[Rollout], for_videos: bool) -> Batch:
        """Play the episodes, which are of one task, to their ends."""
        batch = self.simulation.start(rollouts, for_videos)
        histories = self._begin(batch, rollouts)
        chooser = ActionChooser(self.schedule, self.policy.name)
        limit = rollouts[0].group.task.max_episode_steps or sys.maxsize
        running, step = list(range(len(rollouts))), 0
        while True:
            chunks = self.policy.act(histories.observations(set(running), step), batch.action_size)
            actions = chooser.choose(chunks, step)[:, : limit - step]
            if step + actions.shape[1] == limit:
                batch.step(actions, running)
                return batch
            for piece in self.schedule.pieces(actions):
                running, step = batch.step(piece, running), step + piece.shape[1]
                if not running:
                    return batch
                histories.add(running, batch.view(running), step)

    def _begin(self, batch: Batch, rollouts: Sequence[Rollout]) -> Histories:
        everyone = range(len(rollouts))
        histories = Histories(rollouts, self.schedule.history, self.settings)
        histories.add(everyone, batch.view(everyone), step=0)
        self.policy.reset(histories.observations(everyone, step=0))
        return histories
