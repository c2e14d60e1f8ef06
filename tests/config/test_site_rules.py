"""Rules such as Trillium's: whole nodes, a least time, GPU counts, fixed memory and separate login nodes."""

import re
import socket

import pytest


def configure(lab, job="", site="trillium"):
    lab.configure(f"site: {site}\njobs: {{a: {{command: x, {job}}}}}")


def request(lab, *words):
    return set(re.findall(r"(?m)^#SBATCH --(.*)", lab("render", "a", *words).stdout))


@pytest.mark.parametrize(
    ("job", "array", "cpus"),
    [
        ("", "0", 20),
        ("resources: {cpus: 48}", "0-4", 192),
        ("resources: {mem: 100G}", "0-2", 7),
        ("resources: {cpus: 100}", "0-19", 100),
        ("pack: 1", "0-19", 1),
        ("pack: {size: 10, at_once: 5}", "0-1", 5),
        ("resources: {gpu: 1}", "0-19", 24),
        ("resources: {exclusive: true}", "0-19", 1),
        ("resources: {ntasks: 192}", "0-19", 1),
        ("resources: {nodes: 2}", "0-19", 1),
    ],
)
def test_small_runs_share_a_whole_node(lab, job, array, cpus):
    configure(lab, job)
    assert {f"array={array}", f"cpus-per-task={cpus}"} <= request(lab, "--seeds", "0-19")


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("{command: x}", "the 20 runs of a are packed, up to 186 on a node"),
        ("{command: srun x}", "the 20 runs of a take 20 nodes"),
        ("{command: x, torchrun: true}", "the 20 runs of a take 20 nodes"),
        ("{command: x, resources: {mem-per-cpu: 90G}}", "the 20 runs of a take 20 nodes"),
        ("{command: x, resources: {cpus: none, ntasks: false}}", "the 20 runs of a take 20 nodes"),
        ("{command: x, pack: 1}", None),
        ("{command: x, resources: {cpus: 192}}", None),
        ("{command: x, resources: {gpu: 1}}", None),
    ],
)
def test_submit_says_what_whole_nodes_mean_for_the_runs(lab, job, said):
    lab.configure(f"site: trillium\njobs: {{a: {job}}}")
    told = lab("submit", "a", "--seeds", "0-19", "--dry-run").stderr
    assert said in told if said else "whole node" not in told


def test_a_script_is_told_of_whole_nodes_and_of_what_they_cost(lab):
    lab.configure("site: trillium")
    lab.write("a.sh", "#!/bin/bash\n#SBATCH --time=5\n#SBATCH --array=0-19\necho $SLURM_ARRAY_TASK_ID\n")
    told = lab("submit", "a.sh", "--dry-run")
    assert "take 20 nodes" in told.stderr
    assert "960 core hours" in told.stdout


def test_a_cap_below_the_pack_names_the_pack_that_keeps_it(lab):
    configure(lab, "resources: {cpus: 24}")
    assert "pack: {size: 8, at_once: 5}" in lab.refuses(
        "render", "a", "--seeds", "0-19", "--max-running", "5"
    )
    assert "array=0-2%2" in request(lab, "--seeds", "0-19", "--max-running", "16")


def test_a_short_job_asks_for_the_least_time(lab):
    configure(lab, "resources: {time: 2m}")
    assert "time=00:15:00" in request(lab)
    configure(lab, "resources: {time: 2m}, pack: 10")
    assert "time=00:20:00" in request(lab, "--seeds", "0-9")


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ("{gpu: 2}", "Ask for 1 or 4"),
        ("{sbatch: {gpus-per-node: 3}}", "Ask for 1 or 4"),
        ("{gpu: 1, nodes: 2}", "takes 4 GPUs on each"),
        ("{cpus: 193}", "at most 192"),
    ],
)
def test_a_size_that_the_site_does_not_give_is_refused(lab, resources, message):
    configure(lab, f"resources: {resources}")
    assert message in lab.refuses("submit", "a", "--dry-run")


@pytest.mark.parametrize("resources", ["{mem: 9G, max_mem: 900G}", "{mem-per-cpu: 1G}", "{gpu: 4, nodes: 2}"])
def test_fixed_memory_is_neither_asked_for_nor_raised(lab, resources):
    configure(lab, f"resources: {resources}")
    assert not [option for option in request(lab) if option.startswith("mem")]
    assert '"max_mem_mb": 0' in lab("render", "a").stdout
    assert "warning" not in lab("submit", "a", "--dry-run").stderr


def test_more_memory_than_comes_with_the_gpu_is_pointed_out(lab):
    configure(lab, "resources: {gpu: 1, mem: 300G}")
    assert "gives such a job 188G" in lab("submit", "a", "--dry-run").stderr


def test_each_kind_of_job_goes_from_its_own_login_node(lab, monkeypatch):
    lab.configure("""
        site: trillium
        jobs:
          cpu: {command: x}
          gpu: {command: x, resources: {gpu: 1}}
          both: {command: "x {{ gpu.out }}"}
    """)
    for host, right, wrong, other in (
        ("tri-login03.scinet.local", "cpu", "gpu", "trig-login*"),
        ("trig-login01", "gpu", "cpu", "tri-login*"),
    ):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        lab("submit", right, "--dry-run")
        assert f"only from {other}. This is" in lab.refuses("submit", wrong, "--dry-run")
        assert "each from its own login node" in lab.refuses("submit", "both", "--dry-run")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("whole_nodes: true", "the size of a node"),
        ("whole_nodes: {mem: 4G}", "the size of a node"),
        ("login_nodes: {cpu: a}", "both kinds"),
        ("gpu_counts: [1, many]", "many"),
        ("cuda: 550.54", "not a CUDA version"),
    ],
)
def test_a_bad_rule_names_its_line(lab, rule, message):
    lab.write("site.yaml", f"max_time: 1h\n{rule}")
    configure(lab, site="site.yaml")
    told = lab.refuses("render", "a")
    assert "site.yaml:2" in told
    assert message in told
