"""After an edit, no old score passes as current, and nothing costly is redone or lost unasked."""

import csv
import io
import json
import os
import pty
import subprocess

import pytest
from lab import HPCJOBS

import hpcjobs
from hpcjobs.results.report.plots import Plot

JOBS = """
site: local
jobs:
  fit:
    command: python3 fit.py {{ out }} {{ lr }}
    params: {lr: 1}
    outputs: [model]
  score:
    command: python3 score.py {{ fit.out }} {{ out }}
    result: r.json
"""
FIT = """
import os, sys, time
GAIN = {}
open("starts", "a").write("fit\\n")
while os.path.exists("flags/hold_fit"): time.sleep(0.05)
if os.path.exists("flags/fail_early"): sys.exit(1)
open(sys.argv[1] + "/model", "a").write(str(GAIN * int(sys.argv[2])))
sys.exit(os.path.exists("flags/fail_late"))
"""
SCORE = """
import sys
open("starts", "a").write("score\\n")
open(sys.argv[2] + "/r.json", "w").write(str(int(open(sys.argv[1] + "/model").read()) + {}))
"""


@pytest.fixture
def lab(lab):
    lab.configure(JOBS)
    lab.write("fit.py", FIT.format(1))
    lab.write("score.py", SCORE.format(0))
    return lab


def starts(lab):
    words = (lab.folder / "starts").read_text().split()
    return words.count("fit"), words.count("score")


def rows(lab, *words):
    return [(group["seeds"], group["outdated"]) for group in lab.groups("score", *words)]


def reconfigure(lab, *pairs):
    text = JOBS
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    lab.configure(text)


def test_a_fixed_scorer_stops_submit_and_marks_the_score_in_every_format(lab):
    lab("submit", "score", "--seeds", "0-1")
    lab.write("score.py", SCORE.format(10))
    refusal = lab.refuses("submit", "score", "--seeds", "0-2")
    assert "score seeds 0-1 (" in refusal
    assert "of work): score.py" in refusal
    assert "fit" not in refusal
    assert len(lab.runs()) == 4
    assert [run["outdated"] for run in lab.runs()] == [[], [], ["score.py"], ["score.py"]]
    assert "outdated: score.py" in lab("status").stdout
    assert "outdated: score.py" in lab("collect", "--strict", status=1).stdout
    assert (
        next(csv.DictReader(io.StringIO(lab("collect", "--format", "csv").stdout)))["outdated"] == "score.py"
    )
    assert "| score.py | 2/2" in lab("collect", "--format", "md").stdout
    assert "\nscore.py & 2/2" in lab("collect", "--format", "latex").stdout
    assert "outdated: score.py" in lab("compare", "score", "--baseline", "0.5").stdout
    lab("report", "score")
    assert "outdated: score.py" in (lab.folder / "report.html").read_text()
    lab("submit", "score", "--seeds", "0-2", "--redo")
    assert (rows(lab, "--strict"), starts(lab)) == ([({"0": 11, "1": 11, "2": 11}, [])], (3, 5))


def test_the_python_api_does_the_same(lab):
    project = hpcjobs.Project(lab.folder)
    project.submit("score")
    lab.write("fit.py", FIT.format(2))
    with pytest.raises(hpcjobs.OutdatedError, match=r"fit\.py") as raised:
        project.submit("score")
    assert [job for job, _, _ in raised.value.runs] == ["fit"]
    assert list(project.collect("score")["outdated"]) == [["fit.py in fit"]]
    with pytest.raises(hpcjobs.Error, match="outdated"):
        project.collect("score", strict=True)
    assert [run.outdated for run in project.submit("score", recorded=True).runs] == [["fit.py in fit"]]
    assert [(run.job, run.outdated) for run in project.accept("score", note="fine")] == [("fit", [])]
    lab.write("fit.py", FIT.format(3))
    project.submit("score", redo=True)
    assert list(project.collect("score", strict=True)["mean"]) == [3]


def test_seeds_and_rows_that_were_made_differently_are_kept_apart(lab):
    lab("submit", "score", "--seeds", "0-1")
    lab.write("fit.py", FIT.format(9))
    lab("submit", "score", "--seeds", "2-3")
    assert rows(lab) == [({"0": 1, "1": 1}, ["fit.py in fit"]), ({"2": 9, "3": 9}, [])]
    assert [group["params"]["made_with"] for group in lab.groups()] == [
        "fit.py in fit v1",
        "fit.py in fit v2",
    ]
    assert rows(lab, "made_with=fit.py in fit v2", "--strict") == [({"2": 9, "3": 9}, [])]
    for form in ("table", "csv", "md", "latex"):
        assert "5.0" not in lab("collect", "--format", form).stdout
    lab("report", "score")
    assert "<b>5.000</b>" not in (lab.folder / "report.html").read_text()
    lab("accept", "fit")
    assert [len(seeds) for seeds, _ in rows(lab, "--strict")] == [4]


def test_rows_are_checked_against_each_other_where_today_says_nothing(lab):
    reconfigure(lab, ("{{ fit.out }} {{ out }}", "{{ fit.out }} {{ out }} $LEVEL"))
    lab("submit", "score", "--seeds", "0-1", env={"LEVEL": "easy"})
    lab("submit", "score", "--seeds", "0-1", "lr=2", env={"LEVEL": "hard"})
    assert "fit.lr=2: differs from fit.lr=1 in $LEVEL too" in lab("collect", "--strict", status=1).stdout
    assert "differs from fit.lr=1 in $LEVEL" in lab("collect", "--format", "latex").stdout
    assert "the groups differ in $LEVEL" in lab("compare", "score").stderr
    lab("submit", "score", "--seeds", "2", env={"LEVEL": "hard"})
    lab("accept")
    assert [group["params"].get("made_with") for group in lab.groups()] == [
        "$LEVEL=easy",
        "$LEVEL=hard",
        None,
    ]


def test_accept_records_who_and_why_and_covers_only_that_change(lab):
    lab("submit", "score")
    lab.write("fit.py", FIT.format(1) + "print()")
    assert "Would keep fit seed 0, accepting fit.py" in lab("accept", "score", "--dry-run").stderr
    assert rows(lab)[0][1]
    assert "Kept fit seed 0, accepting fit.py" in lab("accept", "score", "--note", "only prints").stderr
    assert "Nothing to accept" in lab("accept").stderr
    told = lab("explain", "fit").stdout
    assert "Accepted by " in told
    assert "for fit.py: only prints" in told
    for text in (FIT.format(1), FIT.format(1) + "print()  # and a comment"):
        lab.write("fit.py", text)
        lab("submit", "score")
        assert (rows(lab, "--strict"), starts(lab)) == ([({"0": 1}, [])], (1, 1))
    lab("submit", "score", "--force", "--recorded")
    lab("submit", "fit", "--force")
    lab.write("fit.py", FIT.format(1))
    assert lab.one("fit")["outdated"] == ["fit.py"]


def test_an_unfinished_run_is_asked_about_only_if_it_can_resume(lab):
    early = lab.flag("fail_early")
    lab("submit", "score", status=1)
    early.unlink()
    late = lab.flag("fail_late")
    lab.write("fit.py", FIT.format(2))
    lab("retry", status=1)
    lab.write("fit.py", FIT.format(3))
    assert "unfinished): fit.py" in lab.refuses("retry")
    lab("retry", "--redo", status=1)
    late.unlink()
    lab.write("fit.py", FIT.format(4))
    lab("accept", "fit")
    lab("retry")
    assert rows(lab, "--strict") == [({"0": 34}, [])]


def test_a_run_that_resumed_on_other_code_by_itself_is_stale(lab):
    lab.configure("""
        retries: 1
        jobs: {a: {command: "python3 p.py {{ out }}/r.json", result: r.json}}
    """)
    lab.write("next.txt", "import sys; open(sys.argv[1], 'w').write('7')")
    lab.write("p.py", "import os; os.system('cp next.txt p.' + 'py'); exit(1)")
    lab("submit", "a", status=1)
    run = lab.one("a")
    assert (run["state"], run["cause"]) == ("stale", "code-changed")
    assert run["detail"] == "p.py changed while it ran, or between its attempts"
    assert lab.groups()[0]["missing"] == [0]
    assert lab.groups("--stale")[0]["outdated"] == [f"stale, as {run['detail']}"]
    lab("collect", "--stale", "--strict", status=1)
    assert "p.py" in lab.refuses("retry")
    lab("accept")
    assert lab.groups("--strict")[0]["mean"] == 7


@pytest.mark.parametrize("git", [False, True])
def test_an_edit_between_submission_and_use_is_told_while_the_run_is_live(lab, git):
    if git:
        lab.commit()
    hold = lab.flag("hold_fit")
    submit = lab.spawn("submit", "score")
    lab.until(lambda: (lab.folder / "starts").exists())
    lab.write("score.py", "# a comment" + SCORE.format(0))
    assert "stale" not in lab("status").stdout
    lab.write("score.py", SCORE.format(10))
    assert (
        "it will be stale if it starts now: score.py changed since submission" in lab.one("score")["detail"]
    )
    assert lab.one("fit")["outdated"] == []
    hold.unlink()
    assert submit.wait() == 1
    assert lab.one("score")["detail"] == "score.py changed between submission and use"
    assert "+ 10))" in lab("explain", "score").stdout
    lab.refuses("submit", "score")
    lab("accept", "score")
    assert rows(lab, "--strict") == [({"0": 11}, [])]


def test_an_edit_can_be_accepted_while_the_run_waits(lab):
    hold = lab.flag("hold_fit")
    submit = lab.spawn("submit", "score")
    lab.until(lambda: (lab.folder / "starts").exists())
    lab.write("score.py", SCORE.format(10))
    assert "Kept score seed 0, accepting score.py" in lab("accept").stderr
    hold.unlink()
    assert submit.wait() == 0


def test_recorded_scores_every_past_sweep_and_never_trains(lab):
    lab("submit", "fit", "--seeds", "0-1", "lr=1,2")
    reconfigure(lab, ("python3 fit.py", "python3 -u fit.py"), ("lr: 1", "lr: 5"))
    lab("submit", "fit", "--seeds", "7")
    lab.flag("fail_early")
    lab("submit", "fit", "lr=3", status=1)
    lab.write("fit.py", "broken")
    assert "add --recorded" in lab.refuses("submit", "score", "--seeds", "7")
    assert (
        "Would start: score seed 1\n"
        in lab(*["submit", "score", "--recorded", "lr=2", "--seeds", "1", "--dry-run"]).stdout
    )
    assert "Left out" in lab("submit", "score", "--recorded").stderr
    assert [seeds for seeds, _ in rows(lab)] == [{"0": 1, "1": 1}, {"0": 2, "1": 2}, {"7": 5}]
    lab("submit", "score", "--recorded")
    assert starts(lab) == (6, 5)
    lab.write("score.py", "exit(1)")
    assert "score.py" in lab.refuses("submit", "score", "--recorded")
    lab("submit", "score", "--recorded", "--redo", status=1)
    lab.write("score.py", SCORE.format(10))
    lab("retry", "score")
    assert [seeds for seeds, _ in rows(lab)] == [{"0": 11, "1": 11}, {"0": 12, "1": 12}, {"7": 15}]
    assert starts(lab) == (6, 10)
    assert "needs no other job" in lab.refuses("submit", "fit", "--recorded")


def test_an_upstream_run_redone_to_the_same_bytes_changes_nothing(lab):
    lab("submit", "score")
    lab.write("fit.py", FIT.format("2 - 1"))
    lab("submit", "score", "--redo")
    assert (rows(lab, "--strict"), starts(lab)) == ([({"0": 1}, [])], (2, 1))


def test_accept_keeps_runs_after_the_command_was_respelt(lab):
    lab("submit", "score", "--seeds", "0-1", "lr=1,2")
    for spelling in ("python3  fit.py", "python3 ./fit.py"):
        reconfigure(lab, ("python3 fit.py", spelling))
        assert rows(lab)[0][1] == ["the command in fit"]
        hint = lab("submit", "score", "--dry-run").stderr
        assert "fit runs anew after an edit to the command" in hint
        assert hint.endswith("hpcjobs accept fit\n")
        lab("accept", "fit")
        lab("submit", "score", "--seeds", "0-1", "lr=1,2")
        assert (len(rows(lab, "--strict")), starts(lab)) == (2, (4, 4))
    lab("submit", "score", "--seeds", "2")
    assert [len(seeds) for seeds, _ in rows(lab, "--strict")] == [3, 2]


def test_accept_does_not_bring_back_an_earlier_version_or_a_replaced_command(lab):
    lab("submit", "fit")
    reconfigure(lab, ("outputs:", "version: 2\n    outputs:"))
    assert "Nothing to accept" in lab("accept", "fit").stderr
    reconfigure(lab, ("python3 fit.py", "python3 -O fit.py"))
    lab("submit", "fit", "lr=2")
    assert "Nothing to accept" in lab("accept", "fit").stderr
    assert "Would start: fit seed 0" in lab("submit", "fit", "--dry-run").stdout


def test_accept_gives_earlier_runs_the_value_of_a_new_parameter(lab):
    lab.flag("fail_early")
    lab("submit", "score", "--seeds", "2", status=1)
    (lab.folder / "flags/fail_early").unlink()
    lab("submit", "score", "--seeds", "0-1")
    reconfigure(lab, ("{{ lr }}", "{{ lr }} {{ width }}"), ("lr: 1", "lr: 3, width: 64"))
    lab.write("fit.py", FIT.format(1) + "width = sys.argv[3]")
    assert "hpcjobs accept fit width=64" in lab.refuses("accept", "fit")
    lab("submit", "score", "lr=1")
    assert "the new parameter width=32 and fit.py" in lab("accept", "fit", "width=32").stderr
    assert [group["params"] for group in lab.groups("width=32")] == [{"fit.lr": 1, "fit.width": 32}]
    lab("retry")
    lab("submit", "score", "--seeds", "0-2", "lr=1", "width=32")
    assert starts(lab) == (5, 4)
    assert "32           3/3" in lab("collect", "--strict").stdout


def test_accept_asks_which_runs_to_keep_when_a_parameter_is_removed(lab):
    lab("submit", "fit", "lr=1,2")
    reconfigure(lab, ("{{ lr }}", "2"), ("params: {lr: 1}", ""))
    assert "no longer has lr" in lab.refuses("accept", "fit")
    lab("accept", "fit", "lr=2")
    lab("submit", "score")
    assert (rows(lab), starts(lab)) == ([({"0": 2}, [])], (2, 1))


def test_accept_keeps_the_runs_of_a_renamed_job(lab):
    lab("submit", "score", "--seeds", "0-1", "lr=2")
    old_folder = lab.out("fit")
    reconfigure(lab, ("  fit:", "  learn:"), ("fit.out", "learn.out"))
    assert "hpcjobs accept learn --was fit" in lab("submit", "score", "--dry-run").stderr
    assert 'Did you mean "fit"' in lab.refuses("accept", "learn", "--was", "fitt")
    lab("accept", "learn", "--was", "fit")
    assert {run["job"] for run in lab.runs()} == {"learn", "score"}
    lab("submit", "score", "--seeds", "0-2", "lr=2")
    assert (rows(lab, "learn.lr=2", "--strict"), starts(lab)) == ([({"0": 2, "1": 2, "2": 2}, [])], (3, 3))
    assert (old_folder / "model").read_text() == "2"


@pytest.mark.parametrize(
    ("typed", "status", "mean", "outdated"),
    [
        ("redo\n", 0, 2, []),
        ("accept\nfine\n", 0, 1, []),
        ("recorded\n", 0, 1, ["fit.py in fit"]),
        ("\n", 2, 1, None),
    ],
)
def test_a_terminal_asks(lab, typed, status, mean, outdated):
    lab("submit", "score")
    lab.write("fit.py", FIT.format(2))
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    ended = subprocess.run(
        [*HPCJOBS, "submit", "score"], cwd=lab.folder, stdin=theirs, stderr=theirs, timeout=60
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert (ended.returncode, "What now? (redo, accept, recorded, quit)" in shown) == (status, True), shown
    assert rows(lab) == [({"0": mean}, ["fit.py in fit"] if outdated is None else outdated)]


def test_a_damaged_record_of_what_was_used_does_not_pass_as_current(lab):
    lab("submit", "score")
    (lab.attempt("score") / "used.json").write_text(json.dumps({"format": 1, "versions": 3}))
    assert lab.one("score")["outdated"] == ["the record of what it used (unreadable)"]
    lab.refuses("submit", "score")
    lab("accept")
    assert rows(lab, "--strict") == [({"0": 1}, [])]


@pytest.mark.parametrize(
    ("fit", "state"),
    [
        ("echo {} > {{ out }}/args.json; echo $RANDOM$RANDOM > m", "stale"),
        ("echo 1 > {{ out }}/m; echo $RANDOM$RANDOM > m.pt", "stale"),
        (
            """echo 1 > {{ out }}/m; echo "{\\"loss\\": $HPCJOBS_ATTEMPT}" > {{ out }}/metrics.jsonl""",
            "stale",
        ),
        ("""echo 1 > {{ out }}/m; echo "{\\"time\\": $HPCJOBS_ATTEMPT}" > {{ out }}/metrics.jsonl""", "done"),
    ],
)
def test_the_same_bytes_in_its_folder_do_not_vouch_for_a_run_that_saves_elsewhere(lab, fit, state):
    jobs = {"fit": {"command": fit}, "score": {"command": "true", "needs": "fit"}}
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "jobs": jobs}))
    lab("submit", "score")
    lab("submit", "fit", "--force")
    assert lab.one("score")["state"] == state


def test_a_checkpoint_in_the_project_is_work_too(lab):
    lab.write("fit.py", "open('last.pt', 'w').write('1'); exit(1)")
    lab("submit", "fit", status=1)
    lab.write("fit.py", FIT.format(1))
    assert "remove checkpoints outside their folders, such as last.pt" in lab.refuses("retry")


def test_no_run_is_archived_for_a_syntax_error(lab):
    lab("submit", "fit")
    lab.write("fit.py", "if")
    assert "fit.py has a syntax error" in lab.refuses("submit", "fit", "--redo")
    lab.write("fit.py", FIT.format(1))
    assert lab.one("fit")["state"] == "done"


def test_the_accept_that_is_suggested_covers_no_other_group(lab):
    lab("submit", "fit")
    lab("submit", "fit", "lr=2")
    lab.write("fit.py", FIT.format(2))
    assert "harmless: hpcjobs accept fit --seeds 0 lr=1\n" in lab.refuses("submit", "fit")
    assert "harmless: hpcjobs accept fit --seeds 0 lr=1\n" in lab("status", "fit", "lr=1").stderr


def test_accept_covers_a_variable_that_this_shell_lacks_only_by_itself(lab):
    lab.configure("jobs: {a: {command: 'python3 p.py ${LR:-1}'}}")
    lab.write("p.py", "")
    lab("submit", "a", env={"LR": "2"})
    lab.write("p.py", "print()")
    assert lab("accept").stderr == "Kept a seed 0, accepting p.py.\n"
    assert "$LR (2 -> unset)" in lab.refuses("submit", "a")
    lab("accept")
    lab("submit", "a")


def test_accepting_a_new_name_accepts_no_edit_downstream(lab):
    lab("submit", "score")
    lab.configure(JOBS.replace("fit:", "learn:").replace("fit.out }} {{ out }}", "learn.out }} {{ out }} 5"))
    assert "hpcjobs accept learn --was fit" in lab("accept", "learn").stderr
    lab("accept", "learn", "--was", "fit")
    assert lab.one("score")["outdated"] == ["the command"]


def test_the_runs_of_an_earlier_command_can_be_kept_beside_later_ones(lab):
    lab("submit", "score")
    lab.configure(JOBS.replace("fit.out }} {{ out }}", "fit.out }} {{ out }} 5"))
    lab("submit", "score")
    lab("collect", "--strict", status=1)
    lab(*lab("accept", "score").stderr.partition("keep both: hpcjobs ")[2].splitlines()[0].split())
    assert len(lab.groups("--strict")) == 2


def test_a_project_that_stays_open_sees_an_edit_to_its_file(lab):
    project = hpcjobs.Project(lab.folder)
    project.submit("fit")
    lab.configure(JOBS.replace("{{ lr }}", "{{ lr }} 5"))
    assert project.status()[0].outdated == ["the command"]


def test_an_edit_to_a_script_that_runs_as_it_is_marks_its_runs(lab):
    lab.write("t.sh", "#!/bin/bash\n#SBATCH --mem=200M\ntrue\n")
    lab("submit", "t.sh")
    lab.write("t.sh", "#!/bin/bash\n#SBATCH --mem=300M\ntrue\n")
    assert lab.one("t.sh")["outdated"] == []
    lab.write("t.sh", "#!/bin/bash\n#SBATCH --mem=200M\ntrue 2\n")
    assert lab.one("t.sh")["outdated"] == ["the command"]


def test_a_plot_of_a_sweep_names_its_outdated_points(lab, monkeypatch):
    labels = set()
    monkeypatch.setattr(Plot, "save", lambda plot, *_: labels.add(plot.figure.axes[0].get_xlabel()) or b"")
    lab("submit", "score", "lr=1,2")
    lab.write("score.py", SCORE.format(10))
    lab("submit", "score", "lr=2", "--redo")
    lab("report", "score")
    assert labels == {"fit.lr (outdated: 1)"}
