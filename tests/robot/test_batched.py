"""Our side of physx_cuda, over a stand-in that stacks scenes of physx_cpu. No GPU physics runs here."""

import pytest
from robot.launcher import read_json

VALUES = {"policy": "stand_ins:cloned", "tasks": "PushCube", "max_groups": 5, "group_batch_size": 3}
VERDICT = ("start_seed", "steps", "first_success_step", "success_at_end")


@pytest.mark.parametrize("words", [("--plain",), ("--stop-at-success",)])
def test_a_batch_plays_the_starts_of_the_cpu_in_one_scene(evaluate, tmp_path, words):
    evaluate(*words, **VALUES, out=tmp_path / "cpu").wait()
    output = evaluate(*words, **VALUES, sim_backend="physx_cuda:0", env={"STACKED": 0}).wait()
    assert [line for line in output.splitlines() if line.startswith(("built", "warning"))] == [
        "built 3 of PushCube-v1 on physx_cuda:0"
    ]
    cpu, batched = (
        [[record[key] for key in VERDICT] for record in read_json(tmp_path / name)["_episodes"]]
        for name in ("cpu", "result.json")
    )
    assert batched == cpu and len({verdict[2] for verdict in cpu}) > 1


def test_a_start_that_the_gpu_does_not_reproduce_stops_the_run(evaluate, tmp_path):
    line = evaluate(**VALUES, max_episode_steps=1, sim_backend="physx_cuda", env={"STACKED": 0.02}).error()
    assert "starts of PushCube-v1: a first observation is 0.02 away" in line
    assert not (tmp_path / "result.json").exists()


def test_auto_means_the_cpu_even_beside_a_gpu(evaluate, tmp_path):
    evaluate(**VALUES, max_episode_steps=1, sim_backend="auto", env={"STACKED": 0, "HAS_GPU": 1}).wait()
    assert read_json(tmp_path / "result.json")["_meta"]["sim_backend"] == "physx_cpu"


def test_each_episode_of_a_batch_keeps_its_own_states(monkeypatch):
    import numpy as np
    from robot import stand_ins

    from hpcjobs.robot.envs import maniskill
    from hpcjobs.robot.envs.scene import Scene, differences
    from hpcjobs.robot.envs.tasks import Start, Task

    task, make = Task("PushCube-v1", "pd_ee_delta_pos"), maniskill.make_env
    single, chunks = Scene(task), np.random.default_rng(0).normal(size=(2, 3, 4))
    starts = [Start(seed, single.reset([Start(seed)], check=False)[0].state) for seed in (4, 5)]
    monkeypatch.setenv("STACKED", "0")
    on_cpu = {"num_envs": 1, "sim_backend": "physx_cpu"}
    monkeypatch.setattr(
        maniskill,
        "make_env",
        lambda task, **options: stand_ins.Stacked([make(task, **options | on_cpu) for _ in starts]),
    )
    batch = Scene(task, 2, "physx_cuda")
    batch.reset(starts)
    for start, chunk, chunk_result in zip(
        starts, chunks, batch.advance(chunks, keep_states=True), strict=True
    ):
        single.reset([start], check=False)
        assert list(differences(single.advance(chunk[None], keep_states=True), [chunk_result])) == []
