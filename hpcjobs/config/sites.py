"""Clusters: their GPUs, partitions and limits, and what these mean for a job's resources.

A site comes from `sites.yaml`, from the user's own site file, or from `sinfo`. To add a known site, add an
entry to `sites.yaml`, and name it in docs/sites.md.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import InputError, suggest
from .document import SCALAR, SCALARS, YamlNode, any_of, read_document, read_packaged, with_keys, with_values
from .resources import Gpu, Resources, conflicting_options, merge_directives, read_directives
from .text import Text, expand, parse_path
from .units import (
    format_megabytes,
    format_seconds,
    parse_megabytes,
    parse_positive,
    parse_seconds,
    parse_switch,
    parse_word,
)

if TYPE_CHECKING:
    from ..slurm import NodeKind


class GpuType(NamedTuple):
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


class Partition(NamedTuple):
    """A partition's limits for one job. `cpus` and `mem` are per node."""

    name: str
    max_time: int | None = None
    nodes: int | None = None
    cpus: int | None = None
    mem: int | None = None
    default: bool = False


class WholeNode(NamedTuple):
    """The node that a job with no GPU gets to itself, however little it asks for."""

    cpus: int
    mem: int | None = None


class Site(NamedTuple):
    """docs/sites.md explains the fields. Memory is in megabytes, and time in seconds."""

    name: str
    gpus: tuple[GpuType, ...] = ()
    partitions: tuple[Partition, ...] = ()
    max_array: int | None = None
    max_jobs: int | None = None
    min_time: int | None = None
    max_time: int | None = None
    purge_days: int | None = None
    internet: bool = True
    writable: Text | None = None
    gpu_option: str = "gpus"
    gpu_counts: tuple[int, ...] = ()
    cuda: int | None = None
    whole_nodes: WholeNode | None = None
    fixed_mem: bool = False
    login_nodes: tuple[tuple[str, str], ...] = ()  # "cpu" or "gpu", and a pattern of host names.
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


def _parse_cuda(text: str) -> int:
    """The major version, since a driver runs programs built for any CUDA of that version."""
    if not (match := re.fullmatch(r"([1-9][0-9])(\.[0-9]+)*", text)):
        raise ValueError(f'"{text}" is not a CUDA version. Write the one that nvidia-smi shows, like 12.4.')
    return int(match[1])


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
_NODE_PARSERS: Parsers = {"cpus": parse_positive, "mem": parse_megabytes}
_LOGIN_KEYS = {"cpu": SCALAR, "gpu": SCALAR}
_SITE_PARSERS: Parsers = {
    "max_array": parse_positive,
    "max_jobs": parse_positive,
    "min_time": parse_seconds,
    "max_time": parse_seconds,
    "purge_days": parse_positive,
    "internet": parse_switch,
    "writable": parse_path,
    "gpu_option": _parse_gpu_option,
    "cuda": _parse_cuda,
    "fixed_mem": parse_switch,
}
SITE_KEYS = {
    "gpus": any_of(SCALARS, with_values(with_keys(dict.fromkeys(_GPU_PARSERS, SCALAR)))),
    "partitions": any_of(SCALARS, with_values(with_keys(dict.fromkeys(_PARTITION_PARSERS, SCALAR)))),
    "sbatch": with_values(SCALAR),
    "gpu_counts": SCALARS,
    "whole_nodes": with_keys(dict.fromkeys(_NODE_PARSERS, SCALAR)),
    "login_nodes": with_keys(_LOGIN_KEYS),
    **dict.fromkeys(_SITE_PARSERS, SCALAR),
    "gpu_option": {"enum": list(_GPU_OPTIONS)},
}


def _parse_fields(fields: Mapping[str, YamlNode], parsers: Parsers) -> dict[str, Any]:
    return {key: node.parse(parsers[key]) for key, node in fields.items()}


def _read_entries(node: YamlNode | None, parsers: Parsers) -> dict[str, dict[str, Any]]:
    """Read `gpus` or `partitions`: a list of names, or a mapping from each name to its fields."""
    if node is None:
        return {}
    if not isinstance(node.value, dict):
        return {item.parse(parse_word): {} for item in node.items()}
    return {
        entry._replace(value=name).parse(parse_word): _parse_fields(entry.fields(parsers), parsers)
        for name, entry in node.value.items()
    }


def _read_whole_node(node: YamlNode) -> WholeNode:
    if not isinstance(node.value, dict) or "cpus" not in node.fields(_NODE_PARSERS):
        node.fail("whole_nodes takes the size of a node, like {cpus: 192, mem: 745G}.")
    return WholeNode(**_parse_fields(node.fields(_NODE_PARSERS), _NODE_PARSERS))


def _read_login_nodes(node: YamlNode) -> tuple[tuple[str, str], ...]:
    if not isinstance(node.value, dict) or len(node.fields(_LOGIN_KEYS)) < len(_LOGIN_KEYS):
        node.fail("login_nodes takes the host names of both kinds, like {cpu: login*, gpu: gpu-login*}.")
    return tuple((kind, names.text()) for kind, names in node.fields(_LOGIN_KEYS).items())


def read_site(name: str, node: YamlNode) -> Site:
    fields = node.fields(SITE_KEYS)
    gpus = _read_entries(fields.pop("gpus", None), _GPU_PARSERS)
    partitions = _read_entries(fields.pop("partitions", None), _PARTITION_PARSERS)
    sbatch = read_directives(fields.pop("sbatch")) if "sbatch" in fields else {}
    counts = fields.pop("gpu_counts").items() if "gpu_counts" in fields else []
    whole_nodes = _read_whole_node(fields.pop("whole_nodes")) if "whole_nodes" in fields else None
    login_nodes = _read_login_nodes(fields.pop("login_nodes")) if "login_nodes" in fields else ()
    return Site(
        name,
        tuple(gpu_type_from_name(gpu)._replace(**facts) for gpu, facts in gpus.items()),
        tuple(Partition(partition, **facts) for partition, facts in partitions.items()),
        sbatch=tuple(sbatch.items()),
        gpu_counts=tuple(sorted({count.parse(parse_positive) for count in counts})),
        whole_nodes=whole_nodes,
        login_nodes=login_nodes,
        **_parse_fields(fields, _SITE_PARSERS),
    )


def known_sites() -> dict[str, YamlNode]:
    return read_packaged("sites.yaml", "sites.yaml").mapping()


def find_site(choice: YamlNode, folder: Path) -> Site:
    """The site that `site:` or `--site` names. A site file's path is relative to `folder`."""
    name = choice.text()
    if name == "auto" and not shutil.which("sbatch"):
        name = "local"
    if name in ("local", "slurm"):
        return Site(name)
    if name.endswith((".yaml", ".yml")):
        path = folder / choice.parse(lambda text: expand(parse_path(text)))
        return read_site(path.name, read_document(path, name))._replace(file=path)
    if name == "auto" and not os.environ.get("CC_CLUSTER"):
        return Site("slurm")
    known = known_sites()
    if name == "auto":
        name = os.environ["CC_CLUSTER"]
        return read_site(name, known[name]) if name in known else Site("slurm")
    if name not in known:
        choice.fail(f'unknown site "{name}". {suggest(name, ["auto", "local", "slurm", *known])}')
    return read_site(name, known[name])


def discover_site(name: str = "slurm") -> Site:
    """Describe this cluster from one call of `sinfo`. Raises slurm.Unreachable."""
    from ..slurm import node_kinds

    return site_from_nodes(name, node_kinds())


def site_from_nodes(name: str, kinds: Sequence[NodeKind]) -> Site:
    partitions = dict.fromkeys(kind.partition for kind in kinds)
    gpus = sorted({gpu for kind in kinds for gpu in kind.gpus if gpu})
    return Site(
        name,
        tuple(_discovered_gpu(gpu, [kind for kind in kinds if gpu in kind.gpus]) for gpu in gpus),
        tuple(
            _discovered_partition([kind for kind in kinds if kind.partition == each]) for each in partitions
        ),
    )


def _discovered_partition(kinds: Sequence[NodeKind]) -> Partition:
    max_time = None
    with contextlib.suppress(ValueError):  # "infinite"
        max_time = parse_seconds(kinds[0].time_limit)
    cpus, mem = max(kind.cpus for kind in kinds), max(kind.mem for kind in kinds)
    # Slurm reports 1 MB for a node whose memory is not configured.
    return Partition(
        kinds[0].partition,
        max_time,
        sum(kind.nodes for kind in kinds),
        cpus,
        mem if mem > 1 else None,
        kinds[0].is_default,
    )


def _sevenths(name: str) -> int:
    """How much of a GPU this is. MIG divides one into seven parts."""
    return int(re.findall(r"([1-7])g\.", name.lower())[-1]) if is_mig_slice(name) else 7


def _discovered_gpu(name: str, kinds: Sequence[NodeKind]) -> GpuType:
    """The GPU gets the smallest share that it has on any kind of node, so that a job fits on all of them."""
    shares = [
        (kind, _sevenths(name) / sum(_sevenths(gpu) * count for gpu, count in kind.gpus.items()))
        for kind in kinds
    ]
    # Leave 5% unused, since a site may keep some of a node's memory for the system.
    gigabytes = min(int(kind.mem * share * 0.95) >> 10 for kind, share in shares)
    return gpu_type_from_name(name)._replace(
        cpus=max(1, min(int(kind.cpus * share) for kind, share in shares)),
        mem=gigabytes << 10 or None,
        per_node=max(kind.gpus[name] for kind in kinds),
    )


def find_gpu_type(gpu: Gpu, site: Site, nodes: int) -> GpuType | None:
    """The site's GPU that the request means. Raises ValueError if the site has no such GPU.

    Returns None if any GPU will do, or if the site lists none.
    """
    if gpu.vram:
        return _smallest_gpu(gpu.vram, gpu.count * nodes, site)
    if gpu.name is None or not site.gpus:
        return None
    wanted = gpu.name.lower()
    matches = [d for d in site.gpus if d.name.lower() == wanted] or [
        d for d in site.gpus if d.name.lower().endswith("_" + wanted)
    ]
    if len(matches) > 1:
        raise ValueError(f'the GPU "{gpu.name}" could be {_gpu_names(matches, " or ")}. Write one in full.')
    if not matches:
        raise ValueError(f'the site {site.name} has no GPU "{gpu.name}". It has: {_gpu_names(site.gpus)}.')
    return matches[0]


def _gpu_names(devices: Sequence[GpuType], joiner: str = ", ") -> str:
    return joiner.join(device.name for device in devices)


def _smallest_gpu(vram: int, count: int, site: Site) -> GpuType:
    """The smallest GPU with this much memory. A job can use only one MIG slice."""
    sized = [d for d in site.gpus if d.vram and (count == 1 or not is_mig_slice(d.name))]
    fitting = [d for d in sized if (d.vram or 0) >= vram]
    if not fitting:
        sizes = ", ".join(f"{d.name} has {format_megabytes(d.vram or 0)}" for d in sized)
        raise ValueError(
            f"the site {site.name} has no GPU known to have {format_megabytes(vram)}"
            f"{f' ({sizes})' if sizes else ''}. Name a GPU, or give its `vram` in a site file."
        )
    return min(fitting, key=lambda device: (device.vram, not is_mig_slice(device.name)))


def apply_site(resources: Resources, site: Site) -> Resources:
    """Add the site's sbatch options, the GPU's full name, and its share of the node's cores and memory."""
    options = dict(site.sbatch) | dict(resources.sbatch)
    if site.fixed_mem:
        options |= dict.fromkeys(conflicting_options("mem"), False)
        resources = replace(resources, max_mem=0)
    resources = replace(resources, sbatch=tuple(options.items()))
    gpu = resources.gpu
    if not gpu or site.is_local:
        return resources
    try:
        device = find_gpu_type(gpu, site, resources.nodes)
    except ValueError as error:
        raise InputError(f"{gpu.where}: {error}") from None
    if device:
        resources = replace(resources, gpu=replace(gpu, name=device.name, vram=None))
    share = device or _only_whole_gpu(site)
    shares = {key: getattr(share, key, None) for key in resources.from_gpu_share}
    return replace(resources, **{key: gpu.count * each for key, each in shares.items() if each})


def _only_whole_gpu(site: Site) -> GpuType | None:
    whole = [gpu for gpu in site.gpus if not is_mig_slice(gpu.name)]
    return whole[0] if len(whole) == 1 else None


def fixed_memory(site: Site, resources: Resources) -> int | None:
    """The memory that comes with this request on each node, if the site fixes it and states it."""
    if not site.fixed_mem:
        return None
    if not resources.wants_gpu:
        return site.whole_nodes.mem if site.whole_nodes else None
    name = resources.gpu.name if resources.gpu else None
    device = next((gpu for gpu in site.gpus if gpu.name == name), _only_whole_gpu(site))
    return device.mem * resources.gpus if device and device.mem else None


def runs_per_node(site: Site, resources: Resources) -> int:
    """How many such runs would fit into the whole node that one of them gets.

    It is 1 where nodes are shared, and for a request that lays out its own tasks or wants a node to itself.
    """
    node = site.whole_nodes
    is_one_task = resources.nodes == 1 and all(map(resources.controls, ("nodes", "ntasks", "cpus-per-task")))
    if not node or resources.wants_gpu or not is_one_task or dict(resources.sbatch).get("exclusive"):
        return 1
    by_cores = node.cpus // resources.cpus
    return max(1, min(by_cores, node.mem // resources.mem if node.mem else by_cores))


def sbatch_options(resources: Resources, site: Site, account: str | None) -> dict[str, str | bool]:
    """All the options that request these resources from sbatch, by their long names."""
    gpu, is_multi_node = resources.gpu, resources.nodes > 1
    options: dict[str, str | bool] = {
        "account": account or False,
        "partition": resources.partition or False,
        "nodes": str(resources.nodes),
        "ntasks-per-node" if is_multi_node else "ntasks": "1",
        "cpus-per-task": str(resources.cpus),
        "mem": format_megabytes(resources.mem),
        "time": format_seconds(resources.time),
        "requeue": True,
        "signal": f"B:USR1@{resources.grace}",
    }
    if gpu:
        name = "gpus-per-node" if is_multi_node and site.gpu_option == "gpus" else site.gpu_option
        options[name] = f"gpu:{gpu_text(gpu)}" if name == "gres" else gpu_text(gpu)
    extra = dict(resources.sbatch)
    if "gres" in options and extra.get("gres") and resources.controls("gpus"):
        extra["gres"] = f"{options['gres']},{extra['gres']}"
    return merge_directives(options, extra)


def gpu_text(gpu: Gpu) -> str:
    return f"{gpu.name}:{gpu.count}" if gpu.name else str(gpu.count)


def limit_violations(site: Site, resources: Resources, tasks: int = 1) -> list[str]:
    """The reasons why an array of this many `tasks` could never run on the site."""
    found = list(_gpu_violations(site, resources)) if resources.gpu and not site.is_local else []
    if not found:
        found += _gpu_count_violations(site, resources)
    node = None if resources.wants_gpu else site.whole_nodes
    anywhere = Partition("", site.max_time, cpus=node.cpus if node else None, mem=node.mem if node else None)
    found += _exceeded_limits(anywhere, resources, f"the site {site.name}")
    if site.max_jobs and tasks > site.max_jobs:
        found.append(f"{tasks} tasks are more than the {site.max_jobs} that {site.name} lets one queue.")
    return found + partition_violations(site, resources)


def _gpu_violations(site: Site, resources: Resources) -> Iterator[str]:
    gpu = resources.gpu or Gpu(None, 0)
    try:
        device = find_gpu_type(gpu, site, resources.nodes)
    except ValueError as error:
        yield str(error)
        return
    per_node = [each.per_node or gpu.count for each in ([device] if device else site.gpus)]
    if is_mig_slice(device.name if device else gpu.name) and gpu.count * resources.nodes > 1:
        yield "a job can use only one MIG slice. Ask for one, for a larger slice, or for whole GPUs."
    elif per_node and gpu.count > max(per_node):
        yield f"no node of {site.name} has {gpu.count} such GPUs. Ask for {max(per_node)}, and more `nodes`."


def _gpu_count_violations(site: Site, resources: Resources) -> Iterator[str]:
    if not (site.gpu_counts and resources.gpus):
        return
    most = site.gpu_counts[-1]
    if resources.nodes > 1 and resources.gpus != most:
        yield f"on {site.name}, a job on several nodes takes {most} GPUs on each. Ask for that."
    elif resources.gpus not in site.gpu_counts:
        allowed = " or ".join(map(str, site.gpu_counts))
        yield f"{site.name} does not give a job {resources.gpus} GPUs on a node. Ask for {allowed}."


def partition_violations(site: Site, resources: Resources, default_only: bool = False) -> list[str]:
    """The reasons why no partition can run the request.

    If the job names no partition, one that fits is enough, because a site may choose it from the request.
    """
    known = {partition.name: partition for partition in site.partitions}
    named = resources.partition.split(",") if resources.partition and resources.controls("partition") else []
    for name in named:
        if known and name not in known:
            return [f'the site {site.name} has no partition "{name}". {suggest(name, known)}']
    defaults = [partition for partition in known.values() if partition.default]
    choices = [known[name] for name in named if known] or (defaults if default_only else [*known.values()])
    reasons = [
        list(_exceeded_limits(partition, resources, f"the partition {partition.name}"))
        for partition in sorted(choices, key=lambda partition: not partition.default)
    ]
    return min(reasons, key=len, default=[])


def max_job_time(site: Site, resources: Resources) -> int | None:
    """The time limit of the site and of the job's partition, which is the default one if none is named."""
    named = (resources.partition or "").split(",")
    chosen = [p for p in site.partitions if p.name in named] or [p for p in site.partitions if p.default]
    limits = [partition.max_time or 0 for partition in chosen or site.partitions]
    partition_limit = max(limits) if limits and all(limits) else None
    return min(filter(None, [site.max_time, partition_limit]), default=None)


def _exceeded_limits(limits: Partition, resources: Resources, place: str) -> Iterator[str]:
    for key, option, asked, limit, show in (
        ("time", "time", resources.time, limits.max_time, format_seconds),
        ("nodes", "nodes", resources.nodes, limits.nodes, str),
        ("cpus", "cpus-per-task", resources.cpus, limits.cpus, str),
        ("mem", "mem", resources.mem, limits.mem, format_megabytes),
    ):
        if limit and asked > limit and resources.controls(option):
            yield f"{key} is {show(asked)}, but {place} allows at most {show(limit)}. Ask for less."


def is_scratch(path: Path) -> bool:
    """Whether a site that purges would purge it."""
    real, scratch = os.path.realpath(path), os.environ.get("SCRATCH")
    return "scratch" in real.split("/") or bool(
        scratch and f"{real}/".startswith(f"{os.path.realpath(scratch)}/")
    )
