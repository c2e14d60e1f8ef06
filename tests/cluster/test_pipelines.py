"""Sweeps, gathering, waiting and gates on a real Slurm, with nothing left on the login node."""

import json
import os
import signal

from lab import AWKWARD, GATED, STEP, awkward_jobs

GATHER = "  all: {seeded: false, command: 'for run in {{ score.outs }}; do cat $run/*; done > {{ out }}/all'}"


def test_a_sweep_is_an_array_for_each_job_and_a_gather_for_each_point(lab, cluster):
    lab.pipeline(GATHER)
    hold = lab.flag("hold_fit_1")
    said = lab("submit", "all", "--seeds", "0-1", "lr=0.1,0.2").stderr
    assert "Submitted fit seeds 0-1 (4 runs)" in said
    assert "Submitted score seeds 0-1 (4 runs)" in said
    lab.until(lambda: [run["state"] for run in lab.runs("score")] == ["done", "pending"] * 2)
    hold.unlink()
    lab("status", "--watch")
    assert (lab.out("all", 0, "lr=0.2") / "all").read_text() == '{"success": 0.20}\n{"success": 0.21}\n'
    assert "Submitted fit seeds 0-1 as" in lab("submit", "fit", "--seeds", "0-1", "lr=0.1,0.2,0.3").stderr


def test_a_cap_holds_across_jobs_and_a_failure_skips_only_what_needs_it(lab, cluster):
    meet = "until (( $(sort -n counts | tail -1) > 1 )); do sleep 0.1; done"
    count = f"mkdir on_$$; echo on_* | wc -w >> counts; {meet}; sleep 2; rmdir on_$$\n"
    lab.pipeline()
    lab.write("step.sh", count + STEP)
    lab.flag("fail_fit_1")
    lab("submit", "score", "--seeds", "0-1", "lr=0.1,0.2", "--max-running", "2")
    cluster.wait_idle()
    assert max((lab.folder / "counts").read_text().split()) == "2"
    assert [run["state"] for run in lab.runs("score")] == ["done", "skipped"] * 2


def test_a_rendered_sweep_runs_under_bare_sbatch(lab, cluster):
    lab.pipeline(GATHER)
    lab("render", "all", "--seeds", "0-1", "lr=0.1,0.2", "--all", "-o", "s")
    lab.run(["shellcheck", "s/submit_all.sh"])
    lab.run(["s/submit_all.sh"])
    cluster.wait_idle()
    assert [run["state"] for run in lab.runs()] == ["done"] * 10


def test_swept_values_arrive_as_typed_in_the_container(lab, image):
    jobs, program, _ = awkward_jobs()
    lab.write("given.py", program)
    container = {"image": str(image.sandbox)}
    lab.configure(json.dumps({"modules": ["apptainer/1.4.5"], "container": container, "jobs": jobs}))
    plain = [value.replace("\r", "") for value in AWKWARD]
    orders = [plain, plain[::-1], AWKWARD]
    lab.write(
        "s.yaml", json.dumps({"points": [{f"v{i}": v for i, v in enumerate(order)} for order in orders]})
    )
    lab("submit", "double", "--sweep", "s.yaml", "--wait")
    given = [json.loads((lab.folder / run["dir"] / "given.json").read_text()) for run in lab.runs()]
    assert sorted(given) == sorted([order, order] for order in orders)


def test_a_wait_goes_on_in_the_queue_and_holds_no_node(lab, cluster):
    lab.configure("""
        jobs:
          a: {command: "cp theirs {{ out }}", wait_for: {path: theirs}}
          b: {command: "true", needs: a}
          c: {command: "true", wait_for: {path: never, timeout: 25s}}
          d: {command: "true", needs: c}
    """)
    lab("submit", "b")
    lab("submit", "d")
    lab.until(lambda: "theirs" in lab.one("a")["detail"])
    task = lab.one("a")["slurm_id"]
    lab.until(lambda: cluster.queue()[task] == "PENDING")
    assert [lab.one(job)["state"] for job in "ab"] == ["pending", "pending"]
    lab.write("theirs", "here")
    cluster.wait_idle()
    assert [lab.one(job)["state"] for job in "ab"] == ["done", "done"]
    assert [lab.one(job)["cause"] for job in "cd"] == ["wait-timeout", "upstream-failed"]


def test_a_job_waits_for_an_upstream_run_that_a_duplicate_task_passed_over(lab, cluster):
    lab.pipeline()
    hold = lab.flag("hold_fit_0")
    lab("render", "score", "--all", "-o", "s")
    lab.run(["sbatch", "s/fit.sbatch"])
    lab.until(lambda: lab.starts("fit", 0))
    lab.run(["s/submit_all.sh"])
    lab.until(lambda: [run["detail"] for run in lab.runs("score")] == ["waiting for fit seed 0"])
    hold.unlink()
    lab("status", "--watch")


def test_a_gate_passes_falls_back_or_fails_for_each_seed(lab, cluster):
    lab.configure(GATED)
    lab.write("step.sh", STEP)
    lab.write("old.pt", "old")
    for seed, score in enumerate([0.9, 0.5, 0.9, 0.9, 0.9, 0.9]):
        lab.write(f"scores/{seed}", json.dumps({"_in_dist": {"pass1": score}}))
    for flag in ("fail_warm_2", "fail_check_3", "hold_warm_4", "hold_warm_5"):
        lab.flag(flag)
    lab("submit", "rl", "--seeds", "0-5")
    lab.until(lambda: lab.starts("warm", 4) and lab.starts("warm", 5))
    starts = [json.loads((lab.attempt("warm", seed) / "start.json").read_text()) for seed in (4, 5)]
    os.kill(starts[0]["pid"], signal.SIGKILL)
    lab.run(["scancel", starts[1]["slurm_id"]])
    cluster.wait_idle()
    runs = lab.runs("rl")
    assert [run["state"] for run in runs] == ["done", "done", "done", "skipped", "done", "skipped"]
    used = [(lab.folder / run["dir"] / "used").read_text() for run in runs if run["state"] == "done"]
    assert used == ["new 0.9\n"] + ["old 0.61\n"] * 3


def test_a_closed_gate_takes_what_waits_behind_it_out_of_the_queue(lab, cluster):
    lab.pipeline("""  big: {command: "true", gate: {job: score, at_least: 0.51}}
  after: {command: "true", needs: big}""")
    lab("submit", "after", "--seeds", "0-1", "--wait")
    cluster.wait_idle()
    assert [run["cause"] for run in lab.runs("after")] == ["gate-closed", None]
