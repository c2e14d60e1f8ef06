"""The examples of docs/training.md, run as they are printed."""

import json
import re
import sys

import pytest
from lab import CHECKOUT

import hpcjobs.training
from hpcjobs.results.report.curves import read_curves

MANUAL = (CHECKOUT / "docs/training.md").read_text()
TRAINER, PUSHING = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(PROJECT,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
# With no site-packages, neither torch nor any other package can be imported.
BARE_PYTHON = [sys.executable, "-S"]


@pytest.fixture(autouse=True)
def _importable(lab):
    lab.env["PYTHONPATH"] = str(CHECKOUT)


def train(lab, out, at_step_110="pass", **options):
    line = "        curriculum.update("
    lab.write("trainer.py", TRAINER.replace(line, f"        if step == 110: {at_step_110}\n{line}"))
    return lab.run([*BARE_PYTHON, "trainer.py", out, 3], **options)


def checkpoints(out):
    return {path.name: (path / "state.json").read_text() for path in (out / "checkpoints").iterdir()}


@pytest.mark.parametrize(
    ("fault", "status", "step"),
    [
        ("import signal; signal.raise_signal(signal.SIGKILL)", -9, 100),
        ("import signal; signal.raise_signal(signal.SIGUSR1)", 75, 110),
        ("model['skill'] = math.nan", 1, 100),
    ],
)
def test_a_broken_run_ends_as_an_unbroken_one_does(lab, fault, status, step):
    whole, broken = lab.folder / "whole", lab.folder / "broken"
    train(lab, whole)
    train(lab, broken, fault, status=status)
    assert not (broken / "result.json").exists()
    assert f"resuming from {broken}/checkpoints/step_{step}\n" in train(lab, broken).stderr
    assert (broken / "result.json").read_text() == (whole / "result.json").read_text()
    assert checkpoints(broken) == checkpoints(whole)
    assert checkpoints(whole).keys() == {"step_125", "step_175", "step_200"}
    assert read_curves([broken / "metrics.jsonl"]).lines == read_curves([whole / "metrics.jsonl"]).lines


def test_the_trainer_is_a_job(lab):
    lab.write("trainer.py", TRAINER)
    lab.configure(PROJECT)
    lab("submit", "learn", "--seeds", "0")
    (group,) = lab.groups("learn")
    assert read_curves([lab.out("learn") / "metrics.jsonl"]).lines["skill"].points[-1] == (200, group["mean"])
    assert (lab.attempt("learn") / "progress").read_text().startswith("200/200 steps, skill ")


def test_the_trainer_passes_a_preflight(lab):
    train(lab, "out", env={"HPCJOBS_PREFLIGHT": "checks", "HPCJOBS_PREFLIGHT_STEPS": "2"})
    lines = [json.loads(line) for line in (lab.folder / "checks").read_text().splitlines()]
    assert [line["passed"] for line in lines if "check" in line] == [True] * 4
    assert [(line["step"], line["steps"]) for line in lines if "step" in line] == [(1, 200), (2, 200)]


def test_the_push_example(lab):
    (lab.folder / "backup").mkdir()
    lab.run([*BARE_PYTHON, "-c", PUSHING])
    assert {path.name for path in (lab.folder / "backup").iterdir()} == {"step_5000", "step_10000"}


def test_the_import_loads_only_the_standard_library(lab):
    program = """
import sys
before = set(sys.modules)
import hpcjobs.training
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert lab.run([sys.executable, "-c", program]).stdout.split() == ["hpcjobs"]


def test_every_public_name_is_in_the_manual():
    assert [name for name in hpcjobs.training.__all__ if f"`{name}" not in MANUAL] == []
