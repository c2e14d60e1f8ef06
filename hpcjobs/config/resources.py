"""What a job asks of the cluster."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .document import Node
from .units import format_megabytes, parse_count, parse_megabytes, parse_seconds, parse_word


@dataclass(frozen=True)
class Gpu:
    name: str | None
    count: int
    where: str = field(default="", compare=False)


@dataclass(frozen=True)
class Resources:
    """`given` holds what the command line or a sweep changed, which `retry` keeps."""

    gpu: Gpu | None = None
    cpus: int = 1
    mem: int = 4096
    max_mem: int | None = None
    time: int = 3600
    partition: str | None = None
    nodes: int = 1
    given: tuple[tuple[str, str], ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        """As a rule names them. Cores and GPUs are for each node."""
        gpus = self.gpu.count if self.gpu else 0
        return {"resources.nodes": self.nodes, "resources.cpus": self.cpus, "resources.gpus": gpus}

    @property
    def ceiling(self) -> int:
        return self.max_mem or 4 * self.mem

    @property
    def grace(self) -> int:
        """Seconds between the warning and the time limit."""
        return max(15, min(120, self.time // 4))


def parse_gpu(text: str) -> Gpu | None:
    if text.lower() in ("none", "0", "false"):
        return None
    if text.isdecimal():
        return Gpu(None, parse_count(text, 1))
    match = re.fullmatch(r"([\w.+-]+)(?::([1-9][0-9]{0,3}))?", text, re.ASCII)
    if not match:
        raise ValueError(
            f'"{text}" is not a GPU. Write a slice, a model or a number: 1g.10gb, h100, h100:2 or 1.'
        )
    return Gpu(match[1], int(match[2] or 1))


_PARSERS: dict[str, Callable[[str], Any]] = {
    "gpu": parse_gpu,
    "cpus": lambda text: parse_count(text, 1),
    "nodes": lambda text: parse_count(text, 1),
    "mem": parse_megabytes,
    "max_mem": parse_megabytes,
    "time": parse_seconds,
    "partition": parse_word,
}


def read_resources(node: Node, base: Resources) -> Resources:
    fields = node.settings(_PARSERS)
    changes = {key: value.parse(_PARSERS[key]) for key, value in fields.items()}
    if changes.get("gpu"):
        changes["gpu"] = replace(changes["gpu"], where=fields["gpu"].where)
    resources = replace(base, **changes)
    if "max_mem" in fields and resources.ceiling < resources.mem:
        fields["max_mem"].fail(f"max_mem is below mem ({format_megabytes(resources.mem)}). Raise it.")
    return resources


def override_resources(base: Resources, options: Mapping[str, Node]) -> Resources:
    given = dict(base.given) | {key: node.text() for key, node in options.items()}
    resources = read_resources(Node(dict(options), "", "resources"), base)
    return replace(resources, given=tuple(sorted(given.items())))


def option_nodes(options: Mapping[str, str]) -> dict[str, Node]:
    return {key: Node(text, "the command line", f"--{key}") for key, text in options.items()}
