"""What `preflight eval-rollout` finds in a set-up."""

import json
import shutil

import numpy as np
import pytest

from hpcjobs.robot.evaluation.action_faults import compare_actions


def checks(evaluate, tmp_path, **values):
    path = tmp_path / "checks.jsonl"
    path.unlink(missing_ok=True)
    output = evaluate(**{"max_episode_steps": 0, **values}, env={"HPCJOBS_PREFLIGHT": path}).wait()
    assert "plain path" not in output
    lines = map(json.loads, path.read_text().splitlines())
    return {line["check"]: line for line in lines if "check" in line}


def test_a_right_set_up_passes_through_the_command(lab, dataset, checkpoint):
    lab.configure("")
    words = [f"dataset={dataset}", f"checkpoint={checkpoint}", "tasks=PushCube", "device=cpu"]
    output = lab("preflight", "eval-rollout", *words).stdout
    assert "PASS  the dataset's actions, PushCube-v1: 8 of 8" in output
    assert "PASS  the policy's actions, PushCube-v1" in output and "100 episodes take" in output


def test_a_wrong_order_a_flipped_sign_and_too_few_steps_are_named(evaluate, tmp_path):
    found = checks(evaluate, tmp_path, policy="policies:miswired", tasks="PickCube", max_episode_steps=10)
    assert found["the policy's actions, PickCube-v1"]["detail"] == (
        "wrong order: its action[0] is the recording's action[2]; "
        "flipped sign: action[1] is minus the recording's; "
        "wrong order: its action[2] is the recording's action[0]"
    )
    replay = found["the dataset's actions, PickCube-v1"]
    assert replay["passed"] is False and "Set max_episode_steps=26" in replay["fix"]


def test_a_dataset_whose_actions_fail_here(evaluate, dataset, tmp_path):
    import h5py

    copy = shutil.copytree(dataset, tmp_path / "copy")
    with h5py.File(copy / "PushCube-v1.h5", "r+") as file:
        for episode in file.values():
            episode["actions"][...] *= 0.1
    found = checks(evaluate, tmp_path, dataset=copy, tasks="PushCube")
    assert found["the dataset's actions, PushCube-v1"]["detail"].startswith("0 of 8")
    assert "wrong scale: action[0]" in found["the policy's actions, PushCube-v1"]["detail"]


@pytest.mark.parametrize("seed", range(20))
def test_each_mistake_is_named_and_a_noisy_policy_is_not_blamed(seed):
    random = np.random.default_rng(seed)
    recorded = np.c_[random.normal(size=(200, 5)) * random.uniform(0.1, 1, 5), np.full(200, -1)]
    recorded[:, 4] = recorded[:, 3] * 0.5  # Two joints that move together.
    given = recorded + random.normal(size=recorded.shape) * np.maximum(0.3 * recorded.std(axis=0), 0.01)
    assert compare_actions(given, recorded).is_near
    assert not compare_actions(random.normal(size=recorded.shape), recorded).is_near
    index = random.integers(6)
    for factor, words in ((-1, "flipped sign"), (10, "wrong scale"), (0.1, "wrong scale")):
        (fault,) = compare_actions(given * np.where(np.arange(6) == index, factor, 1), recorded).faults
        assert fault.startswith(f"{words}: action[{index}]")
    faults = compare_actions(given[:, [5, 0, 1, 3, 4, 2]], recorded).faults
    assert "wrong order: its action[1] is the recording's action[0]" in faults
