"""Arithmetic on one quaternion, which rounds as ManiSkill's does for a batch, in float32.

Keep the order of the terms: another would round differently.
"""

from typing import TypeAlias

import numpy as np
import torch

from .tasks import Array

Quaternion: TypeAlias = tuple[np.float32, ...]

_ZERO, _ONE = np.float32(0), np.float32(1)


def from_angles(angles: Array) -> Quaternion:
    """Convert Euler angles about x, y and z, by way of their matrix. Only torch rounds as torch does."""
    tensor = torch.tensor(angles)
    (cx, cy, cz), (sx, sy, sz) = tensor.cos().tolist(), tensor.sin().tolist()
    rows = [
        [1, 0, 0, 0, cx, -sx, 0, sx, cx],
        [cy, 0, sy, 0, 1, 0, -sy, 0, cy],
        [cz, -sz, 0, sz, cz, 0, 0, 0, 1],
    ]
    about_x, about_y, about_z = torch.from_numpy(np.array(rows, np.float32).reshape(3, 1, 3, 3))
    xx, xy, xz, yx, yy, yz, zx, zy, zz = (about_x @ about_y @ about_z).numpy().ravel()
    squares = [_ONE + xx + yy + zz, _ONE + xx - yy - zz, _ONE - xx + yy - zz, _ONE - xx - yy + zz]
    sizes = torch.from_numpy(np.maximum(squares, _ZERO)).sqrt().numpy()
    largest = int(sizes.argmax())
    size = sizes[largest]
    multiples = [
        (size * size, zy - yz, xz - zx, yx - xy),
        (zy - yz, size * size, yx + xy, xz + zx),
        (xz - zx, yx + xy, size * size, yz + zy),
        (yx - xy, zx + xz, zy + yz, size * size),
    ]
    return standard(tuple(part / (size + size) for part in multiples[largest]))


def standard(turn: Quaternion) -> Quaternion:
    """Of the two quaternions for one turn, return that with a positive real part."""
    return tuple(-part for part in turn) if turn[0] < 0 else turn


def product(left: Quaternion, right: Quaternion) -> Quaternion:
    (a, b, c, d), (w, x, y, z) = left, right
    return (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )


def conjugate(turn: Quaternion) -> Quaternion:
    return turn[0], -turn[1], -turn[2], -turn[3]


def rotate(turn: Quaternion, point: Array) -> Array:
    return np.array(product(product(turn, (_ZERO, *point)), conjugate(turn))[1:])
