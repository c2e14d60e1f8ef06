"""Finds the tasks whose simulator state does not describe a start fully, and vets a dataset's starts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..data.dataset import Demo
from . import maniskill
from .headless import headless
from .plain import PlainScene
from .reuse import watch_build
from .rules import has_rules
from .tasks import Start, Task, Tree

# With 12 seeds, a goal that has two possible values goes unnoticed once in 2,000 tasks.
_SEEDS = range(12)
_TOLERANCE = 1e-3
# BaseEnv's own records of the last reset.
_BOOKKEEPING = ("_main_seed", "_episode_seed", "_last_obs")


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
    @headless()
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
