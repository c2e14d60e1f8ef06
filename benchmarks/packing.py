"""200 short runs on the tests' Slurm, one to a task and packed: python benchmarks/packing.py"""

import json
import sys
import time

from on_testbed import HPCJOBS, heading, main, project, run, show, wait_until_idle

CONFIG = "jobs: {a: {command: sleep 0.2, pack: %s, resources: {cpus: 1, mem: 200M, time: 5m, gpu: 1g.10gb}}}"


def wall_time(pack: str) -> float:
    folder, began = project(CONFIG % pack), time.perf_counter()
    run(HPCJOBS, "submit", "a", "--seeds", "0-199", cwd=folder)
    wait_until_idle()
    seconds = time.perf_counter() - began
    states = [each["state"] for each in json.loads(run(HPCJOBS, "status", "--json", cwd=folder))["runs"]]
    if states != ["done"] * 200:
        sys.exit(f"with pack {pack}, only {states.count('done')} runs are done")
    return seconds


def measure() -> None:
    heading()
    unpacked = wall_time("1")
    for pack in ("25", "{size: 25, at_once: 4}"):
        show(f"pack: {pack}, to none", wall_time(pack), unpacked, "s")


if __name__ == "__main__":
    main(measure)
