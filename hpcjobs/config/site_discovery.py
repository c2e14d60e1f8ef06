"""A site as Slurm describes it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

from .. import slurm
from .sites import Device, Partition, Site, is_slice, named_device
from .units import parse_seconds


def discover_site(name: str = "slurm") -> Site:
    """From one `sinfo`. Raises slurm.Unreachable."""
    return site_of(name, slurm.node_kinds())


def site_of(name: str, kinds: Sequence[slurm.NodeKind]) -> Site:
    partitions = dict.fromkeys(kind.partition for kind in kinds)
    gpus = sorted({gpu for kind in kinds for gpu in kind.gpus if gpu})
    return Site(
        name,
        tuple(_device(gpu, [kind for kind in kinds if gpu in kind.gpus]) for gpu in gpus),
        tuple(_partition([kind for kind in kinds if kind.partition == each]) for each in partitions),
    )


def _partition(kinds: Sequence[slurm.NodeKind]) -> Partition:
    max_time = None
    with contextlib.suppress(ValueError):  # "infinite"
        max_time = parse_seconds(kinds[0].time_limit)
    cpus, mem = max(kind.cpus for kind in kinds), max(kind.mem for kind in kinds)
    # A node with 1 MB is one whose memory Slurm was never told.
    return Partition(
        kinds[0].partition,
        max_time,
        sum(kind.nodes for kind in kinds),
        cpus,
        mem if mem > 1 else None,
        kinds[0].is_default,
    )


def _sevenths(name: str) -> int:
    return int(re.findall(r"([1-7])g\.", name.lower())[-1]) if is_slice(name) else 7


def _device(name: str, kinds: Sequence[slurm.NodeKind]) -> Device:
    """Its share is the smallest that any kind of node gives it, so that it fits on all of them."""
    shares = [
        (kind, _sevenths(name) / sum(_sevenths(gpu) * count for gpu, count in kind.gpus.items()))
        for kind in kinds
    ]
    # A twentieth is left over, since a site may keep some of a node's memory for the system.
    gigabytes = min(int(kind.mem * share * 0.95) >> 10 for kind, share in shares)
    return replace(
        named_device(name),
        cpus=max(1, min(int(kind.cpus * share) for kind, share in shares)),
        mem=gigabytes << 10 or None,
        per_node=max(kind.gpus[name] for kind in kinds),
    )
