"""Groups, their names and their flags.

A group is a job with resolved parameters and upstream groups. Its runs differ only in their seed.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..config.jobs import Job
from ..config.params import Param, Scalar, Value
from ..config.sections import VARIABLES
from ..config.text import OUT, Text, Variable, as_written, join, to_string_template
from ..errors import InputError
from ..records.formats import Gate, GroupSpec
from ..records.layout import Run
from ..records.run_files import gate_variable
from ..records.shell_names import named_files, named_variables
from .ordering import upstream_first


class ResolvedValue(NamedTuple):
    """A value with its placeholders filled. It may still contain variables that the node expands."""

    text: Text
    where: str = ""
    number: int | float | bool | None = None

    @property
    def scalar(self) -> Scalar:
        return as_written(self.text) if self.number is None else self.number


class Substitution(NamedTuple):
    """The words that replace one placeholder in a command. They are quoted when the script is rendered."""

    name: str
    words: tuple[Text, ...]
    is_whole_number: bool = False
    keys: tuple[str, ...] = ()  # For `{{ hydra }}`, the key of each word.

    @property
    def is_list(self) -> bool:
        return self.name in ("flags", "hydra") or self.name.endswith(".outs")


_GATE_PREFIX = gate_variable("")
Command = tuple[tuple[str | Substitution, ...], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """A job with everything resolved but the seed.

    `values` holds all of the job's parameters. `params` holds those that are part of the identity, including
    upstream ones as JOB.PARAMETER, and `overrides` those that the user gave. `awaited` holds the paths of
    `wait_for`, and `gathered` the seeds that an unseeded job combines. A group with `recorded` is from
    an earlier submission, whose definition may be gone. Its runs can be read, but never started.

    `server` is the group of the job's server. With `shards`, those groups do the work, and this one's runs
    merge theirs. They are no part of its identity, so its `spec` does not name them.
    """

    job: Job
    name: str
    values: Mapping[str, ResolvedValue | None]
    params: Mapping[str, Scalar | None]
    overrides: Mapping[str, str]
    upstream: tuple[Group, ...]
    command: Command
    env: Mapping[str, Text]
    inputs: tuple[ResolvedValue, ...]
    outputs: tuple[ResolvedValue, ...]
    result: ResolvedValue | None
    awaited: tuple[ResolvedValue, ...] = ()
    gathered: tuple[int, ...] = ()
    gate: Gate | None = None
    effective_params: frozenset[str] = frozenset()  # Each JOB.PARAMETER with an effect, here or upstream.
    recorded: GroupSpec | None = None
    server: Group | None = None
    shards: tuple[Group, ...] = ()
    depth: int = field(init=False)  # How many stages lie above it.

    def __post_init__(self) -> None:
        above = self.upstream + self.shards
        object.__setattr__(self, "depth", 1 + max(up.depth for up in above) if above else 0)

    @property
    def optional_upstream(self) -> list[str]:
        """The job whose failure makes the gate fall back, then the upstream jobs that depend on it."""
        if_failed = self.gate.if_failed if self.gate else None
        if not if_failed:
            return []
        return [
            if_failed,
            *(up.job.name for up in self.upstream if up.job.name != if_failed and up.depends_on(if_failed)),
        ]

    def depends_on(self, job: str) -> bool:
        """Whether this is that job, or needs it directly or indirectly."""
        return any(stage.job.name == job for stage in with_upstream(self))

    def needs(self, seed: int | None) -> list[tuple[Group, int | None]]:
        """The direct upstream runs of this seed's run, and its shards."""
        if not self.depth:
            return []
        seeds: Sequence[int | None] = [seed] if self.job.seeded else self.gathered
        above = [(up, s) for up in self.upstream for s in (seeds if up.job.seeded else [None])]
        return above + [(shard, seed) for shard in self.shards]

    def run(self, seed: int | None) -> Run:
        return Run(self.job.name, self.name, seed if self.job.seeded else None)

    @property
    def writes_elsewhere(self) -> bool:
        """Whether an output lies outside the run's folder."""
        paths = [path.text for path in (*self.outputs, self.result) if path]
        return any(text[0] != OUT or ".." in as_written(text) for text in paths)

    @cached_property
    def spec(self) -> GroupSpec:
        """The group as it is stored in group.json."""
        if self.recorded:
            return self.recorded
        shell = self.shell_text()
        # An input counts by its content, wherever a variable has put it.
        known = [*self.env, *(self.server.env if self.server else ()), *self.job.secrets]
        known += [part.name for path in self.inputs for part in path.text if isinstance(part, Variable)]
        paths = [v.text for name, v in self.values.items() if v and self.job.params[name].type == "path"]
        return GroupSpec(
            job=self.job.name,
            group=self.name,
            seeded=self.job.seeded,
            params=dict(self.params),
            values={name: as_written(value.text) for name, value in self.values.items() if value},
            overrides=dict(sorted(self.overrides.items())),
            upstream=[(up.job.name, up.name, up.job.seeded) for up in self.upstream],
            inputs=[to_string_template(path.text) for path in (*self.inputs, *self.awaited)],
            outputs=[to_string_template(path.text) for path in self.outputs],
            result=to_string_template(self.result.text) if self.result else None,
            metric=self.job.metric,
            gathered=list(self.gathered),
            awaited=[to_string_template(path.text) for path in self.awaited],
            optional_upstream=self.optional_upstream,
            gate=self.gate._asdict() if self.gate else None,
            paths=[to_string_template(text) for text in paths if not any(map(is_from_gate, text))],
            ignore=list(self.job.ignore),
            named_files=[word for word in named_files(shell) if not word.startswith("${HPCJOBS_")],
            named_variables=named_variables(shell, known),
        )

    @cached_property
    def command_text(self) -> str:
        """The command without quoting, in the syntax of `string.Template`."""
        return spelt_command(self.command, to_string_template)

    def shell_text(self) -> str:
        """All that the job's script runs or sets, near enough to find the names in it."""
        texts = [node.text() for node in (self.job.template, self.job.setup) if node]
        if server := self.server:
            images = [
                path
                for path in server.job.path_settings
                if path.fixed and path.variable == VARIABLES["image"]
            ]
            texts += [server.shell_text(), *(to_string_template(image.text) for image in images)]
        texts += [" " + as_written(text) for text in self.env.values()]
        return "\n".join([*texts, self.command_text])


def spelt_command(command: Command, spell: Callable[[Text], str]) -> str:
    """The command on one line and without quoting. `spell` writes each value."""
    pieces = []
    for word in command:
        for part in word:
            pieces.append(part if isinstance(part, str) else " ".join([spell(text) for text in part.words]))
        pieces.append(" ")
    return "".join(pieces[:-1])


def is_from_gate(part: str | Variable) -> bool:
    return isinstance(part, Variable) and part.name.startswith(_GATE_PREFIX)


def with_upstream(*targets: Group) -> list[Group]:
    """The groups and all that they need, upstream first."""
    ordered: dict[tuple[str, str], Group] = {}
    for group in upstream_first(targets, lambda group: group.upstream):
        ordered.setdefault((group.job.name, group.name), group)
    return list(ordered.values())


IDENTITY_VERSION = 1
HASH_DIGITS = 12  # A group's name ends in this many digits of a hash.
_LABEL_PART = re.compile(r"[\w.-]{1,28}", re.ASCII)
_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def canonical(value: ResolvedValue | None) -> object:
    """The value as the identity hashes it."""
    if value is None:
        return None
    if value.number is not None:
        return value.number
    return [part if isinstance(part, str) else {"variable": part.name} for part in value.text]


def _canonical_template(value: Value) -> list[object]:
    return [part if isinstance(part, str) else {"name": part.name} for part in value.template]


@lru_cache(256)
def _canonical_job(job: Job) -> dict[str, object]:
    """The part of the identity that all of a job's groups share."""
    command = [_canonical_template(word) for word in job.command]
    hydra = [
        [
            o.key,
            o.is_list,
            [c.text for c in o.conditions],
            [[_canonical_template(v), quoted] for v, quoted in o.items],
        ]
        for o in job.hydra
    ]
    return {
        "identity": IDENTITY_VERSION,
        "job": job.name,
        "command": command[0] if job.is_shell else command,
        "version": job.version,
        **({"hydra": hydra} if hydra else {}),
    }


def group_name(
    job: Job,
    identity: Mapping[str, ResolvedValue | None],
    upstream: tuple[Group, ...],
    extra: Mapping[str, object],
) -> str:
    """A few parameters for people to read, then a hash of the group's identity.

    Users' folders carry this name, so it must never change for an existing job. Something new may enter the
    hash through `extra`, whose empty values are left out.
    """
    document = {
        **_canonical_job(job),
        "params": {name: canonical(value) for name, value in identity.items()},
        "upstream": {up.job.name: up.name for up in upstream},
        **{key: value for key, value in extra.items() if value},
    }
    label = ""
    for name, value in sorted(identity.items()):
        part = f"{name}-{value.scalar}_" if value else ""
        if len(label) + len(part) <= 48 and _LABEL_PART.fullmatch(part):
            label += part
    return label + hashlib.sha256(_sorted_json(document).encode()).hexdigest()[:HASH_DIGITS]


def flag_words(job: Job, values: Mapping[str, ResolvedValue | None]) -> dict[str, Text]:
    """The words of `{{ flags }}`, by parameter."""
    words: dict[str, Text] = {}
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value and value.number is not False:
            words[name] = (flag,) if value.number is True else join((flag, "=", *value.text))
        elif value and job.params[name].if_false == "negate":
            words[name] = ("--no-" + flag.removeprefix("--"),)
    return words


def _false_params(job: Job, values: Mapping[str, ResolvedValue | None]) -> list[Param]:
    return [
        job.params[n] for n, value in values.items() if n in job.params and value and value.number is False
    ]


def negated_flags(job: Job, identity: Mapping[str, ResolvedValue | None]) -> list[str]:
    """The parameters that are passed as `--no-x`. They are part of the identity, unlike omitted ones."""
    if "flags" not in job.placeholders(with_params=False):
        return []
    return sorted(param.name for param in _false_params(job, identity) if param.if_false == "negate")


def check_false_flags(job: Job, values: Mapping[str, ResolvedValue | None]) -> None:
    """Refuse a false that overrides a true default, unless `if_false` says how to pass it.

    With no flag the program would probably use its own default of true, and the run would be mislabelled.
    """
    for param in _false_params(job, values):
        if not param.if_false and param.default and param.default.number is True:
            raise InputError(
                f"{param.default.where}: {{{{ flags }}}} cannot tell the program that {param.name} "
                f"is false. Write `{param.name}: {{default: true, if_false: negate}}` for "
                f"--no-{param.name.replace('_', '-')}, or `if_false: omit` if no flag means false."
            )
