"""Which runs to start, in which arrays, and behind what."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..config.units import format_seeds
from ..errors import InputError
from ..node.layout import Run, run_label
from .groups import Group, stages

DEFAULT_MAX_ARRAY = 1001


@dataclass(frozen=True)
class Table:
    """The runs of one script: each array index, and its seed."""

    group: Group
    seeds: Mapping[int, int | None]


@dataclass(frozen=True)
class Standing:
    """What planning needs to know of earlier runs."""

    reusable: Collection[Run] = ()
    waiting: Collection[Run] = ()
    running: Collection[Run] = ()
    disowned: Collection[Run] = ()
    is_cleaned: Callable[[Run], bool] = lambda _: False


@dataclass(frozen=True)
class Plan:
    """Each list is in the order of `groups`, upstream first."""

    groups: Mapping[Run, Group]
    start: list[Run] = field(default_factory=list)
    done: list[Run] = field(default_factory=list)
    live: list[Run] = field(default_factory=list)
    forced: Collection[Run] = ()

    @property
    def runs(self) -> list[Run]:
        needed = {*self.start, *self.done, *self.live}
        return [run for run in self.groups if run in needed]

    def upstream(self, run: Run) -> list[Run]:
        return [up.run(run.seed) for up in self.groups[run].upstream]


def runs_of(targets: Sequence[tuple[Group, Sequence[int | None]]]) -> dict[Run, Group]:
    """Every run that the targets rest on, upstream first."""
    seeds: dict[tuple[str, str], set[int | None]] = {}
    for target, wanted in targets:
        for group in stages(target):
            seeds.setdefault((group.job.name, group.name), set()).update(
                wanted if group.job.seeded else [None]
            )
    ordered = stages(*(target for target, _ in targets))
    return {g.run(s): g for g in ordered for s in sorted(seeds[g.job.name, g.name], key=lambda s: s or 0)}


def make_plan(
    groups: Mapping[Run, Group],
    wanted: Collection[Run],
    known: Standing,
    force: bool = False,
    deps: bool = True,
) -> Plan:
    forced = set(wanted) if force else set()
    plan = Plan(groups, forced=forced)
    for run in forced:
        if run in known.waiting or run in known.running:
            raise InputError(f"{run_label(run)} is still live. Wait for it, or: hpcjobs cancel {run.job}")
    needed, start = set(wanted), set[Run]()
    size = -1
    # A run that must start needs its upstream, and an upstream run that is redone outdates what rests on it.
    while size != len(needed) + len(start) + len(forced):
        size = len(needed) + len(start) + len(forced)
        for run in reversed(list(groups)):
            if run not in needed or run in known.running:
                continue
            is_settled = run in known.reusable or run in known.waiting
            if not is_settled or run in plan.forced or not start.isdisjoint(plan.upstream(run)):
                start.add(run)
            if run in start or run in known.waiting:
                needed.update(plan.upstream(run))
                forced.update(
                    up for up in plan.upstream(run) if up in known.reusable and known.is_cleaned(up)
                )
    forced.update(start.intersection(known.disowned))
    if not deps:
        for run in (run for run in groups if run in start and run not in wanted):
            seeds = f" --seeds {format_seeds(r.seed for r in start if r.job == run.job)}" * (
                run.seed is not None
            )
            raise InputError(
                f"{run_label(run)} is not done. Drop --no-deps, or first: hpcjobs submit {run.job}{seeds}"
            )
    for run in (run for run in groups if run in needed):
        (plan.start if run in start else plan.done if run in known.reusable else plan.live).append(run)
    return plan


def tables(group: Group, seeds: Sequence[int | None], max_array: int) -> Iterator[Table]:
    """Where the seeds allow it, the index is the seed."""
    if all((seed or 0) < max_array for seed in seeds):
        yield Table(group, {seed or 0: seed for seed in seeds})
        return
    for first in range(0, len(seeds), max_array):
        yield Table(group, dict(enumerate(seeds[first : first + max_array])))


def by_dependency(rows: Mapping[int, Sequence[str]]) -> dict[tuple[str, ...], list[int]]:
    """Share out rows, given the Slurm tasks that each waits for, into arrays with one dependency each."""
    shared = set.intersection(*map(set, rows.values())) if len(rows) > 1 else set()
    arrays: dict[tuple[str, ...], list[int]] = {}
    for index, parents in rows.items():
        is_aligned = {p: p.endswith(f"_{index}") and p not in shared and len(rows) > 1 for p in parents}
        needs = (f"aftercorr:{p.split('_')[0]}" if is_aligned[p] else f"afterok:{p}" for p in parents)
        arrays.setdefault(tuple(sorted(needs)), []).append(index)
    return arrays
