"""A venv or a conda environment, with no container."""

import shutil
import sys

import pytest
from testbed import needs

JOB = """
jobs:
  a:
    command: (python -c "import sys; print(sys.prefix)"; echo {{ python }}) > {{ out }}/a
"""


def test_a_venv_is_activated_and_a_labmate_has_their_own(lab):
    lab.configure("venv: theirs\n" + JOB)
    assert "python3 -m venv" in lab.refuses("submit", "a")
    lab.run([sys.executable, "-m", "venv", "--without-pip", "my env"])
    lab.write("hpcjobs.local.yaml", "venv: my env")
    lab("submit", "a")
    assert (lab.out("a") / "a").read_text() == f"{lab.folder}/my env\n{lab.folder}/my env/bin/python\n"


def test_a_conda_environment_is_activated(lab):
    if not (shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip("neither conda nor micromamba is on PATH")
    prefix = needs.old_python().parent.parent
    lab.configure(f"conda: {prefix}\n" + JOB)
    lab("submit", "a")
    assert (lab.out("a") / "a").read_text() == f"{prefix}\n{prefix}/bin/python\n"
    lab("submit", "a", "--force", env={"HPCJOBS_CONDA": "/no/such/env"}, status=1)


def test_a_venv_that_was_moved_fails_the_run(lab):
    lab.configure("venv: new\n" + JOB)
    lab.run([sys.executable, "-m", "venv", "--without-pip", "old"])
    (lab.folder / "old").rename(lab.folder / "new")
    lab("submit", "a", status=1)
    assert "a venv cannot be moved" in lab("explain").stdout
