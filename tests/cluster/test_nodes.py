"""Ray and torchrun over the two nodes of a real Slurm."""

import json
import os
import signal
from pathlib import Path

import pytest
from lab import CHECKOUT
from robot.rl_records import groups_between_syncs, last_attempt, nodes_that_played

pytestmark = pytest.mark.robot

ON_RAY = """
import json, os, subprocess, sys, time, ray
ray.init()

@ray.remote(num_cpus=1)
class Worker:
    def where(self):
        return os.environ["SLURMD_NODENAME"], os.environ["HPCJOBS_SEED"], os.getppid()

workers = [Worker.remote() for _ in range(2)]
places = ray.get([worker.where.remote() for worker in workers])
stranger = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
knock = f"import ray; ray._raylet.GcsClient(address={os.environ['RAY_ADDRESS']!r}).get_all_node_info(5)"
stranger["RAY_py_gcs_connect_timeout_s"] = "1"
refusal = subprocess.run([sys.executable, "-c", knock], env=stranger, capture_output=True, text=True)
seen = {"places": sorted(places), "refusal": refusal.stderr, "tmp": os.environ["HPCJOBS_RAY_TMP"]}
json.dump(seen, open(sys.argv[1] + "/seen.json", "w"))
while os.path.exists("flags/hold_" + os.environ["HPCJOBS_ATTEMPT"]):
    time.sleep(0.2)
"""
ON_TORCH = """
import json, os, signal, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, attempt = dist.get_rank(), os.environ["HPCJOBS_ATTEMPT"]
signal.signal(signal.SIGUSR1, lambda *_: (open(f"{sys.argv[1]}/saved_{rank}", "w").close(), os._exit(0)))
total = torch.tensor([rank + 1])
dist.all_reduce(total)
seen = {"total": total.item(), "node": os.environ["SLURMD_NODENAME"], "pid": os.getpid()}
json.dump(seen, open(f"{sys.argv[1]}/rank_{rank}_{attempt}.json", "w"))
assert not (rank == 1 and os.path.exists("flags/fail")), "a bug on the second node"
while os.path.exists(f"flags/hold_{attempt}"):
    time.sleep(0.2)
dist.barrier()
"""


def submit(lab, launcher, command, program, seeds="0", **top):
    job = {"command": command, launcher: True, "resources": {"nodes": 2, "cpus": 1, "mem": "4G"}}
    lab.configure(json.dumps({"jobs": {"a": job}, "env": {"GLOO_SOCKET_IFNAME": "lo"}, **top}))
    lab.write("work.py", program)
    lab("submit", "a", "--seeds", seeds)


def read(lab, name, seed=0):
    path = lab.out("a", seed) / name

    def written():
        assert lab.one("a", seed)["state"] != "failed", lab.logs()
        return path.exists() and path.read_text()

    return json.loads(lab.until(written, timeout=240))


def processes_of(lab):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(folder / "cwd") == str(lab.folder):
                found.append((folder / "cmdline").read_bytes().replace(b"\0", b" ")[:200])
        except OSError:
            continue
    return found


def test_two_ray_clusters_share_the_nodes_and_admit_no_stranger(lab, cluster, image):
    container = {"image": str(image.sandbox), "python": str(image.python), "binds": [*map(str, image.binds)]}
    hold = lab.flag("hold_1")
    submit(
        lab,
        "ray",
        "python work.py {{ out }}",
        ON_RAY,
        "0-1",
        container=container,
        modules=["apptainer/1.4.5"],
    )
    seen = [read(lab, "seen.json", seed) for seed in (0, 1)]
    assert not [line for line in processes_of(lab) if b"dashboard.py" in line or b"client.server" in line]
    hold.unlink()
    lab("status", "--watch")
    cluster.wait_idle()
    for seed, each in enumerate(seen):
        assert [place[:2] for place in each["places"]] == [["n1", str(seed)], ["n2", str(seed)]]
        assert "uthentication" in each["refusal"]
        assert not Path(each["tmp"]).exists()
    assert processes_of(lab) == []


def test_a_lost_ray_node_ends_in_a_resume(lab, cluster):
    lab.flag("hold_1")
    submit(lab, "ray", "{{ python }} work.py {{ out }}", ON_RAY)
    raylet = read(lab, "seen.json")["places"][1][2]
    os.kill(raylet, signal.SIGKILL)
    lab("status", "--watch")
    assert "Earlier attempts: worker-lost" in lab("explain", "a").stdout
    cluster.wait_idle()
    assert processes_of(lab) == []


def test_asynchronous_grpo_keeps_its_staleness_bound_over_two_nodes(lab, cluster):
    lab.write("hpcjobs.yaml", (CHECKOUT / "examples/async_grpo/hpcjobs.yaml").read_text())
    warm = ["demos.tasks=PushCube", "episodes=4", "demos.workers=1", "steps=50"]
    small = ["updates=6", "groups=2", "mini_batch=2", "k=2", "sync_every=2", "max_groups=2"]
    lab("submit", "rl", *warm, *small, "--cpus", "1", "--wait", timeout=900)
    events = last_attempt(lab.out("rl"))
    assert max(groups_between_syncs(events)) == int((1 + 0.5) * 2 * 2)
    assert len(nodes_that_played(events)) == 2
    assert lab.groups("rl")[0]["n"] == 1
    cluster.wait_idle()
    assert processes_of(lab) == []


def test_torchrun_resumes_after_a_killed_rank_and_after_a_warning(lab, cluster):
    lab.flag("hold_1")
    lab.flag("hold_2")
    submit(lab, "torchrun", "torchrun work.py {{ out }}", ON_TORCH)
    ranks = [read(lab, f"rank_{rank}_1.json") for rank in (0, 1)]
    assert sorted((rank["node"], rank["total"]) for rank in ranks) == [("n1", 3), ("n2", 3)]
    os.kill(ranks[1]["pid"], signal.SIGKILL)
    assert all(read(lab, f"rank_{rank}_2.json") for rank in (0, 1))
    lab.run(["scancel", "--batch", "--signal=USR1", lab.one("a")["slurm_id"]])
    lab("status", "--watch")
    assert "Earlier attempts: worker-lost, time-limit" in lab("explain", "a").stdout
    assert len(list(lab.out("a").glob("saved_*"))) == 2
    cluster.wait_idle()
    assert processes_of(lab) == []


def test_an_error_on_another_node_fails_the_run_once(lab, cluster):
    lab.flag("fail")
    lab.flag("hold_1")
    submit(lab, "torchrun", "torchrun work.py {{ out }}", ON_TORCH)
    lab("status", "--watch", status=1)
    assert lab.one("a")["attempts"] == 1
    assert json.loads((lab.attempt("a") / "start.json").read_text())["asked"]["nodes"] == 2
    assert "a bug on the second node" in lab("logs", "a", "--all").stdout
    cluster.wait_idle()
    assert processes_of(lab) == []
