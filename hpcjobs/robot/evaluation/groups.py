"""Plans an evaluation's groups. A group is one start, from which `k` episodes are rolled out."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice

from ..data.dataset import Demo, TaskDemos
from ..envs.tasks import Start, Task
from ..policies.network import SeenStarts
from ..program import InputError

HELD_OUT, IN_DIST = "held_out", "in_dist"

# Above every seed that `demos` uses or that ManiSkill draws, and below numpy's limit of 2**32.
FIRST_HELD_OUT_SEED = 3_000_000_000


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
    share, spare = divmod(max_groups, len(dataset))
    if not share:
        raise InputError(
            f"--max-groups {max_groups} cannot cover {len(dataset)} tasks. Raise it, or use --tasks."
        )
    groups: list[EvalGroup] = []
    for index, part in enumerate(dataset):
        size = share + 1 if index < spare else share
        groups += _task_groups(part, size, seen.get(part.task.name), can_reproduce)
    return groups


def held_out_seeds(used: Collection[int], number: int) -> list[int]:
    return list(islice((seed for seed in count(FIRST_HELD_OUT_SEED) if seed not in used), number))


def batches(groups: Sequence[EvalGroup], size: int) -> Iterator[list[EvalGroup]]:
    for _, of_task in groupby(groups, key=lambda group: group.task.name):
        while batch := list(islice(of_task, size)):
            yield batch


def groups_to_check(groups: Sequence[EvalGroup], every: int) -> set[tuple[str, str, int]]:
    """Return the keys of about one group in `every`, to compare with the plain path.

    They include each task's last held-out group and the one after it. They come in pairs, so that two workers
    are slowed at the same time rather than in turn.
    """
    keys = set()
    for _, members in groupby(groups, key=lambda group: group.task.name):
        of_task = list(members)
        last = sum(group.split == HELD_OUT for group in of_task) - 1
        keys |= {group.key for place, group in enumerate(of_task) if (place - last) % (2 * every) < 2}
    return keys


def _task_groups(
    part: TaskDemos, share: int, seen: SeenStarts | None, can_reproduce: Callable[[Task, Demo], bool]
) -> Iterator[EvalGroup]:
    recorded = {demo.start.digest: demo for demo in part.demos if demo.restorable}
    validation, training = (set(seen.validation), set(seen.training)) if seen else (set(), set())
    candidates = (demo for digest, demo in recorded.items() if digest not in validation)
    in_dist = list(islice((demo.start for demo in candidates if can_reproduce(part.task, demo)), share // 2))
    used = {demo.start.seed for demo in part.demos}.union(seen.seeds if seen else ())
    for index, seed in enumerate(held_out_seeds(used, share - len(in_dist))):
        yield EvalGroup(part.task, HELD_OUT, index, Start(seed), False if seen else None)
    for index, start in enumerate(in_dist):
        yield EvalGroup(part.task, IN_DIST, index, start, start.digest in training if seen else None)
