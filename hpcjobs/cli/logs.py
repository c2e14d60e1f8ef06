"""The command that prints the ends of logs, and follows them."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from . import options
from .status import require_states

if TYPE_CHECKING:
    from ..api import Project
    from ..status.state import RunState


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
    project = options.project()
    tail = Tail(None if everything else lines, project.config.secret_values)
    states = require_states(project, words, seeds)
    if any(state.pulled for state in states):  # Logs are not pulled.
        options.point_to_remotes(project, "logs", None, *options.selection(words, seeds))
        if not (states := [state for state in states if not state.pulled]):
            click.get_current_context().exit(1)
    tail.print(states)
    if follow:
        tail.follow(project, states)
    elif not tail.positions and any(state.record.history() for state in states):
        click.echo("No log: it was removed, or the output went to a terminal or a pipe.", err=True)
    elif not tail.positions:
        click.echo("No log yet: nothing has started.", err=True)


class Tail:
    """With `lines` None, it prints whole logs, and those of earlier attempts too."""

    def __init__(self, lines: int | None, secrets: Sequence[str]) -> None:
        self.secrets = secrets
        self.lines = lines
        self.positions: dict[str, int] = {}
        self.current = ""

    def print(self, states: Sequence[RunState]) -> None:
        from ..records.layout import shard_label
        from . import tables

        labels = tables.labels_of(states)
        titles: dict[str, str] = {}
        for whole, state in ((run, part) for run in states for part in (*run.shards, run)):
            shard = "" if state is whole else f" {shard_label(state.record.run.group)}"
            earlier = state.record.history() if self.lines is None else []
            paths = [path for start, _ in earlier if start for path in start.logs] + list(state.log_files)
            for path in filter(os.path.isfile, paths):  # Under bare bash, seeds share a log.
                titles.setdefault(path, tables.title(whole, labels[tables.key_of(whole)]) + shard)
        for path, title in titles.items():
            self.print_new(path, f"==> {title}: {path} <==")

    def print_new(self, path: str, heading: str) -> None:
        from ..status.logs import last_lines, read_between

        size = os.path.getsize(path)  # It may grow meanwhile, even by this command's own output.
        if path not in self.positions and self.lines is not None:
            self.positions[path] = size
            self.write(path, heading, last_lines(path, self.lines, size))
            return
        for piece in read_between(path, self.positions.setdefault(path, 0), size):
            self.positions[path] += len(piece)
            self.write(path, heading, piece)

    def write(self, path: str, heading: str, data: bytes) -> None:
        from ..records.secrets import redact

        if data and path != self.current:
            click.echo(heading, err=True)
            self.current = path
        click.echo(os.fsencode(redact(os.fsdecode(data), self.secrets)), nl=False)

    def follow(self, project: Project, states: Sequence[RunState]) -> None:
        from ..status.states import poll_interval

        began = next_poll = time.monotonic()
        while any(state.live for state in states):
            time.sleep(0.5)
            if time.monotonic() >= next_poll:
                states = project.refresh(states)
                next_poll = time.monotonic() + poll_interval(time.monotonic() - began)
            # A log that appears now is printed from its start.
            for state in (state for whole in states for state in (*whole.shards, whole)):
                for path in filter(os.path.isfile, state.log_files):
                    self.positions.setdefault(path, 0)
            self.print(states)
