"""Whole commands on the login node, beside submitit, Hydra's launcher and a plain pandas script.

python benchmarks/login_node.py [start] [submit] [large] [task]
python benchmarks/login_node.py sweep PEER     # PEER is a checkout of another version of hpcjobs

The first form needs the test cluster's programs, strace, GNU time and hydra-submitit-launcher.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from on_testbed import (
    HPCJOBS,
    both_versions,
    copy_seed_0,
    heading,
    main,
    medians,
    processor_time,
    project,
    run,
    show,
    timed,
    wait_until_idle,
)

CONFIG = """
jobs:
  a:
    command: |
      echo "{\\"success\\": 0.$RANDOM, \\"rate\\": {{ lr }}}" > {{ out }}/result.json
    params: {lr: 1}
    result: result.json
    metric: success
    resources: {mem: 200M}
"""
SUBMITIT = """
import sys, submitit
executor = submitit.SlurmExecutor(sys.argv[1])
executor.update_parameters(time=60, mem="200M", array_parallelism=1000)
print(executor.map_array(abs, range(int(sys.argv[2])))[0].job_id.split("_")[0])
"""
STATES = """
import collections, sys, submitit
jobs = [submitit.SlurmJob("logs", f"{array}_{index}") for array in sys.argv[1:] for index in range(1000)]
print(collections.Counter(job.state for job in jobs))
"""
HYDRA = """
import hydra

@hydra.main(version_base=None)
def main(config):
    pass

main()
"""
PANDAS = """
import glob, json, pandas
rows = []
for path in glob.glob("outputs/hpc/runs/a/*/seed_*/result.json"):
    with open(path) as stream:
        rows.append({"group": path.split("/")[-3], **json.load(stream)})
print(pandas.DataFrame(rows).groupby("group")["success"].agg(["count", "mean", "std"]).to_string())
"""
PIPELINE = """
site: local
jobs:
  fit:
    command: >-
      python fit.py --lr {{ lr }} --width {{ width }} --steps {{ steps }} --seed {{ seed }} --out {{ out }}
    params: {lr: 3e-4, width: 64, steps: 1000}
    outputs: [best.pt]
  score:
    command: >-
      python score.py --checkpoint {{ fit.out }}/best.pt --noise {{ noise }} --out {{ out }}/result.json
    params: {noise: 0}
    result: result.json
"""
RANDOM_SWEEP = """
job: fit
grid: {steps: [1000, 2000, 4000, 8000]}
random: {count: 2500, params: {lr: {log_uniform: [1e-5, 1e-2]}, width: {int: [1, 100000]}}}
"""
HUNDRED = ",".join(map(str, range(1, 101)))
SWEEPS = {
    "a grid": ["fit", f"lr={HUNDRED}", f"width={HUNDRED}"],
    "a sweep file": ["--sweep", "random.yaml"],
    "100 upstream runs": ["score", f"fit.lr={HUNDRED}", f"noise={HUNDRED}"],
    "10,000 upstream runs": ["score", f"fit.lr={HUNDRED}", f"fit.width={HUNDRED}"],
}
STATUS = [HPCJOBS, "status"]
PYTHON = [sys.executable, "-c"]


def file_calls(command: list, cwd: Path) -> tuple[int, int]:
    """How many calls name a file of the project, and how many of those open a file or a folder."""
    trace = cwd.with_suffix(".trace")
    run("strace", "-f", "-e", "trace=%file", "-o", trace, *command, cwd=cwd)
    calls = [line for line in trace.read_text().splitlines() if re.match(rf'[^"]*"({cwd}/|[^/"])', line)]
    return len(calls), sum("openat(" in line for line in calls)


def megabytes(command: list, cwd: Path) -> float:
    run("/usr/bin/time", "-f", "%M", "-o", cwd.with_suffix(".kb"), *command, cwd=cwd)
    return int(cwd.with_suffix(".kb").read_text()) / 1024


def start() -> None:
    folder = project(CONFIG)
    run(HPCJOBS, "submit", "a", "--seeds", "0-2", "--wait", cwd=folder)
    commands = [[HPCJOBS, "--help"], STATUS, [*PYTHON, "import submitit"]]
    helped, status, peer = medians([lambda c=c: timed(c, folder) for c in commands], 21)
    show("--help, to importing submitit", helped, peer)
    show("status of 3 finished runs, to importing submitit", status, peer)


def until_hydra_has_queued() -> float:
    """Its launcher then waits for the jobs, so a stand-in for sbatch tells when the real one has returned."""
    folder = project("")
    (folder / "app.py").write_text(HYDRA)
    (folder / "sbatch").write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" && touch {folder}/queued\n')
    (folder / "sbatch").chmod(0o755)
    command = [sys.executable, "app.py", "-m", "+seed=0,1,2", "hydra/launcher=submitit_slurm"]
    began, env = time.time(), os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as child:
        while not (folder / "queued").exists() and child.poll() is None:
            time.sleep(0.05)
        child.terminate()
    return (folder / "queued").stat().st_mtime - began


def submit() -> None:
    run("scontrol", "update", "PartitionName=cpu", "State=DOWN")  # Jobs are queued, and none starts.
    for count in (3, 1000):
        ours, theirs = (
            [HPCJOBS, "submit", "a", "--seeds", f"0-{count - 1}"],
            [*PYTHON, SUBMITIT, "logs", count],
        )
        sides = [lambda c=c: timed(c, project(CONFIG)) for c in (ours, theirs)]
        times = medians(sides + [until_hydra_has_queued] * (count == 3), 9 if count == 3 else 5)
        show(f"submit {count:,} seeds, to a submitit script", *times[:2])
        if count == 3:
            show("submit 3 seeds, to Hydra having them queued", times[0], times[2])
    folders = project(CONFIG), project("")
    calls = [file_calls(command, folder)[0] for command, folder in zip((ours, theirs), folders, strict=True)]
    show("  files made", *(sum(path.is_file() for path in f.rglob("*")) - 1 for f in folders), "files")
    show("  calls that name a file", *calls, "calls")
    run("scancel", "--me")
    run("scontrol", "update", "PartitionName=cpu", "State=UP")


def finished_project(groups: int) -> Path:
    """Seed 0 of each group really runs. Its folders are copied for seeds 1 to 99."""
    folder = project(CONFIG)
    run(HPCJOBS, "submit", "a", "lr=" + ",".join(map(str, range(groups))), "--site", "local", cwd=folder)
    copy_seed_0(folder, 100)
    if len(json.loads(run(HPCJOBS, "status", "--json", cwd=folder))["runs"]) != 100 * groups:
        sys.exit("the copied runs were not all found")
    return folder


def large() -> None:
    small, folder, queued = finished_project(10), finished_project(100), project(CONFIG)
    status, collect, pandas = STATUS, [HPCJOBS, "collect", "a"], [*PYTHON, PANDAS]
    run("scontrol", "update", "PartitionName=cpu", "State=DOWN")
    states = [*PYTHON, STATES, *(run(*PYTHON, SUBMITIT, "logs", 1000, cwd=queued).strip() for _ in range(10))]
    while "UNKNOWN" in run(*states, cwd=queued):
        time.sleep(1)
    commands = ((status, folder), (states, queued), (status, small))
    ours, peer, tenth = medians([lambda c=c, f=f: timed(c, f) for c, f in commands], 7)
    show("status of 10,000 finished runs, to submitit's states", ours, peer)
    show("  to our own of 1,000", ours, tenth)
    show("  memory, to our own for 1,000", megabytes(status, folder), megabytes(status, small), "MB")
    print(
        "  it makes {:,} calls that name a file, and {:,} of them open one".format(
            *file_calls(status, folder)
        )
    )
    run("scancel", "--me")
    run(HPCJOBS, "submit", "a", "--seeds", "0-9999", cwd=queued)
    show(
        "status of 10,000 queued runs, to submitit's states",
        medians([lambda: timed(status, queued)], 3)[0],
        peer,
    )
    run("scancel", "--me")
    run("scontrol", "update", "PartitionName=cpu", "State=UP")
    sides = [lambda c=c, f=f: timed(c, f) for c, f in ((collect, folder), (pandas, folder), (collect, small))]
    ours, peer, tenth = medians(sides, 7)
    show("collect of 10,000 runs, to glob, json and pandas", ours, peer)
    show("  to our own of 1,000", ours, tenth)
    show("  memory, to our own for 1,000", megabytes(collect, folder), megabytes(collect, small), "MB")
    show("  calls that name a file", file_calls(collect, folder)[0], file_calls(pandas, folder)[0], "calls")


def task() -> None:
    """Each side's own script, around an empty task, timed inside a real job by a shell that starts it."""
    wrapper = project("") / "timed.sh"
    took = 'echo "$began $EPOCHREALTIME" >"$SLURM_SUBMIT_DIR/took"'
    wrapper.write_text(f'#!/bin/bash\nbegan=$EPOCHREALTIME\nbash "$@"\n{took}\n')

    def side(is_ours: bool) -> float:
        folder = project("jobs: {a: {command: 'true', resources: {mem: 200M}}}")
        if is_ours:
            run(HPCJOBS, "render", "a", "-o", "job.sh", cwd=folder)
            run("sbatch", "--array=0", wrapper, "job.sh", cwd=folder)
        else:
            run("scontrol", "update", "PartitionName=cpu", "State=DOWN")
            earlier = run(*PYTHON, SUBMITIT, "logs", 2, cwd=folder).strip()
            run("scancel", earlier)
            script = next(folder.glob("logs/*_submission.sh"))
            again = run("sbatch", "--parsable", "--array=0", wrapper, script, cwd=folder).strip()
            shutil.copy(folder / f"logs/{earlier}_0_submitted.pkl", folder / f"logs/{again}_0_submitted.pkl")
            run("scontrol", "update", "PartitionName=cpu", "State=UP")
        wait_until_idle()
        if not any(folder.glob("outputs/hpc/records/a/index/*@done@*" if is_ours else "logs/*_result.pkl")):
            sys.exit(f"the task in {folder} did not finish")
        began, ended = map(float, (folder / "took").read_text().split())
        return ended - began

    show("overhead in a task, to submitit's", *medians([lambda: side(True), lambda: side(False)], 7))


def sweep(peer: Path) -> None:
    """Processor time of dry runs, which must print the same in both versions. It needs no Slurm."""
    versions = both_versions(peer)
    heading()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hpcjobs.yaml").write_text(PIPELINE)
        (folder / "random.yaml").write_text(RANDOM_SWEEP)
        for work, words in SWEEPS.items():
            commands = [[*hpcjobs, "submit", *words, "--dry-run"] for hpcjobs in versions]
            if len({run(*command, cwd=folder) for command in commands}) > 1:
                sys.exit(f"the versions print different plans for {work}")
            times = medians([lambda c=c: processor_time(c, folder) for c in commands], 3)
            show(f"dry run of 10,000 points, {work}", *times)


def measure() -> None:
    heading()
    for part in (start, task, submit, large):
        if part.__name__ in sys.argv or len(sys.argv) == 2:
            part()


if __name__ == "__main__":
    if "sweep" not in sys.argv:
        main(measure)
    elif len(sys.argv) == 3 and sys.argv[1] == "sweep":
        sweep(Path(sys.argv[2]).absolute())
    else:
        sys.exit(__doc__)
