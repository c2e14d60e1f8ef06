"""A pipeline under random faults and commands, checked against a journal that its program writes.

HPCJOBS_TEST_CHAOS=20 runs twenty seeded rounds, each longer than the one that CI runs.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import statistics
import time

import pytest

ROUNDS = int(os.environ.get("HPCJOBS_TEST_CHAOS", "0"))
SEEDS = range(4)
JOBS = """
jobs:
  fit:
    command: python3 -S work.py fit {{ seed }} {{ out }}
    outputs: [best.pt]
    resources: {mem: 200M}
  score:
    command: python3 -S work.py score {{ seed }} {{ out }} {{ fit.out }}/best.pt
    result: result.json
    metric: success
    resources: {mem: 200M}
"""
# A fresh `fit` draws a value, so a score of an earlier fit can be told from one of the last.
PROGRAM = """
import json, os, random, sys, time
job, seed, out = sys.argv[1:4]
writer = os.urandom(4).hex()
def note(event, value):
    with open(f"journal/{job}_{seed}", "a") as journal:
        journal.write(json.dumps([writer, event, value]) + "\\n")
def save(name, value):
    with open(f"{out}/{name}.part", "w") as stream:
        json.dump(value, stream)
    os.replace(f"{out}/{name}.part", f"{out}/{name}")
if job == "score":
    step, value = 30, json.load(open(sys.argv[4]))
elif os.path.exists(f"{out}/last.pt"):
    step, value = json.load(open(f"{out}/last.pt"))
else:
    step, value = 0, random.randrange(10**6) / 10**6
note("began", [os.getpid(), step])
while step < 40:
    step += 1
    note("step", step)
    if job == "fit":
        save("last.pt", [step, value])
    time.sleep(0.15)
note("made", value)
save(*(("best.pt", value) if job == "fit" else ("result.json", {"success": value})))
"""


class Chaos:
    def __init__(self, lab, seed):
        self.lab = lab
        self.random = random.Random(seed)
        self.harmed = set()  # Seeds that may stay unfinished until someone submits them again.

    def journal(self, job, seed):
        path = self.lab.folder / f"journal/{job}_{seed}"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def made(self, job, seed):
        return [value for _, event, value in self.journal(job, seed) if event == "made"]

    def running(self):
        """One of the attempts that have begun and not ended: its seed, its job and its record."""
        paths = sorted(self.lab.folder.glob("outputs/hpc/records/*/*/seed_*/attempt_*/start.json"))
        live = self.lab.cluster.queue()
        starts = [
            (path, json.loads(path.read_text())) for path in paths if not path.with_name("end.json").exists()
        ]
        starts = [(path, start) for path, start in starts if live.get(start["slurm_id"]) == "RUNNING"]
        if starts:
            path, start = self.random.choice(starts)
            return int(path.parts[-3].removeprefix("seed_")), path.parts[-5], start
        return None

    def kill(self, pid):
        """Only if the id is still that of a process of this project."""
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == str(self.lab.folder):
                os.kill(pid, signal.SIGKILL)

    def fault(self, kind, seed, job, start):
        if kind == "requeue":
            self.lab.run(["scontrol", "requeue", start["slurm_id"]], status=None)
            return
        self.harmed.add(seed)
        if kind == "scancel":
            self.lab.run(["scancel", start["slurm_id"]], status=None)
        elif kind == "kill-supervisor":
            self.kill(start["pid"])
        else:
            for pid, _ in [value for _, event, value in self.journal(job, seed) if event == "began"][-1:]:
                self.kill(pid)

    def command(self, kind):
        seed, job = self.random.choice(SEEDS), self.random.choice(["fit", "score"])
        words = {
            "submit": ["submit", "score", "--seeds", "0-3"],
            "retry": ["retry"],
            "force": ["submit", job, "--force", "--seeds", seed],
            "cancel": ["cancel", job, "--seeds", seed],
            "clean": ["clean", "--yes"],
        }[kind]
        if kind in ("cancel", "force"):
            self.harmed.add(seed)
        assert self.lab(*words, status=None).returncode in (0, 1, 2)

    def act(self, count):
        faults = ["requeue", "kill-supervisor", "kill-program", "scancel"]
        kinds = [*faults, "requeue", "submit", "submit", "retry", "force", "force", "cancel", "clean"]
        rounds = (self.random.sample(kinds, len(kinds)) for _ in itertools.count())
        for kind in itertools.islice(itertools.chain.from_iterable(rounds), count):
            time.sleep(self.random.random())
            if kind not in faults:
                self.command(kind)
            elif victim := self.running():
                self.fault(kind, *victim)

    def check_scores(self):
        """Each counted seed has the value of its last fit. Returns the seeds that count."""
        reply = self.lab("collect", "score", "--format", "json", status=None).stdout
        groups = json.loads(reply)["groups"] if reply else []
        seeds = {int(seed): value for group in groups for seed, value in group["seeds"].items()}
        assert seeds == {seed: self.made("fit", seed)[-1] for seed in seeds}
        if seeds:
            assert groups[0]["mean"] == pytest.approx(statistics.mean(seeds.values()))
        return set(seeds)

    def check_writers(self):
        for job, seed in itertools.product(("fit", "score"), SEEDS):
            turns = [writer for writer, _ in itertools.groupby(line[0] for line in self.journal(job, seed))]
            assert len(turns) == len(set(turns)), f"two programs wrote {job} seed {seed} at once"


@pytest.mark.parametrize("seed", range(ROUNDS or 1))
def test_no_two_writers_no_run_stuck_and_every_mean_right(lab, cluster, seed):
    lab.configure(JOBS)
    lab.write("work.py", PROGRAM)
    lab.run(["mkdir", "journal"])
    chaos = Chaos(lab, seed)
    lab("submit", "score", "--seeds", "0-3")
    lab.until(chaos.running)
    chaos.act(36 if ROUNDS else 12)
    cluster.wait_idle()
    runs = lab.runs()
    assert not [run for run in runs if run["state"] in ("pending", "running") or not run["verified"]]
    assert set(SEEDS) - chaos.check_scores() <= chaos.harmed, lab("status").stdout
    lab("submit", "score", "--seeds", "0-3", "--wait")
    assert chaos.check_scores() == set(SEEDS)
    chaos.check_writers()
