"""From a request to started runs: look, plan, check, record, and only then dispatch."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ..config.project import Config
from ..errors import Error, InputError
from ..plan.runs import KnownStates, Plan, Targets, by_job, make_plan, runs_of
from ..records.fingerprints import code_files, digest
from ..records.layout import Layout, Run, run_label
from ..records.run_files import is_written, names_inside
from ..status.select import all_runs, with_downstream
from ..status.state import LIVE, RunState
from ..status.states import failed_upstream, get_states
from ..store.catalog import Catalog
from ..store.lock import submit_lock
from .batches import Batch, make_batches, record_intent
from .cancel import stop
from .checks import check_outputs_differ, check_plan
from .local import LocalRunner, Progress

log = logging.getLogger("hpcjobs")


@dataclass(frozen=True)
class Request:
    targets: Targets
    force: bool = False
    deps: bool = True
    max_running: int | None = None


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    states: Mapping[Run, RunState]
    batches: list[Batch]
    outdated: list[Run]


def prepare(config: Config, request: Request) -> Prepared:
    groups = runs_of(request.targets)
    catalog = Catalog(config.layout, {group: group.spec for group in groups.values()}.values())
    rivals = _writing_elsewhere(catalog) if any(g.writes_elsewhere for g in set(groups.values())) else []
    states = get_states(catalog, [*groups, *rivals])
    standing = KnownStates(
        reusable={run for run, state in states.items() if state.is_reusable or state.is_closed},
        waiting={run for run, state in states.items() if state.state == "pending"},
        running={run for run, state in states.items() if state.state == "running"},
        disowned={run for run, state in states.items() if state.record.is_forced},
        has_fallen_back=cache(lambda run: _has_fallen_back(states, run)),
        is_cleaned=cache(lambda run: states[run].record.files.is_cleaned()),
    )
    wanted = {group.run(seed) for group, seeds in request.targets for seed in seeds}
    plan = make_plan(groups, wanted, standing, request.force, request.deps)
    for run in (run for run in plan.live if not states[run].verified):
        raise Error(
            f"cannot tell whether {run_label(run)} is still live ({states[run].detail}). "
            "Nothing was submitted."
        )
    check_plan(config, plan)
    check_outputs_differ(config.layout, plan, {run: states[run] for run in rivals}, request.force)
    outdated = _built_on(catalog, plan, [run for run in plan.start if states[run].record.is_done])
    return Prepared(plan, states, make_batches(config, plan, states, request.max_running), outdated)


def _writing_elsewhere(catalog: Catalog) -> list[Run]:
    """Of every job, since one that was copied from another may well keep its path."""
    specs = ((run, catalog.spec(run.job, run.group)) for run in all_runs(catalog))
    return [run for run, spec in specs if names_inside((*spec.outputs, spec.result)) is None]


def _has_fallen_back(states: Mapping[Run, RunState], run: Run) -> bool:
    record = states[run].record
    failed = failed_upstream(record, [states[up] for up in record.files.upstream])
    return bool(failed) and states[run].state != "stale" and bool(record.provenance().get("gate"))


def _built_on(catalog: Catalog, plan: Plan, redone: Sequence[Run]) -> list[Run]:
    """The done runs that will be stale once these are redone. None may be reading their folders."""
    starting = set(plan.start)
    below = [run for run in with_downstream(catalog, redone) if run not in starting] if redone else []
    states = get_states(catalog, below)
    for run in (run for run in below if states[run].state == "running"):
        for up in starting.intersection(states[run].record.files.upstream):
            raise InputError(
                f"{run_label(up)} would be redone while {run_label(run)} is reading it. "
                f"Wait for that, or: {states[run].record.files.command('cancel')}"
            )
    return [run for run in below if states[run].state == "done"]


def submit(config: Config, request: Request, progress: Progress) -> Prepared:
    """On Slurm this returns at once. Here, it returns when the runs have ended."""
    layout = config.layout
    if not config.site.is_local:
        from .cluster import Dispatcher, require_slurm

        require_slurm(config)
    # Before the lock, which makes folders, so that bad input leaves none behind.
    first = None if layout.records.exists() else prepare(config, request)
    with submit_lock(layout):
        prepared = first if first and not Catalog(layout).jobs() else prepare(config, request)
        plan, states = prepared.plan, prepared.states
        report_skipped(layout, prepared)
        # These wait behind an upstream run that has failed or is about to be redone.
        stop([states[run] for run in plan.start if states[run].live], "replaced by a new submission")
        record_intent(config, plan, prepared.batches)
        if not config.site.is_local:
            Dispatcher(config, prepared.batches).dispatch()
    if config.site.is_local:
        LocalRunner(config, plan, prepared.batches, progress).run()
    return prepared


def report_skipped(layout: Layout, prepared: Prepared) -> None:
    plan = prepared.plan
    if prepared.outdated:
        log.warning("These rest on a run that is redone, and become stale: %s.", by_job(prepared.outdated))
    for run in (run for run in plan.start if plan.groups[run].writes_elsewhere):
        record = prepared.states[run].record
        paths = record.files.outside_outputs().values() if run in plan.forced or not record.attempts else ()
        if there := [path for path in paths if path.is_file() or (run in plan.forced and is_written(path))]:
            log.info(
                "Outputs that are there already, such as %s, will be moved to their run's archive.", there[0]
            )
            break
    if plan.live:
        log.info("Already queued or running: %s.", by_job(plan.live))
    closed = [run for run in plan.done if prepared.states[run].is_closed]
    done = [run for run in plan.done if not prepared.states[run].is_closed]
    if closed:
        log.info("Behind a closed gate: %s.", by_job(closed))
    if not done:
        return
    log.info("Already done: %s.", by_job(done))
    # One run stands for its group, so that skipping a thousand runs opens a few files.
    samples = {run[:2]: run for run in done}.values()
    with contextlib.suppress(OSError):
        code = digest(code_files(layout.project, [layout.root, layout.records]))
        made = {run: prepared.states[run].record.provenance() for run in samples}
        for key, words in (("code", "The code"), ("setting", "`env`, `setup`, `modules` or `render`")):
            now = {run: code if key == "code" else plan.groups[run].job.setting for run in samples}
            older = dict.fromkeys(run.job for run in samples if made[run].get(key, now[run]) != now[run])
            if older:
                log.warning(
                    "%s has changed since %s ran. To run again, use --force, or change the job's `version`.",
                    words,
                    " and ".join(older),
                )


def pause_after(seconds_waited: float) -> float:
    """Sites ask that the controller is not polled every few seconds."""
    return min(60, 1 + seconds_waited / 8)


def look(layout: Layout, runs: Sequence[Run]) -> list[RunState]:
    found = get_states(Catalog(layout), runs)
    return [found[run] for run in runs]


def wait(layout: Layout, runs: Sequence[Run], progress: Progress) -> list[RunState]:
    began = time.monotonic()
    while True:
        states = look(layout, runs)
        progress(states)
        if not any(state.state in LIVE for state in states):
            return states
        time.sleep(pause_after(time.monotonic() - began))
