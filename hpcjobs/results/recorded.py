"""Groups of results from the project's own runs, with how each run was made."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..config.project import Config
from ..errors import InputError
from ..plan.ordering import upstream_first
from ..records.contents import some_names
from ..records.formats import GateDecision
from ..records.layout import Run
from ..records.metrics import as_result, read_result
from ..records.staleness import UNCHECKED
from ..records.tables import FileContent, Unreadable
from ..records.usage import GATE, split_key
from ..records.value_text import show
from ..records.values import is_number, to_number
from ..status.state import RunState, change_names
from ..status.states import get_states
from ..store.catalog import Catalog, RunRecord
from .files import read_files
from .groups import Result, ResultGroup, Seed, split_by_parameters, split_by_seed, with_parameter
from .labels import format_label, short_labels
from .lineage import JobKey, Lineage, LineageReader, Origins, contested_keys, key_names
from .metrics import DEFAULT_METRICS, ROLLOUT_METRICS

MADE_WITH = "made_with"  # The parameter that tells apart the rows of seeds that were made differently.


def recorded_groups(
    config: Config,
    catalog: Catalog,
    states: Sequence[RunState],
    metrics: Sequence[str],
    with_stale: bool = False,
) -> list[ResultGroup]:
    grouped: dict[tuple[str, str], list[RunState]] = {}
    for state in states:
        grouped.setdefault(state.record.experiment.key, []).append(state)
    scored = [members for members in grouped.values() if have_results(members)]
    if states and not scored:
        job = states[-1].record.run.job
        if job in config.jobs:
            fix = "Name its result file in hpcjobs.yaml, and submit with --force."
        else:
            fix = "Name its files with --from, or make a job of the script with `hpcjobs import`."
        raise InputError(f"{job} has no `result` to collect. {fix}")
    skipped = [state.record for state in states if state.state == "skipped"]
    upstream = {
        home: get_states(home, [record.run for record in skipped if record.catalog is home])
        for home in {record.catalog for record in skipped}
    }
    groups = [_read_group(config, members, upstream, metrics, with_stale) for members in scored]
    parts = []
    for group in _split_by_lineage(LineageReader(catalog), groups, scored):
        if group.job in config.jobs and not config.jobs[group.job].average_seeds:
            parts += split_by_seed(group)
        else:
            parts += split_by_parameters(group)
    catalog.comparer.remember()
    return parts


def have_results(states: Sequence[RunState]) -> bool:
    """Whether the runs declare a result, or still have one from when their job did."""
    return any(state.record.files.spec.result or state.record.result_file.exists() for state in states)


def _read_group(
    config: Config,
    states: Sequence[RunState],
    upstream: Mapping[Catalog, Mapping[Run, RunState]],
    metrics: Sequence[str],
    with_stale: bool,
) -> ResultGroup:
    spec, experiment = states[0].record.files.spec, states[0].record.experiment
    declared = [
        *filter(None, [config.jobs[spec.job].metric if spec.job in config.jobs else None, spec.metric])
    ]
    wanted = metrics or declared or DEFAULT_METRICS
    results, missing, waiting, cut_off = {}, {}, set(), []
    for state in states:
        seed = state.record.run.seed
        is_stale = state.state == "stale" and state.record.is_done
        if state.state != "done" and not (is_stale and with_stale):
            place = f" on {state.record.place}" if state.record.place else ""
            missing[seed] = state.with_cause + place + (f": {state.detail}" if state.detail else "")
            if not _has_failed(state, upstream.get(state.record.catalog, {})):
                waiting.add(seed)
            continue
        outdated = change_names(state.outdated, state.record.run.job) if state.outdated else []
        if is_stale:
            outdated.insert(0, f"stale, as {state.detail.split('. If ')[0]}")
        try:
            content = recorded_result(state.record, wanted)
            results[seed] = Result(content.data, outdated)
            cut_off += [f"is incomplete: {content.warning}"] if content.warning else []
        except Unreadable as error:
            missing[seed] = f"{error}. To make it again, submit that seed with --force"
    warnings = [
        f"may be stale: {state.detail}. To check: {state.record.files.command('submit')}"
        for state in states
        if state.cause == UNCHECKED
    ]
    if ROLLOUT_METRICS[0] in declared:
        declared += ROLLOUT_METRICS[1:]
    return ResultGroup(
        *experiment.key,
        spec.params,
        results,
        missing,
        declared,
        [*warnings[:1], *cut_off],
        waiting=waiting,
        experiment=experiment,
    )


def recorded_result(record: RunRecord, metrics: Sequence[str]) -> FileContent:
    """Raises Unreadable."""
    try:
        return FileContent(read_result(record.result_text))
    except Unreadable:
        if not (logs := record.files.kept_logs(record.attempts)):
            raise
    content = read_files(logs, metrics)
    return content._replace(data=as_result(content.data))


def _has_failed(state: RunState, upstream: Mapping[Run, RunState]) -> bool:
    """Whether the seed failed. That includes a failed upstream run and a closed gate."""

    def blockers(run: Run) -> list[Run]:
        return upstream[run].record.files.upstream if upstream[run].state == "skipped" else []

    above = upstream_first(state.record.files.upstream, blockers) if state.state == "skipped" else []
    return any(
        each.is_gate_closed or (each.state == "failed" and each.cause != "not-submitted")
        for each in (state, *map(upstream.__getitem__, above))
    )


def _split_by_lineage(
    reader: LineageReader, groups: Sequence[ResultGroup], states: Sequence[Sequence[RunState]]
) -> list[ResultGroup]:
    """A row for each set of seeds that were made alike, with notes on how the rows differ from each other."""
    by_seed = [
        {s.record.run.seed: reader.origins(s.record) for s in members if s.record.run.seed in group.results}
        for group, members in zip(groups, states, strict=True)
    ]
    contested = contested_keys(frozenset().union(*(origins for own in by_seed for origins in own.values())))
    rows = [
        row
        for group, own in zip(groups, by_seed, strict=True)
        for row in _rows(reader, group, own, contested)
    ]
    # A difference from today's files is marked as outdated already.
    marked = {
        (change.job, change.key) for members in states for state in members for change in state.outdated
    }
    unmarked = [key for key in contested if key not in marked and split_key(key[1])[0] != GATE]
    return _with_differences(reader, rows, unmarked) if unmarked else rows


def _rows(
    reader: LineageReader, group: ResultGroup, by_seed: Mapping[Seed, Origins], contested: Sequence[JobKey]
) -> list[ResultGroup]:
    parts: list[Origins] = []
    places: dict[Origins, int] = {}
    for origins in dict.fromkeys(by_seed.values()):
        alike = (place for place, part in enumerate(parts) if not reader.unlike(part, origins, contested))
        place = places[origins] = next(alike, len(parts))
        parts[place : place + 1] = [origins.union(*parts[place : place + 1])]
    if len(parts) < 2:
        origins = parts[0] if parts else frozenset()
        mixed = reader.unlike(origins, origins, contested) if None in by_seed else []
        notes = [f"gathers seeds that differ in {some_names(key_names(mixed, group.job))}"] if mixed else []
        return [replace(group, lineage=Lineage(reader, origins), unlike=notes)]
    pairs = itertools.combinations(parts, 2)
    differing = {key for one, other in pairs for key in reader.unlike(one, other, contested)}
    keys, rows = [key for key in contested if key in differing], list[ResultGroup]()
    warning = f"is one of {len(parts)} rows, as the seeds differ in {some_names(key_names(keys, group.job))}"
    if len({origin.place for part in parts for origin in part}) > 1:
        warning += f". If that is harmless: hpcjobs accept {group.job}"
    for place, part in enumerate(parts):
        label = reader.describe(part, keys, group.job)
        if any(row.params[MADE_WITH] == label for row in rows):
            label += f" ({place + 1})"
        results = {seed: result for seed, result in group.results.items() if places[by_seed[seed]] == place}
        row = replace(with_parameter(group, MADE_WITH, label), results=results, lineage=Lineage(reader, part))
        rows.append(row if place else replace(row, warnings=[*row.warnings, warning]))
    return rows


def _with_differences(
    reader: LineageReader, rows: Sequence[ResultGroup], keys: Sequence[JobKey]
) -> list[ResultGroup]:
    """For each key, a row is checked against the first row of its job that used it."""
    labels = short_labels({(row.job, row.name): row.described for row in rows}).of
    references: dict[str, list[tuple[ResultGroup, Origins]]] = {}
    seen: dict[str, set[JobKey]] = {}
    checked = []
    for row in rows:
        origins, notes = row.lineage.origins if row.lineage else frozenset(), []
        known = references.setdefault(row.job, [])
        for other, theirs in known:
            is_same_group = other.name.rpartition("/")[2] == row.name.rpartition("/")[2]
            if not is_same_group and (unlike := reader.unlike(origins, theirs, keys)):
                title = format_label(labels[other.job, other.name])
                notes = [f"differs from {title} in {some_names(key_names(unlike, row.job))} too"]
                break
        used = {key for key in keys if any(o.job == key[0] and o.version(key[1]) for o in origins)}
        if used - seen.setdefault(row.job, set()):
            seen[row.job] |= used
            known.append((row, origins))
        checked.append(replace(row, unlike=[*row.unlike, *notes]))
    return checked


def recorded_gate(provenance: Mapping[str, Any]) -> GateDecision | None:
    """The gate's decision in a run's provenance, or None if it is absent or damaged."""
    gate = provenance.get("gate")
    if not isinstance(gate, dict) or not isinstance(gate.get("passed"), bool):
        return None
    value, threshold = (
        to_number(gate[k]) if is_number(gate.get(k)) else None for k in ("value", "threshold")
    )
    job, metric, why = (show(gate.get(key)) for key in ("job", "metric", "why"))
    chosen = gate["chosen"] if isinstance(gate.get("chosen"), dict) else {}
    return GateDecision(
        job, metric, value, threshold, gate["passed"], why, {k: show(v) for k, v in chosen.items()}
    )
