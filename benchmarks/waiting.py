"""Policies that leave the job's cores idle, as one on a GPU or behind a server does.

python benchmarks/waiting.py overlap   one that takes as long as the simulation, with and without `overlap`
python benchmarks/waiting.py shards    one that mostly waits, in four shards and in one, on the tests' Slurm
"""

import json
import os
import shutil
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import on_testbed
import random_policy
from on_testbed import HPCJOBS, project, run
from random_policy import RandomPolicy

TASK, STEPS = "PokeCube-v1", 50
POLICY = RandomPolicy("pd_ee_delta_pose", 7, h=5)
CALLS = STEPS // POLICY.h
OVERLAP_EPISODES, ROUNDS = 320, 3
SHARDS_EPISODES, SHARDS_WAIT = 128, 0.3


def overlap() -> None:
    from rollouts_setup import Evaluated, apart, scratch_folder, timed_evaluation

    def play(policy: RandomPolicy) -> Evaluated:
        os.environ[random_policy.VARIABLE] = policy.as_json()
        flags = random_policy.FLAG, "--workers=1"
        return apart(os.sched_getaffinity(0), timed_evaluation, scratch, [TASK], OVERLAP_EPISODES, *flags)

    with scratch_folder() as scratch:
        print(f"{OVERLAP_EPISODES} episodes of {TASK} in one worker, in seconds")
        ratios = []
        for _ in range(ROUNDS):
            alone = play(POLICY).seconds
            slow = replace(POLICY, wait=alone / OVERLAP_EPISODES / CALLS)
            in_turn, overlapped = play(slow), play(replace(slow, overlap=True))
            if in_turn.result != overlapped.result:
                sys.exit("overlapping changed the result")
            ratios.append(in_turn.seconds / overlapped.seconds)
            print(
                f"the simulation {alone:.1f}, one after the other {in_turn.seconds:.1f}, "
                f"overlapped {overlapped.seconds:.1f}: {ratios[-1]:.2f}x"
            )
        print(f"median: {statistics.median(ratios):.2f}x")


def shards() -> None:
    params = {"policy": "random_policy:from_environment", "tasks": [TASK], "max_groups": SHARDS_EPISODES}
    job = {
        "params": params | {"checkpoint": "", "dataset": "", "device": "cpu"},
        "env": {random_policy.VARIABLE: replace(POLICY, wait=SHARDS_WAIT).as_json()},
        "resources": {"cpus": 1, "mem": "1500M", "time": "30m"},
    }
    seconds, results = [], []
    for count in (1, 4):
        folder = project(json.dumps({"jobs": {"eval-rollout": job}}))
        shutil.copy(Path(__file__).with_name("random_policy.py"), folder)
        began = time.perf_counter()
        run(HPCJOBS, "submit", "eval-rollout", f"shards={count}", cwd=folder)
        on_testbed.wait_until_idle()
        seconds.append(time.perf_counter() - began)
        (done,) = json.loads(run(HPCJOBS, "status", "--json", cwd=folder))["runs"]
        results.append(json.loads(Path(done["dir"], "online_rollout.json").read_text()))
    if results[0] != results[1]:
        sys.exit("the shards changed the result")
    print(f"from submit to the result: {seconds[0]:.0f} s whole, {seconds[1]:.0f} s in four shards")
    print(f"{seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    if sys.argv[-1] == "overlap":
        overlap()
    elif sys.argv[-1] == "shards":
        on_testbed.main(shards)
    else:
        sys.exit(__doc__)
