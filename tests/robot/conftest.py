import gc
import os
from pathlib import Path

import pytest
from robot.launcher import Program


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.robot)


@pytest.fixture(scope="session", autouse=True)
def robot_extra():
    pytest.importorskip("torch")
    pytest.importorskip("hpcjobs.robot.envs.maniskill", exc_type=ModuleNotFoundError)
    # ManiSkill collects garbage at each rebuild of a scene; this spares it a walk through the imports.
    gc.freeze()


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    Program("demos", out=folder, tasks="PushCube,PickCube", episodes=10, workers=2).wait()
    return folder


@pytest.fixture(scope="session")
def checkpoint(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    Program("train", dataset=dataset, out=folder, steps=400, batch_size=32, device="cpu").wait()
    return folder / "best.pt"


@pytest.fixture
def evaluate(dataset, checkpoint, tmp_path):
    """Starts a small evaluation, which writes result.json in the test's folder."""
    defaults = {
        "checkpoint": checkpoint,
        "dataset": dataset,
        "out": tmp_path / "result.json",
        "max_groups": 2,
        "max_episode_steps": 20,
        "device": "cpu",
        "sim_backend": "physx_cpu",
    }
    return lambda *words, **values: Program("eval_rollout", *words, **{**defaults, **values})


@pytest.fixture
def walk(tmp_path):
    """Starts a small evaluation in a lab's own simulator, which writes result.json in the test's folder."""
    defaults = {"tasks": "simulators:walk", "policy": "simulators:Homing", "max_groups": 12, "device": "cpu"}
    return lambda **values: Program("eval_rollout", **{**defaults, "out": tmp_path / "result.json", **values})


@pytest.fixture(scope="session")
def lavapipe():
    """The environment in which Vulkan draws on the CPU."""
    prefix = os.environ.get("HPCJOBS_TEST_RENDER_LIBS")
    if not prefix:
        pytest.skip("HPCJOBS_TEST_RENDER_LIBS does not name the prefix of conda-forge's mesa-lavapipe")
    driver = Path(prefix) / "share/vulkan/icd.d/lvp_icd.x86_64.json"
    if not driver.exists():
        pytest.skip(f"lavapipe is not installed: no {driver}")
    return {"VK_ICD_FILENAMES": str(driver), "VK_DRIVER_FILES": str(driver)}


@pytest.fixture
def no_cuda():
    return {"CUDA_VISIBLE_DEVICES": ""}
