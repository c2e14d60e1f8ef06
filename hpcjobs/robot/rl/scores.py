"""Scores during the training: on validation starts to choose a policy, on held-out ones for the curve.

They have no noise and draw nothing at random, so they leave the training as it would have been.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import count, islice

from hpcjobs.robot.rl.episodes import Episode
from hpcjobs.robot.rl.rollouts import Team
from hpcjobs.robot.rl.sampler import Sampler
from hpcjobs.robot.rl.selection import Outcomes
from hpcjobs.robot.rl.trainer import Trainer

from ..evaluation.groups import held_out_seeds
from ..policies.network import Checkpoint

# Far above the held-out seeds, which are above those of training, and below numpy's limit of 2**32.
FIRST_VALIDATION_SEED = 4_000_000_000


def validation_seeds(used: Collection[int], number: int) -> list[int]:
    return list(islice((seed for seed in count(FIRST_VALIDATION_SEED) if seed not in used), number))


def validate(trainer: Trainer, team: Team, starts: int) -> dict[str, float]:
    """Offer the present policy to the selection. Returns its metrics, or none if it had been scored."""
    tasks = len(trainer.syllabus.tasks)
    of_each_task, figures = -(-starts // tasks), {}

    def play(policy: Checkpoint) -> Outcomes:
        episodes = _play(policy, trainer, team, validation_seeds, of_each_task)
        if policy.step == trainer.step:
            figures.update(_rates("validation", episodes))
        return [(episode.success, episode.success_at_end) for episode in episodes]

    trainer.selection.consider(trainer.policy(), play, of_each_task * tasks)
    return figures


def held_out(trainer: Trainer, team: Team, of_each_task: int) -> dict[str, float]:
    return _rates("held_out", _play(trainer.policy(), trainer, team, held_out_seeds, of_each_task))


def _play(
    policy: Checkpoint,
    trainer: Trainer,
    team: Team,
    seeds: Callable[[Collection[int], int], list[int]],
    of_each_task: int,
) -> list[Episode]:
    orders = [
        trainer.syllabus.scoring_order(task, seed)
        for task in trainer.syllabus.tasks
        for seed in seeds(policy.starts[task].seeds if task in policy.starts else (), of_each_task)
    ]
    return [group.episodes[0] for group in team.play(orders, Sampler.of(policy))]


def _rates(split: str, episodes: Sequence[Episode]) -> dict[str, float]:
    return {
        f"{split}_success": sum(episode.success for episode in episodes) / len(episodes),
        f"{split}_success_at_end": sum(episode.success_at_end for episode in episodes) / len(episodes),
    }
