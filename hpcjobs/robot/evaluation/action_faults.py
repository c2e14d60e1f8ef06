"""Compares a policy's actions with recorded ones, and names the usual mistakes of a set-up."""

from dataclasses import dataclass

import numpy as np

from ..envs.tasks import Array

_ALIKE, _OPPOSED = 0.8, -0.5  # Correlations.
_BETTER_FIT = 0.35  # A share of the variance.
_SCALE_TOLERANCE = 1.6
_STILL = 1e-3  # A standard deviation below which a number counts as constant.


@dataclass(frozen=True)
class ActionComparison:
    """`error` is the mean distance from the recording. Always giving the mean action would have `spread`."""

    error: float
    spread: float
    faults: list[str]

    @property
    def is_near(self) -> bool:
        return not self.faults and self.error <= max(0.7 * self.spread, _STILL)


def compare_actions(given: Array, recorded: Array) -> ActionComparison:
    """Both have the shape (steps, action size)."""
    given, recorded = given.astype(float), recorded.astype(float)
    moves = recorded.std(axis=0) > _STILL
    standard = [(each - each.mean(axis=0)) / np.maximum(each.std(axis=0), 1e-9) for each in (given, recorded)]
    # The correlation of each given number with each recorded one.
    likeness = standard[0].T @ standard[1] / len(given) * moves
    faults = []
    for index in range(given.shape[1]):
        other = int(np.abs(likeness[index]).argmax())
        if _is_misplaced(likeness, index, other):
            faults.append(f"wrong order: its action[{index}] is the recording's action[{other}]")
        elif fault := _fault(given[:, index], recorded[:, index], likeness[index, index]):
            faults.append(fault.format(f"action[{index}]"))
    spread = np.abs(recorded - recorded.mean(axis=0)).mean()
    return ActionComparison(float(np.abs(given - recorded).mean()), float(spread), faults)


def _is_misplaced(likeness: Array, index: int, other: int) -> bool:
    """Joints often move together, so the other number must also be missing from its own place."""
    in_place = max(likeness[index, index] ** 2, likeness[other, other] ** 2)
    return bool(likeness[index, other] ** 2 > in_place + _BETTER_FIT)


def _fault(given: Array, recorded: Array, likeness: float) -> str | None:
    if recorded.std() <= _STILL:  # Such as a gripper that stays closed.
        level = recorded.mean()
        if abs(level) < 0.1 or given.std() > 0.2 * abs(given.mean()):
            return None
        ratio = given.mean() / level
        likeness = np.sign(ratio)
    else:
        ratio = np.sign(likeness) * given.std() / recorded.std()
    # Noise widens a policy's actions and hedging narrows them, each by about the correlation.
    is_scaled = abs(likeness) > _ALIKE and max(abs(ratio), 1 / abs(ratio)) * abs(likeness) > _SCALE_TOLERANCE
    if likeness < _OPPOSED:
        return "flipped sign: {} is " + (f"{ratio:.2g} times" if is_scaled else "minus") + " the recording's"
    return f"wrong scale: {{}} is {ratio:.2g} times the recording's" if is_scaled else None
