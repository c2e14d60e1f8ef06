"""Read a sweep file: which values of which parameters to try. `plan.sweeps` expands it into groups."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .document import SCALAR, SCALARS, YamlNode, read_document, with_keys, with_values
from .params import read_scalar
from .units import parse_count, parse_positive, parse_seeds

Point = Mapping[str, YamlNode]  # One combination of values, by parameter.
_RANDOM_KEYS = {"count": SCALAR, "seed": SCALAR, "params": with_values({})}
SWEEP_KEYS = {
    "job": SCALAR,
    "seeds": SCALARS,
    **dict.fromkeys(("params", "grid", "zip"), with_values({})),
    "points": {"type": ["array", "object", "null"]},
    "random": with_keys(_RANDOM_KEYS),
    "exclude": {"type": ["array", "object", "null"]},
    "max_running": SCALAR,
}
_RANGES = ("uniform", "log_uniform", "int", "log_int")


class Axis(NamedTuple):
    """One dimension of a sweep, which is the product of its axes.

    `point(i)` gives the values at index i. `keys` maps the axis's parameters to their file and line.
    """

    keys: Mapping[str, str]
    size: int
    point: Callable[[int], Point]


class Sweep(NamedTuple):
    job: YamlNode | None = None
    seeds: tuple[int, ...] = ()
    axes: tuple[Axis, ...] = ()
    exclude: tuple[Point, ...] = ()
    max_running: int | None = None
    label: str = ""


def split_values(text: str) -> list[str]:
    r"""Split at each comma that is not in brackets, or written `\,`."""
    values, depth = [""], 0
    for token in re.findall(r"\\,|.", text, re.DOTALL):
        depth += (token in "[{(") - (token in "]})")
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += "," if token == "\\," else token
    return values


def grid_axis(key: str, values: Sequence[YamlNode], where: str) -> Axis:
    if not values:
        raise InputError(f"{where + ': ' if where else ''}{key} has no values. List some, or remove it.")
    return Axis({key: where}, len(values), lambda index: {key: values[index]})


def read_sweep(path: Path) -> Sweep:
    label = os.path.relpath(path)
    fields = read_document(path, label).fields(SWEEP_KEYS)
    axes = [grid_axis(key, [node], node.where) for key, node in _pairs(fields.get("params")).items()]
    axes += [grid_axis(key, node.items(), node.where) for key, node in _pairs(fields.get("grid")).items()]
    for key, read in (("zip", _read_zip), ("points", _read_points), ("random", _read_random)):
        if key in fields:
            axes.append(read(fields[key]))
    exclude = fields["exclude"].items() if "exclude" in fields else []
    for rule in exclude:
        if not rule.mapping():
            rule.fail("an empty exclusion would match every point. Name a parameter in it.")
    return Sweep(
        job=fields.get("job"),
        seeds=_read_seeds(fields["seeds"]) if "seeds" in fields else (),
        axes=tuple(axes),
        exclude=tuple(_pairs(rule) for rule in exclude),
        max_running=fields["max_running"].parse(parse_positive) if "max_running" in fields else None,
        label=label,
    )


def _pairs(node: YamlNode | None) -> dict[str, YamlNode]:
    """The mapping, with `resources: {mem: 8G}` flattened to `resources.mem: 8G`."""
    pairs: dict[str, YamlNode] = {}
    for key, value in (node.mapping() if node else {}).items():
        if key.rpartition(".")[2] == "resources":
            pairs |= {f"{key}.{name}": inner for name, inner in value.mapping().items()}
        else:
            pairs[key] = value
    return pairs


def _read_seeds(node: YamlNode) -> tuple[int, ...]:
    return YamlNode(",".join(item.text() for item in node.items()), node.where, node.name).parse(parse_seeds)


def _read_zip(node: YamlNode) -> Axis:
    lists = {key: value.items() for key, value in _pairs(node).items()}
    sizes = {key: len(values) for key, values in lists.items()}
    if len(set(sizes.values())) != 1 or 0 in sizes.values():
        counts = ", ".join(f"{key} has {size}" for key, size in sizes.items()) or "it has none"
        node.fail(f"zip needs lists of one length, but {counts}.")
    keys = {key: value.where for key, value in _pairs(node).items()}
    return Axis(
        keys, max(sizes.values()), lambda index: {key: values[index] for key, values in lists.items()}
    )


def _read_points(node: YamlNode) -> Axis:
    points = [_pairs(item) for item in node.items()]
    if not points:
        node.fail("points is empty. List some, like `- {lr: 1e-3, h: 4}`, or remove it.")
    return Axis(
        {key: value.where for point in points for key, value in point.items()},
        len(points),
        points.__getitem__,
    )


def _read_random(node: YamlNode) -> Axis:
    fields = node.fields(_RANDOM_KEYS)
    if "count" not in fields or not _pairs(fields.get("params")):
        node.fail("random needs `count` and `params`, like: params: {lr: {log_uniform: [1e-5, 1e-2]}}")
    seed = fields["seed"].parse(parse_count) if "seed" in fields else 0
    pairs = _pairs(fields["params"])
    draws = {key: _read_distribution(value) for key, value in pairs.items()}
    return Axis(
        {key: value.where for key, value in pairs.items()},
        fields["count"].parse(_parse_point_count),
        lambda index: {key: draw(_uniform(seed, key, index)) for key, draw in draws.items()},
    )


def _parse_point_count(text: str) -> int:
    """A large count passes here, so that the limit on a sweep's size is the one that refuses it."""
    return int(text) if re.fullmatch(r"[1-9][0-9]{0,99}", text) else parse_positive(text)


def _uniform(seed: int, key: str, index: int) -> float:
    """A uniform number in [0, 1).

    It comes from a hash, so it stays the same with another Python, a larger `count` or another parameter.
    """
    digest = hashlib.sha256(f"{seed} {key} {index}".encode()).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / 2**53


def _read_distribution(node: YamlNode) -> Callable[[float], YamlNode]:
    """Returns a function from a uniform number in [0, 1) to a value."""
    if isinstance(node.value, list) and node.value:
        choices = node.value
        return lambda uniform: choices[int(uniform * len(choices))]
    if not isinstance(node.value, dict) or len(node.mapping(_RANGES)) != 1:
        node.fail(f"{node.name} needs a list of choices, or one range like {{log_uniform: [1e-5, 1e-2]}}.")
    ((kind, bounds),) = node.mapping().items()
    numbers = [read_scalar(item.text()) for item in bounds.items()]
    limits = [
        n for n in numbers if type(n) in ((int,) if "int" in kind else (int, float)) and abs(float(n)) < 1e100
    ]
    if len(numbers) != 2 or len(limits) != 2 or float(limits[0]) >= float(limits[1]):
        wanted = "whole numbers" if "int" in kind else "numbers"
        bounds.fail(f"{kind} needs [low, high]: two {wanted}, the lower first.")
    low, high = map(float, limits)
    if kind.startswith("log") and low < 1e-100:
        bounds.fail(f"{kind} needs bounds above 0.")
    return lambda uniform: YamlNode(_draw(kind, low, high, uniform), node.where, node.name)


def _draw(kind: str, low: float, high: float, uniform: float) -> str:
    """A float is rounded to a thousandth of the range or finer, to be short and the same on any machine."""
    top = high + 1 if "int" in kind else high
    value = low * (top / low) ** uniform if kind.startswith("log") else low + (top - low) * uniform
    if "int" in kind:
        return str(int(min(high, math.floor(value))))
    scale = min(high - low, value) if kind.startswith("log") else high - low
    return repr(min(high, max(low, round(value, 3 - math.floor(math.log10(scale))))))
