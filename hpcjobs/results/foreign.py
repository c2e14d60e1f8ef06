"""Groups of results that hpcjobs did not make."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..plan.overrides import matches
from ..status.select import Selection
from .files import read_file
from .groups import Group, Result, Seed
from .labels import format_label, show
from .metrics import Unreadable, as_result
from .pattern import Match, find
from .rows import EPISODES, STEPS, TASKS, Row, flatten, is_rows
from .values import is_blank, is_number, to_number

Label = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Files:
    """Where results are, and which of their own fields are parameters."""

    pattern: str
    group_by: Sequence[str] = ()


@dataclass(frozen=True)
class _Run:
    path: Path
    label: Label
    seed: Seed
    data: Any = None
    fault: str | None = None
    warning: str | None = None


def foreign_groups(files: Files, selection: Selection) -> list[Group]:
    if selection.job:
        raise InputError(
            f'--from takes no job, but "{selection.job}" was given. '
            "Remove it, or quote the pattern so that the shell leaves it alone."
        )
    runs = [run for match in find(files.pattern) for run in _runs(match, files.group_by)]
    if all(run.fault for run in runs):
        raise InputError(f"{next(run.fault for run in runs if run.path.is_file())}.")
    labelled: dict[Label, list[_Run]] = {}
    for run in sorted(runs, key=lambda run: ([_order(value) for _, value in run.label], run.seed or 0)):
        labelled.setdefault(run.label, []).append(run)
    groups = [_group(files.pattern, members, selection) for members in labelled.values()]
    return _picked(groups, selection.params)


def _order(text: str) -> tuple[float, str]:
    return to_number(text) if is_number(text) else 0, text


def _runs(match: Match, group_by: Sequence[str]) -> Iterator[_Run]:
    label = tuple((name, text) for name, text in match.values.items() if name != "seed")
    whole = _Run(match.path, label, int(match.values["seed"]) if "seed" in match.values else None)
    try:
        content = read_file(match.path)
    except Unreadable as error:
        yield replace(whole, fault=str(error))
        return
    rows = content.data if is_rows(content.data) else [as_result(content.data)]
    parts: dict[tuple[Label, Seed], list[Row]] = {}
    for row in rows:
        own, seed, rest = _identify(whole, row, group_by)
        parts.setdefault((label + own, seed), []).append(rest)
    for (own, seed), part in parts.items():
        yield _Run(match.path, own, seed, part[0] if len(part) == 1 else part, None, content.warning)


def _identify(file: _Run, row: Row, group_by: Sequence[str]) -> tuple[Label, Seed, Row]:
    """A row's parameters, its seed, and the rest of it. A seed in the path outranks one in the row."""
    flat = flatten(row) if group_by else row
    for name in group_by:
        if name not in flat:
            raise InputError(f'--group-by: {file.path} has no "{name}". {suggest(name, list(flat)[:200])}')
    seed, key = file.seed, next((key for key in row if key.lower() == "seed"), None)
    if seed is None and key:
        if not re.fullmatch(r"[0-9]{1,20}([.,]0+)?", text := show(row[key])):
            raise InputError(
                f'{file.path} has a row whose seed is "{text}". Give it a whole number, or remove the row.'
            )
        seed = int(re.split("[.,]", text)[0])
    rest = {name: value for name, value in row.items() if name not in group_by and name != key}
    return tuple((name, show(flat[name])) for name in group_by), seed, rest


def _group(pattern: str, runs: Sequence[_Run], selection: Selection) -> Group:
    seeds: dict[Seed, _Run] = {}
    for run in (run for run in runs if selection.seeds is None or run.seed in selection.seeds):
        if seeds.setdefault(run.seed, run) is not run:
            raise InputError(
                f"{seeds[run.seed].path} and {run.path} would be the same run. "
                "Put {seed} or {NAME} in --from where they differ."
            )
    missing: dict[Seed, str] = {s: "no result was found" for s in selection.seeds or () if s not in seeds}
    missing |= {seed: run.fault for seed, run in seeds.items() if run.fault}
    read = [run for run in seeds.values() if not run.fault]
    return Group(
        job=pattern,
        name=format_label(dict(runs[0].label)),
        params={name: _typed(text) for name, text in runs[0].label},
        results={run.seed: Result(as_result(run.data)) for run in read},
        missing=missing,
        warnings=[*dict.fromkeys(f"is incomplete: {r.warning}" for r in read if r.warning), *_mixed(read)],
        files={seed: run.path for seed, run in seeds.items()},
    )


def _typed(text: str) -> object:
    """A number only where it would be written back alike, so that 1.10 and 1.1 stay apart."""
    is_plain = re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text)
    return json.loads(text) if is_plain and str(json.loads(text)) == text else text


def _mixed(runs: Sequence[_Run]) -> Iterator[str]:
    """A column of a few repeated words is likely a parameter, whose values must not be averaged.

    Rows that number their episodes or steps need no such guess: two groups among them repeat a number.
    """
    words: dict[str, list[str]] = {}
    for run in runs:
        for row in run.data if is_rows(run.data) else [as_result(run.data)]:
            if is_rows(run.data) and any(name.lower() in (*EPISODES, *STEPS) for name in row):
                continue
            for name, value in row.items():
                if isinstance(value, str) and name.lower() not in TASKS and not is_blank(value):
                    words.setdefault(name, []).append(value)
    for name, values in words.items():
        distinct = list(dict.fromkeys(values))
        if 1 < len(distinct) <= len(values) / 2 and not any(map(is_number, distinct)):
            yield f"mixes values of {name}: {', '.join(distinct[:5])}. Part them with --group-by {name}"


def _picked(groups: list[Group], params: Mapping[str, str]) -> list[Group]:
    known = {name for group in groups for name in group.params}
    for key, text in params.items():
        if key not in known:
            raise InputError(f'--from gives no parameter "{key}". {suggest(key, known)}')
        groups = [g for g in groups if any(matches(g.params, "", key, t) for t in (text, *text.split(",")))]
    return groups
