"""Which of a training's policies is handed over."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..envs.tasks import Array
from .actors import Snapshot

Outcomes = list[tuple[bool, bool, float]]
"""For each start: success at any step, success at the last, and the reward."""

# The normal distribution's one-sided 95% point.
_STANDARD_ERRORS = 1.645
_SOLVED = 0.98
_BY_LUCK = 0.05


def is_clearly_better(outcomes: Outcomes, baseline: Outcomes) -> bool:
    """Return whether neither success rate is lower, and their sum passes a one-sided paired test.

    If the baseline succeeds only by luck, the reward may pass the test instead.
    """
    gains = np.subtract(outcomes, baseline, dtype=float)
    successes, rewards = gains[:, :2], gains[:, 2]
    is_unskilled = np.mean([once for once, _, _ in baseline]) <= _BY_LUCK
    is_better = _is_significant(successes.sum(axis=1)) or (is_unskilled and _is_significant(rewards))
    return bool(is_better and (successes.sum(axis=0) >= 0).all())


def _is_significant(gains: Array) -> bool:
    """If each gain is as likely to be a loss, the standard error of their total is their norm."""
    return bool(gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains))


class PolicySelector:
    """Keeps the policy with the most successes on the validation starts, and then the most reward.

    The best of several noisy scores is often a worse policy that was lucky, so a warm start is replaced only
    by a policy that is clearly better.
    """

    def __init__(self, first: Snapshot, is_warm_start: bool) -> None:
        self._first = self.chosen = first
        self._is_warm_start = is_warm_start
        self._outcomes: dict[int, Outcomes] = {}
        """The validation outcomes of each candidate, by its update."""

    @property
    def is_solved(self) -> bool:
        """Whether a candidate ended at the goal from nearly every start."""
        return any(np.mean([at_end for _, at_end, _ in own]) >= _SOLVED for own in self._outcomes.values())

    def consider(self, policy: Snapshot, play: Callable[[Snapshot], Outcomes], starts: int) -> None:
        candidates = {one.step: one for one in (policy, self.chosen, self._first)}
        outcomes = {}
        for step in sorted(candidates):
            # The earlier two must play again after a resume with another number of validation starts.
            known = self._outcomes.get(step, [])
            outcomes[step] = known if len(known) == starts else play(candidates[step])

        def rank(step: int) -> tuple[float, float, int]:
            once, at_end, reward = np.sum(outcomes[step], axis=0)
            return once + at_end, reward, step

        eligible = [
            step
            for step in candidates
            if not self._is_warm_start or is_clearly_better(outcomes[step], outcomes[0])
        ]
        self.chosen, self._outcomes = candidates[max(eligible, key=rank, default=0)], outcomes

    def state_dict(self) -> dict[str, Any]:
        """Include the chosen weights, since their own checkpoint may be pruned or never have been saved."""
        return {"step": self.chosen.step, "weights": self.chosen.weights, "scores": self._outcomes}

    def load_state_dict(self, state: dict[str, Any], latest: Snapshot) -> None:
        """`latest` tells the shape of a trained policy, which need not be that of the warm start."""
        like = latest if state["step"] else self._first
        self.chosen = replace(like, step=state["step"], weights=state["weights"])
        self._outcomes = state.get("scores", {})
