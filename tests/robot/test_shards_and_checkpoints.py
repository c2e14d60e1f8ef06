"""The program's side of shards, and the choice among a training's checkpoints."""

import json
import os

import pytest
from robot.launcher import read_json

from hpcjobs.causes import stated_error
from hpcjobs.robot.evaluation.checkpoints import find_checkpoints

GAINS = {"ckpt_9.pt": 0, "ckpt_100.pt": 1.7, "ckpt_20.pt": 0.5, "final_ckpt.pt": -1}


def in_shards(start, folder, count, **values):
    for number in range(1, count + 1):
        start(
            out=folder / str(number) / "result.json", env={"HPCJOBS_SHARD": f"{number}/{count}"}, **values
        ).wait()
    return lambda numbers=range(1, count + 1): start(
        out=folder / "merged/result.json",
        env={"HPCJOBS_SHARD_OUTS": os.pathsep.join(f"../{number}" for number in numbers)},
        **values,
    )


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def pattern(tmp_path):
    (tmp_path / "run [1]").mkdir()
    for name, gain in GAINS.items():
        (tmp_path / "run [1]" / name).write_text(str(gain))
    return tmp_path / "run [1]/*ckpt*.pt"


def test_shards_of_a_policy_that_samples_merge_to_the_unsharded_result(walk, tmp_path):
    values = {"tasks": "simulators:a,simulators:b", "policy": "simulators:Sampling", "max_groups": 15, "k": 2}
    values |= {"group_batch_size": 3, "video": 1}
    walk(out=tmp_path / "whole/result.json", **values).wait()
    merge = in_shards(walk, tmp_path, 4, **values)
    assert list(read_json(tmp_path / "1/result.json")) == ["_shard"]
    for numbers in ([1, 2, 3], [1, 2, 3, 3]):
        assert "not each of the 30 once" in merge(numbers).error(status=1)
    assert "is not a whole shard" in merge([1, 2, 3, 5]).error(status=1)
    assert not (tmp_path / "merged/result.json").exists()
    merge().wait()
    assert read_json(tmp_path / "merged/result.json") == read_json(tmp_path / "whole/result.json")
    assert files_in(tmp_path / "merged") == files_in(tmp_path / "whole")

    walk(out=tmp_path / "4/result.json", env={"HPCJOBS_SHARD": "4/4"}, **values, execute=2).wait()
    assert "and shard 4 has 2" in merge().error(status=1)


def test_shards_in_maniskill_merge_to_the_unsharded_result(evaluate, tmp_path):
    evaluate(max_groups=7).wait()
    in_shards(evaluate, tmp_path, 2, max_groups=7)().wait()
    assert read_json(tmp_path / "merged/result.json") == read_json(tmp_path / "result.json")


def test_the_best_checkpoint_is_chosen_on_validation_starts_and_reported_on_held_out_ones(
    walk, pattern, tmp_path
):
    values = {"checkpoint": pattern, "validation_starts": 40, "video": 1, "group_batch_size": 8}
    walk(out=tmp_path / "whole/result.json", **values).wait()
    result = read_json(tmp_path / "whole/result.json")
    curve = result["_checkpoints"]
    assert [point["step"] for point in curve] == [9, 20, 100, None]
    assert result["_meta"]["checkpoint_step"] == max(curve, key=lambda point: point["pass1"])["step"] == 100

    walk(checkpoint=pattern.with_name("ckpt_100.pt"), out=tmp_path / "held").wait()
    walk(checkpoint=pattern.with_name("ckpt_20.pt"), split="validation", max_groups=40).wait()
    assert result["_held_out"] == read_json(tmp_path / "held")["_held_out"]
    assert curve[1].items() >= read_json(tmp_path / "result.json")["_validation"].items()
    lines = map(json.loads, (tmp_path / "whole/metrics.jsonl").read_text().splitlines())
    assert [line["validation_success"] for line in lines] == [point["pass1"] for point in curve[:3]]
    assert (tmp_path / "whole/checkpoints.png").read_bytes().startswith(b"\x89PNG")

    in_shards(walk, tmp_path, 3, **values)().wait()
    assert read_json(tmp_path / "merged/result.json") == result
    assert files_in(tmp_path / "merged") == files_in(tmp_path / "whole")


def test_a_checkpoint_that_cannot_be_loaded_is_named(walk, pattern):
    pattern.with_name("ckpt_50.pt").write_text("cut")
    output = walk(checkpoint=pattern, validation_starts=1).wait(1)
    assert "ckpt_50.pt: ValueError: could not convert" in stated_error(output)


def test_a_pattern_that_matches_nothing_says_what_is_there(walk, pattern):
    assert "holds ckpt_100.pt, ckpt_20.pt" in walk(checkpoint=pattern.with_name("step_*.pt")).error()


@pytest.mark.parametrize(
    ("glob", "name", "step"),
    [
        ("*.pt", "ckpt_26.pt", 26),
        ("*.pt", "best_eval_success_once.pt", None),
        ("*/pretrained_v2", "020000/pretrained_v2", 20000),
        ("*.ckpt", "epoch=3-step=1200-loss=0.25.ckpt", 1200),
        ("*.ckpt", "epoch=0050-test_mean_score=0.969.ckpt", 50),
        ("*.zip", "rl_model_5000_steps.zip", 5000),
        ("step_2*00.pt", "step_25000.pt", 25000),
        ("*.pt", "model_50k.pt", 50000),
    ],
)
def test_the_step_is_read_from_the_name(tmp_path, glob, name, step):
    file, link = tmp_path / name, tmp_path / glob.replace("*", "a_link")
    for path in (file, link):
        path.parent.mkdir(exist_ok=True)
    file.touch()
    link.symlink_to(file)
    assert [(found.path, found.step) for found in find_checkpoints(f"{tmp_path}/{glob}")] == [
        (f"{tmp_path}/{name}", step)
    ]
