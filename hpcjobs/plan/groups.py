"""From a job and its overrides to a group: the runs that differ only in their seed."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..config.jobs import Job
from ..config.params import RESERVED, Param, Scalar, Value
from ..config.project import Config
from ..config.text import OUT, PYTHON, SEED, Placeholder, Text, Variable, for_node, join, spell
from ..errors import InputError, suggest
from ..node.layout import Run
from ..node.outputs import out_variable
from ..node.records import Spec

IDENTITY_VERSION = 1


@dataclass(frozen=True)
class Filled:
    """A value with its placeholders filled. Only variables of the node are left in it."""

    text: Text
    where: str = ""
    number: int | float | bool | None = None

    @property
    def scalar(self) -> Scalar:
        return spell(self.text) if self.number is None else self.number


@dataclass(frozen=True)
class Slot:
    """What stands for one placeholder in a command. `{{ flags }}` alone is not a single word."""

    name: str
    words: tuple[Text, ...]
    is_whole_number: bool = False


@dataclass(frozen=True, eq=False)
class Group:
    job: Job
    name: str
    values: Mapping[str, Filled | None]
    params: Mapping[str, Scalar | None]
    overrides: Mapping[str, str]
    upstream: tuple[Group, ...]
    command: tuple[tuple[str | Slot, ...], ...]
    env: Mapping[str, Text]
    inputs: tuple[Filled, ...]
    outputs: tuple[Filled, ...]
    result: Filled | None

    def run(self, seed: int | None) -> Run:
        return Run(self.job.name, self.name, seed if self.job.seeded else None)

    @property
    def writes_elsewhere(self) -> bool:
        paths = [path.text for path in (*self.outputs, self.result) if path]
        return any(text[0] != OUT or ".." in spell(text) for text in paths)

    @cached_property
    def spec(self) -> Spec:
        return Spec(
            job=self.job.name,
            group=self.name,
            seeded=self.job.seeded,
            params=dict(self.params),
            values={name: spell(value.text) for name, value in self.values.items() if value},
            overrides=dict(self.overrides),
            upstream=[(up.job.name, up.name, up.job.seeded) for up in self.upstream],
            inputs=[for_node(path.text) for path in self.inputs],
            outputs=[for_node(path.text) for path in self.outputs],
            result=for_node(self.result.text) if self.result else None,
            metric=self.job.metric,
        )


def stages(*targets: Group) -> list[Group]:
    """The groups and all that they need, upstream first."""
    ordered: dict[tuple[str, str], Group] = {}

    def visit(group: Group) -> None:
        if (group.job.name, group.name) not in ordered:
            for up in group.upstream:
                visit(up)
            ordered[group.job.name, group.name] = group

    for target in targets:
        visit(target)
    return list(ordered.values())


def resolve(config: Config, name: str, overrides: Mapping[str, str]) -> Group:
    """`overrides` maps `job.parameter` to text."""
    return _Resolver(config, overrides).group(config.job(name))


def check_jobs(config: Config) -> None:
    """Find undefined names and cycles in every job of the file, whichever of them is asked for."""
    resolver = _Resolver(config, {}, lenient=True)
    for name in config.own_jobs:
        resolver.group(config.jobs[name])


class _Resolver:
    def __init__(self, config: Config, overrides: Mapping[str, str], lenient: bool = False) -> None:
        self.config = config
        self.overrides = overrides
        self.lenient = lenient
        self.groups: dict[str, Group] = {}
        self.open_jobs: list[str] = []
        self.open_values: list[str] = []
        self.producers: dict[Variable, tuple[str, str]] = {}
        self.used: dict[str, dict[str, str]] = {}

    def group(self, job: Job, where: str = "") -> Group:
        if job.name in self.open_jobs:
            cycle = " -> ".join([*self.open_jobs[self.open_jobs.index(job.name) :], job.name])
            raise InputError(f"{where}: the jobs need each other: {cycle}. Remove one of these needs.")
        if job.name not in self.groups:
            self.open_jobs.append(job.name)
            self.groups[job.name] = self.build(job)
            self.open_jobs.pop()
        return self.groups[job.name]

    def build(self, job: Job) -> Group:
        used = self.used[job.name] = {}
        values = {name: self.value(job, param) for name, param in job.params.items()}
        command = tuple(tuple(self.slots(job, word, values)) for word in job.command)
        env = {name: self.fill(job, value).text for name, value in job.env.items()}
        inputs = [self.fill(job, value) for value in job.inputs]
        outputs = tuple(self.output(job, value) for value in job.outputs)
        result = self.output(job, job.result) if job.result else None
        texts = [value.text for value in (*values.values(), *inputs, *outputs, result) if value]
        texts += [
            *env.values(),
            *(t for word in command for s in word if isinstance(s, Slot) for t in s.words),
        ]
        upstream = self.upstream(job, texts)
        identity = {n: v for n, v in values.items() if self.is_identity(job, job.params[n], v)}
        identity |= self.borrowed(job, upstream)
        params = {name: value.scalar if value else None for name, value in identity.items()}
        for up in upstream:
            used.update(up.overrides)
            params |= {key if "." in key else f"{up.job.name}.{key}": v for key, v in up.params.items()}
        # What an upstream run writes is checked through that run.
        outside = tuple(path for path in inputs if path.text and path.text[0] not in self.producers)
        name = _group_name(job, identity, upstream)
        return Group(job, name, values, params, used, upstream, command, env, outside, outputs, result)

    def upstream(self, job: Job, texts: list[Text]) -> tuple[Group, ...]:
        """A job needs what `needs` names, and every job whose folder it uses."""
        needs = {node.text(): node.where for node in job.needs}
        needs |= dict(self.producers[part] for text in texts for part in text if part in self.producers)
        groups = tuple(
            self.group(self.config.job(name, where), where) for name, where in sorted(needs.items())
        )
        for up in groups:
            if up.job.seeded and not job.seeded:
                raise InputError(
                    f"{needs[up.job.name]}: {job.name} is unseeded, so it cannot tell which seed of "
                    f"{up.job.name} it needs. Remove `seeded: false`."
                )
        if len({out_variable(name) for name in needs}) < len(needs):
            raise InputError(
                f"{job.where}: {job.name} needs jobs whose names differ only in case, - or _. Rename one."
            )
        return groups

    def borrowed(self, job: Job, upstream: tuple[Group, ...]) -> dict[str, Filled | None]:
        """Parameters that a job takes from one that it does not need. No upstream identity covers them."""
        covered = {job.name, *(group.job.name for group in stages(*upstream))}
        found: dict[str, Filled | None] = {}
        for name in job.placeholders(with_params=False):
            owner, _, key = name.rpartition(".")
            other = self.config.jobs.get(owner)
            if other and owner not in covered and key in other.params:
                value = self.value(other, other.params[key])
                found |= {name: value} if self.is_identity(other, other.params[key], value) else {}
        return found

    def is_identity(self, job: Job, param: Param, value: Filled | None) -> bool:
        if param.identity != "unless":
            return param.identity == "always"
        return _canonical(value) != _canonical(self.fill(job, param.neutral) if param.neutral else None)

    def value(self, job: Job, param: Param) -> Filled | None:
        key = f"{job.name}.{param.name}"
        value = param.default
        if key in self.overrides:
            text = self.used[self.open_jobs[-1]][key] = self.overrides[key]
            try:
                value = param.parse(text, key)
            except ValueError as error:
                raise InputError(f"{key}: {error}") from None
        if value is None:
            if param.required and not self.lenient:
                raise InputError(f"{job.where}: {key} has no default. Give it a value: {key}=VALUE.")
            return None
        if key in self.open_values:
            raise InputError(f"{value.where}: {' -> '.join([*self.open_values, key])} refers to itself.")
        self.open_values.append(key)
        filled = self.fill(job, value)
        self.open_values.pop()
        return filled if filled.text or not value.template else None  # It only named another that is unset.

    def fill(self, job: Job, value: Value) -> Filled:
        parts: list[str | Variable] = []
        for part in value.template:
            parts.extend(
                self.lookup(job, part.name, value.where).text if isinstance(part, Placeholder) else [part]
            )
        return Filled(join(parts), value.where, value.number)

    def lookup(self, job: Job, name: str, where: str) -> Filled:
        owner, _, key = name.rpartition(".")
        other = self.config.job(owner, where) if owner else job
        if key == "out":
            if other.name == self.open_jobs[-1]:
                return Filled((OUT,))
            variable = Variable(out_variable(other.name), f"{{{{ {other.name}.out }}}}")
            self.producers[variable] = (other.name, where)
            return Filled((variable,))
        if name == "python":
            return Filled((PYTHON,))
        if name == "seed":
            if not (job.seeded and self.config.jobs[self.open_jobs[-1]].seeded):
                raise InputError(
                    f"{where}: {{{{ seed }}}} is used by a job with `seeded: false`. Remove one."
                )
            return Filled((SEED,), number=0)
        if name == "flags":
            raise InputError(f"{where}: {{{{ flags }}}} can only stand in a command, as a word of its own.")
        if key not in other.params:
            known = [*other.params, *(["out"] if owner else RESERVED)]
            raise InputError(f'{where}: "{name}" is not defined for {job.name}. {suggest(key, known)}')
        return self.value(other, other.params[key]) or Filled(())

    def slots(self, job: Job, word: Value, values: Mapping[str, Filled | None]) -> Iterator[str | Slot]:
        for part in word.template:
            if part == Placeholder("flags"):
                yield Slot("flags", tuple(_flags(values)))
            elif isinstance(part, Placeholder):
                filled = self.lookup(job, part.name, word.where)
                is_whole = type(filled.number) is int and filled.text in ((SEED,), (str(filled.number),))
                yield Slot(part.name, (filled.text,), is_whole or self.lenient)
            else:
                yield str(part)

    def output(self, job: Job, value: Value) -> Filled:
        """In the run's folder, unless it starts with /, ./, ../, a variable or a `path` parameter."""
        filled, first = self.fill(job, value), value.template[0] if value.template else ""
        if not filled.text and not self.lenient:
            raise InputError(f"{value.where}: an output of {job.name} is empty. Name a file.")
        start = filled.text[0] if filled.text else ""
        owner, _, key = first.name.rpartition(".") if isinstance(first, Placeholder) else ("", "", "")
        param = self.config.jobs[owner or job.name].params.get(key)
        is_anchored = start.startswith(("/", "./", "../")) if isinstance(start, str) else start != SEED
        if is_anchored or (param and param.type == "path"):
            return filled
        return replace(filled, text=join((OUT, "/", *filled.text)))


def _flags(values: Mapping[str, Filled | None]) -> Iterator[Text]:
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value and value.number is True:
            yield (flag,)
        elif value and value.number is not False:
            yield join((flag, "=", *value.text))


def _canonical(value: Filled | None) -> object:
    if value is None or value.number is not None:
        return value and value.number
    return [part if isinstance(part, str) else {"variable": part.name} for part in value.text]


def _group_name(job: Job, identity: Mapping[str, Filled | None], upstream: tuple[Group, ...]) -> str:
    """A few parameters for people to read, then the hash. Both depend on the identity alone."""
    command = [[p if isinstance(p, str) else {"name": p.name} for p in word.template] for word in job.command]
    document = {
        "identity": IDENTITY_VERSION,
        "job": job.name,
        "command": command[0] if job.is_shell else command,
        "version": job.version,
        "params": {name: _canonical(value) for name, value in identity.items()},
        "upstream": {up.job.name: up.name for up in upstream},
    }
    label = ""
    for name, value in sorted(identity.items()):
        part = f"{name}-{value.scalar}_" if value else ""
        if re.fullmatch(r"[\w.-]{1,28}", part, re.ASCII) and len(label + part) <= 48:
            label += part
    return label + hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:12]
