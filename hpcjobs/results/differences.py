"""How two experiments differ in their parameters, their command, what they used, and their inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..errors import InputError, spelt_out
from ..plan.ordering import upstream_first
from ..records.contents import difference, some_names
from ..records.layout import Run
from ..records.secrets import redact
from ..records.usage import FILE, GATE, PACKAGE, SCRIPT_PARAM, key_name, key_of, split_key
from ..records.value_text import show
from ..status.explain import diff_lines, file_diff
from ..status.state import readable_version
from ..store.catalog import Catalog, RunRecord
from ..store.experiments import Experiment
from ..store.versions import Origin
from .terminal import align_columns

ABSENT = "(none)"


@dataclass(frozen=True)
class _Side:
    """An experiment, and one seed's runs of it and upstream. Each stage is by its job, and its own by ""."""

    experiment: Experiment
    stages: Mapping[str, RunRecord]
    has_unlike_seeds: bool


def difference_lines(catalog: Catalog, runs: Sequence[Run], secrets: Sequence[str]) -> Iterator[str]:
    """`runs` must belong to exactly two groups."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        groups.setdefault(run[:2], []).append(run)
    if len(groups) != 2:
        count = "no experiment matches" if not groups else f"that picks {len(groups)} of the experiments"
        raise InputError(
            f"{count}. Name two by the numbers or names in `hpcjobs list`, like: hpcjobs diff 3 5"
        )
    started = [{run.seed for run in own if catalog.record(run).attempts} for own in groups.values()]
    one, other = (_side(catalog, own, started[0] & started[1]) for own in groups.values())
    return (spelt_out(redact(line, secrets)) for line in _lines(catalog, one, other))


def _side(catalog: Catalog, runs: Sequence[Run], shared_seeds: set[int | None]) -> _Side:
    """An input may differ by seed, so a seed that both have is preferred."""
    records = [catalog.record(run) for run in runs]
    chosen = max(
        records, key=lambda record: (record.run.seed in shared_seeds, record.is_done, record.attempts)
    )
    above = upstream_first(chosen.files.upstream, lambda run: chosen.catalog.record(run).files.upstream)
    stages = {"": chosen} | {run.job: chosen.catalog.record(run) for run in above}
    own, others = catalog.origin(chosen), {catalog.origin(record) for record in records if record.is_done}
    is_unlike = any(any(_changed_keys(catalog, own, origin)) for origin in others)
    return _Side(catalog.experiments.get(*chosen.run[:2]), stages, is_unlike)


def _lines(catalog: Catalog, one: _Side, other: _Side) -> Iterator[str]:
    for mark, side in zip("-+", (one, other), strict=True):
        experiment, record = side.experiment, side.stages[""]
        title = " ".join(filter(None, [f"#{experiment.number}", experiment.job, experiment.name]))
        yield f"{mark * 3} {title}" + (f": {experiment.note}" if experiment.note else "")
        if not record.attempts:
            yield "    It has not started, so nothing says what it uses."
        elif side.has_unlike_seeds:
            yield f"    Its seeds were made differently. This shows seed {record.run.seed}."
    pairs = {job: (record, other.stages[job]) for job, record in one.stages.items() if job in other.stages}
    sections = {
        "parameters": list(_parameters(one, other)),
        "command": [line for job, pair in pairs.items() for line in _commands(catalog, job, *pair)],
        "code": [line for job, pair in pairs.items() for line in _code(catalog, job, *pair)],
        "inputs": [line for job, pair in pairs.items() for line in _inputs(catalog, job, *pair)],
    }
    for mark, ours, theirs in (("-", one, other), ("+", other, one)):
        sections["inputs"] += [f"{mark} built on {job}" for job in ours.stages if job not in theirs.stages]
    for name, lines in sections.items():
        yield from [f"{name}:", *(f"  {line}" for line in lines)] if lines else [f"{name}: the same"]


def _parameters(one: _Side, other: _Side) -> Iterator[str]:
    ours, theirs = (
        {
            f"{job}.{name}".lstrip("."): show(value)
            for job, record in side.stages.items()
            for name, value in {**record.files.spec.values, **record.files.spec.params}.items()
            if "." not in name and value is not None
        }
        for side in (one, other)
    )
    names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
    if rows := [[name, ours.get(name, ABSENT), "->", theirs.get(name, ABSENT)] for name in names]:
        yield from align_columns(rows)


def _commands(catalog: Catalog, job: str, one: RunRecord, other: RunRecord) -> Iterator[str]:
    if one.run[:2] == other.run[:2]:
        return
    where = f" of {job}" if job else ""
    ours, theirs = (catalog.experiments.get(*record.run[:2]).definition for record in (one, other))
    if not ours or not theirs:
        yield f"the command{where} is not on record for runs of bare sbatch, or of version 0.1.0"
        return
    if ours["version"] != theirs["version"]:
        yield f"version{where}  {ours['version'] or ABSENT} -> {theirs['version'] or ABSENT}"
    if ours["command"] != theirs["command"]:
        yield from [f"in {job}:"] if job else []
        if SCRIPT_PARAM in one.files.spec.values and SCRIPT_PARAM in other.files.spec.values:
            yield from diff_lines(*(_script(catalog, record) for record in (one, other)))
        else:
            yield from (line for line in diff_lines(ours["command"], theirs["command"]) if line[:2] != "@@")
    if one.files.spec.gate != other.files.spec.gate:
        gates = (record.files.spec.gate or {} for record in (one, other))
        yield from diff_lines(*("\n".join(f"gate.{k}: {v}" for k, v in gate.items()) for gate in gates))


def _script(catalog: Catalog, record: RunRecord) -> str:
    """The user's sbatch script, which stands in a here-document of the one that was submitted."""
    path = catalog.layout.script(record.run.job, str(record.provenance().get("script")))
    text = path.read_text(errors="replace") if path.is_file() else ""
    found = re.search(r"(?s)(END_OF_SCRIPT\w*)[^\n]*\n(.*)\n\1", text)
    return found[2] if found else ""


def _changed_keys(catalog: Catalog, one: Origin, other: Origin) -> Iterator[str]:
    """What both used, in unlike versions. Runs of version 0.1.0 have only digests of the whole."""
    whole = {} if one.usage and other.usage else one.whole
    for key in sorted({*one.used, *other.used, *whole, key_of(GATE, "")}):
        ours, theirs = one.version(key), other.version(key)
        if ours and theirs and not catalog.comparer.are_alike(one, key, ours, theirs):
            yield key


def _code(catalog: Catalog, job: str, ours: RunRecord, theirs: RunRecord) -> Iterator[str]:
    if not (ours.attempts and theirs.attempts):
        return
    one, other, where = catalog.origin(ours), catalog.origin(theirs), f" in {job}" if job else ""
    for key in _changed_keys(catalog, one, other):
        (kind, name), versions = split_key(key), [str(origin.version(key)) for origin in (one, other)]
        old, new = versions if kind == GATE else (readable_version(key, version) for version in versions)
        yield f"{key_name(key)}{where}" + (f"  {old} -> {new}" if old and new and old != new else " differs")
        if kind == FILE:
            yield from (
                f"  {line}" for line in file_diff(catalog, name, (one, versions[0]), (other, versions[1]))
            )
    for mark, own, rest in (("-", one, other), ("+", other, one)) if one.usage and other.usage else ():
        names = [key_name(key) for key in own.used if not rest.version(key) and split_key(key)[0] != PACKAGE]
        yield from [f"{mark} used {some_names(names, most=8)}{where}"] if names else []


def _inputs(catalog: Catalog, job: str, one: RunRecord, other: RunRecord) -> Iterator[str]:
    snapshots = [record.files.input_snapshot() for record in (one, other)]
    ours, theirs = (
        {**dict.fromkeys(record.files.spec.inputs, ""), **((found and found.manifests) or {})}
        for record, found in zip((one, other), snapshots, strict=True)
    )
    where = f" in {job}" if job else ""
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs:
            yield f"{'-' if name in ours else '+'} {name}{where}"
        elif not (ours[name] and theirs[name]):
            yield from [f"{name}{where}: its content is not on record for both"] if all(snapshots) else []
        elif ours[name] != theirs[name]:
            old, new = catalog.contents.load(ours[name]), catalog.contents.load(theirs[name])
            found = difference(old, new) if old is not None and new is not None else None
            if found is None or any(found):
                yield ((found and found.describe(name)) or f"{name} may have changed") + where
    # The same upstream run may have been redone between the two.
    made = [(found and found.made) or {} for found in snapshots]
    if one.run[:2] != other.run[:2] and one.files.upstream == other.files.upstream:
        yield from (
            f"{up} was redone in between" for up in made[0] if made[1].get(up, made[0][up]) != made[0][up]
        )
