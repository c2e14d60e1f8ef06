"""What users stored with the release opens whole, and an upgrade redoes no run whose result was right."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from release.stored import DATA, HOST, assert_keeps, load, unpack

from hpcjobs import training
from hpcjobs.config.project import load_config
from hpcjobs.plan.resolving import resolve

ANSWERS = load("answers")


@pytest.fixture
def plain(lab):
    unpack("plain", lab.folder)
    return lab


def starts(lab):
    """How often each command has started, by JOB_SEED."""
    return Counter({path.name: len(path.read_text().split()) for path in lab.folder.glob("starts/*")})


def without_prose(entry):
    """Messages may be reworded."""
    entry.pop("detail", None)
    if "why_missing" in entry:
        entry["why_missing"] = dict.fromkeys(entry["why_missing"])
    return entry


def test_status_collect_and_compare_answer_as_the_release_did(plain):
    # The second round reads whatever the first one wrote.
    for question in [*ANSWERS] * 2:
        printed = plain(*question.split()).stdout.replace(str(plain.folder), "PROJECT")
        texts = printed, json.dumps(ANSWERS[question])
        now, then = (json.loads(text, object_hook=without_prose) for text in texts)
        for comparison in then.get("comparisons", ()):
            if comparison["group"]["missing"]:  # The release gave a verdict on the seeds that had not failed.
                assert comparison.pop("p_adjusted") < 0.05
                comparison["verdict"] = "not enough evidence"
        if "runs" in then:
            now, then = ({run["dir"]: run for run in answer["runs"]} for answer in (now, then))
            assert now.keys() == then.keys()
        assert_keeps(now, then, question)


def test_a_copy_with_new_file_times_has_the_same_states(lab):
    unpack("plain", lab.folder, keep_times=False)
    now = {run["dir"].replace(str(lab.folder), "PROJECT"): run["state"] for run in lab.runs()}
    assert now == {run["dir"]: run["state"] for run in ANSWERS["status --json"]["runs"]}


def test_runs_that_the_release_left_live_on_another_host_are_live(lab):
    unpack("plain", lab.folder, host=HOST)
    assert lab.states("killed") == {("killed", 0): "running", ("killed", 1): "pending"}
    assert lab.states("interrupted") == {("interrupted", 0): "pending"}


def test_finished_runs_are_not_redone(plain):
    before, runs = starts(plain), plain.runs()
    for request in ("score", "score lr=0.25", "gather", "gated"):
        plain("submit", *request.split(), "--seeds", "0-1")
    for job in ("reads", "redone", "elsewhere", "snapshot", "restarted", "learn", "own.sbatch"):
        plain("submit", job)
    assert starts(plain) == before
    assert [run for run in plain.runs() if run["state"] == "done"] == [
        r for r in runs if r["state"] == "done"
    ]
    plain("collect", "score", "--seeds", "0-1", "--strict")


def test_retry_finishes_what_was_unfinished_and_nothing_else(plain):
    before = starts(plain)
    plain("retry")
    failed = ["fit_2", "score_2", "killed_0", "killed_1", "interrupted_0"]
    cancelled, stale = ["stopped_0", "stopped_1"], ["reads_1", "on-redone_0"]
    assert starts(plain) - before == Counter(failed + cancelled + stale)
    assert [(run["job"], run["cause"]) for run in plain.runs() if run["state"] != "done"] == [
        ("gated", "gate-closed")
    ]
    # A stopped run resumes in its folder, and a stale one starts in an empty one.
    assert (plain.out("stopped") / "attempts").read_text() == "1\n2\n"
    assert (plain.out("reads", 1) / "attempts").read_text() == "2\n"
    assert plain.groups("score", "lr=0.5", "--strict")[0]["seeds"] == {"0": 0.5, "1": 0.51, "2": 0.52}


def test_a_changed_input_is_noticed(plain):
    plain.write("data/0.txt", "other\n")
    assert (plain.one("reads")["state"], plain.one("reads")["cause"]) == ("stale", "input-changed")


def test_force_archives_a_run_beside_the_releases_archive(plain):
    plain("submit", "redone", "--force")
    assert plain.one("redone")["attempts"] == 3
    assert (plain.out("redone") / "best.pt").read_text() == "3\n"
    archived = plain.out("redone").parent.glob("archive/**/best.pt")
    assert sorted(path.read_text() for path in archived) == ["1\n", "2\n"]


def test_logs_explain_report_and_clean_read_the_records(plain):
    for command in ("logs", "explain"):
        assert "No module named 'gymnasium'" in plain(command, "fit", "--seed", "2").stdout
    plain("report", "learn", "-o", "learn.html")
    assert "7.3" in (plain.folder / "learn.html").read_text()
    plain("clean", "learn", "--yes")
    assert not (plain.out("learn") / "checkpoints").exists()
    assert plain.groups("learn")[0]["mean"] == pytest.approx(7.3)


def test_a_script_of_the_release_runs_beside_todays_commands(plain):
    before, hold = starts(plain), plain.flag("hold_fit_0")
    with subprocess.Popen(["bash", "fit.sbatch"], cwd=plain.folder) as script:
        try:
            plain.until(lambda: starts(plain) != before)
            assert plain.one("fit", 0, "lr=0.75")["state"] == "running"
        finally:
            hold.unlink()
    assert script.returncode == 0
    plain("submit", "score", "--seeds", "0-1", "lr=0.75")
    assert plain.groups("score", "lr=0.75", "--strict")[0]["seeds"] == {"0": 0.75, "1": 0.751}
    assert starts(plain) - before == Counter(["fit_0", "fit_1", "score_0", "score_1"])


def test_a_script_of_the_release_reads_todays_records(plain):
    before = starts(plain)
    plain("submit", "fit", "--seeds", "0-1", "lr=0.75")
    for script in ("fit.sbatch", "score.sbatch"):
        plain.run(["bash", script])
    assert plain.groups("score", "lr=0.75")[0]["seeds"] == {"0": 0.75, "1": 0.751}
    assert starts(plain) - before == Counter(["fit_0", "fit_1", "score_0", "score_1"])


@pytest.mark.parametrize(("words", "name"), load("group_names").items(), ids=list(load("group_names")))
def test_a_request_names_the_same_runs(lab, words, name):
    shutil.copy(DATA.parent / "users_jobs.yaml", lab.folder / "hpcjobs.yaml")
    if words == "knobs algorithm=ppo staleness=0":  # That reaches nothing, so only a retry asks for it now.
        overrides = {"knobs.algorithm": "ppo", "knobs.staleness": "0"}
        assert resolve(load_config(lab.folder), "knobs", overrides).name == name
    else:
        assert name in lab("render", *words.split()).stdout


def test_the_manuals_trainer_resumes_from_its_checkpoint_to_the_same_end(plain):
    out = plain.out("learn")

    def curve():
        lines = (out / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    result, before = (out / "result.json").read_text(), curve()
    (out / "result.json").unlink()
    shutil.rmtree(out / "checkpoints/step_200")
    plain.run([sys.executable, "trainer.py", out, 0])
    assert (out / "result.json").read_text() == result
    # A trainer that started afresh would have logged the first 175 steps at new times.
    for line in before[175:]:
        del line["time"]
    assert_keeps(curve(), before)


def test_the_manuals_trainer_passes_its_preflight(plain):
    assert re.search(r"PASS +checkpoint round trip", plain("preflight", "learn").stdout)


@pytest.mark.parametrize("name", load("curricula"))
def test_a_saved_curriculum_goes_on_with_the_same_draws(name):
    saved = load("curricula")[name]
    curriculum = getattr(training, name)(["push", "stack"], seed=2)
    curriculum.load_state_dict(saved["state"])
    assert_keeps(curriculum.metrics(), saved["metrics"])
    lessons = [curriculum.sample() for _ in saved["next"]]
    assert [f"{lesson.task} {lesson.level}" for lesson in lessons] == saved["next"]
