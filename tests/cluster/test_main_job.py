"""The main job through Slurm, inside Apptainer, on a slice."""

import json

import colours
import pytest


@pytest.mark.robot
def test_demos_train_eval_rollout_and_collect(lab, image):
    imageio = pytest.importorskip("imageio.v3")
    container = {
        "image": str(image.sif),
        "python": str(image.python),
        "render": "software",
        "render_libs": str(image.render_libs),
        "binds": [str(path) for path in image.binds],
    }
    # The test cluster's slices have no GPU behind them.
    on_a_slice = {"resources": {"gpu": "1g.10gb", "cpus": 1}, "params": {"device": "cpu"}}
    jobs = dict.fromkeys(("train", "eval-rollout"), on_a_slice)
    modules = ["StdEnv/2023", "apptainer/1.4.5"]
    lab.configure(
        json.dumps({"account": "def-lab_gpu", "modules": modules, "container": container, "jobs": jobs})
    )
    small = [
        "demos.tasks=PushCube-v1",
        "episodes=30",
        "steps=1000",
        "max_groups=20",
        "video=1",
        "demos.workers=2",
    ]
    lab("submit", "eval-rollout", "--seeds", "0-2", *small, "--wait", timeout=1200)

    (group,) = lab.groups("eval-rollout")
    assert (group["n"], list(group["tasks"])) == (3, ["PushCube-v1"])
    assert group["mean"] >= 0.7
    made = json.loads((lab.attempt("eval-rollout") / "provenance.json").read_text())
    assert made["image"] == str(image.sif)
    assert made["gpu_ids"]
    frame = imageio.imread(next((lab.out("eval-rollout") / "videos").iterdir()), index=0)
    assert colours.has_floor(frame, colours.LIT_FLOOR)


@pytest.mark.robot
def test_the_vision_example_learns_to_push(lab, image):
    lab.copy_example("vision_policy")
    lab.env |= {
        "HPCJOBS_IMAGE": str(image.sandbox),
        "HPCJOBS_CONTAINER_PYTHON": str(image.python),
        "HPCJOBS_RENDER_LIBS": str(image.render_libs),
        "APPTAINER_BIND": ",".join(map(str, image.binds)),
    }
    words = ["train.device=cpu", "device=cpu", "max_groups=40", "video=0", "steps=2000", "batch_size=32"]
    lab("submit", "eval-rollout", *words, "--wait", timeout=800)
    result = json.loads((lab.out("eval-rollout") / "online_rollout.json").read_text())
    assert (result["_meta"]["obs_mode"], result["_meta"]["render"]) == ("rgb", "software")
    assert result["_held_out"]["pass1"] >= 0.8
    assert json.loads((lab.attempt("train") / "provenance.json").read_text())["gpu_ids"]
