from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("h5py")

from hpcjobs.robot.data.dataset import Demo, TaskDemos
from hpcjobs.robot.envs.tasks import SeenStarts, Start, Task
from hpcjobs.robot.evaluation.groups import FIRST_HELD_OUT_SEED, groups_to_check, plan_groups


def demos(name, seeds):
    return TaskDemos(Task(name, "any"), tuple(Demo(Path(), "", 1, Start(s), True, "state") for s in seeds))


def seeds(groups, split, name="A"):
    return [group.start.seed for group in groups if (group.task.name, group.split) == (name, split)]


def test_held_out_starts_avoid_the_dataset_and_what_the_checkpoint_saw_elsewhere():
    first = FIRST_HELD_OUT_SEED
    seen = {"A": SeenStarts(seeds=[first + 2], training=[], validation=[])}
    assert seeds(plan_groups([demos("A", [first])], 4, seen), "held_out") == [first + 1, first + 3, first + 4]


def test_groups_spread_evenly_and_a_small_dataset_leaves_more_held_out():
    groups = plan_groups([demos("A", range(50)), demos("B", [0, 0])], 21, {})
    counts = [len(seeds(groups, split, name)) for name in "AB" for split in ("held_out", "in_dist")]
    assert counts == [6, 5, 9, 1]


def test_validation_starts_are_not_in_distribution():
    seen = {"A": SeenStarts(seeds=[0, 1], training=[Start(1).digest], validation=[Start(0).digest])}
    assert seeds(plan_groups([demos("A", [0, 1])], 4, seen), "in_dist") == [1]


def test_the_checked_sample_has_both_splits_of_each_task():
    groups = plan_groups([demos("A", range(3)), demos("B", range(50))], 60, {})
    assert sorted(groups_to_check(groups, every=10)) == [
        *(("A", "held_out", index) for index in (6, 7, 26)),
        *(("A", "in_dist", index) for index in (0, 2)),
        ("B", "held_out", 14),
        *(("B", "in_dist", index) for index in (0, 14)),
    ]
