"""A job whose result is a trainer's log, and a run's own folder as its working folder."""

import json
import shutil
import sys

import pytest

TRAINER = """
import os, pathlib, sys, time
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.compat.proto.summary_pb2 import Summary
from nets.model import GAIN

seed, saved = int(sys.argv[1]), pathlib.Path("saved")
first = 2 if saved.exists() else 0
writer = EventFileWriter(f"runs/ppo__{seed}__{1798786686 + first}")
writer.add_event(Event(wall_time=time.time(), graph_def=os.environ.get("API_TOKEN", "").encode()))
for step in range(first, 5):
    success = GAIN * float(open("data/scale").read()) * step + seed / 100
    value = Summary.Value(tag="eval/success_once", simple_value=success)
    writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=[value])))
    writer.flush()
    while step == 2 and os.path.exists(os.environ["HOLD"]):
        time.sleep(0.1)
    if step == 3 and not first:
        saved.write_text("")
        sys.exit(75)
writer.close()
"""


@pytest.fixture
def trainer(lab):
    lab.write("ppo.py", TRAINER)
    lab.write("nets/model.py", "GAIN = 0.1")
    lab.write("data/scale", "2")
    lab.write("runs/old/notes.txt", "mine")
    lab.write("saved", "a file of the project, which no run may take for its own")
    lab.env["HOLD"] = str(lab.folder / "flags/hold_ppo")

    def configure(result="runs/", extra=""):
        job = f"command: '{sys.executable} ppo.py {{{{ seed }}}}', inputs: [data], resources: {{mem: 500M}}"
        lab.configure(f"workdir: out\njobs:\n  ppo: {{{job}, result: '{result}'}}\n{extra}")

    return configure


@pytest.mark.parametrize("result", ["runs/", "runs/*/events.out.tfevents.*"])
def test_each_run_has_its_own_runs_folder_over_all_its_attempts(lab, trainer, result):
    trainer(result, "secrets: [API_TOKEN]")
    lab.env["API_TOKEN"] = "s3cret-t0ken-value"
    lab("submit", "ppo", "--seeds", "0-1")
    assert [group["seeds"] for group in lab.groups()] == [{"0": 0.8, "1": 0.81}]
    assert sorted(path.name for path in lab.out("ppo").iterdir()) == ["runs", "saved"]
    assert [path.name for path in (lab.folder / "runs").iterdir()] == ["old"]
    kept = list(lab.attempt("ppo", number=2).glob("result/*/*"))
    assert len(kept) == 2 and not any(b"s3cret" in path.read_bytes() for path in kept)
    lab("clean", "--yes")
    assert len(list(lab.out("ppo").glob("runs/*/*"))) == 2
    shutil.rmtree(lab.out("ppo"))
    assert lab.groups()[0]["seeds"]["0"] == 0.8
    lab.write("nets/model.py", "GAIN = 0.2")
    assert lab.groups()[0]["outdated"] == ["nets/model.py"]


def test_a_rendered_script_does_the_same_without_a_snapshot(lab, trainer):
    trainer()
    lab("render", "ppo", "-o", "ppo.sbatch")
    lab.run(["bash", "ppo.sbatch"])
    assert lab.groups()[0]["seeds"] == {"0": 0.8}
    assert sorted(path.name for path in lab.out("ppo").iterdir()) == ["runs", "saved"]
    lab.write("nets/model.py", "GAIN = 0.2")
    assert lab.groups()[0]["outdated"] == ["nets/model.py"]


def test_a_live_run_has_curves_and_no_score(lab, trainer):
    trainer()
    hold = lab.flag("hold_ppo")
    child = lab.spawn("submit", "ppo")
    lab.until(lambda: lab("report", "--curve", "eval/success_once", status=None).returncode == 0)
    page = (lab.folder / "report.html").read_text()
    assert 'data-plot="ppo-curves"' in page and "the run is running" in page
    assert lab.groups()[0]["n"] == 0
    hold.unlink()
    assert child.wait(60) == 0


def gated(lab, result, text, metric="success"):
    lab.write("log", text)
    write = f"mkdir -p {{{{ out }}}}/a_1; cp log {{{{ out }}}}/{result.replace('*', 'a_1')}"
    jobs = {
        "fit": {"command": write, "result": result},
        "next": {"command": "true", "gate": {"job": "fit", "metric": metric, "at_least": 0.5}},
    }
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "jobs": jobs}))


@pytest.mark.parametrize(
    ("result", "text", "metric", "state"),
    [
        ("log.csv", "step,success\n1,0.9\n2,0.4\n", "success", "skipped"),
        ("*/log.csv", "step,success\n1,0.9\n2,0.4\n", "success:best", "done"),
        ("progress.json", '{"step": 1, "success": 0.9}\n{"step": 2, "success": 0.4}\n', "success", "skipped"),
        ("log.jsonl", '{"step": 1, "success": 0.1}\n{"step": 2, "success": 0.6}\n', "success", "done"),
    ],
)
def test_a_gate_reads_text_logs(lab, result, text, metric, state):
    gated(lab, result, text, metric)
    lab("submit", "next")
    assert lab.one("next")["state"] == state


@pytest.mark.parametrize("result", ["runs", "mine/", "events.out.tfevents.*", "a.npz", "a.json.gz", "a/*"])
def test_a_gate_on_another_format_is_refused_at_submission(lab, result):
    gated(lab, result, "")
    assert "reads only JSON, JSON Lines and CSV" in lab.refuses("submit", "next")
    assert not (lab.folder / "outputs").exists()


@pytest.mark.parametrize(
    ("command", "result", "cause"),
    [
        ("touch {{ out }}/a.csv", "a.csv", "bad-result"),
        ("echo 1 > {{ out }}/a.csv.gz", "a.csv.gz", "bad-result"),
        ("mkdir {{ out }}/tb; touch {{ out }}/tb/model.pt", "tb/", "missing-output"),
        ("touch {{ out }}/b.txt", "*.csv", "missing-output"),
    ],
)
def test_a_run_without_its_log_has_failed(lab, command, result, cause):
    lab.configure(f"jobs: {{a: {{command: '{command}', result: '{result}'}}}}")
    lab("submit", "a", status=1)
    assert lab.one("a")["cause"] == cause


def test_a_pattern_outside_the_runs_folder_is_refused(lab):
    lab.configure("jobs: {a: {command: 'true', result: './runs/*/log.csv'}}")
    assert "`workdir: out`" in lab.refuses("submit", "a")


def test_a_log_too_large_to_keep_is_read_in_place(lab):
    command = (
        "(echo step,success,pad; for n in $(seq 400); do printf '%d,0.5,%099999d\\n' $n 0; done) > log.csv"
    )
    lab.write(
        "hpcjobs.yaml",
        json.dumps(
            {"site": "local", "workdir": "out", "jobs": {"a": {"command": command, "result": "log.csv"}}}
        ),
    )
    lab("submit", "a")
    assert not (lab.attempt("a") / "result").exists()
    assert lab.groups()[0]["mean"] == 0.5
