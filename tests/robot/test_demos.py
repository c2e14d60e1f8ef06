import os
import shutil
import signal
import subprocess
import sys

import pytest
from robot.launcher import Program, read_json


def test_the_files_do_not_depend_on_the_workers_or_on_a_stop(dataset, tmp_path):
    values = {"out": tmp_path, "tasks": "PickCube-v1,PushCube-v1", "episodes": 10, "workers": 1}
    env = {"SIGNAL_AFTER": "PickCube-v1.json", "SIGNAL": int(signal.SIGUSR1)}
    Program("robot.meddling", "demos", **values, env=env).wait(75)
    assert not (tmp_path / "demos.json").exists()
    finished = (tmp_path / "PickCube-v1.h5").stat().st_ino

    Program("demos", **values).wait()

    assert (tmp_path / "PickCube-v1.h5").stat().st_ino == finished
    assert {f.name: f.read_bytes() for f in tmp_path.iterdir()} == {
        f.name: f.read_bytes() for f in dataset.iterdir()
    }


def test_another_seed_replaces_the_files_with_other_starts(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path, dirs_exist_ok=True)
    Program("demos", out=tmp_path, tasks="PushCube", episodes=10, seed=1).wait()
    old, new = (read_json(folder / "PushCube-v1.json")["episodes"] for folder in (dataset, tmp_path))
    assert not {episode["episode_seed"] for episode in old} & {episode["episode_seed"] for episode in new}
    assert read_json(tmp_path / "demos.json")["episodes"] == len(new) == 10


def test_maniskill_loads_them(dataset):
    from mani_skill.trajectory.dataset import ManiSkillTrajectoryDataset

    loaded = ManiSkillTrajectoryDataset(str(dataset / "PickCube-v1.h5"), success_only=True)
    assert len(loaded) == read_json(dataset / "demos.json")["tasks"]["PickCube-v1"]["steps"]
    assert (loaded[0]["obs"].shape, loaded[0]["action"].shape) == ((42,), (4,))


def test_maniskill_replays_their_actions_to_success(dataset, lavapipe, tmp_path):
    shutil.copytree(dataset, tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "-m", "mani_skill.trajectory.replay_trajectory", "--count", "2", "--save-traj"]
    command += ["--traj-path", tmp_path / "PickCube-v1.h5", "--obs-mode", "state_dict"]
    subprocess.run(command, env={**os.environ, **lavapipe}, check=True)
    replayed = read_json(tmp_path / "PickCube-v1.state_dict.pd_ee_delta_pos.physx_cpu.json")
    assert [episode["success"] for episode in replayed["episodes"]] == [True, True]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tasks": "PushCub"}, 'Did you mean "PushCube-v1"?'),
        ({"episodes": 0}, "--episodes"),
        ({"episode": 3}, 'Did you mean "--episodes"?'),
        ({"env": {"HPCJOBS_CPUS": "many"}}, "HPCJOBS_CPUS"),
        ({"out": __file__}, "cannot make this folder"),
    ],
)
def test_bad_input(values, message, tmp_path):
    assert message in Program("demos", **{"out": tmp_path, **values}).error()
