import json
import re
import signal

import pytest
from robot.launcher import Program, read_json

torch = pytest.importorskip("torch")


@pytest.fixture
def train(dataset, tmp_path):
    """Starts the training that made the fixture `checkpoint`."""
    defaults = {"dataset": dataset, "out": tmp_path, "steps": 400, "batch_size": 32, "device": "cpu"}
    return lambda **values: Program("robot.meddling", "train", **{**defaults, **values})


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def interrupt(train, out, number, **values):
    program = train(**values, env={"SIGNAL_AFTER": "resume.pt", "SIGNAL": int(number)})
    program.wait(-number if number == signal.SIGKILL else 75)
    assert not (out / "train.json").exists()


def test_best_is_the_lowest_point_of_the_curve(checkpoint):
    folder = checkpoint.parent
    curve = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    lowest = min(curve, key=lambda point: point["val_loss"])
    best, final = (torch.load(folder / name, weights_only=True) for name in ("best.pt", "final.pt"))
    assert (best["version"], best["step"], final["step"]) == (1, lowest["step"], 400)
    assert read_json(folder / "train.json")["val_loss"] == lowest["val_loss"] < curve[0]["val_loss"] / 2
    assert set(files(folder)) == {"best.pt", "final.pt", "metrics.jsonl", "train.json"}


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_training_ends_like_an_unbroken_one(train, checkpoint, tmp_path, number):
    interrupt(train, tmp_path, number)
    assert re.search(r"resuming at step [1-9]", train().wait())
    assert files(tmp_path) == files(checkpoint.parent)


def test_the_state_of_other_settings_is_not_resumed(train, checkpoint, tmp_path):
    interrupt(train, tmp_path, signal.SIGUSR1, lr=0.01)
    assert "starting again" in train().wait()
    assert files(tmp_path) == files(checkpoint.parent)


def test_a_damaged_state_is_not_resumed(train, tmp_path):
    (tmp_path / "resume.pt").write_bytes(b"PK\x03\x04 torn")
    assert "starting again" in train(steps=1).wait()


def test_the_seed_changes_the_weights_and_not_the_split(train, tmp_path):
    for seed in (0, 1):
        train(seed=seed, steps=0, h=4, tasks="PushCube", out=tmp_path / str(seed)).wait()
    first, second = (torch.load(tmp_path / seed / "best.pt", weights_only=True) for seed in "01")
    assert not first["weights"]["layers.0.weight"].equal(second["weights"]["layers.0.weight"])
    assert first["starts"] == second["starts"]
    assert (first["layout"]["h"], list(first["starts"])) == (4, ["PushCube-v1"])


def test_progress_goes_to_the_named_file_if_it_can(train, tmp_path):
    train(steps=20, env={"HPCJOBS_PROGRESS": tmp_path / "progress"}).wait()
    assert (tmp_path / "progress").read_text() == "20/20 steps\n"
    train(steps=20, env={"HPCJOBS_PROGRESS": tmp_path / "absent/progress"}).wait()


def test_divergence_is_a_failure(train, tmp_path):
    assert "Lower --lr" in train(lr=1e12).error(status=1)
    assert not (tmp_path / "train.json").exists()


def test_cuda_is_never_given_up_quietly(train, no_cuda):
    assert "sees 0 CUDA devices" in train(device="cuda", env=no_cuda).error()
    assert "device: cpu (auto)" in train(device="auto", steps=0, env=no_cuda).wait()
