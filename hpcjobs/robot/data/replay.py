"""Recovers the observations and states of each step of a recorded episode."""

import numpy as np

from ..envs.pool import REPLAY_SLOT, EnvWorker
from ..envs.scene import Scene
from ..envs.start_checker import StartChecker
from ..envs.tasks import Array, EnvState, Task, flatten, row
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
        self._check(demo, trajectory)
        env_states = self._scene.reset([demo.start])
        for step, action in enumerate(trajectory.actions, start=1):
            # A state holds no contacts. Taking the step first gives observations such as `is_grasped` theirs.
            (chunk_result,) = self._scene.advance(action[None, None])
            states = trajectory.env_states
            env_states += [chunk_result.end] if states is None else self._scene.restore([row(states, step)])
        return env_states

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
