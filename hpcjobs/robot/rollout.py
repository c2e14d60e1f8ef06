"""The loop between a policy and the engine."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcjobs.robot import maniskill
from hpcjobs.robot.actor import Actor
from hpcjobs.robot.engine import Engine
from hpcjobs.robot.groups import Group
from hpcjobs.robot.policy import Observation
from hpcjobs.robot.scene import Moment, Stretch
from hpcjobs.robot.studio import Stage, View
from hpcjobs.robot.tasks import Array, Task, Tree, flatten


@dataclass(frozen=True)
class Rollout:
    group: Group
    number: int


@dataclass(frozen=True)
class Outcome:
    rollout: Rollout
    success: Array
    """After each step."""
    states: list[Tree]
    """The first, and if they were asked for the one after each step."""
    final_state: Tree


@dataclass(frozen=True)
class Player:
    engine: Engine
    actor: Actor
    render_backend: str
    seed: int

    def stage(self, task: Task) -> Stage:
        return Stage(task, self.actor.senses, self.render_backend)

    def rehearse(self, group: Group) -> None:
        """Ask for one chunk and take none of it, so that a task that cannot work fails before any has run."""
        moments = self.engine.crew.reset(group.task, [group.start])
        observations = self._observe([Rollout(group, 0)], moments, step=0)
        self.actor.reset(observations)
        self.actor.act(observations, self.engine.crew.action_size())

    def play(self, rollouts: Sequence[Rollout], keep_states: bool) -> list[Outcome]:
        """Run every episode to the step limit, as is ManiSkill's convention, also after a success."""
        task, physics = rollouts[0].group.task, self.engine.physics
        firsts = moments = physics.reset(task, [rollout.group.start for rollout in rollouts])
        action_size, limit = self.engine.crew.action_size(), maniskill.episode_steps(task)
        rounds: list[list[Stretch]] = []
        step = 0
        while step < limit:
            observations = self._observe(rollouts, moments, step)
            if step == 0:
                self.actor.reset(observations)
            chunks = self.actor.act(observations, action_size)[:, : limit - step]
            rounds.append(physics.advance(chunks, keep_states))
            moments = [stretch.end for stretch in rounds[-1]]
            step += chunks.shape[1]
        return list(map(_outcome, rollouts, firsts, zip(*rounds, strict=True)))

    def _observe(
        self, rollouts: Sequence[Rollout], moments: Sequence[Moment], step: int
    ) -> list[Observation]:
        task = rollouts[0].group.task
        if self.actor.senses.cameras:
            seeds = [rollout.group.start.seed for rollout in rollouts]
            views = self.engine.crew.view(self.stage(task), seeds, moments)
        else:
            views = [View(flatten(moment.observation), {}) for moment in moments]
        return [
            Observation(
                task.name, task.instruction, step, self._policy_seed(rollout), view.state, view.images
            )
            for rollout, view in zip(rollouts, views, strict=True)
        ]

    def _policy_seed(self, rollout: Rollout) -> int:
        name = repr((self.seed, *rollout.group.key, rollout.number))
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")


def _outcome(rollout: Rollout, first: Moment, stretches: Sequence[Stretch]) -> Outcome:
    success = np.concatenate([stretch.success for stretch in stretches])
    states = [first.state, *(state for stretch in stretches for state in stretch.states)]
    return Outcome(rollout, success, states, stretches[-1].end.state)
