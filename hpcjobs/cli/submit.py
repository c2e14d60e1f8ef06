"""Commands that start, stop or remove runs."""

from __future__ import annotations

import itertools
import sys
from typing import TYPE_CHECKING

import click

from ..errors import InputError, spelt_out
from . import options

if TYPE_CHECKING:
    from ..api import Project
    from ..dispatch.submit import SubmitRequest

MOST_LISTED = 8
_wait = click.option("--wait", is_flag=True, help="Stay until the runs end. A local site always does.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would start, and start nothing.")


def _start(project: Project, request: SubmitRequest, wait: bool, dry_run: bool) -> None:
    from . import tables

    if dry_run:
        click.echo("\n".join(tables.preview(project.dry_run(request))))
        return
    with tables.live_table() as show:
        result = project.start(request, wait, show)
    if result.states is None:
        if result.plan.start:
            click.echo("You can log out now. To follow the runs: hpcjobs status", err=True)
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
@options.site_option
@options.resource_options
def submit(
    words: tuple[str, ...], seeds: str | None, wait: bool, dry_run: bool, no_deps: bool, force: bool
) -> None:
    """Start a job, and whatever it needs that is not done. JOB may be an sbatch script.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2 max_groups=200 train.h=1,4,16
      hpcjobs submit some.sbatch --seeds 0-2
    """
    project = options.project()
    request = options.request(project, words, seeds, force=force, deps=not no_deps, allow_script=True)
    _start(project, request, wait, dry_run)


@click.command()
@options.run_arguments()
@_wait
@_dry_run
@options.site_option
@options.resource_options
def retry(words: tuple[str, ...], seeds: str | None, wait: bool, dry_run: bool) -> None:
    """Resume what failed, and what was skipped behind it.

    It also takes runs that were cancelled or are stale.

    \b
    Example:
      hpcjobs retry train --seeds 1 --mem 64G
    """
    project, (job, params) = options.project(), options.split_words(words)
    request = project.retry_request(job, seeds, params, options.resources())
    if request.targets:
        _start(project, request, wait, dry_run)
    elif params:
        click.echo("Nothing to retry. KEY=VALUE only picks runs; for a new value, use submit.", err=True)
    else:
        click.echo("Nothing to retry.", err=True)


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

    runs = [state.record.run for state in options.project().stop(*options.selection(words, seeds), force)]
    click.echo(f"Cancelled {describe_runs(runs)}." if runs else "No such run of yours is live.", err=True)


def _size(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        count /= 1024
        if count < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.1f} TiB"


@click.command()
@options.run_arguments()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="List every file that would go, and remove nothing.")
def clean(words: tuple[str, ...], seeds: str | None, yes: bool, dry_run: bool) -> None:
    """Remove the files that your ended runs made, but keep results and logs.

    Checkpoints and datasets go too. A later submit that needs them makes them again.
    A run that can still resume stays, unless you name its job.

    \b
    Example:
      hpcjobs clean train h=4
    """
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
        click.echo(f"{_size(sum(item.size for item in items)):>10}  {what}")
        names = [path.relative_to(item.top) for item in items for path in item.files]
        listed = names if dry_run else names[:MOST_LISTED]
        for name in listed:
            click.echo(f"{'':14}{spelt_out(str(name))}")
        if len(listed) < len(names):
            click.echo(f"{'':14}and {len(names) - len(listed):,} more, which --dry-run lists")
    if dry_run:
        return
    if not yes and not sys.stdin.isatty():
        raise InputError("there is no terminal to ask on. Add --yes to remove these.")
    if yes or click.confirm(f"Remove {_size(sum(item.size for item in removable))}?", err=True):
        click.echo(f"Removed {_size(project.clean(plan))}.", err=True)
