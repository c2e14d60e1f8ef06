"""Finds the surface that each pixel of a camera shows, by casting rays with Embree.

A rasteriser's time grows with the triangles, of which a Panda has 135,000. That of a ray barely does.
A camera's frame is OpenCV's: x to the right, y down and z ahead. An array of vectors has a column for each.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from .tasks import Array


@dataclass(frozen=True)
class Part:
    """Triangles of one material. Its arrays are held as bytes, so that equal parts have equal hashes."""

    vertices: bytes
    normals: bytes
    triangles: bytes
    to_body: bytes
    """A matrix of 3 rows of 4, with the part's scale."""


class Mesh:
    """The triangles of one rigid body, in its own frame."""

    def __init__(self, parts: tuple[Part, ...]) -> None:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        self.scene = EmbreeScene()
        positions, normals = [], []
        for part in parts:
            triangles = np.frombuffer(part.triangles, np.int32).reshape(-1, 3)
            turn, shift = np.hsplit(np.frombuffer(part.to_body, np.float32).reshape(3, 4), [3])
            positions.append(turn @ _vectors(part.vertices) + shift)
            TriangleMesh(self.scene, positions[-1].T.copy(), triangles)
            normals.append(unit(np.linalg.inv(turn).T @ _vectors(part.normals)).T.take(triangles, axis=0))
        self._normals = np.concatenate(normals)
        self._first_triangles = np.cumsum([0, *map(len, normals)])
        every = np.hstack(positions)
        corners = product(*zip(every.min(axis=1), every.max(axis=1), strict=True), [1])
        self.corners = np.array(list(corners), np.float32).T
        """Of its bounding box, each with a fourth coordinate of 1."""

    def vertex_normals(self, parts: Array, triangles: Array) -> Array:
        """Return them in an array of shape (triangles, vertices, coordinates)."""
        normals: Array = self._normals.take(self._first_triangles.take(parts) + triangles, axis=0)
        return normals


# Scenes are many, and are rebuilt, but their meshes are the same.
shared_mesh = functools.lru_cache(maxsize=128)(Mesh)


@dataclass(frozen=True)
class Hits:
    """What some pixels show, in the camera's frame."""

    pixels: Array
    """Their numbers, row after row."""
    points: Array
    normals: Array
    meshes: Array
    parts: Array
    is_back: Array
    """Whether a triangle is seen from behind."""


def cast(camera: Any, meshes: Sequence[Mesh], to_camera: Array, behind: Array) -> Hits | None:
    """Return where the meshes are nearer than `behind`, which has a depth for each pixel. None is nowhere.

    `to_camera` has a matrix for each mesh. They are handled together where they can be, since numpy's calls
    take longer than the rays.
    """
    intrinsic = camera.get_intrinsic_matrix()
    numbers, directions = _grid(camera.width, camera.height, intrinsic.tobytes())
    boxes = intrinsic @ to_camera @ np.array([mesh.corners for mesh in meshes])
    covered = [
        numbers[rows, columns].ravel() for columns, rows in _rectangles(boxes, camera.near, numbers.size)
    ]
    pixels, owners = np.concatenate(covered), np.arange(len(meshes)).repeat(list(map(len, covered)))
    if not len(pixels):
        return None
    ahead = directions.take(pixels, axis=1)
    found = _trace(meshes, to_camera, owners, ahead, camera.near)
    depths, nearest = camera.near + found["tfar"], behind.copy()
    (hit,) = (found["primID"] >= 0).nonzero()
    np.minimum.at(nearest, pixels[hit], depths[hit])
    shown = hit[depths[hit] == nearest[pixels[hit]]]
    found = {name: values.take(shown) for name, values in found.items()}
    points, normals = (
        ahead.take(shown, axis=1) * depths[shown],
        _normals(meshes, to_camera, owners[shown], found),
    )
    return Hits(pixels[shown], points, normals, owners[shown], found["geomID"], found["is_back"])


@functools.lru_cache(maxsize=8)
def _grid(width: int, height: int, intrinsic: bytes) -> tuple[Array, Array]:
    """Return the pixels' numbers, and the point at a depth of 1 on the ray through the centre of each."""
    numbers = np.arange(width * height)
    centres = np.array([numbers % width + 0.5, numbers // width + 0.5, np.ones_like(numbers)])
    directions = np.linalg.inv(np.frombuffer(intrinsic, np.float32).reshape(3, 3)) @ centres
    return numbers.reshape(height, width), directions.astype(np.float32)


def _rectangles(boxes: Array, near: float, limit: int) -> Iterator[tuple[slice, slice]]:
    """Yield the columns and rows of pixels that each box may cover. Its corners come as (x z, y z, z)."""
    # Each corner behind the near plane is moved onto it, towards each of the corners that are ahead.
    corner, other = boxes[..., :, None], boxes[..., None, :]
    lacking, is_ahead = np.maximum(near - corner[:, 2:], 0), other[:, 2:] > near
    points = corner + (other - corner) * (lacking / np.maximum(other[:, 2:] - corner[:, 2:], lacking + 1e-9))
    places = points[:, :2] / np.maximum(points[:, 2:], near)
    firsts = np.where(is_ahead, places + 0.5, limit).min(axis=(2, 3))
    ends = np.where(is_ahead, places + 0.5, 0).max(axis=(2, 3))
    for (left, top), (right, bottom) in np.stack([firsts, ends], axis=1).clip(0, limit).astype(int).tolist():
        yield slice(left, right), slice(top, bottom)


@np.errstate(all="ignore")  # Embree leaves the normal of a miss unset.
def _trace(
    meshes: Sequence[Mesh], to_camera: Array, owners: Array, ahead: Array, near: float
) -> dict[str, Array]:
    """Follow each ray from the near plane into the mesh that `owners` names. Return Embree's arrays."""
    from_camera = to_camera[..., :3].transpose(0, 2, 1)
    eyes = from_camera @ -to_camera[..., 3:]
    results = []
    for number, span in _spans(owners, len(meshes)):
        directions = from_camera[number] @ ahead[:, span]
        hits = meshes[number].scene.run((eyes[number] + near * directions).T, directions.T, output=True)
        hits["is_back"] = dot(hits.pop("Ng").T, directions) > 0
        results.append(hits)
    return {name: np.concatenate([hits[name] for hits in results]) for name in results[0]}


def _normals(meshes: Sequence[Mesh], to_camera: Array, owners: Array, hits: dict[str, Array]) -> Array:
    spans = list(_spans(owners, len(meshes)))
    at_vertices = np.empty((3, 3, len(owners)), np.float32)
    for number, span in spans:
        own = meshes[number].vertex_normals(hits["geomID"][span], hits["primID"][span])
        at_vertices[..., span] = own.transpose(1, 2, 0)
    first, second, third = at_vertices
    normals: Array = first + hits["u"] * (second - first) + hits["v"] * (third - first)
    for number, span in spans:
        normals[:, span] = to_camera[number, :, :3] @ normals[:, span]
    return normals


def _spans(owners: Array, count: int) -> Iterator[tuple[int, slice]]:
    """`owners` is sorted. Yield each number that it has, and where."""
    ends = pairwise(owners.searchsorted(np.arange(count + 1)).tolist())
    return ((number, slice(first, end)) for number, (first, end) in enumerate(ends) if first < end)


def dot(one: Array, other: Array) -> Array:
    products: Array = one[0] * other[0] + one[1] * other[1] + one[2] * other[2]
    return products


def unit(vectors: Array) -> Array:
    units: Array = vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1e-12)
    return units


def _vectors(data: bytes) -> Array:
    return np.frombuffer(data, np.float32).reshape(-1, 3).T
