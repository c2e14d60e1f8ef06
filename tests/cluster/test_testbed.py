"""The test cluster behaves like a site, and each fault that it offers really happens."""

import json
import sys
from pathlib import Path

import pytest
from testbed import ACCOUNT, SLICE, Cluster, Image

RECORD_START = 'echo "$SLURMD_NODENAME" >>starts; trap "touch warned" TERM; sleep 300'
RENDER = """
import json, os
import gymnasium, mani_skill.envs
env = gymnasium.make("PushCube-v1", render_mode="rgb_array", render_backend="cpu")
env.reset(seed=0)
print(json.dumps({
    "spread": env.render().float().std(dim=(1, 2)).min().item(),
    "contained": os.path.isdir("/.singularity.d"),
    "device": os.environ["CUDA_VISIBLE_DEVICES"],
}))
"""


def submit(cluster: Cluster, folder: Path, script: str, *options: str) -> str:
    sbatch = ["sbatch", "--parsable", "--output=log", *options]
    return cluster.run(sbatch, cwd=folder, input=f"#!/bin/bash\n{script}\n").stdout.strip()


def wait_for_starts(cluster: Cluster, folder: Path, count: int) -> list[str]:
    path = folder / "starts"
    cluster.wait_until(lambda: path.exists() and len(path.read_text().split()) == count, what="a start")
    return path.read_text().split()


def wait_for_record(cluster: Cluster, job: str, fields: str, expected: str) -> None:
    sacct = ["sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={job}", f"--format={fields}"]
    cluster.wait_until(lambda: cluster.run(sacct).stdout.strip() == expected, what=f"sacct to say {expected}")


def test_a_job_runs_as_a_plain_user_with_modules_and_is_accounted(cluster: Cluster) -> None:
    folder = cluster.folder()
    job = submit(cluster, folder, 'module load StdEnv/2023; echo "$CC_CLUSTER $UID"; command -v python')
    wait_for_record(cluster, job, "State,Account", f"COMPLETED|{ACCOUNT}")
    site, uid, python = (folder / "log").read_text().split()
    assert (site, Path(python).parent) == ("testbed", Path(sys.executable).parent)
    assert uid != "0"


def test_a_failed_command_shows_what_it_printed(cluster: Cluster) -> None:
    with pytest.raises(AssertionError, match="Invalid account"):
        submit(cluster, cluster.folder(), "true", "--account=def-nobody")


@pytest.mark.robot
def test_a_job_on_a_slice_renders_in_the_container(cluster: Cluster, image: Image) -> None:
    pytest.importorskip("mani_skill")
    folder = cluster.folder()
    (folder / "render.py").write_text(RENDER)
    binds = ",".join(map(str, [*image.binds, image.render_libs]))
    [manifest] = image.render_libs.glob("share/vulkan/icd.d/lvp_icd.*.json")
    script = f"""
        module load StdEnv/2023 apptainer/1.4.5
        export APPTAINERENV_LD_LIBRARY_PATH={image.render_libs}/lib:/.singularity.d/libs
        export APPTAINERENV_VK_ICD_FILENAMES={manifest}
        apptainer exec --nv --bind '{binds}' {image.sif} '{image.python}' render.py >seen.json
    """
    submit(cluster, folder, script, f"--gpus={SLICE}:1", "--mem=8G")
    cluster.wait_idle(timeout=300)
    printed = (folder / "seen.json").read_text()
    assert printed, (folder / "log").read_text()
    seen = json.loads(printed.splitlines()[-1])
    assert seen["contained"]
    assert seen["device"] in ("0", "1")
    assert seen["spread"] > 10


def test_a_job_over_its_memory_is_killed(cluster: Cluster) -> None:
    folder = cluster.folder()
    submit(cluster, folder, """python -c 'import time; b = b"x" * 2**28; time.sleep(300)'""", "--mem=50M")
    cluster.wait_idle(timeout=60)
    assert "exceeded memory limit" in (folder / "log").read_text().lower()


def test_a_preempted_job_soon_starts_again(cluster: Cluster) -> None:
    folder = cluster.folder()
    submit(cluster, folder, RECORD_START, "--nodelist=n1", "--cpus-per-task=8")
    wait_for_starts(cluster, folder, 1)
    submit(cluster, cluster.folder(), "true", "--nodelist=n1", "--partition=urgent")
    wait_for_starts(cluster, folder, 2)


def test_a_failed_node_loses_its_job_to_the_other_without_warning(cluster: Cluster) -> None:
    folder = cluster.folder()
    submit(cluster, folder, f"echo $$ >>pids; {RECORD_START}")
    [first] = wait_for_starts(cluster, folder, 1)
    with cluster.node_failure(first):
        assert wait_for_starts(cluster, folder, 2)[1] != first
        command = Path("/proc", (folder / "pids").read_text().split()[0], "cmdline")
        assert not command.exists() or not command.read_bytes()
    assert not (folder / "warned").exists()
    submit(cluster, cluster.folder(), "true", f"--nodelist={first}", "--wait")


def test_a_stalled_controller_runs_a_job_whose_sbatch_timed_out(cluster: Cluster) -> None:
    folder = cluster.folder()
    with cluster.controller_stalled(), pytest.raises(AssertionError, match="Socket timed out"):
        submit(cluster, folder, RECORD_START)
    wait_for_starts(cluster, folder, 1)


def test_jobs_run_while_accounting_is_down_and_are_recorded_later(cluster: Cluster) -> None:
    with cluster.accounting_down():
        assert cluster.run(["sacct"], check=False).returncode != 0
        job = submit(cluster, cluster.folder(), "true", "--wait")
    wait_for_record(cluster, job, "State", "COMPLETED")


def test_configuration_changes_hold_only_inside_the_block(cluster: Cluster) -> None:
    folder = cluster.folder()
    with cluster.configured(AccountingStorageType=None, MaxArraySize=3):
        assert "disabled" in cluster.run(["sacct"], check=False).stderr
        with pytest.raises(AssertionError, match="Invalid job array"):
            submit(cluster, folder, "true", "--array=3")
        submit(cluster, folder, "true", f"--gpus={SLICE}:1", "--wait")
    wait_for_record(cluster, submit(cluster, folder, "true", "--array=3"), "State", "COMPLETED")


def test_the_submit_limit_holds_only_inside_the_block(cluster: Cluster) -> None:
    folder = cluster.folder()
    with cluster.submit_limit(2):
        submit(cluster, folder, "true", "--hold", "--array=0-1")
        with pytest.raises(AssertionError, match="AssocMaxSubmitJobLimit"):
            submit(cluster, folder, "true")
    submit(cluster, folder, "true")


def test_cancel_all_undoes_what_a_test_left(cluster: Cluster) -> None:
    folder = cluster.folder()
    command = cluster.popen(["sleep", "300"])
    submit(cluster, folder, "sleep 300", "--array=0-1")
    cluster.run(["scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test"])
    cluster.run(["sacctmgr", "--immediate", "modify", "user", cluster.user, "set", "MaxSubmitJobs=0"])
    cluster.cancel_all()
    assert command.poll() is not None
    assert cluster.queue() == {}
    submit(cluster, folder, "true", "--nodelist=n2", "--wait")
