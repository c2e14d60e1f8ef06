"""Interpret `KEY=VALUE` arguments, and expand them and sweep files into groups.

A point is one combination of values. A request with no sweep is a sweep of one point.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from ..config.document import YamlNode
from ..config.jobs import Job
from ..config.params import Param, mapping_text, read_scalar
from ..config.project import Config
from ..config.sweeps import Axis, Point, Sweep, split_values
from ..errors import InputError, suggest
from .groups import Group, with_upstream
from .resolving import Resolver

MAX_POINTS = 10_000
MAX_RUNS = 100_000
MAX_RUNS_WITH_UPSTREAM = 1_000_000


def command_line_values(config: Config, job: Job, key: str, text: str) -> list[str]:
    """The values that `key=text` means on the command line."""
    name = _full_name(config, job, key)
    param, values = _param(config, name), split_values(text)
    if param is None or param.type in ("int", "float", "bool"):
        return [value.strip() for value in values]
    if param.type == "list":
        return values if text.startswith("[") else [",".join(values)]
    # Prose, code and JSON are one value. Placeholders in a path may have spaces.
    return (
        [text] if re.search(r"""[\s'"`(\[{]""", re.sub(r"\{\{[\w.\s-]+\}\}|\$\{\w+\}", "", text)) else values
    )


def expand_sweep(
    config: Config, job: Job, sweep: Sweep, given: Sequence[Axis], seeds: Sequence[int]
) -> list[Group]:
    """One group for each point. The command line's axes, `given`, replace the file's for the same keys."""
    name = cache(partial(_full_name, config, job))
    replaced = _axis_keys(config, job, given)
    _axis_keys(config, job, sweep.axes)  # Only to refuse a key that is given twice.
    kept = [axis for axis in sweep.axes if not axis.keys or not replaced.issuperset(map(name, axis.keys))]
    axes = [*kept, *given]
    _check_size(sweep, math.prod(axis.size for axis in axes), len(seeds))
    points: list[dict[str, YamlNode]] = [{}]
    for axis in axes:
        parts = [{name(key): node for key, node in axis.point(i).items()} for i in range(axis.size)]
        points = [point | part for point in points for part in parts]
    groups: dict[str, Group] = {}
    included = list(_not_excluded(config, job, sweep, points, replaced)) if sweep.exclude else points
    for group in _resolve_points(config, job, included, seeds):
        _refuse_same_identity(groups.setdefault(group.name, group), group)
    if not groups:
        raise InputError(f"{sweep.label}: `exclude` leaves no point. Remove an exclusion.")
    stages = with_upstream(*groups.values())
    _check_pipeline_size(job, stages, len(seeds))
    _refuse_unused_keys(config, included, list(groups.values()), {stage.job.name for stage in stages})
    return list(groups.values())


def _full_name(config: Config, job: Job, key: str, where: str = "") -> str:
    """The key as JOB.PARAMETER, or as JOB.resources.KEY."""
    match = re.fullmatch(r"(?:([\w-]+)\.)?(resources\..*)", key)
    try:
        return f"{config.job(match[1] or job.name).name}.{match[2]}" if match else full_key(config, job, key)
    except InputError as error:
        raise _located(error, where) from None


def _located(error: InputError, where: str) -> InputError:
    return InputError(f"{where}: {error}") if where else error


def _param(config: Config, name: str) -> Param | None:
    """The parameter with this full name, or None for a resource."""
    owner, _, key = name.partition(".")
    return config.jobs[owner].params.get(key)


def _axis_keys(config: Config, job: Job, axes: Sequence[Axis]) -> set[str]:
    """The full names of the keys that the axes set. No two axes may set the same key."""
    names: set[str] = set()
    for axis in axes:
        own = {_full_name(config, job, key, where): where for key, where in axis.keys.items()}
        if repeated := own.keys() & names:
            name = min(repeated)
            raise _located(InputError(f"{name} is given twice. Keep one."), own[name])
        names |= own.keys()
    return names


def _check_size(sweep: Sweep, points: int, seeds: int) -> None:
    if points > MAX_POINTS or points * seeds > MAX_RUNS:
        raise _located(
            InputError(
                f"the sweep has {points:,} points and {points * seeds:,} runs, but the most at once are "
                f"{MAX_POINTS:,} points and {MAX_RUNS:,} runs. Narrow it, or draw fewer with `random`."
            ),
            sweep.label,
        )


def _check_pipeline_size(job: Job, stages: Sequence[Group], seeds: int) -> None:
    runs = sum((seeds if stage.job.seeded else 1) * (1 + len(stage.shards)) for stage in stages)
    if runs > MAX_RUNS_WITH_UPSTREAM:
        raise InputError(
            f"{job.name} and the jobs that it needs come to {runs:,} runs, but the most at once are "
            f"{MAX_RUNS_WITH_UPSTREAM:,}. Ask for fewer seeds or points."
        )


def _not_excluded(
    config: Config, job: Job, sweep: Sweep, points: list[dict[str, YamlNode]], replaced: set[str]
) -> Iterator[Point]:
    """The points that `exclude` leaves. An exclusion that matches nothing is refused as a likely typo."""
    rules = [{_full_name(config, job, k, n.where): n for k, n in rule.items()} for rule in sweep.exclude]
    used = {index for index, rule in enumerate(rules) if replaced & rule.keys()}
    for point in points:
        hits = {
            i for i, rule in enumerate(rules) if all(_point_has(config, point, k, n) for k, n in rule.items())
        }
        used |= hits
        if not hits:
            yield point
    for index, rule in enumerate(rules):
        if index not in used:
            next(iter(rule.values())).fail("this exclusion matches no point. Correct it, or remove it.")


def _point_has(config: Config, point: Point, name: str, wanted: YamlNode) -> bool:
    """Whether the point, or else the default, gives this key one of the `wanted` values."""
    param = _param(config, name)
    is_one_list = (
        param and param.type == "list" and not any(isinstance(n.value, list) for n in wanted.items())
    )
    options = [wanted] if is_one_list or wanted.value is None else wanted.items()
    if name in point:
        value = _text(param, point[name])
    elif param and param.default:
        value = "".join(part if isinstance(part, str) else "\0" for part in param.default.template)
    else:
        return False
    is_text = bool(param and param.type in ("str", "path"))
    return any(is_same_value(value, _text(param, option), is_text) for option in options)


def _text(param: Param | None, node: YamlNode) -> str:
    if param and param.type == "list":
        return ",".join(item.text() for item in node.items())
    return "" if node.value is None else node.text()


def _resolve_points(
    config: Config, job: Job, points: Sequence[Point], seeds: Sequence[int]
) -> Iterator[Group]:
    """Points with the same resources share a resolver, and so their upstream groups."""
    aliases = config.aliases().groups
    resolvers: dict[str, Resolver] = {}
    texts: dict[tuple[str, int], str] = {}  # Many points share each node.
    for point in points:
        overrides: dict[str, str] = {}
        resources: dict[str, dict[str, YamlNode]] = {}
        for name, node in point.items():
            if (name, id(node)) in texts:
                overrides[name] = texts[name, id(node)]
            elif param := _param(config, name):
                overrides[name] = texts[name, id(node)] = _override(param, node)
            else:
                owner, _, key = name.partition(".resources.")
                resources.setdefault(owner, {})[key] = node._replace(where=node.where or "the command line")
        for name, text in overrides.items():
            if "\0" in text:
                raise InputError(f"{name} holds a NUL character, which no command can be given.")
        asked = repr(resources)
        if asked not in resolvers:
            resolvers[asked] = Resolver(config.with_resources(resources), seeds, aliases)
        yield resolvers[asked].resolve(job.name, overrides)


def _override(param: Param, node: YamlNode) -> str:
    if not node.where:
        return str(node.value)
    text = _text(param, node)
    # Parse a file's value here too, so that an error cites its line.
    node._replace(value=text).parse(partial(param.parse, where=node.where))
    return text


def _refuse_unused_keys(
    config: Config, points: Sequence[Point], groups: Sequence[Group], jobs: Collection[str]
) -> None:
    """Refuse a key that affects no point. It need not affect all, since it may belong to one algorithm."""
    used = {key for group in groups for key in group.overrides}
    for name, node in {name: node for point in points for name, node in point.items()}.items():
        owner, param = name.partition(".")[0], _param(config, name)
        if name not in used and (param or owner not in jobs):
            why = f"this {groups[0].job.name} does not need {owner}"
            if param and param.when and owner in jobs:
                why = f"it applies only when `{param.when.text}`"
            raise _located(InputError(f"{name} would have no effect: {why}. Remove it."), node.where)
        if param and not any(name in group.effective_params for group in groups):
            raise _located(
                InputError(
                    f"{name} would have no effect, since it reaches neither the command nor `env`. "
                    f"Put {{{{ {param.name} }}}} in one of those, in {owner}."
                ),
                node.where or config.jobs[owner].command[0].where,
            )


def _refuse_same_identity(first: Group, second: Group) -> None:
    """Refuse two points with the same identity but different settings, since only one of them would run."""
    if first is second:
        return
    for one, other in zip(with_upstream(first), with_upstream(second), strict=True):
        ours, theirs = _all_settings(one), _all_settings(other)
        if differing := [key for key in ours if ours[key] != theirs[key]]:
            raise InputError(
                f"points that differ only in {one.job.name}.{differing[0]} would be one run, as it is "
                "no part of a run's identity. Give it one value, or vary it together with a parameter."
            )


def _all_settings(group: Group) -> Mapping[str, object]:
    values = {name: value and value.scalar for name, value in group.values.items()}
    return {**values, "resources": replace(group.job.resources, overrides=())}


def full_key(config: Config, job: Job, key: str) -> str:
    """The key as JOB.PARAMETER. A bare key is the job's own parameter, or else a unique one upstream."""
    owner, _, param = key.rpartition(".")
    jobs = [config.job(owner, key)] if owner else reachable_jobs(config, job)
    known = {
        f"{other.name}.{name}": other for other in jobs for name in other.params if name in _spellings(param)
    }
    candidates = [name for name, other in known.items() if other is jobs[0]][:1] or list(known)
    if len(candidates) > 1:
        raise InputError(f"{key} is a parameter of several jobs. Write {' or '.join(candidates)}.")
    if not candidates:
        names = [f"{other.name}.{name}" for other in jobs for name in other.params]
        raise InputError(f'unknown parameter "{key}" for {job.name}. {_unknown_key_advice(key, job, names)}')
    return f"{jobs[0].name}.{param}" if param in jobs[0].params else candidates[0]


def _spellings(param: str) -> tuple[str, str]:
    return param, param.replace("-", "_")


def _unknown_key_advice(key: str, job: Job, known: list[str]) -> str:
    if key in ("seed", "seeds", "gpu", "cpus", "mem", "time", "nodes"):
        return f"Use the option --{'seeds' if key == 'seed' else key}."
    return suggest(key, {name.removeprefix(f"{job.name}.") for name in known})


def reachable_jobs(config: Config, job: Job) -> list[Job]:
    """The job, then every job that it needs or refers to, directly or indirectly."""
    found, seen = [job], {job.name}
    for other in found:
        names = other.placeholders(with_params=True)
        for name in [node.text() for node in other.named_needs] + [name.rpartition(".")[0] for name in names]:
            if name in config.jobs and name not in seen:
                seen.add(name)
                found.append(config.jobs[name])
    return found


def has_param_value(
    recorded: Mapping[str, object], job: str, key: str, text: str, textual: Collection[str] = ()
) -> bool | None:
    """Whether a group with these parameters has `key=text`; None if it has no such parameter."""
    key = key.removeprefix(f"{job}.")
    names = [key] if key in recorded else [name for name in recorded if name.endswith(f".{key}")]
    if not names:
        return None
    return any(is_same_value(recorded[name], text, name in textual) for name in names)


def is_same_value(one: object, other: object, is_text: bool = False) -> bool:
    """Compare as numbers, so that 3.1 equals 3.10, unless `is_text`."""
    if is_text:
        return _comparable(one) == _comparable(other)
    return read_scalar(_comparable(one)) == read_scalar(_comparable(other))


def _comparable(value: object) -> str:
    """Make `{{seed}}` and `{{ seed }}`, `$USER` and `${USER}`, `[a, b]` and `a,b` compare equal."""
    text = "" if value is None else str(value)
    if text.startswith("{") and not text.startswith("{{"):
        with contextlib.suppress(ValueError):
            text = mapping_text(text)
    if text.startswith("~/"):
        text = "$HOME" + text[1:]
    if "$" in text or "{{" in text or "," in text:
        return text.translate(str.maketrans("", "", "{}[] "))
    return text
