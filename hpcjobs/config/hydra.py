"""A job's `hydra:` section: the overrides that `{{ hydra }}` stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .document import Node
from .expressions import Expression, read_expression
from .params import Value, read_value


@dataclass(frozen=True)
class HydraOverride:
    """One entry of the `hydra` section, which applies if all its `conditions` hold.

    `items` pairs each value with whether it was quoted in YAML. A quoted value stays text for Hydra.
    """

    key: str
    items: tuple[tuple[Value, bool], ...]
    is_list: bool
    conditions: tuple[Expression, ...]


def read_hydra(
    node: Node, prefix: str = "", conditions: tuple[Expression, ...] = ()
) -> Iterator[HydraOverride]:
    """Nested keys are joined with dots. The entries under a key `if CONDITION` get that condition."""
    for key, child in node.mapping().items():
        if key.startswith("if "):
            condition = read_expression(replace(child, value=key[3:]))
            yield from read_hydra(child, prefix, (*conditions, condition))
            continue
        match = re.fullmatch(r"(\+{0,2})([A-Za-z_][\w./@-]*)", key, re.ASCII)
        if not match:
            child.fail(f'"{key}" is no override. Write one like actor.optim.lr, +new.key or `if CONDITION`.')
        pluses, last = match.groups()
        name = pluses + prefix.lstrip("+") + last if pluses else prefix + last
        if isinstance(child.value, dict):
            yield from read_hydra(child, f"{name}.", conditions)
            continue
        items = [replace(child, value="null")] if child.value is None else child.items()
        values = tuple((read_value(item, strict=True), item.quoted) for item in items)
        yield HydraOverride(name, values, isinstance(child.value, list), conditions)
