"""Plans an evaluation's groups. A group is one start, from which `k` episodes are rolled out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice
from typing import TYPE_CHECKING

from ..envs.tasks import SeenStarts, Start, Task
from ..program import InputError

if TYPE_CHECKING:  # It imports h5py, which only a dataset needs.
    from ..data.dataset import Demo, TaskDemos

HELD_OUT, IN_DIST, VALIDATION = "held_out", "in_dist", "validation"

# Above every seed that `demos` uses or that ManiSkill draws, and below numpy's limit of 2**32.
FIRST_HELD_OUT_SEED = 3_000_000_000
FIRST_VALIDATION_SEED = 4_000_000_000


@dataclass(frozen=True)
class EvalGroup:
    task: Task
    split: str
    index: int
    start: Start
    trained_on: bool | None
    """Whether the checkpoint trained on this start, or None if it does not say."""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task.name, self.split, self.index


def plan_groups(
    dataset: Sequence[TaskDemos],
    max_groups: int,
    seen: Mapping[str, SeenStarts],
    can_reproduce: Callable[[Task, Demo], bool] = lambda task, demo: True,
) -> list[EvalGroup]:
    """Share the groups evenly among the tasks. Up to half use the dataset's starts, the rest held out."""
    return [
        group
        for part, share in zip(dataset, _shares(max_groups, len(dataset)), strict=True)
        for group in _task_groups(part, share, seen.get(part.task.name), can_reproduce)
    ]


def plan_seeded_groups(
    tasks: Sequence[Task],
    split: str,
    starts: int,
    seen: Mapping[str, SeenStarts],
    recorded: Mapping[str, Collection[int]] | None = None,
) -> list[EvalGroup]:
    """Plan held-out or validation groups alone. `recorded` has the seeds of each task's dataset."""
    flag = "--validation-starts or --max-groups" if split == VALIDATION else "--max-groups"
    return [
        group
        for task, share in zip(tasks, _shares(starts, len(tasks), flag), strict=True)
        for group in _seeded_groups(
            task, split, share, seen.get(task.name), (recorded or {}).get(task.name, ())
        )
    ]


def held_out_seeds(used: Collection[int], number: int) -> list[int]:
    return list(islice((seed for seed in count(FIRST_HELD_OUT_SEED) if seed not in used), number))


def validation_seeds(used: Collection[int], number: int) -> list[int]:
    return list(islice((seed for seed in count(FIRST_VALIDATION_SEED) if seed not in used), number))


def batches(groups: Sequence[EvalGroup], size: int) -> Iterator[list[EvalGroup]]:
    for _, of_task in groupby(groups, key=lambda group: group.task.name):
        while batch := list(islice(of_task, size)):
            yield batch


def groups_to_check(groups: Sequence[EvalGroup], every: int) -> set[tuple[str, str, int]]:
    """Return the keys of about one group in `every`, to compare with the plain path.

    They include each task's last held-out group and the one after it. They come in pairs, so that two workers
    are slowed at the same time rather than in turn. The very last is added, since its scene is the most used.
    """
    keys = set()
    for _, members in groupby(groups, key=lambda group: group.task.name):
        of_task = list(members)
        last = sum(group.split != IN_DIST for group in of_task) - 1
        keys |= {group.key for place, group in enumerate(of_task) if (place - last) % (2 * every) < 2}
        keys.add(of_task[-1].key)
    return keys


def _shares(starts: int, tasks: int, flag: str = "--max-groups") -> list[int]:
    share, spare = divmod(starts, tasks)
    if not share:
        raise InputError(f"{flag} {starts} cannot cover {tasks} tasks. Raise it, or name fewer tasks.")
    return [share + 1] * spare + [share] * (tasks - spare)


def _seeded_groups(
    task: Task, split: str, number: int, seen: SeenStarts | None, recorded: Collection[int]
) -> Iterator[EvalGroup]:
    seeds = validation_seeds if split == VALIDATION else held_out_seeds
    for index, seed in enumerate(seeds({*recorded, *(seen.seeds if seen else ())}, number)):
        yield EvalGroup(task, split, index, Start(seed), False if seen else None)


def _task_groups(
    part: TaskDemos, share: int, seen: SeenStarts | None, can_reproduce: Callable[[Task, Demo], bool]
) -> Iterator[EvalGroup]:
    recorded = {demo.start.digest: demo for demo in part.demos if demo.restorable}
    validation, training = (set(seen.validation), set(seen.training)) if seen else (set(), set())
    candidates = (demo for digest, demo in recorded.items() if digest not in validation)
    in_dist = list(islice((demo.start for demo in candidates if can_reproduce(part.task, demo)), share // 2))
    seeds = [demo.start.seed for demo in part.demos]
    yield from _seeded_groups(part.task, HELD_OUT, share - len(in_dist), seen, seeds)
    for index, start in enumerate(in_dist):
        yield EvalGroup(part.task, IN_DIST, index, start, start.digest in training if seen else None)
