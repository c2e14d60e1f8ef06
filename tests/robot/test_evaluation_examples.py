"""The examples for other simulators, through `hpcjobs submit` on this machine."""

import os
import subprocess
import sys

import numpy as np
import pytest
from robot.launcher import HERE, flags, read_json


def test_the_history_policy_balances_and_its_return_can_be_the_metric(lab):
    lab.copy_example("history_policy")
    lab("submit", "eval-rollout", "max_groups=6", "success=return>=475,none")
    assert {job for job, _ in lab.states()} == {"eval-rollout"}
    scores = {(group["metric"], group["mean"], *group["tasks"]) for group in lab.groups("--strict")}
    assert scores == {("_held_out.pass1", 1, "gym:CartPole-v1"), ("_held_out.return", 500, "gym:CartPole-v1")}


def test_collect_says_which_task_has_no_test_of_success(lab):
    lab.configure("")
    lab.write("simulators.py", (HERE / "simulators.py").read_text())
    words = ["policy=simulators:constant", "checkpoint=0_0", "tasks=simulators:walk,simulators:untested"]
    lab("submit", "eval-rollout", *words, "max_groups=2")
    (group,) = lab.groups()
    assert group["metric"] == "_held_out.return" and "a test in simulators:untested" in group["notes"][0]


@pytest.mark.filterwarnings("ignore:Constant")
def test_meta_worlds_experts_score_what_its_own_loop_gives(lab):
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE, MT10_V3
    from metaworld.policies import ENV_POLICY_MAP

    starts = int(os.environ.get("HPCJOBS_TEST_STARTS", 2))
    lab.copy_example("metaworld")
    lab("submit", "eval-rollout", f"max_groups={10 * starts}")
    result = read_json(lab.out("eval-rollout") / "online_rollout.json")
    for episode in result["_episodes"]:
        name = episode["task"].removeprefix("metaworld:")
        env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-goal-observable"](seed=episode["start_seed"])
        observation, expert, rewards, info = env.reset()[0], ENV_POLICY_MAP[name](), [], {"success": 0}
        while len(rewards) < 500 and not info["success"]:
            observation, reward, _, _, info = env.step(expert.get_action(observation))
            rewards.append(float(reward))
        assert (episode["steps"], episode["success_once"]) == (len(rewards), info["success"])
        assert episode["return"] == pytest.approx(sum(rewards), rel=1e-12)
    (group,) = lab.groups()
    assert set(group["tasks"]) == {f"metaworld:{name}" for name in MT10_V3} and group["mean"] >= 0.85
    assert len({episode["final_state"] for episode in result["_episodes"]}) == 10 * starts


def test_meta_world_is_filmed_upright_with_no_display(tmp_path):
    import imageio.v3

    values = {"tasks": "metaworld:reach", "policy": "simulators:constant", "checkpoint": "1_0_0_0"}
    words = flags(**values, max_groups=1, max_episode_steps=8, video=1, out=tmp_path / "result.json")
    # MuJoCo picks its backend at import, which ManiSkill has already done in the launcher and here.
    env = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    subprocess.run(
        [sys.executable, "-m", "hpcjobs.robot.eval_rollout", *words], cwd=HERE, env=env, check=True
    )
    frames = imageio.v3.imread(next((tmp_path / "videos").iterdir())).astype(int)
    assert frames.shape == (9, 256, 256, 3) and np.abs(frames[0] - frames[-1]).max() > 50
    is_sky = np.abs(frames[0] - frames[0, 4, 4]).max(axis=2) < 4
    assert is_sky[:64].mean() > 0.4 > is_sky[-64:].mean()
