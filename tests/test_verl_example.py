"""The verl example's overrides, against verl's own config files. Nothing of verl's is run."""

import json
import shutil
import sys
import zipfile

import pytest
from lab import CHECKOUT

COMPOSE = """
import json, sys, hydra, omegaconf
with hydra.initialize_config_dir(sys.argv[1], version_base=None):
    config = hydra.compose("fully_async_ppo_trainer", sys.argv[3:])
json.dump(omegaconf.OmegaConf.to_container(config), open(sys.argv[2], "w"))
"""


@pytest.fixture
def example(lab):
    shutil.copytree(CHECKOUT / "examples/verl", lab.folder, dirs_exist_ok=True)
    return lab


def test_it_asks_for_eight_nodes_and_refuses_sizes_that_do_not_divide(example):
    script = example("render", "grpo").stdout
    assert "#SBATCH --nodes=8\n" in script
    assert "#SBATCH --gpus-per-node=h100:4\n" in script
    assert "mini_batch=5, k=8" in example.refuses("render", "grpo", "mini_batch=5")
    assert "resources.nodes=4" in example.refuses("render", "grpo", "--nodes", "4")
    example("render", "grpo", "-o", "grpo.sbatch")
    example.run(
        ["shellcheck", "grpo.sbatch"] if shutil.which("shellcheck") else ["bash", "-n", "grpo.sbatch"]
    )


@pytest.mark.install
def test_every_key_exists_in_verl(example):
    lab = example
    lab.run([sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "verl==0.9.1"])
    with zipfile.ZipFile(next(lab.folder.glob("verl-*.whl"))) as wheel:
        wheel.extractall(lab.folder, [name for name in wheel.namelist() if name.endswith(".yaml")])
    for package in ("verl", "verl/trainer", "verl/trainer/config"):
        lab.write(f"{package}/__init__.py", "")
    lab.write("compose.py", COMPOSE)
    program = "$HPCJOBS_PYTHON compose.py $PWD/verl/experimental/fully_async_policy/config {{ out }}/c"
    text = (lab.folder / "hpcjobs.yaml").read_text().replace("    ray: true\n", "")
    lab.write(
        "hpcjobs.yaml",
        text.replace("python -m verl.experimental.fully_async_policy.fully_async_main", program),
    )
    lab.write("hpcjobs.local.yaml", "site: local\nroot: runs\ncontainer: none")
    every_branch = ["lora_rank=8", "resume=resume_path", "resume_from=verl", "model=verl", "data=verl"]
    lab(
        "submit",
        "grpo",
        "--seeds",
        "2",
        *every_branch,
        env={"WANDB_API_KEY": "x", "PYTHONDONTWRITEBYTECODE": "1"},
    )
    config = json.loads((lab.out("grpo", 2) / "c").read_text())
    assert (config["rollout"]["total_rollout_steps"], config["data"]["seed"]) == (25600, 2)
    assert config["actor_rollout_ref"]["model"]["lora_alpha"] == 16
    assert config["async_training"]["partial_rollout"] is True
