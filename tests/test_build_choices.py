"""What `container build` and `make demo` choose for a machine that the tests do not have."""

import os
import platform
import sys

import pytest
from lab import CHECKOUT

from hpcjobs import InputError
from hpcjobs.config.project import load_config
from hpcjobs.diagnostics.container_build import definition
from hpcjobs.diagnostics.torch_version import torch_to_install
from hpcjobs.dispatch.robot_wheels import why_not_installable


@pytest.fixture
def choose(lab, monkeypatch):
    def choose(site, driver=None, gpu="1", installed=None):
        lab.write("site.yaml", site)
        lab.configure(f"site: site.yaml\njobs: {{a: {{command: x, resources: {{gpu: {gpu}}}}}}}")
        if driver:
            banner = f"| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: {driver}   |"
            lab.write("bin/nvidia-smi", f"#!/bin/sh\necho '{banner}'\n").chmod(0o755)
        if installed:
            lab.write(f"venv/lib/python3.11/site-packages/torch-{installed}.dist-info/METADATA", "")
        monkeypatch.setenv("PATH", str(lab.folder / "bin"))
        return torch_to_install(load_config(lab.folder), lab.folder / "venv")

    return choose


@pytest.mark.parametrize(
    ("site", "more", "version"),
    [
        ("{gpus: [h100], cuda: 13.0}", {}, "2.13.0"),
        ("{gpus: [h100], cuda: 12.4}", {"driver": "13.0"}, "2.10.0"),
        ("gpus: [h100]", {"driver": "13.1"}, "2.13.0"),
        ("gpus: [h100]", {"driver": "12.4"}, "2.10.0"),
        ("gpus: [h100]", {}, "2.10.0"),
        ("{gpus: [h100, tesla_v100-sxm2], cuda: 13.0}", {}, "2.10.0"),
        ("{gpus: [h100, v100l], cuda: 13.0}", {"gpu": "h100"}, "2.13.0"),
        ("{gpus: [p100], cuda: 12.2}", {}, "2.7.1"),
        ("{gpus: [h100], cuda: 12.4}", {"installed": "2.13.0"}, "2.10.0"),
        ("{gpus: [h100], cuda: 12.4}", {"installed": "2.9.1"}, None),
        ("{gpus: [h100], cuda: 12.4}", {"installed": "2.13.0+cu126"}, None),
        ("gpus: [h100]", {"installed": "2.14.0"}, None),
    ],
)
def test_torch_suits_the_driver_and_the_gpus(choose, site, more, version):
    assert choose(site, **more) == ([f"torch=={version}"] if version else [])


def test_a_driver_too_old_for_pypi_gets_the_command_that_works(choose):
    with pytest.raises(InputError, match=r"--package torch==2\.7\.1\+cu118"):
        choose("{gpus: [v100], cuda: 11.8}")


def test_the_definition_needs_no_build_arguments(tmp_path):
    assert "Bootstrap: docker\nFrom: debian:12-slim\n\n%post\n" in definition(None)
    assert "Bootstrap: docker\nFrom: ubuntu:24.04\n" in definition("docker://ubuntu:24.04")
    assert f"Bootstrap: localimage\nFrom: {tmp_path}\n" in definition(str(tmp_path))


@pytest.mark.parametrize(
    ("machine", "version", "advice"),
    [("x86_64", (3, 12), ""), ("x86_64", (3, 13), "uv python install 3.12"), ("aarch64", (3, 12), "x86-64")],
)
def test_a_python_that_cannot_have_maniskill_is_told_why(monkeypatch, machine, version, advice):
    with monkeypatch.context() as patch:
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(sys, "version_info", version)
        reason = why_not_installable()
    assert advice in reason if advice else reason is None


@pytest.mark.parametrize(
    "policy", ["manylinux2014_compatible = False", "def manylinux_compatible(*_): return False"]
)
def test_make_demo_stops_before_it_installs_and_names_what_works(lab, policy):
    for name in ("Makefile", "setup.cfg", "hpcjobs/dispatch/robot_wheels.py"):
        lab.write(name, (CHECKOUT / name).read_text())
    lab.write("site/_manylinux.py", policy)
    env = {"PYTHONPATH": str(lab.folder / "site"), "MAKEFLAGS": ""}
    told = lab.run(["make", "demo", f"PYTHON={sys.executable}"], status=2, env=env).stderr
    assert "hpcjobs container build" in told
    assert "make demo-basic" in told
    assert not os.path.exists(lab.folder / ".venv")
