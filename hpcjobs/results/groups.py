"""The results of one job with one set of parameters, before a metric is chosen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..records.metrics import find_metric
from .metrics import metric_names

Seed = int | None


class Result(NamedTuple):
    """`traits` should be the same for all seeds."""

    data: Mapping[str, Any]
    traits: Mapping[str, object] = MappingProxyType({})

    @property
    def back_ends(self) -> Mapping[str, object]:
        """The traits that the result itself tells."""
        keys = ("device", "sim_backend", "render_backend", "render")
        return {f"values of {key}": self.meta.get(key) for key in keys}

    @property
    def is_table(self) -> bool:
        lengths = {len(value) if isinstance(value, list) else 0 for value in self.data.values()}
        return len(lengths) == 1 and 0 not in lengths

    @property
    def meta(self) -> Mapping[str, Any]:
        meta = self.data.get("_meta")
        return meta if isinstance(meta, dict) else {}


@dataclass(frozen=True)
class Group:
    """`files` has each seed's path, for results made elsewhere. Their runs are not known to be done.

    `waiting` are the missing seeds that have not failed. `suspects` are columns that may be parameters.
    """

    job: str
    name: str
    params: Mapping[str, Any]
    results: Mapping[Seed, Result]
    missing: Mapping[Seed, str]
    declared: Sequence[str] = ()
    warnings: Sequence[str] = ()
    files: Mapping[Seed, Path] = field(default_factory=dict)
    waiting: Collection[Seed] = ()
    suspects: Sequence[str] = ()

    def names(self, plain: bool = False) -> list[str]:
        found = (name for result in self.results.values() for name in metric_names(result.data, plain=plain))
        return list(dict.fromkeys(found))

    def has(self, metric: str) -> bool:
        return any(find_metric(result.data, metric) for result in self.results.values())
