"""Commands that start, stop or remove runs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from ..errors import OutdatedError, spelt_out
from . import options
from .options import printable

if TYPE_CHECKING:
    from ..api import Project
    from ..dispatch.accept import Acceptance
    from ..dispatch.submit import SubmitRequest
    from ..records.layout import Run

MOST_LISTED = 8
_wait = click.option("--wait", is_flag=True, help="Stay until the runs end. A local site always does.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would start, and start nothing.")
_redo = click.option(
    "--redo", is_flag=True, help="Start outdated runs afresh; their old folders are archived."
)


def _start_or_ask(
    project: Project, make_request: Callable[..., SubmitRequest], wait: bool, dry_run: bool, may_record: bool
) -> None:
    """If runs are outdated, a terminal asks what to do. `make_request` takes the answer as a keyword."""
    try:
        _start(project, make_request(), wait, dry_run)
        return
    except OutdatedError as error:
        if dry_run or not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        question = error
    message = str(question)
    click.echo(printable(message[0].upper() + message[1:]), err=True)
    choices = ["redo", "accept", *(["recorded"] if question.may_use_recorded and may_record else []), "quit"]
    answer = click.prompt("What now?", "quit", type=click.Choice(choices), err=True)
    if answer == "quit":
        click.get_current_context().exit(question.exit_status)
    if answer == "accept":
        note = click.prompt("Why is it harmless? (optional)", "", show_default=False, err=True)
        _report_accepted(project.acceptances(None, None, None, note=note, runs=question.runs), "Kept")
    _start(project, make_request(**({} if answer == "accept" else {answer: True})), wait, dry_run)


def _start(project: Project, request: SubmitRequest, wait: bool, dry_run: bool) -> None:
    from . import tables

    if dry_run:
        click.echo("\n".join(tables.preview(project.dry_run(request))))
        return
    with tables.live_table() as show:
        result = project.start(request, wait, show)
    if result.states is None:
        if result.plan.start:
            click.echo(printable("You can log out now. To follow the runs: hpcjobs status"), err=True)
        return
    click.echo("\n".join([*tables.table(result.states), *tables.advice(result.states)]), err=True)
    if not all(state.has_ended_well for state in result.states):
        click.get_current_context().exit(1)


@click.command()
@options.run_arguments(job_is_required=True)
@options.sweep_options
@_wait
@_dry_run
@click.option("--no-deps", is_flag=True, help="Fail if something that the job needs is not done or live.")
@click.option(
    "--force", is_flag=True, help="Run the job again from an empty folder; the old one is archived."
)
@_redo
@click.option(
    "--recorded", is_flag=True, help="Run on every upstream run that is done, over all sweeps, and make none."
)
@click.option("--name", metavar="TEXT", help="What tables call these runs. It is no part of their identity.")
@click.option("--note", metavar="TEXT", help="A remark, which `list` and the report show.")
@options.site_option
@options.resource_options
def submit(
    words: tuple[str, ...], seeds: str | None, wait: bool, dry_run: bool, no_deps: bool, **flags: object
) -> None:
    """Start a job, and whatever it needs that is not done. JOB may be an sbatch script.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2 max_groups=200 train.h=1,4,16
      hpcjobs submit some.sbatch --seeds 0-2
    """
    project = options.project()
    make_request = partial(
        options.request, project, words, seeds, deps=not no_deps, allow_script=True, **flags
    )
    _start_or_ask(project, make_request, wait, dry_run, may_record=True)


@click.command()
@options.run_arguments()
@_wait
@_dry_run
@_redo
@options.site_option
@options.resource_options
def retry(words: tuple[str, ...], seeds: str | None, wait: bool, dry_run: bool, redo: bool) -> None:
    """Resume what failed, and what was skipped behind it.

    It also takes runs that were cancelled or are stale.

    \b
    Example:
      hpcjobs retry train --seeds 1 --mem 64G
    """
    from ..status.state import UNSUCCESSFUL

    project, (job, params) = options.project(), options.split_words(words)
    request = project.retry_request(job, seeds, params, options.resources(), redo)
    if request.targets:
        _start_or_ask(project, partial(replace, request), wait, dry_run, may_record=False)
    elif params:
        click.echo("Nothing to retry. KEY=VALUE only picks runs; for a new value, use submit.", err=True)
    else:
        click.echo("Nothing to retry.", err=True)
    options.point_to_remotes(project, "retry", (*UNSUCCESSFUL, "stale"), job, seeds, params)


@click.command()
@options.run_arguments()
@click.option("--note", default="", metavar="TEXT", help="Why the change is harmless. `explain` shows it.")
@click.option("--was", metavar="NAME", help="The job's earlier name.")
@click.option("--dry-run", is_flag=True, help="Show what would be accepted, and record nothing.")
def accept(words: tuple[str, ...], seeds: str | None, note: str, was: str | None, dry_run: bool) -> None:
    """Keep runs after a harmless change, so that they count as current.

    It covers code, packages, inputs, the command's spelling and a new parameter,
    for these runs and for those upstream of them.

    \b
    Examples:
      hpcjobs accept fit --note "only added logging"
      hpcjobs accept fit width=32   # the value that runs from before `width` had
    """
    project, selection = options.project(), options.selection(words, seeds)
    found = project.acceptances(*selection, note=note, was=was, dry_run=dry_run)
    left = [state for state in project.pulled_states(*selection) if state.outdated or state.state == "stale"]
    remotes = sorted(filter(None, {state.remote_to_accept_on for state in left}))
    if found or not remotes:
        _report_accepted(found, "Would keep" if dry_run else "Kept")
    for remote in remotes:
        click.echo(
            f"Stale runs and edited commands are accepted where they ran: add --on {remote}.", err=True
        )


def _report_accepted(found: Mapping[Run, Acceptance], verb: str) -> None:
    from ..plan.runs import describe_runs

    alike: dict[tuple[str, str], list[Run]] = {}
    for run, acceptance in found.items():
        alike.setdefault((run.job, acceptance.what), []).append(run)
    for (_, what), runs in alike.items():
        click.echo(printable(f"{verb} {describe_runs(runs)}, accepting {what}."), err=True)
    if not found:
        click.echo("Nothing to accept: no such run is outdated.", err=True)


@click.command()
@options.run_arguments()
@click.option("--force", is_flag=True, help="Mark runs as cancelled even if they cannot be reached.")
def cancel(words: tuple[str, ...], seeds: str | None, force: bool) -> None:
    """Stop your live runs, and what waits for them.

    \b
    Example:
      hpcjobs cancel train --seeds 2
    """
    from ..plan.runs import describe_runs
    from ..status.state import LIVE

    project, selection = options.project(), options.selection(words, seeds)
    runs = [state.record.run for state in project.stop(*selection, force)]
    click.echo(f"Cancelled {describe_runs(runs)}." if runs else "No such run of yours is live.", err=True)
    options.point_to_remotes(project, "cancel", LIVE, *selection)


@click.command()
@options.run_arguments()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="List every file that would go, and remove nothing.")
def clean(words: tuple[str, ...], seeds: str | None, yes: bool, dry_run: bool) -> None:
    """Remove the files that your ended runs made, but keep results, curves and logs.

    Checkpoints and datasets go too. A later submit that needs them makes them again.
    A run that can still resume stays, unless you name its job.

    \b
    Example:
      hpcjobs clean train h=4
    """
    from ..config.units import format_bytes
    from ..plan.runs import describe_runs

    project = options.project()
    plan = project.plan_clean(*options.selection(words, seeds))
    removable = plan.removable
    for reason, runs in plan.kept.items():
        click.echo(f"{reason}: {describe_runs(runs)}.", err=True)
    if not removable:
        click.echo("Nothing to remove.", err=True)
        return
    for key, group in itertools.groupby(removable, lambda item: item.run and item.run[:2]):
        items = list(group)
        what = (
            f"{describe_runs(item.run for item in items if item.run)} ({key[1]})" if key else "code snapshots"
        )
        click.echo(f"{format_bytes(sum(item.size for item in items)):>10}  {what}")
        names = [path.relative_to(item.top) for item in items for path in item.files]
        listed = names if dry_run else names[:MOST_LISTED]
        for name in listed:
            click.echo(f"{'':14}{spelt_out(str(name))}")
        if len(listed) < len(names):
            click.echo(f"{'':14}and {len(names) - len(listed):,} more, which --dry-run lists")
    if dry_run:
        return
    if options.confirm_removal(f"Remove {format_bytes(sum(item.size for item in removable))}?", yes):
        click.echo(f"Removed {format_bytes(project.clean(plan))}.", err=True)
