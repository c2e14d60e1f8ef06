"""A restart is made only where it can help."""

import json

from lab import GREEDY

# Counts up from where it saved, or from zero. It says that it is ready once it has logged a few steps.
TRAINER = """
import os, pathlib, signal, subprocess, sys, time
kind, state = sys.argv[1], pathlib.Path(sys.argv[2], "state")
step = first = int(state.read_text()) if kind == "resumes" and state.exists() else 0
def stop(*_):
    if kind == "requeues":
        state.write_text("a checkpoint")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # So Slurm kills it, and the supervisor with it.
        subprocess.call(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])
        time.sleep(60)
    state.write_text(str(step))
    sys.exit(1)
if kind != "silent":
    signal.signal(signal.SIGUSR1, stop)
while step < 9:
    step += 1
    if kind in ("resumes", "forgets"):
        print("global_step", step, flush=True)
    if step == first + 3 and step < 9:
        pathlib.Path(f"ready_{kind}").touch()
        time.sleep(600)
"""


def test_only_a_run_that_gets_further_is_restarted_again_and_again(lab, cluster):
    lab.write("fit.py", TRAINER)
    job = {"command": "python3 fit.py {{ kind }} {{ out }}", "params": {"kind": "x"}, "restarts": 2}
    job["signal"] = "USR1@15"
    lab.configure(json.dumps({"jobs": {"fit": job | {"resources": {"mem": "200M"}}}}))
    # The last task's job id is the array's, so its requeue must not take the others with it.
    lab("submit", "fit", "kind=resumes,forgets,silent,requeues")

    tasks = {run["params"]["kind"]: run["slurm_id"] for run in lab.runs()}

    def warn_until_idle():
        for ready in lab.folder.glob("ready_*"):
            ready.unlink()
            lab.run(["scancel", "--batch", "--signal=USR1", tasks[ready.name.removeprefix("ready_")]])
        return not cluster.queue()

    cluster.wait_until(warn_until_idle, timeout=200)
    assert {run["params"]["kind"]: (run["state"], run["cause"], run["attempts"]) for run in lab.runs()} == {
        "resumes": ("done", None, 3),
        "forgets": ("failed", "no-progress", 2),
        "silent": ("failed", "no-progress", 2),
        "requeues": ("failed", "time-limit", 3),
    }
    assert "started from the beginning again" in lab("explain", "fit", "kind=forgets").stdout


def test_memory_behind_srun_is_raised_and_a_refused_increase_is_told(lab, cluster):
    lab.write("grow.py", GREEDY)
    lab.write("hold.py", 'import time; held = b"x" * (250 << 20); time.sleep(4)')
    command = "srun --mem=$(( SLURM_MEM_PER_NODE / 2 )) python3 hold.py"
    jobs = {
        "step": {"command": command, "resources": {"mem": "400M"}},
        "capped": {"command": "python3 grow.py 900", "resources": {"mem": "200M"}},
    }
    lab.configure(json.dumps({"jobs": jobs}))
    # As a site's submit plugin may, which this cluster lacks.
    refuses = '[[ $* == *MinMemory* ]] && { echo "Access/permission denied" >&2; exit 1; }'
    lab.write("bin/scontrol", f'#!/bin/bash\n{refuses}\nexec $REAL_SLURM/scontrol "$@"\n').chmod(0o755)
    lab("submit", "step")
    lab("submit", "capped", env={"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"})
    cluster.wait_idle()
    step, capped = lab.one("step"), lab.one("capped")
    assert (step["state"], step["attempts"]) == ("done", 2), lab.logs()
    assert (capped["cause"], capped["attempts"]) == ("out-of-memory", 1)
    assert "400M of memory was refused" in capped["detail"]
