"""The rollout loop, which alternates between the policy and the simulator."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..envs import maniskill
from ..envs.pool import Simulator, StepOptions
from ..envs.renderer import RenderConfig, RenderedObservation
from ..envs.tasks import Array, ChunkResult, EnvState, Task, Tree, flatten
from ..policies.loading import CheckedPolicy
from ..policy import Observation
from .groups import EvalGroup


@dataclass(frozen=True)
class Rollout:
    """One episode to run: the `number`th of its group."""

    group: EvalGroup
    number: int
    checked: bool = False
    """Whether to repeat it on the plain path, and compare."""


@dataclass(frozen=True)
class RolloutResult:
    rollout: Rollout
    success: Array
    """The success flag after each step."""
    states: list[Tree]
    """The first state and, with `keep_states`, the state after each step."""
    final_state: Tree


@dataclass(frozen=True)
class RolloutRunner:
    simulator: Simulator
    policy: CheckedPolicy
    render_backend: str
    seed: int

    def render_config(self, task: Task) -> RenderConfig:
        return RenderConfig(task, self.policy.obs_spec, self.render_backend)

    def dry_run(self, group: EvalGroup) -> None:
        """Ask the policy for one chunk and discard it, so that a task that cannot work fails early."""
        env_states = self.simulator.pool.reset(group.task, [group.start])
        observations = self._observe([Rollout(group, 0)], env_states, step=0)
        self.policy.reset(observations)
        self.policy.act(observations, self.simulator.pool.action_size())
        self.simulator.pool.falls_back(group.task)

    def run_batch(self, rollouts: Sequence[Rollout], options: StepOptions) -> list[RolloutResult]:
        """Run every episode to the step limit, as ManiSkill does, unless `options` end it at a success."""
        task = rollouts[0].group.task
        physics = self.simulator.physics(task)
        checked = {number for number, rollout in enumerate(rollouts) if rollout.checked}
        firsts = physics.reset(task, [rollout.group.start for rollout in rollouts], checked)
        action_size = self.simulator.pool.action_size()
        limit = maniskill.episode_steps(task)
        chunk_results: list[list[ChunkResult]] = [[] for _ in rollouts]
        observations = self._observe(rollouts, firsts, step=0)
        self.policy.reset(observations)
        running, step = list(range(len(rollouts))), 0
        while True:
            chunks = self.policy.act(observations, action_size)[:, : limit - step]
            step += chunks.shape[1]
            for number, chunk_result in zip(running, physics.advance(chunks, running, options), strict=True):
                chunk_results[number].append(chunk_result)
            if options.until_success:
                running = [number for number in running if not chunk_results[number][-1].success[-1]]
            if step == limit or not running:
                return list(map(_result, rollouts, firsts, chunk_results))
            # The policy gets the same episodes in every call, so a finished one keeps its last observation.
            observations = [replace(observation, step=step) for observation in observations]
            env_states = [chunk_results[number][-1].end for number in running]
            seen = self._observe([rollouts[number] for number in running], env_states, step)
            for number, observation in zip(running, seen, strict=True):
                observations[number] = observation

    def _observe(
        self, rollouts: Sequence[Rollout], env_states: Sequence[EnvState], step: int
    ) -> list[Observation]:
        task = rollouts[0].group.task
        if self.policy.obs_spec.cameras:
            seeds = [rollout.group.start.seed for rollout in rollouts]
            views = self.simulator.pool.view(self.render_config(task), seeds, env_states)
        else:
            views = [RenderedObservation(flatten(env_state.observation), {}) for env_state in env_states]
        return [
            Observation(
                task.name,
                env_state.instruction or task.instruction,
                step,
                self._policy_seed(rollout),
                view.state,
                view.images,
            )
            for rollout, env_state, view in zip(rollouts, env_states, views, strict=True)
        ]

    def _policy_seed(self, rollout: Rollout) -> int:
        name = repr((self.seed, *rollout.group.key, rollout.number))
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")


def _result(rollout: Rollout, first: EnvState, chunk_results: Sequence[ChunkResult]) -> RolloutResult:
    success = np.concatenate([chunk_result.success for chunk_result in chunk_results])
    states = [first.state, *(state for chunk_result in chunk_results for state in chunk_result.states)]
    return RolloutResult(rollout, success, states, chunk_results[-1].end.state)
