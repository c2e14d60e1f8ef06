"""Ask again for the runs that did not end well, exactly as they were defined."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import replace

from ..config.project import Config
from ..config.resources import option_nodes
from ..errors import InputError
from ..plan.groups import Group
from ..plan.resolving import resolve
from ..plan.runs import describe_runs
from ..records.advice import command_line
from ..records.secrets import is_secret
from ..status.select import Selection, select, with_downstream
from ..status.state import LIVE, UNSUCCESSFUL
from ..status.states import shown_states
from ..store.catalog import Catalog, RunRecord
from .recorded import recorded_upstream
from .submit import SubmitRequest

log = logging.getLogger("hpcjobs")


def retry_request(
    config: Config, selection: Selection, options: Mapping[str, str], redo: bool
) -> SubmitRequest:
    """New resources go to the named job; with none named, to the runs that themselves failed."""
    catalog = Catalog(config.layout)
    picked = select(config, catalog, selection)
    states = shown_states(catalog, with_downstream(catalog, picked))
    chosen = {
        run
        for run in picked
        if (states[run].state in (*UNSUCCESSFUL, "stale") and not states[run].is_gate_closed)
        or (states[run].state in LIVE and any(shard.state in UNSUCCESSFUL for shard in states[run].shards))
    }
    for run, state in states.items():
        if state.state in ("skipped", "cancelled") and not chosen.isdisjoint(state.record.files.upstream):
            chosen.add(run)
    runs = [run for run in states if run in chosen]
    recorded = GroupResolver(config)
    groups, caps = {}, []
    for run in runs:
        last = [row.submission for row in states[run].record.rows[-1:]]
        is_meant = run.job == selection.job if selection.job else states[run].state != "skipped"
        resources = {**((last and last[0].resources) or {}), **(options if is_meant else {})}
        groups[run] = recorded.group(states[run].record, resources)
        caps += [submission.max_running for submission in last if submission.max_running]
    _report_changed([states[run].record for run in runs if not groups[run]], len(runs))
    targets = [(group, [run.seed]) for run, group in groups.items() if group]
    return SubmitRequest(config, targets, max_running=min(caps, default=None), redo=redo)


class GroupResolver:
    """Runs as today's config makes them, with the parameters of their last submission."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.groups: dict[object, Group | None] = {}

    def group(self, record: RunRecord, resources: Mapping[str, str]) -> Group | None:
        """None if the job is gone, or would now be another run."""
        spec, overrides = record.files.spec, record.overrides
        key = spec.job, spec.group, frozenset(overrides.items()), frozenset(resources.items())
        if key not in self.groups and spec.job in self.config.jobs:
            config = self.config.with_resources({spec.job: option_nodes(resources)})
            self.groups[key] = None
            # A run from `submit --recorded` may rest on groups that today's config would not make.
            is_on_recorded = record.rows and record.rows[-1].submission.on_recorded
            pinned = recorded_upstream(Catalog(config.layout), spec) if is_on_recorded else {}
            with contextlib.suppress(InputError):
                group = resolve(replace(config, pinned=pinned), spec.job, overrides, spec.gathered or (0,))
                self.groups[key] = group if group.name == spec.group else None
        return self.groups.get(key)


def _submit_command(group: list[RunRecord]) -> str:
    overrides = {key: text for key, text in group[-1].overrides.items() if not is_secret(key, text)}
    return command_line("submit", group[-1].files.spec, [record.run.seed for record in group], overrides)


def _report_changed(records: list[RunRecord], total: int) -> None:
    if records:
        by_group: dict[tuple[str, str], list[RunRecord]] = {}
        for record in records:
            by_group.setdefault(record.run[:2], []).append(record)
        last = records[-1]
        own = [group for (job, _), group in by_group.items() if job == last.run.job]
        again = "; ".join(map(_submit_command, own[:4]))
        if len(own) > 4:
            again += f", and so on for {len(own) - 4} more"
        message = (
            f"{describe_runs(record.run for record in records)} cannot be retried: "
            "the command or the parameters in hpcjobs.yaml have changed since, or are now refused. "
            f"If the edit is harmless: hpcjobs accept {last.run.job}. To run today's definition: {again}"
        )
        if len(records) == total:
            raise InputError(message)
        log.warning("%s", message)
