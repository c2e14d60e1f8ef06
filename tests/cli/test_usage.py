"""What a run records that it used. Only that can make it outdated, and recording it breaks no program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hpcjobs.records.texts import masked
from hpcjobs.store.syntax import syntax_digest


def job(lab, command, **keys):
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "jobs": {"a": {"command": command, **keys}}}))


def edit(lab, *names):
    for name in names:
        with (lab.folder / name).open("a") as stream:
            stream.write("\nedited = 1\n")


def outdated(lab, **options):
    (run,) = json.loads(lab("status", "--json", **options).stdout)["runs"]
    assert run["state"] == "done", run
    return sorted(run["outdated"])


def venv(lab, name):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / name], check=True)
    return next((lab.folder / name).glob("lib/*/site-packages")).relative_to(lab.folder)


@pytest.mark.parametrize("git", [False, True])
@pytest.mark.parametrize("snapshot", [False, True])
def test_only_what_was_read_counts(lab, git, snapshot):
    job(lab, "python3 main.py", snapshot=snapshot)
    lab.write(
        "main.py",
        """
        import importlib, json, pathlib, subprocess, sys, model
        importlib.import_module("parts." + "late")
        pathlib.Path("conf/used.yaml").read_text(), open("local.yaml").read()
        subprocess.run([sys.executable, "child.py"], check=True)
        subprocess.run(["bash", "tool.sh"], check=True)
        json.dump({}, open("made.json", "w")), open("made.json").read()
        """,
    )
    used = ["child.py", "conf/used.yaml", "local.yaml", "main.py", "model.py", "parts/late.py", "tool.sh"]
    unused = ["plot.py", "conf/other.yaml", "parts/never.py", "other.sh", "README.md"]
    for name in {*used, *unused} - {"main.py"}:
        lab.write(name, "")
    lab.run([sys.executable, "-m", "compileall", "-q", "."])
    if git:
        lab.write(".gitignore", "local.yaml\n__pycache__\n")
        lab.commit()
    lab("submit", "a")
    edit(lab, *unused)
    lab.write("made.json", "[]")
    assert outdated(lab) == []
    assert lab("submit", "a").stderr.startswith("Already done: a seed 0.\njob ")
    edit(lab, *used)
    assert outdated(lab) == used


def test_comments_and_formatting_are_free_and_a_syntax_error_is_a_change(lab):
    job(lab, "python3 p.py")
    lab.write("p.py", "x = {'a':1}")
    lab("submit", "a")
    (lab.folder / "p.py").write_bytes(b'\xef\xbb\xbf# why\r\nx = {\r\n    "a": 1,\r\n}\r\n')
    assert outdated(lab) == []
    for text in ("x = {'a': 1.0}", "x = {", "\0", "x = " + "(" * 5000):
        lab.write("p.py", text)
        assert outdated(lab) == ["p.py"]
    (lab.folder / "p.py").unlink()
    assert outdated(lab) == ["p.py (gone)"]
    (lab.folder / "p.py").mkdir()
    assert outdated(lab) == ["p.py (unreadable)"]


def test_an_edit_within_the_second_is_not_hidden_by_cached_bytecode(lab):
    job(lab, "python3 -c 'import m; print(m.X)' > {{ out }}/r.json", result="r.json")
    source = lab.write("m.py", "X = 1")
    lab.run(["python3", "-m", "compileall", "-q", "m.py"])
    second = source.stat().st_mtime_ns // 10**9 * 10**9
    lab.write("m.py", "X = 2")
    os.utime(source, ns=(second + 999_999_999,) * 2)
    lab("submit", "a")
    assert lab.groups()[0]["mean"] == 2


def test_files_that_shell_scripts_name_count(lab):
    job(
        lab,
        "bash scripts/run.sh conf/{{ size }}.yaml | tee log.txt; echo {{ seed }} > note.txt",
        params={"size": "s"},
    )
    lab.write(
        "scripts/run.sh",
        """
        HERE=$(dirname "$0")
        source "$HERE/common.sh"  # not plot.py
        cat "${CONFIG:-conf/base.yaml}" "$1"
        ./bin/sim
        python3 -c pass
        """,
    )
    lab.write("bin/sim", "#!/bin/sh\n").chmod(0o755)
    used = ["bin/sim", "conf/base.yaml", "conf/s.yaml", "scripts/common.sh", "scripts/run.sh"]
    for name in (*used[1:-1], "plot.py", "conf/l.yaml", "log.txt", "note.txt"):
        lab.write(name, "")
    lab("submit", "a")
    edit(lab, *used, "plot.py", "conf/l.yaml", "log.txt", "note.txt")
    assert outdated(lab) == used


@pytest.mark.parametrize(
    "command", ["true", "python3 -I p.py", "PYTHONPATH=. python3 p.py", "python3 -c pass; python3 -E p.py"]
)
def test_where_nothing_reports_all_code_counts(lab, command):
    job(lab, command)
    for name in ("p.py", "deep/model.py", "conf.yaml", "README.md"):
        lab.write(name, "")
    lab("submit", "a")
    edit(lab, "deep/model.py", "conf.yaml", "README.md")
    assert outdated(lab) == ["conf.yaml", "deep/model.py"]


def test_packages_count_by_version_and_a_library_beside_the_project_by_file(lab, tmp_path_factory):
    site, other, library = venv(lab, "one"), venv(lab, "two"), tmp_path_factory.mktemp("library")
    for folder in (site, other):
        for name in ("yaml/__init__.py", "loose.py", "unused.py", "unused-1.0.dist-info/RECORD"):
            lab.write(f"{folder}/{name}", "")
    lab.write(f"{site}/PyYAML-6.0.dist-info/RECORD", "yaml/__init__.py,,")
    lab.write(f"{other}/PyYAML-7.0.dist-info/RECORD", "yaml/__init__.py,,")
    lab.write(f"{site}/editable.pth", str(library))
    (library / "labs.py").write_text("")
    job(lab, "python -c 'import yaml, loose, labs'", venv="one")
    lab("submit", "a")
    (lab.folder / site / "unused-1.0.dist-info").rename(lab.folder / site / "unused-2.0.dist-info")
    assert outdated(lab) == []
    job(lab, "python -c 'import yaml, loose, labs'", venv="two")
    assert outdated(lab) == ["pyyaml (6.0 -> 7.0)"]
    job(lab, "python -c 'import yaml, loose, labs'", venv="one")
    (lab.folder / site / "PyYAML-6.0.dist-info").rename(lab.folder / site / "PyYAML-6.1.dist-info")
    edit(lab, site / "loose.py", library / "labs.py")
    assert outdated(lab) == [str(library / "labs.py"), "loose", "pyyaml (6.0 -> 6.1)"]


def test_variables_count_where_the_command_or_a_script_names_them(lab):
    job(lab, 'bash run.sh "${TAG:-}" "$HOME" "${SLURM_JOB_ID:-}"')
    lab.write("run.sh", 'LR=${LR:-0.1}\nOWN=1\necho "$LR $OWN $CUDA_VISIBLE_DEVICES $HF_TOKEN $PHRASE"\n')
    secrets = {"HF_TOKEN": "madeup1111", "PHRASE": "open sesame 42"}
    lab("submit", "a", env={"TAG": "old", **secrets})
    assert outdated(lab, env={"OWN": 2, "CUDA_VISIBLE_DEVICES": 3, "HF_TOKEN": "madeup2222"}) == []
    changed = {"LR": "0.9", "TAG": "new", "PHRASE": "other"}
    assert outdated(lab, env=changed) == ["$LR (unset -> 0.9)", "$PHRASE", "$TAG (old -> new)"]
    assert "$TAG (old -> unset)" in lab.refuses("submit", "a")
    stored = b"".join(path.read_bytes() for path in lab.folder.glob("outputs/hpc/records/**/*.json"))
    assert not [value for value in secrets.values() if value.encode() in stored]


def test_a_variable_in_front_of_a_script_is_seen(lab):
    lab.configure("")
    lab.write("t.sbatch", '#!/bin/bash\n#SBATCH --time=5\nLR=${LR:-0.1}\necho "$LR" >> ran.txt\n')
    lab("submit", "t.sbatch")
    lab.write("t.sbatch", '#!/bin/bash\n#SBATCH --time=9\nLR=${LR:-0.1}\necho "$LR" >> ran.txt\n')
    assert "Already done" in lab("submit", "t.sbatch").stderr
    assert "$LR (unset -> 0.9)" in lab.refuses("submit", "t.sbatch", env={"LR": "0.9"})
    lab("submit", "t.sbatch", "--redo", env={"LR": "0.9"})
    assert (lab.folder / "ran.txt").read_text() == "0.1\n0.9\n"


def test_settings_count_one_by_one(lab):
    job(lab, "python3 -c pass", env={"A": 1, "B": 1}, setup="true")
    lab("submit", "a")
    job(lab, "python3 -c pass", env={"B": 1, "A": 1}, setup="# why\ntrue\n", resources={"mem": "1G"})
    assert outdated(lab) == []
    job(lab, "python3 -c pass", env={"A": 2, "C": 1}, setup="true; true", modules=["cuda/12"])
    assert outdated(lab) == [
        "env.A (1 -> 2)",
        "env.B (1 -> unset)",
        "env.C (unset -> 1)",
        "modules (unset -> cuda/12)",
        "setup (true -> true; true)",
    ]


def test_a_path_parameter_counts_if_the_job_only_reads_it(lab):
    params = {"model": {"type": "path", "default": "best.pt"}, "logs": {"type": "path", "default": "logs"}}
    job(lab, "python3 -c pass {{ model }}; date > {{ logs }}/x", params=params)
    lab.write("best.pt", "one")
    lab.write("logs/old", "")
    lab("submit", "a")
    lab.write("best.pt", "one")
    lab.write("logs/new", "")
    assert outdated(lab) == []
    lab.write("best.pt", "two")
    assert outdated(lab) == ["best.pt"]
    lab("accept")
    (lab.folder / "best.pt").unlink()
    assert outdated(lab) == []


def test_ignore_also_applies_to_runs_that_have_ended(lab):
    job(lab, "python3 p.py $TAG")
    lab.write("p.py", "import logs.pretty")
    lab.write("logs/pretty.py", "")
    lab("submit", "a", env={"TAG": "a"})
    edit(lab, "logs/pretty.py")
    assert outdated(lab, env={"TAG": "b"}) == ["$TAG (a -> b)", "logs/pretty.py"]
    job(lab, "python3 p.py $TAG", ignore=["logs/", "$TAG"])
    assert outdated(lab, env={"TAG": "b"}) == []
    job(lab, "true", ignore=["*"])
    assert "would ignore everything" in lab.refuses("status")


def test_explain_shows_the_difference_without_secrets(lab):
    job(lab, "python3 p.py", secrets=["OUR_PIN"])
    text = "api_key = 'madeup{0}1111'\npin = 'elephant-9'\nGAIN = 0.{0}\nopen('secrets.yaml')\n"
    lab.write("p.py", text.format(1))
    lab.write("secrets.yaml", "db: hunter2")
    lab.env["OUR_PIN"] = "elephant-9"
    lab("submit", "a")
    lab.write("p.py", text.format(9))
    lab.write("secrets.yaml", "db: hunter3")
    told = lab("explain", "a").stdout
    assert "-GAIN = 0.1\n" in told and "+GAIN = 0.9\n" in told
    lab("accept")
    files = (path for path in lab.folder.glob("outputs/hpc/records/**/*") if path.is_file())
    stored = told + "".join(path.read_text(errors="replace") for path in files)
    assert not [word for word in ("madeup11111", "madeup91111", "elephant-9", "hunter3") if word in stored]
    assert "db: hunter2" not in stored


SEES = """
    import json, os, sys
    found = getattr(sys.modules.get("sitecustomize"), "MARK", None)
    files = len(os.listdir("/proc/self/fd"))
    json.dump([sys.path[1:], found, files, "hashlib" in sys.modules], open(sys.argv[1], "w"))
"""


@pytest.mark.parametrize("own", ["", "lib"])
def test_a_program_sees_what_it_would_without_us(lab, own):
    lab.write("lib/sitecustomize.py", "MARK = 'the site has one'")
    lab.write("p.py", SEES)
    lab.env["PYTHONPATH"] = own
    job(lab, "python3 p.py inside.out")
    lab("submit", "a")
    lab.run(["python3", "p.py", "outside.out"])
    inside, outside = (json.loads((lab.folder / f"{name}.out").read_text()) for name in ("inside", "outside"))
    assert inside == outside


@pytest.mark.parametrize("line", ["PYTHONPATH=$PYTHONPATH:elsewhere", "PYTHONPATH=${PYTHONPATH:-.}"])
def test_scripts_that_rely_on_an_empty_pythonpath_still_work(lab, monkeypatch, line):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    lab.write("run.sh", f"export {line}\npython3 tools/p.py\n")
    lab.write("tools/p.py", "import model")
    lab.write("model.py", "")
    job(lab, "bash run.sh")
    lab("submit", "a")
    edit(lab, "model.py")
    assert outdated(lab) == ["model.py"]


def test_odd_calls_and_a_removed_hook_break_nothing(lab):
    lab.write(
        "p.py",
        """
        import multiprocessing, os, shutil, subprocess, threading
        def work(name):
            return open(name).read()
        if __name__ == "__main__":
            for name in (b"a.yaml", "missing.py", "a\\0.py", "folder.json", 0, "caf\\udce9 two\\nlines.yaml"):
                try:
                    open(name, closefd=name != 0).close()
                except (OSError, ValueError):
                    pass
            os.system("true"), subprocess.run(b"true", shell=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(work, ["b.yaml"])
            os.close(os.open("pipe.txt", os.O_RDONLY | os.O_NONBLOCK))
            os.rename(os.environ["HPCJOBS_HOOK"], os.environ["HPCJOBS_HOOK"] + "-away")
            import late
            os.rename(os.environ["HPCJOBS_HOOK"] + "-away", os.environ["HPCJOBS_HOOK"])
        """,
    )
    names = ["a.yaml", "b.yaml", "caf\udce9 two\nlines.yaml"]
    for name in (*names, "late.py", "folder.json/x"):
        lab.write(name, "")
    os.mkfifo(lab.folder / "pipe.txt")
    job(lab, "python3 p.py")
    lab("submit", "a")
    edit(lab, *names)
    assert outdated(lab) == names
    lab("status")


def test_a_dataset_of_small_files_is_told_apart_from_settings(lab):
    for number in range(1100):
        lab.write(f"data/{number}.json", "1")
    lab.write("p.py", "for n in range(1100): open(f'data/{n}.json').close()")
    job(lab, "python3 p.py")
    lab("submit", "a")
    assert "later ones count only as `inputs`" in lab("logs", "a").stdout
    job(lab, "python3 p.py", inputs=["data"])
    lab("submit", "a", "--force")
    assert "later ones count" not in lab("logs", "a").stdout
    lab.write("data/1099.json", "2")
    assert lab.one("a")["detail"] == "data/1099.json has changed"


def test_with_a_snapshot_a_run_keeps_its_working_folder(lab):
    lab.configure("""
        snapshot: true
        jobs:
          fit: {command: "python3 fit.py {{ seed }}"}
          score: {needs: fit, command: "cp ckpt/steps {{ out }}/r.json", result: r.json}
    """)
    lab.write(
        "fit.py",
        """
        import os, sys
        path = os.path.dirname(os.path.abspath(__file__)) + "/ckpt/steps"
        os.makedirs("ckpt", exist_ok=True)
        open(path, "a").write(sys.argv[1])
        sys.exit(os.path.getsize(path) < 2)
        """,
    )
    lab("submit", "fit", "--seeds", "1-2", status=1)
    lab.write("plot.py", "unrelated = 1")
    lab("retry")
    lab("submit", "score", "--seeds", "1-2")
    assert lab.groups("--strict")[0]["seeds"] == {"1": 11, "2": 22}
    work = lab.out("fit", 1).parent / "work"
    assert sorted(str(p.relative_to(work)) for p in work.rglob("*") if not p.is_dir()) == [
        "seed_1/ckpt/steps",
        "seed_2/ckpt/steps",
    ]
    lab("submit", "fit", "--seeds", "1", "--force", status=1)
    assert Path(work, "seed_1/ckpt/steps").read_text() == "1"


@pytest.mark.parametrize(
    ("command", "counted"),
    [
        ("python3 -c 1; PYTHONPATH=src python3 -m pkg.train", ["plot.py", "src/pkg/train.py"]),
        ("python3 start.py", ["plot.py", "src/pkg/train.py"]),
        ("PYTHONPATH=src:$PYTHONPATH python3 -m pkg.train", ["src/pkg/train.py"]),
        ("python3 src/pkg/train.py || python3 never.py", ["src/pkg/train.py"]),
    ],
)
def test_one_python_that_reports_hides_no_other_and_a_branch_not_taken_counts_only_itself(
    lab, command, counted
):
    job(lab, command)
    for name in ("src/pkg/train.py", "plot.py", "never.py"):
        lab.write(name, "")
    start = "subprocess.check_call([sys.executable, '-m', 'pkg.train'], env={'PYTHONPATH': 'src'})"
    lab.write("start.py", f"import subprocess, sys; {start}")
    lab("submit", "a")
    edit(lab, "src/pkg/train.py", "plot.py")
    assert outdated(lab) == counted
    assert ("All of the project's code counts" in lab.refuses("submit", "a")) == ("plot.py" in counted)


def test_other_languages_and_files_of_variables_count(lab):
    job(lab, ". ./exp.env; perl score.pl")
    lab.write("exp.env", "LR=kept-out-of-the-records")
    for name in ("score.pl", "lib/part.pl"):
        lab.write(name, "1;")
    lab("submit", "a")
    edit(lab, "exp.env", "score.pl", "lib/part.pl")
    assert outdated(lab) == ["exp.env", "lib/part.pl", "score.pl"]
    assert "kept-out" not in lab("explain", "a").stdout


def test_a_file_is_written_by_shell_only_if_it_is_new(lab):
    job(lab, "cat a.json > {{ out }}/a.json; cp b.json now.json && python3 -c 'open(\"now.json\")'")
    for name in ("a.json", "b.json", "now.json"):
        os.utime(lab.write(name, "1"), (0, 0))
    lab("submit", "a")
    edit(lab, "a.json", "b.json", "now.json")
    assert outdated(lab) == ["a.json", "b.json"]


def test_a_program_may_give_pythonpath_a_default(lab, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    job(lab, "python3 start.py")
    lab.write("src/part.py", "")
    lab.write(
        "start.py",
        'import os\nos.environ.setdefault("PYTHONPATH", "src")\nassert not os.system("python3 -m part")',
    )
    lab("submit", "a")


@pytest.mark.parametrize(
    ("name", "old", "new", "is_alike"),
    [
        ("a.py", 'def f():\n    """ Text.\n  """', "def f():\n  'Text.'", True),
        ("a.py", "'Usage: --lr=1'", "'Usage: --lr=2'", False),
        ("a.py", "x = 'a  b'", "x = 'a b'", False),
        ("a.yaml", "a: [1, 2]\n", "\ufeff# note\r\na:\r\n  - 1\r\n  - 2\r\n", True),
        ("a.yaml", "a: 1", "a: '1'", False),
        ("a.yaml", "a: 1", "# @package _global_\na: 1", False),
        ("a.json", '{"a":1}', '{\n  "a": 1\n}\n', True),
        ("a.json", '{"a": 1}', '{"a": 1.0}', False),
        ("a.txt", "1\n2\n", "1\r\n2\r\n", True),
        ("a.py", "u = 'http://h/?key=train_small'", "u = 'http://h/?key=validation'", False),
    ],
)
def test_what_counts_as_formatting(name, old, new, is_alike):
    digests = [syntax_digest(name, masked(text.encode())) for text in (old, new)]
    assert all(digests) and (digests[0] == digests[1]) == is_alike


@pytest.mark.parametrize(
    "line",
    [
        'wandb.login(key="{}")',
        'API_KEY: str = "{}"',
        '{{"api_key":"{}"}}',
        "password = {}",
        '{{"key": "{}"}}',
    ],
)
def test_a_copy_holds_no_secret(line):
    assert b"madeup" not in masked(line.format("madeup0123456789abcdef0123").encode())


def test_a_copy_keeps_what_is_no_secret():
    text = b"key = 'observation.images.top'\nmax_tokens = 4096\nsort(key=len)\neos_token = '</s>'"
    assert masked(text) == text


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_run_cannot_spoil_what_an_upstream_run_left_in_its_working_folder(lab, is_copied):
    fill = "" if is_copied else "truncate -s 2G model; "
    jobs = {"a": {"command": fill + "printf 1 >> model"}, "b": {"command": "printf 2 >> model", "needs": "a"}}
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "snapshot": True, "jobs": jobs}))
    lab("submit", "b", status=0 if is_copied else 1)
    if is_copied:
        assert [(lab.out(name).parent / "work/seed_0/model").read_text() for name in "ab"] == ["1", "12"]
    else:
        assert "belongs to a run upstream, and was changed" in lab.one("b")["detail"]
