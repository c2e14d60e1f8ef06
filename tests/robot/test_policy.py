import re

import colours
import numpy as np
import pytest
from robot.launcher import HERE, Program, read_json
from robot.policies import spied


def test_a_policy_is_loaded_once_and_gets_batches_without_vulkan(evaluate, tmp_path):
    spy = tmp_path / "spy"
    values = {"tasks": "PushCube", "max_groups": 3, "group_batch_size": 2, "k": 2, "workers": 2}
    evaluate(policy="policies:Spy", checkpoint="policies.py", env={"SPY": spy}, **values).wait()
    assert spied(spy, "load") == [("policies.py", "cpu")]
    rehearsal, *batches = spied(spy, "reset")
    assert [len(batch) for batch in (rehearsal, *batches)] == [1, 4, 2]
    assert [batch[0].step for batch in spied(spy, "act")] == [0, 0, 16, 0, 16]
    first, twin, other, _ = batches[0]
    assert (first.task, first.instruction) == ("PushCube-v1", "push the cube onto the target")
    assert np.array_equal(first.state, twin.state) and not np.array_equal(first.state, other.state)
    assert len({observation.seed for batch in batches for observation in batch}) == 6
    assert set(spied(spy, "vulkan")) == {False}


@pytest.mark.parametrize(("name", "obs_mode"), [("Sighted", "rgb"), ("SightedWithState", "state+rgb")])
def test_a_policy_sees_what_maniskill_itself_would_show(evaluate, lavapipe, tmp_path, name, obs_mode):
    spy = tmp_path / "spy"
    evaluate(policy=f"policies:{name}", tasks="PickCube", env={"SPY": spy, **lavapipe}).wait()
    seen = spied(spy, "act")[-1][0]
    height, width, _ = seen.images["base_camera"].shape
    assert (width, height) == ((64, 48) if obs_mode == "rgb" else (128, 128))
    seed = read_json(tmp_path / "result.json")["_episodes"][0]["start_seed"]
    Program(
        "robot.look_with_maniskill",
        "PickCube-v1",
        obs_mode,
        seed,
        width,
        height,
        tmp_path / "own.npz",
        env=lavapipe,
    ).wait()
    own = np.load(tmp_path / "own.npz")
    assert colours.has_floor(own["rgb"], colours.LIT_FLOOR)
    assert np.abs(seen.images["base_camera"].astype(int) - own["rgb"]).mean() < 0.1
    np.testing.assert_array_equal(seen.state, own["state"])


def test_a_policy_sees_how_a_users_task_changes_its_looks(evaluate, lavapipe, tmp_path):
    values = {"tasks": "Moody", "dataset": None, "checkpoint": None, "group_batch_size": 1, "workers": 1}
    evaluate(policy="own_tasks:Sighted", **values, env={"SPY": tmp_path / "spy", **lavapipe}).wait()
    result, seen = read_json(tmp_path / "result.json"), spied(tmp_path / "spy", "act")[-1][0]
    assert result["_meta"]["fast_frames"] == ["Moody-v1"]
    words = "Moody-v1", "rgb", result["_episodes"][1]["start_seed"], 64, 48, tmp_path / "own.npz"
    Program("robot.look_with_maniskill", *words, env=lavapipe).wait()
    gaps = abs(seen.images["base_camera"].astype(int) - np.load(tmp_path / "own.npz")["rgb"])
    assert (gaps > 8).any(axis=2).sum() <= 2


def test_the_example_in_the_manual_works(evaluate, tmp_path):
    manual = (HERE.parents[1] / "docs/evaluate.md").read_text()
    (tmp_path / "pusher.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    evaluate(
        policy="pusher:Pusher",
        tasks="PushCube",
        max_groups=4,
        max_episode_steps=0,
        dataset=None,
        checkpoint=None,
        cwd=tmp_path,
    ).wait()
    assert read_json(tmp_path / "result.json")["_held_out"]["pass1"] == 1


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("policies", "is not module:factory"),
        ("absent:make", "No module named 'absent'"),
        ("policies:Stil", 'Did you mean "Still"?'),
        ("policies:nothing", "has no `obs_mode`"),
        ("policies:Unchunked", "have the shape (1, 4)"),
        ("policies:SevenActions", "(1, h, 4)"),
        ("policies:Dictionary", "act returned a dict"),
        ("policies:LateNan", "at step 16 hold NaN"),
        ("policies:Joints", "has the control mode pd_joint_pos"),
        ("policies:NoCameras", "needs `cameras`"),
        ("policies:WrongCamera", "sees images and needs a renderer"),
    ],
)
def test_a_bad_policy_is_an_error_and_not_a_score(evaluate, tmp_path, policy, message):
    assert message in evaluate(policy=policy).error()
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize("name", ["WrongCamera", "WrongSizedCamera"])
def test_an_unknown_camera(evaluate, lavapipe, name):
    assert 'Did you mean "base_camera"?' in evaluate(policy=f"policies:{name}", env=lavapipe).error()
