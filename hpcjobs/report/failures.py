"""The runs that did not end well, with what `explain` says of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..records.layout import format_seeds
from ..status.explain import explain
from ..status.state import UNSUCCESSFUL, RunState
from .study import Group


@dataclass(frozen=True)
class Passage:
    text: str
    is_log: bool


@dataclass(frozen=True)
class Trouble:
    """A group's seeds that share a state and a cause. The passages are about the first of them."""

    title: str
    seeds: str
    state: str
    cause: str
    example: str
    passages: Sequence[Passage]


def troubles_of(groups: Sequence[Group], secrets: Sequence[str]) -> list[Trouble]:
    """Failures come first: what was skipped only follows from them."""
    found = [trouble for group in groups for trouble in _troubles(group, secrets)]
    return sorted(found, key=lambda trouble: trouble.state != "failed")


def _troubles(group: Group, secrets: Sequence[str]) -> Iterator[Trouble]:
    alike: dict[tuple[str, str], list[RunState]] = {}
    for state in group.states:
        if state.cause or state.state in UNSUCCESSFUL:
            alike.setdefault((state.state, state.cause or ""), []).append(state)
    for (name, cause), states in alike.items():
        seeds = format_seeds(state.record.run.seed for state in states)
        example = f"seed {states[0].record.run.seed}" if len(states) > 1 else ""
        lines = explain(states[0], group.address, secrets)
        yield Trouble(group.title, seeds, name, cause, example, list(_passages(lines)))


def _passages(lines: Iterator[str]) -> Iterator[Passage]:
    for is_log, run in itertools.groupby(lines, key=lambda line: line.startswith("    ")):
        texts = [line.removeprefix("    ") for line in run]
        yield from (Passage(text, is_log) for text in (["\n".join(texts)] if is_log else texts))
