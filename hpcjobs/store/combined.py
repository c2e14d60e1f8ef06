"""One catalog over this machine's runs and all that were pulled."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from ..plan.ordering import upstream_first
from ..records.formats import Aliases, GroupSpec, Submission
from ..records.layout import Layout, Run, names_in, shard_of
from ..records.usage import INPUT, key_of
from .catalog import HASHING_FOR_STATUS, Catalog, RunRecord
from .experiments import Experiment, ExperimentIndex, GroupKey
from .pulled import PulledCatalog, load_pulled, pulled_layout
from .versions import Origin


class CombinedCatalog(Catalog):
    """`parts` has this machine's own catalog first. A run may be in several of them.

    A site that has accepted an edited job goes on with a group's earlier name, while the others use today's.
    `same_as` leads from such a later name to the first, under which all the runs are listed.
    """

    def __init__(self, layout: Layout, budget: float = HASHING_FOR_STATUS) -> None:
        super().__init__(layout, budget=budget)
        layouts = (pulled_layout(layout, name) for name in sorted(names_in(layout.remotes)))
        pulled = (PulledCatalog(each, found) for each in layouts if (found := load_pulled(each)))
        self.parts: list[Catalog] = [Catalog(layout), *pulled]
        self.same_as = _same_groups(self.parts) if self.aliases.groups else {}
        for part in self.parts:
            part.contents, part.comparer, part.experiments = self.contents, self.comparer, self.experiments
        self._with_inputs = cache(
            lambda origin, inputs: replace(origin, used={**origin.used, **dict(inputs)})
        )

    @property
    def own(self) -> Catalog:
        return self.parts[0]

    @cached_property
    def aliases(self) -> Aliases:
        found = Aliases({}, {})
        for part in self.parts:
            found.groups.update(part.aliases.groups)
            found.definitions.update(part.aliases.definitions)
        return found

    def listed_as(self, run: Run) -> Run:
        return Run(*self.same_as[run[:2]], run.seed) if run[:2] in self.same_as else run

    @cached_property
    def homes(self) -> dict[Run, list[tuple[Catalog, Run]]]:
        """For each run, the parts that have it, with its name there."""
        found: dict[Run, list[tuple[Catalog, Run]]] = {}
        for part in self.parts:
            for run in (run for job in part.jobs() for run in part.runs(job, with_shards=True)):
                found.setdefault(self.listed_as(run), []).append((part, run))
        return found

    def by_part(self, runs: Sequence[Run]) -> dict[Catalog, list[Run]]:
        found: dict[Catalog, list[Run]] = {part: [] for part in self.parts}
        for part, run in (home for each in runs for home in self.homes.get(self.listed_as(each), ())):
            found[part].append(run)
        return found

    @cached_property
    def _group_homes(self) -> dict[GroupKey, Catalog]:
        return {run[:2]: part for homes in self.homes.values() for part, run in reversed(homes)}

    def jobs(self) -> list[str]:
        return sorted({job for part in self.parts for job in part.jobs()})

    def runs(self, job: str, with_shards: bool = False) -> list[Run]:
        runs = [run for run in self.homes if run.job == job and (with_shards or not shard_of(run.group))]
        places = {group: place for place, group in enumerate(dict.fromkeys(run.group for run in runs))}
        return sorted(runs, key=lambda run: (places[run.group], run.seed or 0))

    def spec(self, job: str, group: str) -> GroupSpec:
        return self._group_homes.get((job, group), self.own).spec(job, group)

    def submissions(self, job: str) -> list[Submission]:
        found = (each for part in self.parts for each in part.submissions(job))
        return sorted(found, key=lambda submission: submission.time)

    def record(self, run: Run) -> RunRecord:
        homes = self.homes.get(self.listed_as(run), [(self.own, run)])
        return max((part.record(name) for part, name in homes), key=lambda record: record.is_done)

    def origin(self, record: RunRecord) -> Origin:
        """With its declared inputs, since each site has checked only its own copies of those."""
        built_on = record.files.input_snapshot() if record.files.spec.inputs else None
        manifests = (built_on and built_on.manifests) or {}
        inputs = [(key_of(INPUT, name), each) for name, each in manifests.items() if "${HPCJOBS_" not in name]
        origin = record.catalog.origin(record)
        return self._with_inputs(origin, tuple(inputs)) if inputs else origin


def _same_groups(parts: Sequence[Catalog]) -> Mapping[GroupKey, GroupKey]:
    """Among the groups that an alias names or that are built on one: those defined and set alike."""
    found: dict[GroupKey, list[Experiment]] = {}
    edited: set[GroupKey] = set()
    for part in parts:
        index = ExperimentIndex(part)
        for key in dict.fromkeys(run[:2] for job in part.jobs() for run in part.runs(job)):
            found.setdefault(key, []).append(index.get(*key))
        for name, earlier in part.aliases.groups.items():
            job, _, later = name.partition("/")
            edited |= {(job, earlier), (job, later)}

    def spec_of(experiment: Experiment) -> GroupSpec:
        return experiment.experiments.catalog.spec(*experiment.key)

    def above(key: GroupKey) -> list[GroupKey]:
        return [(job, group) for job, group, _ in spec_of(found[key][0]).upstream if (job, group) in found]

    first: dict[str, GroupKey] = {}
    same_as: dict[GroupKey, GroupKey] = {}
    for key in upstream_first(sorted(found, key=lambda key: min(each.time for each in found[key])), above):
        if key in edited or edited.intersection(above(key)):
            edited.add(key)
            for each in (each for each in found[key] if each.definition):
                spec = spec_of(each)
                upstream = [same_as.get((job, group), (job, group)) for job, group, _ in spec.upstream]
                traits = [key[0], each.definition, spec.params, spec.gate, spec.gathered, upstream]
                other = first.setdefault(json.dumps(traits, sort_keys=True), same_as.get(key, key))
                if other != key:
                    same_as[key] = other
    return same_as


def open_catalog(layout: Layout, budget: float = HASHING_FOR_STATUS) -> Catalog:
    """For commands that show runs. Those that start or stop runs know only this machine's."""
    return CombinedCatalog(layout, budget) if layout.remotes.exists() else Catalog(layout, budget=budget)
