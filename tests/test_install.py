"""hpcjobs as users get it: from a wheel or a git URL, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata

import pytest
from lab import CHECKOUT
from testbed import needs

pytestmark = pytest.mark.install
SMALL = ["demos.tasks=PushCube-v1", "episodes=10", "steps=200", "max_groups=4"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_an_install(lab, source):
    """From git it goes into the oldest Python that we support, with its own extra, and runs to the end."""
    pytest.importorskip("mani_skill")
    python = sys.executable if source == "wheel" else needs.python_3_10()
    home = lab.folder
    left_out = shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__")
    lab.folder = shutil.copytree(CHECKOUT, home / "source", ignore=left_out)
    lab.commit()
    if source == "wheel":
        lab.run([sys.executable, "-m", "build", "--outdir", home / "dist"])
    requirement = next(home.glob("dist/*.whl"), f"git+file://localhost{lab.folder}")
    subprocess.run([python, "-m", "venv", home / "venv"], check=True)
    install = [home / "venv/bin/pip", "install", "--quiet", "--no-compile"]
    lab.run([*install, requirement], timeout=900)
    lab.folder = home
    lab.configure("")
    command = home / "venv/bin/hpcjobs"

    assert "Install the robot extra" in lab.run([command, "submit", "eval-rollout"], status=2).stderr
    (packages,) = home.glob("venv/lib/python*/site-packages")
    assert (packages / "hpcjobs/containers/maniskill.def").is_file()
    if source == "wheel":  # Borrowing the tests' extra saves installing gigabytes again.
        (packages / "robot.pth").write_text(sysconfig.get_path("purelib"))
    else:
        lab.run([*install, f"torch=={metadata.version('torch').partition('+')[0]}"], timeout=1800)
        lab.run([*install, f"hpcjobs[robot] @ {requirement}"], timeout=1800)
    shutil.rmtree(home / "source")
    if source == "wheel":
        lab.run([command, "submit", "demos", *SMALL[:2]], timeout=900)
    else:
        lab.run([command, "submit", "eval-rollout", *SMALL], timeout=900)
        table = lab.run([command, "collect", "eval-rollout", "--format", "json"]).stdout
        assert json.loads(table)["groups"][0]["n"] == 1
