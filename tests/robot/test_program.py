import importlib
import re
import subprocess
import sys

import pytest
from robot.launcher import HERE

from hpcjobs.robot.settings import JOBS_FILE, with_generated_params

PROGRAMS = {
    "demos": ["--out=x"],
    "train": ["--out=x", "--dataset=x"],
    "eval_rollout": ["--out=x", "--dataset=x", "--checkpoint=x"],
}


def run_bare(name, *words):
    """With -S, Python sees no installed package."""
    command = [sys.executable, "-S", "-m", f"hpcjobs.robot.{name}", *words]
    return subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_without_torch_help_works_and_a_run_says_what_to_install(name):
    assert "--out" in run_bare(name, "--help").stdout
    refused = run_bare(name, *PROGRAMS[name])
    assert refused.returncode == 2
    assert re.fullmatch(r"error: .* has no torch.*pip install '\.\[robot\]'\n", refused.stderr)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_manual_lists_every_flag_with_its_default(name):
    manual = (HERE.parents[1] / "docs/robot.md").read_text()
    section = manual.split(f"## {name.replace('_', '-')}\n")[1].split("\n## ")[0]
    listed = dict(re.findall(r"^\| `(--[a-z-]+)` \| (.*?) \|", section, re.MULTILINE))
    actions = importlib.import_module(f"hpcjobs.robot.{name}").parser()._actions[1:]
    assert set(listed) == {action.option_strings[0] for action in actions}
    for action in actions:
        if action.default and action.dest != "tasks":
            assert listed[action.option_strings[0]] == f"`{action.default}`"


def test_the_jobs_parameters_are_generated_from_todays_settings():
    text = JOBS_FILE.read_text()
    assert text == with_generated_params(text), "run: python -m hpcjobs.robot.settings"
