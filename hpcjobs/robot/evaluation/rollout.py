"""The loop between a policy and the engine."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..envs import maniskill
from ..envs.pool import Engine, Pace
from ..envs.renderer import Stage, View
from ..envs.tasks import Array, Moment, Stretch, Task, Tree, flatten
from ..policies.loading import Actor
from ..policy import Observation
from .groups import Group


@dataclass(frozen=True)
class Rollout:
    group: Group
    number: int
    checked: bool = False
    """Whether the plain path plays it too."""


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
        self.engine.crew.falls_back(group.task)

    def play(self, rollouts: Sequence[Rollout], pace: Pace) -> list[Outcome]:
        """Run every episode to the step limit, as is ManiSkill's convention, unless `pace` ends it sooner."""
        task = rollouts[0].group.task
        physics = self.engine.physics(task)
        checked = {number for number, rollout in enumerate(rollouts) if rollout.checked}
        firsts = physics.reset(task, [rollout.group.start for rollout in rollouts], checked)
        action_size, limit = self.engine.crew.action_size(), maniskill.episode_steps(task)
        stretches: list[list[Stretch]] = [[] for _ in rollouts]
        observations = self._observe(rollouts, firsts, step=0)
        self.actor.reset(observations)
        running, step = list(range(len(rollouts))), 0
        while True:
            chunks = self.actor.act(observations, action_size)[:, : limit - step]
            step += chunks.shape[1]
            for number, stretch in zip(running, physics.advance(chunks, running, pace), strict=True):
                stretches[number].append(stretch)
            if pace.until_success:
                running = [number for number in running if not stretches[number][-1].success[-1]]
            if step == limit or not running:
                return list(map(_outcome, rollouts, firsts, stretches))
            # The policy was promised the same episodes in every call, so one that has ended stands still.
            observations = [replace(observation, step=step) for observation in observations]
            moments = [stretches[number][-1].end for number in running]
            seen = self._observe([rollouts[number] for number in running], moments, step)
            for number, observation in zip(running, seen, strict=True):
                observations[number] = observation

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
                task.name,
                moment.instruction or task.instruction,
                step,
                self._policy_seed(rollout),
                view.state,
                view.images,
            )
            for rollout, moment, view in zip(rollouts, moments, views, strict=True)
        ]

    def _policy_seed(self, rollout: Rollout) -> int:
        name = repr((self.seed, *rollout.group.key, rollout.number))
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")


def _outcome(rollout: Rollout, first: Moment, stretches: Sequence[Stretch]) -> Outcome:
    success = np.concatenate([stretch.success for stretch in stretches])
    states = [first.state, *(state for stretch in stretches for state in stretch.states)]
    return Outcome(rollout, success, states, stretches[-1].end.state)
