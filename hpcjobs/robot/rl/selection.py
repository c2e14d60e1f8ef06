"""Which of a run's policies it hands over, judged by their scores on the validation starts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hpcjobs.robot.checkpoint import Checkpoint

# The normal distribution's one-sided 95% point.
_STANDARD_ERRORS = 1.645


def is_clearly_better(scores: Sequence[float], baseline: Sequence[float]) -> bool:
    """A paired test, start by start. If each difference were as likely to have the other sign, their sum
    would have the root of their squares as its standard error.
    """
    gains = np.subtract(scores, baseline)
    return bool(gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains))


class Selection:
    """Keeps the best policy of those that are clearly better than the first, and until then the first."""

    def __init__(self, first: Checkpoint) -> None:
        self._first = self.chosen = first
        self._scores: dict[int, list[float]] = {}
        """By update, one for each start."""

    def consider(self, policy: Checkpoint, score: Callable[[Checkpoint], list[float]], starts: int) -> None:
        candidates = [self._first, self.chosen, policy]
        for candidate in candidates:
            # The earlier two lack scores after a resume with other validation starts, or from none.
            if len(self._scores.get(candidate.step, ())) != starts:
                self._scores[candidate.step] = score(candidate)
        scores = self._scores = {candidate.step: self._scores[candidate.step] for candidate in candidates}
        better = [one for one in candidates if is_clearly_better(scores[one.step], scores[self._first.step])]
        self.chosen = max(better, key=lambda one: sum(scores[one.step]), default=self._first)

    def state_dict(self) -> dict[str, Any]:
        """With the chosen weights, since their own checkpoint may be pruned, or never have been saved."""
        return {"step": self.chosen.step, "weights": self.chosen.weights, "scores": self._scores}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chosen = replace(self._first, step=state["step"], weights=state["weights"])
        self._scores = state["scores"]
