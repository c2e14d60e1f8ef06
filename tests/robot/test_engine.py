import os

import numpy as np
import pytest


@pytest.mark.parametrize("name", ["PushT-v1", "PegInsertionSide-v1"])
def test_tasks_that_paint_their_scene_build_without_vulkan(name):
    from hpcjobs.robot.envs.scene import Scene
    from hpcjobs.robot.envs.tasks import Start, Task

    scene = Scene(Task(name, "pd_joint_delta_pos"))
    scene.reset([Start(0)])
    assert scene.advance(np.zeros((1, 2, scene.action_size)))[0].success.tolist() == [False, False]


def test_the_default_count_of_workers_obeys_the_affinity_and_the_variable(monkeypatch):
    from hpcjobs.robot.envs.processes import worker_count

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    for limit, count in (("2", 2), ("64", 4), ("", 4)):
        monkeypatch.setenv("HPCJOBS_CPUS", limit)
        assert (worker_count(0), worker_count(7)) == (count, 7)
