"""The manual's links lead somewhere, and its examples work."""

import doctest
import os
import re
import signal
import sys

import pytest
from lab import CHECKOUT

from hpcjobs.config.jobs import JOB_KEYS
from hpcjobs.config.project import PROJECT_KEYS
from hpcjobs.config.sites import SITE_KEYS
from hpcjobs.config.sweeps import SWEEP_KEYS

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("examples/*/README.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []


@pytest.mark.parametrize(
    ("page", "keys"),
    [("config.md", PROJECT_KEYS | JOB_KEYS), ("sites.md", SITE_KEYS), ("sweeps.md", SWEEP_KEYS)],
)
def test_every_key_is_in_the_manual(page, keys):
    text = (CHECKOUT / "docs" / page).read_text()
    assert [key for key in keys if not re.search(rf"(?m)`{key}`|^{key}:", text)] == []


def is_as_shown(shown, output):
    """`...` stands for any text. Times and the widths of columns may differ."""
    shown, output = (re.sub(r"\d\d:\d\d:\d\d", "TIME", text) for text in (shown, output))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, output, flags)


def test_the_tutorial_runs_as_written(lab):
    """A block after "Save this as `NAME`:" is a file. A `console` block holds commands and their output."""
    page = (CHECKOUT / "docs/tutorial.md").read_text()
    env = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"], "PYTHONUNBUFFERED": "1"}
    statuses = []
    for name, language, text in re.findall(r"(?s)(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", page):
        if name:
            lab.write(name, text)
        elif language == "console":
            assert (lab.folder / "hpcjobs.yaml").read_text().startswith("site: local\n")
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                command, _, shown = step.partition("\n")
                done = lab.run(["bash", "-c", f"{command} 2>&1"], status=None, env=env)
                assert is_as_shown(shown, done.stdout), f"$ {command}\n{done.stdout}"
                statuses.append((command, done.returncode))
    assert [pair for pair in statuses if pair[1]] == [("hpcjobs submit score --seeds 0-2", 1)]


def test_the_tutorials_file_for_a_cluster_renders(lab):
    lab.configure(blocks("tutorial.md", "yaml")[-1])
    assert "#SBATCH --gpus=nvidia_h100_80gb_hbm3_1g.10gb:1" in lab("render", "fit").stdout


def test_the_sweep_the_knobs_and_the_site_are_taken_as_written(lab):
    lab.write("s.yaml", blocks("sweeps.md", "yaml")[0])
    lab.write("site.yaml", blocks("sites.md", "yaml")[0])
    params = "{steps: 1, h: 1, width: 1, depth: 1, optimiser: a, lr: 1}"
    fit = f"  fit: {{command: 'x {{{{ flags }}}}', params: {params}}}"
    lab.configure(blocks("knobs.md", "yaml")[0] + fit + "\nsite: site.yaml")
    assert "(150 runs)" in lab("submit", "--sweep", "s.yaml", "--dry-run", "--site", "local").stdout
    script = lab("render", "tune", "--gpu", "1g.5gb").stdout
    assert "+rollout.queue=96" in script
    assert "#SBATCH --gres=gpu:a100_1g.5gb:1" in script


@pytest.mark.robot
def test_the_lines_that_make_a_program_resume(lab):
    (program,) = blocks("failures.md", "python")
    warn_once = f"if state['step'] == 150: os.kill(os.getpid(), {signal.SIGUSR1:d})"
    lab.write(
        "p.py",
        program.replace("    if warned or", f"    print(state['step'])\n    {warn_once}\n    if warned or"),
    )
    lab.configure(f"jobs: {{a: {{command: {sys.executable} p.py}}}}")
    lab("submit", "a")
    printed = [line for line in lab("logs", "a", "--all").stdout.splitlines() if line.isdecimal()]
    assert (printed, lab.one("a")["attempts"]) == ([str(step) for step in range(1, 1001)], 2)
