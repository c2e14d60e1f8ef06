"""Parameters that stand in the results themselves. Runs that differ in one are not averaged."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..node.rows import EPISODES, MONITOR, STEPS, TASKS, Row
from ..node.values import is_number, is_truth, name_of, tidy
from .groups import Group, Result, Seed
from .labels import format_label

_METHODS = ("method", "algo", "algorithm", "variant", "approach")
_SETTINGS = (
    *("lr", "learning_rate", "batch_size", "gamma", "weight_decay", "dropout", "horizon", "hidden"),
    *("hidden_size", "optimizer", "optimiser", "model", "policy", "agent", "arch", "dataset"),
)
_KNOWN = {*TASKS, *_METHODS, *_SETTINGS}
_SECTIONS = ("config", "args", "params", "hparams")
_BACK_ENDS = ("sim_backend", "render_backend", "render")
# Where and when a run took place, and how it turned out.
_INCIDENTAL = re.compile(
    r"(?<![a-z])(date|time|host|node|gpu|device|user|commit|note|status|reason|end|terminat|outcome|result"
    r"|success|reward|return|score|len|steps)",
    re.IGNORECASE,
)
_BLANK = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf")


def typed(text: str) -> object:
    """A number only where it would be written back alike, so that 1.10 and 1.1 stay apart."""
    is_plain = re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text)
    return json.loads(text) if is_plain and str(json.loads(text)) == text else text


def split(group: Group) -> list[Group]:
    """A group for each value of a known parameter. A seed with no result may be any part's."""
    settings = {seed: _settings(result) for seed, result in group.results.items()}
    for name in dict.fromkeys(name for own in settings.values() for name in own if name not in group.params):
        values = {seed: own.get(name, [""]) for seed, own in settings.items()}
        if _is_parameter(name, group, values):
            parts = dict.fromkeys(value for own in values.values() for value in own)
            return [each for value in parts for each in split(_part(group, name, value, values))]
    return [group]


def seed_by_seed(group: Group) -> list[Group]:
    """For a job whose seeds are different experiments."""
    return [
        replace(
            labelled(group, "index", str(seed)),
            results={seed: group.results[seed]} if seed in group.results else {},
            missing={seed: group.missing[seed]} if seed in group.missing else {},
        )
        for seed in sorted([*group.results, *group.missing], key=lambda seed: seed or 0)
    ]


def labelled(group: Group, name: str, value: str) -> Group:
    """The name still ends in the whole group's, which is a folder's."""
    own = f"{format_label({name: value})}/{group.name}".removesuffix("/")
    return replace(group, name=own, params={**group.params, name: typed(value)})


def _settings(result: Result) -> dict[str, list[str]]:
    """The values of each known name: one for the whole result, or one for each row."""
    sections = [result.data[name] for name in _SECTIONS if isinstance(result.data.get(name), dict)]
    found = {name: [name_of(result.meta[name])] for name in _BACK_ENDS if result.meta.get(name)}
    for section in [*sections, result.data]:
        for name, value in section.items():
            if name.lower() in _KNOWN and not isinstance(value, dict):
                is_column = isinstance(value, list) and section is result.data and result.is_table
                found[name] = list(map(name_of, value if is_column else [value]))
    return found


def _is_parameter(name: str, group: Group, values: Mapping[Seed, Sequence[str]]) -> bool:
    distinct = {seed: set(own) - {""} for seed, own in values.items()}
    if len(set().union(*distinct.values())) < 2:
        return False
    if name.lower() in _METHODS or name in _BACK_ENDS:
        return True
    if all(len(own) <= 1 for own in distinct.values()):
        # A scheduler's last rate, or a seed's own checkpoint, also differs by seed, but not as in a grid.
        return name.lower() in TASKS or _is_grid([value for own in distinct.values() for value in own])
    columns = {column.lower() for result in group.results.values() for column in result.data}
    is_log = not columns.isdisjoint([*STEPS, "total_steps", "total_timesteps"]) or columns >= {*MONITOR}
    changes_often = any(len(distinct[seed]) > len(own) / 2 > 5 for seed, own in values.items())
    return name.lower() not in TASKS and not is_log and not changes_often


def _is_grid(values: Sequence[str]) -> bool:
    counts = set(Counter(values).values())
    return len(counts) == 1 and 1 < counts.pop() < len(values)


def _part(group: Group, name: str, value: str, values: Mapping[Seed, Sequence[str]]) -> Group:
    results = {}
    for seed, own in values.items():
        result, places = group.results[seed], [place for place, cell in enumerate(own) if cell == value]
        if len(places) == len(own):
            results[seed] = result
        elif places:
            columns = {key: [cells[place] for place in places] for key, cells in result.data.items()}
            results[seed] = result._replace(data=columns)
    return replace(labelled(group, name, value), results=results)


def suspected(runs: Sequence[Sequence[Row]]) -> Iterator[str]:
    """Other columns that may be parameters: a few repeated words, or numbers that form a grid in each seed.

    Rows that number their episodes or steps need no such guess: two groups among them repeat a number.
    """
    columns: dict[str, list[list[tuple[str, Any]]]] = {}
    for run in runs:
        names = dict.fromkeys(name for row in run for name in row)
        is_numbered = len(run) > 1 and any(name.lower() in EPISODES + STEPS for name in names)
        if is_numbered or names.keys() >= {*MONITOR}:
            continue
        task = next((name for name in names if name.lower() in TASKS), "")
        for name in names:
            cells = [(name_of(row.get(task)), row[name]) for row in run if name in row]
            columns.setdefault(name, []).append(cells)
    for name, seeds in columns.items():
        if name.lower() not in _KNOWN and not _INCIDENTAL.search(name) and _looks_like_a_parameter(seeds):
            yield name


def _looks_like_a_parameter(seeds: Sequence[Sequence[tuple[str, Any]]]) -> bool:
    cells = [cell for seed in seeds for _, cell in seed]
    if not all(isinstance(cell, str | int | float) for cell in cells) or any(map(is_truth, cells)):
        return False
    values = [text for text in map(name_of, cells) if tidy(text) not in _BLANK]
    by_task = {(task, name_of(cell)) for seed in seeds for task, cell in seed}
    if len(by_task) == len(dict(by_task)):  # It only describes the task.
        return False
    if not any(map(is_number, set(values))):
        return 1 < len(set(values)) <= len(values) / 2
    each = [sorted(name_of(cell) for _, cell in seed) for seed in seeds]
    return set(values) != {"0", "1"} and _is_grid(each[0]) and all(own == each[0] for own in each)
