"""`shards=N`, on this machine, with a simulator that needs only numpy."""

import json
import shutil

import pytest

pytestmark = pytest.mark.slow
CONFIG = """
jobs:
  eval-rollout:
    params: {tasks: sim:a, policy: sim:Policy, max_groups: 6, group_batch_size: 1, device: cpu, workers: 1}
    resources: {cpus: 1, mem: 200M}
"""
SIMULATOR = """
import os, time
GOAL = 2

class Policy:
    obs_mode = "state"
    def __init__(self, checkpoint, device):
        self.shard = os.environ.get("HPCJOBS_SHARD", "0")[0]
        os.system(f"mkdir -p starts; echo x >> starts/shard_{self.shard}")
        assert not os.path.exists(f"flags/fail_{self.shard}"), "broken"
        self.episodes = 0
    def reset(self, seen):
        self.episodes += 1
        while self.episodes == 3 and os.path.exists(f"flags/hold_{self.shard}"):
            time.sleep(0.1)
    def act(self, seen):
        return [[[1]]] * len(seen)

class make:
    action_size, max_episode_steps = 1, 1
    def __init__(self, name): pass
    def reset(self, seed):
        self.seed = seed
        return seed
    def step(self, action):
        return self.seed, 0, False, False, {"success": self.seed % 6 < GOAL}
"""


@pytest.fixture
def lab(lab):
    lab.configure(CONFIG)
    lab.write("sim.py", SIMULATOR)
    return lab


def starts(lab):
    return [lab.starts("shard", number) for number in range(4)]


def result(lab):
    return json.loads((lab.out("eval-rollout") / "online_rollout.json").read_text())


def test_a_lost_shard_is_a_missing_seed_and_is_retried_alone(lab):
    flag = lab.flag("fail_2")
    lab("submit", "eval-rollout", "shards=3", status=1)
    (run,) = lab.runs()
    assert (run["state"], run["detail"][:12]) == ("failed", "shard 2 of 3")
    (group,) = lab.groups()
    assert (group["n"], group["expected"], group["mean"]) == (0, 1, None)
    assert "AssertionError: broken" in lab("explain").stdout and "shard 2 of 3" in lab("logs").stderr

    flag.unlink()
    lab("retry")
    sharded = result(lab)
    assert (starts(lab), lab.groups("--strict")[0]["mean"]) == ([0, 1, 2, 1], 2 / 6)
    for words in ([], ["shards=2"]):
        assert "Already done" in lab("submit", "eval-rollout", *words).stderr
    lab("submit", "eval-rollout", "--force")
    assert (result(lab), starts(lab)) == (sharded, [1, 1, 2, 1])


def test_a_refusal_on_the_node_is_shown_in_the_programs_own_words(lab):
    words = "execute is 2, but sim:Policy gives only 1"
    lab("submit", "eval-rollout", "execute=2", "shards=2", status=1)
    assert words in lab.one("eval-rollout")["detail"]
    explained = lab("explain").stdout
    assert words in explained and "submit the job with the right one" in explained and "k: 1" not in explained


def test_a_further_checkpoint_makes_the_best_one_stale_and_a_log_beside_it_does_not(lab):
    first = lab.write("runs [a]/0/$1.pt", "x")
    lab("submit", "eval-rollout", "checkpoint=runs [a]/{{ seed }}/*.pt", "validation_starts=2", "shards=2")
    lab.write("runs [a]/0/train.log", "x")
    assert lab.one("eval-rollout")["state"] == "done"
    shutil.copy2(first, first.with_name("2.pt"))
    run = lab.one("eval-rollout")
    assert (run["state"], run["detail"]) == ("stale", "runs [a]/0/2.pt is new")
    lab("retry")
    assert [point["step"] for point in result(lab)["_checkpoints"]] == [1, 2]


def test_an_edit_to_what_the_shards_used_outdates_the_run(lab):
    lab("submit", "eval-rollout", "shards=2")
    lab.write("plot.py", "")
    assert lab.one("eval-rollout")["outdated"] == []
    lab.write("sim.py", SIMULATOR.replace("GOAL = 2", "GOAL = 3"))
    assert lab.one("eval-rollout")["outdated"] == ["sim.py"]
    assert "sim.py" in lab.refuses("submit", "eval-rollout", "shards=2")
    lab("submit", "eval-rollout", "shards=2", "--redo")
    assert (starts(lab), lab.groups("--strict")[0]["mean"]) == ([0, 2, 2, 0], 3 / 6)


def test_shards_of_different_code_are_merged_only_when_that_is_accepted(lab):
    flag = lab.flag("fail_2")
    lab("submit", "eval-rollout", "shards=2", status=1)
    flag.unlink()
    lab.write("sim.py", SIMULATOR + "LOGGING = True\n")
    assert "sim.py" in lab.refuses("retry")
    lab("accept", "eval-rollout")
    lab("retry")
    assert (starts(lab), lab.groups("--strict")[0]["mean"]) == ([0, 1, 2, 0], 2 / 6)


def test_status_shows_one_row_with_the_total_and_cancel_stops_every_shard(lab):
    lab.flag("hold_2")
    submit = lab.spawn("submit", "eval-rollout", "shards=2")
    lab.until(lambda: "2 shards: 1 done, 1 running: 4/6 episodes" in lab("status").stdout)
    assert lab("status").stdout.count("eval-rollout") == 1
    assert "is live in 2 shards" in lab.refuses("submit", "eval-rollout", "shards=3")
    lab("cancel", "eval-rollout")
    submit.wait(60)
    assert lab.states() == {("eval-rollout", 0): "cancelled"}
    (lab.folder / "flags/hold_2").unlink()
    lab("retry")
    assert "resuming at 1/3" in lab("logs").stdout and result(lab)["_held_out"]["episodes"] == 6
