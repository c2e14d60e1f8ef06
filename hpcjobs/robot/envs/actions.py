"""The actions that a task takes, and how a network's outputs between -1 and 1 become them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .tasks import Array


@dataclass(frozen=True)
class ActionRange:
    """The bounds of each number of an action, which may be infinite, and whether it is a choice.

    A choice has an output for each of its values, and the largest wins. Any other number has one output,
    which is stretched to its bounds if both are finite.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    is_choice: tuple[bool, ...]

    @classmethod
    def of(cls, space: Any, size: int) -> "ActionRange":
        """Read a Gymnasium space, without importing Gymnasium. None is a space with no bounds."""
        numbers = _numbers(space, size) if space is not None else [(-math.inf, math.inf, False)] * size
        return cls(*zip(*numbers, strict=True))

    def __str__(self) -> str:
        return f"{len(self.low)} from {min(self.low):g} to {max(self.high):g}"

    @property
    def output_size(self) -> int:
        return sum(self._widths())

    @property
    def is_unit(self) -> bool:
        return set(zip(self.low, self.high, self.is_choice, strict=True)) == {(-1, 1, False)}

    def actions(self, outputs: Array) -> Array:
        middle, reach = self.middle_and_reach()
        firsts = np.cumsum([0, *self._widths()])
        actions = middle + reach * outputs[..., firsts[:-1]].clip(-1, 1)
        for place in np.flatnonzero(self.is_choice):
            actions[..., place] = self.low[place] + outputs[..., firsts[place] : firsts[place + 1]].argmax(-1)
        return self.clip(actions)

    def outputs(self, actions: Array) -> Array:
        """Return outputs that give these actions."""
        middle, reach = self.middle_and_reach()
        scaled = ((actions - middle) / reach).clip(-1, 1)
        columns = [
            np.where(actions[..., [place]] == self.low[place] + np.arange(width), 1, -1)
            if self.is_choice[place]
            else scaled[..., [place]]
            for place, width in enumerate(self._widths())
        ]
        return np.concatenate(columns, axis=-1, dtype=np.float32)

    def clip(self, actions: Array) -> Array:
        return actions.clip(self.low, self.high).astype(np.float32)

    def middle_and_reach(self) -> tuple[Array, Array]:
        # Some environments write "no bound" as the largest float.
        is_bounded = (np.abs([self.low, self.high]) < 1e30).all(axis=0) & np.less(self.low, self.high)
        low, high = np.where(is_bounded, self.low, -1), np.where(is_bounded, self.high, 1)
        return (high + low) / 2, (high - low) / 2

    def _widths(self) -> list[int]:
        bounds = zip(self.low, self.high, self.is_choice, strict=True)
        return [int(high - low) + 1 if is_choice else 1 for low, high, is_choice in bounds]


def _numbers(space: Any, size: int | None = None) -> list[tuple[float, float, bool]]:
    if parts := getattr(space, "spaces", None):
        return [
            number
            for part in (parts.values() if isinstance(parts, Mapping) else parts)
            for number in _numbers(part)
        ]
    if hasattr(space, "low"):
        low, high = (np.ravel(bound) * np.ones(size or 1) for bound in (space.low, space.high))
        return [(float(least), float(most), False) for least, most in zip(low, high, strict=True)]
    # Discrete and MultiDiscrete have a `start`, and MultiBinary has none.
    counts = getattr(
        space, "nvec", space.n if hasattr(space, "start") and hasattr(space, "n") else np.full(space.shape, 2)
    )
    firsts = np.broadcast_to(getattr(space, "start", 0), np.shape(counts))
    return [
        (float(first), float(first + count - 1), True)
        for first, count in zip(np.ravel(firsts), np.ravel(counts), strict=True)
    ]
