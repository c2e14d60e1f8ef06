import json
import random
import re
import shutil

import pytest
from lab import AWKWARD, CHECKOUT, HPCJOBS, awkward_jobs
from testbed import needs

from hpcjobs import Project
from hpcjobs.config.project import load_config
from hpcjobs.plan.arrays import RunTable
from hpcjobs.plan.resolving import resolve
from hpcjobs.records.fingerprints import digest
from hpcjobs.render.supervisor import supervisor_zipapp
from hpcjobs.render.table import format_table
from hpcjobs.supervisor.table import read_table

EXAMPLE = CHECKOUT / "examples/eval_h16_rollout"


def test_the_shipped_example_is_what_its_config_renders_for_anyone(lab):
    shutil.copytree(EXAMPLE, lab.folder, dirs_exist_ok=True)
    lab.write("hpcjobs.local.yaml", "account: mine\nroot: /elsewhere\ncontainer: {image: /mine.sif}")
    check = ["render", "eval_h16_rollout", "--seeds", "0-2", "-o", "eval_h16_rollout.sbatch", "--check"]
    lab(*check, env={"USER": "someone", "HPCJOBS_RENDER_LIBS": "/libs"})
    assert "+#SBATCH --mem=64G" in lab(*check, "--mem", "64G", status=1).stdout


def test_the_example_has_todays_supervisor_and_no_other():
    zipapp = supervisor_zipapp()
    assert {path.name: path.read_bytes() for path in EXAMPLE.glob(".hpcjobs/*.pyz")} == dict([zipapp]), (
        "make example"
    )
    assert zipapp.name in (EXAMPLE / "eval_h16_rollout.sbatch").read_text()


def test_scripts_are_short_enough_to_review(lab):
    lab.configure(
        "jobs: {fit: {command: 'python fit.py --lr {{ lr }} --seed {{ seed }}', params: {lr: 0.1}}}"
    )
    scripts = [
        (lab("render", "fit", "--seeds", "0-999").stdout, 80),
        (lab("render", "fit", "--seeds", "0-2", "lr=0.1,0.2,0.3").stdout, 80),
        ((EXAMPLE / "eval_h16_rollout.sbatch").read_text(), 130),
        (lab("render", "eval-rollout", "--seeds", "0-2").stdout, 130),
    ]
    for script, most_lines in scripts:
        assert len(script.splitlines()) <= most_lines
        assert max(map(len, script.splitlines())) <= 160


def test_a_changed_parameter_is_a_small_diff(lab):
    shutil.copytree(EXAMPLE, lab.folder, dirs_exist_ok=True)
    words = [
        "eval_h16_rollout",
        "--seeds",
        "0-2",
        "dataset=other",
        "-o",
        "eval_h16_rollout.sbatch",
        "--check",
    ]
    added = re.findall(r"(?m)^\+(?!\+).*", lab("render", *words, status=1).stdout)
    assert len(added) <= 8 and all("other" in line or '"group"' in line for line in added)


def test_the_run_table_reads_back_as_it_was_planned(lab):
    lab.configure("""
        jobs:
          up: {command: x, seeded: false}
          a:
            command: x {{ flags }} {{ up.out }}
            params: {n: 1, rate: 1.0, word: w, limit: null, quiet: {default: false, identity: false}}
    """)
    chance, config = random.Random(0), load_config(lab.folder)
    choices = {"a.n": ["1", "2"], "a.rate": ["1", "1.0", "3e-4"], "a.word": AWKWARD, "a.limit": ["5"]}
    for _ in range(100):
        points = [
            {key: chance.choice(values) for key, values in choices.items() if chance.random() < 0.5}
            for _ in range(chance.randint(1, 4))
        ]
        groups = {group.name: group for group in (resolve(config, "a", point) for point in points)}
        runs = [(g, seed) for g in groups.values() for seed in sorted(chance.sample(range(6), 4))]
        rows = dict(zip(sorted(chance.sample(range(20), len(runs))), runs, strict=True))
        _, read = read_table(format_table(RunTable(rows), 60, False).encode())
        planned = {index: (group.spec, seed) for index, (group, seed) in rows.items()}
        assert json.dumps(read, sort_keys=True) == json.dumps(planned, sort_keys=True)


@pytest.mark.parametrize("way", ["file", "pipe", "python"])
def test_a_script_runs_in_a_fresh_clone_whatever_git_ignores(lab, way):
    lab.folder /= "origin"
    lab.pipeline()
    lab.write(".gitignore", "*.py[codz]\n")
    lab.write(".gitattributes", "* text eol=crlf\n*.sbatch eol=lf\n*.sh eol=lf\n")
    if way == "file":
        lab("render", "fit", "-o", "fit.sbatch")
    else:
        text = lab("render", "fit").stdout if way == "pipe" else Project(lab.folder).render("fit")
        lab.write("fit.sbatch", text)
    lab.commit()
    lab.git("clone", "-q", ".", "../clone")
    lab.folder = lab.folder.with_name("clone")
    lab.run(["bash", "fit.sbatch"], env={"PATH": "/usr/bin:/bin"})
    assert lab.states() == {("fit", 0): "done"}


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_missing_or_damaged_supervisor_is_named(lab, content):
    lab.pipeline()
    lab("render", "fit", "-o", "fit.sbatch")
    (supervisor,) = lab.folder.glob(".hpcjobs/*.pyz")
    supervisor.unlink() if content is None else supervisor.write_bytes(content)
    assert supervisor.name in lab.run(["bash", "fit.sbatch"], status=1).stderr
    assert supervisor.name in lab("render", "fit", "-o", "fit.sbatch", "--check", status=1).stdout
    assert supervisor.name in lab("render", "fit", "-o", "fit.sbatch").stderr
    lab.run(["bash", "fit.sbatch"])


def test_logs_of_a_script_under_bare_bash(lab):
    lab.pipeline()
    lab("render", "fit", "--seeds", "0-1", "-o", "fit.sbatch")
    lab.run(["bash", "fit.sbatch", "--row", "2"])
    assert "a terminal or a pipe" in lab("logs").stderr
    lab.run(["bash", "-c", 'exec >all.log; bash fit.sbatch; "$@" logs --all', "-", *HPCJOBS], timeout=60)
    assert (lab.folder / "all.log").read_text().count("seed: 1\n") == 2


def test_render_warns_if_git_would_still_lose_the_supervisor(lab):
    lab.pipeline()
    lab.commit()
    assert "warning" not in lab("render", "fit", "-o", "fit.sbatch").stderr
    lab.write(".gitignore", ".hpcjobs\n")
    assert "git add -f .hpcjobs" in lab("render", "fit", "-o", "fit.sbatch").stderr


def test_the_records_keep_a_supervisor_that_a_checkout_removes(lab):
    lab.configure("jobs: {a: {command: 'rm -rf .hpcjobs; [ $HPCJOBS_ATTEMPT = 2 ]', retries: 1}}")
    lab("render", "a", "-o", "a.sbatch")
    lab.run(["bash", "a.sbatch"])
    lab.run(["bash", "a.sbatch", "--row", "1"])
    lab("submit", "a", "--seeds", "2")
    assert [(run["state"], run["attempts"]) for run in lab.runs()] == [("done", 2)] * 3
    assert not (lab.folder / ".hpcjobs").exists()


def test_the_supervisor_is_not_the_users_code(lab):
    lab.pipeline()
    lab.commit()
    lab("submit", "fit")
    lab("render", "fit", "-o", "fit.sbatch")
    next(lab.folder.glob(".hpcjobs/*.pyz")).chmod(0o755)
    lab.commit()
    assert "has changed" not in lab("submit", "fit").stderr


def test_check_accepts_the_supervisor_of_another_release(lab):
    render = ["render", "train", "-o", "t.sbatch", "--site", "local"]
    lab(*render)
    script, (supervisor,) = lab.folder / "t.sbatch", lab.folder.glob(".hpcjobs/*.pyz")
    other = supervisor.with_name(f"supervisor-{digest(b'other')}.pyz")
    other.write_bytes(b"other")
    script.write_text(script.read_text().replace(supervisor.name, other.name))
    assert "another release" in lab(*render, "--check").stderr
    lab(*render, "--check", "--mem", "64G", status=1)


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


def test_the_readmes_script_is_what_its_config_renders(lab):
    blocks = dict(re.findall(r"```(bash|yaml)\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL))
    lab.configure(blocks["yaml"])
    rendered = iter(lab("render", "fit", "--seeds", "0-2").stdout.splitlines())
    assert all(line in rendered for line in blocks["bash"].splitlines() if line.strip() != "...")


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("command: python fit.py", []),
        ("command: srun python fit.py", ["--ntasks=1"]),
        ("command: x, resources: {ntasks: 2}", ["--ntasks=2"]),
        ("command: x, resources: {sbatch: {gpus-per-task: 1}}", ["--ntasks=1"]),
        ("command: x, resources: {nodes: 2}", ["--ntasks-per-node=1"]),
    ],
)
def test_a_job_asks_for_tasks_only_if_it_needs_them(lab, job, expected):
    lab.configure(f"jobs:\n  a: {{{job}}}\n")
    lines = lab("render", "a", "--site", "slurm").stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("#SBATCH --ntasks")] == expected
