"""Gates, on a machine with no Slurm."""

import json

import pytest
from lab import GATED, STEP

from hpcjobs import InputError, Project


def gated(lab, scores, text=GATED):
    lab.configure(text)
    lab.write("step.sh", STEP)
    lab.write("old.pt", "old")
    for seed, score in enumerate(scores):
        lab.write(f"scores/{seed}", f'{{"_in_dist": {{"pass1": {score}}}}}')


def test_a_gate_picks_each_seeds_input_and_baseline_and_records_why(lab):
    gated(lab, [0.844, 0.8439])
    lab("submit", "rl", "--seeds", "0-1")
    assert [(lab.out("rl", seed) / "used").read_text() for seed in (0, 1)] == ["new 0.844\n", "old 0.61\n"]
    assert json.loads((lab.out("rl", 1) / "gate.json").read_text()) == {
        "job": "check",
        "metric": "_in_dist.pass1",
        "value": 0.8439,
        "threshold": 0.844,
        "passed": False,
        "why": "_in_dist.pass1 of check seed 1 is 0.8439, below 0.844",
        "chosen": {"checkpoint": "old.pt", "baseline": "0.61"},
        "format": 1,
    }
    assert "The gate fell back: _in_dist.pass1" in lab("explain", "rl", "--seeds", "1").stdout


def test_it_falls_back_when_the_training_fails_and_resumes_without_it(lab):
    gated(lab, [0.9])
    flags = [lab.flag("fail_warm_0"), lab.flag("fail_rl_0")]
    lab("submit", "rl", status=1)
    flags[1].unlink()
    lab("retry", "rl")
    assert list(lab.states().values()) == ["failed", "skipped", "done"]
    assert ((lab.out("rl") / "used").read_text(), lab.starts("warm", 0)) == ("old 0.61\n", 1)
    flags[0].unlink()
    lab("retry")
    assert lab.one("rl")["state"] == "stale"
    lab("submit", "rl")
    assert (lab.out("rl") / "used").read_text() == "new 0.9\n"


def test_a_crashed_evaluation_or_a_missing_metric_is_never_a_low_score(lab):
    gated(lab, [0.9, "NaN", "null", '"high"', 60])
    lab.flag("fail_check_0")
    lab("submit", "rl", "--seeds", "0-4", status=1)
    assert [run["cause"] for run in lab.runs("rl")] == ["upstream-failed"] + ["bad-metric"] * 4
    assert not list(lab.folder.glob("starts/rl_*"))


@pytest.mark.parametrize(
    ("metric", "result"),
    [
        ("returns:mean", {"returns": [0.5, 1.0]}),
        ("returns:last", {"returns": [0.5, 0.75]}),
        ("success", {"success": "75%"}),
        ("success", [{"episode": n, "success": n > 0} for n in range(4)]),
    ],
)
def test_a_gate_reads_what_collect_reads(lab, metric, result):
    gated(lab, [], STOPS.replace("_in_dist.pass1", f'"{metric}"'))
    lab.write("scores/0", json.dumps(result))
    lab("submit", "big")
    assert (
        json.loads((lab.out("big") / "gate.json").read_text())["value"]
        == lab.groups("check")[0]["mean"]
        == 0.75
    )


def test_a_missing_fallback_is_found_before_anything_starts(lab):
    gated(lab, [0.9])
    (lab.folder / "old.pt").unlink()
    assert "old.pt does not exist" in lab.refuses("submit", "rl")


STOPS = """
    jobs:
      check: {command: "cp scores/{{ seed }} {{ out }}/r.json", result: r.json, metric: _in_dist.pass1}
      big:
        command: bash step.sh big {{ seed }}
        params: {level: 0.7}
        gate: {job: check, at_most: "{{ level }}", tolerance: 0.1}
      after: {command: "bash step.sh after {{ seed }}", needs: big}
"""


def test_a_closed_gate_is_an_answer_until_the_score_changes(lab):
    gated(lab, [0.8, 0.81], STOPS)
    lab("submit", "after", "--seeds", "0-1")
    assert [run["cause"] for run in lab.runs("--seeds", "1")] == [None, "gate-closed", "gate-closed"]
    assert [lab.starts("big", 0), lab.starts("big", 1)] == [1, 0]
    assert lab("retry").stderr == "Nothing to retry.\n"
    assert "for a new value, use submit" in lab("retry", "big", "level=0.9").stderr
    assert "Behind a closed gate: after seed 1" in lab("submit", "after", "--seeds", "0-1").stderr
    assert lab.one("big", 1)["attempts"] == 1

    lab.write("scores/1", '{"_in_dist": {"pass1": 0.1}}')
    lab("submit", "check", "--seeds", "1", "--force")
    assert list(lab.states("--seeds", "1").values()) == ["done", "stale", "stale"]
    lab("submit", "after", "--seeds", "1")
    assert lab.starts("after", 1) == 1
    lab("submit", "big", "--seeds", "0", "level=0.5,0.9")
    assert [run["state"] for run in lab.runs("big", "--seeds", "0")] == ["skipped", "done", "done"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("job: check", "job: chek", 'Did you mean "check"?'),
        ("job: check", "job: warm", "warm has no `result`"),
        ("at_least: 0.894", "at_least: high", '"high" is not a number'),
        ("at_least: 0.894", "", "needs one of `at_least` and `at_most`"),
        ("tolerance: 0.05", "tolerance: -1", "below 0"),
        ("baseline: 0.61", "base: 0.61", '"base" must be in both'),
        ("baseline: 0.61", 'baseline: "{{ gate.score }}"', "in `then` only"),
        ("checkpoint: old.pt", 'checkpoint: "{{ warm.out }}/last.pt"', "`else` uses warm"),
        ("if_failed: warm", "if_failed: train", "check does not need train"),
        ("{{ gate.baseline }}", "{{ gate.baselin }}", 'Did you mean "baseline"?'),
    ],
)
def test_a_bad_gate_is_refused_with_its_line(lab, old, new, message):
    assert old in GATED
    lab.configure(GATED.replace(old, new))
    with pytest.raises(InputError, match=r"hpcjobs\.yaml:\d+: ") as caught:
        Project(lab.folder)
    assert message in str(caught.value)
