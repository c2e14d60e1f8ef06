"""The whole pipeline on its default flags: the policy has to work."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from robot.launcher import NO_VULKAN, flags, read_json

RUNS = {"0": {"seed": 0}, "1": {"seed": 1}, "untrained": {"steps": 0}}


def run(name, cpus, **values):
    env = {**os.environ, **NO_VULKAN, "HPCJOBS_CPUS": str(cpus), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", f"hpcjobs.robot.{name}", *flags(**values)], env=env, check=True)


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("pipeline")
    shared = {"dataset": root / "demos", "device": "cpu"}

    def train_and_evaluate(name):
        out = root / name / "online_rollout.json"
        run("train", 1, **shared, out=out.parent, **RUNS[name])
        run("eval_rollout", 1, **shared, checkpoint=out.parent / "best.pt", out=out, sim_backend="physx_cpu")
        return read_json(out)

    run("demos", 2, out=root / "demos")
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(RUNS, pool.map(train_and_evaluate, RUNS), strict=True))


@pytest.mark.parametrize("seed", "01")
def test_a_trained_policy_succeeds_on_held_out_starts(results, seed):
    assert sum(not key.startswith("_") for key in results[seed]) >= 5
    assert results[seed]["PushCube-v1"]["pass1"] >= 0.8
    assert results[seed]["_held_out"]["pass1"] >= 0.65


def test_an_untrained_policy_is_near_chance(results):
    assert results["untrained"]["_held_out"]["pass1"] <= 0.1


def test_all_seeds_face_the_same_starts(results):
    starts = {tuple((e["task"], e["start_seed"]) for e in result["_episodes"]) for result in results.values()}
    assert len(starts) == 1
