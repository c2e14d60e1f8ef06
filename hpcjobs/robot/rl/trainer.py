"""The state of a training, how it is built from the settings, and which of its policies is handed over."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...training import Curriculum, GroupResult, Lesson
from ...training.progress import warn
from ..data.dataset import TaskDemos, read_dataset
from ..evaluation.groups import plan_groups
from ..policies.network import (
    Checkpoint,
    NetworkLayout,
    VisionLayout,
    load_checkpoint,
    read_tensors,
    save_checkpoint,
    write_tensors,
)
from ..program import InputError, fingerprint
from ..settings import RlSettings
from .learners import Grpo, Hyperparameters, Learner, Ppo
from .objectives import SHAPING_TARGETS, group_advantages
from .rollouts import GroupCollector, GroupRequest, RolloutGroup, reproducible_demos, state_and_action_sizes
from .starts import StartSampler, make_curriculum

Outcomes = list[tuple[bool, bool]]
"""For each start: success at any step, and at the last."""

# The normal distribution's one-sided 95% point.
_STANDARD_ERRORS = 1.645

FORMAT = "hpcjobs.robot.rl"
FORMAT_VERSION = 1
_SETTLING_RATE = 0.2

_SCALING_EPISODES = 12


def is_clearly_better(outcomes: Outcomes, baseline: Outcomes) -> bool:
    """Return whether neither success rate is lower, and their sum passes a one-sided paired test.

    Under the null hypothesis each start's gain is as likely to be a loss, so the standard error of the total
    is the norm of the gains.
    """
    gains = np.subtract(outcomes, baseline, dtype=int)
    no_rate_fell = (gains.sum(axis=0) >= 0).all()
    return bool(no_rate_fell and gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains.sum(axis=1)))


class PolicySelector:
    """Keeps the policy with the most successes on the validation starts, and the latest on a tie.

    The best of several noisy scores is often a worse policy that was lucky, so a warm start is replaced only
    by a policy that is clearly better.
    """

    def __init__(self, first: Checkpoint, is_warm_start: bool) -> None:
        self._first = self.chosen = first
        self._is_warm_start = is_warm_start
        self._outcomes: dict[int, Outcomes] = {}
        """The validation outcomes of each candidate, by its update."""

    def consider(self, policy: Checkpoint, play: Callable[[Checkpoint], Outcomes], starts: int) -> None:
        candidates = {one.step: one for one in (self._first, self.chosen, policy)}
        outcomes = {}
        for step, candidate in candidates.items():
            # The earlier two must play again after a resume with another number of validation starts.
            known = self._outcomes.get(step, [])
            outcomes[step] = known if len(known) == starts else play(candidate)
        eligible = [
            step
            for step in candidates
            if not self._is_warm_start or is_clearly_better(outcomes[step], outcomes[0])
        ]
        best = max(eligible, key=lambda step: (np.sum(outcomes[step]), step), default=0)
        self.chosen, self._outcomes = candidates[best], outcomes

    def state_dict(self) -> dict[str, Any]:
        """Include the chosen weights, since their own checkpoint may be pruned or never have been saved."""
        return {"step": self.chosen.step, "weights": self.chosen.weights, "outcomes": self._outcomes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chosen = replace(self._first, step=state["step"], weights=state["weights"])
        self._outcomes = state["outcomes"]


class Trainer:
    """All that changes during training, and so all that a checkpoint holds."""

    def __init__(
        self, learner: Learner, curriculum: Curriculum, start_sampler: StartSampler, recipe: Mapping[str, Any]
    ) -> None:
        """`recipe` holds the settings that a checkpoint must match to be resumed."""
        self.learner = learner
        self.curriculum = curriculum
        self.start_sampler = start_sampler
        self.recipe = recipe
        self._optimizer = learner.make_optimizer()
        self._rates = [part["lr"] for part in self._optimizer.param_groups]
        self._random = np.random.default_rng(recipe["seed"])
        self.step = 0
        self.totals = Counter(dict.fromkeys(("groups", "equal_groups", "episodes", "env_steps"), 0))
        self.selector = PolicySelector(self.policy(), is_warm_start=recipe["warm_start_digest"] is not None)

    def next_request(self) -> GroupRequest:
        return self.start_sampler.request(self.curriculum.sample(), self._random, self.learner.shaped)

    def learn(self, groups: Sequence[RolloutGroup], settling: bool) -> dict[str, float]:
        """Make one update, and return its metrics."""
        for part, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            part["lr"] = rate * _SETTLING_RATE if settling else rate
        values = self.learner.update(groups, self._optimizer, self._random)
        self.curriculum.update(map(_curriculum_result, groups))
        self.step += 1
        episodes = [episode for group in groups for episode in group.episodes]
        equal = sum(bool(np.ptp(group.rewards) == 0) for group in groups)
        steps = sum(int(episode.steps.sum()) for episode in episodes)
        self.totals.update(groups=len(groups), equal_groups=equal, episodes=len(episodes), env_steps=steps)
        return {
            "success": float(np.mean([episode.success for episode in episodes])),
            "success_at_end": float(np.mean([episode.success_at_end for episode in episodes])),
            "reward": float(np.mean([group.rewards for group in groups])),
            "equal_groups": equal,
            **values,
            "lr": self._optimizer.param_groups[0]["lr"],
            "total_episodes": self.totals["episodes"],
            "total_env_steps": self.totals["env_steps"],
            **self.curriculum.metrics(),
        }

    def policy(self) -> Checkpoint:
        layout, weights = self.learner.export()
        mode = next(iter(self.start_sampler.tasks.values())).control_mode
        return Checkpoint(
            layout, weights, mode, self.start_sampler.seen_starts(), self.recipe["seed"], self.step
        )

    def write(self, folder: Path) -> None:
        save_checkpoint(folder / "policy.pt", self.policy())
        state = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "recipe": dict(self.recipe),
            "step": self.step,
            "totals": dict(self.totals),
            "learner": self.learner.state_dict(),
            "optimizer": self._optimizer.state_dict()["state"],
            "random": self._random.bit_generator.state,
            "curriculum": self.curriculum.state_dict(),
            "selection": self.selector.state_dict(),
            "plain": sorted(self.start_sampler.plain),
        }
        write_tensors(folder / "trainer.pt", state)

    def read(self, folder: Path) -> None:
        state = self._checked(folder)
        self.curriculum.load_state_dict(state["curriculum"])
        self.learner.restore(state["learner"])
        # The rates stay those of the flags, so that a run that diverged can go on with a lower one.
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state["optimizer"]})
        self._random.bit_generator.state = state["random"]
        self.step, self.totals = state["step"], Counter(state["totals"])
        if "selection" in state:
            self.selector.load_state_dict(state["selection"])
        self.start_sampler.plain |= frozenset(state.get("plain", ()))

    def _checked(self, folder: Path) -> dict[str, Any]:
        state = read_tensors(folder / "trainer.pt")
        if state is None or state.get("format") != FORMAT:
            raise InputError(f"{folder} is not a checkpoint of hpcjobs.robot.rl. Change --resume.")
        if state["version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder}: format version {state['version']}, but this is {FORMAT_VERSION}. Upgrade hpcjobs."
            )
        for name, own in self.recipe.items():
            if (saved := state["recipe"].get(name)) != own:
                raise InputError(
                    f"{folder} has {name} {saved}, but this run has {own}. Use another --out, or start "
                    "afresh with --resume disable."
                )
        return state


def predates_fallback(folder: Path, plain: frozenset[str]) -> bool:
    """Return whether this checkpoint's training could use the fast path for one of the `plain` tasks."""
    state = read_tensors(folder / "trainer.pt")
    return state is not None and not plain.issubset(state.get("plain", ()))


def _curriculum_result(group: RolloutGroup) -> GroupResult:
    """A curriculum gets successes as its rewards, even where the learner has a shaped reward."""
    lesson = Lesson(group.request.task.name, group.request.level)
    successes = group.successes
    return GroupResult(lesson, list(successes), list(successes), list(group_advantages(successes)))


def build_trainer(settings: RlSettings, collector: GroupCollector, device: str) -> Trainer:
    """Build a fresh trainer from the settings, the dataset and the warm start."""
    warm = _load_warm_start(settings)
    tasks = settings.tasks
    if warm and not tasks:
        tasks = tuple(warm.layout.state_sizes)
    dataset = read_dataset(settings.dataset, tasks)
    # Raise now what the final evaluation would raise after the training.
    plan_groups(dataset, settings.max_groups, {})
    names = [part.task.name for part in dataset]
    try:
        curriculum = make_curriculum(settings, names)
    except ValueError as error:
        raise InputError(f"--curriculum {settings.curriculum}: {error}.") from error
    levels = max(lesson.level for lesson in curriculum.probabilities())
    seen = warm.starts if warm else {}
    start_sampler = StartSampler(
        dataset,
        seen,
        levels,
        settings.k,
        lambda part: collector.pool.call(reproducible_demos, part),
        collector.plain_tasks.tasks(),
    )
    sizes = {part.task.name: collector.pool.call(state_and_action_sizes, part.task) for part in dataset}
    hyperparameters = Hyperparameters(settings.lr, settings.noise, settings.epochs, settings.mini_batch)
    torch.manual_seed(settings.seed)
    learner: Learner
    if warm:
        _check_fit(settings, warm, dataset, sizes)
        learner = Grpo(warm.network(), hyperparameters)
    else:
        learner = _fresh_learner(
            _fresh_layout(settings, sizes), hyperparameters, start_sampler, collector, settings.seed
        )
    for name, (_, action_size) in sizes.items():
        start_sampler.check_demos(name, action_size)
    recipe = {
        "algorithm": settings.algorithm,
        "tasks": ",".join(names),
        "seed": settings.seed,
        "warm_start_digest": fingerprint(settings.warm_start) if settings.warm_start else None,
        "hold": learner.hold,
        "curriculum": settings.curriculum,
        "levels": levels,
    }
    return Trainer(learner.to(device), curriculum, start_sampler, recipe)


def _load_warm_start(settings: RlSettings) -> Checkpoint | None:
    if settings.warm_start is None:
        return None
    if not settings.warm_start.is_file():
        raise InputError(f"{settings.warm_start}: no such file. Give --warm-start the best.pt of `train`.")
    warm = load_checkpoint(settings.warm_start)
    if isinstance(warm.layout, VisionLayout):
        raise InputError(
            f"{settings.warm_start} sees pictures, and RL learns from state. Train it from state."
        )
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


def _fresh_layout(settings: RlSettings, sizes: dict[str, tuple[int, int]]) -> NetworkLayout:
    action_size, *others = {action for _, action in sizes.values()}
    if others:
        listed = ", ".join(f"{name} takes {action}" for name, (_, action) in sizes.items())
        raise InputError(
            f"{settings.dataset}: one policy needs actions of one size, but {listed}. Choose with --tasks."
        )
    return NetworkLayout({name: state for name, (state, _) in sizes.items()}, action_size, settings.hold)


def _fresh_learner(
    layout: NetworkLayout,
    hyperparameters: Hyperparameters,
    start_sampler: StartSampler,
    collector: GroupCollector,
    seed: int,
) -> Ppo:
    for name in sorted(start_sampler.tasks.keys() - SHAPING_TARGETS.keys()):
        warn(f"{name} has no shaped reward, so PPO learns from its successes alone")
    learner, random = Ppo(layout, hyperparameters), np.random.default_rng([seed, 1])
    lessons = [Lesson(name, start_sampler.levels) for name in start_sampler.tasks] * _SCALING_EPISODES
    requests = [replace(start_sampler.request(lesson, random, shaped=False), k=1) for lesson in lessons]
    learner.fit_scales(collector.collect(requests, learner.sampler(0)))
    return learner
