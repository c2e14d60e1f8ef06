"""Which runs a request means, and which of them must start."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..config.units import describe_seeds
from ..errors import InputError
from ..records.advice import command_line
from ..records.layout import Run, run_label
from .groups import Group

Targets = Sequence[tuple[Group, Sequence[int | None]]]


@dataclass(frozen=True)
class KnownStates:
    """What planning needs to know of earlier runs. Those that a gate has closed on count as `reusable`."""

    reusable: Collection[Run] = ()
    waiting: Collection[Run] = ()
    running: Collection[Run] = ()
    disowned: Collection[Run] = ()
    is_cleaned: Callable[[Run], bool] = lambda _: False
    has_fallen_back: Callable[[Run], bool] = lambda _: False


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
        return [up.run(seed) for up, seed in self.groups[run].needs(run.seed)]


def runs_of(targets: Targets) -> dict[Run, Group]:
    """Every run that the targets rest on, upstream first."""
    found = {group.run(seed): group for group, seeds in targets for seed in seeds}
    unvisited = list(found)
    for run in unvisited:
        for up, seed in found[run].needs(run.seed):
            if up.run(seed) not in found:
                found[up.run(seed)] = up
                unvisited.append(up.run(seed))
    order = {name: place for place, name in enumerate(dict.fromkeys(run[:2] for run in found))}
    return dict(sorted(found.items(), key=lambda e: (e[1].depth, e[0].job, order[e[0][:2]], e[0].seed or 0)))


def make_plan(
    groups: Mapping[Run, Group],
    wanted: Collection[Run],
    known: KnownStates,
    force: bool = False,
    deps: bool = True,
) -> Plan:
    forced = set(wanted) if force else set()
    plan = Plan(groups, forced=forced)
    for run in forced:
        if run in known.waiting or run in known.running:
            cancel = command_line("cancel", groups[run].spec, [run.seed])
            raise InputError(f"{run_label(run)} is still live. Wait for it, or: {cancel}")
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
                # A run that went on without a failed upstream run resumes without it.
                excused = (
                    groups[run].optional_upstream if run not in forced and known.has_fallen_back(run) else ()
                )
                needed.update(up for up in plan.upstream(run) if up.job not in excused)
                forced.update(
                    up for up in plan.upstream(run) if up in known.reusable and known.is_cleaned(up)
                )
    forced.update(start.intersection(known.disowned))
    if not deps:
        for run in (run for run in groups if run in start and run not in wanted):
            seeds = [other.seed for other in start if other[:2] == run[:2]]
            first = command_line("submit", groups[run].spec, seeds, groups[run].overrides)
            raise InputError(f"{run_label(run)} is not done. Drop --no-deps, or first: {first}")
    for run in (run for run in groups if run in needed):
        (plan.start if run in start else plan.done if run in known.reusable else plan.live).append(run)
    return plan


def by_job(runs: Iterable[Run]) -> str:
    """In few words: `demos; train seeds 0-2 (9 runs)`."""
    jobs: dict[str, list[Run]] = {}
    for run in runs:
        jobs.setdefault(run.job, []).append(run)
    parts = []
    for job, own in jobs.items():
        seeds = {run.seed for run in own}
        words = [job] if seeds == {None} else [job, describe_seeds(seeds)]
        parts.append(" ".join(words + [f"({len(own)} runs)"] * (len(own) > len(seeds))))
    return "; ".join(parts)
