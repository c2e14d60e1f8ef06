"""Groups of results from the project's own runs, with how each run was made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..config.project import Config
from ..errors import InputError
from ..records.formats import GateDecision
from ..records.layout import Run
from ..records.metrics import Unreadable, read_result
from ..records.values import is_number, show, to_number
from ..status.state import RunState
from ..status.states import get_states
from ..store.catalog import Catalog, RunRecord
from .groups import Result, ResultGroup, split_by_parameters, split_by_seed


def recorded_groups(config: Config, states: Sequence[RunState]) -> list[ResultGroup]:
    grouped: dict[tuple[str, str], list[RunState]] = {}
    for state in states:
        grouped.setdefault((state.record.run.job, state.record.run.group), []).append(state)
    scored = [members for members in grouped.values() if have_results(members)]
    if states and not scored:
        job = states[-1].record.run.job
        if job in config.jobs:
            fix = "Name its JSON file in hpcjobs.yaml, and submit with --force."
        else:
            fix = "Name its files with --from, or make a job of the script with `hpcjobs import`."
        raise InputError(f"{job} has no `result` to collect. {fix}")
    catalog = Catalog(config.layout)
    trait_reader = _TraitReader(catalog)
    upstream = get_states(catalog, [state.record.run for state in states if state.state == "skipped"])
    parts = []
    for group in (_read_group(config, members, trait_reader, upstream) for members in scored):
        if group.job in config.jobs and not config.jobs[group.job].average_seeds:
            parts += split_by_seed(group)
        else:
            parts += split_by_parameters(group)
    return parts


def have_results(states: Sequence[RunState]) -> bool:
    """Whether the runs declare a result, or still have one from when their job did."""
    return any(state.record.files.spec.result or state.record.result_file.exists() for state in states)


def _read_group(
    config: Config, states: Sequence[RunState], trait_reader: _TraitReader, upstream: Mapping[Run, RunState]
) -> ResultGroup:
    results, missing, warnings, waiting = {}, {}, [], set()
    for state in states:
        seed = state.record.run.seed
        if state.state != "done":
            missing[seed] = state.with_cause + (f": {state.detail}" if state.detail else "")
            if not _has_failed(state, upstream):
                waiting.add(seed)
            continue
        if state.record.files.spec.gathered:
            warnings += [
                f"gathers seeds with different {trait}" for trait in trait_reader.mixed(state.record)
            ]
        try:
            results[seed] = Result(read_result(state.record.result_text), trait_reader.traits(state.record))
        except Unreadable as error:
            missing[seed] = f"{error}. To make it again, submit that seed with --force"
    spec = states[0].record.files.spec
    declared = (config.jobs[spec.job].metric if spec.job in config.jobs else None, spec.metric)
    metrics, warnings = [name for name in declared if name], [*dict.fromkeys(warnings)]
    return ResultGroup(
        spec.job, spec.group, spec.params, results, missing, metrics, warnings, waiting=waiting
    )


def _has_failed(state: RunState, upstream: Mapping[Run, RunState]) -> bool:
    """Whether the seed failed. That includes a failed upstream run and a closed gate."""
    if state.state != "skipped":
        return state.state == "failed" and state.cause != "not-submitted"
    return state.is_gate_closed or any(
        _has_failed(upstream[up], upstream) for up in state.record.files.upstream
    )


# The keys of provenance.json that a group's seeds should agree on, and what a warning calls them.
_TRAITS = {
    "code": "code versions",
    "image_stamp": "images",
    "setting": "settings (env, setup, modules or render)",
}
_TraitValues = dict[str, set[str]]


class _TraitReader:
    """Reads how a run and its upstream runs were made. The job that scores seldom does the training.

    The index tells which runs were made alike, so only one provenance file is opened for all of them.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_provenance: dict[tuple[str, str], dict[str, str]] = {}
        self._by_run: dict[Run, _TraitValues] = {}

    def traits(self, record: RunRecord) -> Mapping[str, str]:
        """The traits of the run and its upstream runs. A group's seeds should agree on them."""
        own = self._own_traits(record)
        if not record.files.upstream:
            return own
        return own | {
            trait: " and ".join(sorted(values)) for trait, values in self._upstream_traits(record).items()
        }

    def mixed(self, record: RunRecord) -> list[str]:
        """The traits that differ among the seeds that this run gathers."""
        return [trait for trait, values in self._upstream_traits(record).items() if len(values) > 1]

    def _own_traits(self, record: RunRecord) -> dict[str, str]:
        job, provenance_digest = (
            record.run.job,
            record.index_entry.provenance_digest if record.index_entry else "",
        )
        if not provenance_digest or not self._by_provenance.get((job, provenance_digest)):
            provenance = record.provenance()
            own = {trait: str(provenance[key]) for key, trait in _TRAITS.items() if provenance.get(key)}
            if decision := recorded_gate(provenance):
                own[f"branches at the gate of {job}"] = "passed" if decision.passed else "fallen back"
            self._by_provenance[job, provenance_digest] = own
        return self._by_provenance[job, provenance_digest]

    def _upstream_traits(self, record: RunRecord) -> _TraitValues:
        found: _TraitValues = {}
        for run in record.files.upstream:
            for trait, values in self._passed_downstream(run).items():
                found.setdefault(trait, set()).update(values)
        return found

    def _passed_downstream(self, run: Run) -> _TraitValues:
        if run not in self._by_run:
            record = self._catalog.record(run)
            found = self._by_run[run] = self._upstream_traits(record)
            # A failed run has no effect on a run whose gate fell back from it.
            if record.is_done:
                for trait, value in self._own_traits(record).items():
                    name = f"{trait} of {run.job}" if trait in _TRAITS.values() else trait
                    found[name] = {value}
        return self._by_run[run]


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
