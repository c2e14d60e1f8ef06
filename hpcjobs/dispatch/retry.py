"""Ask again for the runs that did not end well, exactly as they were defined."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import cache, partial

from ..config.project import Config
from ..config.resources import option_nodes
from ..errors import InputError
from ..node.layout import Run
from ..plan.groups import Group
from ..plan.resolving import resolve
from ..plan.runs import by_job
from ..status.select import Selection, select, with_downstream
from ..status.state import UNSUCCESSFUL
from ..status.survey import survey
from ..store.catalog import Catalog
from .submit import Request

log = logging.getLogger("hpcjobs")


def retry_request(config: Config, selection: Selection, options: Mapping[str, str]) -> Request:
    """New resources go to the named job; with none named, to the runs that themselves failed."""
    catalog = Catalog(config.layout)
    picked = select(config, catalog, selection)
    states = survey(catalog, with_downstream(catalog, picked))
    chosen = {
        run for run in picked if states[run].state in (*UNSUCCESSFUL, "stale") and not states[run].is_closed
    }
    for run, state in states.items():
        if state.state in ("skipped", "cancelled") and not chosen.isdisjoint(state.record.files.upstream):
            chosen.add(run)
    runs = [run for run in states if run in chosen]
    as_recorded = cache(partial(_as_recorded, config, catalog))
    groups, caps = {}, []
    for run in runs:
        last = [row.submission for row in states[run].record.rows[-1:]]
        is_meant = run.job == selection.job if selection.job else states[run].state != "skipped"
        resources = {**((last and last[0].resources) or {}), **(options if is_meant else {})}
        groups[run] = as_recorded(run.job, run.group, tuple(sorted(resources.items())))
        caps += [submission.max_running for submission in last if submission.max_running]
    _report_changed([run for run in runs if not groups[run]], len(runs))
    return Request([(g, [run.seed]) for run, g in groups.items() if g], max_running=min(caps, default=None))


def _as_recorded(
    config: Config, catalog: Catalog, job: str, name: str, resources: tuple[tuple[str, str], ...]
) -> Group | None:
    if job not in config.jobs:
        return None
    config, spec = config.with_resources({job: option_nodes(dict(resources))}), catalog.spec(job, name)
    try:
        group = resolve(config, job, spec.overrides, spec.gathered or (0,))
    except InputError:
        return None
    return group if group.name == name else None


def _report_changed(runs: list[Run], total: int) -> None:
    if runs:
        message = (
            f"{by_job(runs)} cannot be retried: "
            "the command or the parameters in hpcjobs.yaml have changed since. "
            f"To run today's definition: hpcjobs submit {runs[-1].job}"
        )
        if len(runs) == total:
            raise InputError(message)
        log.warning("%s", message)
