"""From a sweep to its groups."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from ..config.document import Node
from ..config.jobs import Job
from ..config.params import Param
from ..config.project import Config
from ..config.sweeps import Axis, Point, Sweep, alternatives
from ..errors import InputError
from .groups import Group, stages
from .overrides import full_key, is_same_value
from .resolving import resolve

MOST_POINTS = 10_000
MOST_RUNS = 100_000


def typed_values(config: Config, job: Job, key: str, text: str) -> list[str]:
    """The values that `key=text` means on the command line."""
    name = _full_name(config, job, key)
    param, values = _param(config, name), alternatives(text)
    if param is None or param.type in ("int", "float", "bool"):
        return [value.strip() for value in values]
    if param.type == "list":
        return values if text.startswith("[") else [",".join(values)]
    # Prose, code and JSON are one value. Placeholders in a path may have spaces.
    return (
        [text] if re.search(r"""[\s'"`(\[{]""", re.sub(r"\{\{[\w.\s-]+\}\}|\$\{\w+\}", "", text)) else values
    )


def expand(
    config: Config, job: Job, sweep: Sweep, given: Sequence[Axis], seeds: Sequence[int]
) -> list[Group]:
    """`given` replaces whatever the sweep says of the same keys."""
    name = cache(partial(_full_name, config, job))
    replaced = _names(config, job, given)
    _names(config, job, sweep.axes)
    axes = [axis for axis in sweep.axes if not axis.keys or not replaced.issuperset(map(name, axis.keys))] + [
        *given
    ]
    _check_size(sweep, math.prod(axis.size for axis in axes), len(seeds))
    points = [
        {name(key): node for part in parts for key, node in part.items()}
        for parts in itertools.product(*([axis.point(place) for place in range(axis.size)] for axis in axes))
    ]
    groups: dict[str, Group] = {}
    included = list(_included(config, job, sweep, points, replaced))
    for point in included:
        group = _group(config, job, point, seeds)
        _refuse_twins(groups.setdefault(group.name, group), group)
    if not groups:
        raise InputError(f"{sweep.label}: `exclude` leaves no point. Remove an exclusion.")
    _refuse_idle_keys(config, included, list(groups.values()))
    return list(groups.values())


def _full_name(config: Config, job: Job, key: str, where: str = "") -> str:
    """`job.parameter`, or `job.resources.key`."""
    match = re.fullmatch(r"(?:([\w-]+)\.)?(resources\..*)", key)
    try:
        return f"{config.job(match[1] or job.name).name}.{match[2]}" if match else full_key(config, job, key)
    except InputError as error:
        raise _placed(error, where) from None


def _placed(error: InputError, where: str) -> InputError:
    return InputError(f"{where}: {error}") if where else error


def _param(config: Config, name: str) -> Param | None:
    owner, _, key = name.partition(".")
    return config.jobs[owner].params.get(key)


def _names(config: Config, job: Job, axes: Sequence[Axis]) -> set[str]:
    names: set[str] = set()
    for axis in axes:
        own = {_full_name(config, job, key, where): where for key, where in axis.keys.items()}
        for name in own.keys() & names:
            raise _placed(InputError(f"{name} is given twice. Keep one."), own[name])
        names |= own.keys()
    return names


def _check_size(sweep: Sweep, points: int, seeds: int) -> None:
    if points > MOST_POINTS or points * seeds > MOST_RUNS:
        raise _placed(
            InputError(
                f"the sweep has {points:,} points and {points * seeds:,} runs, but the most at once are "
                f"{MOST_POINTS:,} points and {MOST_RUNS:,} runs. Narrow it, or use `random`."
            ),
            sweep.label,
        )


def _included(
    config: Config, job: Job, sweep: Sweep, points: list[dict[str, Node]], replaced: set[str]
) -> Iterator[Point]:
    """An exclusion that matches nothing is a slip, and would cost the hours that it was meant to save."""
    rules = [{_full_name(config, job, k, n.where): n for k, n in rule.items()} for rule in sweep.exclude]
    used = {place for place, rule in enumerate(rules) if replaced & rule.keys()}
    for point in points:
        hits = {i for i, rule in enumerate(rules) if all(_has(config, point, k, n) for k, n in rule.items())}
        used |= hits
        yield from [] if hits else [point]
    for place in set(range(len(rules))) - used:
        next(iter(rules[place].values())).fail("this exclusion matches no point. Correct it, or remove it.")


def _has(config: Config, point: Point, name: str, wanted: Node) -> bool:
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


def _text(param: Param | None, node: Node) -> str:
    if param and param.type == "list":
        return ",".join(item.text() for item in node.items())
    return "" if node.value is None else node.text()


def _group(config: Config, job: Job, point: Point, seeds: Sequence[int]) -> Group:
    overrides: dict[str, str] = {}
    resources: dict[str, dict[str, Node]] = {}
    for name, node in point.items():
        param = _param(config, name)
        if param is None:
            owner, _, key = name.partition(".resources.")
            resources.setdefault(owner, {})[key] = replace(node, where=node.where or "the command line")
        elif node.where:
            overrides[name] = _text(param, node)
            replace(node, value=overrides[name]).parse(partial(param.parse, where=node.where))
        else:
            overrides[name] = str(node.value)
    for name in (name for name, text in overrides.items() if "\0" in text):
        raise InputError(f"{name} holds a NUL character, which no command can be given.")
    return resolve(config.with_resources(resources), job.name, overrides, seeds)


def _refuse_idle_keys(config: Config, points: Sequence[Point], groups: Sequence[Group]) -> None:
    """A key may mean nothing to some points, as when it belongs to one algorithm, but not to all."""
    used, jobs = {key for group in groups for key in group.overrides}, {s.job.name for s in stages(*groups)}
    for name, node in {name: node for point in points for name, node in point.items()}.items():
        owner, param = name.partition(".")[0], _param(config, name)
        if name not in used and (param or owner not in jobs):
            why = f"this {groups[0].job.name} does not need {owner}"
            if param and param.when and owner in jobs:
                why = f"it applies only when `{param.when.text}`"
            raise _placed(InputError(f"{name} would have no effect: {why}. Remove it."), node.where)
        if param and not any(name in group.reached for group in groups):
            raise _placed(
                InputError(
                    f"{name} would have no effect, since it reaches neither the command nor `env`. "
                    f"Put {{{{ {param.name} }}}} in one of those, in {owner}."
                ),
                node.where or config.jobs[owner].command[0].where,
            )


def _refuse_twins(first: Group, second: Group) -> None:
    for one, other in zip(stages(first), stages(second), strict=True) if first is not second else ():
        ours, theirs = _all_settings(one), _all_settings(other)
        for key in (key for key in ours if ours[key] != theirs[key]):
            raise InputError(
                f"points that differ only in {one.job.name}.{key} would be one run, as it is "
                "no part of a run's identity. Give it one value, or vary it together with a parameter."
            )


def _all_settings(group: Group) -> Mapping[str, object]:
    values = {name: value and value.scalar for name, value in group.values.items()}
    return {**values, "resources": replace(group.job.resources, given=())}
