"""Secrets stay out of all that hpcjobs writes or shows, and that is no more readable than the project."""

import json
import os
import random
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from lab import Lab

import hpcjobs
from hpcjobs.records.secrets import redact
from hpcjobs.supervisor import log_scanner

KEY = "madeup1111" * 4


def holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"env": {"WANDB_API_KEY": KEY}}, []),
        ({"env": {"HUB": f"https://me:{KEY}@example.invalid"}}, []),
        ({"params": {"api_key": {"type": "str"}}}, [f"api_key={KEY}"]),
        ({"params": {"login": "x"}}, [f"login=hf_{KEY}"]),
        ({"params": {"k": KEY}, "command": "x --api-key {{ k }}"}, []),
        ({"setup": f"export HF_TOKEN={KEY}"}, []),
    ],
)
def test_a_secret_in_the_config_or_a_parameter_is_refused_and_not_repeated(lab, job, words):
    lab.configure("jobs: " + json.dumps({"j": {"command": "x {{ flags }}", **job}}))
    for command in ("submit", "render"):
        message = lab.refuses(command, "j", *words)
        assert "holds a secret" in message and "`secrets: [" in message and KEY not in message
    assert [path.name for path in lab.folder.iterdir()] == ["hpcjobs.yaml"]
    lab("status")


def test_what_only_sounds_like_a_secret_passes(lab):
    params = {
        "eos_token": "<|endoftext|>",
        "max_token": 100000,
        "use_auth_token": True,
        "secret": "keys/a.pem",
    }
    env = {"TOKENIZERS_PARALLELISM": "false", "OPENAI_API_KEY": "EMPTY"}
    env |= {"START_TOKEN": "reserved_special_token_0", "MODEL": "sk-learn-baseline-random-forest-2024"}
    lab.configure("jobs: " + json.dumps({"j": {"command": "true {{ flags }}", "params": params, "env": env}}))
    assert "warning" not in lab("submit", "j").stderr


def test_a_secret_that_a_program_prints_or_saves_reaches_no_record_log_or_report(lab):
    lab.configure("jobs: {j: {command: python3 p.py, result: r.json, secrets: [KEY], secrets_file: .env}}")
    lab.write(".env", "KEY=SEKRET111").chmod(0o600)
    lab.write(
        "p.py",
        """
        import json, os
        os.chdir(os.environ["HPCJOBS_OUT"])
        json.dump({"success": 1, "login": os.environ["KEY"]}, open("r.json", "w"))
        print(dict(os.environ))
        print(os.environ["KEY"], file=open(os.environ["HPCJOBS_PROGRESS"], "w"))
        assert os.environ["HPCJOBS_SEED"] == "0", "401 for " + os.environ["KEY"]
        """,
    )
    lab("submit", "j", "--seeds", "0-1", status=1, env={"HF_TOKEN": KEY})
    lab("report", "j")
    assert "401 for *********" in lab("explain").stdout
    assert {path.name for path in holding(lab.folder, "SEKRET111")} == {".env", "r.json"}
    assert not holding(lab.folder, KEY) and lab.groups()[0]["mean"] == 1


def test_a_secret_in_an_older_log_is_masked_wherever_it_is_shown(lab):
    lab.configure("jobs: {j: {command: 'false', result: r.json, secrets: [KEY]}}")
    lab.env = {"KEY": "SEKRET111"}
    lab("submit", "j", status=1)
    (log,) = lab.folder.glob("outputs/hpc/logs/*.err")
    with log.open("a") as stream:
        stream.write(
            "{'api_key': 'SEKRET222'}\nValueError: SEKRET111 at https://example.invalid/?token=SEKRET333\n"
        )
    lab("report", "j")
    shown = [lab(*words).stdout for words in (["logs"], ["logs", "--all"], ["explain"])]
    assert all("ValueError: ... at" in text and "SEKRET" not in text for text in shown)
    assert holding(lab.folder, "SEKRET") == [log]


def test_ordinary_lines_of_a_log_are_shown_as_they_are():
    text = (
        "eos_token: <|im_end|>\ntokens: 123456789012345678\nkey: observation.state\nloss: 0.25 ?step=100000"
    )
    assert redact(text) == text


def test_a_secret_is_masked_wherever_it_lies_in_a_growing_log(tmp_path, monkeypatch):
    chance, path = random.Random(0), tmp_path / "log"
    monkeypatch.setattr(log_scanner, "PIECE_BYTES", 7)
    monkeypatch.setattr(log_scanner, "log_sizes", lambda: {str(path): path.stat().st_size})
    for _ in range(50):
        path.write_bytes(b"")
        scan, text = (
            log_scanner.LogScanner(["SEKRET111"]),
            "".join(chance.choices(["SEKRET111", "ab", "\n"], k=20)),
        )
        for start in range(0, len(text), size := chance.randint(1, 30)):
            with path.open("a") as stream:
                stream.write(text[start : start + size])
            scan.scan()
        assert path.read_text() == text.replace("SEKRET111", "*********")


@pytest.fixture
def home():
    """A project with its root beside it, below folders that all may enter."""
    top, earlier = Path(tempfile.mkdtemp(dir="/tmp")), os.umask(0o022)
    top.chmod(0o755)
    (top / "scratch").mkdir()
    lab = Lab(top / "home/project")
    lab.write("db.yaml", "a: 1")
    lab.configure("root: ../../scratch\nsnapshot: true\njobs: {j: {command: 'touch $PROJECT_DIR/own'}}")
    yield lab
    os.umask(earlier)
    shutil.rmtree(top)


def others_bits(lab):
    """What the group and the others may do with anything in the root."""
    paths = [path for path in (lab.folder / "../../scratch").rglob("*") if not path.is_symlink()]
    return {path.stat().st_mode & 0o044 for path in paths}


@pytest.mark.parametrize(
    ("name", "mode", "bits"),
    [(".", 0o755, 0o44), (".", 0o700, 0), ("..", 0o750, 0o40), ("hpcjobs.yaml", 0o600, 0)],
)
def test_the_root_is_no_more_readable_than_the_project(home, name, mode, bits):
    (home.folder / name).chmod(mode)
    home("submit", "j")
    hpcjobs.Project(home.folder).submit("j", 1)
    home("render", "j", "--seeds", "2", "-o", "j.sbatch")
    home.run(["bash", "j.sbatch"])
    assert others_bits(home) == {bits}
    assert stat.S_IMODE((home.folder / "../../scratch").stat().st_mode) == 0o755
    assert stat.S_IMODE((home.folder / "own").stat().st_mode) == 0o644 and os.umask(0o022) == 0o022


def test_shared_lets_labmates_read_the_runs_of_a_private_project(home):
    home.folder.chmod(0o700)
    home.write("hpcjobs.yaml", (home.folder / "hpcjobs.yaml").read_text() + "shared: true")
    home("submit", "j")
    assert others_bits(home) == {0o44}


def test_records_that_a_group_writes_to_stay_open_to_it(home):
    home.folder.chmod(0o700)
    (home.folder / "../../scratch/records").mkdir()
    (home.folder / "../../scratch/records").chmod(0o770)
    home("submit", "j")
    assert others_bits(home) == {0o40}


@pytest.mark.parametrize(
    ("export", "seen"), [("NONE", "--"), ("LR", "7--"), ("A=1", "-1-"), ("ALL,A=1", "7-1-x")]
)
def test_export_hides_what_it_hides_under_sbatch(lab, export, seen):
    lab.configure("")
    lab.write("t.sh", f'#!/bin/bash\n#SBATCH --export={export}\necho "$LR-$A-$OTHER" >> seen')
    lab("import", "t.sh")
    for job in ("t.sh", "t"):
        lab("submit", job, env={"LR": "7", "OTHER": "x"})
    assert (lab.folder / "seen").read_text().split() == [seen] * 2


LISTENERS = """
    import os, psutil, torch.distributed
    torch.distributed.init_process_group("gloo")
    sockets = psutil.Process().net_connections() + psutil.Process().parent().net_connections()
    print(*(s.laddr.ip for s in sockets if s.status == "LISTEN"), file=open("listens", "a"))
    torch.distributed.barrier()
"""


@pytest.mark.robot
@pytest.mark.parametrize("options", ["--nproc-per-node=2", "--standalone"])
def test_a_rendezvous_on_one_node_listens_on_loopback(lab, options):
    lab.configure(
        f"jobs: {{j: {{command: {sys.executable} -m torch.distributed.run {options} p.py, torchrun: true}}}}"
    )
    lab.write("p.py", LISTENERS)
    lab("submit", "j")
    addresses = (lab.folder / "listens").read_text().split()
    assert len(addresses) >= 2 and set(addresses) == {"127.0.0.1"}
