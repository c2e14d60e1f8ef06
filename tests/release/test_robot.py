"""The release's dataset, checkpoints and results, in today's robot jobs."""

import json
import shutil
from importlib.util import find_spec

import pytest
from release.stored import DATA, assert_keeps, robot_folder, robot_request, robot_status, unpack
from robot.launcher import Program, read_json

# "vision" is left out: its policy saw the release's software frames, so its score need not stand.
RIGHT = ("demos", "train", "state", "video")


@pytest.fixture
def folders(lab):
    """Unpacks the project, and gives each run's folder."""
    unpack("robot", lab.folder)
    return {name: robot_folder(lab.folder, name) for name in (*RIGHT, "rl")}


@pytest.fixture
def robot_extra():
    # Importing them here would take five seconds, and only the programs need them.
    if not (find_spec("torch") and find_spec("mani_skill")):
        pytest.skip("the robot extra is not installed")


def scores(path):
    """A result, without what depends on the machine or on where the files are."""
    result = read_json(path)
    for key in ("checkpoint", "dataset", "mani_skill", "fast_path"):
        del result["_meta"][key]
    for episode in result["_episodes"]:
        del episode["final_state"]
    return result


def test_runs_are_done_and_collected(lab, folders):
    assert {name: robot_status(lab, name)["state"] for name in folders} == dict.fromkeys(folders, "done")
    for name in ("state", "video", "rl"):
        groups = {group["group"]: group for group in lab.groups(robot_request(name)[0])}
        expected = {"metric": "_held_out.pass1", "seeds": {"0": 1.0}, "tasks": {"PushCube-v1": {"mean": 1.0}}}
        assert_keeps(groups[folders[name].parent.name], {**expected, "warnings": []})
    assert lab.groups("train")[0]["mean"] == read_json(folders["train"] / "train.json")["val_loss"]


@pytest.mark.robot
def test_finished_runs_are_not_redone(lab, folders, robot_extra):
    before = lab.runs()
    for name in RIGHT:
        lab("submit", *robot_request(name))
        assert lab.runs() == before


@pytest.mark.robot
@pytest.mark.parametrize(
    ("run", "checkpoint", "scored"), [("train", "best.pt", "state"), ("rl", "final.pt", "rl")]
)
def test_a_checkpoint_scores_as_it_did(lab, folders, robot_extra, run, checkpoint, scored):
    out = lab.folder / "result.json"
    files = {"dataset": folders["demos"], "checkpoint": folders[run] / checkpoint, "out": out}
    Program("eval_rollout", **files, max_groups=2, workers=1, device="cpu", sim_backend="physx_cpu").wait()
    assert_keeps(scores(out), scores(folders[scored] / "online_rollout.json"))


@pytest.mark.robot
def test_the_dataset_trains_a_policy(lab, folders, robot_extra):
    out = lab.folder / "again"
    Program("train", dataset=folders["demos"], out=out, h=4, steps=20, device="cpu").wait()
    now, then = (read_json(folder / "train.json") for folder in (out, folders["train"]))
    assert now.keys() >= then.keys()
    assert_keeps(now, {key: then[key] for key in ("tasks", "control_mode", "dataset_sha256")})
    assert {path.name for path in out.iterdir()} >= {path.name for path in folders["train"].iterdir()}


@pytest.mark.robot
def test_rl_goes_on_from_its_checkpoint(lab, folders, robot_extra):
    out = shutil.copytree(folders["rl"], lab.folder / "longer")
    files = {"dataset": folders["demos"], "warm_start": folders["train"] / "best.pt", "out": out}
    sizes = {"updates": 3, "groups": 2, "k": 2, "epochs": 1, "max_groups": 2, "validation_starts": 2}
    Program("rl", **files, **sizes, workers=1, device="cpu").wait()
    now, then = ((folder / "metrics.jsonl").read_text().splitlines() for folder in (out, folders["rl"]))
    assert now[: len(then)] == then
    assert json.loads(now[len(then)]).keys() >= json.loads(then[-1]).keys()
    assert_keeps(read_json(out / "rl.json")["_training"], {"updates": 3, "groups": 6, "episodes": 12})


@pytest.mark.robot
def test_a_policy_written_for_the_release_scores(lab, folders, robot_extra):
    shutil.copy(DATA / "pusher.txt", lab.folder / "pusher.py")
    out = lab.folder / "result.json"
    files = {"dataset": folders["demos"], "checkpoint": "pusher.py", "out": out}
    Program("eval_rollout", **files, policy="pusher:Pusher", max_groups=2, workers=1, cwd=lab.folder).wait()
    assert read_json(out)["_held_out"]["pass1"] == 1
