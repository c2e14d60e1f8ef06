"""The colour that SAPIEN's `minimal` shaders give an untextured surface: Lambert's law, and GGX highlights.

Points and vectors are in the camera's frame, and have a column for each pixel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .raycast import dot, unit
from .tasks import Array

_TINY = 1e-6
_GAMMA = 2.2


@dataclass(frozen=True)
class Light:
    colour: tuple[float, ...]
    place: tuple[float, ...]
    """In the world: a point light's position and 1, or the direction towards a distant light and 0."""


@dataclass(frozen=True)
class Lighting:
    ambient: tuple[float, ...]
    lights: tuple[Light, ...]


def material_values(material: Any) -> list[float]:
    """Return the numbers that `shade` reads of a material. The last is its opacity."""
    *colour, opacity = material.base_color
    return [
        *colour,
        *material.emission[:3],
        material.specular,
        material.roughness,
        material.metallic,
        opacity,
    ]


def shade(points: Array, normals: Array, materials: Array, lighting: Lighting, extrinsic: Array) -> Array:
    """Return red, green and blue from 0 to 255. Each column of `materials` holds `material_values`."""
    albedo, emission, (specular, roughness, metallic, _) = np.split(materials, [3, 6])
    normals, to_eye = unit(normals), -unit(points)
    diffuse = albedo * ((1 - metallic) / np.pi)
    head_on = 0.08 * specular * (1 - metallic) + albedo * metallic
    width, masking = np.square(np.square(roughness)), np.square(roughness + 1) / 8
    masked_from_eye = _cosine(normals, to_eye) * (1 - masking) + masking
    total = emission + _column(lighting.ambient) * albedo
    for light in lighting.lights:
        to_light, radiance = extrinsic @ _column(light.place), _column(light.colour)
        if light.place[3]:
            to_light = to_light - points
            radiance = radiance / dot(to_light, to_light)
        to_light = unit(to_light)
        halfway, facing = unit(to_light + to_eye), _cosine(normals, to_light)
        slant = _cosine(to_eye, halfway)
        # Schlick's approximation, in the exponential form of Unreal Engine 4.
        fresnel = head_on + (1 - head_on) * np.exp2((-5.55473 * slant - 6.98316) * slant)
        spread = np.square(np.square(_cosine(normals, halfway)) * (width - 1) + 1)
        divisor = 4 * np.pi * spread * masked_from_eye * (facing * (1 - masking) + masking)
        total += radiance * facing * (diffuse + fresnel * (width / divisor.clip(_TINY, 4 * np.pi)))
    levels: Array = (total.clip(0, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8)
    return levels


def _column(values: tuple[float, ...]) -> Array:
    return np.array(values, np.float32)[:, None]


def _cosine(one: Array, other: Array) -> Array:
    return dot(one, other).clip(0, 1)
