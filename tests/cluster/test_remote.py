"""From a laptop with no Slurm, through a real sshd, to a real Slurm."""

import json
import os
import re
import shutil

import pytest
from lab import CHECKOUT
from laptop import Laptop
from testbed.sshd import SshServer


@pytest.fixture(scope="module")
def server(cluster):
    login = {name: value for name, value in cluster.environment.items() if name.isidentifier()}
    started = SshServer(dict.fromkeys(("fir", "narval", "lab"), login))
    yield started
    started.close()


@pytest.fixture
def laptop(server, cluster):
    own = Laptop(server)
    yield own
    own.close()


def is_calling_slurm(cluster, folder):
    script = "for id in $(pgrep -x 'sbatch|scontrol|squeue|sinfo'); do readlink /proc/$id/cwd; done; true"
    return str(folder) in cluster.run(["bash", "-c", script]).stdout


def test_a_submit_that_is_cut_off_is_repeated_and_each_seed_runs_once(laptop, cluster):
    assert not shutil.which("sbatch", path=laptop.env["PATH"])
    command = "cp {{ fit.out }}/result.json {{ out }}"
    laptop.project(f"  score: {{command: '{command}', result: result.json, resources: {{mem: 200M}}}}\n")
    relay, submit = laptop.server.relays["lab"], ["--on", "lab", "submit", "score", "--seeds", "0-2"]
    laptop("--on", "lab", "doctor", "fit")

    # While the code is on its way.
    laptop.write("model.py", "SCALE = 20\n")
    laptop.write("weights.txt", os.urandom(4 << 20).hex())
    relay.cut_after = relay.bytes + (1 << 20)
    assert "the connection to lab was lost" in laptop.fails(*submit)
    assert laptop.there("lab", "model.py").read_text() == "SCALE = 10\n"
    assert not laptop.there("lab", "weights.txt").exists() and not cluster.queue()

    # While Slurm is being called. The jobs are then held, so that the next edit is sent before they start.
    cluster.run(["scontrol", "update", "PartitionName=cpu", "State=DOWN"])
    try:
        with cluster.controller_stalled():
            cut_off = laptop.spawn(*submit)
            cluster.wait_until(lambda: is_calling_slurm(cluster, laptop.there("lab")))
            relay.cut()
            assert cut_off.wait(60) == 1
        laptop(*submit)
        assert len(cluster.queue()) == 6
        laptop("pull", "lab")
        assert {(r["state"], r["remote"], r["verified"]) for r in laptop.runs()} == {
            ("pending", "lab", False)
        }
        laptop.write("model.py", "SCALE = 30\n")
        laptop("--on", "lab", "render", "fit")
    finally:
        cluster.run(["scontrol", "update", "PartitionName=cpu", "State=UP"])
    laptop("--on", "lab", "logs", "score", "--follow")
    laptop.write("model.py", "SCALE = 20\n")
    laptop("pull", "lab")
    assert [(run["state"], run["attempts"]) for run in laptop.runs()] == [("done", 1)] * 6
    assert laptop.scores("score", "--strict") == [{0: 20, 1: 40, 2: 60}]


def test_the_readmes_job_goes_to_fir_and_to_narval_with_no_edit(laptop, cluster):
    laptop.write("hpcjobs.yaml", re.search(r"(?s)```yaml\n(.*?)```", (CHECKOUT / "README.md").read_text())[1])
    laptop.write("fit.py", "import sys; open(sys.argv[-1] + '/best.pt', 'w').write(sys.argv[4])")
    laptop.write(
        "score.py",
        "import sys; print('{\"success\": 0.%s}' % open(sys.argv[2]).read(), file=open(sys.argv[4], 'w'))",
    )
    laptop("--on", "fir", "submit", "score", "--seeds", "1", "--wait")
    # The test cluster has Fir's slices. This sbatch notes what Narval is asked for, and takes one of those.
    wrapper = laptop.server.homes["narval"] / "sbatch"
    wrapper.write_text(
        '#!/bin/bash\nfor word; do [[ $word != *.sbatch ]] || asked=$(grep -e --gpus= "$word"); done\n'
        'echo "$asked" >> ~/asked; exec "$REAL_SLURM/sbatch" ${asked:+--gpus=1} "$@"\n'
    )
    wrapper.chmod(0o755)
    with (wrapper.parent / ".bash_profile").open("a") as profile:
        profile.write("PATH=$HOME:$PATH\n")
    laptop("--on", "narval", "submit", "score", "--seeds", "2", "--wait")
    assert "#SBATCH --gpus=a100_2g.10gb:1" in (wrapper.parent / "asked").read_text()
    laptop("pull", "fir")
    laptop("pull", "narval")
    assert laptop.scores("score", "--strict") == [{1: 0.1, 2: 0.2}]


def test_cancel_stops_runs_there_and_another_cluster_never_calls_them_lost(laptop, cluster):
    laptop.project("  slow: {command: sleep 600, resources: {mem: 200M}}\n")
    laptop("--on", "lab", "submit", "slow")
    (path,) = laptop.there("lab").glob("outputs/hpc/records/slow/submissions/*.json")
    assert json.loads(path.read_text())["cluster"]
    with cluster.second_cluster("neighbour") as conf:
        shown = cluster.run(
            ["hpcjobs", "status", "--json"], cwd=laptop.there("lab"), env={"SLURM_CONF": conf}
        )
    assert json.loads(shown.stdout)["runs"][0]["state"] in ("pending", "running")
    assert "Cancelled slow" in laptop("--on", "lab", "cancel").stderr
    cluster.wait_idle()
