"""Groups of results from the project's own runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..config.project import Config
from ..errors import InputError
from ..records.layout import Run
from ..records.metrics import Unreadable, read_result
from ..status.state import RunState
from ..status.states import get_states
from ..store.catalog import Catalog
from .groups import Group, Result
from .lineage import Lineage
from .parameters import seed_by_seed, split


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
    catalog = Catalog(config.layout)
    lineage = Lineage(catalog)
    upstream = get_states(catalog, [state.record.run for state in states if state.state == "skipped"])
    parts = []
    for group in (_read(config, members, lineage, upstream) for members in scored):
        is_apart = group.job in config.jobs and not config.jobs[group.job].average_seeds
        parts += seed_by_seed(group) if is_apart else split(group)
    return parts


def have_results(states: Sequence[RunState]) -> bool:
    """A run keeps its result when its job no longer declares one."""
    return any(state.record.files.spec.result or state.record.result_file.exists() for state in states)


def _read(
    config: Config, states: Sequence[RunState], lineage: Lineage, upstream: Mapping[Run, RunState]
) -> Group:
    results, missing, warnings, waiting = {}, {}, [], set()
    for state in states:
        seed = state.record.run.seed
        if state.state != "done":
            cause = f" ({state.cause})" if state.cause not in (None, state.state) else ""
            missing[seed] = state.state + cause + (f": {state.detail}" if state.detail else "")
            if not _has_failed(state, upstream):
                waiting.add(seed)
            continue
        if state.record.files.spec.gathered:
            warnings += [f"gathers seeds with different {trait}" for trait in lineage.mixed(state.record)]
        try:
            results[seed] = Result(read_result(state.record.result_text), lineage.traits(state.record))
        except Unreadable as error:
            missing[seed] = f"{error}. To make it again, submit that seed with --force"
    spec = states[0].record.files.spec
    declared = (config.jobs[spec.job].metric if spec.job in config.jobs else None, spec.metric)
    metrics, warnings = [name for name in declared if name], [*dict.fromkeys(warnings)]
    return Group(spec.job, spec.group, spec.params, results, missing, metrics, warnings, waiting=waiting)


def _has_failed(state: RunState, upstream: Mapping[Run, RunState]) -> bool:
    """A seed whose training crashed, or scored too low for its gate, has failed too."""
    if state.state != "skipped":
        return state.state == "failed" and state.cause != "not-submitted"
    return state.is_closed or any(_has_failed(upstream[up], upstream) for up in state.record.files.upstream)
