"""The physics of some episodes of one task: picks a path, checks the fast one, and falls back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from hpcjobs.robot.batched import BatchedScene
from hpcjobs.robot.fast.stepping import FastScene
from hpcjobs.robot.fast.support import obstacle
from hpcjobs.robot.moments import Moment, Stretch
from hpcjobs.robot.plain import PlainScene
from hpcjobs.robot.tasks import Array, Start, Task, Tree
from hpcjobs.training.progress import say

__all__ = ["CHECK_EVERY", "Moment", "Scene", "Stretch"]

# A checked episode costs about six fast ones.
CHECK_EVERY = 100

Reply = TypeVar("Reply")


class _Path(Protocol):
    def reset(self, starts: Sequence[Start]) -> list[Moment]: ...

    def restore(self, states: Sequence[Tree]) -> list[Moment]: ...

    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[Stretch]: ...

    def close(self) -> None: ...


class Scene:
    """One episode on physx_cpu, a whole batch on physx_cuda.

    It never draws, and so needs no Vulkan. `Studio` makes pictures from its states.
    """

    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu", fast: bool = True) -> None:
        self.task = task
        self.size = size
        self._episodes = 0
        self._witness: PlainScene | None = None
        built = PlainScene(task, size) if backend == "physx_cpu" else BatchedScene(task, size, backend)
        self.action_size = int(built.env.single_action_space.shape[0])
        if fast and (reason := obstacle(task.name, built.env)):
            say(f"{task.name} takes the plain path: {reason}")
            fast = False
        self.fast = fast
        self.differed = False
        """Whether a check has found a difference. Its unchecked episodes so far must then be thrown away."""
        self._path: _Path = built
        if isinstance(built, BatchedScene):
            built.lean = fast
        elif fast:
            self._path = FastScene(built)

    def reset(self, starts: Sequence[Start], check: bool | None = None) -> list[Moment]:
        """With `check`, the plain path repeats every call until the next reset, and its replies count.

        By default the scene checks its first two episodes, and then every hundredth.
        """
        if check is None:
            check = self._episodes < 2 or self._episodes % CHECK_EVERY == 0
        self._episodes += 1
        if not check:
            self._dismiss_witness()
        elif isinstance(self._path, FastScene) and self._witness is None:
            self._witness = PlainScene(self.task)
        return self._ask(lambda path: path.reset(starts))

    def restore(self, states: Sequence[Tree]) -> list[Moment]:
        """Move things within the episode. Its contacts stay."""
        return self._ask(lambda path: path.restore(states))

    def advance(self, chunks: Array, keep_states: bool = False, until_success: bool = False) -> list[Stretch]:
        """Take `chunks`, of shape (size, steps, action size), or as much as leads to a success."""
        return self._ask(lambda path: path.advance(chunks, keep_states, until_success))

    def close(self) -> None:
        self._dismiss_witness()
        self._path.close()

    def _ask(self, call: Callable[[_Path], Reply]) -> Reply:
        reply = call(self._path)
        if self._witness is None:
            return reply
        truth = call(self._witness)
        if (place := next(differences(reply, truth), None)) is not None:
            say(
                f"warning: {self.task.name} takes the plain path: the fast one differed from it in a "
                f"checked episode, at {place or 'the reply'}"
            )
            self._path.close()
            self._path, self._witness = self._witness, None
            self.fast, self.differed = False, True
        return truth

    def _dismiss_witness(self) -> None:
        if self._witness is not None:
            self._witness.close()
            self._witness = None


def differences(one: Any, other: Any, place: str = "") -> Iterator[str]:
    """The places where two replies are not the same to the last bit."""
    if is_dataclass(one):
        yield from differences(vars(one), vars(other), place)
    elif isinstance(one, dict):
        # The order counts, because a flat observation follows it.
        if list(one) != list(other):
            yield place
            return
        for key in one:
            yield from differences(one[key], other[key], f"{place}.{key}".lstrip("."))
    elif isinstance(one, list):
        if len(one) != len(other):
            yield place
        for mine, theirs in zip(one, other, strict=False):
            yield from differences(mine, theirs, place)
    elif _bits(one) != _bits(other):
        yield place


def _bits(leaf: Any) -> tuple[object, ...]:
    array = np.asarray(leaf)
    return array.dtype, array.shape, array.tobytes()
