"""Returns a used scene to how it was built, which isolates episodes far more cheaply than a rebuild."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from . import maniskill
from .maniskill import Pose, sapien
from .tasks import Task

_BODY_PROPERTIES = ("mass", "kinematic", "disable_gravity", "linear_damping", "angular_damping", "is_enabled")


class Build:
    """What a task's scene was like when it had just been built, before its first episode."""

    def __init__(self) -> None:
        self.is_random = False
        """Whether the task drew random numbers, so that the seed decides its objects, lights or cameras."""

    def record(self, env: Any, assigned: set[str]) -> None:
        """`assigned` names the attributes that building gave to `env`."""
        self._attributes = {name: _copy(value) for name, value in vars(env).items() if name in assigned}
        self._properties = _properties(env)
        self._poses = [(entity, entity.pose) for entity in _movable(env)]
        robots = (articulation._objs[0] for articulation in env.scene.articulations.values())
        self._robots = [(robot, robot.root_pose, robot.qpos) for robot in robots]

    def can_restore(self, env: Any) -> bool:
        """It cannot if an episode has added a body or a joint, or changed what one is made of."""
        return not self.is_random and _properties(env) == self._properties

    def restore(self, env: Any) -> None:
        vars(env).update(_copy(self._attributes))
        for entity, pose in self._poses:
            entity.pose = pose
        for robot, pose, joints in self._robots:
            robot.root_pose, robot.qpos = pose, joints
        renew_physics(env)


@contextmanager
def watch_build(task: Task, to_restore: bool = False) -> Iterator[Build]:
    """Yield the record of the scene that this block builds. By default it has only `is_random`."""
    build, kind = Build(), maniskill.task_class(task)
    begin, finish, assign = kind._reconfigure, kind._after_reconfigure, kind.__setattr__
    assigned: set[str] = set()
    before: list[bytes] = []

    def reconfigure(env: Any, options: Any) -> None:
        assigned.clear()
        before.append(_generators(env))
        begin(env, options)

    def after_reconfigure(env: Any, options: Any) -> None:
        finish(env, options)
        build.is_random = _generators(env) != before.pop()
        if to_restore:
            build.record(env, assigned)

    def set_attribute(env: Any, name: str, value: Any) -> None:
        assigned.add(name)
        assign(env, name, value)

    hooks: dict[str, Any] = {
        "_reconfigure": reconfigure,
        "_after_reconfigure": after_reconfigure,
        "__setattr__": set_attribute,
    }
    with mock.patch.multiple(kind, **hooks):
        yield build


def _generators(env: Any) -> bytes:
    own = env._main_rng, env._batched_main_rng.rngs, env._episode_rng, env._batched_episode_rng.rngs
    return pickle.dumps([own, torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()])


def _copy(value: Any) -> Any:
    """Copy the data in `value`, and keep the simulator's objects."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, Pose):
        return Pose(value.raw_pose.clone())
    if isinstance(value, np.ndarray) or type(value) is set:
        return value.copy()
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if type(value) is list else value


def _movable(env: Any) -> list[Any]:
    link = sapien.physx.PhysxArticulationLinkComponent
    return [entity for entity in env.scene.sub_scenes[0].entities if not entity.find_component_by_type(link)]


def _properties(env: Any) -> list[object]:
    found: list[object] = []
    for component in (own for entity in env.scene.sub_scenes[0].entities for own in entity.components):
        found += [component, *(getattr(component, name, None) for name in _BODY_PROPERTIES)]
        for shape in getattr(component, "collision_shapes", ()):
            surface = shape.physical_material
            found += [
                shape.collision_groups,
                surface.static_friction,
                surface.dynamic_friction,
                surface.restitution,
            ]
    for articulation in env.scene.articulations.values():
        for joint in articulation._objs[0].active_joints:
            found += [
                joint.friction,
                joint.stiffness,
                joint.damping,
                joint.force_limit,
                joint.limits.tolist(),
            ]
    return found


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
    for articulation in env.scene.articulations.values():
        articulation._objs[0].root.wake_up()
