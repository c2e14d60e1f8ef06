"""Arrange the runs that must start into Slurm arrays, and work out each array's dependencies.

No dependency asks for success: Slurm may call the job of a done run failed, and judges a task that it has
forgotten by its whole array. The node checks the upstream runs' records instead.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..records.layout import Run
from .groups import Group
from .runs import Plan

DEFAULT_MAX_ARRAY = 1001
MAX_GROUPS = 1000  # Each group adds two lines to a script, and Slurm refuses a script above 4 MB.
MAX_TASKS_NAMED = 20  # A run that needs more tasks of one array waits for the whole of it.
MAX_ARRAYS_FOR_A_TABLE = 10  # Beyond that, rows with several parents wait for whole arrays.
PARENT = re.compile(r"(?<=:)[^_?]+")  # An array's name in a dependency.
Row = tuple[Group, int | None]


@dataclass(frozen=True, eq=False)
class RunTable:
    """The runs of one script, by array index."""

    rows: Mapping[int, Row]

    @property
    def groups(self) -> list[Group]:
        return list({group.name: group for group, _ in self.rows.values()}.values())

    def run(self, index: int) -> Run:
        group, seed = self.rows[index]
        return group.run(seed)


@dataclass(frozen=True)
class Array:
    """One call of sbatch. `dependencies` name earlier arrays by `name`, and live ones by Slurm's id."""

    name: str
    table: RunTable
    indices: list[int]
    dependencies: tuple[str, ...]

    @property
    def parents(self) -> set[str]:
        return {name for dependency in self.dependencies for name in PARENT.findall(dependency)}


@dataclass(frozen=True)
class ArrayRules:
    """What the backend allows.

    Groups with the same `kind` may share a script. `size` gets the largest index that is wanted, and returns
    how many tasks an array may have. `is_capped` says that `max_running` is set.
    """

    kind: Callable[[Group], Hashable]
    size: Callable[[int], int]
    new_name: Callable[[], str]
    is_capped: bool = False


def arrays(plan: Plan, live: Mapping[Run, str], rules: ArrayRules) -> list[Array]:
    """The arrays to submit, in order. `live` maps each run that is already queued to its Slurm task.

    With `max_running` the arrays run one after another, because Slurm can only throttle a single array.
    """
    found: list[Array] = []
    tasks, starting = dict(live), set(plan.start)
    kinds: dict[Hashable, list[Row]] = {}
    variants = _variants(plan.groups.values())
    for run, group in plan.groups.items():
        kinds.setdefault((group.depth, rules.kind(group), variants[group]), []).append((group, run.seed))
    earlier = dict.fromkeys(task.split("_")[0] for task in live.values() if rules.is_capped)
    for rows in kinds.values():
        if starting.isdisjoint(group.run(seed) for group, seed in rows):
            continue
        sizes = {array.name: len(array.indices) for array in found}
        known = {} if rules.is_capped else tasks
        needs = {run: _parents(plan, run, known, sizes) for g, s in rows if (run := g.run(s)) in starting}
        # The first layout also lists the runs that need not start, so its script equals that of `render`.
        layouts = [list(tables(rows, rules.size))]
        pack = rows[0][0].job.pack.size
        if pack > 1:
            layouts, needs = _packed_layout(rows, needs, rules.size)
        elif len(layouts[0]) > 1 or any(needs.values()):
            layouts.append(list(_aligned_with_upstream(rows, needs)))
        fewest_arrays = min((list(_split(plan, layout, needs)) for layout in layouts if layout), key=len)
        for table, dependencies, indices in fewest_arrays:
            name = rules.new_name()
            found.append(Array(name, table, indices, dependencies + tuple(f"afterany:{e}" for e in earlier)))
            tasks |= {table.run(index): f"{name}_{index // pack}" for index in indices}
            if rules.is_capped:
                earlier[name] = None
    return found


def _variants(groups: Iterable[Group]) -> dict[Group, int]:
    """Number the groups that have the same name but different values, since each needs its own script.

    In a retry, seeds may differ in a parameter that is not part of the identity.
    """
    seen: dict[tuple[str, str], list[Mapping[str, str]]] = {}
    found = {}
    for group in dict.fromkeys(groups):
        known = seen.setdefault((group.job.name, group.name), [])
        if group.spec.values not in known:
            known.append(group.spec.values)
        found[group] = known.index(group.spec.values)
    return found


def _packed_layout(
    rows: Sequence[Row], needs: Mapping[Run, Sequence[str]], size: Callable[[int], int]
) -> tuple[list[list[RunTable]], dict[Run, list[str]]]:
    """The layout and the dependencies for packed runs.

    Rows are numbered without gaps, and wait for whole upstream arrays.
    """
    starting = [(group, seed) for group, seed in rows if group.run(seed) in needs]
    step = min(size(len(starting) - 1), MAX_GROUPS)
    layout = [RunTable(dict(enumerate(starting[i : i + step]))) for i in range(0, len(starting), step)]
    return [layout], dict.fromkeys(needs, _whole_arrays(task for each in needs.values() for task in each))


def _whole_arrays(tasks: Iterable[str]) -> list[str]:
    return sorted({task.split("_")[0] for task in tasks})


def _parents(plan: Plan, run: Run, tasks: Mapping[Run, str], sizes: Mapping[str, int]) -> list[str]:
    """What the run waits for: tasks, as ARRAY_INDEX, and whole arrays. What they wait for is left out."""
    if not (plan.groups[run].upstream or plan.groups[run].shards):
        return []
    awaited = [up for up in plan.upstream(run) if up in tasks]
    implied = {above for up in awaited for above in plan.upstream(up)} if len(awaited) > 1 else set()
    parents = dict.fromkeys(tasks[up] for up in awaited if up not in implied)
    counts = Counter(task.split("_")[0] for task in parents)
    whole = {array for array, n in counts.items() if n > MAX_TASKS_NAMED or 1 < n == sizes.get(array)}
    return list(dict.fromkeys(array if (array := task.split("_")[0]) in whole else task for task in parents))


def tables(rows: Sequence[Row], size: Callable[[int], int]) -> Iterator[RunTable]:
    """Split rows into tables that fit an array. For one group with small seeds, the index is the seed."""
    largest = max(seed or 0 for _, seed in rows)
    if len({group.name for group, _ in rows}) == 1 and largest < size(largest):
        yield RunTable({seed or 0: (group, seed) for group, seed in rows})
        return
    step = size(len(rows) - 1)
    if len({group.name for group, _ in rows}) > MAX_GROUPS:
        step = min(step, MAX_GROUPS)
    for first in range(0, len(rows), step):
        yield RunTable(dict(enumerate(rows[first : first + step])))


def _aligned_with_upstream(rows: Sequence[Row], needs: Mapping[Run, Sequence[str]]) -> Iterator[RunTable]:
    """Give each row the index of its upstream task, so that one `aftercorr` serves a whole array.

    This keeps the arrays few when many points of a sweep share their upstream runs. Rows that wait for no
    single task fill tables of ten.
    """
    uses = Counter(need for run_needs in needs.values() for need in run_needs)
    layers: dict[tuple[str, int], dict[int, Row]] = {}
    placed: Counter[str] = Counter()
    for group, seed in rows:
        if group.run(seed) not in needs:
            continue
        parent = min((n for n in needs[group.run(seed)] if "_" in n), key=uses.__getitem__, default="")
        array, _, parent_index = parent.partition("_")
        if parent:
            layer_number, index = placed[parent], int(parent_index)
        else:
            layer_number, index = divmod(placed[parent], 10)
        layers.setdefault((array, layer_number), {})[index] = group, seed
        placed[parent] += 1
    yield from (RunTable(dict(sorted(layer.items()))) for layer in layers.values())


def _split(
    plan: Plan, layout: Sequence[RunTable], needs: Mapping[Run, Sequence[str]]
) -> Iterator[tuple[RunTable, tuple[str, ...], list[int]]]:
    """One array for each table and set of dependencies. Forced runs get arrays of their own."""
    for table in layout:
        runs = {index: run for index in table.rows if (run := table.run(index)) in needs}
        for is_forced in (False, True):
            rows = {index: needs[run] for index, run in runs.items() if (run in plan.forced) == is_forced}
            for dependencies, indices in by_dependency(rows).items():
                yield table, dependencies, indices


def by_dependency(rows: Mapping[int, Sequence[str]]) -> dict[tuple[str, ...], list[int]]:
    """Group indices by their dependencies."""
    found = _by_dependency(rows)
    if len(found) > MAX_ARRAYS_FOR_A_TABLE:
        found = _by_dependency({i: _whole_arrays(tasks) if tasks[1:] else tasks for i, tasks in rows.items()})
    return found


def _by_dependency(rows: Mapping[int, Sequence[str]]) -> dict[tuple[str, ...], list[int]]:
    shared = set.intersection(*map(set, rows.values())) if rows else set()
    found: dict[tuple[str, ...], list[int]] = {}
    for index, tasks in rows.items():
        words = sorted(f"afterany:{task}" for task in tasks)
        # Slurm takes either `?` (or) or `,` (and), so only a sole parent can be followed seed by seed.
        if len(tasks) == 1 and tasks[0].endswith(f"_{index}") and not shared:
            words = ["aftercorr:{0}?afterany:{0}".format(*_whole_arrays(tasks))]
        found.setdefault(tuple(words), []).append(index)
    return found
