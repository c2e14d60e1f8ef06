"""A job's `hydra:` section: the overrides that `{{ hydra }}` stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .document import Node
from .expressions import Expression, read_expression
from .params import Value, read_value


@dataclass(frozen=True)
class Override:
    """It applies where all its `conditions` hold. A value that was quoted in YAML stays text for Hydra."""

    key: str
    items: tuple[tuple[Value, bool], ...]
    is_list: bool
    conditions: tuple[Expression, ...]


def read_overrides(
    node: Node, prefix: str = "", conditions: tuple[Expression, ...] = ()
) -> Iterator[Override]:
    """Nested keys are dotted, and a key `if CONDITION` opens a group."""
    for key, child in node.mapping().items():
        if key.startswith("if "):
            condition = read_expression(replace(child, value=key[3:]))
            yield from read_overrides(child, prefix, (*conditions, condition))
            continue
        match = re.fullmatch(r"(\+{0,2})([A-Za-z_][\w./@-]*)", key, re.ASCII)
        if not match:
            child.fail(f'"{key}" is no override. Write one like actor.optim.lr, +new.key or `if CONDITION`.')
        name = (match[1] + prefix.lstrip("+") if match[1] else prefix) + match[2]
        if isinstance(child.value, dict):
            yield from read_overrides(child, f"{name}.", conditions)
            continue
        items = [replace(child, value="null")] if child.value is None else child.items()
        values = tuple((read_value(item, strict=True), item.quoted) for item in items)
        yield Override(name, values, isinstance(child.value, list), conditions)
