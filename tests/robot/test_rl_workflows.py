"""The `rl` job, the shipped examples and the benchmark, through `hpcjobs submit` on this machine."""

import re
import sys

import pytest
from lab import CHECKOUT
from robot.launcher import read_json
from robot.rl_records import groups_between_syncs, last_attempt, updates

from hpcjobs.request import open_project
from hpcjobs.robot.rl.__main__ import parser

SMALL = ["groups=2", "mini_batch=2", "k=2", "max_groups=2", "validation_starts=0", "workers=1"]


def test_the_job_has_the_programs_flags_and_defaults(lab):
    lab.configure("")
    flags = {action.dest: action.default for action in parser()._actions}
    params = open_project(lab.folder).jobs["rl"].params
    assert set(params) == set(flags) - {"help", "seed", "out"}
    for name in set(params) - {"dataset", "tasks", "warm_start"}:
        default = params[name].default
        assert str(default and default.template[0]).lower() == str(flags[name]).lower(), name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["k=1"], "k must be at least 2"),
        (["tasks=PokeCube"], "`train`, which does not learn PokeCube. To learn it from scratch"),
        (["algorithm=sac", "tasks=PokCube"], 'Did you mean "PokeCube"?'),
        (["algorithm=sac", "tasks=TwoRobotPickCube"], "with one robot and a test of success"),
        (["tasks=gym:Pendulum-v1"], "GRPO improves a policy that you have"),
        (["algorithm=sac", "tasks=PokeCube", "curriculum=phases"], "starts episodes along demonstrations"),
        (["algorithm=sac", "policy=lab:make"], "only GRPO trains a policy of your own"),
        (["algorithm=sac", "reward=shaped.py"], "Use dense, success or"),
        (["train.obs_mode=rgb"], "RL trains our policy from state"),
        (["mode=async", "staleness=-1"], "rl.staleness: -1 is out of range"),
        (["mode=async", "algorithm=ppo"], "mode=async is for GRPO"),
        (["bandit_lr=0.2"], "applies only when `curriculum == 'bandit'`"),
    ],
)
def test_a_knob_that_cannot_work_is_refused_before_anything_runs(lab, words, message):
    assert message in lab.refuses("submit", "rl", "--site", "local", *words)


@pytest.mark.parametrize(
    ("words", "jobs"),
    [
        ([], {"demos", "train", "rl"}),
        (["algorithm=sac", "tasks=PushCube"], {"demos", "rl"}),
        (["algorithm=sac", "tasks=PushCube", "dataset="], {"rl"}),
        (["algorithm=ppo", "tasks=PokeCube"], {"rl"}),
        (["algorithm=sac", "tasks=gym:Pendulum-v1"], {"rl"}),
        (["algorithm=sac", "warm_start=hpcjobs.yaml"], {"rl"}),
        (["algorithm=ppo", "warm_start={{ train.out }}/best.pt"], {"demos", "train", "rl"}),
    ],
)
def test_only_the_jobs_that_it_can_use_run_before_it(lab, words, jobs):
    lab.configure("")
    said = lab("submit", "rl", "--site", "local", "--dry-run", *words).stdout
    assert set(re.findall(r"(?m)^(demos|train|rl)\b", said)) == jobs


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rl", "algorithm=sac", "reward=rewards:gentl"], 'has no "gentl". Did you mean "gentle"?'),
        (["rl", "algorithm=sac", "reward=reward:gentle"], 'module "reward". Did you mean "rewards"?'),
        (["rl", "algorithm=sac", "tasks=mysim:walk"], 'has a module "mysim"'),
        (["eval-rollout", "policy=rewards:make", "tasks=PushCube"], 'rewards.py has no "make"'),
        (["eval-rollout", "imports=my_tasks"], 'has a module "my_tasks"'),
        (["rl", "algorithm=sac", "reward=rewards:gentle"], None),
        (["rl", "algorithm=sac", "reward=rewards:imported"], None),
        (["rl", "algorithm=sac", "reward=everything:gentle"], None),
        (["rl", "algorithm=sac", "reward=statistics:mean"], None),
    ],
)
def test_the_users_code_is_looked_for_and_not_run(lab, words, message):
    lab.configure("")
    (lab.folder / "rewards.py").write_text(
        "from lab import imported\ndef gentle(step): ...\nraise SystemExit(9)"
    )
    (lab.folder / "everything.py").write_text("from rewards import *")
    command = ["submit", *words, "--site", "local", "--dry-run"]
    assert message in lab.refuses(*command) if message else "rl" in lab(*command).stdout


def test_the_login_node_knows_maniskills_tasks():
    from hpcjobs.plan.rl import MANISKILL_TASKS
    from hpcjobs.robot.envs.maniskill import task_names

    assert {f"{name}-v1" for name in MANISKILL_TASKS} <= set(task_names())


def test_a_diverged_seed_has_the_cause_nan_loss(lab, dataset):
    words = ["algorithm=ppo", "lr=1e30", f"dataset={dataset}", "tasks=PushCube", *SMALL]
    lab("submit", "rl", "--site", "local", *words, status=1)
    assert lab.one("rl")["cause"] == "nan-loss"


def test_gated_rl_goes_from_demonstrations_to_a_verdict_and_falls_back(lab):
    lab.copy_example("gated_rl")
    small = ["eval-rollout.max_groups=4", "rl.max_groups=4", "rl.updates=1", "rl.groups=2", "rl.k=2"]
    lab("submit", "verdict", "baseline.level=0", "rl.validation_starts=2", *small)
    baseline = lab.out("baseline")
    assert (baseline / "chosen.pt").read_bytes() == (lab.out("train") / "best.pt").read_bytes()
    before, result = read_json(baseline / "baseline.json"), read_json(lab.out("rl") / "rl.json")
    assert result["_training"]["warm_start_digest"] == before["_meta"]["checkpoint_digest"]
    assert result["_before"]["_held_out"] == before["_held_out"]
    assert lab.groups("rl")[0]["seeds"] == {"0": result["_held_out"]["pass1"]}
    (verdict,) = lab.folder.glob("outputs/hpc/*/verdict/*/shared/verdict.txt")
    assert "stage=after against stage=before: _held_out.pass1" in verdict.read_text()

    lab("submit", "baseline", "level=2", small[0])
    fallback = lab.out("baseline", 0, "level=2")
    assert not read_json(fallback / "gate.json")["passed"]
    assert "/earlier/" in read_json(fallback / "baseline.json")["_meta"]["checkpoint"]
    assert (fallback / "chosen.pt").read_bytes() != (baseline / "chosen.pt").read_bytes()


def test_async_grpo_keeps_its_bound_and_weighs_its_tasks(lab, dataset, checkpoint):
    pytest.importorskip("ray")
    lab.copy_example("async_grpo")
    # One node needs no launcher: the program starts its own Ray.
    config = lab.folder / "hpcjobs.yaml"
    config.write_text(config.read_text().replace("ray: true", "ray: false"))
    given = [f"dataset={dataset}", f"warm_start={checkpoint}", "resources.nodes=1"]
    lab("submit", "rl", *given, "updates=6", "sync_every=2", *SMALL)
    assert groups_between_syncs(last_attempt(lab.out("rl"))) == [6, 6, 4]
    last = updates(lab.out("rl"))[-1]
    assert last["bandit/PickCube-v1/weight"] + last["bandit/PushCube-v1/weight"] == pytest.approx(1)


def test_adaptive_difficulty_raises_the_level_of_a_task_that_goes_well(lab, dataset, checkpoint):
    lab.copy_example("adaptive_difficulty")
    given = [f"dataset={dataset}", f"warm_start={checkpoint}", "tasks=PushCube", "curve_starts=1"]
    lab("submit", "rl", *given, "updates=3", "difficulty_window=2", "noise=0.02", *SMALL)
    rows = updates(lab.out("rl"))
    assert rows[-1]["difficulty/PushCube-v1/target"] == 2
    assert rows[-1]["difficulty/PushCube-v1/dist_d1"] == pytest.approx(0.2 + 0.5 * 2 / 8)


def test_phases_go_forward_and_each_checkpoint_is_pushed(lab, dataset):
    lab.copy_example("phases")
    quick = ["phase_thresholds=[0,0]", "phase_episodes=8", "phase_window=4", "updates=5"]
    lab("submit", "rl", f"dataset={dataset}", *quick, *SMALL)
    assert [row["phases/phase"] for row in updates(lab.out("rl"))] == [1, 2, 2, 3, 3]
    (pushed,) = lab.folder.glob("pushed/*/seed_0/policy.pt")
    assert pushed.read_bytes() == (lab.out("rl") / "final.pt").read_bytes()


def test_the_benchmarks_short_form_meets_its_goals(lab):
    said = lab.run([sys.executable, CHECKOUT / "benchmarks/learning.py", "--short"], timeout=900).stdout
    assert said.count("PASS") == 3
