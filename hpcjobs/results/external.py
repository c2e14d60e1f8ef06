"""Groups of results that hpcjobs did not make.

`--from` finds their files by a pattern such as runs/{method}/seed_{seed}/result.json.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, suggest
from ..plan.sweeps import has_param_value
from ..records.columns import Row, Scalars, as_columns, flatten, is_rows, without_totals
from ..records.event_records import is_event_file
from ..records.metrics import as_result
from ..records.restarts import lasting_name
from ..records.result_files import files_at, in_natural_order, is_log_file
from ..records.staleness import UNLIT, saw_unlit_frames
from ..records.tables import Unreadable
from ..records.value_text import find_name, normalize_name, printable
from ..records.values import is_number, to_number
from ..status.select import Selection
from .files import read_files
from .groups import Result, ResultGroup, Seed, parse_parameter, split_by_parameters, suspected_parameters
from .labels import format_label, similar_names
from .metrics import DEFAULT_METRICS

Label = tuple[tuple[str, str], ...]
_SAME_RUN = "{} and {} would be the same run. Put {{seed}} or {{NAME}} in --from where they differ."


@dataclass(frozen=True)
class FileSource:
    """The options `--from` and `--group-by`."""

    patterns: Sequence[str]
    group_by: Sequence[str] = ()


@dataclass(frozen=True)
class _FileRun:
    """One run's rows, or the error that kept them from being read. A file may hold many runs."""

    path: Path
    label: Label
    seed: Seed
    rows: Sequence[Row] = ()
    error: str | None = None
    warning: str | None = None
    logs: Sequence[Path] = ()


def external_groups(files: FileSource, selection: Selection, metrics: Sequence[str]) -> list[ResultGroup]:
    if selection.job:
        raise InputError(
            f'--from takes no job, but "{selection.job}" was given. '
            "Remove it, or quote the pattern so that the shell leaves it alone."
        )
    groups = [
        group for pattern in files.patterns for group in _pattern_groups(pattern, files, selection, metrics)
    ]
    return _select_groups(groups, selection.params)


def _pattern_groups(
    pattern: str, files: FileSource, selection: Selection, metrics: Sequence[str]
) -> list[ResultGroup]:
    matches = _join_restarts(_find_files(pattern))
    runs = [run for match in matches for run in _read_runs(match, files.group_by, metrics or DEFAULT_METRICS)]
    if all(run.error for run in runs):
        raise InputError(f"{next((run for run in runs if run.logs), runs[0]).error}.")
    by_label: dict[Label, list[_FileRun]] = {}
    for run in sorted(_assign_unreadable(runs), key=_sort_key):
        by_label.setdefault(run.label, []).append(run)
    groups = [
        part
        for own in by_label.values()
        for part in split_by_parameters(_build_group(pattern, own, selection))
    ]
    return _warn_of_similar_names(groups)


def _assign_unreadable(runs: Sequence[_FileRun]) -> Iterator[_FileRun]:
    """An unreadable file has no `--group-by` values, so give it to each group that lacks its seed."""
    seeds: dict[Label, set[Seed]] = {}
    for run in runs:
        if not run.error:
            seeds.setdefault(run.label, set()).add(run.seed)
            yield run
    assigned: set[tuple[Label, Seed]] = set()
    for run in runs:
        if not run.error:
            continue
        subgroups = [label for label in seeds if label != run.label and label[: len(run.label)] == run.label]
        lacking = [label for label in subgroups if run.seed not in seeds[label]]
        if not lacking:
            yield run
        for label in lacking:
            if (label, run.seed) not in assigned:
                assigned.add((label, run.seed))
                yield replace(run, label=label)


def _sort_key(run: _FileRun) -> tuple[list[tuple[float, str]], int]:
    """Order by the parameters' values, numerically where possible, and then by seed."""
    return [(to_number(text) if is_number(text) else 0, text) for _, text in run.label], run.seed or 0


def _read_runs(match: _Match, group_by: Sequence[str], metrics: Sequence[str]) -> Iterator[_FileRun]:
    label = tuple((name, text) for name, text in match.values.items() if name != "seed")
    seed = int(match.values["seed"]) if "seed" in match.values else None
    file_run = _FileRun(match.path, label, seed, logs=match.files)
    try:
        if not match.files and match.path.is_dir():
            raise Unreadable(f"{match.path} is a folder with no event file. Name the result's file in it")
        content = read_files(match.files or [match.path], metrics, group_by)
    except Unreadable as problem:
        yield replace(file_run, error=str(problem))
        return
    if seed is None and len({path.parent for path in match.files}) > 1 and _begins_twice(content.data):
        raise InputError(_SAME_RUN.format(match.files[0], match.files[-1]))
    if saw_unlit_frames(content.data):
        yield replace(file_run, error=f"{match.path} is stale: {UNLIT}. Evaluate it again")
        return
    rows = content.data if is_rows(content.data) else [as_result(content.data)]
    # If the path gives the run's seed, a seed that varies by row names each episode's start.
    if file_run.seed is not None and len({str(row.get("seed")) for row in rows}) > 1:
        rows = [{"start_seed": row.get("seed", ""), **row} for row in rows]
    parts: dict[tuple[Label, Seed], list[Row]] = {}
    for row in without_totals(rows, ["seed"]):
        own, seed, rest = _identify_row(file_run, row, group_by)
        parts.setdefault((label + own, seed), []).append(rest)
    for (own, seed), part in parts.items():
        kept = without_totals(part)
        yield _FileRun(match.path, own, seed, kept, None, content.warning, match.files)


def _begins_twice(data: object) -> bool:
    """Two folders with no seed in their names may be two seeds, unless the second resumes the first."""
    logs = [log.steps for log in data.values() if isinstance(log, Scalars)] if isinstance(data, dict) else []
    return not logs or all(steps[0] in steps[1:] for steps in logs if steps)


def _identify_row(file: _FileRun, row: Row, group_by: Sequence[str]) -> tuple[Label, Seed, Row]:
    """A row's parameters, its seed, and its other cells. A seed in the path overrides one in the row."""
    flat = flatten(row) if group_by else row
    own = {}
    for name in group_by:
        if (spelling := find_name(flat, name)) is None:
            raise InputError(f'--group-by: {file.path} has no "{name}". {suggest(name, list(flat)[:200])}')
        own[spelling] = name, normalize_name(flat[spelling])
    seed, key = file.seed, next((key for key in row if key.lower() == "seed"), None)
    if seed is None and key:
        if not re.fullmatch(r"[0-9]{1,20}([.,]0+)?", text := normalize_name(row[key])):
            raise InputError(
                f'{file.path} has a row whose seed is "{printable(text)}". '
                "Give it a whole number, or remove the row."
            )
        seed = int(re.split("[.,]", text)[0])
    rest = {name: value for name, value in row.items() if name not in own and name != key}
    return tuple(own.values()), seed, rest


def _build_group(pattern: str, runs: Sequence[_FileRun], selection: Selection) -> ResultGroup:
    seeds: dict[Seed, _FileRun] = {}
    for run in (run for run in runs if selection.seeds is None or run.seed in selection.seeds):
        if run.seed in seeds:
            raise InputError(_SAME_RUN.format(seeds[run.seed].path, run.path))
        seeds[run.seed] = run
    missing: dict[Seed, str] = {s: "no result was found" for s in selection.seeds or () if s not in seeds}
    missing |= {seed: run.error for seed, run in seeds.items() if run.error}
    read = [run for run in seeds.values() if not run.error]
    is_table = any(len(run.rows) > 1 for run in read)
    return ResultGroup(
        job=pattern,
        name=format_label(dict(runs[0].label)),
        params={name: parse_parameter(text) for name, text in runs[0].label},
        results={run.seed: Result(_run_data(run.rows, is_table), logs=run.logs) for run in read},
        missing=missing,
        warnings=[*dict.fromkeys(f"is incomplete: {r.warning}" for r in read if r.warning)],
        possible_params=[*suspected_parameters([run.rows for run in read])],
        files={seed: run.path for seed, run in seeds.items()},
    )


def _run_data(rows: Sequence[Row], is_table: bool) -> Row:
    is_log = any(isinstance(value, Scalars) for value in rows[0].values())
    return as_columns(rows) if is_table and not is_log else rows[0]


def _warn_of_similar_names(groups: list[ResultGroup]) -> list[ResultGroup]:
    spellings = {name: names for names in similar_names(group.name for group in groups) for name in names}
    return [
        replace(g, warnings=[*g.warnings, f"is one of several spellings: {', '.join(spellings[g.name])}"])
        if g.name in spellings
        else g
        for g in groups
    ]


def _select_groups(groups: list[ResultGroup], params: Mapping[str, str]) -> list[ResultGroup]:
    known = {name for group in groups for name in group.params}
    for key, text in params.items():
        if key not in known:
            raise InputError(f'--from gives no parameter "{key}". {suggest(key, known)}')
        groups = [
            g for g in groups if any(has_param_value(g.params, "", key, t) for t in (text, *text.split(",")))
        ]
    return groups


_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}|\*")


@dataclass(frozen=True)
class _Match:
    """A path, the value of each placeholder, and the run's files. It has none if it left only its folder."""

    path: Path
    values: dict[str, str]
    files: Sequence[Path] = ()


def _join_restarts(matches: Sequence[_Match]) -> list[_Match]:
    """One match for the logs that a run wrote at each of its starts, or for each of its environments."""
    runs: dict[object, list[_Match]] = {}
    for match in matches:
        path = match.path
        folder = path if path.is_dir() else path.parent if is_event_file(path) else None
        place = lasting_name(folder or path) if folder or is_log_file(path) else path
        runs.setdefault((*match.values.items(), place), []).append(match)
    return [
        replace(own[-1], files=in_natural_order([path for match in own for path in match.files]))
        for own in runs.values()
    ]


def _find_files(pattern: str) -> list[_Match]:
    """The files that match, and the expected file of each matching folder that has none."""
    if re.search(r"[{}\0]", _PLACEHOLDER.sub("", pattern)):
        raise InputError(f"--from {pattern}: only a name goes between braces, like seed_{{seed}}.")
    if not pattern:
        raise InputError("no file matches an empty --from. Give the path of a result file.")
    if "**" in pattern:
        raise InputError(f"--from {pattern}: ** does not search subfolders. Write */ for each level.")
    parts = Path(os.path.expanduser(pattern)).parts
    named = [i for i, part in enumerate(parts) if "{" in part]
    depth = named[-1] + 1 if named else len(parts)
    tail = "/".join(parts[depth:])
    matches = []
    for folder, values in _match_placeholders(str(Path(*parts[:depth]))):
        if not tail:
            matches.append(_Match(folder, values, files_at(folder)))
        elif folder.is_dir():
            paths = [folder / name for name in sorted(glob.glob(_as_glob(tail), root_dir=folder))]
            matches += [_Match(path, values, files_at(path)) for path in paths or [folder / tail]]
    if not any(match.path.exists() for match in matches):
        raise InputError(
            f"no file matches {pattern}. Give the path of one result file from this folder, in quotes, "
            "with {seed} and {NAME} for the parts that vary."
        )
    return matches


def _as_glob(pattern: str) -> str:
    return "*".join(map(glob.escape, _PLACEHOLDER.split(pattern)[::2]))


def _match_placeholders(pattern: str) -> list[tuple[Path, dict[str, str]]]:
    """The paths that match, each with the values of the placeholders."""
    names: list[str] = []
    pieces = _PLACEHOLDER.split(pattern)
    expression = re.escape(pieces[0])
    for name, literal in zip(pieces[1::2], pieces[2::2], strict=True):
        if name is None:
            expression += "[^/]*"
        elif name in names:
            expression += f"(?P=n{names.index(name)})"
        else:
            expression += f"(?P<n{len(names)}>{'[0-9]{1,20}' if name == 'seed' else '[^/]+?'})"
            names.append(name)
        expression += re.escape(literal)
    found = (re.fullmatch(expression, path) for path in sorted(glob.glob(_as_glob(pattern))))
    return [(Path(match[0]), dict(zip(names, match.groups(), strict=True))) for match in found if match]
