"""Ask again for the runs that did not end well, exactly as they were defined."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

from ..config.project import Config
from ..config.resources import override_resources
from ..errors import InputError
from ..node.layout import Run
from ..plan.groups import Group, resolve
from ..status.select import Selection, select, with_downstream
from ..status.state import UNSUCCESSFUL
from ..status.survey import survey
from ..store.catalog import Catalog
from .submit import Request, by_job

log = logging.getLogger("hpcjobs")


def with_resources(config: Config, resources: Mapping[str, Mapping[str, str]]) -> Config:
    jobs = dict(config.jobs)
    for name, options in resources.items():
        jobs[name] = replace(
            config.job(name), resources=override_resources(config.job(name).resources, options)
        )
    return replace(config, jobs=jobs)


def retry_request(config: Config, selection: Selection, options: Mapping[str, str]) -> Request:
    """New resources go to the named job; with none named, to the runs that themselves failed."""
    catalog = Catalog(config.layout)
    picked = select(config, catalog, selection)
    states = survey(catalog, with_downstream(catalog, picked))
    chosen = {run for run in picked if states[run].state in (*UNSUCCESSFUL, "stale")}
    for run, state in states.items():
        if state.state in ("skipped", "cancelled") and not chosen.isdisjoint(state.record.files.upstream):
            chosen.add(run)
    runs = [run for run in states if run in chosen]
    resources: dict[str, dict[str, str]] = {}
    for run in (run for run in runs if run.job in config.jobs):
        rows = states[run].record.rows
        is_meant = run.job == selection.job if selection.job else states[run].state != "skipped"
        earlier = rows[-1].submission.resources if rows else None
        resources[run.job] = {
            **(earlier or {}),
            **resources.get(run.job, {}),
            **(options if is_meant else {}),
        }
    config = with_resources(config, resources)
    groups = {
        key: _as_recorded(config, catalog, *key) for key in dict.fromkeys((r.job, r.group) for r in runs)
    }
    _report_changed([run for run in runs if not groups[run.job, run.group]], len(runs))
    targets = [(g, [run.seed for run in runs if run[:2] == key]) for key, g in groups.items() if g]
    return Request(targets, resources)


def _as_recorded(config: Config, catalog: Catalog, job: str, name: str) -> Group | None:
    try:
        group = resolve(config, job, catalog.spec(job, name).overrides)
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
