"""Python gives the same answers as the command line."""

import pickle

import pytest
import submitit
from submitit.core.utils import FailedJobError

from hpcjobs import InputError, Project


def test_a_local_site_hands_back_submitit_jobs(lab):
    lab.pipeline()
    lab.flag("fail_fit_0")
    jobs = Project(lab.folder).submit("score", range(2), {"lr": 0.7}).jobs
    assert all(isinstance(job, submitit.Job) and job.done() for job in jobs)
    assert [job.state for job in jobs] == ["FAILED", "COMPLETED", "CANCELLED", "COMPLETED"]
    assert jobs[-1].result() == pickle.loads(pickle.dumps(jobs[-1])).result() == {"success": 0.71}
    assert jobs[-1].stdout().startswith("seed: 1\n")
    with pytest.raises(FailedJobError, match="fit seed 0 is failed"):
        jobs[0].result()


def test_a_scripts_path_names_its_job_in_every_method(lab, monkeypatch):
    lab.configure("")
    lab.write("my.sbatch", "#!/bin/bash\n#SBATCH --mem=100M\ntest -e ready\n")
    monkeypatch.chdir(lab.folder)
    project = Project()
    assert [run.state for run in project.submit("my.sbatch").runs] == ["failed"]
    assert [str(run.dir) for run in project.status("my.sbatch")] == [r["dir"] for r in lab.runs("my.sbatch")]
    assert project.cancel("my.sbatch") == []
    lab.write("ready", "")
    assert [run.state for run in project.retry(lab.folder / "my.sbatch").runs] == ["done"]
    assert project.submit(lab.folder / "my.sbatch").jobs == []
    with pytest.raises(InputError, match="a script has no parameters"):
        project.submit("my.sbatch", params={"lr": 1})


def test_results_made_elsewhere_need_no_valid_project(lab):
    lab.write("hpcjobs.yaml", "jobs: [")
    lab.write("seed_0.json", '{"success": 0.5}')
    assert lab.groups("--from", "seed_{seed}.json")[0]["mean"] == 0.5
    assert "--from takes no job" in lab.refuses("collect", "a", "--from", "seed_{seed}.json")
