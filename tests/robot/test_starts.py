"""A start is reproduced whole or not used, and the policy is told what the task tells it."""

import json

import numpy as np
import pytest
from robot.launcher import Program, read_json
from robot.policies import spied

h5py = pytest.importorskip("h5py")


def record(folder, name, seeds, obs_mode="state"):
    """With ManiSkill's own recorder. A seed of None is a reset without one, as on a GPU."""
    import gymnasium
    from mani_skill.utils.wrappers import RecordEpisode

    from hpcjobs.robot.envs.headless import headless

    with headless():
        env = gymnasium.make(name, obs_mode=obs_mode, control_mode="pd_ee_delta_pos", render_backend="none")
        env = RecordEpisode(env, folder, trajectory_name="trajectory", save_video=False)
        firsts = []
        for seed in seeds:
            firsts.append(env.reset(seed=seed, options={"reconfigure": True})[0])
            env.step(np.ones(4, dtype=np.float32))
        env.close()
    return firsts


def renamed(dataset, folder, name):
    folder.mkdir()
    (folder / "own.h5").write_bytes((dataset / "PushCube-v1.h5").read_bytes())
    index = read_json(dataset / "PushCube-v1.json")
    index["env_info"]["env_id"] = name
    (folder / "own.json").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("PushCube-v1", None),
        ("RollBall-v1", None),
        ("PushT-v1", None),
        ("PlugCharger-v1", "goal_pose.p"),
        ("PegInsertionSide-v1", "observation.extra.peg_half_size"),
        ("RotateValveLevel1-v1", "rest_qpos"),
        ("DrawTriangle-v1", "vertices"),
        ("Told-v1", "_side"),
        ("Cluttered-v1", "the objects that it builds"),
    ],
)
def test_what_a_task_keeps_outside_its_state_is_found(name, place):
    pytest.importorskip("robot.own_tasks")
    from hpcjobs.robot.envs.start_checker import StartChecker
    from hpcjobs.robot.envs.tasks import Task

    found = StartChecker(Task(name, "pd_joint_delta_pos")).outside_state
    assert place in found if place else found == []


def test_a_start_whose_goal_cannot_be_given_again_is_not_used(evaluate, tmp_path):
    firsts = record(tmp_path / "data", "PlugCharger-v1", [7, None, 8, 9])
    index = read_json(tmp_path / "data/trajectory.json")
    index["episodes"][2]["reset_kwargs"]["seed"] = 99  # It gives another start, as one from a GPU does.
    (tmp_path / "data/trajectory.json").write_text(json.dumps(index))
    with h5py.File(tmp_path / "data/trajectory.h5", "r+") as file:  # As ManiSkill's own replay leaves it.
        for states in (
            *file["traj_0/env_states/actors"].values(),
            *file["traj_0/env_states/articulations"].values(),
        ):
            states[0] = states[1]
    spy = tmp_path / "spy"
    evaluate(dataset=tmp_path / "data", policy="policies:Spy", max_groups=8, env={"SPY": spy}).wait()
    result = read_json(tmp_path / "result.json")
    assert [episode["start_seed"] for episode in result["_episodes"] if episode["split"] == "in_dist"] == [
        7,
        9,
    ]
    assert (result["_held_out"]["episodes"], result["_meta"]["outside_state"]) == (6, ["PlugCharger-v1"])
    np.testing.assert_allclose(spied(spy, "reset")[-1][-1].state, firsts[3][0], atol=1e-5)


def test_train_does_not_replay_an_episode_against_another_goal(tmp_path):
    record(tmp_path / "data", "PlugCharger-v1", [7, None], obs_mode="none")
    line = Program("train", dataset=tmp_path / "data", out=tmp_path, steps=0).error()
    assert "traj_1 cannot be replayed" in line and "goal_pose" in line


def test_a_curriculum_does_not_start_along_a_demonstration_with_another_goal(tmp_path):
    record(tmp_path / "data", "PlugCharger-v1", [7, None])
    index = read_json(tmp_path / "data/trajectory.json")
    del index["episodes"][0]
    (tmp_path / "data/trajectory.json").write_text(json.dumps(index))
    values = {"dataset": tmp_path / "data", "out": tmp_path / "out", "device": "cpu"}
    line = Program("rl", **values, algorithm="ppo", curriculum="difficulty").error()
    assert "PlugCharger-v1 has none whose start can be reproduced" in line


def test_a_task_of_ones_own_tells_its_instruction_and_its_module_may_touch_cuda(dataset, tmp_path):
    spy, out = tmp_path / "spy", tmp_path / "result.json"
    values = {
        "dataset": renamed(dataset, tmp_path / "data", "Told-v1"),
        "checkpoint": "own_tasks.py",
        "out": out,
    }
    values |= {"policy": "own_tasks:Spy", "max_groups": 12, "max_episode_steps": 17, "workers": 2}
    Program("robot.meddling", "eval_rollout", **values, env={"CUDA_INSTALLED": 1, "SPY": spy}).wait()
    first, later = ([seen.instruction for seen in batch] for batch in spied(spy, "act")[-2:])
    assert first == later and set(first) == {"push it left", "push it right"}
    assert read_json(out)["_in_dist"]["episodes"] == 6


def test_such_a_task_plays_on_the_cpu_when_the_gpu_is_asked_for(evaluate, tmp_path):
    record(tmp_path / "data", "PlugCharger-v1", [7])
    values = {
        "dataset": tmp_path / "data",
        "policy": "stand_ins:Still",
        "max_groups": 3,
        "max_episode_steps": 2,
    }
    evaluate(**values, out=tmp_path / "cpu.json").wait()
    output = evaluate(**values, sim_backend="physx_cuda", env={"STACKED": 0}).wait()
    assert "it plays on physx_cpu" in output and "built" not in output
    assert read_json(tmp_path / "result.json")["_episodes"] == read_json(tmp_path / "cpu.json")["_episodes"]


def test_a_task_that_is_built_at_random_is_drawn_as_each_seed_builds_it(
    dataset, evaluate, lavapipe, tmp_path
):
    spy, data = tmp_path / "spy", renamed(dataset, tmp_path / "data", "Tinted-v1")
    values = {"policy": "own_tasks:Sighted", "max_groups": 4, "max_episode_steps": 1, "workers": 1}
    evaluate(dataset=data, **values, env={"SPY": spy, **lavapipe}).wait()
    seeds = [episode["start_seed"] for episode in read_json(tmp_path / "result.json")["_episodes"]]
    drawn = [seen.images["base_camera"].mean() for seen in spied(spy, "act")[-1]]
    ambient = [np.random.RandomState(seed).uniform() for seed in seeds]
    assert np.argsort(drawn).tolist() == np.argsort(ambient).tolist() and np.ptp(drawn) > 20
