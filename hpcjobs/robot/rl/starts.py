"""Builds the curriculum, and turns each of its lessons into a start in the simulator."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...training import AdaptiveDifficulty, Bandit, Curriculum, Lesson, Phases
from ..data.dataset import Demo, TaskDemos, read_trajectory
from ..envs.tasks import SeenStarts, Start
from ..evaluation.groups import FIRST_HELD_OUT_SEED
from ..program import InputError
from ..settings import RlSettings
from .rollouts import DemoPrefix, GroupRequest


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


class StartSampler:
    """The top level starts from a random reset. Lower levels start part of the way along a demonstration."""

    def __init__(
        self,
        dataset: Sequence[TaskDemos],
        earlier: Mapping[str, SeenStarts],
        levels: int,
        k: int,
        reproducible_demos: Callable[[TaskDemos], list[Demo]],
        plain: frozenset[str] = frozenset(),
    ) -> None:
        self.tasks = {part.task.name: part.task for part in dataset}
        self.levels, self._k = levels, k
        self.plain = plain
        """The tasks that have taken the plain path since the training began."""
        self._earlier = {name: SeenStarts([], [], []) for name in self.tasks} | dict(earlier)
        self._demos = {part.task.name: self._usable_demos(part, reproducible_demos) for part in dataset}

    def request(self, lesson: Lesson, random: np.random.Generator, shaped: bool) -> GroupRequest:
        task, noise_seed = self.tasks[lesson.task], int(random.integers(2**63))
        if lesson.level == self.levels:
            start, prefix = Start(int(random.integers(FIRST_HELD_OUT_SEED))), None
        else:
            demos = self._demos[lesson.task]
            demo = demos[random.integers(len(demos))]
            start = demo.start
            prefix = DemoPrefix(read_trajectory(demo).actions, 1 - lesson.level / self.levels)
        return GroupRequest(
            task, start, self._k, noise_seed, shaped, lesson.level, prefix, task.name not in self.plain
        )

    def scoring_request(self, task: str, seed: int) -> GroupRequest:
        """Request one episode of the whole task, without noise."""
        return GroupRequest(self.tasks[task], Start(seed), 1, None, fast=task not in self.plain)

    def seen_starts(self) -> dict[str, SeenStarts]:
        """Return the warm start's starts, for all its tasks, and those of the demonstrations in use.

        A task that used no demonstration is left out. An evaluation would otherwise warn that it was given
        the wrong dataset.
        """
        seen = {}
        for name, earlier in self._earlier.items():
            starts = [demo.start for demo in self._demos.get(name, ())]
            seeds = sorted({*earlier.seeds, *(start.seed for start in starts)})
            training = list(dict.fromkeys([*earlier.training, *(start.digest for start in starts)]))
            if seeds or training or earlier.validation:
                seen[name] = SeenStarts(seeds, training, earlier.validation)
        return seen

    def check_demos(self, task: str, action_size: int) -> None:
        """Check every demonstration now, because a lesson might first draw a bad one hours into the run."""
        for demo in self._demos[task]:
            actions = read_trajectory(demo).actions
            if actions.shape[1:] != (action_size,) or not np.isfinite(actions).all():
                raise InputError(
                    f"{demo.file}: {demo.key} has actions that are not {action_size} finite numbers each, so "
                    "this curriculum cannot start along it. Remove the episode, or record it again."
                )

    def _usable_demos(
        self, part: TaskDemos, reproducible_demos: Callable[[TaskDemos], list[Demo]]
    ) -> list[Demo]:
        if self.levels == 1:
            return []
        aside = set(self._earlier[part.task.name].validation)
        if demos := [demo for demo in reproducible_demos(part) if demo.start.digest not in aside]:
            return demos
        raise InputError(
            f"this curriculum starts episodes along demonstrations, but {part.task.name} has none whose "
            "start can be reproduced. Record them on physx_cpu, each with a seed, or change --curriculum."
        )
