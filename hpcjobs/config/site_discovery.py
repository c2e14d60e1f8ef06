"""A site as Slurm describes it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

from .. import slurm
from .sites import GpuType, Partition, Site, gpu_type_from_name, is_mig_slice
from .units import parse_seconds


def discover_site(name: str = "slurm") -> Site:
    """Describe this cluster from one call of `sinfo`. Raises slurm.Unreachable."""
    return site_from_nodes(name, slurm.node_kinds())


def site_from_nodes(name: str, kinds: Sequence[slurm.NodeKind]) -> Site:
    partitions = dict.fromkeys(kind.partition for kind in kinds)
    gpus = sorted({gpu for kind in kinds for gpu in kind.gpus if gpu})
    return Site(
        name,
        tuple(_discovered_gpu(gpu, [kind for kind in kinds if gpu in kind.gpus]) for gpu in gpus),
        tuple(
            _discovered_partition([kind for kind in kinds if kind.partition == each]) for each in partitions
        ),
    )


def _discovered_partition(kinds: Sequence[slurm.NodeKind]) -> Partition:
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


def _discovered_gpu(name: str, kinds: Sequence[slurm.NodeKind]) -> GpuType:
    """The GPU gets the smallest share that it has on any kind of node, so that a job fits on all of them."""
    shares = [
        (kind, _sevenths(name) / sum(_sevenths(gpu) * count for gpu, count in kind.gpus.items()))
        for kind in kinds
    ]
    # Leave 5% unused, since a site may keep some of a node's memory for the system.
    gigabytes = min(int(kind.mem * share * 0.95) >> 10 for kind, share in shares)
    return replace(
        gpu_type_from_name(name),
        cpus=max(1, min(int(kind.cpus * share) for kind, share in shares)),
        mem=gigabytes << 10 or None,
        per_node=max(kind.gpus[name] for kind in kinds),
    )
