"""`train --obs-mode rgb`. tests/cluster/test_main_job.py has what it reaches."""

import signal

from robot.launcher import Program, read_json


def test_an_interrupted_training_ends_like_an_unbroken_one(lavapipe, evaluate, tmp_path):
    dataset = tmp_path / "demos"
    Program("demos", out=dataset, tasks="PushCube", episodes=2, workers=1).wait()
    values = {"dataset": dataset, "tasks": "PushCube", "obs_mode": "rgb", "image_size": 16, "device": "cpu"}
    values |= {"steps": 60, "batch_size": 4, "checkpoint_every": 25}
    Program("train", out=tmp_path / "whole", env=lavapipe, **values).wait()
    stop = {"SIGNAL_AFTER": "step_25.pt", "SIGNAL": int(signal.SIGUSR1), **lavapipe}
    Program("robot.meddling", "train", out=tmp_path / "cut", env=stop, **values).wait(75)
    assert len(list((tmp_path / "cut/frames").iterdir())) == 2
    assert "resuming at step 25" in Program("train", out=tmp_path / "cut", env=lavapipe, **values).wait()
    for name in ("final.pt", "checkpoints/step_50.pt", "train.json"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not (tmp_path / "cut/frames").exists()

    pattern = tmp_path / "cut/checkpoints/step_*.pt"
    evaluate(checkpoint=pattern, dataset=None, max_groups=1, validation_starts=1, env=lavapipe).wait()
    result = read_json(tmp_path / "result.json")
    assert [point["step"] for point in result["_checkpoints"]] == [25, 50, 60]
    assert (result["_meta"]["obs_mode"], result["_meta"]["cameras"]) == ("rgb", {"base_camera": [16, 16]})
    refused = Program("rl", dataset=dataset, warm_start=tmp_path / "cut/best.pt", out=tmp_path / "rl").error()
    assert "RL trains our policy from state" in refused
