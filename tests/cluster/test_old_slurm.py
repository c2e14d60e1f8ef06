"""A short pass on the oldest Slurm that is supported. All other tests here use a current one."""

from lab import STEP, Lab


def test_a_pipeline_restarts_skips_cancels_and_tells(old_cluster):
    lab = Lab(old_cluster.folder(), old_cluster)
    assert lab.run(["sbatch", "--version"]).stdout.split()[-1] < "24"
    lab.pipeline("notify: {command: echo $HPCJOBS_SUMMARY > told}")
    lab.write("step.sh", "trap 'exit 1' USR1" + STEP)
    holds = [lab.flag(f"hold_fit_{seed}") for seed in (0, 2)]
    lab.flag("fail_fit_4")
    lab("submit", "score", "--seeds", "0-6:2")
    lab.until(lambda: lab.starts("fit", 0) and lab.starts("fit", 2) and lab.starts("score", 6))
    lab.run(["scancel", "--batch", "--signal=USR1", lab.one("fit")["slurm_id"]])
    lab("cancel", "fit", "--seeds", "2")
    lab.until(lambda: lab.starts("fit", 0) == 2)
    holds[0].unlink()
    old_cluster.wait_idle()
    assert list(lab.states("score").values()) == ["done", "cancelled", "skipped", "done"]
    assert (lab.folder / "told").read_text() == "fit and score: 4 done, 1 failed, 2 cancelled, 1 skipped\n"
