"""What differs from one cluster to the next."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import suggest
from .directives import read_directives
from .document import Node, read_document
from .text import Text, expand, parse_path
from .units import parse_count, parse_megabytes, parse_seconds, parse_switch, parse_word


@dataclass(frozen=True)
class Device:
    """A kind of GPU or slice. `cpus` and `mem` are the share of a node that goes with one."""

    name: str
    vram: int | None = None
    cpus: int | None = None
    mem: int | None = None
    per_node: int | None = None


def is_slice(name: str | None) -> bool:
    return bool(name and re.search(r"(?<![a-z0-9])[1-7]g\.[0-9]+gb", name.lower()))


def named_device(name: str) -> Device:
    sizes = re.findall(r"(?<![a-z0-9])([0-9]{1,4})gb", name.lower())
    return Device(name, int(sizes[-1]) << 10 if sizes else None)


@dataclass(frozen=True)
class Partition:
    """The most that one job can have: of cores and memory, on each node."""

    name: str
    max_time: int | None = None
    nodes: int | None = None
    cpus: int | None = None
    mem: int | None = None
    default: bool = False


@dataclass(frozen=True)
class Site:
    name: str
    gpus: tuple[Device, ...] = ()
    partitions: tuple[Partition, ...] = ()
    max_array: int | None = None
    max_jobs: int | None = None
    max_time: int | None = None
    purge_days: int | None = None
    internet: bool = True
    writable: Text | None = None
    gpu_option: str = "gpus"
    sbatch: tuple[tuple[str, str | bool], ...] = ()

    @property
    def is_local(self) -> bool:
        return self.name == "local"


def _gpu_option(text: str) -> str:
    if text not in ("gpus", "gpus-per-node", "gres"):
        raise ValueError(f'"{text}" is none of gpus, gpus-per-node and gres.')
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("vram", "mem"), parse_megabytes),
    **dict.fromkeys(("internet", "default"), parse_switch),
    "max_time": parse_seconds,
    "writable": parse_path,
    "gpu_option": _gpu_option,
}
_SCALARS = ("max_array", "max_jobs", "max_time", "purge_days", "internet", "writable", "gpu_option")


def _parsed(fields: dict[str, Node]) -> dict[str, Any]:
    return {key: n.parse(_PARSERS.get(key, lambda text: parse_count(text, 1))) for key, n in fields.items()}


def _entries(node: Node | None, keys: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """A list of names, or each name with its facts."""
    if node is None or not isinstance(node.value, dict):
        return {item.parse(parse_word): {} for item in (node.items() if node else ())}
    return {
        replace(facts, value=name).parse(parse_word): _parsed(facts.settings(keys))
        for name, facts in node.value.items()
    }


def read_site(name: str, node: Node) -> Site:
    fields = node.settings(("gpus", "partitions", "sbatch", *_SCALARS))
    gpus = _entries(fields.pop("gpus", None), ("vram", "cpus", "mem", "per_node"))
    partitions = _entries(fields.pop("partitions", None), ("max_time", "nodes", "cpus", "mem", "default"))
    sbatch = read_directives(fields.pop("sbatch")) if "sbatch" in fields else {}
    return Site(
        name,
        tuple(replace(named_device(gpu), **facts) for gpu, facts in gpus.items()),
        tuple(Partition(partition, **facts) for partition, facts in partitions.items()),
        sbatch=tuple(sbatch.items()),
        **_parsed(fields),
    )


def find_site(choice: Node, folder: Path) -> Site:
    name = choice.text()
    if name == "auto" and not shutil.which("sbatch"):
        name = "local"
    if name in ("local", "slurm"):
        return Site(name)
    if name.endswith((".yaml", ".yml")):
        path = folder / choice.parse(lambda text: expand(parse_path(text)))
        return read_site(path.name, read_document(path, name))
    if name == "auto" and not os.environ.get("CC_CLUSTER"):
        return Site("slurm")
    known = read_document(Path(__file__).with_name("sites.yaml"), "sites.yaml").mapping()
    if name == "auto":
        name = os.environ["CC_CLUSTER"]
        return read_site(name, known[name]) if name in known else Site("slurm")
    if name not in known:
        choice.fail(f'unknown site "{name}". {suggest(name, ["auto", "local", "slurm", *known])}')
    return read_site(name, known[name])
