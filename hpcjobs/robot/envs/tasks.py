"""The values that pass between a simulator and its users: tasks, starts, states and observations."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...rollout_names import unversioned
from ..program import InputError, suggest

Array: TypeAlias = NDArray[Any]
Tree: TypeAlias = dict[str, Any]
"""Nested dictionaries of arrays, as ManiSkill gives states and observations."""

# How often an episode of the fast path is repeated on the plain one, which costs about six fast ones.
CHECK_EVERY = 100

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
    """Empty outside ManiSkill."""
    max_episode_steps: int | None = None
    """None stands for the simulator's own limit."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def instruction(self) -> str:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unversioned(re.split("[:/]", self.name)[-1])).lower()
        return _INSTRUCTIONS.get(self.name, words)


@dataclass(frozen=True)
class Start:
    """Where an episode begins."""

    seed: int
    state: Tree | None = None
    """Restored after the reset, because a recording's seed alone may not reproduce its start."""

    @property
    def digest(self) -> str:
        return f"seed-{self.seed}" if self.state is None else state_digest(self.state)


@dataclass(frozen=True)
class ObservationSpec:
    """What a policy observes."""

    obs_mode: str
    cameras: dict[str, tuple[int, int] | None]
    """Width and height, or None for the task's own size."""

    @property
    def pictures(self) -> list[str]:
        """The kinds of picture that each camera gives, such as "rgb" and "depth"."""
        return [part for part in self.obs_mode.split("+") if part != "state"]


@dataclass(frozen=True)
class View:
    """The simulator's part of a policy's `Observation`."""

    state: Array
    named_state: Tree
    images: dict[str, Array] = field(default_factory=dict)
    depth: dict[str, Array] = field(default_factory=dict)
    segmentation: dict[str, Array] = field(default_factory=dict)
    camera_params: Tree = field(default_factory=dict)
    instruction: str | None = None


@dataclass(frozen=True)
class SeenStarts:
    """The starts of one task that a checkpoint was trained or validated on."""

    seeds: list[int]
    training: list[str]
    validation: list[str]


@dataclass(frozen=True)
class EnvState:
    """One episode's observation and simulator state, between two steps."""

    observation: Tree
    state: Tree
    instruction: str | None = None
    """The task's language instruction, if it gives one."""


@dataclass(frozen=True)
class ChunkResult:
    """What happened in one episode during a chunk of actions."""

    success: Array
    """The success flag after each step that was taken."""
    rewards: Array
    """Of the same steps. They are 0 unless the task's `env_kwargs` have a `reward_mode`."""
    states: list[Tree]
    """The simulator state after each step, if `keep_states` asked for it."""
    end: EnvState


def state_digest(state: Tree) -> str:
    return hashlib.sha256(b"".join(leaf.tobytes() for leaf in leaves(state))).hexdigest()[:16]


def resolve_names(names: Sequence[str], known: Collection[str], where: str) -> list[str]:
    """Return the full names, sorted and without repeats. "PushCube" stands for "PushCube-v1"."""
    full = {unversioned(name): name for name in sorted(known)} | {name: name for name in known}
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
    """Convert an observation of ManiSkill's mode `state_dict` to the vector of its mode `state`."""
    return np.concatenate([np.ravel(leaf) for leaf in leaves(observation)], dtype=np.float32)
