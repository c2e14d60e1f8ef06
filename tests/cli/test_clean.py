"""`clean` removes what the caller's runs made and can make again, and nothing else."""

import json
import os

import pytest

JOBS = """
    jobs:
      long: {command: "echo six-days > {{ out }}/state.pt; exit 75", restarts: 0, needs: data}
      data: {command: "echo data > {{ out }}/data.h5"}
      fit: {command: "echo new > model_{{ seed }}.pt", outputs: ["./model_{{ seed }}.pt"]}
      j:
        command: echo big > {{ out }}/big.pt; cp -p old {{ out }}; echo 1 > {{ out }}/r.json
        result: r.json
"""


@pytest.fixture
def project(lab):
    lab.configure(JOBS)
    os.utime(lab.write("old", "unpacked"), (0, 0))
    return lab


def left(lab):
    return sorted(path.name for path in lab.folder.glob("outputs/hpc/runs/**/[!.]*") if path.is_file())


def test_a_run_that_can_resume_stays_with_what_it_needs_unless_named(project):
    project("submit", "long", status=1)
    assert "runs that can resume" in project("clean", "--yes").stderr
    assert left(project) == ["data.h5", "state.pt"]
    project("clean", "long", "--yes")
    assert left(project) == ["data.h5"]


def test_a_users_file_that_a_run_replaced_stays_unless_named(project):
    project.write("model_0.pt", "from before")
    project("submit", "fit")
    for words in ([], ["fit"]):
        assert "unless you name the job and --seeds" in project("clean", *words, "--yes").stderr
    assert [path.read_text() for path in project.folder.glob("outputs/**/model_0.pt")] == ["from before"]
    project("clean", "fit", "--seeds", "0", "--yes")
    assert left(project) == []


def test_it_lists_what_will_go_and_leaves_a_users_notes(project):
    project("submit", "j")
    (project.out("j") / "NOTES.md").write_text("mine")
    project.run(["cp", "-p", "old", project.out("j") / "paper.pdf"])
    project.run(["cp", "-p", project.out("j") / "big.pt", project.out("j") / "best.pt"])
    assert project("clean", "--dry-run").stdout.split()[-1] == "seed_0/big.pt"
    assert project("clean", "j", "--dry-run").stdout.split()[-2:] == ["seed_0/big.pt", "seed_0/old"]
    project("clean", "j", "--yes")
    assert left(project) == ["NOTES.md", "best.pt", "paper.pdf", "r.json"]


def test_a_run_that_could_not_be_made_again_stays_unless_named(project):
    project("submit", "j")
    project.configure(JOBS.replace("echo big", "echo other"))
    assert "could not be made again" in project("clean", "--yes").stderr
    assert "big.pt" in left(project)
    project("clean", "j", "--yes")
    assert left(project) == ["r.json"]


def test_a_labmates_run_stays(project):
    project("submit", "data", "--seeds", "0-1")
    start = project.attempt("data", 1) / "start.json"
    start.write_text(json.dumps(json.loads(start.read_text()) | {"user": "labmate"}))
    assert "other users' runs: data seed 1" in project("clean", "data", "--yes").stderr
    assert [(project.out("data", seed) / "data.h5").exists() for seed in (0, 1)] == [False, True]


def test_of_snapshots_only_our_copies_and_links_go(lab):
    command = "cp -p data old.pt; echo b > new.pt; ln -s new.pt best.pt"
    lab.configure(f"root: scratch\nsnapshot: true\njobs: {{j: {{command: {command}}}}}")
    lab.write("model.py", "")
    os.utime(lab.write("data", ""), (0, 0))
    lab.write("scratch/snapshots/march/notes", "")
    (lab.folder / "scratch/snapshots/march/theirs.pt").symlink_to(lab.folder / "data")
    lab("submit", "j")
    lab("clean", "--yes")
    assert sorted(path.name for path in lab.folder.glob("scratch/snapshots/*/*")) == ["notes", "theirs.pt"]
    assert sorted(os.listdir(lab.out("j").parent / "work/seed_0")) == ["best.pt", "new.pt", "old.pt"]
