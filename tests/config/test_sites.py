import random
import re

import pytest
import yaml
from lab import CHECKOUT

from hpcjobs import InputError, Project, slurm
from hpcjobs.config.sites import GpuType, Partition, site_from_nodes


@pytest.fixture
def script(tmp_path):
    def render(resources="{}", site="fir", more=""):
        job = f"jobs:\n  a:\n    command: x\n    resources: {resources}\n"
        (tmp_path / "hpcjobs.yaml").write_text(f"site: {site}\n{job}{more}")
        return Project(tmp_path).render("a").partition("HPCJOBS_TABLE")[0]

    return render


def asked(text):
    return set(re.findall(r"(?m)^#SBATCH (.*)", text))


KNOWN_SITES = yaml.safe_load((CHECKOUT / "hpcjobs/config/sites.yaml").read_text())
SLICE = "nvidia_h100_80gb_hbm3_"
# On the known sites: a request, the GPU that sbatch is asked for, and its cores and gigabytes.
GPU_SHARES = [
    ("fir", "{vram: 16G}", f"{SLICE}2g.20gb:1", 3, 70),
    ("fir", "{vram: 10G}", f"{SLICE}1g.10gb:1", 1, 35),
    ("fir", "{vram: 41G}", "h100:1", 12, 280),
    ("nibi", "3g.40gb", f"{SLICE}3g.40gb:1", 6, 124),
    ("rorqual", "{vram: 16G, count: 2}", "h100:2", 32, 248),
    ("narval", "vram=16G", "a100_3g.20gb:1", 6, 62),
    ("narval", "4g.20gb", "a100_4g.20gb:1", 6, 62),
    ("narval", "1", "1", 12, 124),
]


@pytest.mark.parametrize(("site", "gpu", "name", "cpus", "mem"), GPU_SHARES)
def test_a_gpu_comes_with_its_share_of_the_node(script, site, gpu, name, cpus, mem):
    assert {f"--gpus={name}", f"--cpus-per-task={cpus}", f"--mem={mem}G"} <= asked(
        script(f"{{gpu: {gpu}}}", site)
    )


@pytest.mark.parametrize(("site", "facts"), KNOWN_SITES.items(), ids=list(KNOWN_SITES))
def test_every_known_site_is_in_the_manual_and_renders_each_of_its_gpus(script, site, facts):
    assert f"`{site}`" in (CHECKOUT / "docs/sites.md").read_text()
    for name, gpu in facts.get("gpus", {}).items():
        lines = asked(script(f"{{gpu: {name}}}", site))
        assert f"--cpus-per-task={gpu['cpus']}" in lines
        assert any(line.endswith(f"{name}:1") for line in lines)


@pytest.mark.parametrize(
    ("resources", "present", "absent"),
    [
        ("{gpu: h100, mem: 32 GiB}", ["--mem=32G", "--cpus-per-task=12"], []),
        (
            "{gpu: 'h100:4', nodes: 8}",
            ["--gpus-per-node=h100:4", "--nodes=8", "--ntasks-per-node=1"],
            ["--ntasks="],
        ),
        (
            "{cpus-per-task: 3, gres: 'gpu:h100:2', qos: high}",
            ["--cpus-per-task=3", "--gpus=h100:2", "--qos=high"],
            [],
        ),
        (
            "{sbatch: {gpu_cmode: shared, mem_per_gpu: 2G}}",
            ["--gpu_cmode=shared", "--mem-per-gpu=2G"],
            ["--mem="],
        ),
        ("{exclusive: yes, sbatch: {requeue: no}}", ["--exclusive"], ["--requeue"]),
        ("{gpu: {vram: 9G}, nodes: 2}", ["--gpus-per-node=h100:1"], []),
        ("{mem_per_cpu: 2G}", ["--mem-per-cpu=2G"], ["--mem="]),
        ("{mem: none, time: none}", [], ["--mem", "--time"]),
        (
            "{sbatch: {requeue: false, exclusive: true, ntasks: null}}",
            ["--exclusive"],
            ["--requeue", "--ntasks"],
        ),
        ("{sbatch: {no-requeue: true, mem: 0}}", ["--no-requeue", "--mem=0"], ["--requeue"]),
        ("{sbatch: {extra: 'a b #c'}}", ['--extra="a b #c"'], []),
        ("{gpu: h100, gres: 'lscratch:10'}", ["--gpus=h100:1", "--gres=lscratch:10"], []),
    ],
)
def test_any_option_passes_and_any_default_can_go(script, resources, present, absent):
    lines = asked(script(resources))
    assert set(present) <= lines
    assert not [line for line in lines if line.startswith(tuple(absent))]


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ("{gpu: {vram: 81G}}", "no GPU known to have 81G"),
        ("{gpu: a100}", 'has no GPU "a100"'),
        ("{mem: 4G, mem-per-cpu: 1G}", "ask for the same thing"),
        ("{cpus: 1, cpus_per_task: 2}", "ask for the same thing"),
        ("{sbatch: {mem-per-gpu: 4G, mem-per-cpu: 1G}}", "only one of"),
        ("{sbatch: {arr: 1-3}}", "in charge of --arr"),
        ("{sbatch: {mail-user: $USER}}", "expands nothing"),
        ('{sbatch: {qos: "a\\nrm x"}}', "cannot hold"),
        ("{memory: 1G}", 'unknown key "memory"'),
    ],
)
def test_a_bad_request_names_its_line(script, resources, message):
    with pytest.raises(InputError, match=r"hpcjobs\.yaml:5: ") as caught:
        script(resources)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--time", "8d"], "allows at most 7-00:00:00"),
        (["--gpu", "1g.10gb:2"], "only one MIG slice"),
        (["--gpu", "1g.10gb", "--nodes", "2"], "only one MIG slice"),
        (["--gpu", "h100:5"], "no node of fir has 5"),
    ],
)
def test_what_can_never_run_is_refused(lab, words, message):
    lab.configure("site: fir\njobs: {a: {command: x}}")
    assert message in lab.refuses("submit", "a", "--dry-run", *words)


def test_the_command_line_wins_over_a_passed_option(lab):
    lab.configure("site: fir\njobs: {a: {command: x, resources: {mem-per-cpu: 1G}}}")
    assert [line for line in asked(lab("render", "a", "--mem", "9G").stdout) if "mem" in line] == ["--mem=9G"]


def test_trillium_gets_no_memory_option_and_logs_to_scratch(script):
    lines = asked(script("{gpu: h100, mem: 9G}", "trillium"))
    assert {"--gpus-per-node=h100:1", "--cpus-per-task=24", "--output=/scratch/%u/%x_%A_%a.out"} <= lines
    assert not [line for line in lines if "mem" in line]


def test_offline_nodes_get_offline_settings_and_a_read_only_home_moves_the_runs(lab, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    lab.write("site.yaml", f"internet: false\nwritable: {scratch}")
    command = "echo $WANDB_MODE $HF_HUB_OFFLINE > {{ out }}/seen"
    lab.configure(f"site: site.yaml\njobs: {{a: {{command: '{command}', env: {{HF_HUB_OFFLINE: 0}}}}}}")
    lab("render", "a", "-o", "a.sbatch")
    lab.run(["bash", "a.sbatch"], env={"WANDB_MODE": ""})
    assert lab.out("a").is_relative_to(f"{scratch}/hpcjobs{lab.folder}")
    assert (lab.out("a") / "seen").read_text() == "offline 0\n"
    assert not (lab.folder / "outputs").exists()
    assert "can write only under" in lab.refuses("submit", "a", "--dry-run", env={"HPCJOBS_ROOT": "here"})


SINFO = """\
Welcome | to | the cluster
gpu*|3-00:00:00|10|64|512000|gpu:a100:4(S:0-1)
gpu*|3-00:00:00|2|48|256000|gpu:a100:1,gpu:a100_1g.5gb:7
long|infinite|100|128|1|(null)
"""


def test_a_site_is_learnt_from_sinfo():
    site = site_from_nodes("x", slurm.parse_node_kinds(SINFO))
    assert site.gpus == (
        GpuType("a100", None, 16, 118 << 10, 4),
        GpuType("a100_1g.5gb", 5 << 10, 3, 16 << 10, 7),
    )
    assert site.partitions == (
        Partition("gpu", 3 * 86400, 12, 64, 512000, True),
        Partition("long", None, 100, 128),
    )


def test_no_reply_of_sinfo_crashes_the_reader():
    chance, count = random.Random(0), 0
    for _ in range(1000):
        text = list(SINFO)
        for _ in range(chance.randrange(1, 6)):
            text[chance.randrange(len(text))] = chance.choice(["", *"|:*,0+g.(\n "])
        count += len(site_from_nodes("x", slurm.parse_node_kinds("".join(text))).partitions)
    assert count > 1000


def test_options_under_sbatch_count_like_our_own(lab):
    resources = "{gres: 'gpu:h100:4,tmp:1G', sbatch: {nodes: 2, time: %s}}"
    lab.configure("site: fir\njobs: {a: {command: x, torchrun: true, resources: %s}}" % (resources % "1-0"))
    assert "192 GPU hours" in lab("submit", "a", "--dry-run").stdout
    assert re.search(r'"gpus": 4,.*"nodes": 2,', lab("render", "a").stdout)
    lab.configure("site: fir\njobs: {a: {command: x, resources: %s}}" % (resources % "9-0"))
    assert "allows at most" in lab.refuses("submit", "a", "--dry-run")


def test_a_pack_asks_for_the_turns_that_it_has_and_no_more_than_a_partition_gives(lab):
    lab.write("site.yaml", "partitions: {gpu: {max_time: 12h}}")
    lab.configure("site: site.yaml\njobs: {a: {command: x, pack: {size: 100, at_once: 4}}}")
    for seeds, time, cpus in (("0-1", "01", 2), ("0-8", "03", 4), ("0-99", "12", 4)):
        lines = asked(lab("render", "a", "--seeds", seeds).stdout)
        assert {f"--time={time}:00:00", f"--cpus-per-task={cpus}"} <= lines
    assert "at_once" in lab.refuses("render", "a", "--max-running", "2")
