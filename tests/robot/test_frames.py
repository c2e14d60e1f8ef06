"""Software frames are lit, and a policy is not shown another look than its dataset has."""

import io
import json

import colours
import numpy as np
import pytest
from lab import CHECKOUT
from robot.launcher import Program, read_json
from robot.policies import spied

from hpcjobs.causes import diagnose


@pytest.fixture(scope="module")
def pictures(lavapipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    Program("robot.record_pictures", folder, env=lavapipe).wait()
    return folder


@pytest.fixture
def look(evaluate, pictures, lavapipe, tmp_path):
    def start(dataset, *words, policy="Sighted", **env):
        values = {"dataset": pictures / dataset, "policy": f"policies:{policy}", "workers": 1}
        return evaluate(*words, **values, env={"SPY": tmp_path / "spy", **lavapipe, **env})

    return start


def seen(tmp_path):
    return spied(tmp_path / "spy", "act")[-1][0].images["base_camera"]


def test_the_repair_gives_the_colours_of_a_gpu(pictures):
    unlit, lit = (np.load(pictures / f"{look}.npz") for look in ("unlit", "lit"))
    assert (unlit["test_frame"], lit["test_frame"]) == ("unlit", "lit")
    assert colours.has_floor(unlit["peg"], colours.UNLIT_FLOOR)
    assert colours.cube(unlit["minimal"]) == colours.UNLIT_CUBE
    for frame in ("peg", "minimal", "default"):
        assert colours.has_floor(lit[frame], colours.LIT_FLOOR), frame
    cubes = [int(colours.cube(lit[pack])) for pack in ("minimal", "default")]
    assert cubes == pytest.approx([colours.LIT_CUBE] * 2, abs=1)
    table = [np.median(frames["minimal"][64:], axis=(0, 1)).tolist() for frames in (unlit, lit)]
    np.testing.assert_allclose(table, [[192, 115, 72]] * 2, atol=2)


def test_frames_that_match_pass_quietly_at_another_size_and_the_result_says_how_they_were_drawn(
    look, tmp_path
):
    assert "warning" not in look("flat").wait()
    meta = read_json(tmp_path / "result.json")["_meta"]
    assert (meta["render"], meta["frames_checked"], meta["warnings"]) == ("software", ["StackCube-v1"], [])
    assert meta["cameras"] == {"base_camera": [64, 48]}
    assert colours.has_floor(seen(tmp_path), colours.LIT_FLOOR)


def test_a_dataset_from_maniskills_own_replay_matches(look, tmp_path):
    """Its first state is not that of its first frame."""
    look("replayed").wait()
    assert read_json(tmp_path / "result.json")["_meta"]["frames_checked"] == ["StackCube-v1"]


def test_an_unlit_dataset_stops_the_run_with_both_pictures_and_the_fix(look, tmp_path):
    import imageio.v3

    line = look("unlit").error()
    picture = tmp_path / "frames_StackCube-v1_base_camera.png"
    assert str(picture) in line and "software-unlit" in line and "check_frames=false" in line
    assert diagnose(line + "\n").cause.name == "frames-differ"
    left, right = np.hsplit(imageio.v3.imread(picture)[:128], 2)
    assert colours.has_floor(left, colours.UNLIT_FLOOR) and colours.has_floor(right, colours.LIT_FLOOR)
    assert not (tmp_path / "result.json").exists()


def test_a_policy_that_was_trained_on_unlit_frames_can_have_them(lab, pictures, lavapipe, tmp_path):
    env = {"HPCJOBS_RENDER": "software-unlit", "SPY": str(tmp_path / "spy"), **lavapipe}
    env["PYTHONPATH"] = str(CHECKOUT / "tests/robot")
    params = {"dataset": str(pictures / "unlit"), "checkpoint": "hpcjobs.yaml", "tasks": "StackCube"}
    params |= {"policy": "policies:Sighted", "max_groups": 2, "max_episode_steps": 1, "workers": 1}
    job = {"params": params, "env": env, "resources": {"mem": "3G"}}
    lab.configure("jobs: " + json.dumps({"eval-rollout": job}))
    lab("submit", "eval-rollout")
    meta = read_json(lab.out("eval-rollout") / "online_rollout.json")["_meta"]
    assert (meta["render"], meta["frames_checked"]) == ("software-unlit", ["StackCube-v1"])
    assert colours.has_floor(seen(tmp_path), colours.UNLIT_FLOOR)


def test_a_change_of_looks_can_be_tested_on_purpose(look, tmp_path):
    look("unlit", "--no-check-frames").wait()
    assert read_json(tmp_path / "result.json")["_meta"]["frames_checked"] == []
    assert colours.has_floor(seen(tmp_path), colours.LIT_FLOOR)


def test_what_counts_as_a_clear_difference(pictures):
    from PIL import Image

    from hpcjobs.robot.data.dataset import read_dataset, read_frames
    from hpcjobs.robot.evaluation.frames import clearly_differ

    def through_jpeg(frame):
        Image.fromarray(frame).save(stream := io.BytesIO(), "JPEG", quality=75)
        return np.array(Image.open(stream))

    def with_a_blue_cube(frame):
        is_red = (frame[..., :1] > 150) & (frame[..., 1:2] < 40)
        return np.where(is_red, frame[..., ::-1], frame)

    cameras = ["base_camera", "hand_camera"]
    lit, flat, unlit = (
        read_frames(read_dataset(pictures / name)[0].demos[0], cameras)[1]
        for name in ("lit", "flat", "unlit")
    )
    for camera in cameras:
        frame = lit[camera]
        np.testing.assert_array_equal(frame, flat[camera])
        noisy = (frame + np.random.default_rng(0).normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)
        harmless = [noisy, through_jpeg(frame), np.hstack([frame[:, :1], frame[:, :-1]])]
        harmful = [
            unlit[camera],
            with_a_blue_cube(frame),
            (frame * 0.85).astype(np.uint8),
            np.roll(frame, 4, 1),
        ]
        assert [clearly_differ(frame, other) for other in harmless + harmful] == [False] * 3 + [True] * 4
