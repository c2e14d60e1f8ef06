"""A result is its run's own: never a failed attempt's, nor another run's."""

import subprocess
import sys

import pytest


def test_a_failed_attempts_result_does_not_pass_for_the_retrys(lab):
    lab.configure("jobs: {j: {command: 'bash p.sh {{ out }}/r.json', result: r.json}}")
    lab.write("p.sh", 'case $HPCJOBS_ATTEMPT in 1) echo 0.1 > "$1"; exit 1;; 4) echo 0.1 > "$1";; esac')
    lab("submit", "j", status=1)
    for _ in range(2):
        lab("retry", status=1)
        assert lab.one("j")["cause"] == "missing-output" and "is a failed attempt's" in lab.one("j")["detail"]
    lab("retry")


def test_a_failed_attempts_result_is_no_work_to_keep_once_the_program_is_mended(lab):
    lab.configure("jobs: {j: {command: 'bash p.sh {{ out }}/r.json', result: r.json}}")
    lab.write("p.sh", 'echo 0.1 > "$1"; exit 1')
    lab("submit", "j", status=1)
    lab.write("p.sh", "true")
    lab("retry", status=1)
    assert lab.one("j")["cause"] == "missing-output"


def test_the_result_of_an_attempt_that_was_only_stopped_stands(lab):
    command = "test -e {{ out }}/r.json || { echo 0.5 > {{ out }}/r.json; exit 75; }"
    lab.configure(f"jobs: {{j: {{command: '{command}', result: r.json}}}}")
    lab("submit", "j")
    assert lab.groups()[0]["mean"] == 0.5


RESUMING = """
    import json, os, sys
    lr, path = float(sys.argv[1]), sys.argv[2]
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    steps = json.load(open(path)) if os.path.exists(path) else []
    found = len(steps)
    while len(steps) < 10:
        steps.append(lr)
        json.dump(steps, open(path, "w"))
        if lr == 1 and len(steps) == 8:
            sys.exit("crash")
    json.dump({"score": sum(steps) / 10, "found": found}, open(os.environ["HPCJOBS_OUT"] + "/r.json", "w"))
"""


@pytest.mark.parametrize("file", ["state", "state/steps"])
def test_no_run_resumes_from_anothers_output_outside_its_folder(lab, file):
    job = (
        f"command: 'python3 p.py {{{{ lr }}}} {file}', params: {{lr: 1}}, outputs: [./state], result: r.json"
    )
    lab.configure(f"jobs: {{j: {{{job}}}}}")
    lab.write("p.py", RESUMING)

    def result(lr):
        return [group["mean"] for group in lab.groups(f"lr={lr}", "--metric=score", "--metric=found")]

    lab("submit", "j", status=1)
    lab("submit", "j", "lr=9")
    assert result(9) == [9, 0]
    lab("submit", "j", "lr=9", "--force")
    assert result(9) == [9, 0]
    lab("submit", "j", "--force", status=1)
    assert len(list(lab.folder.glob(f"outputs/**/elsewhere/*/{file}"))) == 3


def test_a_run_resumes_from_its_own_output_and_leaves_a_users_folder(lab):
    lab.configure("jobs: {j: {command: 'python3 p.py 1 state/steps', outputs: [./state], result: r.json}}")
    lab.write("p.py", RESUMING)
    notes = lab.write("state/notes", "mine")
    lab("submit", "j", status=1)
    lab("retry")
    assert lab.groups("--metric", "found")[0]["mean"] == 8
    assert "will be moved to their run's archive" in lab("submit", "j", "--force", status=1).stderr
    assert notes.exists() and len(list(lab.folder.glob("outputs/**/state/steps"))) == 1


def test_of_two_scripts_that_write_one_result_at_once_the_second_fails(lab):
    lab.configure("""
        jobs:
          j:
            command: echo {{ v }} > r.json; while [[ -e flags/hold_{{ v }} ]]; do sleep 0.1; done
            params: {v: 1}
            result: ./r.json
    """)
    for value in (1, 9):
        lab("render", "j", f"v={value}", "-o", f"{value}.sbatch")
    hold = lab.flag("hold_1")
    with subprocess.Popen(["bash", "1.sbatch"], cwd=lab.folder):
        try:
            lab.until((lab.folder / "r.json").exists)
            lab.run(["bash", "9.sbatch"], status=1)
        finally:
            hold.unlink()
    assert lab.one("j", 0, "v=9")["cause"] == "path-in-use"
    lab.run(["bash", "9.sbatch"])
    assert [group["mean"] for group in lab.groups()] == [1, 9]


@pytest.mark.parametrize(("setting", "lines"), [("", 2), (", resumes: false", 1)])
def test_a_job_that_does_not_resume_restarts_from_an_empty_folder(lab, setting, lines):
    command = "cd {{ out }}; echo x >> log; ((HPCJOBS_ATTEMPT > 1)) || exit 75; wc -l < log > r.json"
    lab.configure(f"jobs: {{j: {{command: '{command}', result: r.json{setting}}}}}")
    lab("submit", "j")
    assert lab.groups()[0]["mean"] == lines


LIGHTNING = """
    import json, os, sys, torch, lightning
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(float(os.environ["HPCJOBS_SEED"])))
        def training_step(self, batch, index):
            return self.weight * 0
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    out, model = os.environ["HPCJOBS_OUT"], Model()
    folder = out if os.path.exists("mended") else "."
    trainer = lightning.Trainer(default_root_dir=folder, max_epochs=2, logger=False)
    trainer.fit(model, [0])
    trainer.save_checkpoint("hpc_ckpt_1.ckpt")  # As it does when Slurm warns of the time limit.
    json.dump(model.weight.item(), open(out + "/r.json", "w"))
"""


@pytest.mark.robot
def test_lightning_may_not_load_another_seeds_checkpoint(lab):
    slurm = (
        "{SLURM_NTASKS: 1, SLURM_JOB_NAME: fit, SLURM_NODELIST: localhost, SLURM_PROCID: 0, SLURM_LOCALID: 0}"
    )
    lab.configure(f"jobs: {{fit: {{command: {sys.executable} fit.py, result: r.json, env: {slurm}}}}}")
    lab.write("fit.py", LIGHTNING)
    lab("submit", "fit")
    lab("submit", "fit", "--seeds", "1", status=1)
    assert lab.one("fit", 1)["cause"] == "shared-checkpoint"
    assert "default_root_dir" in lab("explain").stdout
    lab.write("mended", "")
    lab("retry")
    assert lab.groups()[0]["seeds"] == {"0": 0, "1": 1}
