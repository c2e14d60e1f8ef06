"""From a request to started runs: read states, plan, check, record, and only then dispatch."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ..config.project import Config
from ..errors import Error, InputError
from ..plan.groups import Group
from ..plan.runs import KnownStates, Plan, Targets, describe_runs, make_plan, runs_of
from ..records.layout import Run, run_label
from ..records.run_files import is_written, names_inside
from ..status.changes import ChangeFinder
from ..status.select import all_runs, with_downstream
from ..status.state import LIVE, RunState
from ..status.states import Progress, failed_upstream, get_states
from ..store.catalog import HASHING_FOR_RESULTS, Catalog
from ..store.lock import submit_lock
from .backend import Backend, backend_for
from .cancel import stop
from .checks import check_outputs_differ, check_owner, check_plan
from .definitions import report_edited_jobs
from .outdated import runs_to_redo
from .scripts import array_tasks
from .submissions import ArraySubmission, make_submissions, record_intent

log = logging.getLogger("hpcjobs")


@dataclass(frozen=True)
class SubmitRequest:
    """`config` is the project's, with the job added if that is a user's sbatch script.

    `redo` starts afresh what is outdated. `name` and `note` are for the targets, also if those are done.
    """

    config: Config
    targets: Targets
    force: bool = False
    deps: bool = True
    max_running: int | None = None
    redo: bool = False
    name: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class PreparedSubmit:
    """All that a submit would do. `becoming_stale` are done runs that rest on one that it would redo."""

    plan: Plan
    states: Mapping[Run, RunState]
    arrays: list[ArraySubmission]
    becoming_stale: list[Run]
    core_seconds: int


@dataclass(frozen=True)
class SubmitResult:
    """`states` are the final ones, or None if the runs were not waited for."""

    plan: Plan
    backend: Backend
    states: list[RunState] | None


def prepare(request: SubmitRequest) -> PreparedSubmit:
    """Make every check and render every script, but start nothing."""
    config = request.config
    groups = runs_of(request.targets)
    check_owner(config.layout)
    specs = {group: group.spec for group in groups.values()}.values()
    catalog = Catalog(config.layout, specs, HASHING_FOR_RESULTS)
    outside_writers = (
        _writing_elsewhere(catalog) if any(g.writes_elsewhere for g in set(groups.values())) else []
    )
    states = get_states(catalog, [*groups, *outside_writers])
    known = KnownStates(
        reusable={run for run, state in states.items() if state.is_reusable or state.is_gate_closed},
        waiting={run for run, state in states.items() if state.state == "pending"},
        running={run for run, state in states.items() if state.state == "running"},
        already_forced={run for run, state in states.items() if state.record.is_forced},
        took_gate_fallback=cache(lambda run: _took_gate_fallback(states, run)),
        is_cleaned=cache(lambda run: states[run].record.files.is_cleaned()),
    )
    _check_shard_counts(groups, states)
    wanted = {group.run(seed) for group, seeds in request.targets for seed in seeds}
    finder = ChangeFinder(config, catalog, {run.job for run in wanted})
    plan = make_plan(groups, wanted, known, request.force, request.deps)
    if redo := runs_to_redo(finder, plan, states, wanted, request.redo):
        plan = make_plan(groups, wanted, known, request.force, request.deps, redo)
    report_edited_jobs(config, catalog, plan)
    for run in plan.live:
        if not states[run].verified:
            raise Error(
                f"cannot tell whether {run_label(run)} is still live ({states[run].detail}). "
                "Nothing was submitted."
            )
    check_plan(config, plan)
    check_outputs_differ(config.layout, plan, {run: states[run] for run in outside_writers}, request.force)
    stale = _becoming_stale(catalog, plan, [run for run in plan.start if states[run].record.is_done])
    arrays = make_submissions(config, catalog, plan, states, request.max_running)
    return PreparedSubmit(plan, states, arrays, stale, sum(_core_seconds(config, array) for array in arrays))


def _check_shard_counts(groups: Mapping[Run, Group], states: Mapping[Run, RunState]) -> None:
    for run, group in groups.items():
        record = states[run].record
        if group.shards and states[run].live and len(record.shards) not in (0, len(group.shards)):
            raise InputError(
                f"{run_label(run)} is live in {len(record.shards)} shards. Wait for it, or: "
                f"{record.files.command('cancel')}"
            )


def _core_seconds(config: Config, array: ArraySubmission) -> int:
    """What Slurm would set aside for its tasks, by the site's rules."""
    asked, node = config.allocation(array.job, len(array.runs)), config.site.whole_nodes
    tasks, _ = array_tasks(array.job, array.runs, None)
    return len(tasks) * asked.nodes * (node.cpus if node and not asked.wants_gpu else asked.cpus) * asked.time


def _writing_elsewhere(catalog: Catalog) -> list[Run]:
    """The runs with outputs outside their folders. All jobs count: a copied job may well keep its path."""
    specs = ((run, catalog.spec(run.job, run.group)) for run in all_runs(catalog))
    return [run for run, spec in specs if names_inside((*spec.outputs, spec.result)) is None]


def _took_gate_fallback(states: Mapping[Run, RunState], run: Run) -> bool:
    record = states[run].record
    failed = failed_upstream(record, [states[up] for up in record.files.upstream])
    return bool(failed) and states[run].state != "stale" and bool(record.provenance().get("gate"))


def _becoming_stale(catalog: Catalog, plan: Plan, redone: Sequence[Run]) -> list[Run]:
    """The done runs that will be stale once these are redone. Raises if a live run reads one."""
    starting = set(plan.start)
    below = [run for run in with_downstream(catalog, redone) if run not in starting] if redone else []
    states = get_states(catalog, below)
    for run in below:
        up = next((up for up in states[run].record.files.upstream if up in starting), None)
        if up and states[run].state in LIVE:
            reading = "is reading it" if states[run].state == "running" else "is queued to read it"
            raise InputError(
                f"{run_label(up)} would be redone while {run_label(run)} {reading}. "
                f"Wait for that, or: {states[run].record.files.command('cancel')}"
            )
    return [run for run in below if states[run].state == "done"]


def submit(request: SubmitRequest, wait: bool, progress: Progress) -> SubmitResult:
    """Without `wait` this returns as soon as Slurm has the jobs. A local site always waits."""
    config, layout = request.config, request.config.layout
    backend = backend_for(config)
    # A new project is checked before the lock, which makes folders, so that bad input leaves none behind.
    prepared = None if layout.records.exists() else prepare(request)
    with submit_lock(layout):
        check_owner(layout, claim=True)
        if prepared is None or Catalog(layout).jobs():  # Another submit may have got the lock first.
            prepared = prepare(request)
        plan, states = prepared.plan, prepared.states
        _report_plan(prepared)
        # These wait behind an upstream run that has failed or is about to be redone.
        stop([states[run] for run in plan.start if states[run].live], "replaced by a new submission")
        record_intent(config, plan, prepared.arrays)
        if request.name is not None or request.note is not None:
            keys = [(group.job.name, group.name) for group, _ in request.targets]
            Catalog(layout).experiments.describe(keys, name=request.name, note=request.note)
        backend.submit(prepared.arrays)
    backend.request_notice(plan, states)
    final_states = backend.wait(plan, progress) if wait or config.site.is_local else None
    return SubmitResult(plan, backend, final_states)


def _report_plan(prepared: PreparedSubmit) -> None:
    plan = prepared.plan
    by_reason: dict[str, list[Run]] = {}
    for run in (run for run in plan.start if prepared.states[run].cause == "input-changed"):
        by_reason.setdefault(prepared.states[run].detail, []).append(run)
    for reason, runs in by_reason.items():
        log.info("Running %s again: %s.", describe_runs(runs), reason)
    if prepared.becoming_stale:
        log.warning(
            "These rest on a run that is redone, and become stale unless it makes the same again: %s.",
            describe_runs(prepared.becoming_stale),
        )
    for run in (run for run in plan.start if plan.groups[run].writes_elsewhere):
        record = prepared.states[run].record
        paths = record.files.outside_outputs().values() if run in plan.forced or not record.attempts else ()
        if there := [path for path in paths if path.is_file() or (run in plan.forced and is_written(path))]:
            log.info(
                "Outputs that are there already, such as %s, will be moved to their run's archive.", there[0]
            )
            break
    if plan.live:
        log.info("Already queued or running: %s.", describe_runs(plan.live))
    closed = [run for run in plan.done if prepared.states[run].is_gate_closed]
    done = [run for run in plan.done if not prepared.states[run].is_gate_closed]
    if closed:
        log.info("Behind a closed gate: %s.", describe_runs(closed))
    if done:
        log.info("Already done: %s.", describe_runs(done))
