"""Write the run table that `supervisor.table` reads, in short lines, so that a change is a small diff."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..config.jobs import Job
from ..config.text import to_string_template
from ..plan.arrays import RunTable
from ..records.formats import EMPTY_SPEC, GroupSpec
from ..supervisor.table import MERGED_FIELDS, ServerSettings, SupervisorConfig

LINE_WIDTH = 150
_CONTAINERS = (dict, list, tuple)
_json = json.JSONEncoder(check_circular=False).encode
_MAPPINGS = {*MERGED_FIELDS, "gate"}


def format_table(table: RunTable, grace: int, is_shared: bool) -> str:
    specs = [group.spec for group in table.groups]
    defaults = _default_fields(specs)
    seeds: dict[str, dict[int, int | None]] = {spec.group: {} for spec in specs}
    for index, (group, seed) in table.rows.items():
        seeds[group.name][index] = seed
    config = _supervisor_config(table, grace, is_shared)
    return _format_lines(
        {
            "supervisor": _changed(config._asdict(), config._field_defaults),
            "defaults": _changed(defaults._asdict(), EMPTY_SPEC._asdict()),
            "groups": [_own_fields(spec, defaults) | {"rows": _ranges(seeds[spec.group])} for spec in specs],
        }
    )


def _supervisor_config(table: RunTable, grace: int, is_shared: bool) -> SupervisorConfig:
    job = table.groups[0].job
    return SupervisorConfig(
        cpus=job.resources.cpus,
        time_limit=job.resources.time if job.resources.controls("time") else 0,
        grace=grace,
        environment_digest=job.environment_digest,
        gpus=job.resources.gpus,
        nodes=job.resources.nodes,
        max_mem_mb=job.resources.max_restart_mem,
        watchdog=job.watchdog,
        restarts=job.restarts,
        retries=job.retries,
        resumes=job.resumes,
        secrets=tuple(job.secrets),
        secrets_file=to_string_template(job.secrets_file.text) if job.secrets_file else None,
        container=job.container is not None,
        wait_seconds=job.wait_for.seconds if job.wait_for else 0,
        launcher="ray" if job.ray else "torchrun" if job.torchrun else None,
        pack=job.pack.size,
        at_once=job.pack.limited_to(len(table.rows)).at_once,
        others_may_read=is_shared,
        settings=job.settings or None,
        signal=job.signal.name if job.signal else None,
        server=_server_settings(job),
        shards=len(table.groups[0].shards),
        works_in_out=job.workdir == "out",
    )


def _server_settings(job: Job) -> dict[str, Any] | None:
    if not job.server or not (server := job.server_job):
        return None
    paths = {path.variable: to_string_template(path.text) for path in server.path_settings if path.fixed}
    return ServerSettings(job.server.timeout, job.server.health, bool(server.container), paths)._asdict()


def _changed(fields: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in base or _differ(value, base[key])}


def _differ(one: object, other: object) -> bool:
    # By repr, because 1, 1.0 and True are equal.
    return one is not other and (one != other or repr(one) != repr(other))


def _default_fields(specs: Sequence[GroupSpec]) -> GroupSpec:
    """The first group's, without its name and without the parameters that some other group lacks."""
    fields: dict[str, Any] = {"group": ""}
    for name in MERGED_FIELDS:
        first, *others = (getattr(spec, name) for spec in specs)
        fields[name] = {key: value for key, value in first.items() if all(key in other for other in others)}
    return specs[0]._replace(**fields)


def _own_fields(spec: GroupSpec, defaults: GroupSpec) -> dict[str, Any]:
    # Only equal mappings can still differ, in their order or in the type of a number.
    fields: dict[str, Any] = {
        name: own
        for name, own, usual in zip(spec._fields, spec, defaults, strict=True)
        if own != usual or (name in _MAPPINGS and _differ(own, usual))
    }
    for name in fields.keys() & MERGED_FIELDS:
        fields[name] = _changed(fields[name], getattr(defaults, name))
    return fields


def _ranges(seeds: Mapping[int, int | None]) -> dict[str, str | None]:
    """From each row's seed to such as {"3-5": "0-2"}."""
    spans: list[list[tuple[int, int | None]]] = []
    for index, seed in seeds.items():
        if spans and seed is not None and spans[-1][-1] == (index - 1, seed - 1):
            spans[-1].append((index, seed))
        else:
            spans.append([(index, seed)])
    ranges: dict[str, str | None] = {}
    for span in spans:
        (first_index, first_seed), (last_index, last_seed) = span[0], span[-1]
        if len(span) > 1:
            ranges[f"{first_index}-{last_index}"] = f"{first_seed}-{last_seed}"
        else:
            ranges[str(first_index)] = None if first_seed is None else str(first_seed)
    return ranges


def _format_json(value: Any, indent: str, key: str) -> str:
    """On one line if it fits."""
    is_plain = not isinstance(value, _CONTAINERS)
    if is_plain or len(value) <= LINE_WIDTH:
        line = indent + key + _json(value)
        if is_plain or len(line) <= LINE_WIDTH:
            return line
    return _format_lines(value, indent, key)


def _format_lines(value: Any, indent: str = "", key: str = "") -> str:
    """Plain values share lines, and each list or mapping gets its own."""
    if isinstance(value, dict):
        brackets, items = "{}", [(f"{_json(name)}: ", item) for name, item in value.items()]
    else:
        brackets, items = "[]", [("", item) for item in value]
    lines: list[str] = []
    may_join = False
    for name, item in items:
        text, is_plain = _format_json(item, indent + "  ", name), not isinstance(item, _CONTAINERS)
        if may_join and is_plain and len(lines[-1]) + len(text) <= LINE_WIDTH:
            lines[-1] += ", " + text.lstrip()
        else:
            lines.append(text)
        may_join = is_plain
    return f"{indent}{key}{brackets[0]}\n" + ",\n".join(lines) + f"\n{indent}{brackets[1]}"
