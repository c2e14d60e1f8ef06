"""The fast path against the plain one, bit for bit, and what happens where they part."""

import shutil

import numpy as np
import pytest
from robot.launcher import Program, read_json

TASKS = ["PickCube-v1", "PlaceSphere-v1", "PullCube-v1", "PushCube-v1", "StackCube-v1"]
OWN_POLICY = {"policy": "stand_ins:cloned", "max_groups": 8, "max_episode_steps": 16}


class Pair:
    """Makes each call on both paths, and insists on one reply."""

    def __init__(self, name, control_mode="pd_ee_delta_pos", **env_kwargs):
        from hpcjobs.robot.envs.scene import Scene
        from hpcjobs.robot.envs.tasks import Task

        task = Task(name, control_mode, env_kwargs=env_kwargs)
        self.fast, self.plain = Scene(task), Scene(task, fast=False)
        assert self.fast.fast

    def ask(self, method, *arguments, **options):
        from hpcjobs.robot.envs.scene import differences

        reply, truth = (getattr(scene, method)(*arguments, **options) for scene in (self.fast, self.plain))
        assert list(differences(reply, truth)) == []
        return reply[0]

    def reset(self, seed, state=None):
        from hpcjobs.robot.envs.tasks import Start

        return self.ask("reset", [Start(seed, state)], check=False)

    def advance(self, actions, **options):
        return self.ask("advance", np.array(actions)[None], **options)

    def follow_expert(self, env_state):
        from hpcjobs.robot.data import recording

        chunk_results = []
        for waypoint in recording.route(self.fast.task.name, env_state.observation):
            chunk_results.append(self.advance([recording.steer(waypoint, env_state.observation)]))
            env_state = chunk_results[-1].end
        return chunk_results


@pytest.mark.parametrize("name", TASKS)
def test_each_episode_equals_the_plain_one_whatever_came_before(name):
    pair = Pair(name)
    chunk_results = pair.follow_expert(pair.reset(1))
    assert not chunk_results[0].success[0] and chunk_results[-1].success[0]
    # Into the table, out of reach, and still for so long that the bodies fall asleep.
    for seed, action in enumerate(([0.2, 0, -3, -1], [3, 3, 3, 1], [0, 0, 0, 1], [0, 0, 0, 1])):
        pair.reset(seed)
        assert len(pair.advance([action] * 15, keep_states=True).states) == 15
    pair.reset(7, chunk_results[13].end.state)
    pair.advance([[0, 0, 0.3, -1]] * 4)
    pair.ask("restore", [chunk_results[5].end.state])
    pair.advance([[0, 0, -0.3, 1]] * 4)


def test_when_sleep_comes_does_not_depend_on_the_last_episode():
    pair = Pair("StackCube-v1")
    for seed in range(4):
        pair.reset(seed)
        pair.advance(np.random.default_rng(seed).normal(size=(5, 4)) - (0, 0, 1, 0))
        pair.reset(21)
        pair.advance([[0, 0, 0, 1]] * 12)


@pytest.mark.parametrize(
    "mode",
    ["pd_ee_delta_pose", "pd_joint_delta_pos", "pd_joint_pos", "pd_joint_vel", "pd_ee_target_delta_pose"],
)
def test_the_other_control_modes_equal_the_plain_path(mode):
    pair = Pair("PickCube-v1", mode, robot_uids="panda_wristcam", sim_config={"control_freq": 25})
    for seed in range(2):
        first = pair.reset(seed)
        end = pair.advance(np.random.default_rng(seed).normal(size=(12, pair.fast.action_size))).end
        assert abs(end.observation["agent"]["qpos"] - first.observation["agent"]["qpos"]).max() > 0.01


def test_a_turned_base_equals_the_plain_path():
    pair = Pair("PushCube-v1")
    state = pair.reset(0).state
    state["articulations"]["panda"][3:7] = -np.cos(0.2), 0, 0, np.sin(0.2)
    pair.reset(0, state)
    pair.advance(np.random.default_rng(0).normal(size=(10, 4)))


def test_maniskill_decides_the_close_calls(monkeypatch):
    monkeypatch.setattr("hpcjobs.robot.envs.shortcuts._MARGIN", 1e9)
    pair = Pair("PickCube-v1")
    last = pair.follow_expert(pair.reset(1))[-1]
    assert last.success[0] and last.end.observation["extra"]["is_grasped"]


def test_a_stretch_can_end_at_its_first_success():
    pair = Pair("PushCube-v1")
    chunk_results = pair.follow_expert(pair.reset(1))
    pair.reset(1, chunk_results[-1].end.state)
    chunk_result = pair.advance([[0, 0, 0, -1]] * 5, keep_states=True, until_success=True)
    assert chunk_result.success.tolist() == [True] and len(chunk_result.states) == 1


def test_the_comparison_sees_one_bit_a_type_and_an_order():
    from hpcjobs.robot.envs.scene import differences
    from hpcjobs.robot.envs.tasks import EnvState

    one = np.ones(2, np.float32)
    env_state = EnvState({"a": one, "b": one}, {})
    for observation, place in (
        ({"a": one, "b": np.nextafter(one, 2)}, "observation.b"),
        ({"a": one.astype(float), "b": one}, "observation.a"),
        ({"b": one, "a": one}, "observation"),
    ):
        assert list(differences([env_state], [EnvState(observation, {})])) == [place]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("LiftPegUpright-v1", "pd_ee_delta_pose"),
        ("PegInsertionSide-v1", "pd_ee_delta_pose"),  # The seed decides what it builds.
        ("PlugCharger-v1", "pd_ee_delta_pos"),
        ("PokeCube-v1", "pd_joint_delta_pos"),
        ("PushT-v1", "pd_ee_delta_pose"),
        ("PickCubeSO100-v1", "pd_joint_delta_pos"),
        ("SO100GraspCube-v1", "pd_joint_delta_pos"),  # It observes its controller's target.
        ("RotateValveLevel0-v1", "pd_joint_delta_pos"),
        ("Forgetful-v1", "pd_ee_delta_pos"),
        ("Floating-v1", "pd_joint_delta_pos"),
        ("Lopsided-v1", "pd_joint_delta_pos"),
        ("Chosen-v1", "pd_joint_delta_pos"),
        ("Windy-v1", "pd_joint_delta_pos"),
    ],
)
def test_a_task_without_rules_equals_the_plain_path(name, mode):
    import robot.own_tasks  # noqa: F401

    pair, generator = Pair(name, mode), np.random.default_rng(0)
    for seed in range(2, 6):  # A scene is tried with 0 and 1.
        pair.reset(seed)
        for keep_states in (False, True):
            pair.advance(generator.normal(size=(6, pair.fast.action_size)), keep_states=keep_states)


def test_a_users_task_under_a_known_name_is_judged_by_its_own_code(monkeypatch):
    from hpcjobs.robot.envs.maniskill import REGISTERED_ENVS

    registration = REGISTERED_ENVS["PickCube-v1"]

    class Easier(registration.cls):
        def evaluate(self):
            is_grasped = self.agent.is_grasping(self.cube, max_angle=60)
            return {"success": is_grasped, "is_grasped": is_grasped}

    monkeypatch.setattr(registration, "cls", Easier)
    pair = Pair("PickCube-v1")
    chunk_results = pair.follow_expert(pair.reset(1))
    heights = [
        result.end.observation["extra"]["obj_pose"][2] for result in chunk_results if result.success[0]
    ]
    assert heights[0] < 0.03 < heights[-1]


@pytest.mark.parametrize(
    ("name", "stays_fast"), [("Unseeded-v1", True), ("Watched-v1", False), ("Peeking-v1", False)]
)
def test_a_task_that_needs_the_plain_path_gets_it_with_no_alarm(name, stays_fast, capsys):
    import robot.own_tasks  # noqa: F401

    from hpcjobs.robot.envs.scene import Scene
    from hpcjobs.robot.envs.tasks import Start, Task

    scene = Scene(Task(name, "pd_ee_delta_pos"))
    scene.reset([Start(0)])
    scene.advance(np.zeros((1, 3, 4), np.float32))
    assert (scene.fast, scene.differed) == (stays_fast, False)
    said = capsys.readouterr().err
    assert "warning" not in said and ("takes the plain path: in a trial" in said) != stays_fast


def test_a_reward_that_advances_the_task_is_computed():
    import robot.own_tasks  # noqa: F401

    pair = Pair("Staged-v1")
    pair.reset(0)
    assert pair.advance(np.zeros((3, 4))).success.tolist() == [False, False, True]


def test_quaternions_round_as_maniskills_do():
    import torch

    from hpcjobs.robot.envs.maniskill import rotation_conversions as stock
    from hpcjobs.robot.envs.quaternions import from_angles
    from hpcjobs.robot.envs.shortcuts import shortcuts

    def results(one, other):
        return [
            stock.quaternion_to_matrix(one).numpy().tobytes(),
            stock.quaternion_multiply(one, other).tolist(),
        ]

    generator = np.random.default_rng(0)
    for scale in np.geomspace(1e-4, 3, 300):
        one, other = torch.tensor(generator.normal(size=(2, 1, 4)) * scale, dtype=torch.float32)
        with shortcuts():
            quick = results(one, other)
        assert quick == results(one, other)
        expected = stock.matrix_to_quaternion(stock.euler_angles_to_matrix(one[:, :3], "XYZ"))
        assert list(from_angles(one.numpy()[0, :3])) == expected[0].tolist()


def test_a_scene_checks_itself_and_goes_on_from_the_plain_episode(monkeypatch, capsys):
    from hpcjobs.robot.envs.tasks import Start

    monkeypatch.setattr("hpcjobs.robot.envs.controllers._IK_ITERATIONS", 1)
    pair = Pair("PushCube-v1")
    pair.ask("reset", [Start(3)])
    for _ in range(2):
        pair.advance([[1, 0, 0, 1]] * 2)
    assert not pair.fast.fast
    assert capsys.readouterr().err.count("warning: PushCube-v1 takes the plain path") == 1


def test_an_evaluation_ends_alike_on_either_path_and_after_any_fallback(evaluate, tmp_path):
    def run(name, *words, **values):
        output = evaluate(*words, **OWN_POLICY, out=tmp_path / name, **values).wait()
        return output, read_json(tmp_path / name)

    _, plain = run("plain", "--plain")
    assert plain["_meta"]["fast_path"] == [] and plain["PushCube-v1"]["successes"]
    output, fast = run("fast", group_batch_size=1)
    assert "plain path" not in output and fast["_meta"]["fast_path"] == ["PickCube-v1", "PushCube-v1"]
    output, newer = run("newer", workers=2, env={"VERSION": "3.0.2"})
    assert output.count("the fast path is for ManiSkill 3.0.1, and this is 3.0.2") == 2
    output, late = run("late", group_batch_size=1, workers=1, env={"CONTRARY": "PushCube-v1"})
    assert output.index("5/8 episodes") < output.index("playing all of PushCube-v1 again")
    assert late["_meta"]["fast_path"] == ["PickCube-v1"] and "PushCube-v1" in late["_meta"]["warnings"][0]
    assert run("soon", workers=2, env={"CONTRARY": "PushCube-v1"})[1] == late
    assert plain["_episodes"] == fast["_episodes"] == newer["_episodes"] == late["_episodes"]


def test_after_a_difference_demos_keeps_no_unchecked_episode(dataset, tmp_path):
    values = {"out": tmp_path, "tasks": "PushCube", "episodes": 10, "workers": 1}
    output = Program("robot.meddling", "demos", **values, env={"LATE_FAULT": 1}).wait()
    assert "recording all of PushCube-v1 again" in output
    assert (tmp_path / "PushCube-v1.h5").read_bytes() == (dataset / "PushCube-v1.h5").read_bytes()


def test_after_a_difference_train_keeps_no_unchecked_replay(dataset, tmp_path):
    import h5py

    copy = shutil.copytree(dataset, tmp_path / "copy")
    with h5py.File(copy / "PushCube-v1.h5", "r+") as file:
        for trajectory in file.values():
            del trajectory["obs"]
    values = {"dataset": copy, "tasks": "PushCube", "steps": 5, "device": "cpu"}
    Program("train", **values, out=tmp_path / "right").wait()
    output = Program("robot.meddling", "train", **values, out=tmp_path / "late", env={"LATE_FAULT": 1}).wait()
    assert "replaying all of PushCube-v1 again" in output
    right, late = (read_json(tmp_path / name / "train.json")["val_loss"] for name in ("right", "late"))
    assert late == right


def test_a_resumed_evaluation_remembers_a_fallback(tmp_path):
    from hpcjobs.robot.evaluation.journal import Journal
    from hpcjobs.robot.evaluation.results import EpisodeRecord

    def record(task, group):
        return EpisodeRecord(task, "held_out", group, 0, 0, None, 1, False, False, None, "", None)

    journal = Journal(tmp_path / "journal", "recipe")
    journal.append([record("kept", 0)])
    journal.append([record("fallen", 0), record("fallen", 1)])
    journal.discard_task("fallen")
    journal.append([record("fallen", 0)])
    resumed = Journal(tmp_path / "journal", "recipe")
    assert (resumed.plain_tasks, resumed.records) == (["fallen"], [record("kept", 0), record("fallen", 0)])


def test_stopping_at_success_keeps_success_once_for_any_batch(evaluate, tmp_path):
    values = {"max_groups": 12, "max_episode_steps": 36}
    evaluate(**values, out=tmp_path / "whole").wait()
    for size in (1, 5):
        evaluate("--stop-at-success", **values, group_batch_size=size, out=tmp_path / str(size)).wait()
    assert (tmp_path / "1").read_text() == (tmp_path / "5").read_text()
    whole, short = (read_json(tmp_path / name)["_episodes"] for name in ("whole", "1"))
    assert {record["success_once"] for record in whole} == {True, False}
    for full, cut in zip(whole, short, strict=True):
        assert cut["first_success_step"] == full["first_success_step"]
        assert cut["steps"] == (full["first_success_step"] or 36)
        assert cut["success_at_end"] == cut["success_once"] == full["success_once"]
