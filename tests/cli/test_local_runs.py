"""The commands on a machine with no Slurm."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from lab import AWKWARD, HPCJOBS, awkward_jobs

import hpcjobs
from hpcjobs.dispatch.local_backend import LocalRunner, machine_capacity


def test_init_writes_a_project_that_runs(lab):
    lab("init", "--site", "local")
    lab("submit", "example", "--seeds", "0-2", "scale=2")
    (group,) = lab.groups()
    assert (group["n"], group["params"]) == (3, {"scale": 2})
    assert "already exists" in lab.refuses("init")


def test_asking_twice_works_once_and_a_parameter_makes_another_run(lab):
    lab.pipeline()
    lab("submit", "score", "--seeds", "0-1")
    assert (
        "Would start: fit seed 2; score seed 2"
        in lab("submit", "score", "--seeds", "0-2", "--dry-run").stdout
    )
    assert "Already done: score seeds 0-1" in lab("submit", "score", "--seeds", "0-1", "lr=5e-1").stderr
    assert lab.starts("fit", 0) == 1
    lab("submit", "score", "fit.lr=0.7")
    assert [(g["params"], g["seeds"]) for g in lab.groups()] == [
        ({"fit.lr": 0.5}, {"0": 0.5, "1": 0.51}),
        ({"fit.lr": 0.7}, {"0": 0.7}),
    ]
    folder = lab("path", "fit", "lr=0.70").stdout.strip()
    assert folder.endswith("/seed_0")
    assert (lab.folder / folder / "best.pt").read_text() == "0.7\n"


def test_values_arrive_as_typed(lab):
    jobs, program, words = awkward_jobs()
    lab.folder = lab.write("a, b: 100% é/given.py", program).parent
    lab.configure("jobs: " + json.dumps(jobs))
    for job in jobs:
        lab("submit", job, *words)
        assert json.loads((lab.out(job) / "given.json").read_text()) == [AWKWARD, AWKWARD]
    assert not list(lab.folder.rglob("pwned"))


def test_only_paths_expand_variables(lab):
    lab.configure(
        "jobs: {a: {command: 'echo {{ p }} {{ s }} > {{ out }}/o', params: {p: {type: path}, s: x}}}"
    )
    lab("submit", "a", "p=~/$WHO", "s=~/$WHO", env={"WHO": "me", "HOME": "/h"})
    assert (lab.out("a") / "o").read_text() == "/h/me ~/$WHO\n"


@pytest.mark.parametrize("limit", ["cpus", "mem"])
@pytest.mark.slow
def test_as_many_run_at_once_as_fit(lab, limit):
    small = {"cpus": 1, "mem": "1M"}
    whole = {"cpus": machine_capacity().cpus, "mem": f"{machine_capacity().mem}M"}
    command = "mkdir running_$$; sleep 1; echo running_* | wc -w > {{ out }}/n; rmdir running_$$"
    jobs = {"small": small, "large": small | {limit: whole[limit]}}
    lab.configure(
        "jobs: " + json.dumps({job: {"command": command, "resources": r} for job, r in jobs.items()})
    )
    for job, expected in (("small", min(2, machine_capacity().cpus)), ("large", 1)):
        lab("submit", job, "--seeds", "0-1")
        assert max(int((lab.out(job, seed) / "n").read_text()) for seed in (0, 1)) == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_ctrl_c_stops_the_children_and_leaves_true_states(lab, number):
    lab.pipeline()
    hold = lab.flag("hold_fit_1")
    submit = lab.spawn("submit", "score", "--seeds", "0-1")
    lab.until(lambda: lab.starts("fit", 1))
    os.killpg(submit.pid, number)
    assert submit.wait() == 130
    assert [lab.one(job, 1)["state"] for job in ("fit", "score")] == ["cancelled", "cancelled"]
    assert not {"pending", "running"} & set(lab.states().values())
    assert str(lab.folder) not in lab.run(["ps", "-eww", "-o", "args"]).stdout
    hold.unlink()
    lab("submit", "score", "--seeds", "0-1")


def test_ctrl_c_while_a_run_is_being_started_stops_that_run_too(lab, monkeypatch):
    lab.configure("jobs: {a: {command: 'sleep 60'}}")
    start, started = LocalRunner.start, []

    def start_and_interrupt(*arguments):
        started.append(start(*arguments))
        signal.raise_signal(signal.SIGINT)
        return started[0]

    monkeypatch.setattr(LocalRunner, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        hpcjobs.Project(lab.folder / "hpcjobs.yaml").submit("a").wait()
    is_alive = started[0].poll() is None
    started[0].terminate()
    assert not is_alive
    assert lab.one("a", 0)["state"] == "cancelled"


def test_cancel_and_a_second_submit_from_another_terminal(lab):
    lab.pipeline()
    lab.flag("hold_fit_0")
    first = lab.spawn("submit", "score")
    lab.until(lambda: lab.starts("fit", 0))
    second = lab.spawn("submit", "score")
    assert "Already queued or running" in second.stderr.readline()
    assert "Cancelled fit seed 0; score seed 0" in lab("cancel", "fit").stderr
    assert (first.wait(), second.wait()) == (1, 1)
    assert set(lab.states().values()) == {"cancelled"}
    assert lab.starts("fit", 0) == 1


def test_a_terminal_shows_progress(lab):
    lab.configure("jobs: {a: {command: 'echo 3/7 episodes > $HPCJOBS_PROGRESS; sleep 2'}}")
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    subprocess.run([*HPCJOBS, "submit", "a"], cwd=lab.folder, stderr=terminal, env=env, check=True)
    os.close(terminal)
    with os.fdopen(screen, "rb") as stream:
        assert b"3/7 episodes" in stream.read1(1 << 16)


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        ("", ["eval-rolout"], 'Did you mean "eval-rollout"?'),
        ("", ["train", "--seeds", "2-0"], "runs backwards"),
        ("", ["train", "0-2"], "is not KEY=VALUE"),
        ("", ["train", "--mem", "4"], "has no unit"),
        ("", ["train", "--site", "fyr"], 'Did you mean "fir"?'),
        ("", ["train", "-c", "nope.yaml"], "nope.yaml: cannot read it"),
        (
            "container: {image: gone.sif}",
            ["train"],
            "hpcjobs.yaml:1: container.image: gone.sif does not exist",
        ),
        ("root: $NOWHERE/runs", ["train"], "hpcjobs.yaml:1: ${NOWHERE}/runs needs $NOWHERE"),
        ("jobs: {a: {command: x, inputs: ['c{{ seed }}.pt']}}", ["a"], "c0.pt does not exist"),
        ("jobs: {a: {command: x, requires: [no_such_module]}}", ["a"], "a needs no_such_module"),
        ("jobs: {a: {command: x, secrets: [NO_SUCH_KEY]}}", ["a"], "the secret NO_SUCH_KEY is not set"),
        ("jobs: {a: {command: x, params: {n: {type: int}}}}", ["a"], "a.n has no default"),
        (
            "jobs: {a: {command: 'echo `{{ seed }}`'}}",
            ["a"],
            "hpcjobs.yaml:1: {{ seed }} cannot be quoted safely",
        ),
        ("jobs: {a: {command: 'echo \"x'}}", ["a"], "not valid bash"),
        ("jobs: {a: {command: x, result: ./r.json}}", ["a", "--seeds", "0-1"], "Put {{ seed }} in the path"),
        ("jobs: {a: {command: x}, b: {command: x, needs: a}}", ["b", "--no-deps"], "a seed 0 is not done"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(lab, config, words, message):
    lab.configure(config)
    assert message in lab.refuses("submit", *words)
    assert os.listdir(lab.folder) == ["hpcjobs.yaml"]


def test_a_secrets_file_that_others_can_read_gets_a_warning(lab):
    lab.configure("secrets_file: .env\njobs: {a: {command: 'printenv KEY > {{ out }}/o'}}")
    lab.write(".env", "KEY=hunter2").chmod(0o644)
    assert "chmod 600" in lab("submit", "a").stderr
    assert (lab.out("a") / "o").read_text() == "hunter2\n"


def test_login_node_commands_import_nothing_heavy(lab):
    lab.pipeline()
    lab("submit", "score")
    not_for_status = ("submitit", "jinja2", "numpy", "subprocess", "decimal", "difflib", "hpcjobs.slurm")
    for words, also_absent in (
        ("submit eval-rollout --dry-run", ()),
        ("status", (*not_for_status, "hpcjobs.plan.runs", "hpcjobs.plan.rollouts")),
    ):
        report = lab.run(
            [sys.executable, "-X", "importtime", "-m", "hpcjobs", *words.split()], status=None
        ).stderr
        imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert "hpcjobs.status.states" in imported
        assert not imported & {"torch", "mani_skill", "pandas", *also_absent}


def test_cancelling_one_seed_of_a_script_under_bash_spares_the_others(lab):
    lab.pipeline()
    lab.flag("hold_fit_0")
    lab("render", "fit", "--seeds", "0-1", "-o", "fit.sbatch")
    script = subprocess.Popen(["bash", "fit.sbatch"], cwd=lab.folder)
    lab.children.append(script)
    lab.until(lambda: lab.starts("fit", 0))
    lab("cancel", "--seeds", "0")
    assert script.wait(60) == 1
    assert list(lab.states().values()) == ["cancelled", "done"]


def test_a_script_takes_no_further_seed_where_all_would_write_one_file(lab):
    lab.configure("jobs: {a: {command: 'echo {{ seed }} > r.json', result: ./r.json}}")
    lab("render", "a", "-o", "a.sbatch")
    assert "every seed would write" in lab.run(["bash", "a.sbatch", "--row", "1"], status=1).stderr
    lab.configure("jobs: {a: {command: 'echo {{ seed }} > {{ seed }}.json', result: './{{ seed }}.json'}}")
    lab("render", "a", "-o", "a.sbatch")
    lab.run(["bash", "a.sbatch", "--row", "1"])


def test_a_slow_look_at_all_runs_is_not_taken_for_each(lab):
    lab.configure("jobs: {a: {command: 'true', resources: {mem: 50M}}}")
    program = """
        import time
        import hpcjobs
        project, looks = hpcjobs.Project(), []
        request = project.request("a", "0-5", max_running=1)
        project.start(request, True, lambda states: looks.append(time.sleep(1)))
        print(len(looks))
    """
    assert (
        int(lab.run([sys.executable, lab.write("drive.py", program)]).stdout) < 7
    )  # One more follows the last run.
    assert set(lab.states().values()) == {"done"}
