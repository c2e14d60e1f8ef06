"""Commands that show the state of runs."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import options

if TYPE_CHECKING:
    from ..api import Project
    from ..status.state import RunState

log = logging.getLogger("hpcjobs")
NO_RUNS = "no run matches. `hpcjobs status` lists them, and `hpcjobs submit JOB --seeds 0-2` starts some."
MOST_EXPLAINED = 20


def require_states(project: Project, words: tuple[str, ...], seeds: str | None) -> list[RunState]:
    states = project.states(*options.selection(words, seeds))
    if not states:
        raise InputError(NO_RUNS)
    return states


@click.command()
@options.run_arguments()
@click.option("--json", "as_json", is_flag=True, help="Every run, for programs.")
@click.option("--watch", is_flag=True, help="Keep looking until no run is live.")
def status(words: tuple[str, ...], seeds: str | None, as_json: bool, watch: bool) -> None:
    """Show what is waiting, running, done or failed, and why.

    \b
    Example:
      hpcjobs status train h=4 --watch
    """
    import json

    from ..status.purge import purge_warning
    from . import tables

    project = options.project()
    states = project.states(*options.selection(words, seeds))
    if watch and any(state.live for state in states):
        with tables.live_table() as show:
            states = project.wait(states, show)
    if as_json:
        click.echo(json.dumps({"runs": [vars(state.public()) for state in states]}, default=str, indent=2))
    elif states:
        click.echo("\n".join(tables.table(states)))
    for line in tables.advice(states) if states else [options.printable(NO_RUNS[0].upper() + NO_RUNS[1:])]:
        click.echo(line, err=True)
    for remote in () if states or project.config.received else project.config.remotes:
        click.echo(f"For those on {remote}: hpcjobs --on {remote} status, or hpcjobs pull {remote}", err=True)
    if warning := purge_warning(project.config.site, states):
        log.warning("%s", warning)
    if watch and not all(state.has_ended_well for state in states):
        click.get_current_context().exit(1)


@click.command()
@options.run_arguments()
def explain(words: tuple[str, ...], seeds: str | None) -> None:
    """Say why runs failed and how to fix it, or what they used.

    If some runs have a problem, and no seed is named, it shows only those. Seeds that failed alike are
    told once.

    \b
    Example:
      hpcjobs explain train --seeds 1
    """
    from ..records.layout import format_seeds
    from ..results.labels import format_label, picking_labels
    from ..status.explain import explain as lines_for
    from ..status.explain import group_alike
    from . import tables

    project = options.project()
    states = require_states(project, words, seeds)
    labels = tables.labels_of(states)
    picking = picking_labels({tables.key_of(state): state.record.files.spec.params for state in states})
    with_cause = (
        [state for state in states if state.cause or state.outdated or tables.has_failed(state)]
        if seeds is None
        else []
    )
    shown = group_alike(sorted(with_cause or states, key=lambda state: state.state != "failed"))
    for position, (state, *alike) in enumerate(shown[:MOST_EXPLAINED]):
        label = labels[tables.key_of(state)]
        if position:
            click.echo()
        if alike:
            run = state.record.run
            group = f"{run.job} {format_label(label)}".strip()
            listed = format_seeds(each.record.run.seed for each in (state, *alike))
            click.echo(f"{group} seeds {listed}: {state.with_cause}, shown for seed {run.seed}")
        else:
            click.echo(f"{tables.title(state, label)}: {state.with_cause}")
        for line in lines_for(state, picking[tables.key_of(state)], project.config.secret_values, alike):
            click.echo(f"  {options.printable(line) if line.startswith('Fix: ') else line}")
    if hidden := sum(map(len, shown[MOST_EXPLAINED:])):
        click.echo(f"\n{hidden} more are not shown. Pick them with --seeds.", err=True)


@click.command()
@options.run_arguments()
def path(words: tuple[str, ...], seeds: str | None) -> None:
    """Print the folders of runs, one to a line.

    \b
    Example:
      ls "$(hpcjobs path train --seeds 0)"
    """
    folders = options.project().folders(*options.selection(words, seeds))
    if not folders:
        raise InputError(NO_RUNS)
    for folder in folders:
        click.echo(bytes(folder))
