"""A program gets the warning that it would get under sbatch, however it is started."""

import json
import os
import signal
import sys

from lab import Lab
from testbed import needs

from hpcjobs.records.processes import all_processes

# Notes the first signal that it gets, and stops.
LISTENER = """
import os, pathlib, signal, sys, time
name = f"{sys.argv[1]}_{os.environ.get('RANK') or os.environ.get('SLURM_PROCID', 0)}"
def stop(number, frame):
    pathlib.Path("got", name).write_text(signal.Signals(number).name)
    time.sleep(1)  # A save takes a moment, and no launcher may cut it short.
    pathlib.Path("saved", name).touch()
    sys.exit(75)
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM):
    signal.signal(number, stop)
pathlib.Path("ready", name).touch()
time.sleep(600)
"""
UV = "uv run --offline --no-project --python /usr/bin/python3"


def prepare(lab, jobs, **top):
    lab.configure(json.dumps({"jobs": jobs, **top}))
    lab.write("listen.py", LISTENER)
    lab.run(["mkdir", "ready", "got", "saved"])


def names(lab, folder):
    return {path.name for path in (lab.folder / folder).iterdir()}


def got(lab):
    return {name: (lab.folder / "got" / name).read_text() for name in names(lab, "saved")}


def test_the_chosen_signal_passes_through_any_nesting(lab, cluster, image):
    boxed = f"apptainer exec --bind {lab.folder} --pwd {lab.folder} {image.sandbox}"
    starts = {  # With the number of programs that each starts.
        "srun": ("srun python3", 1),
        "uv": (f"{UV} python3", 1),
        "nodes": ("srun bash -c 'python3 \"$@\"; exit' -", 2),
        "boxed": (f"srun timeout 500 {boxed} python3", 1),
        "torchrun": (f"srun {UV} torchrun --standalone --nproc-per-node=2", 2),
    }
    jobs = {
        name: {"command": f"{start} listen.py {name}", "resources": {"mem": "3G"}}
        for name, (start, _) in starts.items()
    }
    jobs["nodes"]["resources"]["nodes"] = 2
    jobs["all"] = {"command": "true", "needs": list(starts)}
    prepare(lab, jobs, modules=["apptainer/1.4.5"], signal="USR2@90", restarts=0)
    lab("submit", "all")
    programs = {f"{name}_{rank}" for name, (_, count) in starts.items() for rank in range(count)}
    lab.until(lambda: names(lab, "ready") == programs, timeout=200)
    assert "#SBATCH --signal=B:USR1@90\n" in lab("render", "uv").stdout
    lab.run(["scancel", "--batch", "--signal=USR1", "--state=RUNNING", "--me"])
    cluster.wait_idle()
    assert got(lab) == dict.fromkeys(programs, "SIGUSR2"), lab.logs()
    assert {run["cause"] for run in lab.runs() if run["job"] != "all"} == {"time-limit"}


def test_a_scripts_own_signal_reaches_its_trap_or_its_step(lab, cluster):
    prepare(lab, {})
    head = "#!/bin/bash\n#SBATCH --mem=200M\n#SBATCH --no-requeue\n#SBATCH --signal="
    trap = "trap 'echo -n SIGUSR2 > got/trap_0; touch saved/trap_0; exit' USR2; touch ready/trap_0"
    lab.write("trap.sh", f"{head}B:USR2@50\n{trap}\nsleep 300 & wait\n")
    lab.write("step.sh", f"{head}TERM@50\nsrun python3 listen.py step\n")
    for script in ("trap.sh", "step.sh"):
        lab("submit", script)
    lab.until(lambda: len(names(lab, "ready")) == 2)
    lab.run(["scancel", "--batch", "--signal=USR1", "--me"])
    lab.until(lambda: len(got(lab)) == 2)
    assert got(lab) == {"trap_0": "SIGUSR2", "step_0": "SIGTERM"}


def test_a_trainer_with_loader_workers_saves_when_slurm_ends_every_process(lab, cluster):
    program = """
        import pathlib, sys, time, torch
        from hpcjobs.training import Interruption
        with Interruption() as interrupted:
            for batch in torch.utils.data.DataLoader(range(9999), num_workers=1, prefetch_factor=1):
                pathlib.Path("ready").touch()
                time.sleep(0.5)
                if interrupted:
                    pathlib.Path("saved").touch()
                    break
    """
    lab.write("fit.py", program)
    lab.configure(json.dumps({"jobs": {"fit": {"command": [sys.executable, "fit.py"]}}}))
    lab("submit", "fit")
    lab.until((lab.folder / "ready").exists)
    lab.run(["scancel", "--me"])
    cluster.wait_idle()
    assert (lab.folder / "saved").exists(), lab.logs()


def test_a_program_can_still_read_its_image_after_term_has_hit_every_process(tmp_path, image):
    """Without Slurm, whose user may not be allowed to use FUSE, and would unpack the image."""
    lab = Lab(tmp_path)
    program = """
        import signal, time
        def save(*_):
            time.sleep(1)
            import xml.dom.minidom
            open("saved", "w").close()
            raise SystemExit(75)
        signal.signal(signal.SIGTERM, save)
        time.sleep(2)
        open("ready", "w").close()
        time.sleep(60)
    """
    lab.write("fit.py", program)
    lab.configure(f"container: {{image: {image.sif}}}\njobs: {{fit: {{command: python3 fit.py}}}}")
    env = {"PATH": f"{needs.apptainer()}/bin:{os.environ['PATH']}", "APPTAINER_USERNS": "1"}
    with lab.spawn("submit", "fit", env=env):
        lab.until((tmp_path / "ready").exists)
        tree = [json.loads((lab.attempt("fit") / "start.json").read_text())["pid"]]
        for pid in tree:
            tree += [entry.pid for entry in all_processes() if entry.parent == pid]
        for pid in tree:
            os.kill(pid, signal.SIGTERM)
    assert (tmp_path / "saved").exists(), lab.logs()


def test_a_preemption_that_sends_the_warning_spends_no_restart(lab, cluster):
    command = "[ $HPCJOBS_ATTEMPT = 3 ] || python3 listen.py $HPCJOBS_ATTEMPT"
    prepare(lab, {"fit": {"command": command, "restarts": 1, "resources": {"mem": "200M"}}})
    urgent = ["sbatch", "-p", "urgent", "-N2", "--exclusive", "-o", "/dev/null", "--wrap", "true"]
    with cluster.configured(PreemptParameters="send_user_signal"):
        lab("submit", "fit")
        for attempt, grace in ((1, 20), (2, 0)):
            lab.run(["scontrol", "update", "PartitionName=cpu", f"GraceTime={grace}"])
            lab.until((lab.folder / f"ready/{attempt}_0").exists)
            lab.run(urgent)
            lab.until((lab.attempt("fit", number=attempt) / "end.json").exists)
        cluster.wait_idle()
    ends = [json.loads((lab.attempt("fit", number=n) / "end.json").read_text()) for n in (1, 2, 3)]
    assert [end["cause"] for end in ends] == ["preempted", "preempted", None]
    assert got(lab)["1_0"] == "SIGUSR1"
