"""Builds the curriculum, and turns each of its lessons into a start in the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...training import AdaptiveDifficulty, Bandit, Curriculum, Lesson, Phases
from ..envs.tasks import Start
from ..evaluation.groups import FIRST_HELD_OUT_SEED
from ..settings import RlSettings
from .environments import Environment
from .rollouts import DemoPrefix, GroupRequest

if TYPE_CHECKING:  # It imports h5py, which only a dataset needs.
    from ..data.dataset import Demo


class _Uniform(Phases):
    """One phase that never ends."""

    def metrics(self) -> dict[str, float]:
        return {}


def make_curriculum(settings: RlSettings, tasks: Sequence[str]) -> Curriculum:
    match settings.curriculum:
        case "bandit":
            return Bandit(
                tasks,
                seed=settings.seed,
                signal=settings.bandit_signal,
                lr=settings.bandit_lr,
                temperature=settings.bandit_temperature,
                floor=settings.bandit_floor,
            )
        case "difficulty":
            window, cooldown = settings.difficulty_window, settings.difficulty_cooldown
            return AdaptiveDifficulty(tasks, seed=settings.seed, window=window, cooldown=cooldown)
        case "phases":
            return Phases(
                tasks,
                seed=settings.seed,
                thresholds=settings.phase_thresholds,
                min_episodes=settings.phase_episodes,
                window=settings.phase_window,
            )
    return _Uniform(tasks, seed=settings.seed, thresholds=())


@dataclass
class StartSampler:
    """The top level starts from a random reset. Lower levels start part of the way along a demonstration."""

    envs: Mapping[str, Environment]
    demos: Mapping[str, Sequence["Demo"]]
    levels: int
    k: int
    plain: frozenset[str] = frozenset()
    """The tasks that have taken the plain path since the training began."""

    def request(self, lesson: Lesson, random: np.random.Generator) -> GroupRequest:
        env, noise_seed = self.env(lesson.task), int(random.integers(2**63))
        if lesson.level == self.levels:
            start, prefix = Start(int(random.integers(FIRST_HELD_OUT_SEED))), None
        else:
            from ..data.dataset import read_trajectory

            demos = self.demos[lesson.task]
            demo = demos[int(random.integers(len(demos)))]
            start = demo.start
            prefix = DemoPrefix(read_trajectory(demo).actions, 1 - lesson.level / self.levels)
        return GroupRequest(env, start, self.k, noise_seed, lesson.level, prefix)

    def env(self, task: str) -> Environment:
        return replace(self.envs[task], fast=task not in self.plain)
