"""What a job asks of the cluster."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .directives import read_directives, rivals
from .document import Node
from .units import format_megabytes, parse_count, parse_megabytes, parse_seconds, parse_word


@dataclass(frozen=True)
class Gpu:
    """`vram` is the least memory that will do, in megabytes."""

    name: str | None
    count: int
    where: str = field(default="", compare=False)
    vram: int | None = None


@dataclass(frozen=True)
class Resources:
    """Cores, memory and GPUs are for each node.

    `given` holds what the command line or a sweep changed, which `retry` keeps. `unstated` are left to
    the GPU's share. `sbatch` holds further options, by their long names.
    """

    gpu: Gpu | None = None
    cpus: int = 1
    mem: int = 4096
    max_mem: int | None = None
    time: int = 3600
    partition: str | None = None
    nodes: int = 1
    sbatch: tuple[tuple[str, str | bool], ...] = ()
    given: tuple[tuple[str, str], ...] = ()
    unstated: frozenset[str] = field(default=frozenset({"cpus", "mem"}), compare=False)

    @property
    def counts(self) -> dict[str, int]:
        """As a rule names them."""
        return {"resources.nodes": self.nodes, "resources.cpus": self.cpus, "resources.gpus": self.gpus}

    @property
    def ceiling(self) -> int:
        return self.max_mem or 4 * self.mem

    @property
    def grace(self) -> int:
        """Seconds between the warning and the time limit."""
        return max(15, min(120, self.time // 4))

    def asks(self, option: str) -> bool:
        """Whether our own value for this option of sbatch stands."""
        return not any(option in rivals(name, value) for name, value in self.sbatch)

    @property
    def gpus(self) -> int:
        """On each node, however they are asked for."""
        for name, value in (entry for entry in self.sbatch if entry[1] and "gpus" in rivals(*entry)):
            items = [item for item in str(value).split(",") if name != "gres" or re.match(r"gpu\b", item)]
            count = sum(int(last) if (last := item.rpartition(":")[2]).isdecimal() else 1 for item in items)
            return -(-count // self.nodes) if name == "gpus" else count
        return self.gpu.count if self.gpu and self.asks("gpus") else 0

    @property
    def wants_gpu(self) -> bool:
        return self.gpus > 0


@dataclass(frozen=True)
class Pack:
    """So many runs share an allocation, and so many of them run at once."""

    size: int = 1
    at_once: int = 1

    def holding(self, runs: int) -> Pack:
        return Pack(min(self.size, runs), min(self.at_once, runs))

    def allocation(self, each: Resources, longest: int | None) -> Resources:
        """They share the GPU. What the site's longest job cannot hold goes on after a requeue."""
        time = each.time * -(-self.size // self.at_once)
        time = min(time, max(each.time, longest or time))
        return replace(each, cpus=each.cpus * self.at_once, mem=each.mem * self.at_once, time=time)


def read_pack(node: Node) -> Pack:
    fields = node.settings(("size", "at_once")) if isinstance(node.value, dict) else {"size": node}
    pack = Pack(**{key: value.parse(_positive) for key, value in fields.items()})
    if pack.at_once > pack.size:
        node.fail(f"at_once is {pack.at_once}, but the pack's size is {pack.size}. Raise `size`.")
    return pack


def parse_gpu(text: str) -> Gpu | None:
    if text.lower() in ("none", "0", "false"):
        return None
    if text.isdecimal():
        return Gpu(None, parse_count(text, 1))
    if match := re.fullmatch(r"vram=(.*)", text):
        return Gpu(None, 1, vram=parse_megabytes(match[1]))
    match = re.fullmatch(r"([\w.+-]+)(?::([1-9][0-9]{0,3}))?", text, re.ASCII)
    if not match:
        raise ValueError(
            f'"{text}" is not a GPU. Write a slice, a model or a number: 1g.10gb, h100, h100:2 or 1.'
        )
    return Gpu(match[1], int(match[2] or 1))


def _read_gpu(node: Node) -> Gpu | None:
    if not isinstance(node.value, dict):
        gpu = node.parse(parse_gpu)
        return gpu and replace(gpu, where=node.where)
    fields = node.settings(("vram", "count"))
    if "vram" not in fields:
        node.fail("gpu needs `vram`, like {vram: 16G}, or a name.")
    count = fields["count"].parse(_positive) if "count" in fields else 1
    return Gpu(None, count, node.where, fields["vram"].parse(parse_megabytes))


def _positive(text: str) -> int:
    return parse_count(text, 1)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "cpus": _positive,
    "nodes": _positive,
    "mem": parse_megabytes,
    "max_mem": parse_megabytes,
    "time": parse_seconds,
    "partition": parse_word,
}
_OPTIONS = {"gpu": "gpus", "cpus": "cpus-per-task"}
_ALIASES = {"cpus-per-task": "cpus", "gpus": "gpu", "gpus-per-node": "gpu", "max-mem": "max_mem"}
# Any other option goes under `sbatch`, so that a slip in a key is still caught.
_COMMON = (
    *("account", "qos", "constraint", "exclude", "nodelist", "reservation", "exclusive", "gres", "tmp"),
    *("mail-type", "mail-user", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu", "ntasks", "ntasks-per-node"),
)
KEYS = ("gpu", *_PARSERS, "sbatch", *_ALIASES, *_COMMON)


def _own_names(node: Node) -> dict[str, Node]:
    """sbatch's names for what we name otherwise, with - or _."""
    fields: dict[str, Node] = {}
    for key, value in node.mapping().items():
        name = key.removeprefix("--").replace("_", "-")
        name = _ALIASES.get(name, name) if name in KEYS else key
        if name == "gres" and (match := re.fullmatch(r"gpu(?::([^,]+))?", str(value.value))):
            name, value = "gpu", replace(value, value=match[1] or "1")
        if name in fields:
            value.fail(f'"{key}" and "{fields[name].name}" ask for the same thing. Keep one.')
        fields[name] = value
    return replace(node, value=fields).settings(KEYS)


def _as_our_own(sbatch: dict[str, str | bool], fields: Mapping[str, Node], node: Node) -> dict[str, Node]:
    """Takes from `sbatch` what a key of ours can hold, so that limits and the supervisor know of it."""
    taken = {}
    for key in ("cpus", "nodes", "mem", "time", "partition"):
        option = _OPTIONS.get(key, key)
        with contextlib.suppress(ValueError):
            if key not in fields and isinstance(text := sbatch.get(option), str):
                _PARSERS[key](text)
                taken[key] = replace(node, value=str(sbatch.pop(option)), name=option)
    return taken


def read_resources(node: Node, base: Resources) -> Resources:
    fields = _own_names(node)
    raw = {key: fields.pop(key) for key in _COMMON if key in fields}
    sbatch = read_directives(replace(node, value=raw | fields.pop("sbatch", Node(None, "")).mapping()))
    fields |= _as_our_own(sbatch, fields, node)
    replaced = {rival for name, value in sbatch.items() for rival in rivals(name, value)}
    changes: dict[str, Any] = {}
    unstated = set(base.unstated)
    for key, value in fields.items():
        option = _OPTIONS.get(key, key)
        for other in (name for name in sbatch if sbatch[name] and option in rivals(name, sbatch[name])):
            value.fail(f"{key} and {other} ask for the same thing. Keep one.")
        replaced.add(option)
        if key in ("cpus", "mem") and value.value == "auto":
            changes[key] = getattr(Resources, key)
            unstated.add(key)
        elif key in ("cpus", "mem", "time", "partition") and value.value == "none":
            sbatch[option] = False
        else:
            changes[key] = _read_gpu(value) if key == "gpu" else value.parse(_PARSERS[key])
            unstated.discard(key)
    kept = {name: value for name, value in base.sbatch if replaced.isdisjoint(rivals(name, value))}
    resources = replace(base, sbatch=tuple((kept | sbatch).items()), unstated=frozenset(unstated), **changes)
    if "max_mem" in fields and resources.ceiling < resources.mem:
        fields["max_mem"].fail(f"max_mem is below mem ({format_megabytes(resources.mem)}). Raise it.")
    return resources


def override_resources(base: Resources, options: Mapping[str, Node]) -> Resources:
    resources = read_resources(Node(dict(options), "", "resources"), base)
    for node in (node for node in options.values() if isinstance(node.value, dict)):
        node.fail("here a resource is one value, like `gpu: vram=16G` or `qos: high`. Put others in the job.")
    given = dict(base.given) | {key: node.text() for key, node in options.items()}
    return replace(resources, given=tuple(sorted(given.items())))


def option_nodes(options: Mapping[str, str]) -> dict[str, Node]:
    return {key: Node(text, "the command line", f"--{key}") for key, text in options.items()}
