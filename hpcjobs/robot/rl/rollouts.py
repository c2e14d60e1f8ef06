"""Where an update's groups come from, and the synchronous way: forked workers that wait for each update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hpcjobs.robot.rl.episodes import Group, Gym, Order
from hpcjobs.robot.rl.fallback import Fallbacks
from hpcjobs.robot.rl.sampler import Sampler
from hpcjobs.robot.rl.trainer import Trainer
from hpcjobs.training.progress import touch_progress

from ..data.dataset import Demo, TaskDemos
from ..envs.processes import Worker, spread
from ..envs.tasks import Task


class Rollouts(Protocol):
    def gather(self, trainer: Trainer) -> tuple[list[Group], dict[str, float]]:
        """The groups of the next update, and metrics about them."""


@dataclass(frozen=True)
class Team:
    workers: Sequence[Worker[Gym]]
    fallbacks: Fallbacks

    def has_fast_path(self, task: Task) -> bool:
        return self.workers[0].submit(Gym.has_fast_path, task)()

    def whole_demos(self, part: TaskDemos) -> list[Demo]:
        return self.workers[0].submit(Gym.whole_demos, part)()

    def sizes(self, task: Task) -> tuple[int, int]:
        return self.workers[0].submit(Gym.sizes, task)()

    def play(self, orders: Sequence[Order], sampler: Sampler) -> list[Group]:
        groups = []
        for group in spread(self.workers, Gym.play, [(order, sampler) for order in orders]):
            groups.append(group)
            touch_progress()
        # Only now, so that no worker is left with a reply that nobody takes.
        self.fallbacks.raise_for(group.order.task.name for group in groups if group.differed)
        return groups


@dataclass(frozen=True)
class SynchronousRollouts:
    team: Team
    groups: int

    def gather(self, trainer: Trainer) -> tuple[list[Group], dict[str, float]]:
        orders = [trainer.order() for _ in range(self.groups)]
        return self.team.play(orders, trainer.learner.sampler(trainer.step)), {}
