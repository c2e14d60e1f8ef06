import json
import shutil

import numpy as np
import pytest
from robot.launcher import Program, read_json
from robot.policies import spied

h5py = pytest.importorskip("h5py")


@pytest.fixture(scope="module")
def recorded(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    Program("robot.record_with_maniskill", dataset / "PickCube-v1.h5", folder).wait()
    return folder


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "copy")


def train(dataset, out, **values):
    return Program("train", dataset=dataset, out=out, steps=0, device="cpu", **values)


def first_observations(path):
    with h5py.File(path) as file:
        return [trajectory["obs"][0] for trajectory in file.values()]


@pytest.mark.parametrize("kind", ["state", "state_dict", "none", "actions_only"])
def test_every_kind_of_recording_gives_the_states_that_maniskill_observed(recorded, kind):
    from hpcjobs.robot.bc.examples import load_episodes
    from hpcjobs.robot.data.dataset import read_dataset

    episodes = load_episodes(read_dataset(recorded / kind))
    with h5py.File(recorded / "state/trajectory.h5") as file:
        observed = np.stack([trajectory["obs"][:-1] for trajectory in file.values()])
    is_grasped = 18
    assert observed[:, -1, is_grasped].all()
    np.testing.assert_allclose([episode.states for episode in episodes], observed, atol=1e-5)


def test_the_control_mode_goes_from_the_dataset_to_the_rollout(recorded, evaluate, tmp_path):
    train(recorded / "joints", tmp_path).wait()
    evaluate(checkpoint=tmp_path / "best.pt", dataset=recorded / "joints").wait()
    assert read_json(tmp_path / "result.json")["_meta"]["control_mode"] == "pd_joint_delta_pos"
    line = evaluate(dataset=recorded / "joints").error()
    assert "pd_ee_delta_pos" in line and "pd_joint_delta_pos" in line


def test_a_start_that_was_recorded_without_a_seed_is_restored_from_its_state(recorded, evaluate, tmp_path):
    spy = tmp_path / "spy"
    evaluate(dataset=recorded / "unseeded", policy="policies:Spy", max_groups=4, env={"SPY": spy}).wait()
    in_dist = [observation.state for observation in spied(spy, "reset")[-1][2:]]
    np.testing.assert_allclose(in_dist, first_observations(recorded / "unseeded/trajectory.h5"), atol=1e-5)


def test_recordings_that_cannot_be_used(recorded, tmp_path):
    assert "record_env_state=True" in train(recorded / "unreplayable", tmp_path).error()
    line = train(recorded, tmp_path).error()
    assert "joints/trajectory.h5 has pd_joint_delta_pos" in line


@pytest.mark.parametrize("name", ["PushCube-v1.h5", "PushCube-v1.json"])
def test_a_truncated_file_is_named(copy, name, tmp_path):
    (copy / name).write_bytes((copy / name).read_bytes()[:900])
    assert f"{copy / name}:" in train(copy, tmp_path).error()


def test_what_is_missing_is_named(copy, tmp_path):
    assert "absent: no such dataset" in train(tmp_path / "absent", tmp_path).error()
    assert 'Did you mean "PickCube-v1"?' in train(copy, tmp_path, tasks="PickCub").error()
    (copy / "empty").mkdir()
    assert "no .h5 file" in train(copy / "empty", tmp_path).error()
    (copy / "PushCube-v1.json").unlink()
    assert "needs its .json" in train(copy, tmp_path).error()


def test_nan_in_a_demonstration_is_named(copy, tmp_path):
    with h5py.File(copy / "PushCube-v1.h5", "r+") as file:
        file["traj_3/actions"][2, 0] = np.nan
    assert "PushCube-v1.h5: traj_3 holds NaN" in train(copy, tmp_path).error()


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("PushQube-v1", 'Did you mean "PushCube-v1"?'),
        ("PickSingleYCB-v1", "python -m mani_skill.utils.download_asset PickSingleYCB-v1"),
    ],
)
def test_a_task_that_cannot_be_built(copy, evaluate, env_id, message):
    from mani_skill.utils import assets

    if "YCB" in env_id and assets.is_data_source_downloaded("ycb"):
        pytest.skip("the YCB assets are installed")
    index = read_json(copy / "PushCube-v1.json")
    index["env_info"]["env_id"] = env_id
    (copy / "PushCube-v1.json").write_text(json.dumps(index))
    assert message in evaluate(dataset=copy, policy="policies:Still").error()
