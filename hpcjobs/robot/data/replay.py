"""Recovers the observations and states of each step of a recorded episode."""

from dataclasses import replace

import numpy as np

from ..envs.pool import REPLAY_SLOT, EnvWorker
from ..envs.scene import Scene
from ..envs.start_checker import StartChecker
from ..envs.tasks import Array, ChunkResult, EnvState, Task, flatten, row
from ..program import InputError
from .dataset import Demo, Trajectory, read_trajectory


class Replayer:
    def __init__(self, scene: Scene, starts: StartChecker) -> None:
        self._scene, self._starts = scene, starts

    @property
    def differed(self) -> bool:
        return self._scene.differed

    def observations(self, demo: Demo, trajectory: Trajectory) -> Array:
        return np.stack([flatten(env_state.observation) for env_state in self.env_states(demo, trajectory)])

    def env_states(self, demo: Demo, trajectory: Trajectory) -> list[EnvState]:
        first, steps = self.steps(demo, trajectory)
        return [first, *(step.end for step in steps)]

    def steps(self, demo: Demo, trajectory: Trajectory) -> tuple[EnvState, list[ChunkResult]]:
        """Return the start, and what each action led to."""
        self._check(demo, trajectory)
        (first,), steps = self._scene.reset([demo.start]), []
        for number, action in enumerate(trajectory.actions, start=1):
            # A state holds no contacts. Taking the step first gives observations such as `is_grasped` theirs.
            (step,) = self._scene.advance(action[None, None])
            if trajectory.env_states is not None:
                step = replace(step, end=self._scene.restore([row(trajectory.env_states, number)])[0])
            steps.append(step)
        return first, steps

    def _check(self, demo: Demo, trajectory: Trajectory) -> None:
        if not demo.restorable:
            raise InputError(
                f"{demo.file}: {demo.key} has no state observations, env_states or seed for the CPU to "
                "replay. Record it with record_env_state=True."
            )
        unknown = [place for place in self._starts.outside_state if place.startswith("observation.")]
        if unknown and not self._starts.can_reproduce(demo):
            raise InputError(
                f"{demo.file}: {demo.key} cannot be replayed, because neither its seed nor its env_states "
                f'give {unknown[0]} again. Record it with obs_mode="state".'
            )
        if trajectory.actions.shape[1:] != (self._scene.action_size,):
            raise InputError(
                f"{demo.file}: {demo.key} has actions of shape {trajectory.actions.shape}, but "
                f"{self._scene.task.control_mode} takes {self._scene.action_size} numbers. Check its .json."
            )


def replay_states(worker: EnvWorker, request: tuple[Task, Demo]) -> list[EnvState]:
    """Replay in a worker. It takes the plain path, so that no earlier episode ever has to be done again."""
    task, demo = request
    replayer = Replayer(worker.scene(REPLAY_SLOT, task, fast=False), worker.start_checker(task))
    return replayer.env_states(demo, read_trajectory(demo, with_states=True))
