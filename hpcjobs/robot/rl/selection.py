"""Which of a run's policies it hands over, judged by their episodes on the validation starts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..policies.network import Checkpoint

Outcomes = list[tuple[bool, bool]]
"""For each start: success at any step, and at the last."""

# The normal distribution's one-sided 95% point.
_STANDARD_ERRORS = 1.645


def is_clearly_better(outcomes: Outcomes, baseline: Outcomes) -> bool:
    """Neither rate is lower, and their sum passes a paired test.

    If each start's gain were as likely to be a loss, the total would have their norm as its standard error.
    """
    gains = np.subtract(outcomes, baseline, dtype=int)
    no_rate_fell = (gains.sum(axis=0) >= 0).all()
    return bool(no_rate_fell and gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains.sum(axis=1)))


class Selection:
    """Keeps the policy with the most successes, and of equals the latest.

    The best of several noisy scores is often a worse policy that was lucky. So a warm start gives way only
    to a policy that is clearly better.
    """

    def __init__(self, first: Checkpoint, is_warm_start: bool) -> None:
        self._first = self.chosen = first
        self._is_warm_start = is_warm_start
        self._outcomes: dict[int, Outcomes] = {}
        """By update."""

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
        """With the chosen weights, since their own checkpoint may be pruned, or never have been saved."""
        return {"step": self.chosen.step, "weights": self.chosen.weights, "outcomes": self._outcomes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chosen = replace(self._first, step=state["step"], weights=state["weights"])
        self._outcomes = state["outcomes"]
