"""One camera on the fast path: it draws the same frame as lavapipe, in two layers.

What moves and has no texture, as a robot has none, is ray cast and shaded here. lavapipe draws all the rest,
which is the background, and does so again only when that or the camera has changed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .maniskill import sapien
from .raycast import Mesh, Part, cast, shared_mesh
from .shading import Light, Lighting, material_values, shade
from .tasks import Array

Frame: TypeAlias = dict[str, Array]
"""The two pictures of the `minimal` shaders, by name. Each has four channels."""

COLOUR, POSITION = "Color", "PositionSegmentation"

_TEXTURES = [f"{name}_texture" for name in ("base_color", "emission", "metallic", "normal", "roughness")]
_MAX_BACK_SHARE = 0.001
# SAPIEN gives positions in millimetres, with y up and z towards the viewer.
_TO_MILLIMETRES = np.array([[1000], [-1000], [-1000]], np.float32)


class CannotDraw(Exception):
    """The scene has something that only lavapipe draws right. The message names it."""


@dataclass(frozen=True)
class _Body:
    component: Any
    materials: list[Any]
    mesh: Mesh | None
    """None for a body of the background."""


class FastCamera:
    def __init__(self, camera: Any, take_picture: Callable[[], None]) -> None:
        """`camera` is SAPIEN's, and `take_picture` makes lavapipe draw through it."""
        self._camera, self._take_picture = camera, take_picture
        self._bodies: list[_Body] = []
        self._drawn_from: object = None
        self._background: Frame = {}
        self._depth: Array = np.zeros(0)

    def draw(self) -> Frame:
        camera, system = self._camera, self._camera.entity.scene.render_system
        if camera.mode != "perspective":
            raise CannotDraw("an orthographic camera")
        lighting, extrinsic = _lighting(system), camera.get_extrinsic_matrix()
        if (components := system.render_bodies) != [body.component for body in self._bodies]:
            self._bodies = list(map(_body, components))
        shown = [body for body in self._bodies if body.component.visibility]
        looks = [(_placing(body), _materials(body)) for body in shown if not body.mesh]
        lens = camera.get_projection_matrix().tobytes(), extrinsic.tobytes()
        if (lighting, lens, looks) != self._drawn_from:
            self._draw_background()
            self._drawn_from = lighting, lens, looks
        frame = {name: picture.copy() for name, picture in self._background.items()}
        self._draw_foreground(frame, shown, lighting, extrinsic)
        return frame

    def draw_plain(self) -> Frame:
        self._take_picture()
        return {name: self._camera.get_picture(name) for name in (COLOUR, POSITION)}

    def _draw_background(self) -> None:
        with _hidden([body.component for body in self._bodies if body.mesh]):
            self._background = self.draw_plain()
        # The positions are in whole millimetres, which is too coarse to tell what is in front.
        near, far, stored = self._camera.near, self._camera.far, self._camera.get_picture("GbufferDepth")
        self._depth = near * far / (near + (1 - stored.ravel()) * (far - near))

    def _draw_foreground(
        self, frame: Frame, shown: Sequence[_Body], lighting: Lighting, extrinsic: Array
    ) -> None:
        if not (meshes := [body.mesh for body in shown if body.mesh]):
            return
        bodies = [body for body in shown if body.mesh]
        materials = np.array([values for body in bodies for values in _materials(body)], np.float32).T
        poses = np.array([body.component.entity_pose.to_transformation_matrix() for body in bodies])
        if not (hits := cast(self._camera, meshes, extrinsic @ poses, self._depth)):
            return
        # Some materials are drawn from behind and some are not, and SAPIEN does not tell which.
        if hits.is_back.sum() > _MAX_BACK_SHARE * len(self._depth):
            raise CannotDraw("an object from the inside")
        first_materials = np.cumsum([0, *(len(body.materials) for body in bodies)])
        surfaces = materials.take(first_materials[hits.meshes] + hits.parts, axis=1)
        ids = np.array([body.component.entity.per_scene_id for body in bodies])
        _paint(
            frame[COLOUR], hits.pixels, shade(hits.points, hits.normals, surfaces, lighting, extrinsic), 255
        )
        _paint(frame[POSITION], hits.pixels, hits.points * _TO_MILLIMETRES, ids[hits.meshes])


def _paint(picture: Array, pixels: Array, first_channels: Array, last_channel: Any) -> None:
    planes = picture.reshape(-1, 4).T
    for plane, values in zip(planes, [*first_channels.astype(picture.dtype), last_channel], strict=True):
        plane[pixels] = values


def _lighting(system: Any) -> Lighting:
    if system.cubemap:
        raise CannotDraw("an environment map")
    return Lighting(tuple(system.ambient_light.tolist()), tuple(map(_light, system.lights)))


def _light(light: Any) -> Light:
    if light.shadow:
        raise CannotDraw("shadows")
    colour, pose = tuple(light.color.tolist()), light.global_pose.to_transformation_matrix()
    if isinstance(light, sapien.render.RenderDirectionalLightComponent):
        return Light(colour, tuple((-pose[:, 0]).tolist()))
    if isinstance(light, sapien.render.RenderPointLightComponent):
        return Light(colour, tuple(pose[:, 3].tolist()))
    raise CannotDraw("a spot light or an area light")


def _body(component: Any) -> _Body:
    materials = [part.material for shape in component.render_shapes for part in shape.parts]
    if not _moves(component.entity) or not materials or any(map(_textures, materials)):
        return _Body(component, materials, None)
    parts = tuple(_parts(component))
    has_normals = all(part.vertices and len(part.normals) == len(part.vertices) for part in parts)
    return _Body(component, materials, shared_mesh(parts) if has_normals else None)


def _moves(entity: Any) -> bool:
    """Markers and fixtures may lie flush with the table or the floor. Only lavapipe knows which it shows."""
    rigid = entity.find_component_by_type(sapien.physx.PhysxRigidBodyComponent)
    if isinstance(rigid, sapien.physx.PhysxArticulationLinkComponent):
        return bool(rigid.articulation.dof)
    return bool(rigid and not rigid.kinematic)


def _parts(component: Any) -> Iterator[Part]:
    # Only the renderer's own node has the scale of a box, a sphere and a cylinder in one form.
    for shape, node in zip(component.render_shapes, component._internal_node.children, strict=True):
        to_body = shape.local_pose.to_transformation_matrix()[:3] * np.array([*node.scale, 1], np.float32)
        for part in shape.parts:
            arrays = part.vertices, part.get_vertex_normal(), part.triangles, to_body
            yield Part(*(array.tobytes() for array in arrays))


def _materials(body: _Body) -> list[list[float]]:
    """Read them anew for each frame, since a task may change them at any time."""
    values = list(map(material_values, body.materials))
    if body.component.visibility < 1 or any(own[-1] < 1 for own in values):
        raise CannotDraw(f"a translucent object, {body.component.entity.name}")
    return values


def _textures(material: Any) -> dict[str, Any]:
    return {name: texture for name in _TEXTURES if (texture := getattr(material, name))}


def _placing(body: _Body) -> object:
    textures = list(map(_textures, body.materials))
    return body.component, body.component.entity_pose.to_transformation_matrix().tobytes(), textures


@contextmanager
def _hidden(components: Sequence[Any]) -> Iterator[None]:
    visibilities = [component.visibility for component in components]
    for component in components:
        component.visibility = 0
    try:
        yield
    finally:
        for component, visibility in zip(components, visibilities, strict=True):
            component.visibility = visibility
