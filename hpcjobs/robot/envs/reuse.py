"""Returns a used scene to how it was built, which isolates episodes far more cheaply than a rebuild."""

import functools
import inspect
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

from . import maniskill
from .maniskill import Pose, sapien
from .tasks import Task

# What a simulation changes in PhysX's objects. All else that can be set in them must stay as it was built.
_MOTION = ("pose", "entity_pose", "linear_velocity", "angular_velocity", "kinematic_target")
_DRIVE = ("drive_target", "drive_velocity_target")
# Their objects hold no memory of an episode, or only what is in PhysX. ManiSkill's agents are the exception.
_LIBRARIES = {
    *sys.stdlib_module_names,
    "gymnasium",
    "mani_skill",
    "numpy",
    "pytorch_kinematics",
    "sapien",
    "torch",
}


class Build:
    """What a task's scene was like when it had just been built, before its first episode."""

    def __init__(self) -> None:
        self.is_random = False
        """Whether the task read its seed or drew random numbers, so that each episode has its own scene."""

    def record(self, env: Any, assigned: set[str]) -> None:
        """`assigned` names the attributes that building gave to `env`."""
        own = {name: value for name, value in vars(env).items() if name in assigned}
        self._attributes = _copy(own)
        self._helpers = [(helper, _copy(vars(helper))) for helper in _helpers(own, seen={id(env)})]
        self._settings = _physics_settings(env)
        link = sapien.physx.PhysxArticulationLinkComponent
        actors = (entity for entity in _entities(env) if not entity.find_component_by_type(link))
        changing = [
            *((actor, ("pose",)) for actor in actors),
            *((robot, ("root_pose", "qpos", "qf")) for robot in _articulations(env)),
            *((joint, _DRIVE) for robot in _articulations(env) for joint in robot.active_joints),
        ]
        self._state = [(owner, name, getattr(owner, name)) for owner, names in changing for name in names]

    def can_restore(self, env: Any) -> bool:
        """It cannot if an episode has added a body or a joint, or changed what one is made of."""
        return not self.is_random and _physics_settings(env) == self._settings

    def restore(self, env: Any) -> None:
        vars(env).update(_copy(self._attributes))
        for helper, attributes in self._helpers:
            vars(helper).clear()
            vars(helper).update(_copy(attributes))
        for owner, name, value in self._state:
            setattr(owner, name, value)
        renew_physics(env)


@contextmanager
def watch_build(task: Task, to_restore: bool = False) -> Iterator[Build]:
    """Yield the record of the scene that this block builds. By default it has only `is_random`."""
    build, kind = Build(), maniskill.task_class(task)
    begin, finish, assign = kind._reconfigure, kind._after_reconfigure, kind.__setattr__
    assigned: set[str] = set()
    read_seeds: set[str] = set()
    before: list[bytes] = []

    def reconfigure(env: Any, options: Any) -> None:
        assigned.clear()
        read_seeds.clear()
        before.append(_generators(env))
        begin(env, options)

    def after_reconfigure(env: Any, options: Any) -> None:
        finish(env, options)
        build.is_random = _generators(env) != before.pop() or bool(read_seeds)
        if to_restore:
            build.record(env, assigned)

    def set_attribute(env: Any, name: str, value: Any) -> None:
        assigned.add(name)
        assign(env, name, value)

    def watched_seed(name: str) -> property:
        def read(env: Any) -> Any:
            read_seeds.add(name)
            return vars(env).get(name)

        return property(read, lambda env, value: vars(env).update({name: value}))

    with mock.patch.multiple(
        kind,
        _reconfigure=reconfigure,
        _after_reconfigure=after_reconfigure,
        __setattr__=set_attribute,
        _episode_seed=watched_seed("_episode_seed"),
        _main_seed=watched_seed("_main_seed"),
        create=True,
    ):
        yield build


def _generators(env: Any) -> bytes:
    own = env._main_rng, env._batched_main_rng.rngs, env._episode_rng, env._batched_episode_rng.rngs
    return pickle.dumps([own, torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()])


def _copy(value: Any) -> Any:
    """Copy the data in `value`, and keep all other objects."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, Pose):
        return Pose(value.raw_pose.clone())
    if isinstance(value, np.ndarray) or type(value) in (set, deque):
        return value.copy()
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if type(value) is list else value


def _helpers(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the agent, its controllers, and the objects of the user's own classes that `value` leads to."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _helpers(item, seen)
        return
    module = type(value).__module__
    is_own = isinstance(value, SimpleNamespace) or module.partition(".")[0] not in _LIBRARIES
    is_helper = is_own or module.startswith("mani_skill.agents")
    if is_helper and isinstance(getattr(value, "__dict__", None), dict) and id(value) not in seen:
        seen.add(id(value))
        yield value
        yield from _helpers(vars(value), seen)


def _entities(env: Any) -> list[Any]:
    return list(env.scene.sub_scenes[0].entities)


def _articulations(env: Any) -> list[Any]:
    return [articulation._objs[0] for articulation in env.scene.articulations.values()]


def _physics_settings(env: Any) -> list[object]:
    components = [component for entity in _entities(env) for component in entity.components]
    shapes = [shape for component in components for shape in getattr(component, "collision_shapes", ())]
    joints = [joint for robot in _articulations(env) for joint in robot.active_joints]
    found: list[object] = [*components, *(shape.collision_groups for shape in shapes)]
    found += [(joint.stiffness, joint.damping, joint.force_limit, joint.drive_mode) for joint in joints]
    found += [getattr(component, "locked_motion_axes", None) for component in components]
    found += [component.is_enabled for component in components]
    for thing in (*components, *shapes, *(shape.physical_material for shape in shapes), *joints):
        for name in _settable(thing.__class__):
            with suppress(RuntimeError):  # Such as the damping of a kinematic body.
                found.append(_comparable(getattr(thing, name)))
    return found


@functools.cache
def _settable(kind: type) -> list[str]:
    names = [name for name, member in inspect.getmembers(kind) if getattr(member, "fset", None)]
    return [name for name in names if name not in (*_MOTION, *_DRIVE, "physical_material")]


def _comparable(value: Any) -> object:
    if isinstance(value, sapien.Pose):
        return value.p.tobytes(), value.q.tobytes()
    return value.tobytes() if isinstance(value, np.ndarray) else value


def renew_physics(env: Any) -> None:
    """Move the bodies into a new PhysX scene, in the order in which they were built.

    One episode affects the next through the scene's contacts, caches and pools. Removing the bodies and
    adding them again does not clear those. A new scene does.
    """
    (used,) = env.scene.sub_scenes
    entities = used.entities
    for entity in entities:
        used.remove_entity(entity)
    # SAPIEN's settings are global, and another task may have changed them.
    env._set_scene_config()
    physics = sapien.physx.PhysxCpuSystem()
    physics.timestep = env.sim_timestep
    env.scene.px, env.scene.sub_scenes = physics, [sapien.Scene([physics])]
    for entity in entities:
        env.scene.sub_scenes[0].add_entity(entity)
    # A body's sleep counter is the only state that it carries into the new scene.
    for body in physics.rigid_dynamic_components:
        if not body.kinematic:
            body.wake_up()
    for robot in _articulations(env):
        robot.root.wake_up()
