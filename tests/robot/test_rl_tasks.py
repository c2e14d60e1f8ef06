"""`rl` on other people's tasks, rewards and policies."""

import signal

import numpy as np
import pytest
from robot.launcher import Program, read_json
from robot.rl_records import read_lines, updates

WALK = {"tasks": "simulators:walk"}
OWN = {**WALK, "policy": "rl_users:Homing"}


@pytest.fixture
def rl(tmp_path):
    defaults = {"out": tmp_path / "out", "updates": 1, "groups": 2, "max_groups": 2, "validation_starts": 0}
    return lambda **values: Program("rl", **{**defaults, "workers": 1, "device": "cpu", **values})


def result(tmp_path):
    return read_json(tmp_path / "out/rl.json")


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_it_learns_bounded_and_discrete_actions_and_ends_when_they_are_solved(rl, tmp_path, algorithm):
    values = {"tasks": "gym:rl_users:Dials-v0", "max_groups": 20}
    said = rl(
        algorithm=algorithm, updates=None, max_steps=20_000, groups=32, validation_starts=10, **values
    ).wait()
    assert "are solved" in said
    assert result(tmp_path)["_held_out"]["pass1"] == 1
    assert 0 < result(tmp_path)["_training"]["env_steps"] < 20_000
    Program(
        "eval_rollout", checkpoint=tmp_path / "out/final.pt", out=tmp_path / "again.json", **values
    ).wait()
    assert read_json(tmp_path / "again.json")["_episodes"] == result(tmp_path)["_episodes"]


def test_with_no_test_of_success_it_counts_steps_and_reports_rewards_alone(rl, tmp_path):
    rl(algorithm="ppo", tasks="simulators:untested", updates=None, max_steps=300, validation_starts=3).wait()
    rows = read_lines(tmp_path / "out/metrics.jsonl")
    assert not [key for row in rows for key in row if "success" in key]
    steps = [row["total_env_steps"] for row in rows if "reward" in row]
    assert steps[-2] < 300 <= steps[-1]
    validated = {row["step"]: row["validation_reward"] for row in rows if "validation_reward" in row}
    assert list(validated) == [0, len(steps)]
    assert result(tmp_path)["_training"]["chosen_update"] == max(validated, key=validated.get)
    assert result(tmp_path)["_held_out"].keys() == {"episodes", "return"}


def test_it_learns_what_the_users_reward_asks_for(rl, tmp_path):
    from hpcjobs.robot.policies.network import load_checkpoint

    rl(algorithm="sac", reward="rl_users:to_the_right", updates=5, groups=8, width=32, depth=1, **WALK).wait()
    policy = load_checkpoint(tmp_path / "out/final.pt")
    assert [tuple(weight.shape) for weight in policy.weights.values()][2::2] == [(32, 4), (2, 32)]
    import torch

    outputs = policy.network()(torch.tensor(policy.layout.encode(WALK["tasks"], np.zeros((1, 3)))))
    assert policy.layout.decode(outputs.detach().numpy())[0, 0, 0] > 0.3


@pytest.mark.parametrize(
    ("values", "mode"),
    [
        ({"tasks": "PokeCube", "reward": "rl_users:hand_height"}, "pd_ee_delta_pos"),
        ({"tasks": "Cluttered", "imports": "own_tasks"}, "pd_ee_delta_pose"),
        ({"tasks": "RotateValveLevel0", "reward": "success"}, "pd_joint_delta_pos"),
    ],
)
def test_a_task_of_maniskill_needs_no_dataset(rl, tmp_path, values, mode):
    said = rl(algorithm="ppo", max_episode_steps=4, **values).wait()
    assert "warning" not in said
    assert result(tmp_path)["_meta"]["control_mode"] == mode
    assert result(tmp_path)["_held_out"]["episodes"] == 2
    assert (updates(tmp_path / "out")[0]["reward"] > 0) == (values.get("reward") != "success")


def test_grpo_improves_a_policy_of_the_users_and_resumes_exactly(rl, tmp_path):
    values = {**OWN, "updates": 6, "lr": 0.05, "noise": 0.3, "k": 4, "max_groups": 10, "save_every": 3}
    values |= {"validation_starts": 10, "validate_every": 3}
    rl(out=tmp_path / "whole", **values).wait()
    rl(push="sh -c 'case $0 in *step_3) kill -KILL $PPID;; esac'", **values).wait(-signal.SIGKILL)
    rl(workers=2, **values).wait()
    gain = (tmp_path / "out/final.pt").read_text()
    assert gain == (tmp_path / "whole/final.pt").read_text()
    assert float(gain) > 0.3
    found = result(tmp_path)
    assert found["_held_out"]["pass1"] > found["_before"]["_held_out"]["pass1"]
    assert (tmp_path / "out/checkpoints/step_6/trainer.pt").stat().st_size < 50_000, "frozen weights stay out"


def test_a_policy_of_the_users_may_see_pictures_and_save_a_folder(rl, tmp_path, lavapipe):
    values = {
        "policy": "rl_users:Looking",
        "tasks": "PushCube",
        "k": 2,
        "max_episode_steps": 8,
        "env": lavapipe,
    }
    rl(**values).wait()
    assert updates(tmp_path / "out")[0]["gradient_norm"] > 0
    assert result(tmp_path)["_meta"]["obs_mode"] == "rgb"
    assert (tmp_path / "out/final.pt/weights.pt").is_file()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({**OWN, "policy": "rl_users:WithoutGradient"}, "the actions have no gradient"),
        ({**OWN, "policy": "rl_users:Sampling"}, "must not sample or remember"),
        ({**OWN, "policy": "rl_users:Forgetful"}, "does not load what its save(path) writes"),
        ({**OWN, "policy": "rl_users:Unsaved"}, "the policy needs `save`"),
        ({**OWN, "policy": "simulators:Homing"}, "the policy needs `parameters`"),
        ({**OWN, "tasks": "gym:CartPole-v1"}, "cannot be discrete"),
        ({**WALK, "algorithm": "sac", "reward": "rl_users:forgets_to_return"}, "returned None"),
        ({**WALK, "algorithm": "sac", "reward": "rl_users:hand_height"}, 'has ["place"]'),
        ({**WALK, "algorithm": "sac", "reward": "rl_users:to_the_rigt"}, 'Did you mean "to_the_right"?'),
        ({**WALK, "algorithm": "sac", "success": "info.sucess"}, 'Did you mean "success"?'),
        ({"algorithm": "ppo", "tasks": "gym:Pendulum-v1", "reward": "success"}, "never said whether it succ"),
        ({"algorithm": "sac", "tasks": "gym:CliffWalking-v1"}, "Give --max-episode-steps"),
        (
            {"algorithm": "sac", "tasks": "gym:Pendulum-v1,gym:CartPole-v1"},
            "gym:Pendulum-v1 takes 1 from -2 to 2",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(rl, tmp_path, values, message):
    assert message in rl(**values).error()
    assert not list(tmp_path.glob("out/checkpoints/step_1"))
