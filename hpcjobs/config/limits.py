"""A request, held against a site: which GPU it means, what sbatch is asked, and what can never run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..errors import InputError, suggest
from .directives import merged
from .resources import Gpu, Resources
from .sites import Device, Partition, Site, is_slice
from .units import format_megabytes, format_seconds


def find_device(gpu: Gpu, site: Site, nodes: int) -> Device | None:
    """None where any GPU will do, or where the site names none. Raises ValueError if it has no such GPU."""
    if gpu.vram:
        return _smallest(gpu.vram, gpu.count * nodes, site)
    if gpu.name is None or not site.gpus:
        return None
    wanted = gpu.name.lower()
    matches = [d for d in site.gpus if d.name.lower() == wanted] or [
        d for d in site.gpus if d.name.lower().endswith("_" + wanted)
    ]
    if len(matches) > 1:
        raise ValueError(f'the GPU "{gpu.name}" could be {_names(matches, " or ")}. Write one in full.')
    if not matches:
        raise ValueError(f'the site {site.name} has no GPU "{gpu.name}". It has: {_names(site.gpus)}.')
    return matches[0]


def _names(devices: Sequence[Device], joiner: str = ", ") -> str:
    return joiner.join(device.name for device in devices)


def _smallest(vram: int, count: int, site: Site) -> Device:
    sized = [d for d in site.gpus if d.vram and (count == 1 or not is_slice(d.name))]
    fitting = [d for d in sized if (d.vram or 0) >= vram]
    if not fitting:
        sizes = ", ".join(f"{d.name} has {format_megabytes(d.vram or 0)}" for d in sized)
        raise ValueError(
            f"the site {site.name} has no GPU known to have {format_megabytes(vram)}"
            f"{f' ({sizes})' if sizes else ''}. Name a GPU, or give its `vram` in a site file."
        )
    return min(fitting, key=lambda device: (device.vram, not is_slice(device.name)))


def fit(resources: Resources, site: Site) -> Resources:
    """With the GPU's full name and its share of the node, and the site's own options."""
    own = dict(resources.sbatch)
    resources = replace(resources, sbatch=tuple((dict(site.sbatch) | own).items()))
    gpu = resources.gpu
    if not gpu or site.is_local:
        return resources
    try:
        device = find_device(gpu, site, resources.nodes)
    except ValueError as error:
        raise InputError(f"{gpu.where}: {error}") from None
    if device:
        resources = replace(resources, gpu=replace(gpu, name=device.name, vram=None))
    whole = [other for other in site.gpus if not is_slice(other.name)]
    share = device or (whole[0] if len(whole) == 1 else None)
    shares = {key: getattr(share, key, None) for key in resources.unstated}
    return replace(resources, **{key: gpu.count * each for key, each in shares.items() if each})


def directives(resources: Resources, site: Site, account: str | None) -> dict[str, str | bool]:
    """What sbatch is asked for, by long option."""
    gpu, several = resources.gpu, resources.nodes > 1
    ours: dict[str, str | bool] = {
        "account": account or False,
        "partition": resources.partition or False,
        "nodes": str(resources.nodes),
        "ntasks-per-node" if several else "ntasks": "1",
        "cpus-per-task": str(resources.cpus),
        "mem": format_megabytes(resources.mem),
        "time": format_seconds(resources.time),
        "requeue": True,
        "signal": f"B:USR1@{resources.grace}",
    }
    if gpu:
        name = "gpus-per-node" if several and site.gpu_option == "gpus" else site.gpu_option
        ours[name] = "gpu:" * (name == "gres") + gpu_text(gpu)
    further = dict(resources.sbatch)
    if "gres" in ours and further.get("gres") and resources.asks("gpus"):
        further["gres"] = f"{ours['gres']},{further['gres']}"
    return merged(ours, further)


def gpu_text(gpu: Gpu) -> str:
    return f"{gpu.name}:{gpu.count}" if gpu.name else str(gpu.count)


def refusals(site: Site, resources: Resources, tasks: int = 1) -> list[str]:
    """Why this request, as an array of so many `tasks`, can never run there."""
    found = list(_gpu_refusals(site, resources)) if resources.gpu and not site.is_local else []
    anywhere = Partition("", site.max_time)
    found += _too_much(anywhere, resources, f"the site {site.name}")
    if site.max_jobs and tasks > site.max_jobs:
        found.append(f"{tasks} tasks are more than the {site.max_jobs} that {site.name} lets one queue.")
    return found + partition_refusals(site, resources)


def _gpu_refusals(site: Site, resources: Resources) -> Iterator[str]:
    gpu = resources.gpu or Gpu(None, 0)
    try:
        device = find_device(gpu, site, resources.nodes)
    except ValueError as error:
        yield str(error)
        return
    most = [each.per_node or gpu.count for each in ([device] if device else site.gpus)]
    if is_slice(device.name if device else gpu.name) and gpu.count * resources.nodes > 1:
        yield "a job can use only one MIG slice. Ask for one, for a larger slice, or for whole GPUs."
    elif most and gpu.count > max(most):
        yield f"no node of {site.name} has {gpu.count} such GPUs. Ask for {max(most)}, and more `nodes`."


def partition_refusals(site: Site, resources: Resources, default_only: bool = False) -> list[str]:
    """With no partition named, any will do, since a site may choose one by the request."""
    known = {partition.name: partition for partition in site.partitions}
    named = resources.partition.split(",") if resources.partition and resources.asks("partition") else []
    for name in (name for name in named if known and name not in known):
        return [f'the site {site.name} has no partition "{name}". {suggest(name, known)}']
    defaults = [partition for partition in known.values() if partition.default]
    choices = [known[name] for name in named if known] or (defaults if default_only else [*known.values()])
    reasons = [
        list(_too_much(partition, resources, f"the partition {partition.name}"))
        for partition in sorted(choices, key=lambda partition: not partition.default)
    ]
    return min(reasons, key=len, default=[])


def longest_job(site: Site, resources: Resources) -> int | None:
    """In the partition that is named, or else the default one."""
    named = (resources.partition or "").split(",")
    chosen = [p for p in site.partitions if p.name in named] or [p for p in site.partitions if p.default]
    limits = [partition.max_time or 0 for partition in chosen or site.partitions]
    return min(filter(None, [site.max_time, max(limits) if limits and all(limits) else None]), default=None)


def _too_much(most: Partition, resources: Resources, place: str) -> Iterator[str]:
    for key, option, asked, limit, spell in (
        ("time", "time", resources.time, most.max_time, format_seconds),
        ("nodes", "nodes", resources.nodes, most.nodes, str),
        ("cpus", "cpus-per-task", resources.cpus, most.cpus, str),
        ("mem", "mem", resources.mem, most.mem, format_megabytes),
    ):
        if limit and asked > limit and resources.asks(option):
            yield f"{key} is {spell(asked)}, but {place} allows at most {spell(limit)}. Ask for less."
