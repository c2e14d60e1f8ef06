"""A script whose program crashes has failed, whatever follows. One that deals with a failure has not."""

import pytest

from hpcjobs.importer.directives import put_averaging
from hpcjobs.importer.job_yaml import JobBuilder
from hpcjobs.importer.script import parse_script

CRASHES = [
    "python3 crash.py\necho finished at $(date)",
    "python3 crash.py 2>&1 | tee log",
    "set -e\npython3 crash.py | tee log",
    "python3 crash.py\npython3 fine.py",
    "python3 crash.py && echo fine\ndate",
    "python3 crash.py || echo 'it failed'",
    "python3 crash.py\nif [ $? -ne 0 ]; then echo failed; fi",
    'for task in crash fine; do\n  A=1 python3 "$task.py"\ndone',
    "python3 crash.py &\npython3 fine.py &\nwait",
    "PYTHON=python3\n$PYTHON -m crash\nrm -f tmp\nexit 0",
    "train() {\n  python3 crash.py\n}\ntrain\necho done",
    'CMD="python3 crash.py"\neval $CMD\necho done',
    "python3 crash.py &\nP=$!\nwait $P\ndate",
    'OUT=$(python3 crash.py 2>&1)\necho "$OUT"',
    'python3 crash.py\nRC=$?\necho "exit $RC"\npython3 fine.py',
    "python3 crash.py\nif [ $? -ne 0 ]; then echo failed; fi\npython3 fine.py",
    "if python3 crash.py; then echo fine; else echo failed; fi",
    "python3 -c 'import crash'\ndate",
    "false_trainer --lr 1\necho done",
]
FINE = [
    "grep none /dev/null\nmkdir .\nnvidia-smi\npython3 fine.py\necho done",
    "python3 -c 'import nothing'\npython3 fine.py",
    "python3 crash.py || true\necho done",
    "python3 crash.py || python3 fine.py\necho done",
    "if python3 crash.py; then echo resuming; fi\npython3 fine.py",
    "python3 crash.py\nstatus=$?\n[ $status = 0 ] || python3 fine.py",
    'for task in crash fine; do python3 "$task.py" && break; done',
    "python3 crash.py &\nserver=$!\npython3 fine.py\nkill $server\nwait\necho done",
    "python3 fine.py\nif python3 crash.py; then echo converged; fi",
    "python3 slow.py &\nP=$!\npython3 fine.py\nkill $P\nwait $P\necho done",
    "timeout 0.1 python3 slow.py\npython3 fine.py",
]


@pytest.mark.parametrize("body", CRASHES + FINE)
def test_a_crash_fails_the_run_and_the_script_still_goes_on(lab, body):
    lab.configure("")
    for name, text in {
        "crash": "raise SystemExit(3)",
        "fine": "",
        "slow": "import time; time.sleep(9)",
    }.items():
        lab.write(f"{name}.py", text)
    for shell in ("bash", "sh"):
        lab.write(
            f"{shell}.sh", f"#!/bin/{shell}\n#SBATCH --mem=100M\ntrap 'echo $LINENO >> ends' EXIT\n{body}\n"
        )
    lab("import", "bash.sh", "--name", "imported")
    for job in ("bash.sh", "sh.sh", "imported"):
        assert "warning" not in lab("submit", job, status=int(body in CRASHES)).stderr


def test_an_exported_function_still_runs_its_program(lab):
    lab.configure("")
    lab.write("p.py", "open('ran', 'w'); raise SystemExit(3)")
    lab.write(
        "t.sh", "#!/bin/bash\nf() { python3 p.py; echo x; }\nexport -f f\nseq 1 | xargs bash -c f\ndate\n"
    )
    lab("submit", "t.sh", status=1)
    assert "write `|| true` after it" in lab.one("t.sh")["detail"]
    assert (lab.folder / "ran").exists()


def test_what_follows_a_crash_runs_and_the_cause_is_found(lab):
    lab.configure("")
    lab.write("p.py", "import sys; open(sys.argv[2], 'w').write('0.05'); import no_such_module")
    lab.write(
        "t.sh", "#!/bin/bash\n#SBATCH -a 0\npython3 p.py --out $SLURM_ARRAY_TASK_ID.json\ntouch after\n"
    )
    lab("import", "t.sh")
    lab("submit", "t", status=1)
    assert (lab.folder / "after").exists() and "No module named 'no_such_module'" in lab("explain").stdout
    assert lab.groups("t")[0]["missing"] == [0]


@pytest.mark.parametrize(
    ("line", "is_seed"),
    [
        ("task=${tasks[$((SLURM_ARRAY_TASK_ID / 2))]}", False),
        ("i=$SLURM_ARRAY_TASK_ID\nlr=${LRS[$i]}", False),
        ("i=$((SLURM_ARRAY_TASK_ID - 1))\nseed=$((i % 3))", False),
        ('args=$(sed -n "${SLURM_ARRAY_TASK_ID}p" grid.txt)', False),
        ("case $SLURM_ARRAY_TASK_ID in 0) a=1 ;; esac", False),
        ("if [ $SLURM_ARRAY_TASK_ID -eq 0 ]; then LR=1; else LR=10; fi", False),
        ("if [ $i -eq $SLURM_ARRAY_TASK_ID ]; then\n  LR=$lr\nfi", False),
        ("python t.py --lr 1e-$SLURM_ARRAY_TASK_ID", False),
        ("if [ $SLURM_ARRAY_TASK_ID -eq 0 ]; then wget data; fi", True),
        ("seed=${SEEDS[$SLURM_ARRAY_TASK_ID]}", True),
        ("seed=$((SLURM_ARRAY_TASK_ID + 100)); mkdir runs/$seed/x", True),
        ("mkdir $((1 + 1))/$SLURM_ARRAY_TASK_ID/x", True),
        ("port=$((29500 + SLURM_ARRAY_TASK_ID % 100))", True),
    ],
)
def test_an_index_that_picks_an_experiment_is_no_seed(line, is_seed):
    builder = JobBuilder()
    put_averaging(parse_script(f"#!/bin/bash\n{line}\n".encode(), "t.sh"), builder)
    assert builder.fields.get("average_seeds", True) == is_seed


def test_such_an_array_gets_no_joint_mean(lab):
    lab.configure("")
    lab.write("fit.py", "import sys; open(sys.argv[3], 'w').write(sys.argv[1])")
    lab.write(
        "grid.sh",
        """
        #!/bin/bash
        #SBATCH --array=0-1
        scores=(0.9 0.1)
        python3 fit.py ${scores[$SLURM_ARRAY_TASK_ID]} --out $SLURM_ARRAY_TASK_ID.json
        """,
    )
    lab("import", "grid.sh")
    lab("submit", "grid", "--seeds", "0-1")
    assert [(g["params"]["index"], g["mean"]) for g in lab.groups("grid")] == [(0, 0.9), (1, 0.1)]
