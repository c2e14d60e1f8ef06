"""Commands that only look."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import options

if TYPE_CHECKING:
    from ..config.project import Config
    from ..status.state import RunState

log = logging.getLogger("hpcjobs")
NO_RUNS = "no run matches. `hpcjobs status` lists them, and `hpcjobs submit JOB --seeds 0-2` starts some."
MOST_EXPLAINED = 20


def _states(config: Config, words: tuple[str, ...], seeds: str | None) -> list[RunState]:
    from ..status.select import states_of

    states = states_of(config, options.picked(words, seeds))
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
    import time

    from ..status.purge import purge_warning
    from ..status.select import states_of
    from . import board

    began, config = time.time(), options.project()
    states = states_of(config, options.picked(words, seeds))
    if watch and any(state.live for state in states):
        from ..dispatch.submit import wait

        with board.live_board() as show:
            states = wait(config.layout, [state.record.run for state in states], show)
    if as_json:
        click.echo(json.dumps({"runs": [vars(state.public()) for state in states]}, default=str, indent=2))
    elif states:
        click.echo(table := "\n".join(board.table(states)))
    for line in board.advice(states) if states else [NO_RUNS[0].upper() + NO_RUNS[1:]]:
        click.echo(line, err=True)
    if warning := purge_warning(config.site, states):
        log.warning("%s", warning)
    if watch and any(state.state != "done" and not state.is_closed for state in states):
        click.get_current_context().exit(1)


@click.command()
@options.run_arguments()
@click.option(
    "-n", "--lines", type=click.IntRange(0), default=100, show_default=True, help="From each log's end."
)
@click.option("--all", "everything", is_flag=True, help="Whole logs, of every attempt.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the runs end.")
def logs(words: tuple[str, ...], seeds: str | None, lines: int, everything: bool, follow: bool) -> None:
    """Print what runs wrote to standard output and error.

    \b
    Example:
      hpcjobs logs train --seeds 1 --follow
    """
    from .tail import Tail

    config = options.project()
    tail = Tail(None if everything else lines, config.secret_values)
    states = _states(config, words, seeds)
    tail.print(states)
    if follow:
        tail.follow(states)
    elif not tail.positions:
        click.echo("No log yet: nothing has started.", err=True)


@click.command()
@options.run_arguments()
def explain(words: tuple[str, ...], seeds: str | None) -> None:
    """Say why runs failed and how to fix it, or what they used.

    Where some runs are unwell, and no seed is named, it speaks of those alone.

    \b
    Example:
      hpcjobs explain train --seeds 1
    """
    from ..status.explain import explain as lines_for
    from . import board

    config = options.project()
    states = _states(config, words, seeds)
    labels = board.labels_of(states)
    unwell = [state for state in states if state.cause] if seeds is None else []
    shown = sorted(unwell or states, key=lambda state: state.state != "failed")
    for position, state in enumerate(shown[:MOST_EXPLAINED]):
        label = labels[board.key_of(state)]
        cause = f" ({state.cause})" if state.cause not in (None, state.state) else ""
        click.echo("\n" * bool(position) + f"{board.title(state, label)}: {state.state}{cause}")
        for line in lines_for(state, label, config.secret_values):
            click.echo(f"  {line}")
    if len(shown) > MOST_EXPLAINED:
        click.echo(f"\n{len(shown) - MOST_EXPLAINED} more are not shown. Pick them with --seeds.", err=True)


@click.command()
@options.run_arguments()
def path(words: tuple[str, ...], seeds: str | None) -> None:
    """Print the folders of runs, one to a line.

    \b
    Example:
      ls "$(hpcjobs path train --seeds 0)"
    """
    from ..status.select import select
    from ..store.catalog import Catalog

    config = options.project()
    runs = select(config, Catalog(config.layout), options.picked(words, seeds))
    if not runs:
        raise InputError(NO_RUNS)
    for run in runs:
        click.echo(bytes(config.layout.out(run)))
