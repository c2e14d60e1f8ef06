"""The manual's links lead somewhere, and its examples work."""

import re
import signal
import sys

import pytest
from lab import CHECKOUT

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
