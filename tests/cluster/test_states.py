"""States stay true where Slurm's own answers mislead, and no dependency loses a healthy seed."""

import json
import os

from lab import PIPELINE, STEP, Lab


def test_the_last_seed_of_a_stepped_array_is_pending_and_can_be_cancelled(lab, cluster):
    lab.configure('jobs: {a: {command: "true", resources: {sbatch: {begin: now+1hour}}}}')
    lab("submit", "a", "--seeds", "0-22:2")
    lab.until(lambda: lab.run(["squeue", "-h", "-o", "%i"]).stdout.count(":2"))
    assert [(run["state"], run["verified"]) for run in lab.runs()] == [("pending", True)] * 12
    assert "Submitted" not in lab("submit", "a", "--seeds", "0-22:2").stderr
    lab.run(["scancel", lab.one("a", 10)["slurm_id"]])
    lab.until(lambda: lab.one("a", 10)["verified"])
    lab("cancel")
    assert not cluster.queue()
    assert {run["state"] for run in lab.runs()} == {"cancelled"}


def test_healthy_seeds_start_one_by_one_and_outlive_their_forgotten_parents(lab, cluster):
    lab.configure(PIPELINE.removesuffix("{mem: 200M}\n") + "{mem: 200M, gpu: h100}\n")
    lab.write("step.sh", STEP)
    for flag in ("fail_fit_0", "fail_fit_15", "hold_fit_7", "hold_score_1", "hold_score_2"):
        lab.flag(flag)
    with cluster.configured(MinJobAge=2):
        lab("submit", "score", "--seeds", "0-15")
        lab.until(lambda: lab.starts("score", 1) and lab.starts("score", 2))  # While fit seed 7 runs.
        (lab.folder / "flags/hold_fit_7").unlink()
        lab.until(lambda: not lab.run(["squeue", "-h", "-t", "all", "-n", "fit"]).stdout, timeout=150)
        for seed in (1, 2):
            (lab.folder / f"flags/hold_score_{seed}").unlink()
        cluster.wait_idle()
    assert [run["state"] for run in lab.runs("score")] == ["skipped", *["done"] * 14, "skipped"]


def test_a_done_run_lets_its_dependents_go_though_slurm_calls_it_failed(lab, cluster):
    lab.pipeline()
    lab.write("bin/python3", '#!/bin/bash\n/usr/bin/python3 "$@" && [[ $* != *--token* ]]\n').chmod(0o755)
    lab("submit", "score", env={"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"})
    cluster.wait_idle()
    task = lab.one("fit")["slurm_id"]
    assert lab.run(["squeue", "-h", "-t", "all", "-j", task, "-o", "%T"]).stdout == "FAILED\n"
    assert list(lab.states().values()) == ["done", "done"]


def test_a_failed_run_that_slurm_has_requeued_is_pending_and_wait_says_that_it_is_held(lab, cluster):
    lab.pipeline()
    failure = lab.flag("fail_fit_0")
    lab("submit", "fit", "--wait", status=1)
    cluster.wait_idle()
    task = lab.one("fit")["slurm_id"]
    lab.run(["scontrol", "requeuehold", task])
    assert lab.one("fit")["state"] == "pending"
    failure.unlink()
    waiter = lab.spawn("submit", "fit", "--wait")
    assert any(f"scontrol release {task}" in line for line in waiter.stderr)
    lab.run(["scontrol", "release", task])
    lab.run(["scontrol", "update", f"JobId={task}", "StartTime=now"], status=None)
    assert waiter.wait() == 0
    assert lab.starts("fit", 0) == 2


def test_a_copy_cannot_cancel_the_originals_jobs_and_says_why_it_lacks_their_work(lab, cluster):
    lab.pipeline()
    hold = lab.flag("hold_fit_0")
    lab("submit", "fit")
    lab.until(lambda: lab.starts("fit", 0))
    copy = Lab(cluster.folder(), cluster)
    lab.run(["cp", "-a", ".", copy.folder])
    assert f"belongs to {lab.folder}" in copy.refuses("cancel")
    hold.unlink()
    cluster.wait_idle()
    assert lab.one("fit")["state"] == "done"
    assert copy.one("fit")["cause"] == "project-moved"


def test_another_users_hidden_job_is_not_over(lab, cluster):
    lab.pipeline()
    lab.flag("hold_fit_0")
    lab("submit", "fit")
    lab.until(lambda: lab.starts("fit", 0))
    # The cluster has one user. To that user, a hidden job looks like one that Slurm has never had.
    for path in (
        lab.attempt("fit") / "start.json",
        *lab.folder.glob("outputs/hpc/records/fit/submissions/*"),
    ):
        record = json.loads(path.read_text())
        hidden = {"user": "daemon", "slurm_id": "999999" + "_0" * ("restarts" in record), "host": "elsewhere"}
        path.write_text(json.dumps(record | hidden))
    run = lab.one("fit")
    assert (run["state"], run["verified"]) == ("running", False)
    assert "Nothing was submitted" in lab("submit", "fit", status=1).stderr


def test_a_wrapper_may_add_to_the_comment(lab, cluster):
    lab.pipeline()
    wrapper = '#!/bin/bash\nexec $REAL_SLURM/sbatch --hold "${@/#--comment=/--comment=site }" > /dev/null\n'
    lab.write("bin/sbatch", wrapper).chmod(0o755)
    lab("submit", "fit", env={"PATH": f"{lab.folder}/bin{os.pathsep}{cluster.environment['PATH']}"})
    assert [lab.one("fit")["slurm_id"]] == list(cluster.queue())


def test_runs_go_to_the_chosen_cluster_and_are_followed_there(lab, cluster):
    lab.pipeline("notify: {command: echo $SLURM_CLUSTER_NAME $HPCJOBS_SUMMARY > told}")
    lab.flag("hold_fit_1")
    with cluster.second_cluster("other") as other_conf:
        # As on Trillium, whose two kinds of login node have a controller each.
        split = Lab(cluster.folder(), cluster)
        split.write("site.yaml", "login_nodes: {cpu: cpu-login*, gpu: gpu-login*}")
        split.configure("site: site.yaml\njobs: {a: {command: sleep 600}}")
        split("submit", "a")
        split.env["SLURM_CONF"] = str(other_conf)
        split.until(lambda: split.one("a")["state"] == "running")
        split("cancel")
        cluster.wait_idle()

        lab("submit", "score", "--seeds", "0-1", env={"SLURM_CLUSTERS": "other"})
        lab.until(lambda: lab.starts("fit", 1) and lab.one("score")["state"] == "done")
        assert not cluster.queue()
        assert (lab.one("fit", 1)["state"], lab.one("fit", 1)["verified"]) == ("running", True)
        lab("cancel", "score")
        assert "cannot wait for" in lab.refuses("submit", "score", "--seeds", "1")
        lab("cancel")
        lab.until(lambda: (lab.folder / "told").exists() and (lab.folder / "told").read_text())
    assert (lab.folder / "told").read_text() == "other fit and score: 2 done, 0 failed, 2 cancelled\n"
