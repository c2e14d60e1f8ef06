"""A scene picks the fast or the plain path and checks one against the other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import is_dataclass
from operator import methodcaller
from typing import Any, Protocol, TypeVar

import numpy as np

from ...training.progress import say, warn
from ..program import first_line
from . import maniskill
from .fast import FastScene, RuledScene, fast_scene
from .plain import BatchedScene, PlainScene
from .rules import has_rules
from .seeding import global_seed, seeded
from .tasks import CHECK_EVERY, Array, ChunkResult, EnvState, Start, Task, Tree

Reply = TypeVar("Reply")

_TRIED: dict[tuple[str, type], str | None] = {}


class _Implementation(Protocol):
    action_space: Any
    action_size: int

    def reset(self, starts: Sequence[Start]) -> list[EnvState]: ...

    def restore(self, states: Sequence[Tree]) -> list[EnvState]: ...

    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]: ...

    def close(self) -> None: ...


class Scene:
    """The physics of one episode on physx_cpu, or of a whole batch on physx_cuda.

    It never draws, and so needs no Vulkan. `Renderer` makes pictures from its states.
    """

    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu", fast: bool = True) -> None:
        self.task = task
        self.size = size
        self._episodes = self._seed = 0
        self._reference: PlainScene | None = None
        self.differed = False
        """Whether a check found a difference. If so, the unchecked episodes so far must be discarded."""
        reason = maniskill.untested_version() if fast else None
        self._path: _Implementation
        if backend != "physx_cpu":
            self._path = built = BatchedScene(task, size, backend)
            built.lean = fast and not reason and has_rules(task.name, built.env)
        elif fast and not reason:
            self._path = fast_scene(task)
            reason = _why_unfit(self._path)
        if backend == "physx_cpu" and (reason or not fast):
            self._path = PlainScene(task, size)
        if reason:
            say(f"{task.name} takes the plain path: {reason}")
        self.fast = fast and not reason
        self.action_space, self.action_size = self._path.action_space, self._path.action_size

    def reset(self, starts: Sequence[Start], check: bool | None = None) -> list[EnvState]:
        """Start new episodes.

        With `check`, a plain scene repeats every call until the next reset, and its replies are the ones
        returned. By default the first two episodes are checked, and then every hundredth.
        """
        if check is None:
            check = self._episodes < 2 or self._episodes % CHECK_EVERY == 0
        self._episodes += 1
        self._seed = global_seed(starts[0].seed)
        if not check:
            self._close_reference()
        elif isinstance(self._path, FastScene) and self._reference is None:
            self._reference = PlainScene(self.task)
        return self._call_and_compare(lambda path: path.reset(starts))

    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        """Set the state within the current episode. Contacts are not cleared."""
        return self._call_and_compare(lambda path: path.restore(states))

    def advance(
        self, chunks: Array, keep_states: bool = False, until_success: bool = False
    ) -> list[ChunkResult]:
        """Take `chunks`, of shape (size, steps, action size). `until_success` stops at a success."""
        return self._call_and_compare(
            lambda path: path.advance(chunks, keep_states, until_success), chunks.shape[1]
        )

    def close(self) -> None:
        self._close_reference()
        self._path.close()

    def _call_and_compare(self, call: Callable[[_Implementation], Reply], steps: int = 1) -> Reply:
        seed, self._seed = self._seed, self._seed + steps
        if self._reference is None:
            with nullcontext() if isinstance(self._path, RuledScene) else seeded(seed):
                return call(self._path)
        truth, place = _on_both(call, self._path, self._reference, seed)
        if place is not None:
            warn(
                f"{self.task.name} takes the plain path: the fast one differed from it in a "
                f"checked episode, at {place}"
            )
            self._path.close()
            self._path, self._reference = self._reference, None
            self.fast, self.differed = False, True
        return truth

    def _close_reference(self) -> None:
        if self._reference is not None:
            self._reference.close()
            self._reference = None


def _on_both(
    call: Callable[[_Implementation], Reply], fast: _Implementation, plain: _Implementation, seed: int
) -> tuple[Reply, str | None]:
    """Return the plain path's reply, and the first place where that of the fast one differs."""
    with seeded(seed):
        reply = call(fast)
    with seeded(seed):
        truth = call(plain)
    return truth, next((place or "the reply" for place in differences(reply, truth)), None)


def _why_unfit(fast: FastScene) -> str | None:
    """Try a task out, once in each process.

    Some need the plain path, as when observing one changes it. That is no fault, and it should not come to
    light as a failed check.
    """
    if isinstance(fast, RuledScene):
        return None
    key = repr(fast.task), maniskill.task_class(fast.task)
    if key not in _TRIED:
        with closing(PlainScene(fast.task)) as plain:
            _TRIED[key] = _try_out(fast, plain)
    return _TRIED[key]


def _try_out(fast: FastScene, plain: PlainScene) -> str | None:
    actions = np.random.default_rng(0).uniform(-1, 1, (1, 3, fast.action_size)).astype(np.float32)
    for seed in range(2):
        for call in (methodcaller("reset", [Start(seed)]), methodcaller("advance", actions, False, False)):
            try:
                _, place = _on_both(call, fast, plain, seed)
            except Exception as error:  # If it is the task's own, the plain path will raise it again.
                return f"in a trial, the fast one raised {type(error).__name__}: {first_line(error)}"
            if place is not None:
                return f"in a trial, the fast one differed at {place}"
    return None


def differences(one: Any, other: Any, place: str = "") -> Iterator[str]:
    """Yield the places where two replies are not identical, bit for bit."""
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
