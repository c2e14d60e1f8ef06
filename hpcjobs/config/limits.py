"""Apply a site to a job's resources, and check them against its limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..errors import InputError, suggest
from .directives import merge_directives
from .resources import Gpu, Resources
from .sites import GpuType, Partition, Site, is_mig_slice
from .units import format_megabytes, format_seconds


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
    own = dict(resources.sbatch)
    resources = replace(resources, sbatch=tuple((dict(site.sbatch) | own).items()))
    gpu = resources.gpu
    if not gpu or site.is_local:
        return resources
    try:
        device = find_gpu_type(gpu, site, resources.nodes)
    except ValueError as error:
        raise InputError(f"{gpu.where}: {error}") from None
    if device:
        resources = replace(resources, gpu=replace(gpu, name=device.name, vram=None))
    whole = [other for other in site.gpus if not is_mig_slice(other.name)]
    share = device or (whole[0] if len(whole) == 1 else None)
    shares = {key: getattr(share, key, None) for key in resources.from_gpu_share}
    return replace(resources, **{key: gpu.count * each for key, each in shares.items() if each})


def directives(resources: Resources, site: Site, account: str | None) -> dict[str, str | bool]:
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
    if "gres" in options and extra.get("gres") and resources.asks("gpus"):
        extra["gres"] = f"{options['gres']},{extra['gres']}"
    return merge_directives(options, extra)


def gpu_text(gpu: Gpu) -> str:
    return f"{gpu.name}:{gpu.count}" if gpu.name else str(gpu.count)


def refusals(site: Site, resources: Resources, tasks: int = 1) -> list[str]:
    """The reasons why an array of this many `tasks` could never run on the site."""
    found = list(_gpu_violations(site, resources)) if resources.gpu and not site.is_local else []
    anywhere = Partition("", site.max_time)
    found += _exceeded_limits(anywhere, resources, f"the site {site.name}")
    if site.max_jobs and tasks > site.max_jobs:
        found.append(f"{tasks} tasks are more than the {site.max_jobs} that {site.name} lets one queue.")
    return found + partition_refusals(site, resources)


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


def partition_refusals(site: Site, resources: Resources, default_only: bool = False) -> list[str]:
    """The reasons why no partition can run the request.

    If the job names no partition, one that fits is enough, because a site may choose it from the request.
    """
    known = {partition.name: partition for partition in site.partitions}
    named = resources.partition.split(",") if resources.partition and resources.asks("partition") else []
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
        if limit and asked > limit and resources.asks(option):
            yield f"{key} is {show(asked)}, but {place} allows at most {show(limit)}. Ask for less."
