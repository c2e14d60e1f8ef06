"""The results of one job with one set of parameters, before a metric is chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from ..config.project import Config
from ..errors import InputError
from ..status.state import RunState
from ..store.catalog import Catalog
from .lineage import Lineage
from .metrics import Unreadable, metric_names, read_result, resolve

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
    def warnings(self) -> list[str]:
        found = self.meta.get("warnings") or []
        return [str(text) for text in (found if isinstance(found, list) else [found])]

    @property
    def meta(self) -> Mapping[str, Any]:
        meta = self.data.get("_meta")
        return meta if isinstance(meta, dict) else {}


@dataclass(frozen=True)
class Group:
    """`files` has each seed's path, where job and seed do not tell it."""

    job: str
    name: str
    params: Mapping[str, Any]
    results: Mapping[Seed, Result]
    missing: Mapping[Seed, str]
    declared: Sequence[str] = ()
    warnings: Sequence[str] = ()
    files: Mapping[Seed, Path] = field(default_factory=dict)

    def names(self, plain: bool = False) -> list[str]:
        found = (name for result in self.results.values() for name in metric_names(result.data, plain=plain))
        return list(dict.fromkeys(found))

    def has(self, metric: str) -> bool:
        return any(resolve(result.data, metric) for result in self.results.values())


def recorded_groups(config: Config, states: Sequence[RunState]) -> list[Group]:
    grouped: dict[tuple[str, str], list[RunState]] = {}
    for state in states:
        grouped.setdefault((state.record.run.job, state.record.run.group), []).append(state)
    scored = [members for members in grouped.values() if have_results(members)]
    if states and not scored:
        job = states[-1].record.run.job
        raise InputError(
            f"{job} has no `result` to collect. Name its JSON file in hpcjobs.yaml, and submit with --force."
        )
    lineage = Lineage(Catalog(config.layout))
    return [_read(config, members, lineage) for members in scored]


def have_results(states: Sequence[RunState]) -> bool:
    """A run keeps its result when its job no longer declares one."""
    return any(state.record.files.spec.result or state.record.result_file.exists() for state in states)


def _read(config: Config, states: Sequence[RunState], lineage: Lineage) -> Group:
    results, missing, warnings = {}, {}, []
    for state in states:
        seed = state.record.run.seed
        if state.state != "done":
            cause = f" ({state.cause})" if state.cause not in (None, state.state) else ""
            missing[seed] = state.state + cause + (f": {state.detail}" if state.detail else "")
            continue
        if state.record.files.spec.gathered:
            warnings += [f"gathers seeds with different {trait}" for trait in lineage.mixed(state.record)]
        try:
            results[seed] = Result(read_result(state.record.result_text), lineage.traits(state.record))
        except Unreadable as error:
            missing[seed] = f"{error}. To make it again, submit that seed with --force"
    spec = states[0].record.files.spec
    declared = (config.jobs[spec.job].metric if spec.job in config.jobs else None, spec.metric)
    metrics = [name for name in declared if name]
    return Group(spec.job, spec.group, spec.params, results, missing, metrics, [*dict.fromkeys(warnings)])
