"""All that changes during training, and so all that a checkpoint holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcjobs.robot.rl.episodes import Group, Order
from hpcjobs.robot.rl.learners import Learner
from hpcjobs.robot.rl.objectives import group_advantages
from hpcjobs.robot.rl.selection import Selection
from hpcjobs.robot.rl.syllabus import Syllabus
from hpcjobs.training import Curriculum, GroupResult, Lesson

from ..policies.network import Checkpoint, read_tensors, save_checkpoint, write_tensors
from ..program import InputError

FORMAT = "hpcjobs.robot.rl"
FORMAT_VERSION = 1
_SETTLING_RATE = 0.2


class Trainer:
    def __init__(
        self, learner: Learner, curriculum: Curriculum, syllabus: Syllabus, recipe: Mapping[str, Any]
    ) -> None:
        """`recipe` is what a checkpoint must agree on, to be one of this run."""
        self.learner, self.curriculum, self.syllabus, self.recipe = learner, curriculum, syllabus, recipe
        self._optimizer = learner.make_optimizer()
        self._rates = [part["lr"] for part in self._optimizer.param_groups]
        self._random = np.random.default_rng(recipe["seed"])
        self.step = 0
        self.totals = Counter(dict.fromkeys(("groups", "equal_groups", "episodes", "env_steps"), 0))
        self.selection = Selection(self.policy(), is_warm_start=recipe["warm_start_digest"] is not None)

    def order(self) -> Order:
        return self.syllabus.order(self.curriculum.sample(), self._random, self.learner.shaped)

    def learn(self, groups: Sequence[Group], settling: bool) -> dict[str, float]:
        """One update. Returns its metrics."""
        for part, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            part["lr"] = rate * _SETTLING_RATE if settling else rate
        figures = self.learner.update(groups, self._optimizer, self._random)
        self.curriculum.update(map(_result, groups))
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
            **figures,
            "lr": self._optimizer.param_groups[0]["lr"],
            "total_episodes": self.totals["episodes"],
            "total_env_steps": self.totals["env_steps"],
            **self.curriculum.metrics(),
        }

    def policy(self) -> Checkpoint:
        layout, weights = self.learner.export()
        mode = next(iter(self.syllabus.tasks.values())).control_mode
        return Checkpoint(layout, weights, mode, self.syllabus.seen_starts(), self.recipe["seed"], self.step)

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
            "selection": self.selection.state_dict(),
            "plain": sorted(self.syllabus.plain),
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
            self.selection.load_state_dict(state["selection"])
        self.syllabus.plain |= frozenset(state.get("plain", ()))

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
    """Whether this checkpoint's training was free to play one of these tasks on the fast path."""
    state = read_tensors(folder / "trainer.pt")
    return state is not None and not plain.issubset(state.get("plain", ()))


def _result(group: Group) -> GroupResult:
    """A curriculum goes by successes, also where the learner has a shaped reward."""
    lesson, successes = Lesson(group.order.task.name, group.order.level), group.successes
    return GroupResult(lesson, list(successes), list(successes), list(group_advantages(successes)))
