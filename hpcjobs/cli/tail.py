"""Print the ends of logs, and follow them."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

import click

from ..dispatch.submit import look, pause_after
from ..records.secrets import redact
from ..status.logs import last_lines, read_from
from ..status.state import RunState
from . import board


class Tail:
    """With `lines` None, it prints whole logs, and those of earlier attempts too."""

    def __init__(self, lines: int | None, secrets: Sequence[str]) -> None:
        self.secrets = secrets
        self.lines = lines
        self.positions: dict[str, int] = {}
        self.current = ""

    def print(self, states: Sequence[RunState]) -> None:
        labels = board.labels_of(states)
        for state in states:
            earlier = state.record.history() if self.lines is None else []
            paths = [path for start, _ in earlier if start for path in start.logs] + list(state.log_files)
            for path in filter(os.path.isfile, dict.fromkeys(paths)):
                self.print_new(path, f"==> {board.title(state, labels[board.key_of(state)])}: {path} <==")

    def print_new(self, path: str, heading: str) -> None:
        if path not in self.positions and self.lines is not None:
            self.positions[path] = os.path.getsize(path)
            self.write(path, heading, last_lines(path, self.lines, self.positions[path]))
            return
        for piece in read_from(path, self.positions.setdefault(path, 0)):
            self.positions[path] += len(piece)
            self.write(path, heading, piece)

    def write(self, path: str, heading: str, data: bytes) -> None:
        if data and path != self.current:
            click.echo(heading, err=True)
            self.current = path
        click.echo(os.fsencode(redact(os.fsdecode(data), self.secrets)), nl=False)

    def follow(self, states: Sequence[RunState]) -> None:
        began = next_look = time.monotonic()
        while any(state.live for state in states):
            time.sleep(0.5)
            if time.monotonic() >= next_look:
                states = look(states[0].record.layout, [state.record.run for state in states])
                next_look = time.monotonic() + pause_after(time.monotonic() - began)
            for state in states:  # A log that appears now is printed from its start.
                for path in filter(os.path.isfile, state.log_files):
                    self.positions.setdefault(path, 0)
            self.print(states)
