"""No number outlives what it was built on, and no result is destroyed."""

import json
import os
import shutil
import time

import pytest

READS = """
    jobs:
      a:
        command: cat in.txt >> {{ out }}/seen; test -e fail || cp in.txt {{ out }}/r.json
        inputs: [in.txt]
        result: r.json
"""


def test_an_overwritten_input_makes_a_run_stale_but_a_touched_one_does_not(lab):
    lab.configure(READS)
    lab.write("in.txt", "1")
    lab("submit", "a")
    lab.write("in.txt", "1")
    assert lab.one("a")["state"] == "done"
    lab.write("in.txt", "2")
    assert (lab.one("a")["state"], lab.one("a")["cause"]) == ("stale", "input-changed")
    assert lab.groups()[0]["missing"] == [0]
    lab("submit", "a")
    assert lab.groups()[0]["seeds"] == {"0": 2}
    assert (lab.out("a") / "seen").read_text() == "2"


def test_retry_resumes_unless_an_input_has_changed(lab):
    lab.configure(READS)
    lab.write("in.txt", "1")
    lab.write("fail", "")
    lab("submit", "a", status=1)
    lab("retry", status=1)
    assert (lab.out("a") / "seen").read_text() == "11"
    lab.write("in.txt", "2")
    lab("retry", status=1)
    assert (lab.out("a") / "seen").read_text() == "2"


def test_force_archives_the_folder_and_makes_what_was_built_on_it_stale(lab):
    lab.pipeline()
    lab("submit", "score", "--seeds", "0-1")
    (lab.out("fit") / "note").write_text("mine")
    lab.flag("differ")
    lab("submit", "fit", "--force")
    assert sorted(os.listdir(lab.out("fit"))) == ["best.pt", "noise"]
    assert [path.read_text() for path in lab.out("fit").parent.glob("archive/seed_0/*/note")] == ["mine"]
    assert list(lab.states("score").values()) == ["stale", "done"]
    assert "upstream-redone" in lab("collect").stdout
    lab("submit", "score", "--seeds", "0-1")
    assert [lab.starts("fit", 0), lab.starts("score", 0), lab.starts("score", 1)] == [2, 2, 1]
    assert (lab.attempt("score") / "result.json").exists()


def test_an_attempt_records_its_commit_its_changes_and_its_script(lab):
    lab.pipeline()
    lab.write("model.py", "old")
    lab.commit()
    lab.write("model.py", "new")
    lab("submit", "score")
    made = json.loads((lab.attempt("fit") / "provenance.json").read_text())
    assert (made["commit"], made["params"]) == (lab.git("rev-parse", "HEAD"), {"lr": "0.5"})
    assert made["changes"]
    assert (lab.folder / f"outputs/hpc/records/fit/scripts/{made['script']}.sbatch").read_text() == lab(
        "render", "fit"
    ).stdout


def test_runs_of_an_earlier_definition_stay_as_their_own_group(lab):
    lab.pipeline()
    lab.flag("fail_score_1")
    lab("submit", "score", "--seeds", "0-1", status=1)
    lab.pipeline("    version: 2")
    assert "cannot be retried" in lab.refuses("retry")
    lab("submit", "score")
    assert [group["expected"] for group in lab.groups()] == [2, 1]
    assert [line.split()[0] for line in lab("collect").stdout.splitlines()[1:4]] == ["version", "none", "2"]


def test_a_result_elsewhere_must_be_written_by_this_run(lab):
    lab.configure("""
        jobs:
          a:
            command: test -e skip || echo {{ n }} > ck/{{ seed }}.json
            params: {n: 1}
            result: ./ck/{{ seed }}.json
    """)
    lab.write("ck/0.json", "99")
    skip = lab.write("skip", "")
    assert "did not write" in lab("submit", "a", status=1).stderr
    skip.unlink()
    lab("retry")
    assert (lab.out("a") / "0.json").read_text() == "1\n"
    assert [path.read_text() for path in lab.out("a").parent.glob("archive/**/0.json")] == ["99"]
    assert "Its parameters differ" in lab.refuses("submit", "a", "n=2")
    lab("submit", "a", "n=2", "--force")
    assert [group["mean"] for group in lab.groups()] == [1, 2]


def test_a_cut_off_result_fails_the_run(lab):
    lab.configure("""jobs: {a: {command: 'echo [1, > {{ out }}/r.json', result: r.json}}""")
    lab("submit", "a", status=1)
    assert lab.one("a")["cause"] == "bad-result"


def test_after_a_purge_scores_survive_and_outputs_are_not_reused(lab):
    lab.pipeline("root: scratch\nrecords: kept")
    lab("submit", "score")
    shutil.rmtree(lab.folder / "scratch")
    assert [(run["state"], run["cause"]) for run in lab.runs()] == [("done", "outputs-gone")] * 2
    assert lab.groups()[0]["seeds"] == {"0": 0.5}
    lab("submit", "score")
    assert lab.starts("fit", 0) == 2


def test_status_warns_before_a_purge(lab):
    lab.pipeline("root: scratch/runs\nsite: site.yaml")
    lab.write("site.yaml", "purge_days: 60")
    lab("submit", "fit", "--site", "local")
    assert "purges" not in lab("status").stderr
    os.utime(lab.out("fit") / "best.pt", (time.time() - 50 * 86400,) * 2)
    assert "50 days old, and site.yaml purges scratch after 60" in lab("status").stderr


def test_clean_asks_keeps_results_and_spares_what_a_live_run_needs(lab):
    lab.pipeline()
    lab("submit", "score")
    hold = lab.flag("hold_score_1")
    submit = lab.spawn("submit", "score", "--seeds", "1")
    lab.until(lambda: lab.starts("score", 1))
    (lab.out("score") / "data").symlink_to(lab.folder / "starts")
    unasked = lab("clean", status=2)
    assert "4 B  fit seed 0" in unasked.stdout
    assert (lab.out("fit") / "best.pt").exists()

    assert "Kept for live runs: fit seed 1; score seed 1" in lab("clean", "--yes").stderr
    hold.unlink()
    assert submit.wait() == 0
    assert not (lab.out("fit") / "best.pt").exists()
    assert sorted(path.name for path in lab.out("score").glob("[!.]*")) == ["data", "result.json"]
    assert lab.groups()[0]["seeds"] == {"0": 0.5, "1": 0.51}
    lab("submit", "score", "--seeds", "0-1")
    assert lab.starts("fit", 0) == 1


def test_a_cleaned_run_is_made_again_only_for_a_job_that_needs_it(lab):
    lab.configure("""
        jobs:
          a: {command: "echo 1 | tee {{ out }}/model > {{ out }}/r.json", result: r.json}
          b: {command: "cp {{ a.out }}/model {{ out }}"}
    """)
    lab("submit", "a")
    lab("clean", "--yes")
    assert "Already done" in lab("submit", "a").stderr
    lab("submit", "b")
    assert (lab.out("b") / "model").read_text() == "1\n"


def test_a_run_with_no_declared_output_notices_that_its_folder_is_gone(lab):
    lab.configure("jobs: {a: {command: 'touch {{ out }}/x'}}")
    lab("submit", "a")
    shutil.rmtree(lab.out("a"))
    assert lab.one("a")["cause"] == "outputs-gone"


def test_an_interrupted_force_does_not_bring_the_old_numbers_back(lab):
    lab.pipeline()
    lab("submit", "fit", "--seeds", "0-1")
    hold = lab.flag("hold_fit_0")
    submit = lab.spawn("submit", "fit", "--seeds", "0-1", "--force", "--cpus", "9999")
    lab.until(lambda: lab.starts("fit", 0) == 2)
    submit.terminate()
    submit.wait()
    assert list(lab.states().values()) == ["cancelled", "cancelled"]
    hold.unlink()
    lab("retry")
    assert lab.starts("fit", 1) == 2


def test_force_names_what_goes_stale_and_spares_a_run_that_is_being_read(lab):
    lab.pipeline()
    lab("submit", "score")
    hold = lab.flag("hold_score_1")
    submit = lab.spawn("submit", "score", "--seeds", "1")
    lab.until(lambda: lab.starts("score", 1))
    assert "score seed 1 is reading it" in lab.refuses("submit", "fit", "--seeds", "1", "--force")
    hold.unlink()
    assert submit.wait() == 0
    assert (
        "become stale unless it makes the same again: score seed 0" in lab("submit", "fit", "--force").stderr
    )


def test_force_keeps_a_copy_of_outputs_elsewhere(lab):
    lab.configure("jobs: {a: {command: 'echo $HPCJOBS_ATTEMPT > m{{ seed }}', outputs: ['./m{{ seed }}']}}")
    lab("submit", "a")
    lab("submit", "a", "--force")
    assert [path.read_text() for path in lab.out("a").parent.glob("archive/**/m0")] == ["1\n"]


def test_inputs_are_followed_through_links_variables_and_later_declarations(lab):
    job = "jobs: {a: {command: 'true', inputs: [%s]}}"
    for name in ("one/real/x", "two/x", "late"):
        lab.write(name, name)
    (lab.folder / "one/link").symlink_to(lab.write("far/y", "1").parent)
    (lab.folder / "one/loop").symlink_to(".")
    lab.configure(job % "$DATA")
    lab.env["DATA"] = "one"
    lab("submit", "a")
    assert "Would start: a" in lab("submit", "a", "--dry-run", env={"DATA": "two"}).stdout
    lab.write("far/y", "2")
    assert lab.one("a")["state"] == "stale"
    lab("submit", "a")
    lab.configure(job % "$DATA, late")
    assert "Already done" in lab("submit", "a").stderr
    lab.write("late", "changed")
    assert lab.one("a")["state"] == "stale"


def test_a_change_around_the_command_is_told_and_another_result_file_is_another_number(lab):
    job = "jobs: {a: {command: 'cd {{ out }}; echo 1 > x; echo 2 > y', result: %s, env: {N: %d}}}"
    lab.configure(job % ("x", 1))
    lab("submit", "a")
    lab.configure(job % ("x", 2))
    assert "env.N (1 -> 2)" in lab.refuses("submit", "a")
    lab.configure(job % ("y", 2))
    lab("submit", "a", "--seeds", "1")
    assert lab.one("a", 0)["cause"] == "result-changed"


def test_a_snapshot_freezes_settings_links_secrets_and_lets_outputs_out(lab):
    lab.configure("""
        secrets_file: keys.sh
        jobs:
          a:
            command: echo 1 > r{{ seed }}.json; echo mine > stray; test ! -L conf/a.yaml -a ! -L conf
            result: ./r{{ seed }}.json
            snapshot: true
    """)
    lab.write("keys.sh", "KEY=hunter2").chmod(0o600)
    lab.write("conf/a.yaml", "lr: 1")
    lab("submit", "a")
    (snapshot,) = lab.folder.glob("outputs/hpc/snapshots/[!.]*")
    assert (snapshot / "keys.sh").is_symlink()
    lab("clean", "--yes")
    assert not snapshot.exists()
    assert os.listdir(lab.out("a").parent / "work/seed_0") == ["stray"]
    assert (lab.folder / "r0.json").read_text() == "1\n"


def test_a_failed_run_that_was_cleaned_starts_afresh_and_serves_what_needs_it(lab):
    lab.configure("""
        jobs:
          a: {command: "touch {{ out }}/model; test ! -e fail"}
          b: {command: "cp {{ a.out }}/model {{ out }}"}
    """)
    fail = lab.write("fail", "")
    lab("submit", "b", status=1)
    lab("clean", "--yes")
    fail.unlink()
    lab("retry")


def test_a_purge_that_leaves_the_folders_of_the_records_holds_nothing_up(lab):
    lab.pipeline()
    lab("submit", "score")
    lab.run(["find", "outputs", "-type", "f", "-delete"])
    lab("submit", "score", timeout=60)
    assert lab.groups()[0]["seeds"] == {"0": 0.5}


@pytest.mark.parametrize("removed", ["fit", "fit/*/seed_0"])
@pytest.mark.parametrize(("job", "state"), [("fit", "stale"), ("score", "done")])
def test_an_upstream_run_that_was_removed_and_made_again_is_another(lab, removed, job, state):
    lab.pipeline()
    lab.flag("differ")
    lab("submit", "score")
    for folder in list(lab.folder.glob(f"outputs/hpc/r*s/{removed}")):
        shutil.rmtree(folder)
    lab("submit", job)
    assert (lab.one("score")["state"], lab.starts("score", 0)) == (state, 1 + (job == "score"))


def test_the_index_does_not_speak_for_a_run_whose_record_was_removed(lab):
    lab.pipeline()
    lab("submit", "score")
    shutil.rmtree(lab.attempt("score").parent)
    assert lab.one("score")["state"] == "failed"
    lab("submit", "score")
    assert lab.groups()[0]["seeds"] == {"0": 0.5}


def test_two_jobs_may_not_share_a_result_elsewhere(lab):
    lab.configure("""
        jobs:
          a: {command: "echo 1 > r{{ seed }}.json", result: "./r{{ seed }}.json"}
          b: {command: "echo 2 > r{{ seed }}.json", result: "./r{{ seed }}.json"}
    """)
    lab("submit", "a")
    assert "as a seed 0 does. Give each job a path of its own" in lab.refuses("submit", "b")
    lab("submit", "b", "--force")
    assert [lab.groups(job)[0]["mean"] for job in "ab"] == [1, 2]
