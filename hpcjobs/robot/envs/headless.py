"""Runs a task's code with no renderer, so that physics needs neither Vulkan nor meshes."""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, TypeAlias

from .maniskill import BaseEnv, ManiSkillScene, sapien

Patch: TypeAlias = tuple[Any, str, Any]
"""An owner, the name of one of its attributes, and another value for that."""

_MODULES_WITH_MATERIALS = (
    "sapien.render",
    "sapien.pysapien.render",
    "sapien.wrapper.urdf_loader",
    "mani_skill.utils.building._mjcf_loader",
)
_LIGHTS = ("set_ambient_light", "add_point_light", "add_directional_light", "add_spot_light")
_clear = BaseEnv._clear
_find_component = sapien.Entity.find_component_by_type


class _NullVisual:
    """Stands in for a material, a texture or a visual shape of a scene that is never drawn."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "_NullVisual":
        return self

    def __iter__(self) -> Iterator["_NullVisual"]:
        return iter(())

    __getattr__ = __getitem__ = __call__


def _component_or_null(entity: Any, kind: type) -> Any:
    # PushT paints its table through this component.
    return _NullVisual() if kind is sapien.render.RenderBodyComponent else _find_component(entity, kind)


class _NullSensors(dict[str, Any]):
    def __missing__(self, name: str) -> _NullVisual:
        return _NullVisual()


def _clear_with_null_sensors(env: Any) -> None:
    _clear(env)
    env._sensors = _NullSensors()


_HEADLESS: list[Patch] = [
    *product(
        map(pkgutil.resolve_name, _MODULES_WITH_MATERIALS),
        ("RenderMaterial", "RenderTexture2D"),
        [_NullVisual],
    ),
    *product([ManiSkillScene], _LIGHTS, [_NullVisual]),
    (sapien.Entity, "find_component_by_type", _component_or_null),
    (BaseEnv, "_clear", _clear_with_null_sensors),
]


@contextmanager
def patched(patches: Sequence[Patch]) -> Iterator[None]:
    """Like `mock.patch.object` for each, which would take as long as a step."""
    originals = [(owner, name, vars(owner)[name]) for owner, name, _ in patches]
    for patch in patches:
        setattr(*patch)
    try:
        yield
    finally:
        for original in originals:
            setattr(*original)


@contextmanager
def headless() -> Iterator[None]:
    """Let a task make materials, and change its looks, lights and cameras, in a scene that has none.

    With `render_backend="none"` those calls would fail, or open a Vulkan device.
    """
    with patched(_HEADLESS):
        yield
