"""A program that fails only on its way out, and the notice at a submission's end."""

import json

import pytest

PROGRAM = """
import atexit, os, pathlib, sys, threading
print("x", file=open("starts", "a"), flush=True)
pathlib.Path(sys.argv[1], "r.json").write_text('{"success": 0.8' + "}" * (sys.argv[2] != "torn"))
if sys.argv[2] == "hang":
    threading.Thread(target=threading.Event().wait).start()
atexit.register(os.kill, os.getpid(), 11)
"""


def submit(lab, ending):
    job = {"command": "ulimit -c 0; python3 p.py {{ out }} " + ending, "result": "r.json", "watchdog": "2s"}
    lab.configure(f"jobs: {json.dumps({'j': job})}")
    lab.write("p.py", PROGRAM)
    lab("submit", "j", status=1)


@pytest.mark.parametrize("ending", ["hang", "crash"])
def test_a_whole_result_is_made_once_and_accept_keeps_it(lab, ending):
    submit(lab, ending)
    assert "r.json is whole" in lab("explain").stdout
    assert lab.groups("j")[0]["n"] == 0
    lab("accept", "j")
    assert lab.groups("j")[0]["mean"] == 0.8
    lab("submit", "j")
    assert (lab.folder / "starts").read_text() == "x\n"


def test_half_a_result_cannot_be_accepted(lab):
    submit(lab, "torn")
    lab("accept", "j")
    assert lab.one("j")["state"] == "failed"
    assert "is whole" not in lab("explain").stdout


def test_a_local_submit_runs_the_notice_once_and_reports_its_failure(lab):
    lab.pipeline('notify: {command: "echo $HPCJOBS_SUMMARY >> told; false"}')
    assert "`notify` exited with status 1" in lab("submit", "score", "--seeds", "0-1").stderr
    lab("submit", "score", "--seeds", "0-1")
    lab.write("hpcjobs.local.yaml", "notify: none")
    lab("submit", "score", "--seeds", "2")
    assert (lab.folder / "told").read_text() == "fit and score: 4 done, 0 failed\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("notify: true", "`mail`, `command` or both"),
        ("notify: {mail: a b}", "not a mail address"),
        ("notify: {mail: a@b.org, resources: {time: soon}}", "time"),
        ("signal: KILL@60", "no program can catch KILL"),
        ("signal: USR9", "like USR2@90"),
    ],
)
def test_a_bad_notice_or_signal_is_refused(lab, line, words):
    lab.configure(line)
    message = lab.refuses("status")
    assert "hpcjobs.yaml:1" in message
    assert words in message
