"""shell, preflight and doctor, on this machine."""

import os
import pty
import select
import subprocess
import sys

import pytest
from lab import HPCJOBS

from hpcjobs.diagnostics.preflight import project_time

TRAINER = """
import sys, time
from hpcjobs.training import Preflight
preflight, total = Preflight(), int(sys.argv[1])
with preflight.check(sys.argv[2]) as check:
    assert sys.argv[2] != "reward", "the reward is constant"
for step in range(1, preflight.steps + 1):
    time.sleep(0.1)
    preflight.step(step, total)
"""
TRAINING = """
jobs:
  a:
    command: "{{ python }} trainer.py {{ total }} {{ check }}"
    params: {total: 100, check: shapes}
    requires: [json]
    resources: {time: 10m}
    restarts: 1000
"""


def verdicts(done):
    rows = (line.split("  ", 1) for line in done.stdout.splitlines() if not line.startswith(" "))
    return {rest.removeprefix("a: ").partition(":")[0]: verdict for verdict, rest in rows}


@pytest.mark.parametrize(
    ("words", "failed"),
    [
        ([], []),
        (["check=reward"], ["reward"]),
        (["total=10000"], ["time"]),
        (["total=10000", "check=checkpoint"], []),
    ],
)
@pytest.mark.slow
def test_preflight_runs_a_few_steps_and_projects_the_rest(lab, words, failed):
    lab.configure(TRAINING)
    lab.write("trainer.py", TRAINER)
    found = verdicts(lab("preflight", "a", *words, status=len(failed)))
    assert [check for check, verdict in found.items() if verdict == "FAIL"] == failed
    assert {found[check] for check in ("environment", "imports", "device", "writable output", "run")} == {
        "PASS"
    }
    assert lab.runs() == []
    assert os.listdir(lab.folder / "outputs/hpc/diagnostics") == [".gitignore"]


def test_a_projection_counts_start_up_once():
    samples = [
        {"step": step, "steps": 100, "time": time} for step, time in ((0, 20), (1, 50), (2, 52), (3, 54))
    ]
    assert project_time(samples, began=0) == (2, 100, 54 + 97 * 2)
    assert project_time(samples[:1], began=0) is None


@pytest.mark.slow
def test_preflight_times_and_stops_a_program_that_knows_nothing_of_it(lab):
    loop = "for i in $(seq 99999); do echo $i/99999 >$HPCJOBS_PROGRESS; sleep 0.2; done"
    lab.configure(f"jobs: {{a: {{command: '{loop}'}}}}")
    found = verdicts(lab("preflight", "a", "--timeout", "4s", status=1))
    assert (found["run"], found["time"]) == ("PASS", "FAIL")


@pytest.mark.slow
def test_preflight_gives_the_cause_of_a_crash_and_sees_a_missing_gpu(lab):
    lab.configure("jobs: {a: {command: python3 -c 'import nothing_here', resources: {gpu: 1}}}")
    done = lab("preflight", "a", status=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (verdicts(done)["run"], verdicts(done)["device"]) == ("FAIL", "FAIL")
    assert "No module named 'nothing_here'" in done.stdout


def test_preflight_spares_real_files_and_needs_its_upstream(lab):
    lab.pipeline("  outside: {command: x, result: './r{{ seed }}.json'}")
    assert "would overwrite" in lab.refuses("preflight", "outside")
    assert "hpcjobs submit fit" in lab.refuses("preflight", "score")
    assert "takes one run" in lab.refuses("preflight", "fit", "--seeds", "0-1")
    lab("submit", "fit")
    lab("preflight", "score")
    assert list(lab.states()) == [("fit", 0)]


def test_shell_runs_a_command_with_a_throwaway_folder(lab):
    lab.pipeline("env: {SEED: 's{{ seed }}'}\nsetup: export FROM_SETUP=yes\nwatchdog: 1s")
    lab("submit", "fit", "--seed", "3")
    script = 'sleep 2; cat - "$0/best.pt"; echo $SEED $FROM_SETUP "$2"; touch "$1/x"; echo "$1"; exit 7'
    words = ["bash", "-c", script, "{{ fit.out }}", "{{ out }}", "a=b, $c"]
    lines = lab("shell", "score", "--seed", "3", "--", *words, input="typed\n", status=7).stdout.splitlines()
    assert lines[:3] == ["typed", "0.5", "s3 yes a=b, $c"]
    assert lines[3].endswith("seed_3")
    assert not os.path.exists(lines[3])
    assert list(lab.states()) == [("fit", 3)]


def test_pdb_works_in_a_shell_and_ctrl_c_goes_to_it(lab):
    lab.configure("jobs: {a: {command: x}}")
    lab.write("p.py", "import time\nprint('sleep' + 'ing')\nwhile True:\n    time.sleep(0.1)\n")
    ours, theirs = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        "--wait",
        *HPCJOBS,
        "shell",
        "a",
        "--",
        sys.executable,
        "-m",
        "pdb",
        "p.py",
    ]
    with subprocess.Popen(command, cwd=lab.folder, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        for wanted, keys in (
            (b"(Pdb)", b"c\n"),
            (b"sleeping", b"\x03"),
            (b"interrupted", b"import os; os._exit(5)\n"),
        ):
            seen = b""
            while wanted not in seen:
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096)
            os.write(ours, keys)
        assert child.wait(60) == 5


@pytest.mark.parametrize(
    ("settings", "failed", "advice"),
    [
        ("", [], ""),
        ("setup: source no_such_env.sh", ["environment"], "no_such_env.sh"),
        ("env: {SSL_CERT_FILE: /no/such.crt}", ["certificates"], "ca_bundle"),
        ("container: {image: no.sif}", ["files"], "hpcjobs container build"),
        ("root: /proc/no", ["run folder"], "Set `root`"),
    ],
)
def test_doctor_gives_a_fix_for_each_failure(lab, settings, failed, advice):
    lab.run([sys.executable, "-m", "venv", "--without-pip", "v"])
    lab.configure("venv: v\njobs: {a: {command: 'x {{ p }}', params: {p: {type: int}}}}\n" + settings)
    done = lab("doctor", status=len(failed))
    assert [check for check, verdict in verdicts(done).items() if verdict == "FAIL"] == failed
    assert advice in done.stdout


@pytest.mark.slow
def test_doctor_has_the_seed_and_the_variables_that_rest_on_defaults(lab):
    lab.configure("""
        setup: ': "${HPCJOBS_SEED:?}"'
        jobs:
          a:
            command: x
            params: {certs: /no, bundle: "{{ certs }}/ca.crt", n: {type: int}, model: "{{ train.out }}"}
            env: {SSL_CERT_FILE: "{{ bundle }}", N: "{{ n }}", MODEL: "{{ model }}"}
    """)
    done = lab("doctor", status=1)
    assert [check for check, verdict in verdicts(done).items() if verdict == "FAIL"] == ["certificates"]
    assert "/no/ca.crt" in done.stdout


def test_preflight_warns_of_a_program_that_chooses_its_own_folder(lab):
    lab.configure("jobs: {a: {command: touch best.pt}, b: {command: 'touch {{ out }}/best.pt'}}")
    assert "writes wherever the real run does" in lab("preflight", "a").stderr
    assert "writes wherever" not in lab("preflight", "b").stderr


@pytest.mark.parametrize(("answer", "kept"), [("n", "weights"), ("y", "")])
def test_on_a_terminal_preflight_asks_before_it_may_overwrite(lab, answer, kept):
    lab.configure("jobs: {a: {command: ': > best.pt'}}")
    checkpoint = lab.write("best.pt", "weights")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    with open(keyboard), open(terminal):
        command = [*HPCJOBS, "preflight", "a", "--site", "local"]
        subprocess.run(command, cwd=lab.folder, env=os.environ | lab.env, stdin=terminal, timeout=120)
    assert checkpoint.read_text() == kept


@pytest.mark.parametrize("command", ["preflight", "shell", "doctor", "render"])
def test_a_script_in_place_of_a_job_is_pointed_to_import(lab, command):
    lab.write("train.sh", "#!/bin/bash\ntrue")
    assert "hpcjobs import train.sh" in lab(command, "train.sh", status=2).stderr


@pytest.mark.robot
def test_doctor_finds_assets_that_are_not_downloaded(lab):
    lab.configure("env: {MS_ASSET_DIR: assets}\njobs: {a: {command: x, params: {task: PickSingleYCB-v1}}}")
    assert "not downloaded: ycb\n" in lab("doctor", status=1).stdout


def test_preflight_fails_where_the_real_run_would(lab):
    lab.configure("""
        jobs:
          a: {command: "echo 0 > {{ out }}/r", result: r, outputs: [best.pt], metric: value}
          b: {command: "echo 0 > {{ out }}/r", result: r, metric: value}
          c: {command: "true", gate: {job: b, at_least: 1}}
    """)
    assert "FAIL  outputs: it did not write best.pt\n" in lab("preflight", "a", status=1).stdout
    lab("submit", "b")
    assert "the gate is closed" in lab("preflight", "c", status=1).stdout


@pytest.mark.robot
@pytest.mark.parametrize(("backend", "verdict"), [("auto", "PASS"), ("physx_cuda", "FAIL")])
def test_doctor_misses_the_gpu_physics_library_only_where_it_is_used(lab, backend, verdict):
    lab.configure(f"jobs: {{eval-rollout: {{params: {{sim_backend: {backend}}}, resources: {{gpu: 1}}}}}}")
    report = lab("doctor", "eval-rollout", status=None, env={"HOME": lab.folder}).stdout
    assert f"{verdict}  eval-rollout: assets" in report
