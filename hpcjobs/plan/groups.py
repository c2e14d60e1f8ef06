"""A group is a job with resolved parameters and upstream groups. Its runs differ only in their seed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..config.jobs import Job
from ..config.params import Scalar
from ..config.text import OUT, Text, Variable, as_written, to_string_template
from ..records.formats import Gate, GroupSpec
from ..records.layout import Run
from ..records.run_files import gate_variable


@dataclass(frozen=True)
class Filled:
    """A value with its placeholders filled. It may still contain variables that the node expands."""

    text: Text
    where: str = ""
    number: int | float | bool | None = None

    @property
    def scalar(self) -> Scalar:
        return as_written(self.text) if self.number is None else self.number


@dataclass(frozen=True)
class Slot:
    """The words that replace one placeholder in a command. They are quoted when the script is rendered."""

    name: str
    words: tuple[Text, ...]
    is_whole_number: bool = False
    keys: tuple[str, ...] = ()  # For `{{ hydra }}`, the key of each word.

    @property
    def is_list(self) -> bool:
        return self.name in ("flags", "hydra") or self.name.endswith(".outs")


@dataclass(frozen=True, eq=False)
class Group:
    """A job with everything resolved but the seed.

    `values` holds all of the job's parameters. `params` holds those that are part of the identity, including
    upstream ones as JOB.PARAMETER, and `overrides` those that the user gave. `awaited` holds the paths of
    `wait_for`, and `gathered` the seeds that an unseeded job combines.
    """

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
    awaited: tuple[Filled, ...] = ()
    gathered: tuple[int, ...] = ()
    gate: Gate | None = None
    effective_params: frozenset[str] = frozenset()  # Each JOB.PARAMETER with an effect, here or upstream.

    @cached_property
    def depth(self) -> int:
        return max((up.depth + 1 for up in self.upstream), default=0)

    @cached_property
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
        return any(stage.job.name == job for stage in stages(self))

    def needs(self, seed: int | None) -> list[tuple[Group, int | None]]:
        """The direct upstream runs of this seed's run."""
        seeds: Sequence[int | None] = [seed] if self.job.seeded else self.gathered
        return [(up, s) for up in self.upstream for s in (seeds if up.job.seeded else [None])]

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
        )


def is_from_gate(part: str | Variable) -> bool:
    return isinstance(part, Variable) and part.name.startswith(gate_variable(""))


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
