import os

import numpy as np
import pytest


def test_the_batched_path_takes_over_the_starts_of_the_cpu_path():
    """With the one episode that physx_cpu can batch: all of the GPU path that runs without a GPU."""
    from hpcjobs.robot.engine import BatchedPhysics, Bench, Crew
    from hpcjobs.robot.progress import Progress
    from hpcjobs.robot.tasks import Start, Task, flatten
    from hpcjobs.robot.workers import forked

    task, chunks = Task("StackCube-v1", "pd_ee_delta_pos"), np.full((1, 5, 4), 0.2)
    with forked(Bench(), 2) as workers:
        crew = Crew(workers[:1], Progress(1, "episodes"))
        ends = []
        for physics in (crew, BatchedPhysics(workers[1], "physx_cpu", crew)):
            physics.reset(task, [Start(5)])
            ends.append(flatten(physics.advance(chunks, keep_states=False)[0].end.observation))
    np.testing.assert_allclose(*ends, atol=1e-3)


@pytest.mark.parametrize("name", ["PushT-v1", "PegInsertionSide-v1"])
def test_tasks_that_paint_their_scene_build_without_vulkan(name):
    from hpcjobs.robot.scene import Scene
    from hpcjobs.robot.tasks import Start, Task

    scene = Scene(Task(name, "pd_joint_delta_pos"))
    scene.reset([Start(0)])
    assert scene.advance(np.zeros((1, 2, scene.action_size)))[0].success.tolist() == [False, False]


def test_the_default_count_of_workers_obeys_the_affinity_and_the_variable(monkeypatch):
    from hpcjobs.robot.workers import worker_count

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    for limit, count in (("2", 2), ("64", 4), ("", 4)):
        monkeypatch.setenv("HPCJOBS_CPUS", limit)
        assert (worker_count(0), worker_count(7)) == (count, 7)
