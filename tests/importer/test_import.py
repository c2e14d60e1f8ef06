"""An imported job does what its script did. Both are run, with a stand-in for Apptainer."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from lab import CHECKOUT

import hpcjobs
from hpcjobs.importer.convert import import_script

KEY = "0123456789abcdef" * 2 + "01234567"
# What every job adds, and what bash keeps for itself.
ADDED = ("HPCJOBS_", "APPTAINER", "SLURM_", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "PROJECT_DIR")
ADDED += ("SHLVL", "_", "OLDPWD", "PYTHONNOUSERSITE", "PS1", "SBATCH_SCRIPT_FILE")
SHOW = f"""#!{sys.executable} -IS
import json, os, sys
with open(os.environ["SEEN"], "a") as stream:
    print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]), file=stream)
"""
APPTAINER = """#!/bin/bash
shift
given=()
for name in "${!APPTAINERENV_@}"; do given+=("${name#APPTAINERENV_}=${!name}"); done
while [[ $1 == -* ]]; do
  [[ $1 != --env ]] || given+=("$2")
  case $1 in --env | -B | --bind | --pwd) shift ;; esac
  shift
done
exec env "${given[@]}" IMAGE_USED="$1" "${@:2}"
"""


@pytest.fixture
def here(lab, monkeypatch):
    for name, text in (("show", SHOW), ("apptainer", APPTAINER)):
        lab.write(f"bin/{name}", text).chmod(0o755)
    lab.write("a.sif", "")
    lab.write("sub/env.sh", "A=sourced\nexport FROM_FILE=${B:-}\n")
    lab.configure("")
    monkeypatch.chdir(lab.folder)
    # The supervisor must get a plain python3: pyenv's stand-in for it adds variables of its own.
    monkeypatch.setenv("PATH", f"{lab.folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SEEN", str(lab.folder / "seen"))
    for name in ("PYTHONPATH", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("USER", "someone")
    lab.env = {"PYTHONPATH": str(CHECKOUT)}
    return lab


def seen(lab):
    path = lab.folder / "seen"
    calls = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    path.unlink(missing_ok=True)
    return [(words, folder, changes(env)) for words, folder, env in calls]


def changes(env):
    if "HPCJOBS_HOOK" in env and env.get("PYTHONPATH") == env["HPCJOBS_HOOK"]:
        del env["PYTHONPATH"]
    names = {name for name in {*env, *os.environ} if env.get(name) != os.environ.get(name)}
    return {n: env.get(n) for n in names if not n.startswith(ADDED) or n == "SLURM_ARRAY_TASK_ID"}


def run_both(lab, body, name="job", first="#!/bin/bash"):
    """Returns the job as it was written, once it is known to do the same as the script."""
    script = lab.folder / f"{name}.sh"
    script.write_text(f"{first}\n#SBATCH --array=0-9\n{body}\n")
    script.chmod(0o755)
    slurm = {"SLURM_ARRAY_TASK_ID": "7", "SLURM_SUBMIT_DIR": os.getcwd(), "PWD": os.getcwd()}
    status = subprocess.run([script], env=os.environ | slurm, capture_output=True).returncode
    expected = seen(lab)
    imported = import_script(script, None, None, False)
    assert not seen(lab)
    (run,) = hpcjobs.Project().submit(name, 7).runs
    assert (seen(lab), run.state == "done") == (expected, status == 0), (
        f"{body}\n{imported.text}\n{lab.logs()}"
    )
    return yaml.load(imported.text, yaml.BaseLoader)[name], expected


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ("LR=1e-4\nexport MODE=no\nshow --lr $LR --seed $SLURM_ARRAY_TASK_ID", {"params", "env"}),
        ("false\nshow $UNSET | false | cat", set()),
        ("set -e\nshow 1\nfalse\nshow 2", set()),
        ("show '{{ seed }}' \"{{{\" ${USER}x\ncat <<E | xargs show\n\ta $SLURM_ARRAY_TASK_ID\nE", set()),
        ('N=010\nE=\nT=true\nQ=\'a "b" $c #d: e\'\nH=~/x\nshow $N $E $T $Q "$Q" $H', {"params"}),
        ('PROJECT_DIR=${PROJECT_DIR:-sub}\ncd "$PROJECT_DIR"\nshow', set()),
        (': "${PROJECT_DIR:=sub}"\nshow "$PROJECT_DIR"', set()),
        ('[ -n "$PROJECT_DIR" ] || PROJECT_DIR=sub\nshow "$PROJECT_DIR"', set()),
        ('A=1\necho "usage: $0"\nD=$(dirname "$0")\nshow $A', {"params"}),
        ("shopt -s expand_aliases\nalias s=show\ns 1", set()),
        ('[[ $AGAIN ]] || AGAIN=1 exec bash "$0"\nshow', set()),
        ("echo export OMP_NUM_'THREADS=5; cd sub' > e.sh\n. ./e.sh\napptainer exec a.sif show", set()),
        ("# OMP_NUM_THREADS is slow\nmkdir -p x\napptainer exec a.sif show", {"container"}),
        ("export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-4}\napptainer exec a.sif show", set()),
        (
            "#SBATCH -c 1\nexport OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}\napptainer exec a.sif show",
            {"container"},
        ),
        ("A=1\nsource sub/env.sh\nB=$A\napptainer exec a.sif show $B", set()),
        (
            'D=/x/$USER\napptainer exec --env "P=$D/a b" --env Q=$PPID_NOT a.sif show "$D" \'*\'',
            {"container"},
        ),
        (
            "export OMP_NUM_THREADS=3\nexport APPTAINERENV_A=in\nexport A=out\napptainer exec a.sif show",
            {"container"},
        ),
        (
            "S=$SLURM_ARRAY_TASK_ID\nmkdir -p d$S\napptainer exec a.sif show $S\necho $S",
            {"container", "setup"},
        ),
    ],
)
def test_the_program_gets_the_same(here, body, keys):
    job, calls = run_both(here, body)
    assert calls
    assert keys <= job.keys()
    assert ("container" in job) == ("container" in keys)


@pytest.mark.slow
def test_random_scripts(here):
    rng, contained = random.Random(0), 0
    values = [
        "1",
        "'a b'",
        "$A",
        '"$B/x"',
        "${SLURM_ARRAY_TASK_ID}",
        "$(echo c)",
        "${C:-d}",
        "/h/$USER",
        "''",
        "$((${#A} + 1))",
    ]
    others = [
        "set -e",
        "cd sub",
        "source sub/env.sh",
        'echo "$A"',
        "show $B",
        'mkdir -p "m$C"',
        "unset A",
        "# {{ x }}",
    ]
    others += ["if true; then\n  B=2\nfi", 'cd "$SLURM_SUBMIT_DIR"']
    for number in range(int(os.environ.get("HPCJOBS_TEST_SCRIPTS", 20))):
        names = rng.sample("ABC", 3)
        lines = [f"{rng.choice(['', '', 'export '])}{name}={rng.choice(values)}" for name in sorted(names)]
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randrange(len(lines) + 1), rng.choice(others))
        start = rng.choice(["", *[f'apptainer exec --env "E=${names[0]}" {here.folder}/a.sif '] * 3])
        lines += [
            start + "show " + rng.choice(['"$%s"', "$%s", "--x=${%s}y"]) % names[1],
            rng.choice(["", "echo end"]),
        ]
        here.configure("")
        contained += "container" in run_both(here, "\n".join(lines), f"job{number}")[0]
    assert contained


def test_collect_finds_the_result_of_a_call_that_stays_in_the_shell(here):
    script = """
        #!/bin/bash
        PROJECT_DIR="${PROJECT_DIR:-${SLURM_SUBMIT_DIR:-$(pwd)}}"
        cd "${PROJECT_DIR}" || exit 1
        readonly SEED="${SLURM_ARRAY_TASK_ID:?use sbatch --array=0-2}"
        OUT="${PROJECT_DIR}/runs/seed_${SEED}/r.json"
        mkdir -p "$(dirname "$OUT")"
        options=(--env A=1)
        apptainer exec "${options[@]}" a.sif bash score.sh --out "$OUT" 2>&1 | tee log
    """
    here.write("eval.sh", script)
    here.write("score.sh", """echo '{"success": 0.'$SLURM_ARRAY_TASK_ID'}' > "$2"\n""")
    assert "eval.sh:8: the Apptainer call stays in the shell" in here("import", "eval.sh").stderr
    here("submit", "eval", "--seeds", "1,2")
    assert here.groups()[0]["seeds"] == {"1": 0.1, "2": 0.2}


@pytest.mark.parametrize("start", ["", "apptainer exec a.sif "])
def test_a_script_keeps_its_name_and_its_seed(here, start):
    body = 'mkdir -p "d$SLURM_JOB_NAME"\n' + start + "show ${SLURM_ARRAY_TASK_ID:-42}"
    here.write("s.sh", f"#!/bin/bash\n#SBATCH -J 'my run'\n{body}\n")
    said = here("import", "s.sh").stderr
    assert "s.sh:4: $SLURM_ARRAY_TASK_ID is the seed, and is always set" in said
    for words in (said.split("Try: hpcjobs ")[1].split(), ["submit", "s.sh"]):
        here(*words)
        assert seen(here)[0][0] == ["42"]
        (here.folder / "dmy run").rmdir()


def test_a_variable_that_means_something_else_is_told_of(here):
    here.write("s.sh", "#!/bin/bash\n#SBATCH -a 0-3\nshow $SLURM_ARRAY_TASK_COUNT\nshow $PROJECT_DIR/data\n")
    said = here("import", "s.sh").stderr
    assert "s.sh:3: $SLURM_ARRAY_TASK_COUNT is 4, as --array has it" in said
    assert "s.sh:4: $PROJECT_DIR no longer comes from your environment" in said
    assert "no/x.yaml: its folder does not exist" in here.refuses("import", "s.sh", "-c", "no/x.yaml")


def test_another_language_and_another_folder(here, monkeypatch):
    monkeypatch.chdir(here.folder / "sub")
    body = "import os\nos.system('show {{ ' + os.environ['SLURM_ARRAY_TASK_ID'])"
    assert run_both(here, body, "py", f"#!{sys.executable} -I")[1][0][0] == ["{{", "7"]
    assert run_both(here, 'cd "$SLURM_SUBMIT_DIR"\nshow', "sh")[1][0][1] == str(here.folder / "sub")


def test_the_projects_own_settings_do_not_reach_the_job(here):
    here.configure("setup: export EXTRA=1\ncontainer: {image: other.sif}\nvenv: nowhere\n")
    assert run_both(here, "apptainer exec a.sif show")[0]["container"] == "none"


def test_the_labs_script_keeps_its_comments_and_finds_its_result(lab):
    script = Path(__file__).with_name("eval_h16_rollout.sbatch")
    done = lab("import", script)
    text = (lab.folder / "hpcjobs.yaml").read_text()
    for line in script.read_text().splitlines()[1:]:
        assert line.replace("#SBATCH", "").partition("# ")[2] in text
    config = yaml.load(text, yaml.BaseLoader)
    job = config["jobs"]["eval_h16_rollout"]
    assert (config["account"], job["modules"]) == ("def-lab_gpu", ["StdEnv/2023", "apptainer/1.4.5"])
    assert job["container"]["image"] == "$SCRATCH/containers/pytorch.sif"
    assert (
        job["params"][job["result"].strip("{ }")]["default"]
        == "{{ runs }}/seed_{{ seed }}/online_rollout.json"
    )
    assert job["container"]["render_libs"] == "$SCRATCH/render-libs"
    assert "kept as shell, in `setup`: line 18." in done.stderr
    by_hand = (CHECKOUT / "examples/eval_h16_rollout/hpcjobs.yaml").read_text()
    ours, theirs = ([x for x in t.splitlines() if not x.lstrip().startswith("#")] for t in (text, by_hand))
    assert len(ours) <= 1.3 * len(theirs)
    assert "hpcjobs submit eval_h16_rollout --seeds 0-2" in done.stderr


def test_doctor_checks_the_files_of_the_labs_script(here):
    here("import", Path(__file__).with_name("eval_h16_rollout.sbatch"))
    here.env["SCRATCH"] = str(here.folder / "scratch")
    said = here("doctor", status=None).stdout
    for name in ("online_rollout.py does not exist", "pytorch.sif does not exist", "runs/h16/seed_0/best.pt"):
        assert name in said
    for name in ("online_rollout.py", "scratch/containers/pytorch.sif", "runs/h16/seed_0/best.pt"):
        here.write(name, "")
    said = here("doctor", status=None).stdout
    assert "online_rollout.py" not in said
    assert "best.pt" not in said
    assert re.search(r"FAIL.*scratch/(envs|render-libs|native-libs|ca-bundle)", said), said


def test_exports_are_env_and_a_list_of_variables_leaves_the_container(here):
    body = """
ROOT=/h/$USER
CACHE=cache-$SLURM_JOB_ID
mkdir -p "$CACHE"
export OMP_NUM_THREADS=1
export HDF5_USE_FILE_LOCKING=FALSE
VARS="C=$USER,LIBS=$ROOT/lib"
apptainer exec --env "$VARS" a.sif show"""
    here.write("s.sh", f"#!/bin/bash{body}\n")
    job = yaml.load(import_script(here.folder / "s.sh", None, None, False).text, yaml.BaseLoader)["s"]
    assert job["container"] == {"image": "a.sif"}
    assert {"OMP_NUM_THREADS", "HDF5_USE_FILE_LOCKING"} <= job["env"].keys()
    here("submit", "s")
    assert (
        seen(here)[0][2].items() >= {"C": "someone", "LIBS": "/h/someone/lib", "OMP_NUM_THREADS": "1"}.items()
    )


@pytest.mark.parametrize(
    ("body", "params", "expected"),
    [
        ('TASK=$1\nshow "$TASK" ${2:-500}', {"task": "a b"}, ["a b", "500"]),
        ('f() { show "$1"; }\nf "x$2" # $3', {"arg2": "$(id)"}, ["x$(id)"]),
        ('A=$1\nshift\nshow "$A" "$@"', {"a": "1", "arguments": "--lr *"}, ["1", "--lr", "*"]),
        ('while getopts n: o; do show "$OPTARG"; done', {"arguments": "-n 3"}, ["3"]),
        ("echo a b | awk '{print $2}' | xargs show", {}, ["b"]),
    ],
)
def test_arguments_become_parameters(here, body, params, expected):
    script = here.write("s.sh", f"#!/bin/bash\n{body}\n")
    imported = import_script(script, None, None, False)
    assert ("params:" in imported.text) == bool(params)
    hpcjobs.Project().submit("s", params=params)
    assert seen(here)[0][0] == expected


@pytest.mark.parametrize(
    "lookup",
    ['cd "$(dirname "$0")"', "cd ${BASH_SOURCE[0]%/*}", 'F=$(readlink -f "$0")\ncd "$(dirname "$F")"'],
)
def test_a_script_finds_its_own_folder(here, monkeypatch, lookup):
    script = here.write("scripts/s.sh", f"#!/bin/bash\n{lookup}\nshow\n")
    monkeypatch.chdir(here.folder / "sub")
    import_script(script, None, None, False)
    for job in ("s", "../scripts/s.sh"):
        hpcjobs.Project().submit(job)
        assert seen(here)[0][1] == str(script.parent)


@pytest.mark.parametrize(
    ("directive", "key", "value"),
    [
        ("--signal=B:USR2@90", "signal", "USR2@90"),
        ("--signal=R:sigterm", "signal", "TERM@60"),
        ("--signal=2@300", "signal", "INT@300"),
        ("--signal=40@30", "signal", "USR1@30"),
        ("-M other", "resources", {"sbatch": {"clusters": "other"}}),
        ("-n1", "resources", {"ntasks": 1}),
        ("-w n1,n2", "resources", {"ntasks": False, "sbatch": {"nodelist": "n1,n2", "nodes": False}}),
        ("--threads-per-core=1", "resources", {"sbatch": {"threads-per-core": 1, "nodes": False}}),
        ("--dependency=singleton", "restarts", 0),
    ],
)
def test_a_directive_becomes_a_key(here, directive, key, value):
    script = here.write("s.sh", f"#!/bin/bash\n#SBATCH {directive}\nshow\n")
    imported = import_script(script, None, None, True)
    found = yaml.safe_load(imported.text)["s"][key]
    assert found.items() >= value.items() if isinstance(value, dict) else found == value
    assert any("singleton is not kept" in note for note in imported.notes) == ("singleton" in directive)


@pytest.mark.parametrize(
    "word",
    [
        "\"+env.TRACKER_API_KEY='${TRACKER_API_KEY}'\"",
        '"api_key=\\"$TRACKER_API_KEY\\""',
        "'api_key='\"$TRACKER_API_KEY\"",
        "\"--token='$(cat ~/.tracker/token)'\"",
        "\"{'api_key': '${TRACKER_API_KEY:?}'}\"",
    ],
)
def test_a_variable_in_nested_quotes_is_no_written_secret(here, word):
    script = here.write("s.sh", f"#!/bin/bash\nshow {word}\n")
    assert word in import_script(script, None, None, True).text


@pytest.mark.parametrize(
    "old",
    [
        "# mine\njobs:\n    a:  # four\n        command: |\n            x\n\n# on root\nroot: r  # here\n",
        "\ufeff---\r\njobs: {}  # none\r\nroot: r\r\n...\r\n",
        "jobs:\n# nothing yet",
        "# only this",
        "jobs:\n  a:\n    command: |\n      x\n      # the shell's",
    ],
)
def test_the_config_keeps_every_line(lab, old):
    lab.write("new.sh", "#!/bin/bash\n#SBATCH -t 5\ntrue\n")
    real = lab.folder / "real.yaml"
    real.write_bytes(old.encode())
    real.chmod(0o640)
    (lab.folder / "hpcjobs.yaml").symlink_to(real)
    lab("import", "new.sh")
    new = real.read_bytes().decode()
    lines = iter(new.splitlines())
    assert all(line in lines for line in old.replace(": {}", ":").splitlines())
    jobs = yaml.safe_load(new)["jobs"]
    assert jobs.pop("new")["resources"]["time"] == "00:05:00"
    assert jobs == ((yaml.safe_load(old + "\n") or {}).get("jobs") or {})
    assert (real.stat().st_mode & 0o777, "\r\n" in new) == (0o640, "\r\n" in old)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("#SBATCH --time=2h\nx", "s.sh:2: sbatch refuses --time"),
        ("#SBATCH -A $LAB\nx", "s.sh:2: sbatch expands no variable"),
        ("#SBATCH -d afterok:1\nx", "s.sh:2: a job cannot keep --dependency"),
        ("#SBATCH -c 1\n#SBATCH hetjob\nx", "s.sh:3: hpcjobs runs no heterogeneous"),
        ("if x; then", "bash cannot parse"),
        (f"x --api-key {KEY}", "s.sh:2: a secret is written here"),
        ("#SBATCH -J taken\nx", "hpcjobs.yaml:2: there is a job taken already"),
        ("#SBATCH -p 'a b'\nx", "s.sh: cannot be made a job"),
        ("", "this is no script"),
        pytest.param("x\n" * 200_000, "s.sh: over 256 KiB", id="large"),
    ],
)
def test_a_refusal_changes_nothing(lab, body, message):
    lab.configure("jobs:\n  taken: {command: x}\n")
    lab.write("s.sh", f"#!/bin/bash\n{body}\n")
    before = {path: path.read_bytes() for path in lab.folder.iterdir()}
    error = lab.refuses("import", "s.sh")
    assert message in error
    assert KEY not in error
    assert {path: path.read_bytes() for path in lab.folder.iterdir()} == before


def test_a_secret_is_not_copied(here):
    here.write("s.sh", f"#!/bin/bash\n# export HF_TOKEN={KEY}\nexport WANDB_API_KEY={KEY}  # mine\nshow\n")
    done = here("import", "s.sh")
    assert "s.sh:3: the value of WANDB_API_KEY was not copied" in done.stderr
    assert KEY not in done.stderr + (here.folder / "hpcjobs.yaml").read_text()
    assert "WANDB_API_KEY is not set" in here.refuses("submit", "s")
    here("submit", "s", env={"WANDB_API_KEY": KEY})
    assert seen(here)[0][2]["WANDB_API_KEY"] == KEY


def test_dry_run_reads_a_windows_file_and_writes_nothing(lab):
    (lab.folder / "train.sh").write_bytes(
        b"\xef\xbb\xbf#!/bin/bash\r\n# caf\xe9\r\n#SBATCH --mem=2G\r\nx\r\n"
    )
    text = lab("import", "train.sh", "--dry-run").stdout
    assert yaml.safe_load(text)["jobs"]["train_script"]["resources"]["mem"] == "2G"
    assert "# café" in text
    assert [path.name for path in lab.folder.iterdir()] == ["train.sh"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_and_the_script_may_have_any_unicode_encoding(lab, encoding):
    old = "# café\nsite: local\n"
    (lab.folder / "hpcjobs.yaml").write_text(old, encoding)
    (lab.folder / "s.sh").write_text("#!/bin/bash\necho été\n", encoding)
    lab("import", "s.sh")
    new = (lab.folder / "hpcjobs.yaml").read_bytes()
    assert new.startswith(old.encode(encoding))
    assert "echo été" in new.decode(encoding)


def test_a_command_that_would_change_as_utf8_is_refused(lab):
    (lab.folder / "s.sh").write_bytes(b"#!/bin/bash\ncat caf\xe9 \x81\n")
    assert "s.sh:2: not UTF-8 text" in lab.refuses("import", "s.sh")
