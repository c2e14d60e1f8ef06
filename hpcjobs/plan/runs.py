"""Which runs a request means, and which of them must start."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..config.units import describe_seeds
from ..errors import InputError
from ..records.advice import command_line
from ..records.layout import Run, run_label, whole_run
from .groups import Group

Targets = Sequence[tuple[Group, Sequence[int | None]]]


class KnownStates(NamedTuple):
    """What planning needs to know about earlier runs.

    `reusable` runs are done, or were skipped by a closed gate. `already_forced` runs were submitted
    with `--force`, and no attempt has replaced their folder yet.
    """

    reusable: Collection[Run] = ()
    waiting: Collection[Run] = ()
    running: Collection[Run] = ()
    already_forced: Collection[Run] = ()
    is_cleaned: Callable[[Run], bool] = lambda _: False
    took_gate_fallback: Callable[[Run], bool] = lambda _: False


@dataclass(frozen=True)
class Plan:
    """The runs to `start`, and the needed ones that are `done` or `live`, each upstream first.

    `groups` maps every run to its group. `forced` runs start again from an empty folder.
    """

    groups: Mapping[Run, Group]
    start: list[Run] = field(default_factory=list)
    done: list[Run] = field(default_factory=list)
    live: list[Run] = field(default_factory=list)
    forced: Collection[Run] = ()
    _upstream: dict[Run, tuple[Run, ...]] = field(default_factory=dict, compare=False)  # A cache.

    @property
    def runs(self) -> list[Run]:
        needed = {*self.start, *self.done, *self.live}
        return [run for run in self.groups if run in needed]

    @property
    def whole_runs(self) -> list[Run]:
        """Without the shards, which users see only as part of their run."""
        return [run for run in self.runs if whole_run(run) == run]

    def upstream(self, run: Run) -> tuple[Run, ...]:
        if run not in self._upstream:
            self._upstream[run] = tuple([up.run(seed) for up, seed in self.groups[run].needs(run.seed)])
        return self._upstream[run]


def runs_of(targets: Targets) -> dict[Run, Group]:
    """The targets' runs and every run that they depend on, upstream first."""
    found = {group.run(seed): group for group, seeds in targets for seed in seeds}
    unvisited = list(found)
    for run in unvisited:
        for up, seed in found[run].needs(run.seed):
            if up.run(seed) not in found:
                found[up.run(seed)] = up
                unvisited.append(up.run(seed))
    order = {name: index for index, name in enumerate(dict.fromkeys(run[:2] for run in found))}
    runs = sorted(found, key=lambda run: (found[run].depth, run.job, order[run[:2]], run.seed or 0))
    return {run: found[run] for run in runs}


def make_plan(
    groups: Mapping[Run, Group],
    wanted: Collection[Run],
    known: KnownStates,
    force: bool = False,
    deps: bool = True,
    redo: Collection[Run] = (),
) -> Plan:
    """Decide what must start so that the `wanted` runs get done. Without `deps`, only they may start.

    The runs in `redo` start afresh, and so does all that lies between them and the wanted ones.
    """
    forced = {*redo, *(wanted if force else ())}
    forced |= {shard.run(run.seed) for run in forced for shard in groups[run].shards}
    plan = Plan(groups, forced=forced)
    for run in forced:
        if run in known.waiting or run in known.running:
            cancel = command_line("cancel", groups[run].spec, [run.seed])
            raise InputError(f"{run_label(run)} is still live. Wait for it, or: {cancel}")
    needed, start = set(redo), set[Run]()
    for run in groups if redo else ():
        if not needed.isdisjoint(plan.upstream(run)):
            needed.add(run)
    needed.update(wanted)
    size = -1
    # Repeat until nothing is added: a run that starts needs its upstream runs, and an upstream run that
    # starts again makes the runs that depend on it start again too.
    while size != len(needed) + len(start) + len(forced):
        size = len(needed) + len(start) + len(forced)
        for run in reversed(list(groups)):
            if run not in needed or run in known.running:
                continue
            is_settled = run in known.reusable or run in known.waiting
            if not is_settled or run in plan.forced or not start.isdisjoint(plan.upstream(run)):
                start.add(run)
            if run in start or run in known.waiting:
                # A run whose gate fell back after an upstream failure resumes without that upstream run.
                fell_back = run not in forced and known.took_gate_fallback(run)
                not_needed = groups[run].optional_upstream if fell_back else []
                needed.update(up for up in plan.upstream(run) if up.job not in not_needed)
                forced.update(
                    up for up in plan.upstream(run) if up in known.reusable and known.is_cleaned(up)
                )
    forced.update(start.intersection(known.already_forced))
    upstream_to_start = [run for run in groups if run in start and whole_run(run) not in wanted]
    if gone := next((run for run in upstream_to_start if groups[run].recorded), None):
        raise InputError(
            f"{run_label(gone)} would have to run again, and hpcjobs.yaml no longer defines it as it ran. "
            "Leave it out, or submit today's definition."
        )
    if upstream_to_start and not deps:
        run = upstream_to_start[0]
        seeds = [other.seed for other in start if other[:2] == run[:2]]
        first = command_line("submit", groups[run].spec, seeds, groups[run].overrides)
        raise InputError(f"{run_label(run)} is not done. Drop --no-deps, or first: {first}")
    for run in groups:
        if run in start:
            plan.start.append(run)
        elif run in needed and run in known.reusable:
            plan.done.append(run)
        elif run in needed:
            plan.live.append(run)
    return plan


def describe_runs(runs: Iterable[Run]) -> str:
    """A short summary, such as `demos; train seeds 0-2 (9 runs)`."""
    jobs: dict[str, list[Run]] = {}
    for run in runs:
        jobs.setdefault(run.job, []).append(run)
    parts = []
    for job, own in jobs.items():
        seeds = {run.seed for run in own}
        words = [job] if seeds == {None} else [job, describe_seeds(seeds)]
        wholes = set(map(whole_run, own))
        if len(wholes) > len(seeds):
            words.append(f"({len(wholes)} runs)")
        if shards := sum(run not in wholes for run in own):
            count = f"{shards} shards" if shards > 1 else "1 shard"
            words = [count, "of", *words] if shards == len(own) else [*words, "with", count]
        parts.append(" ".join(words))
    return "; ".join(parts)
