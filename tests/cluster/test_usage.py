"""What a run used is recorded behind srun, in a container, on two nodes and under bare sbatch."""

import json
import sys

import pytest

PROGRAM = """
    import importlib, os, sys
    importlib.import_module("model_" + os.environ.get("HPCJOBS_NODE_RANK", "0"))
    open(os.environ["HPCJOBS_OUT"] + "/r.json", "w").write(open("gain.yaml").read())
"""
SMALL = {"mem": "300M", "cpus": 1}


def configure(lab, command="python3 p.py", **keys):
    job = {"command": command, "result": "r.json", "resources": SMALL} | keys
    lab.configure(json.dumps({"account": "def-lab_gpu", "jobs": {"a": job}}))
    write_project(lab)


def write_project(lab):
    lab.write("p.py", PROGRAM)
    for name in ("model_0.py", "model_1.py", "plot.py", "gain.yaml", "other.yaml"):
        lab.write(name, "0.9")


def outdated_after_edits(lab):
    assert lab.one("a")["outdated"] == []
    for name in ("model_0.py", "model_1.py", "plot.py", "gain.yaml", "other.yaml"):
        lab.write(name, "0.1")
    return sorted(lab.one("a")["outdated"])


def test_behind_srun_under_bare_sbatch(lab):
    configure(lab, "srun python3 p.py")
    lab("render", "a", "-o", "a.sbatch")
    lab.run(["sbatch", "--wait", "a.sbatch"])
    assert outdated_after_edits(lab) == ["gain.yaml", "model_0.py"]


@pytest.mark.parametrize("snapshot", [False, True])
def test_on_two_nodes(lab, snapshot):
    configure(lab, torchrun=True, snapshot=snapshot, resources=SMALL | {"nodes": 2})
    lab("submit", "a", "--wait")
    assert outdated_after_edits(lab) == ["gain.yaml", "model_0.py", "model_1.py"]


@pytest.mark.parametrize("command", ["python p.py", "true && python p.py"])
def test_in_a_container(lab, contained, command):
    contained({"command": command, "result": "r.json", "resources": SMALL}, snapshot="&&" in command)
    write_project(lab)
    lab.write("model_0.py", "import yaml")
    lab("submit", "a", "--wait")
    assert {"package:pyyaml", "image:"} <= json.loads((lab.attempt("a") / "used.json").read_text())[
        "versions"
    ].keys()
    assert outdated_after_edits(lab) == ["gain.yaml", "model_0.py"]


@pytest.mark.parametrize(("snapshot", "state"), [(False, "stale"), (True, "done")])
def test_another_branch_while_the_seeds_are_queued(lab, snapshot, state):
    configure(lab, snapshot=snapshot, resources=SMALL | {"sbatch": {"begin": "now+1hour"}})
    lab.commit()
    lab("submit", "a")
    lab.git("checkout", "-qb", "experiment")
    lab.write("gain.yaml", "0.1")
    lab.commit()
    lab.run(["scontrol", "update", f"JobId={lab.one('a')['slurm_id']}", "StartTime=now"])
    lab("status", "--watch", status=None)
    lab.git("checkout", "-q", "-")
    assert lab.one("a")["state"] == state
    assert lab.groups()[0]["mean"] == (0.9 if snapshot else None)


def test_a_run_is_not_redone_under_a_reader_that_is_queued(lab):
    lab.configure("""
        account: def-lab_gpu
        jobs:
          fit: {command: "echo $RANDOM > {{ out }}/m", resources: {mem: 200M}}
          score: {command: "cat {{ fit.out }}/m", resources: {mem: 200M, sbatch: {begin: now+1hour}}}
    """)
    lab("submit", "fit", "--wait")
    lab("submit", "score")
    assert "score seed 0 is queued to read it" in lab.refuses("submit", "fit", "--force")


def test_files_that_a_user_may_not_read_give_a_true_answer(lab):
    configure(lab, f"{sys.executable} p.py", inputs=["data"])
    for name in ("data/a", "data/closed/b", "data/lost+found/c"):
        lab.write(name, name)
    lab.run(["chmod", "0", "data/lost+found", "plot.py"])
    lab("submit", "a", "--wait")
    lab.run(["chmod", "0", "data/a", "data/closed"])
    assert lab.groups("--strict")[0]["n"] == 1
    lab.run(["chmod", "0", "model_0.py"])
    assert lab.one("a")["outdated"] == ["model_0.py (unreadable)"]
    lab.run(["chmod", "-R", "u+rwX", "."])
