"""CUDA does not survive a fork, and ManiSkill touches it at every reset, also on physx_cpu."""

import pytest
from robot.launcher import Program, read_json


@pytest.mark.parametrize("name", ["eval_rollout", "rl"])
def test_no_simulation_is_forked_from_a_process_that_has_asked_for_cuda(dataset, checkpoint, tmp_path, name):
    result = tmp_path / "online_rollout.json"
    values = {
        "eval_rollout": {"checkpoint": checkpoint, "out": result},
        "rl": {"warm_start": checkpoint, "out": tmp_path, "updates": 1, "groups": 2, "k": 2},
    }[name]
    values |= {"dataset": dataset, "tasks": "PushCube", "max_groups": 1}
    said = Program("robot.meddling", name, **values, env={"CUDA_INSTALLED": 1}).wait()
    assert "in distribution" in said and read_json(result)["_held_out"]["episodes"] == 1
