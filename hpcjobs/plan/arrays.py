"""In which arrays the runs of a plan start, and behind what."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..records.layout import Run
from .groups import Group
from .runs import Plan

DEFAULT_MAX_ARRAY = 1001
MOST_GROUPS = 1000  # Each adds two lines to a script, and Slurm takes 4 MB.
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


@dataclass(frozen=True)
class ArrayRules:
    """`kind` is equal for groups that may share a script. `size` is asked about the largest index wanted."""

    kind: Callable[[Group], Hashable]
    size: Callable[[int], int]
    new_name: Callable[[], str]
    is_capped: bool = False


def arrays(plan: Plan, live: Mapping[Run, str], rules: ArrayRules) -> list[Array]:
    """`live` holds the Slurm task of each live run.

    Under a cap the arrays run one after another, since Slurm limits only the tasks of one array.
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
        needs = {run: _needs(plan, run, known, sizes) for g, s in rows if (run := g.run(s)) in starting}
        # A table holds all the runs that were asked for, so that it is the script that `render` shows.
        layouts = [list(tables(rows, rules.size))]
        pack = rows[0][0].job.pack.size
        if pack > 1:
            layouts, needs = _packed(rows, needs, rules.size)
        elif len(layouts[0]) > 1 or any(needs.values()):
            layouts.append(list(_following_parents(rows, needs)))
        for table, dependencies, indices in min(
            (list(_split(plan, t, needs)) for t in layouts if t), key=len
        ):
            name = rules.new_name()
            found.append(Array(name, table, indices, dependencies + tuple(f"afterany:{e}" for e in earlier)))
            tasks |= {table.run(index): f"{name}_{index // pack}" for index in indices}
            earlier |= {name: None} if rules.is_capped else {}
    return found


def _variants(groups: Iterable[Group]) -> dict[Group, int]:
    """A retry's seeds may differ in a parameter that is no part of identity. A script holds one value."""
    seen: dict[tuple[str, str], list[Mapping[str, str]]] = {}
    found = {}
    for group in dict.fromkeys(groups):
        known = seen.setdefault((group.job.name, group.name), [])
        if group.spec.values not in known:
            known.append(group.spec.values)
        found[group] = known.index(group.spec.values)
    return found


def _packed(
    rows: Sequence[Row], needs: Mapping[Run, Sequence[str]], size: Callable[[int], int]
) -> tuple[list[list[RunTable]], dict[Run, list[str]]]:
    """Rows with no gaps, behind whole arrays. One seed's failed parent must not hold back its neighbours."""
    starting = [(group, seed) for group, seed in rows if group.run(seed) in needs]
    step = min(size(len(starting) - 1), MOST_GROUPS)
    layout = [RunTable(dict(enumerate(starting[i : i + step]))) for i in range(0, len(starting), step)]
    parents = {need.partition(":")[2].split("_")[0] for each in needs.values() for need in each}
    shared = [f"afterany:{parent}" for parent in sorted(parents)]
    return [layout], dict.fromkeys(needs, shared)


def _may_fail(group: Group, up: Group) -> bool:
    """A pack's exit status says nothing of one run in it. The node checks that run's own record."""
    return up.job.name in group.optional_upstream or up.job.pack.size > 1


def _needs(plan: Plan, run: Run, tasks: Mapping[Run, str], sizes: Mapping[str, int]) -> list[str]:
    """As `afterok:ARRAY_INDEX`. A job that gathers a whole array names just that."""
    group = plan.groups[run]
    if not group.upstream:
        return []
    parents = {tasks[up]: _may_fail(group, plan.groups[up]) for up in plan.upstream(run) if up in tasks}
    counts = Counter(task.split("_")[0] for task in parents)
    whole = {array for array, count in counts.items() if count == sizes.get(array) and count > 1}
    named = (
        (task.split("_")[0] if task.split("_")[0] in whole else task, any_end)
        for task, any_end in parents.items()
    )
    return list(dict.fromkeys(f"{'afterany' if any_end else 'afterok'}:{task}" for task, any_end in named))


def tables(rows: Sequence[Row], size: Callable[[int], int]) -> Iterator[RunTable]:
    """Where the seeds allow it, the index is the seed."""
    largest = max(seed or 0 for _, seed in rows)
    if len({group.name for group, _ in rows}) == 1 and largest < size(largest):
        yield RunTable({seed or 0: (group, seed) for group, seed in rows})
        return
    step = size(len(rows) - 1)
    if len({group.name for group, _ in rows}) > MOST_GROUPS:
        step = min(step, MOST_GROUPS)
    for first in range(0, len(rows), step):
        yield RunTable(dict(enumerate(rows[first : first + step])))


def _following_parents(rows: Sequence[Row], needs: Mapping[Run, Sequence[str]]) -> Iterator[RunTable]:
    """Each row at its parent's index, so that many points on the same upstream runs make few arrays."""
    uses = Counter(need for run_needs in needs.values() for need in run_needs)
    layers: dict[tuple[str, int], dict[int, Row]] = {}
    placed: Counter[str] = Counter()
    for group, seed in (row for row in rows if row[0].run(row[1]) in needs):
        parent = min((n for n in needs[group.run(seed)] if "_" in n), key=uses.__getitem__, default="")
        array, _, index = parent.partition("_")
        place = (array, placed[parent]) if parent else ("", placed[parent] // 10)
        layers.setdefault(place, {})[int(index) if parent else placed[parent] % 10] = group, seed
        placed[parent] += 1
    yield from (RunTable(dict(sorted(layer.items()))) for layer in layers.values())


def _split(
    plan: Plan, layout: Sequence[RunTable], needs: Mapping[Run, Sequence[str]]
) -> Iterator[tuple[RunTable, tuple[str, ...], list[int]]]:
    for table in layout:
        runs = {index: run for index in table.rows if (run := table.run(index)) in needs}
        for is_forced in (False, True):
            rows = {index: needs[run] for index, run in runs.items() if (run in plan.forced) == is_forced}
            yield from (
                (table, dependencies, indices) for dependencies, indices in by_dependency(rows).items()
            )


def by_dependency(rows: Mapping[int, Sequence[str]]) -> dict[tuple[str, ...], list[int]]:
    """Share out rows, given what each waits for, into arrays with one dependency each."""
    shared = set.intersection(*map(set, rows.values())) if rows else set()
    found: dict[tuple[str, ...], list[int]] = {}
    for index, needs in rows.items():
        aligned = {n for n in needs if n.startswith("afterok:") and n.endswith(f"_{index}")} - shared
        words = (f"aftercorr:{n.partition(':')[2].split('_')[0]}" if n in aligned else n for n in needs)
        found.setdefault(tuple(sorted(words)), []).append(index)
    return found
