"""`submit --recorded`: a job on every upstream run that exists, whichever sweep or definition made it."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

from ..config.project import Config
from ..errors import InputError
from ..plan.ordering import upstream_first
from ..plan.resolving import outline
from ..plan.runs import describe_runs
from ..records.formats import GroupSpec
from ..records.layout import Run
from ..status.select import Selection, select
from ..status.states import get_states
from ..store.catalog import HASHING_FOR_RESULTS, Catalog

log = logging.getLogger("hpcjobs")
Pinned = dict[str, GroupSpec]


def recorded_upstream(catalog: Catalog, spec: GroupSpec) -> Pinned:
    """By job, the recorded groups that this one rests on."""

    def above(spec: GroupSpec) -> list[tuple[str, str]]:
        return [(job, group) for job, group, _ in spec.upstream]

    keys = upstream_first(above(spec), lambda key: above(catalog.spec(*key)))
    return {job: catalog.spec(job, group) for job, group in keys}


def recorded_bases(
    config: Config, job: str, own: Mapping[str, str], picked: Mapping[str, str], seeds: Sequence[int] | None
) -> Iterator[tuple[Pinned, list[int]]]:
    """Each set of recorded groups that the job can run on, and the seeds that are done in all of them.

    `own` has the job's overrides. `picked` and `seeds` narrow the upstream runs.
    """
    direct = outline(config, job, own).upstream
    if not direct:
        raise InputError(f"--recorded runs a job on the runs upstream of it, and {job} needs no other job.")
    nearest = [
        up.job.name for up in direct if not any(o is not up and o.depends_on(up.job.name) for o in direct)
    ]
    catalog, choices, unusable = Catalog(config.layout, budget=HASHING_FOR_RESULTS), [], list[Run]()
    for name in nearest:
        above = outline(config, name, {})
        params = {key: text for key, text in picked.items() if above.depends_on(key.partition(".")[0])}
        runs = select(config, catalog, Selection(name, seeds, params))
        states, usable = get_states(catalog, runs), dict[str, list[Run]]()
        for run in runs:
            is_usable = states[run].is_reusable and not states[run].record.files.is_cleaned()
            (usable.setdefault(run.group, []) if is_usable else unusable).append(run)
        choices.append([(catalog.spec(name, group), found) for group, found in usable.items()])
    if unusable:
        log.warning("Left out, as they are not done, are stale or were cleaned: %s.", describe_runs(unusable))
    has_any = False
    for combination in itertools.product(*choices):
        lineages = [{spec.job: spec} | recorded_upstream(catalog, spec) for spec, _ in combination]
        pinned = {name: spec for lineage in lineages for name, spec in lineage.items()}
        if any(pinned[name].group != spec.group for lineage in lineages for name, spec in lineage.items()):
            continue
        done = [{run.seed or 0 for run in runs} for spec, runs in combination if spec.seeded]
        gathered = next((spec.gathered for spec in pinned.values() if spec.gathered), None)
        if common := sorted(set.intersection(*done)) if done else list(gathered or seeds or [0]):
            has_any = True
            yield pinned, common
    if not has_any:
        raise InputError(f"no such run of {' and '.join(nearest)} is done. Drop --recorded to make them.")
