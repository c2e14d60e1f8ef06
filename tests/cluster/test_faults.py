"""The fifteen faults of docs/failures.md, each made to happen on a real Slurm."""

import json
import os
import signal
import time

import pytest
from lab import GREEDY

# Works until its flag goes. Warned or told to end, it saves, writes a half-way result and exits 0.
COUNTER = """
import json, os, signal, sys, time
out = sys.argv[1]
state = json.load(open(f"{out}/state.json")) if os.path.exists(f"{out}/state.json") else {"saves": []}
def save(number, frame):
    state["saves"].append(signal.Signals(number).name)
    json.dump(state, open(f"{out}/state.json", "w"))
    json.dump({"saves": -1}, open(f"{out}/result.json", "w"))
    sys.exit(0)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
print("working in attempt", os.environ["HPCJOBS_ATTEMPT"], flush=True)
open(f"{out}/ready_{os.environ['HPCJOBS_ATTEMPT']}", "w").close()
while os.path.exists(f"flags/hold_{os.environ['HPCJOBS_ATTEMPT']}"):
    time.sleep(0.1)
json.dump({"saves": len(state["saves"])}, open(f"{out}/result.json", "w"))
"""


@pytest.fixture(params=["host", "apptainer"])
def where(request):
    """The lines of config that put jobs on the host, or in the container."""
    if request.param == "host":
        return ""
    return f"modules: [apptainer/1.4.5]\ncontainer: {{image: {request.getfixturevalue('image').sandbox}}}\n"


def submit_work(lab, where="", command="python3 work.py {{ out }}", program=COUNTER, hold=(1,), **settings):
    """A job, and one that waits for it."""
    work = {"command": command, "result": "result.json", "resources": {"mem": "500M"}} | settings
    after = {"command": "cp {{ work.out }}/result.json {{ out }}", "result": "result.json"}
    lab.configure(where + "jobs: " + json.dumps({"work": work, "after": after}))
    lab.write("work.py", program)
    for attempt in hold:
        lab.flag(f"hold_{attempt}")
    lab("submit", "after")


def working(lab, attempt=1):
    lab.until(lambda: any(lab.folder.glob(f"outputs/hpc/runs/work/*/seed_0/ready_{attempt}")))
    return lab.one("work")["slurm_id"]


def finish(lab, attempts=2):
    """The result that reached the job downstream."""
    lab.until(lambda: lab.one("after")["state"] != "pending", timeout=200)
    lab("status", "--watch")
    assert lab.one("work")["attempts"] == attempts
    return json.loads((lab.out("after") / "result.json").read_text())


def saves(lab):
    return json.loads((lab.out("work") / "state.json").read_text())["saves"]


def test_1_a_real_time_limit_warns_saves_requeues_and_resumes(lab, image):
    where = f"modules: [apptainer/1.4.5]\ncontainer: {{image: {image.sandbox}}}\n"
    submit_work(lab, where, resources={"time": "1m", "mem": "500M"})
    task = working(lab)
    assert finish(lab) == {"saves": 1}
    assert saves(lab) == ["SIGUSR1"]
    assert lab.one("work")["slurm_id"] == task


def test_1_the_warning_passes_through_a_shell_and_requeues_are_bounded(lab, where, cluster):
    submit_work(lab, where, "trap 'echo tidy' EXIT; python3 work.py {{ out }} | cat", hold=(1, 2), restarts=1)
    for attempt in (1, 2):
        lab.run(["scancel", "--batch", "--signal=USR1", working(lab, attempt)])
    cluster.wait_idle()
    assert saves(lab) == ["SIGUSR1", "SIGUSR1"]
    assert [(run["state"], run["cause"]) for run in lab.runs()] == [
        ("failed", "time-limit"),
        ("skipped", "upstream-failed"),
    ]


def test_1_a_program_that_knows_no_warning_is_left_to_finish(lab, where):
    waits = "while [ -e flags/hold_1 ]; do sleep 0.1; done"
    submit_work(lab, where, "touch {{ out }}/ready_1; " + waits + "; echo 7 > {{ out }}/result.json")
    lab.run(["scancel", "--batch", "--signal=USR1", working(lab)])
    time.sleep(2)
    (lab.folder / "flags/hold_1").unlink()
    assert finish(lab, attempts=1) == 7


def test_2_preemption_resumes_and_is_never_shown_as_finished(lab, where):
    submit_work(lab, where)
    working(lab)
    urgent = [
        "sbatch",
        "--parsable",
        "-p",
        "urgent",
        "-N2",
        "--exclusive",
        "-o",
        "/dev/null",
        "--wrap",
        "sleep 600",
    ]
    rival = lab.run(urgent).stdout.strip()
    lab.until(lambda: lab.one("work")["state"] != "running")
    assert list(lab.states().values()) == ["pending", "pending"]
    lab.run(["scancel", rival])
    assert finish(lab) == {"saves": 1}
    assert saves(lab) == ["SIGTERM"]


def test_3_a_requeue_resumes_and_keeps_the_earlier_log(lab, where):
    submit_work(lab, where)
    lab.run(["scontrol", "requeue", working(lab)])
    assert finish(lab) == {"saves": 1}
    log = lab("logs", "work").stdout
    assert "working in attempt 1" in log
    assert "working in attempt 2" in log


def test_4_a_run_resumes_on_another_node(lab, where, cluster):
    submit_work(lab, where)
    working(lab)
    first = json.loads((lab.attempt("work") / "provenance.json").read_text())["node"]
    with cluster.node_failure(first):
        assert finish(lab) == {"saves": 0}
    assert json.loads((lab.attempt("work", number=2) / "provenance.json").read_text())["node"] != first
    assert (lab.out("work") / "ready_1").exists()


def grow(megabytes):
    return f"python3 work.py {megabytes}; " + "echo $SLURM_MEM_PER_NODE > {{ out }}/result.json"


def test_5_out_of_memory_is_tried_again_with_more(lab, where):
    submit_work(lab, where, grow(450), GREEDY, resources={"mem": "400M"})
    assert finish(lab) == 800


def test_5_memory_stops_at_its_ceiling(lab, cluster):
    submit_work(lab, "", grow(300), GREEDY, resources={"mem": "150M", "max_mem": "200M"})
    lab("status", "--watch", status=1)
    assert (lab.one("work")["cause"], lab.one("work")["attempts"]) == ("out-of-memory", 2)
    assert "200M of memory" in lab("explain", "work").stdout
    cluster.wait_idle()


def test_6_the_watchdog_ends_a_hang_keeps_its_stack_and_tries_again(lab, where):
    program = """
        import os, subprocess, sys, time
        def stuck_here():
            subprocess.Popen(["setsid", "sleep", "98761"])
            time.sleep(600)
        if os.environ["HPCJOBS_ATTEMPT"] == "1":
            stuck_here()
        open(sys.argv[1] + "/result.json", "w").write("1")
    """
    submit_work(lab, where, program=program, watchdog="10s")
    assert finish(lab) == 1
    assert "in stuck_here" in lab("logs", "work").stdout
    assert "sleep" in (lab.attempt("work") / "stacks.txt").read_text()
    assert "sleep 98761" not in lab.run(["ps", "-eo", "args"]).stdout


def test_7_exit_0_with_no_output_fails_and_names_the_file(lab, cluster):
    submit_work(lab, command="true")
    cluster.wait_idle()
    run = lab.one("work")
    assert (run["state"], run["cause"], run["attempts"]) == ("failed", "missing-output", 1)
    assert f"{run['dir']}/result.json" in lab("status").stdout
    assert lab.one("after")["state"] == "skipped"


def test_8_scancel_is_final(lab, where, cluster):
    submit_work(lab, where, retries=3)
    lab.run(["scancel", working(lab)])
    cluster.wait_idle()
    assert saves(lab) == ["SIGTERM"]
    assert [(run["state"], run["attempts"]) for run in lab.runs()] == [("cancelled", 1), ("skipped", 0)]


def test_9_the_log_folder_is_there_for_submit_and_in_a_fresh_clone(lab, cluster):
    lab.pipeline()
    lab("render", "fit", "-o", "fit.sbatch")
    lab.commit()
    lab.run(["rm", "-r", "outputs"])
    lab("submit", "fit", "--wait")
    lab.git("clone", "-q", ".", "clone")
    lab.folder /= "clone"
    lab.run(["sbatch", "--wait", "fit.sbatch"])
    assert lab.one("fit")["state"] == "done"


@pytest.mark.parametrize("moment", ["before", "after"])
def test_10_a_killed_submitter_leaves_no_orphan_and_no_double(lab, cluster, moment):
    lab.pipeline()
    hold = lab.flag("hold_fit_0")
    # Held, because a task that has started leaves its id in its own record.
    submits = '$REAL_SLURM/sbatch --hold "$@"' if moment == "after" else ""
    script = (
        f'#!/bin/bash\n[[ $* == *--test-only* ]] && exec $REAL_SLURM/sbatch "$@"\n{submits}\nkill -9 $PPID\n'
    )
    lab.write("bin/sbatch", script).chmod(0o755)
    env = {"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"}
    lab("submit", "score", "--seeds", "0", env=env, status=-signal.SIGKILL)
    assert lab.one("score")["cause"] == "not-submitted"
    assert lab.one("fit")["slurm_id"] == next(iter(cluster.queue()), None)

    lab("submit", "score", "--seeds", "0")
    assert len(cluster.queue()) == 2
    lab.run(["scontrol", "release", lab.one("fit")["slurm_id"]], status=None)
    hold.unlink()
    lab("status", "--watch")
    assert [lab.starts("fit", 0), lab.starts("score", 0)] == [1, 1]


def test_11_submits_at_once_queue_each_seed_once(lab, cluster):
    lab.pipeline()
    holds = [lab.flag(f"hold_fit_{seed}") for seed in range(3)]
    # A slow controller keeps each submit between its look at the queue and its sbatch.
    lab.write("bin/sbatch", '#!/bin/bash\nsleep 1\nexec $REAL_SLURM/sbatch "$@"\n').chmod(0o755)
    env = {"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"}
    submits = [lab.spawn("submit", "score", "--seeds", "0-2", env=env) for _ in range(3)]
    assert [submit.wait() for submit in submits] == [0, 0, 0]
    assert len(cluster.queue()) == 6
    for hold in holds:
        hold.unlink()
    lab("status", "--watch")


def test_11_bare_sbatch_twice_runs_each_seed_once(lab, cluster):
    lab.pipeline()
    holds = [lab.flag(f"hold_fit_{seed}") for seed in range(3)]
    lab("render", "fit", "--seeds", "0-2", "-o", "fit.sbatch")
    lab.run(["bash", "-c", "sbatch fit.sbatch & sbatch fit.sbatch & wait"])
    lab.until(lambda: list(cluster.queue().values()) == ["RUNNING"] * 3)
    assert set(lab.states().values()) == {"running"}
    for hold in holds:
        hold.unlink()
    lab("status", "--watch")
    assert [lab.starts("fit", seed) for seed in range(3)] == [1, 1, 1]


def test_12_an_sbatch_that_times_out_is_found_and_not_repeated(lab, cluster):
    lab.pipeline()
    hold = lab.flag("hold_fit_0")
    with cluster.controller_stalled():
        submit = lab.spawn("submit", "fit")
        assert "did not confirm" in submit.stderr.readline()
    assert submit.wait() == 0
    lab.until(lambda: lab.starts("fit", 0))
    assert list(cluster.queue()) == [lab.one("fit")["slurm_id"]]

    with cluster.controller_stalled():
        run = lab.one("fit")
        assert (run["state"], run["verified"]) == ("running", False)
        hold.unlink()
        lab.until((lab.attempt("fit") / "end.json").exists)
        assert lab.one("fit")["state"] == "done"
    assert lab.starts("fit", 0) == 1


def test_13_states_are_true_with_no_accounting_after_slurm_forgets(lab, cluster):
    lab.pipeline()
    for flag in ("fail_fit_1", "hold_fit_2", "hold_fit_3"):
        lab.flag(flag)
    with cluster.configured(AccountingStorageType=None, MinJobAge=2):
        lab("submit", "score", "--seeds", "0-3")
        lab.until(lambda: lab.starts("fit", 2) and lab.starts("fit", 3))
        start = json.loads((lab.attempt("fit", 2) / "start.json").read_text())
        lab.run(["scancel", start["slurm_id"]])
        os.kill(json.loads((lab.attempt("fit", 3) / "start.json").read_text())["pid"], signal.SIGKILL)
        lab.until(lambda: not lab.run(["squeue", "-h", "-t", "all"]).stdout, timeout=150)
        (lab.folder / "flags/hold_fit_3").unlink()
        assert lab.run(["sacct"], status=None).returncode
        assert [(run["state"], run["cause"]) for run in lab.runs()] == [
            *[("done", None), ("failed", "error"), ("cancelled", "cancelled"), ("failed", "lost")],
            *[("done", None)] + [("skipped", "upstream-failed")] * 3,
        ]


def test_14_more_seeds_than_an_array_holds_are_split(lab, cluster):
    lab.pipeline()
    lab.run(["scontrol", "update", "PartitionName=cpu", "State=DOWN"])
    try:
        assert lab("submit", "score", "--seeds", "0-1499").stderr.count("Submitted") == 4
        runs = lab.runs()
        assert {run["slurm_id"] for run in runs} == set(cluster.queue())
        assert [run["state"] for run in runs] == ["pending"] * 3000
        lab("cancel", "--seeds", "1-1000,1002-1498")
    finally:
        lab.run(["scontrol", "update", "PartitionName=cpu", "State=UP"])
    lab("status", "--watch", "--seeds", "0,1001,1499")
    (group,) = lab.groups("score")
    assert (group["seeds"], group["expected"]) == ({"0": 0.5, "1001": 0.51001, "1499": 0.51499}, 1500)


def test_15_a_submit_limit_says_what_fits_and_the_same_command_does_the_rest(lab, cluster):
    lab.pipeline()
    holds = [lab.flag(f"hold_fit_{seed}") for seed in range(4)]
    with cluster.submit_limit(6):
        message = lab("submit", "score", "--seeds", "0-3", status=1).stderr
        assert "room for 6 runs. Not submitted: score seeds 2-3" in message
        assert [run["cause"] for run in lab.runs("score")] == [None, None, "not-submitted", "not-submitted"]
        for hold in holds:
            hold.unlink()
        cluster.wait_idle()
        lab("submit", "score", "--seeds", "0-3", "--wait")
    assert [lab.starts(job, seed) for job in ("fit", "score") for seed in range(4)] == [1] * 8
