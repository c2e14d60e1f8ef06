import json
import math
import shutil

import pytest
from lab import STEP

import hpcjobs
from hpcjobs.store.catalog import RunRecord

CONFIG = "jobs: {e: {command: 'cp {{ seed }}.json {{ out }}/r.json', result: r.json, params: {n: 1}}}"


def rollout(push, pick):
    def figures(successes, episodes):
        return {"successes": successes, "episodes": episodes, "pass1": successes / episodes}

    tasks = {
        name: figures(n, 50) | {"_in_dist": figures(50, 50)}
        for name, n in (("Push-v1", push), ("Pick.v1", pick))
    }
    return tasks | {"_held_out": figures(push + pick, 100), "_in_dist": figures(100, 100)}


@pytest.fixture
def evaluated(lab):
    lab.configure(CONFIG)
    for seed, result in enumerate(
        [rollout(42, 20), rollout(45, 25), rollout(48, 10), {"_held_out": {"pass1": math.nan}}]
    ):
        lab.write(f"{seed}.json", json.dumps(result))
    lab("submit", "e", "--seeds", "0-4", status=1)
    return lab


def test_the_table_shows_each_seed_the_tasks_and_what_is_missing(evaluated):
    assert evaluated("collect").stdout.splitlines() == [
        "e: _held_out.pass1, 3 of 5 seeds",
        "           seed 0  seed 1  seed 2  seed 3  seed 4   mean    std  95% interval",
        "Push-v1     0.840   0.900   0.960       -       -  0.900  0.060  [0.751, 1.000]",
        "Pick.v1     0.400   0.500   0.200       -       -  0.367  0.153  [0.000, 0.746]",
        "all tasks   0.620   0.700   0.580       -       -  0.633  0.061  [0.482, 0.785]",
        "seed 3 is missing: its _held_out.pass1 is NaN, not a finite number",
        "seed 4 is missing: failed (error): the command exited with status 1",
    ]


def test_json_has_the_contracts_fields(evaluated):
    (group,) = evaluated.groups()
    expected = {
        "job": "e",
        "params": {"n": 1},
        "metric": "_held_out.pass1",
        "n": 3,
        "expected": 5,
        "missing": [3, 4],
    }
    assert group.items() >= (expected | {"seeds": {"0": 0.62, "1": 0.7, "2": 0.58}}).items()
    assert [group["mean"], group["std"], *group["ci"]] == pytest.approx(
        [0.633333, 0.061101, 0.481550, 0.785117], abs=1e-6
    )
    (one,) = evaluated.groups("--seeds", "0")
    assert (one["mean"], one["std"], one["ci"]) == (0.62, None, None)


def test_seeds_that_agree_keep_the_width_that_their_episodes_allow(evaluated):
    (group,) = evaluated.groups("--metric", "_in_dist.pass1")
    assert group["ci"] == pytest.approx([100 / (100 + 1.959964**2), 1])
    assert group["tasks"]["Pick.v1"]["mean"] == 1


def test_an_unknown_metric_or_parameter_is_refused(evaluated):
    assert "Write it in full: _held_out.pass1, _in_dist.pass1" in evaluated.refuses(
        "collect", "--metric", "pass1"
    )
    assert 'no run has a parameter "m"' in evaluated.refuses("collect", "m=1")


def test_the_api_gives_a_data_frame(evaluated):
    project = hpcjobs.Project(evaluated.folder)
    (row,) = project.collect("e").to_dict("records")
    assert row.items() >= {"params.n": 1, "n": 3, "expected": 5, "seed_1": 0.7, "missing": [3, 4]}.items()
    assert [run.state for run in project.status(seeds=[3, 4])] == ["done", "failed"]
    assert project.collect("train").empty


def note(lab, job, seed, **fields):
    path = lab.attempt(job, seed) / "provenance.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    # No run rewrites its provenance, so the index, which holds a digest of it, has to be made again.
    shutil.rmtree(lab.folder / "outputs/hpc/records" / job / "index", ignore_errors=True)


def test_seeds_that_took_different_branches_at_a_gate_get_separate_rows_and_fail_strict(lab):
    lab.pipeline()
    lab("submit", "score", "--seeds", "0-2")
    for seed in range(3):
        note(lab, "fit", seed, gate={"passed": True, "chosen": {"start": f"seed_{seed}/best.pt"}})
    assert lab("collect", "--strict").stderr == ""
    note(lab, "fit", 2, gate={"passed": False})
    assert "as the seeds differ in the gate in fit" in lab("collect", "--strict", status=1).stderr
    assert {group["params"]["made_with"]: list(group["seeds"]) for group in lab.groups()} == {
        "the gate in fit passed": ["0", "1"],
        "the gate in fit fell back": ["2"],
    }


def test_a_job_that_gathers_seeds_made_by_different_code_gets_a_note(lab):
    gather = {"seeded": False, "needs": "score", "command": "echo 1 > {{ out }}/r.json", "result": "r.json"}
    lab.pipeline(f"  gather: {json.dumps(gather)}\n")
    lab("submit", "fit", "--seeds", "0-1")
    lab.write("step.sh", STEP + "true")
    lab("submit", "fit", "--seeds", "2")
    lab("submit", "score", "--recorded")
    assert [list(group["seeds"]) for group in lab.groups("score")] == [["0", "1"], ["2"]]
    lab("submit", "gather", "--recorded")
    assert lab.groups("gather")[0]["notes"] == ["gathers seeds that differ in step.sh in fit"]


def test_one_provenance_is_opened_for_all_runs_that_were_made_alike(lab, monkeypatch):
    lab.pipeline()
    lab("submit", "score", "--seeds", "0-3")
    opened, provenance = [], RunRecord.provenance
    monkeypatch.setattr(RunRecord, "provenance", lambda self: opened.append(self.run.job) or provenance(self))
    assert hpcjobs.Project(lab.folder).collect("score").n.tolist() == [4]
    assert sorted(opened) == ["fit", "score"]


def test_a_job_whose_seeds_all_failed_is_not_dropped_for_lack_of_the_metric(lab):
    lab.pipeline("  broken: {command: 'false', result: r.json}\n")
    lab("submit", "score", "--seeds", "0")
    lab("submit", "broken", "--seeds", "0", status=1)
    assert {g["job"]: g["missing"] for g in lab.groups("--metric", "success")} == {"score": [], "broken": [0]}


def test_a_failed_seed_is_counted_after_the_job_stops_declaring_its_result(lab):
    lab.configure(CONFIG)
    lab.write("0.json", '{"success": 0.5}')
    lab("submit", "e", "--seeds", "0")
    lab.configure(CONFIG.replace("result: r.json, ", ""))
    lab("submit", "e", "--seeds", "1", status=1)
    assert [(group["n"], group["missing"]) for group in lab.groups()] == [(1, [1])]


def test_groups_are_kept_apart_and_compared_by_an_upstream_parameter(lab):
    lab.pipeline()
    for lr in ("0.2", "0.5"):
        lab("submit", "score", "--seeds", "0-1", f"lr={lr}")
    assert [group["mean"] for group in lab.groups()] == pytest.approx([0.205, 0.505])
    verdict = lab("compare", "score", "lr=0.2", "--against", "fit.lr=0.5").stdout.splitlines()[-1]
    assert verdict == "Verdict: fit.lr=0.2 is worse than fit.lr=0.5."


def test_an_unseeded_job_has_one_value_and_can_be_another_jobs_reference(lab):
    job = {"command": "echo '{\"success\": 0.5}' > {{ out }}/r.json", "result": "r.json"}
    lab.configure(f"jobs: {json.dumps({'expert': job | {'seeded': False}, 'ours': job})}")
    lab("submit", "expert")
    lab("submit", "ours")
    (group,) = lab.groups("expert", "--strict")
    assert (group["seeds"], group["expected"], group["ci"]) == ({"shared": 0.5}, 1, None)
    assert "name a job: " in lab.refuses("compare")
    assert lab("compare", "ours", "--against", "expert").stdout.startswith("ours against expert: success")
