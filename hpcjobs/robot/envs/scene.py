"""A scene picks the fast or the plain path and checks one against the other. `StartChecker` vets starts."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch

from ...training.progress import say, warn
from ..data.dataset import Demo
from . import maniskill
from .fast import FastScene, fast_scene
from .maniskill import BatchedScene, PlainScene
from .reuse import watch_build
from .rules import has_rules
from .tasks import CHECK_EVERY, Array, ChunkResult, EnvState, Start, Task, Tree

Reply = TypeVar("Reply")

# With 12 seeds, a goal that has two possible values goes unnoticed once in 2,000 tasks.
_SEEDS = range(12)
_TOLERANCE = 1e-3
# BaseEnv's own records of the last reset.
_BOOKKEEPING = ("_main_seed", "_episode_seed", "_last_obs")


class _Implementation(Protocol):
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
        self._episodes = 0
        self._reference: PlainScene | None = None
        if backend == "physx_cpu":
            with watch_build(task) as build:
                built = PlainScene(task, size)
        else:
            built = BatchedScene(task, size, backend)
        self.action_size = int(built.env.single_action_space.shape[0])
        if fast and (reason := maniskill.untested_version()):
            say(f"{task.name} takes the plain path: {reason}")
            fast = False
        self.fast = fast
        self.differed = False
        """Whether a check found a difference. If so, the unchecked episodes so far must be discarded."""
        self._path: _Implementation = built
        if isinstance(built, BatchedScene):
            built.lean = fast and has_rules(task.name, built.env)
        elif fast:
            self._path = fast_scene(built, build)

    def reset(self, starts: Sequence[Start], check: bool | None = None) -> list[EnvState]:
        """Start new episodes.

        With `check`, a plain scene repeats every call until the next reset, and its replies are the ones
        returned. By default the first two episodes are checked, and then every hundredth.
        """
        if check is None:
            check = self._episodes < 2 or self._episodes % CHECK_EVERY == 0
        self._episodes += 1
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
        return self._call_and_compare(lambda path: path.advance(chunks, keep_states, until_success))

    def close(self) -> None:
        self._close_reference()
        self._path.close()

    def _call_and_compare(self, call: Callable[[_Implementation], Reply]) -> Reply:
        if self._reference is None:
            return call(self._path)
        # A task may draw from the global generators, and both paths must then get the same numbers.
        with _generators_kept():
            reply = call(self._path)
        truth = call(self._reference)
        if (place := next(differences(reply, truth), None)) is not None:
            warn(
                f"{self.task.name} takes the plain path: the fast one differed from it in a "
                f"checked episode, at {place or 'the reply'}"
            )
            self._path.close()
            self._path, self._reference = self._reference, None
            self.fast, self.differed = False, True
        return truth

    def _close_reference(self) -> None:
        if self._reference is not None:
            self._reference.close()
            self._reference = None


@contextmanager
def _generators_kept() -> Iterator[None]:
    pythons, numpys = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(pythons)
    np.random.set_state(numpys)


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


class StartChecker:
    """Decides whether a demonstration's start can be reproduced exactly.

    ManiSkill's state holds poses, velocities and joints. Some tasks keep more: PlugCharger its goal, and
    PegInsertionSide the size of its peg. Restoring one start's state after another seed's reset would mix the
    two starts.
    """

    def __init__(self, task: Task) -> None:
        with watch_build(task) as self._build:
            self._scene = PlainScene(task)
        is_known = has_rules(task.name, self._scene.env) and not maniskill.untested_version()
        self.outside_state = [] if is_known else self._find_outside_state()
        """What a seed decides and a state does not restore, such as "observation.extra.peg_half_size"."""

    def can_reproduce(self, demo: Demo) -> bool:
        if not self.outside_state:
            return demo.restorable
        if not demo.seeded or demo.start.state is None:
            return demo.seeded
        # A recording made on a GPU, for one, has a seed that gives another start on the CPU.
        (own,) = self._scene.reset([Start(demo.start.seed)])
        return not _differing_places(self._objects(own.state), self._objects(demo.start.state))

    def _objects(self, state: Tree) -> Tree:
        """Return the poses of all but the robot, because a file replayed by ManiSkill starts a step late."""
        robot = self._scene.env.agent.robot.name
        poses = {name: values[:7] for name, values in state.get("actors", {}).items()}
        return poses | {
            name: values for name, values in state.get("articulations", {}).items() if name != robot
        }

    @torch.inference_mode()
    def _find_outside_state(self) -> list[str]:
        scene, env = self._scene, self._scene.env
        state = scene.reset([Start(_SEEDS[0])])[0].state
        seen = []
        for seed in _SEEDS:
            (env_state,) = scene.reset([Start(seed, state)])
            parts = {"observation": env_state.observation, "instruction": env_state.instruction}
            attributes = {name: value for name, value in vars(env).items() if name not in _BOOKKEEPING}
            seen.append(dict(_values({**parts, "info": env.get_info(), **attributes})))
        places = list(
            dict.fromkeys(place for other in seen[1:] for place in _differing_places(seen[0], other))
        )
        if self._build.is_random:
            places.append("the objects that it builds")
        return places


def _values(thing: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a copy of each number, string and array in `thing` with its path. Other objects are skipped."""
    if isinstance(thing, dict | list | tuple):
        for key, value in thing.items() if isinstance(thing, dict) else enumerate(thing):
            yield from _values(value, f"{place}.{key}".lstrip("."))
    elif isinstance(thing, maniskill.Pose | maniskill.sapien.Pose):
        yield from _values({"p": thing.p, "q": thing.q}, place)
    elif isinstance(thing, torch.Tensor):
        yield place, thing.cpu().numpy().copy()
    elif isinstance(thing, np.ndarray | np.generic | int | float | str):
        yield place, np.array(thing)


def _differing_places(one: Any, other: Any) -> list[str]:
    ones, others = dict(_values(one)), dict(_values(other))
    return [place for place in ones | others if not _is_close(ones.get(place), others.get(place))]


def _is_close(one: Any, other: Any) -> bool:
    if one is None or other is None or one.shape != other.shape:
        return False
    if one.dtype.kind == other.dtype.kind == "f":
        return np.allclose(one, other, rtol=0, atol=_TOLERANCE, equal_nan=True)
    return np.array_equal(one, other)
