"""Several seeds in one allocation, each with its own state, log and retry."""

import json
import sys

from lab import GREEDY, PIPELINE, STEP


def packed(lab, fit="3", score="1"):
    text = PIPELINE.replace("  fit:\n", f"  fit:\n    pack: {fit}\n")
    lab.configure(text.replace("  score:\n", f"  score:\n    pack: {score}\n"))
    lab.write("step.sh", 'echo "this is $1 $2 in $SLURM_JOB_ID"' + STEP)


def states(lab, job):
    return [run["state"] for run in lab.runs(job)]


def test_a_failed_seed_takes_neither_its_neighbours_nor_their_children(lab, cluster):
    packed(lab, score="2")
    failure = lab.flag("fail_fit_10")
    lab("submit", "score", "--seeds", "0,10,20,9351", "--wait", status=1)
    assert states(lab, "fit") == ["done", "failed", "done", "done"]
    assert states(lab, "score") == ["done", "skipped", "done", "done"]
    assert [run["slurm_id"].split("_")[1] for run in lab.runs("fit")] == ["0", "0", "0", "1"]
    log = lab("logs", "fit", "--seeds", "20").stdout
    assert ("this is fit 20" in log, "this is fit 0" in log) == (True, False)
    failure.unlink()
    lab("retry", "--wait")
    assert [lab.starts("fit", seed) for seed in (0, 10, 20)] == [1, 2, 1]
    assert lab.groups("score")[0]["n"] == 4


def test_one_seed_is_cancelled_alone_and_the_last_takes_the_task(lab, cluster):
    packed(lab, "{size: 4, at_once: 2}")
    for seed in range(4):
        lab.flag(f"hold_fit_{seed}")
    lab("submit", "score", "--seeds", "0-3")
    lab.until(lambda: lab.starts("fit", 0) and lab.starts("fit", 1))
    assert states(lab, "fit") == ["running", "running", "pending", "pending"]
    asked = lab.run(["scontrol", "show", "job", lab.one("fit")["slurm_id"]]).stdout
    assert all(word in asked for word in ("CPUs/Task=2", "MinMemoryNode=400M", "TimeLimit=02:00:00"))
    assert json.loads((lab.attempt("fit") / "start.json").read_text())["asked"]["at_once"] == 2
    lab("cancel", "fit", "--seeds", "0,2")
    lab.until(lambda: lab.starts("fit", 3))
    assert states(lab, "fit") == ["cancelled", "running", "cancelled", "running"]
    assert lab.starts("fit", 2) == 0
    lab("cancel", "fit")
    cluster.wait_idle(30)
    assert set(lab.states().values()) == {"cancelled"}


def test_cancelling_a_submitit_job_spares_the_rest_of_its_pack(lab, cluster):
    packed(lab, "2")
    hold = lab.flag("hold_fit_0")
    program = "import hpcjobs; hpcjobs.Project().submit('fit', '0-1').jobs[1].cancel()"
    lab.run([sys.executable, "-c", program])
    hold.unlink()
    cluster.wait_idle()
    assert states(lab, "fit") == ["done", "cancelled"]


def test_a_requeued_pack_goes_on_and_repeats_nothing(lab, cluster):
    packed(lab, "4")
    lab.write("step.sh", "trap 'exit 1' USR1" + STEP)
    lab.flag("fail_fit_1")
    hold = lab.flag("hold_fit_2")
    lab("submit", "score", "--seeds", "0-3")
    for attempt, command in enumerate((["scancel", "--batch", "--signal=USR1"], ["scontrol", "requeue"]), 1):
        lab.until(lambda count=attempt: lab.starts("fit", 2) == count)
        lab.run([*command, lab.one("fit", 2)["slurm_id"]])
    lab.until(lambda: lab.starts("fit", 2) == 3)
    hold.unlink()
    lab("status", "--watch", status=1)
    assert [lab.starts("fit", seed) for seed in range(4)] == [1, 1, 3, 1]
    assert states(lab, "score") == ["done", "skipped", "done", "done"]


def test_a_seed_that_outgrows_its_memory_brings_the_pack_back_with_more(lab, cluster):
    lab.write("grow.py", GREEDY)
    job = {"command": "python3 grow.py $(( {{ seed }} * 400 ))", "pack": 2, "resources": {"mem": "350M"}}
    lab.configure(json.dumps({"jobs": {"a": job}}))
    lab("submit", "a", "--seeds", "0-1", "--wait")
    assert [run["attempts"] for run in lab.runs()] == [1, 2]


def test_a_packed_script_runs_under_bare_sbatch(lab, cluster):
    packed(lab, "2")
    lab("render", "fit", "--seeds", "0-4", "-o", "fit.sbatch")
    assert "#SBATCH --array=0-2\n" in (lab.folder / "fit.sbatch").read_text()
    lab.run(["sbatch", "fit.sbatch"])
    cluster.wait_idle()
    assert states(lab, "fit") == ["done"] * 5
    job = lab.run(["sbatch", "--parsable", "--wait", "--array=5", "fit.sbatch"], status=1).stdout.strip()
    assert "has no pack 5" in (lab.folder / f"outputs/hpc/logs/fit_{job}_pack5.err").read_text()


def test_a_pack_does_not_take_up_a_seed_that_was_cancelled_and_has_failed_elsewhere(lab, cluster):
    packed(lab, "2")
    hold = lab.flag("hold_fit_0")
    lab.flag("fail_fit_1")
    lab("submit", "fit", "--seeds", "0-1")
    lab("cancel", "--seeds", "1")
    lab("retry", "--wait", status=1)
    hold.unlink()
    cluster.wait_idle()
    assert (states(lab, "fit"), lab.starts("fit", 1)) == (["done", "failed"], 1)


def test_runs_at_once_get_a_port_each_and_a_late_one_waits_for_the_next_allocation(lab, cluster):
    packed(lab, "{size: 3, at_once: 2}")
    lab.write("step.sh", 'echo $MASTER_PORT ${SLURM_RESTART_COUNT:-0} > "seen_$2"' + STEP)
    holds = [lab.flag(f"hold_fit_{seed}") for seed in (0, 1)]
    lab("submit", "fit", "--seeds", "0-2")
    lab.until(lambda: lab.starts("fit", 0) and lab.starts("fit", 1))
    lab.run(["scontrol", "update", f"JobId={lab.one('fit')['slurm_id']}", "TimeLimit=2"])
    for hold in holds:
        hold.unlink()
    cluster.wait_idle()
    seen = [(lab.folder / f"seen_{seed}").read_text().split() for seed in range(3)]
    assert seen[0][0] != seen[1][0]
    assert [restarts for _, restarts in seen] == ["0", "0", "1"]
    assert [(run["state"], run["attempts"]) for run in lab.runs()] == [("done", 1)] * 3
