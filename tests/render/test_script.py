import json
import re
import shutil

import pytest
from lab import CHECKOUT, awkward_jobs
from testbed import needs

EXAMPLE = CHECKOUT / "examples/eval_h16_rollout"


def test_the_shipped_example_is_what_its_config_renders_for_anyone(lab):
    shutil.copytree(EXAMPLE, lab.folder, dirs_exist_ok=True)
    lab.write("hpcjobs.local.yaml", "account: mine\nroot: /elsewhere\ncontainer: {image: /mine.sif}")
    check = ["render", "eval_h16_rollout", "--seeds", "0-2", "-o", "eval_h16_rollout.sbatch", "--check"]
    lab(*check, env={"USER": "someone", "HPCJOBS_RENDER_LIBS": "/libs"})
    assert "+#SBATCH --mem=64G" in lab(*check, "--mem", "64G", status=1).stdout


def test_check_tells_an_older_supervisor_from_drift(lab):
    lab("render", "train", "-o", "t.sbatch", "--site", "local")
    script = lab.folder / "t.sbatch"
    script.write_text(script.read_text().replace("import json", "import json  # edited"))
    lab("render", "train", "-o", "t.sbatch", "--check", "--site", "local", status=1)
    script.write_text(re.sub(r"supervisor, version \d+", "supervisor, version 0", script.read_text()))
    assert (
        "supervisor version 0"
        in lab("render", "train", "-o", "t.sbatch", "--check", "--site", "local").stderr
    )


def test_a_hand_written_script_is_never_overwritten(lab):
    script = lab.write("mine.sbatch", "#!/bin/bash\necho mine")
    assert "it is kept" in lab.refuses("render", "train", "-o", "mine.sbatch")
    assert script.read_text().endswith("echo mine")


@pytest.mark.parametrize(
    "container", [None, {"image": "~/a b.sif"}, {"image": "i", "python": "p", "render": "gpu"}]
)
@pytest.mark.slow
def test_scripts_pass_shellcheck(lab, container):
    needs.programs("shellcheck")
    jobs, _, words = awkward_jobs()
    settings = {
        "container": container,
        "jobs": jobs,
        "snapshot": True,
        "setup": "source env.sh",
        "root": "$SCRATCH/x",
    }
    lab.configure(json.dumps(settings | {"site": "narval"}).replace('"site":', "site:"))
    for job in jobs:
        lab("render", job, *words, "-o", f"s/{job}.sbatch")
    lab("render", "eval-rollout", "--seeds", "0-2,9351", "--all", "-o", "s", "--gpu", "1g.5gb")
    assert "#SBATCH --gpus=a100_1g.5gb:1\n" in (lab.folder / "s/eval-rollout.sbatch").read_text()
    lab.run(["shellcheck", *(lab.folder / "s").iterdir()])


def test_a_project_extends_or_replaces_blocks(lab):
    lab.configure("template: lab/job.sbatch.j2\njobs: {a: {command: echo $EXTRA, resources: {gpu: 1}}}")
    lab.write(
        "lab/job.sbatch.j2",
        """
        {% extends "job.sbatch.j2" %}
        {% block gpu %}
        #SBATCH --gres=gpu:{{ resources.gpu }}
        {% endblock %}
        {% block environment %}
        {{ super() }}  export EXTRA={{ "from the template" | quote }}
        {% endblock %}
        """,
    )
    script = lab("render", "a").stdout
    assert "#SBATCH --gres=gpu:1\n" in script
    assert "--gpus" not in script
    assert "OMP_NUM_THREADS" in script
    lab("submit", "a")
    assert "from the template" in lab("logs").stdout


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{% block setup %}{{ nope }}{% endblock %}", "t.j2:2: 'nope' is undefined"),
        ("{% block setup %}", "t.j2:2: Unexpected end"),
        ("{% block set_up %}{% endblock %}", 'there is no block "set_up"'),
        ("{% block setup %}\nif\n{% endblock %}", "not valid bash"),
    ],
)
def test_a_bad_template_is_refused(lab, body, message):
    lab.configure("template: t.j2")
    lab.write("t.j2", '{% extends "job.sbatch.j2" %}\n' + body)
    assert message in lab.refuses("render", "train")


def test_seeds_that_would_write_one_file_are_refused_in_a_script_too(lab):
    lab.configure("jobs: {a: {command: x, result: $NOT_SET_HERE/r.json}}")
    assert "Put {{ seed }} in the path" in lab.refuses("render", "a", "--seeds", "0-1")
