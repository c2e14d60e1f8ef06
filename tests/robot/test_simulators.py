"""Gymnasium's environments and a lab's own simulator."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from lab import CHECKOUT
from robot.launcher import HERE, read_json


def test_the_result_does_not_depend_on_workers_batches_or_an_interruption(walk, tmp_path):
    walk(workers=1, group_batch_size=16, out=tmp_path / "whole").wait()
    program = walk(workers=2, group_batch_size=3, env={"HANG": tmp_path / "hang"})
    program.wait_for(tmp_path / "hang")
    os.kill(program.pid, signal.SIGKILL)
    program.wait(-signal.SIGKILL)
    assert "resuming at 6/12" in walk(workers=3, group_batch_size=3).wait()
    result = read_json(tmp_path / "result.json")
    assert result == read_json(tmp_path / "whole")
    assert set(result) == {"_held_out", "simulators:walk", "_meta", "_episodes"}
    assert 0 < result["_held_out"]["pass1"] < 1 and result["_meta"]["not_repeatable"] is None
    assert result["_held_out"]["return"] == pytest.approx(np.mean([e["return"] for e in result["_episodes"]]))


def test_settings_reach_the_simulator_and_the_policy(walk, tmp_path):
    output = walk(checkpoint="hub://lab/model", max_episode_steps=3).wait()
    assert "loaded 'hub://lab/model'" in output and "told 'go home'" in output
    first = read_json(tmp_path / "result.json")
    assert max(episode["steps"] for episode in first["_episodes"]) == 3
    output = walk(env_kwargs='{"wind": 0}', instruction="hurry, please", max_episode_steps=3).wait()
    assert "loaded None" in output and "told 'hurry, please'" in output
    assert read_json(tmp_path / "result.json")["_held_out"]["return"] != first["_held_out"]["return"]


def test_validation_starts_are_others_than_the_held_out_ones(walk, tmp_path):
    walk(out=tmp_path / "held").wait()
    walk(split="validation").wait()
    held, result = read_json(tmp_path / "held"), read_json(tmp_path / "result.json")
    assert "_held_out" not in result and list(result["simulators:walk"]) == ["_validation"]
    assert not {e["start_seed"] for e in held["_episodes"]} & {e["start_seed"] for e in result["_episodes"]}


def test_a_simulator_that_ignores_its_seed_is_said_not_to_repeat(walk, tmp_path):
    assert "has no video" in walk(tasks="simulators:unseeded", video=1).wait()
    assert "two starts for one seed" in read_json(tmp_path / "result.json")["_meta"]["not_repeatable"]
    assert not list((tmp_path / "videos").iterdir())


def test_videos_show_the_episode_and_change_no_score(walk, tmp_path):
    import imageio_ffmpeg

    walk(out=tmp_path / "plain").wait()
    walk(video=1).wait()
    episodes = read_json(tmp_path / "result.json")["_episodes"]
    assert [{**episode, "video": None} for episode in episodes] == read_json(tmp_path / "plain")["_episodes"]
    filmed = [episode for episode in episodes if episode["video"]]
    assert sorted(episode["success_once"] for episode in filmed) == [False, True]
    for episode in filmed:
        _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / episode["video"]))
        assert len(frames) == episode["steps"] + 1 and frames[0] != frames[-1]


@pytest.mark.parametrize(
    ("env_id", "action", "success", "limit"),
    [
        ("Pendulum-v1", [0.5], "auto", 230),
        ("Pendulum-v1", [0.5], "return>=-1200", 200),
        ("CartPole-v1", 1, "truncated", 9),
        ("FrozenLake-v1", 2, "terminated", 6),
    ],
)
def test_gymnasium_scores_as_its_own_loop_does(walk, tmp_path, env_id, action, success, limit):
    import gymnasium

    values = {"policy": "simulators:constant", "checkpoint": np.ravel(action)[0], "success": success}
    walk(tasks=f"gym:{env_id}", max_episode_steps=limit, **values).wait()
    result, env = read_json(tmp_path / "result.json"), gymnasium.make(env_id, max_episode_steps=limit)
    for episode in result["_episodes"]:
        env.reset(seed=episode["start_seed"])
        total, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(np.float32(action) if np.ndim(action) else action)
            total += reward
        verdicts = {"auto": None, "truncated": not terminated, "terminated": terminated}
        assert (episode["return"], episode["success_once"]) == (total, verdicts.get(success, total >= -1200))
    assert "pass1" not in result["_held_out"] if success == "auto" else 0 < result["_held_out"]["pass1"] < 1


def test_gymnasium_needs_neither_maniskill_nor_torch(tmp_path):
    hidden = "import sys; sys.modules.update(dict.fromkeys(['torch', 'mani_skill', 'sapien', 'h5py']))"
    run = "from hpcjobs.robot.eval_rollout import main; main()"
    words = [
        "--tasks=gym:CartPole-v1",
        "--policy=simulators:constant",
        "--checkpoint=0",
        f"--out={tmp_path}/r",
    ]
    subprocess.run([sys.executable, "-c", f"{hidden}; {run}", *words], cwd=HERE, check=True)
    assert 8 < read_json(tmp_path / "r")["_held_out"]["return"] < 11


def test_nothing_of_one_episode_reaches_the_next():
    import gymnasium

    from hpcjobs.robot.envs.gym import GymSimulator

    class Counting(gymnasium.Env):
        observation_space, action_space, resets = (
            gymnasium.spaces.Discrete(9),
            gymnasium.spaces.Discrete(2),
            0,
        )

        def reset(self, seed):
            self.resets += 1
            return self.resets, {}

    simulator = GymSimulator(Counting)
    assert [simulator.reset(0) for _ in range(3)] == [1, 1, 1]


def test_a_level_of_a_number_in_info_is_a_test_of_success(walk, tmp_path):
    walk(out=tmp_path / "own").wait()
    walk(success="info.distance<=0.05").wait()
    assert read_json(tmp_path / "result.json")["_episodes"] == read_json(tmp_path / "own")["_episodes"]


def test_pictures_in_an_observation_become_cameras_and_composite_actions_are_split():
    import gymnasium
    from gymnasium import spaces

    from hpcjobs.robot.envs.gym import GymSimulator

    class Arm(gymnasium.Env):
        observation_space = spaces.Dict(pixels=spaces.Box(0, 255, (4, 6, 3), np.uint8), pose=spaces.Box(0, 1))
        action_space = spaces.Dict(grip=spaces.Discrete(2), move=spaces.Box(-1, 1, (2, 1)))

        def step(self, action):
            return (
                {"pixels": np.full((4, 6, 3), 9, np.uint8), "pose": action["move"]},
                action["grip"],
                0,
                0,
                {},
            )

    simulator = GymSimulator(Arm)
    assert (simulator.cameras, simulator.action_size) == (["pixels"], 3)
    observation, reward, *_ = simulator.step(np.float32([1, 0.5, -0.5]))
    assert (observation["pose"].tolist(), list(observation), reward) == ([[0.5], [-0.5]], ["pose"], 1)
    assert simulator.render("pixels", (3, 2)).tolist() == np.full((2, 3, 3), 9).tolist()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tasks": "gym:CartPol-v1"}, 'Did you mean "CartPole-v1"?'),
        ({"tasks": "gym:CartPole-v1", "env_kwargs": '{"g": 1}'}, "does not take its env_kwargs"),
        (
            {"tasks": "gym:CartPole-v1", "policy": "simulators:constant", "checkpoint": 0.5},
            "not in Discrete(2)",
        ),
        ({"tasks": "metaworld:reech"}, 'Did you mean "reach-v3"?'),
        ({"tasks": "absent:walk"}, "No module named 'absent'"),
        ({"tasks": "json:walk"}, "has no make(name)"),
        ({"tasks": "simulators:old"}, "step must return"),
        ({"success": "info.succes"}, 'Did you mean "success"?'),
        ({"success": "info.distance"}, "not true or false"),
        ({"policy": "json:JSONDecoder"}, "JSONDecoder.__init__ must take two arguments"),
        ({"policy": "simulators:Deep"}, "only ManiSkill's tasks give"),
        ({"policy": "simulators:Looking", "tasks": "gym:Pendulum-v1"}, 'no camera "top"'),
        ({"env_kwargs": "wind=0"}, "expected a JSON object"),
    ],
)
def test_bad_input_is_an_error_and_not_a_score(walk, tmp_path, values, message):
    assert message in walk(**values).error()
    assert not (tmp_path / "result.json").exists()


def test_the_manuals_simulator_works(walk, tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/evaluate.md").read_text())
    (tmp_path / "line.py").write_text(next(block for block in blocks if "def make(" in block))
    values = {
        "policy": "robot.simulators:constant",
        "checkpoint": 1,
        "env_kwargs": json.dumps({"speed": 0.2}),
    }
    walk(tasks="line:reach", cwd=tmp_path, **values).wait()
    assert 0 < read_json(tmp_path / "result.json")["_held_out"]["pass1"] < 1
