"""`submit some.sbatch`, and the other commands on its runs."""

import hpcjobs

KEY = "0123456789abcdef" * 2 + "01234567"
SCRIPT = f"""
#!/bin/bash
#SBATCH --array=0-2
#SBATCH --mem=100M
export WANDB_API_KEY={KEY}
echo "$WANDB_API_KEY ${{OMP_NUM_THREADS-unset}} $MKL_NUM_THREADS {{{{ seed }}}}" >> "ran_$SLURM_ARRAY_TASK_ID"
echo "seed $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
[[ ! -e fail_$SLURM_ARRAY_TASK_ID ]] || python3 -c 'import no_such_module'
"""


def test_a_script_gets_status_logs_explain_and_retry(lab, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    lab.configure("setup: exit 1")
    script, flag = lab.write("exp/train.sh", SCRIPT), lab.write("exp/fail_1", "")
    project, lab.folder, lab.env = lab.folder, script.parent, {"MKL_NUM_THREADS": "5"}
    lab("submit", "train.sh", status=1)
    assert lab.states("train.sh") == {
        ("exp_train_sh", n): s for n, s in enumerate(["done", "failed", "done"])
    }
    assert "seed 1 of 3" in lab("logs", "train.sh", "--seeds", "1").stdout
    assert "no_such_module" in lab("explain", "train.sh").stdout

    flag.unlink()
    script.write_text(script.read_text().replace("#SBATCH --mem=100M", "#SBATCH --mem=200M\n#SBATCH -t 5"))
    lab.folder = project
    lab("retry")
    assert set(lab.states().values()) == {"done"}
    line = f"{KEY} unset 5 {{{{ seed }}}}\n"
    assert [(project / f"exp/ran_{n}").read_text() for n in range(3)] == [line, line * 2, line]
    assert not [f for f in (project / "outputs").rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_asking_again_does_the_work_once_until_the_script_changes(lab, monkeypatch):
    lab.configure("")
    script = lab.write("a.sbatch", "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID >> ran\n")
    lab("submit", "a.sbatch", "--seeds", "9351")
    monkeypatch.chdir(lab.folder)
    assert [run.state for run in hpcjobs.Project().submit("a.sbatch", 9351).runs] == ["done"]
    assert (lab.folder / "ran").read_text() == "9351\n"
    script.write_text(script.read_text() + "true\n")
    lab("submit", "a_sbatch", "--seeds", "9351")
    assert (lab.folder / "ran").read_text() == "9351\n" * 2


def test_a_script_that_divides_its_work_anew_runs_again(lab):
    lab.configure("")
    for array in ("0", "0-1"):
        lab.write("a.sh", f"#!/bin/sh\n#SBATCH -a {array}\necho $SLURM_ARRAY_TASK_COUNT >> ran\n")
        lab("submit", "a.sh", "--seeds", "0")
    assert (lab.folder / "ran").read_text() == "1\n2\n"


def test_each_list_of_arguments_has_its_runs_and_a_retry_keeps_them(lab):
    lab.configure("")
    lab.write("a.sh", '#!/bin/bash\n[[ ! -e fail ]] || exit 1\nprintf "<%s>" "$#" "$@" >> ran\n')
    awkward = ["it's a,b", "", "{{ seed }} $(id)", "--lr", "x=1"]
    flag = lab.write("fail", "")
    lab("submit", "a.sh", "--", *awkward, status=1)
    flag.unlink()
    lab("retry")
    for words in ([], ["lift"], ["lift"]):
        lab("submit", "a.sh", *words)
    assert (lab.folder / "ran").read_text() == "".join(f"<{w}>" for w in [5, *awkward, 0, 1, "lift"])
    assert len(lab.runs("a.sh", "arguments=lift")) == 1
    assert KEY not in lab.refuses("submit", "a.sh", "--", "--api-key", KEY)


def test_bad_input(lab):
    lab.pipeline()
    lab("render", "fit", "-o", "fit.sbatch")
    lab.write("a.sbatch", "#!/bin/sh\ntrue\n")
    assert "hpcjobs rendered this script" in lab.refuses("submit", "fit.sbatch")
    assert "gone.sbatch: cannot read it" in lab.refuses("submit", "gone.sbatch")
    assert "hpcjobs import" in lab.refuses("submit", "a.sbatch", "lr=1")
    assert 'Did you mean "fit"' in lab.refuses("submit", "fitt")
