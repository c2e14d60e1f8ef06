"""Builds a run's trainer from its settings, its dataset and its warm start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hpcjobs.robot.rl.learners import Grpo, Learner, Ppo, Tuning
from hpcjobs.robot.rl.rollouts import Team
from hpcjobs.robot.rl.settings import RlSettings
from hpcjobs.robot.rl.shaping import AIMS
from hpcjobs.robot.rl.syllabus import Syllabus, make_curriculum
from hpcjobs.robot.rl.trainer import Trainer
from hpcjobs.training import Lesson
from hpcjobs.training.progress import say

from ..data.dataset import TaskDemos, read_dataset
from ..evaluation.groups import plan_groups
from ..policies.network import Checkpoint, Layout, load_checkpoint
from ..program import InputError, fingerprint

_SCALING_EPISODES = 12


def assemble(settings: RlSettings, team: Team, device: str) -> Trainer:
    warm = _load_warm_start(settings)
    dataset = read_dataset(
        settings.dataset, settings.tasks or (warm and list(warm.layout.state_sizes)) or None
    )
    # The final evaluation's objections must not wait for the end of the training.
    plan_groups(dataset, settings.max_groups, {})
    names = [part.task.name for part in dataset]
    try:
        curriculum = make_curriculum(settings, names)
    except ValueError as error:
        raise InputError(f"--curriculum {settings.curriculum}: {error}.") from error
    levels = max(lesson.level for lesson in curriculum.probabilities())
    seen = warm.starts if warm else {}
    syllabus = Syllabus(dataset, seen, levels, settings.k, team.whole_demos, team.fallbacks.tasks())
    sizes = {part.task.name: team.sizes(part.task) for part in dataset}
    tuning = Tuning(settings.lr, settings.noise, settings.epochs, settings.mini_batch)
    torch.manual_seed(settings.seed)
    learner: Learner
    if warm:
        _check_fit(settings, warm, dataset, sizes)
        learner = Grpo(warm.network(), tuning)
    else:
        learner = _fresh_learner(_fresh_layout(settings, sizes), tuning, syllabus, team, settings.seed)
    for name, (_, action_size) in sizes.items():
        syllabus.check_demos(name, action_size)
    recipe = {
        "algorithm": settings.algorithm,
        "tasks": ",".join(names),
        "seed": settings.seed,
        "warm_start_digest": fingerprint(settings.warm_start) if settings.warm_start else None,
        "hold": learner.hold,
        "curriculum": settings.curriculum,
        "levels": levels,
    }
    return Trainer(learner.to(device), curriculum, syllabus, recipe)


def _load_warm_start(settings: RlSettings) -> Checkpoint | None:
    if settings.warm_start is None:
        return None
    if not settings.warm_start.is_file():
        raise InputError(f"{settings.warm_start}: no such file. Give --warm-start the best.pt of `train`.")
    warm = load_checkpoint(settings.warm_start)
    if not all(tensor.isfinite().all() for tensor in warm.weights.values()):
        raise InputError(f"{settings.warm_start} holds NaN or infinity. Train it again.")
    return warm


def _check_fit(
    settings: RlSettings, warm: Checkpoint, dataset: Sequence[TaskDemos], sizes: dict[str, tuple[int, int]]
) -> None:
    path, known = settings.warm_start, warm.layout.state_sizes
    if (mode := dataset[0].task.control_mode) != warm.control_mode:
        raise InputError(
            f"{path} has the control mode {warm.control_mode}, but {settings.dataset} has {mode}. "
            "Use the dataset that it was trained on."
        )
    for name, size in sizes.items():
        if name not in known:
            raise InputError(f"{path} was not trained on {name}. Use --tasks {','.join(known)}, or fewer.")
        if size != (own := (known[name], warm.layout.action_size)):
            raise InputError(
                f"{path} has states and actions of the sizes {own} for {name}, but ManiSkill has {size}. "
                "Train it on a dataset recorded with this robot and this version of ManiSkill."
            )


def _fresh_layout(settings: RlSettings, sizes: dict[str, tuple[int, int]]) -> Layout:
    action_size, *others = {action for _, action in sizes.values()}
    if others:
        listed = ", ".join(f"{name} takes {action}" for name, (_, action) in sizes.items())
        raise InputError(
            f"{settings.dataset}: one policy needs actions of one size, but {listed}. Choose with --tasks."
        )
    return Layout({name: state for name, (state, _) in sizes.items()}, action_size, settings.hold)


def _fresh_learner(layout: Layout, tuning: Tuning, syllabus: Syllabus, team: Team, seed: int) -> Ppo:
    for name in sorted(syllabus.tasks.keys() - AIMS.keys()):
        say(f"warning: {name} has no shaped reward, so PPO learns from its successes alone")
    learner, random = Ppo(layout, tuning), np.random.default_rng([seed, 1])
    lessons = [Lesson(name, syllabus.levels) for name in syllabus.tasks] * _SCALING_EPISODES
    orders = [replace(syllabus.order(lesson, random, shaped=False), k=1) for lesson in lessons]
    learner.fit_scales(team.play(orders, learner.sampler(0)))
    return learner
