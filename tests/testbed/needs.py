"""Finds what the tests need on this machine, and skips with the reason where it is absent."""

import os
import shutil
from pathlib import Path

import pytest

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LMOD_INIT = Path("/usr/share/lmod/lmod/init/bash")
REMEDY = "run .ci/install-system as root"


def programs(*names: str) -> None:
    if missing := [name for name in names if not shutil.which(name, path=SYSTEM_PATH)]:
        pytest.skip(f"{', '.join(missing)} not installed; {REMEDY}")


def lmod() -> None:
    if not LMOD_INIT.exists():
        pytest.skip(f"Lmod not installed; {REMEDY}")


def chromium() -> str:
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip(f"Chromium not installed; {REMEDY}")
    return found


def pdflatex() -> str:
    found = shutil.which("pdflatex")
    if not found or not shutil.which("pdftotext"):
        pytest.skip(f"LaTeX or Poppler not installed; {REMEDY}")
    return found


def current_slurm() -> Path:
    return _named_by("HPCJOBS_TEST_SLURM")


def apptainer() -> Path:
    return _named_by("HPCJOBS_TEST_APPTAINER")


def singularity() -> Path:
    return _named_by("HPCJOBS_TEST_SINGULARITY")


def render_libs() -> Path:
    return _named_by("HPCJOBS_TEST_RENDER_LIBS")


def old_python() -> Path:
    return _named_by("HPCJOBS_TEST_OLD_PYTHON")


def python_3_10() -> Path:
    return _named_by("HPCJOBS_TEST_PYTHON_3_10")


def _named_by(variable: str) -> Path:
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; set it or {REMEDY}")
    return Path(os.environ[variable])
