"""The state of a training, which is what its checkpoints hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...training import Curriculum, GroupResult, Lesson
from ..policies.network import read_tensors, write_tensors
from ..program import InputError
from .actors import Snapshot
from .learners import Learner
from .objectives import group_advantages
from .rollouts import GroupRequest, RolloutGroup
from .selection import PolicySelector
from .starts import StartSampler

FORMAT = "hpcjobs.robot.rl"
FORMAT_VERSION = 1
_SETTLING_RATE = 0.2
_UNSTATED = {"width": 256, "depth": 3}  # The network of a checkpoint whose recipe gives no size.


class Trainer:
    def __init__(
        self,
        learner: Learner,
        first: Snapshot,
        is_warm_start: bool,
        curriculum: Curriculum,
        start_sampler: StartSampler,
        recipe: Mapping[str, Any],
    ) -> None:
        """`first` is the policy of update 0. `recipe` holds what a checkpoint must match to be resumed."""
        self.learner = learner
        self.curriculum = curriculum
        self.start_sampler = start_sampler
        self.recipe = recipe
        self._first = first
        self._optimizer = learner.make_optimizer()
        self._rates = [part["lr"] for part in self._optimizer.param_groups]
        self._random = np.random.default_rng(recipe["seed"])
        self.step = 0
        self.streak = 0
        """The latest episodes that all ended at the goal, in whole updates since the last validation."""
        self.totals = Counter(dict.fromkeys(("groups", "equal_groups", "episodes", "env_steps"), 0))
        self.selector = PolicySelector(first, is_warm_start)

    def next_request(self) -> GroupRequest:
        return self.start_sampler.request(self.curriculum.sample(), self._random)

    def learn(self, groups: Sequence[RolloutGroup], settling: bool) -> dict[str, float]:
        """Make one update, and return its metrics."""
        for part, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            part["lr"] = rate * _SETTLING_RATE if settling else rate
        values = self.learner.update(groups, self._optimizer, self._random)
        self.curriculum.update(map(_curriculum_result, groups))
        self.step += 1
        episodes = [episode for group in groups for episode in group.episodes]
        self.streak = self.streak + len(episodes) if all(one.success_at_end for one in episodes) else 0
        equal = sum(len(group.episodes) > 1 and bool(np.ptp(group.rewards) == 0) for group in groups)
        steps = sum(int(episode.lengths.sum()) for episode in episodes)
        self.totals.update(groups=len(groups), equal_groups=equal, episodes=len(episodes), env_steps=steps)
        return {
            **rates(groups),
            "equal_groups": equal,
            **values,
            "lr": self._optimizer.param_groups[0]["lr"],
            "total_episodes": self.totals["episodes"],
            "total_env_steps": self.totals["env_steps"],
            **self.curriculum.metrics(),
        }

    def policy(self) -> Snapshot:
        return self.learner.snapshot(self.step) if self.step else self._first

    def write(self, folder: Path) -> None:
        self.policy().save(folder / "policy.pt")
        state = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "recipe": dict(self.recipe),
            "step": self.step,
            "streak": self.streak,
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
        self.step, self.streak, self.totals = state["step"], state.get("streak", 0), Counter(state["totals"])
        if "selection" in state:
            self.selector.load_state_dict(state["selection"], self.policy())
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
            if (saved := (_UNSTATED | state["recipe"]).get(name, own)) != own:
                raise InputError(
                    f"{folder} has {name} {saved}, but this run has {own}. Give it the same, use another "
                    "--out, or start afresh with --resume disable."
                )
        return state


def rates(groups: Sequence[RolloutGroup]) -> dict[str, float]:
    """Return the mean reward and, unless no task has said whether it was solved, both rates of success."""
    episodes = [episode for group in groups for episode in group.episodes]
    found = {"reward": float(np.mean([group.rewards for group in groups]))}
    if not any(episode.steps.is_judged for episode in episodes):
        return found
    once, at_end = np.mean([(episode.success, episode.success_at_end) for episode in episodes], axis=0)
    return {"success": float(once), "success_at_end": float(at_end), **found}


def predates_fallback(folder: Path, plain: frozenset[str]) -> bool:
    """Return whether this checkpoint's training could use the fast path for one of the `plain` tasks."""
    state = read_tensors(folder / "trainer.pt")
    return state is not None and not plain.issubset(state.get("plain", ()))


def _curriculum_result(group: RolloutGroup) -> GroupResult:
    """A curriculum gets successes as its rewards, even where the learner has a dense reward."""
    lesson = Lesson(group.task, group.request.level)
    successes = group.successes
    return GroupResult(lesson, list(successes), list(successes), list(group_advantages(successes)))
