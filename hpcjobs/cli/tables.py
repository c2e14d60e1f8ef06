"""The tables that `status`, `submit` and `submit --dry-run` print."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click

from ..config.units import format_megabytes, format_seconds
from ..errors import spelt_out
from ..records.advice import command_line, on_remote, picking
from ..records.layout import format_seeds
from ..records.secrets import redact
from ..results.labels import LABEL_WIDTH, Described, Label, differing_params, format_label, short_labels
from ..results.terminal import align_columns, fit_columns, terminal_width, wrapped
from ..status.state import LIVE, RunState, add_owner_columns, describe_changes
from ..status.states import CODE_CHANGED
from . import options

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

    from ..config.jobs import Job
    from ..dispatch.submit import PreparedSubmit
    from ..plan.runs import Plan
    from ..store.experiments import GroupKey

_COLOURS = {"done": "green", "failed": "red", "running": "cyan", "stale": "yellow", "skipped": "yellow"}


def _described(states: Sequence[RunState]) -> dict[GroupKey, Described]:
    records = {key_of(state): state.record for state in states}
    return {key: Described(record.files.spec.params, record.experiment) for key, record in records.items()}


def labels_of(states: Sequence[RunState]) -> Mapping[GroupKey, Label]:
    return short_labels(_described(states)).of


def key_of(state: RunState) -> GroupKey:
    return state.record.experiment.key


def title(state: RunState, label: dict[str, str]) -> str:
    run = state.record.run
    return " ".join(
        filter(None, [run.job, format_label(label), "" if run.seed is None else f"seed {run.seed}"])
    )


def _buckets(states: Sequence[RunState]) -> list[list[RunState]]:
    buckets: dict[tuple[object, ...], list[RunState]] = {}
    for state in states:
        is_telling = state.state in LIVE or state.is_gate_closed or state.cause == CODE_CHANGED
        key: tuple[object, ...] = key_of(state), state.state, state.cause, state.verified, state.outdated
        key += state.record.user, state.record.place, state.other_places
        buckets.setdefault((*key, state.detail if is_telling else None), []).append(state)
    return list(buckets.values())


def _note(bucket: Sequence[RunState]) -> str:
    first = bucket[0]
    progress = "; ".join(filter(None, (state.progress for state in bucket[:3])))
    cause = first.cause if first.cause not in (first.state, "upstream-failed") else None
    note = ": ".join(filter(None, [cause, first.detail, progress])).split("\n")[0]
    outdated = first.outdated and f"outdated: {describe_changes(first.outdated, first.record.run.job)}"
    return spelt_out("; ".join(part for part in (note, outdated, first.other_places) if part))


def table(states: Sequence[RunState]) -> list[str]:
    """One row for the seeds of a group that are in the same state."""
    jobs = dict.fromkeys(state.record.run.job for state in states)
    room = terminal_width() - 42 - max(map(len, jobs), default=0)
    labels = short_labels(_described(states), min(LABEL_WIDTH, max(24, room)))
    rows = [["job", "seeds", "state", "elapsed", "attempts", ""]]
    buckets = _buckets(states)
    for bucket in buckets:
        first = bucket[0]
        # Unless the index has the times, take a sample, so that only a few records are opened.
        timed = (
            bucket
            if first.state == "done" and all(state.record.index_entry for state in bucket)
            else bucket[:20]
        )
        elapsed = max((seconds for state in timed if (seconds := state.elapsed) is not None), default=None)
        rows.append(
            [
                f"{first.record.run.job} {format_label(labels.of[key_of(first)])}".strip(),
                _seeds(bucket),
                first.state if first.verified else f"{first.state}?",
                "-" if elapsed is None else format_seconds(elapsed),
                str(max(state.attempts for state in bucket)),
                _note(bucket),
            ]
        )
    add_owner_columns(rows, [bucket[:1] for bucket in buckets])
    usual = (f"{job}, {text}" for job in jobs for text in labels.usual_line(job))
    return [*fit_columns(rows), *(line for text in usual for line in wrapped(text))]


def _seeds(bucket: Sequence[RunState]) -> str:
    listed = format_seeds(state.record.run.seed for state in bucket) or "-"
    return listed if len(listed) <= 24 else f"{listed[:12].rpartition(',')[0]},… ({len(bucket):,})"


def advice(states: Sequence[RunState]) -> Iterator[str]:
    """What to type next."""
    return (on_remote(line, options.answered_remote()) for line in _advice(states))


def _advice(states: Sequence[RunState]) -> Iterator[str]:
    for remote in dict.fromkeys(
        state.record.remote for state in states if state.pulled and not state.verified
    ):
        yield f"? marks the state at the last pull. To see it now: hpcjobs --on {remote} status"
    if not all(state.verified or state.pulled for state in states):
        yield "? marks the last known state, which could not be checked just now."
    failed = [state for state in states if has_failed(state)]
    behind = [state for state in states if state.state in ("stale", "skipped") and not state.is_gate_closed]
    for own in _by_job(failed):
        yield f"To see why: {_command('explain', own)}    To run again: {_command('retry', own)}"
    for own in _by_job([] if failed else behind):
        redo = " --redo" if any(state.cause == CODE_CHANGED for state in own) else ""
        yield f"To run what is stale or skipped: {_command('retry', own)}{redo}"
    for own in _by_job([state for state in states if _has_own_change(state)]):
        explain, accept = _command("explain", own), _command("accept", own)
        yield f"To see what changed: {explain}    If it is harmless: {accept}"
    if any(state.outdated and state.state == "done" for state in states):
        yield "To run what is outdated again, submit it with --redo."


def has_failed(state: RunState) -> bool:
    return state.state == "failed" or (state.state in LIVE and any(s.state == "failed" for s in state.shards))


def _has_own_change(state: RunState) -> bool:
    return state.cause == CODE_CHANGED or any(change.job == state.record.run.job for change in state.outdated)


def _by_job(states: Sequence[RunState]) -> Iterable[list[RunState]]:
    jobs: dict[tuple[str, str | None], list[RunState]] = {}
    for state in states:
        jobs.setdefault((state.record.run.job, state.record.remote), []).append(state)
    return jobs.values()


def _command(verb: str, states: Sequence[RunState]) -> str:
    """For these runs of one job: their seeds, and the parameters that were given to them all."""
    specs, first = {key_of(state): state.record.files.spec for state in states}.values(), states[0].record
    # `accept` must not cover a group that was not shown.
    shared = picking(specs, first.sibling_groups() if verb == "accept" else ())
    seeds = [state.record.run.seed for state in states]
    command = redact(command_line(verb, first.files.spec, seeds, shared))
    return on_remote(command, {"retry": first.remote, "accept": states[0].remote_to_accept_on}.get(verb))


@contextlib.contextmanager
def live_table() -> Iterator[Callable[[Sequence[RunState]], None]]:
    """A table that redraws itself on a terminal. Elsewhere, a line for each change of state."""
    if not sys.stderr.isatty():
        yield _change_log()
        return
    with contextlib.ExitStack() as stack:
        display = functools.cache(lambda: stack.enter_context(_rich_display()))  # Only if a table is drawn.
        yield lambda states: display().update(_coloured_table(states), refresh=True)


def _rich_display() -> Live:
    from rich.console import Console
    from rich.live import Live

    return Live(console=Console(stderr=True, highlight=False), auto_refresh=False, transient=True)


def _coloured_table(states: Sequence[RunState]) -> Text:
    from rich.text import Text

    done = sum(state.state == "done" for state in states)
    text = Text(
        "\n".join([*table(states), f"{done} of {len(states)} done"]), no_wrap=True, overflow="ellipsis"
    )
    for word, colour in _COLOURS.items():
        text.highlight_regex(rf"(?<=  ){word}\b", colour)
    return text


def _change_log() -> Callable[[Sequence[RunState]], None]:
    seen: dict[object, str] = {}

    def show(states: Sequence[RunState]) -> None:
        labels = labels_of(states)
        for state in states:
            now = "held" if state.is_held else state.state
            if seen.setdefault(state.record.run, "pending" if state.live else now) != now:
                words = state.detail if state.is_held else state.with_cause
                click.echo(f"{title(state, labels[key_of(state)])}: {words}", err=True)
                seen[state.record.run] = now

    return show


def preview(prepared: PreparedSubmit) -> Iterator[str]:
    from ..plan.runs import describe_runs

    plan = prepared.plan
    yield from _plan_table(plan)
    yield ""
    closed = [run for run in plan.done if prepared.states[run].is_gate_closed]
    done = [run for run in plan.done if not prepared.states[run].is_gate_closed]
    for words, runs in (("Would start", plan.start), ("Live", plan.live), ("Done", done)):
        yield f"{words}: {describe_runs(runs) or 'nothing'}"
    for words, runs in (("Behind a closed gate", closed), ("Would become stale", prepared.becoming_stale)):
        if runs:
            yield f"{words}: {describe_runs(runs)}"
    yield _asked(plan, prepared.core_seconds)


def _plan_table(plan: Plan) -> Iterator[str]:
    groups = {run[:2]: plan.groups[run] for run in plan.whole_runs}
    seeds: dict[GroupKey, list[list[int | None]]] = {key: [[], [], []] for key in groups}
    for place, runs in enumerate((plan.start, plan.live, plan.done)):
        for job, group_name, seed in runs:
            if (job, group_name) in seeds:
                seeds[job, group_name][place].append(seed)
    labels = differing_params({key: group.params for key, group in groups.items()})
    resource_cells = functools.cache(_resource_cells)
    rows = [["job", "start", "live", "done", "nodes", "gpu", "cpus", "mem", "time"]]
    for key, group in groups.items():
        rows.append(
            [
                f"{key[0]} {format_label(labels[key])}".strip(),
                *[(format_seeds(own) or "yes") if own else "-" for own in seeds[key]],
                *resource_cells((group.shards[0] if group.shards else group).job),
            ]
        )
    yield from align_columns(rows)


def _resource_cells(job: Job) -> list[str]:
    asked = job.resources
    gpu = ":".join(filter(None, [asked.gpu.name, str(asked.gpu.count)])) if asked.gpu else "-"
    return [str(asked.nodes), gpu, str(asked.cpus), format_megabytes(asked.mem), format_seconds(asked.time)]


def _asked(plan: Plan, core_seconds: int) -> str:
    """The time limits added up, before any restart. A slice counts as a GPU of its kind."""
    jobs = [plan.groups[run].job for run in plan.start]
    gpus: Counter[str | None] = Counter()
    for job in jobs:
        resources = job.resources
        if resources.gpus:
            seconds = resources.nodes * resources.gpus * resources.time // job.pack.at_once
            gpus[resources.gpu.name if resources.gpu else None] += seconds
    kinds = ", ".join(f"{_hours(seconds)} on {name or 'any'}" for name, seconds in gpus.items())
    cores = _hours(core_seconds)
    return (
        f"Asked for: {_hours(gpus.total())} GPU hours{f' ({kinds})' if any(gpus) else ''}, {cores} core hours"
    )


def _hours(seconds: int) -> str:
    return f"{seconds / 3600:,.2f}".rstrip("0").rstrip(".")
