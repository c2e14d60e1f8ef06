"""Each schedule against a loop that is written out by hand, step for step."""

import re

import numpy as np
import pytest
from robot import simulators
from robot.launcher import Program, read_json
from robot.policies import spied


def by_hand(simulator, seed, history, execute, decay):
    np.random.seed(seed)
    places, chunks, total = [simulator.reset(seed)["place"].copy()] * history, {}, 0.0
    for step in range(23):
        if step % execute == 0:
            chunks[step] = simulators.chunk(places[-history:])
        covering = [chunk[step - first] for first, chunk in chunks.items() if step - first < 8]
        weights = np.exp(-(decay or 0) * np.arange(len(covering)))
        action = covering[-1] if decay is None else (weights / weights.sum()) @ covering
        observation, reward, has_ended, _, _ = simulator.step(np.float32(action))
        places.append(observation["place"].copy())
        total += reward
        if has_ended:
            break
    return step + 1, total


@pytest.mark.parametrize(
    ("history", "execute", "ensemble"),
    [(1, 0, None), (2, 8, None), (3, 1, None), (4, 3, None), (1, 0, 0.01), (2, 3, 0.5)],
)
def test_a_schedule_equals_a_plain_loop(walk, tmp_path, history, execute, ensemble):
    walk(execute=execute, ensemble=ensemble, max_groups=30, env={"HISTORY": history}).wait()
    episodes = read_json(tmp_path / "result.json")["_episodes"]
    taken = execute or (8 if ensemble is None else 1)
    for episode in episodes:
        steps, total = by_hand(simulators.Walk("walk"), episode["start_seed"], history, taken, ensemble)
        assert (episode["steps"], episode["return"]) == (steps, pytest.approx(total, rel=1e-7))
    assert len(episodes) == 30


def test_only_frames_that_the_policy_sees_are_drawn(walk, tmp_path):
    walk(policy="simulators:Looking", max_groups=1, env={"HISTORY": 2, "DRAWN": tmp_path / "drawn"}).wait()
    assert (tmp_path / "drawn").read_text().split() == ["0", "0", "7", "8", "15", "16"]


def test_more_actions_than_a_chunk_has_are_refused(walk):
    assert "execute is 9, but simulators:Homing gives only 8" in walk(execute=9).error()


def test_a_history_in_maniskill_is_of_consecutive_steps(evaluate, tmp_path):
    import torch

    from hpcjobs.robot.envs import maniskill
    from hpcjobs.robot.envs.headless import headless
    from hpcjobs.robot.envs.tasks import Task

    values = {"dataset": None, "checkpoint": None, "tasks": "PushCube", "max_groups": 1}
    evaluate(policy="policies:Remembering", execute=8, env={"SPY": tmp_path / "spy"}, **values).wait()
    result = read_json(tmp_path / "result.json")
    assert "_in_dist" not in result and "_in_dist" not in result["PushCube-v1"]
    with headless():
        env = maniskill.make_env(
            Task("PushCube-v1", "pd_ee_delta_pos"), obs_mode="state", render_backend="none"
        )
        states = [env.reset(seed=result["_episodes"][0]["start_seed"], options={"reconfigure": True})[0][0]]
    states += [env.step(torch.tensor([[0.3, 0.3, 0.0, 1.0]]))[0][0] for _ in range(16)]
    seen = [batch[0] for batch in spied(tmp_path / "spy", "act")[1:]]
    assert [[past.step for past in each.history] for each in seen] == [[0, 0], [7, 8], [15, 16]]
    for past in (past for each in seen for past in each.history):
        np.testing.assert_array_equal(past.state, states[past.step])
        np.testing.assert_array_equal(past.named_state["agent"]["qpos"], past.state[:9])


def test_a_wrist_camera_with_depth_and_segmentation_needs_only_env_kwargs(evaluate, lavapipe, tmp_path):
    values = {"policy": "policies:Wrist", "tasks": "PushCube", "env": {"SPY": tmp_path / "spy", **lavapipe}}
    assert "robot_uids: panda_wristcam" in evaluate(**values).error()
    output = evaluate(**values, env_kwargs='{"robot_uids": "panda_wristcam"}', instruction="shove it").wait()
    assert "all its starts are held out" in output
    seen = spied(tmp_path / "spy", "act")[-1][0]
    assert (seen.instruction, list(seen.images), list(seen.named_state["extra"])) == (
        *("shove it", ["hand_camera"], ["tcp_pose"]),
    )
    assert seen.depth["hand_camera"].shape == seen.segmentation["hand_camera"].shape == (24, 32, 1)
    assert (
        30 < np.median(seen.depth["hand_camera"]) < 500
        and len(np.unique(seen.segmentation["hand_camera"])) > 1
    )
    assert seen.camera_params["hand_camera"]["intrinsic_cv"][:2, 2].tolist() == [16, 12]


def test_a_checkpoint_of_ours_needs_no_dataset(evaluate, checkpoint, tmp_path):
    evaluate(max_groups=4).wait()
    Program(
        "eval_rollout", checkpoint=checkpoint, out=tmp_path / "bare", max_groups=2, max_episode_steps=20
    ).wait()
    held_out = [e for e in read_json(tmp_path / "result.json")["_episodes"] if e["split"] == "held_out"]
    assert read_json(tmp_path / "bare")["_episodes"] == held_out
    assert 'Did you mean "PushCube-v1"?' in evaluate(dataset=None, tasks="PushCub").error()


@pytest.mark.parametrize(("size", "calls"), [(4, {1, 6, 8}), (1, {1, 2})])
def test_overlapping_halves_give_the_same_result(walk, tmp_path, size, calls):
    values = {"max_groups": 11, "k": 2, "group_batch_size": size, "execute": 3, "env": {"HISTORY": 2}}
    walk(**values, out=tmp_path / "whole").wait()
    output = walk(**values, policy="simulators:Overlapping").wait()
    assert read_json(tmp_path / "result.json")["_episodes"] == read_json(tmp_path / "whole")["_episodes"]
    batches = re.findall(r"reset with (\d+)", output)
    assert batches == (["1", "16", "6"] if size == 4 else ["1", *["2"] * 11])
    assert set(map(int, re.findall(r"acts on (\d+)", output))) == calls


def test_the_policy_acts_while_the_other_half_is_simulated(walk, tmp_path):
    """The simulator cannot end its first step until the policy has been asked about the second half."""
    values = {"tasks": "simulators:patient", "policy": "simulators:Overlapping", "group_batch_size": 2}
    walk(**values, max_groups=4, env={"ASKED": tmp_path / "asked"}).wait()
    assert len(read_json(tmp_path / "result.json")["_episodes"]) == 4
