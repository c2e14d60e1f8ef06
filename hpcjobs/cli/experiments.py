"""Commands about a project's experiments as wholes."""

from __future__ import annotations

import json

import click

from ..errors import InputError
from . import options
from .status import NO_RUNS

MOST_LISTED = 8


@click.command("list")
@options.experiment_arguments
@click.option("--json", "as_json", is_flag=True, help="Every experiment, for programs.")
def list_(words: tuple[str, ...], as_json: bool) -> None:
    """Show each experiment's number, date, name, seeds, score, size and note.

    An experiment is the runs that differ only in their seed. Its number or name can stand for JOB.

    \b
    Example:
      hpcjobs list train
    """
    from ..results import overview

    found = options.project().overviews(*options.split_jobs(words))
    if as_json:
        click.echo(json.dumps({"experiments": [*map(overview.overview_fields, found)]}, indent=2))
    elif found:
        options.print_text("\n".join(overview.as_lines(found)) + "\n")
    else:
        click.echo(options.printable(NO_RUNS[0].upper() + NO_RUNS[1:]), err=True)


@click.command()
@options.experiment_arguments
def diff(words: tuple[str, ...]) -> None:
    """Show how two experiments differ in parameters, command, code and inputs.

    \b
    Examples:
      hpcjobs diff 3 5
      hpcjobs diff baseline wider
      hpcjobs diff train lr=0.1,0.01
    """
    options.print_text("\n".join(options.project().differences(*options.split_jobs(words))) + "\n")


@click.command()
@options.experiment_arguments
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")
def rm(words: tuple[str, ...], yes: bool, dry_run: bool) -> None:
    """Remove experiments for good, with their folders, results, logs and records.

    It refuses what a live run needs, and what other experiments were built on.

    \b
    Examples:
      hpcjobs rm 3 5
      hpcjobs rm train lr=10
    """
    from ..results import overview

    project = options.project()
    if not words:
        raise InputError(
            "name what to remove, by the numbers or names in `hpcjobs list`, like: hpcjobs rm 3 5"
        )
    jobs, params = options.split_jobs(words)
    plan = project.plan_removal(jobs, params)
    options.point_to_remotes(project, "rm", None, jobs, None, params)
    if not plan.groups:
        raise InputError("no experiment matches that ran on this machine. `hpcjobs list` shows them.")
    found = project.overviews_to_remove(plan)
    options.print_text("\n".join(overview.as_lines(found)) + "\n")
    if plan.kept:
        click.echo(
            "These stay, as they are outputs outside the runs' folders, or what those replaced:", err=True
        )
        more = [f"and {len(plan.kept) - MOST_LISTED:,} more"] if len(plan.kept) > MOST_LISTED else []
        for text in [*map(str, plan.kept[:MOST_LISTED]), *more]:
            click.echo(f"  {options.printable(text)}", err=True)
    if dry_run:
        return
    what = "this experiment" if len(plan.groups) == 1 else f"these {len(plan.groups):,} experiments"
    if options.confirm_removal(f"Remove {what}, with all results and everything in the runs' folders?", yes):
        project.remove(plan)
        click.echo(f"Removed {what}.", err=True)
