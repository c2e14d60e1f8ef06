import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from testbed import needs

from hpcjobs.records import claims, formats, secrets
from hpcjobs.store.lock import Holder
from hpcjobs.supervisor import allocation


def test_a_script_runs_under_bash_with_python_3_6_and_no_hpcjobs(lab):
    lab.pipeline("    watchdog: 1m\n    secrets_file: .env")
    lab.write(".env", "A=b")
    (lab.folder / "bin").mkdir()
    (lab.folder / "bin/python3").symlink_to(needs.old_python())
    lab("render", "score", "--seeds", "0-1", "--all", "-o", "s")
    lab.commit()
    for job in ("fit", "score", "score"):
        lab.run(["bash", f"s/{job}.sbatch"], env={"PATH": f"{lab.folder}/bin:/usr/bin:/bin", "LC_ALL": "C"})
    assert lab.groups()[0]["seeds"] == {"0": 0.5, "1": 0.51}
    assert lab.starts("score", 0) == 1


def test_of_many_claims_one_wins(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        for attempt in range(20):
            folders = [tmp_path / str(attempt)] * 8
            holders = [Holder(0, "", "", pid, "") for pid in range(8)]
            assert sum(pool.map(claims.create_claim, folders, ["h"] * 8, holders)) == 1
    assert len(os.listdir(tmp_path)) == 20


def test_a_claim_stands_when_nfs_reports_a_rename_that_it_made_as_failed(tmp_path, monkeypatch):
    rename = os.rename

    def retransmitted(source, target):
        rename(source, target)
        raise FileNotFoundError

    monkeypatch.setattr(os, "rename", retransmitted)
    assert claims.create_claim(tmp_path / "a", "h", Holder(0, "", "", 1, ""))


def test_a_programs_own_error_is_tried_again_only_if_the_job_asks(lab):
    command = "'[ $HPCJOBS_ATTEMPT = 3 ]'"
    lab.configure(f"jobs: {{a: {{command: {command}}}, b: {{command: {command}, retries: 2}}}}")
    lab("submit", "a", status=1)
    lab("submit", "b")
    assert [run["attempts"] for run in lab.runs()] == [1, 3]


@pytest.mark.parametrize("sign", ["touch $HPCJOBS_PROGRESS", "echo .", "date > {{ out }}/file"])
@pytest.mark.slow
def test_the_watchdog_leaves_a_run_that_shows_life(lab, sign):
    lab.configure(f"jobs: {{a: {{command: 'for i in $(seq 15); do {sign}; sleep 0.3; done', watchdog: 2s}}}}")
    lab("submit", "a")
    assert lab.one("a")["attempts"] == 1


@pytest.mark.slow
def test_a_run_that_always_hangs_fails_in_the_end(lab):
    lab.configure("jobs: {a: {command: sleep 600, watchdog: 1s}}")
    lab("submit", "a", status=1)
    assert (lab.one("a")["cause"], lab.one("a")["attempts"]) == ("hang", 3)


def test_what_a_killed_supervisor_left_running_is_ended_before_the_next_attempt(lab):
    lab.configure("jobs: {a: {command: '[ -e pid ] || { sleep 600 & echo $! > pid; wait; }'}}")
    submit = lab.spawn("submit", "a")
    pid = lab.until(lambda: (lab.folder / "pid").exists() and (lab.folder / "pid").read_text().strip())
    os.kill(json.loads((lab.attempt("a") / "start.json").read_text())["pid"], signal.SIGKILL)
    assert submit.wait() == 1
    assert lab.one("a")["cause"] == "lost"
    assert Path(f"/proc/{pid}/cmdline").read_text()
    lab("retry")
    assert not Path(f"/proc/{pid}").exists() or not Path(f"/proc/{pid}/cmdline").read_text()


@pytest.mark.parametrize("full", ["runs", "records"])
def test_a_full_disk_never_leaves_a_run_that_looks_done(lab, full):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", lab.folder]).returncode:
        pytest.skip("this machine allows no private mount")
    disk = f"outputs/hpc/{full}"
    fills = f"echo 1 > {{{{ out }}}}/best.pt; rm $HPCJOBS_HOOK/*; head -c 9M /dev/zero > {disk}/big || true"
    lab.configure(f"jobs: {{a: {{command: '{fills}', outputs: [best.pt]}}}}")
    script = f"mkdir -p {disk}; mount -t tmpfs -o size=1m none {disk}; "
    script += '"$0" -m hpcjobs submit a; "$0" -m hpcjobs status --json'
    (run,) = json.loads(lab.run(["unshare", "-rm", "sh", "-c", script, sys.executable]).stdout)["runs"]
    assert (run["state"], run["cause"]) == ("failed", "disk-full")


def test_secrets_read_back_however_they_are_written():
    chance = random.Random(0)
    for _ in range(500):
        value = "".join(chance.choices("ab$=#\\( )`é", k=chance.randint(1, 8)))
        form = chance.choice(['K="%s"', "export K='%s'", " K = '%s' # note\r", "# c\n\nK='%s'\n"])
        typed = value.replace("\\", "\\\\") if '"' in form else value
        assert secrets.parse_secrets(form % typed, "f") == {"K": value}
    assert secrets.parse_secrets('A= # none\rB="x\\"y"\rC=a#b', "f") == {"A": "", "B": 'x"y', "C": "a#b"}
    with pytest.raises(formats.Failure, match=r"^f:2: write NAME=value, on one line$"):
        secrets.parse_secrets("A=1\nhunter2", "f")


@pytest.mark.parametrize(
    ("cgroup", "file"),
    [
        ("0::/job_1/step_batch", "/job_1/memory.events"),
        ("4:memory:/job_1", "/memory/job_1/memory.oom_control"),
    ],
)
def test_the_kernels_count_of_oom_kills_is_read_from_either_cgroup_version(monkeypatch, cgroup, file):
    monkeypatch.setattr(allocation, "proc_file", lambda *_: cgroup)
    texts = {"/sys/fs/cgroup" + file: "oom_kill_disable 0\noom 3\noom_kill 2\n"}
    monkeypatch.setattr(Path, "read_text", lambda path: texts[str(path)])
    assert allocation.oom_kills() == 2
