"""Clusters: their GPUs, partitions and limits, and what these mean for a job's resources.

A site comes from `sites.yaml`, from the user's own site file, or from `sinfo`. To add a known site, add an
entry to `sites.yaml`, and a row to `GPU_SHARES` in tests/config/test_sites.py.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import suggest
from .directives import read_directives
from .document import SCALAR, SCALARS, Node, any_of, read_document, read_packaged, with_keys, with_values
from .text import Text, expand, parse_path
from .units import parse_megabytes, parse_positive, parse_seconds, parse_switch, parse_word


@dataclass(frozen=True)
class GpuType:
    """A kind of GPU or MIG slice. `cpus` and `mem` are the share of a node that goes with one."""

    name: str
    vram: int | None = None
    cpus: int | None = None
    mem: int | None = None
    per_node: int | None = None


def is_mig_slice(name: str | None) -> bool:
    return bool(name and re.search(r"(?<![a-z0-9])[1-7]g\.[0-9]+gb", name.lower()))


def gpu_type_from_name(name: str) -> GpuType:
    """A GPU with the memory that its name states, as in `1g.10gb`."""
    sizes = re.findall(r"(?<![a-z0-9])([0-9]{1,4})gb", name.lower())
    return GpuType(name, int(sizes[-1]) << 10 if sizes else None)


@dataclass(frozen=True)
class Partition:
    """A partition's limits for one job. `cpus` and `mem` are per node."""

    name: str
    max_time: int | None = None
    nodes: int | None = None
    cpus: int | None = None
    mem: int | None = None
    default: bool = False


@dataclass(frozen=True)
class Site:
    """docs/sites.md explains the fields. Memory is in megabytes, and time in seconds."""

    name: str
    gpus: tuple[GpuType, ...] = ()
    partitions: tuple[Partition, ...] = ()
    max_array: int | None = None
    max_jobs: int | None = None
    max_time: int | None = None
    purge_days: int | None = None
    internet: bool = True
    writable: Text | None = None
    gpu_option: str = "gpus"
    sbatch: tuple[tuple[str, str | bool], ...] = ()
    file: Path | None = None

    @property
    def is_local(self) -> bool:
        return self.name == "local"


_GPU_OPTIONS = ("gpus", "gpus-per-node", "gres")


def _parse_gpu_option(text: str) -> str:
    if text not in _GPU_OPTIONS:
        raise ValueError(f'"{text}" is none of gpus, gpus-per-node and gres.')
    return text


# The keys of a site file, each with its parser. A key sets the dataclass field of the same name.
Parsers = Mapping[str, Callable[[str], Any]]
_GPU_PARSERS: Parsers = {
    "vram": parse_megabytes,
    "cpus": parse_positive,
    "mem": parse_megabytes,
    "per_node": parse_positive,
}
_PARTITION_PARSERS: Parsers = {
    "max_time": parse_seconds,
    "nodes": parse_positive,
    "cpus": parse_positive,
    "mem": parse_megabytes,
    "default": parse_switch,
}
_SITE_PARSERS: Parsers = {
    "max_array": parse_positive,
    "max_jobs": parse_positive,
    "max_time": parse_seconds,
    "purge_days": parse_positive,
    "internet": parse_switch,
    "writable": parse_path,
    "gpu_option": _parse_gpu_option,
}
SITE_KEYS = {
    "gpus": any_of(SCALARS, with_values(with_keys(dict.fromkeys(_GPU_PARSERS, SCALAR)))),
    "partitions": any_of(SCALARS, with_values(with_keys(dict.fromkeys(_PARTITION_PARSERS, SCALAR)))),
    "sbatch": with_values(SCALAR),
    **dict.fromkeys(_SITE_PARSERS, SCALAR),
    "gpu_option": {"enum": list(_GPU_OPTIONS)},
}


def _parse_fields(fields: Mapping[str, Node], parsers: Parsers) -> dict[str, Any]:
    return {key: node.parse(parsers[key]) for key, node in fields.items()}


def _read_entries(node: Node | None, parsers: Parsers) -> dict[str, dict[str, Any]]:
    """Read `gpus` or `partitions`: a list of names, or a mapping from each name to its fields."""
    if node is None:
        return {}
    if not isinstance(node.value, dict):
        return {item.parse(parse_word): {} for item in node.items()}
    return {
        replace(entry, value=name).parse(parse_word): _parse_fields(entry.fields(parsers), parsers)
        for name, entry in node.value.items()
    }


def read_site(name: str, node: Node) -> Site:
    fields = node.fields(SITE_KEYS)
    gpus = _read_entries(fields.pop("gpus", None), _GPU_PARSERS)
    partitions = _read_entries(fields.pop("partitions", None), _PARTITION_PARSERS)
    sbatch = read_directives(fields.pop("sbatch")) if "sbatch" in fields else {}
    return Site(
        name,
        tuple(replace(gpu_type_from_name(gpu), **facts) for gpu, facts in gpus.items()),
        tuple(Partition(partition, **facts) for partition, facts in partitions.items()),
        sbatch=tuple(sbatch.items()),
        **_parse_fields(fields, _SITE_PARSERS),
    )


def known_sites() -> dict[str, Node]:
    return read_packaged("sites.yaml", "sites.yaml").mapping()


def find_site(choice: Node, folder: Path) -> Site:
    """The site that `site:` or `--site` names. A site file's path is relative to `folder`."""
    name = choice.text()
    if name == "auto" and not shutil.which("sbatch"):
        name = "local"
    if name in ("local", "slurm"):
        return Site(name)
    if name.endswith((".yaml", ".yml")):
        path = folder / choice.parse(lambda text: expand(parse_path(text)))
        return replace(read_site(path.name, read_document(path, name)), file=path)
    if name == "auto" and not os.environ.get("CC_CLUSTER"):
        return Site("slurm")
    known = known_sites()
    if name == "auto":
        name = os.environ["CC_CLUSTER"]
        return read_site(name, known[name]) if name in known else Site("slurm")
    if name not in known:
        choice.fail(f'unknown site "{name}". {suggest(name, ["auto", "local", "slurm", *known])}')
    return read_site(name, known[name])
