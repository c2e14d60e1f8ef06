"""What identifies a task, and a starting state of one."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..program import InputError, suggest

Array: TypeAlias = NDArray[Any]
Tree: TypeAlias = dict[str, Any]
"""Nested dictionaries of arrays, as ManiSkill gives states and observations."""

_INSTRUCTIONS = {
    "PushCube-v1": "push the cube onto the target",
    "PullCube-v1": "pull the cube onto the target",
    "PickCube-v1": "pick up the cube and hold it at the goal",
    "StackCube-v1": "stack the red cube on the green cube",
    "PlaceSphere-v1": "place the sphere in the bin",
}


@dataclass(frozen=True)
class Task:
    name: str
    control_mode: str
    max_episode_steps: int | None = None
    """None stands for the limit that ManiSkill registers."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def instruction(self) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _unversioned(self.name)).lower()
        return _INSTRUCTIONS.get(self.name, words)


@dataclass(frozen=True)
class Start:
    seed: int
    state: Tree | None = None
    """Laid over what the seed gives. A recording's seed alone need not reproduce its start."""

    @property
    def digest(self) -> str:
        return f"seed-{self.seed}" if self.state is None else state_digest(self.state)


def state_digest(state: Tree) -> str:
    return hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves(state))).hexdigest()[:16]


def resolve_names(names: Sequence[str], known: Collection[str], where: str) -> list[str]:
    """The full names, sorted and each once. "PushCube" stands for "PushCube-v1"."""
    full = {_unversioned(name): name for name in sorted(known)} | {name: name for name in known}
    for name in names:
        if name not in full:
            raise InputError(f'unknown task "{name}" {where}. {suggest(name, known)}')
    return sorted({full[name] for name in names})


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    if isinstance(trees[0], Mapping):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


def leaves(tree: Any) -> Iterator[Array]:
    if isinstance(tree, Mapping):
        for branch in tree.values():
            yield from leaves(branch)
    else:
        yield tree


def row(tree: Tree, index: int) -> Tree:
    picked: Tree = map_leaves(lambda leaf: leaf[index], tree)
    return picked


def stack(trees: Sequence[Tree]) -> Tree:
    stacked: Tree = map_leaves(lambda *rows: np.stack(rows), *trees)
    return stacked


def flatten(observation: Tree) -> Array:
    """One observation of ManiSkill's mode `state_dict`, as its mode `state` gives it."""
    return np.concatenate([np.ravel(leaf) for leaf in leaves(observation)], dtype=np.float32)


def _unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


@dataclass(frozen=True)
class ObservationSpec:
    obs_mode: str
    cameras: dict[str, tuple[int, int] | None]
    """Width and height, or None for the task's own size."""


@dataclass(frozen=True)
class EnvState:
    """One episode between two steps."""

    observation: Tree
    state: Tree
    instruction: str | None = None
    """The task's own, if it has one."""


@dataclass(frozen=True)
class ChunkResult:
    """What one episode did during a chunk of actions."""

    success: Array
    """After each step that it took."""
    states: list[Tree]
    """After each step, if they were asked for."""
    end: EnvState
