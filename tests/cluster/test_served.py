"""Policy servers and shards, through Slurm."""

import json
from pathlib import Path

import pytest
from cli.test_shards import CONFIG, SIMULATOR

from hpcjobs.records.processes import all_processes, proc_file


def servers_in(folder):
    return [
        entry.pid
        for entry in all_processes()
        if "serve.py" in proc_file(entry.pid, "cmdline")
        and Path(f"/proc/{entry.pid}/cwd").resolve() == folder
    ]


@pytest.mark.robot
def test_the_served_example_in_shards_one_of_which_is_requeued(lab, cluster):
    lab.copy_example("served_policy")
    words = ["eval-rollout", "max_groups=6", "group_batch_size=2", "--cpus", "1", "--mem", "2G"]
    lab("submit", *words, "shards=2")
    start = lab.until(
        lambda: next(lab.folder.glob("outputs/hpc/records/*/*shard1of2/*/attempt_1/start.json"), None)
    )
    lab.until(lambda: servers_in(lab.folder))
    task = json.loads(start.read_text())["slurm_id"]
    lab.run(["scontrol", "requeue", task])
    lab.until(lambda: lab.run(["scontrol", "update", f"JobId={task}", "StartTime=now"], None).returncode == 0)
    lab("status", "--watch", timeout=600)

    (run,) = lab.runs()
    (group,) = lab.groups("--strict")
    assert (run["attempts"], group["mean"], servers_in(lab.folder)) == (2, 1, [])
    assert "may not repeat" in group["notes"][0]
    sharded = json.loads((Path(run["dir"]) / "online_rollout.json").read_text())
    lab("submit", *words, "shards=1", "--force", "--wait", timeout=600)
    assert json.loads((Path(run["dir"]) / "online_rollout.json").read_text()) == sharded


@pytest.mark.robot
def test_a_failed_shard_is_retried_while_another_still_runs(lab):
    lab.configure(CONFIG)
    lab.write("sim.py", SIMULATOR)
    fail, hold = lab.flag("fail_1"), lab.flag("hold_2")
    lab("submit", "eval-rollout", "shards=2", "--seeds", "0-1")
    lab.until(lambda: ["1 failed (error), 1 running" in run["detail"] for run in lab.runs()] == [True] * 2)
    fail.unlink()
    lab("retry")
    lab.until(lambda: ["1 done, 1 running" in run["detail"] for run in lab.runs()] == [True] * 2)
    hold.unlink()
    lab("status", "--watch")
    (group,) = lab.groups("--strict")
    assert (group["n"], group["mean"], lab.starts("shard", 1), lab.starts("shard", 2)) == (2, 2 / 6, 4, 2)


def test_a_server_in_its_own_container_beside_a_job_with_none(lab, image):
    lab.write("site/index.html", "served")
    container = {"image": str(image.sandbox)}
    server = {"command": "python3 -m http.server {{ port }} --directory site", "container": container}
    fetch = "exec 3<>/dev/tcp/127.0.0.1/{{ port }}; printf 'GET /\\n\\n' >&3; cat <&3 > {{ out }}/page"
    job = {
        "command": fetch,
        "server": server | {"modules": ["apptainer/1.4.5"]},
        "resources": {"mem": "500M"},
    }
    lab.configure(json.dumps({"jobs": {"a": job}}))
    lab("submit", "a", "--wait")
    assert (lab.out("a") / "page").read_text().endswith("served")
    assert "[server] Serving HTTP on " in lab("logs").stdout
    lab.write("hpcjobs.yaml", json.dumps({"jobs": {"a": job}}).replace(str(image.sandbox), "absent.sif"))
    assert "absent.sif does not exist" in lab.refuses("submit", "a", "--seeds", "1")
