"""Submitting to a real Slurm."""

import hashlib
import json
import sys

from lab import AWKWARD, awkward_jobs
from testbed import SLICE


def test_a_pipeline_runs_seed_by_seed_and_only_once(lab, cluster):
    lab.pipeline()
    hold = lab.flag("hold_fit_2")
    assert "Submitted score seeds 0-2" in lab("submit", "score", "--seeds", "0-2").stderr
    lab.until(
        lambda: lab.states("score") == {("score", 0): "done", ("score", 1): "done", ("score", 2): "pending"}
    )
    assert lab.one("score", 2)["detail"] == "waiting for fit"
    again = lab("submit", "score", "--seeds", "0-2").stderr
    assert "Submitted" not in again
    assert "Already queued or running: fit seed 2; score seed 2" in again
    assert lab.groups("score")[0]["missing"] == [2]

    hold.unlink()
    lab("status", "--watch")
    assert lab.groups("score")[0]["seeds"] == {"0": 0.50, "1": 0.51, "2": 0.52}
    assert [lab.starts(job, seed) for job in ("fit", "score") for seed in range(3)] == [1] * 6
    assert lab.one("score", 2)["slurm_id"].endswith("_2")


def test_a_job_waits_for_an_upstream_run_of_an_earlier_submission(lab):
    lab.pipeline()
    holds = [lab.flag(f"hold_fit_{seed}") for seed in (1, 9351)]
    lab("submit", "fit", "--seeds", "1,9351")
    lab("submit", "score", "--seeds", "0-1,9351")
    holds[1].unlink()
    lab.until(lambda: list(lab.states("score").values()) == ["done", "pending", "done"])
    holds[0].unlink()
    lab("status", "--watch")
    assert lab.groups("score")[0]["seeds"] == {"0": 0.5, "1": 0.51, "9351": 0.59351}


def test_seeds_share_an_unseeded_job(lab):
    lab.configure("""
        jobs:
          data: {seeded: false, command: "sleep 1; echo x >> {{ out }}/data", outputs: [data]}
          use: {command: "cp {{ data.out }}/data {{ out }}"}
    """)
    lab("submit", "use", "--seeds", "0-2", "--wait")
    assert [(lab.out("use", seed) / "data").read_text() for seed in range(3)] == ["x\n"] * 3


def test_a_slice_gets_the_name_that_the_cluster_gives_it(lab, cluster):
    lab.configure("""
        jobs:
          gpu:
            command: scontrol show job $SLURM_JOB_ID > {{ out }}/job
            resources: {gpu: 1g.10gb, cpus: 2, mem: 3G, time: 2:00:00}
    """)
    lab("submit", "gpu", "--wait", env={"SBATCH_TIMELIMIT": "5", "SLURM_MEM_PER_CPU": "1"})
    shown = (lab.out("gpu") / "job").read_text()
    for expected in (f"{SLICE}:1", "TimeLimit=02:00:00", "MinMemoryNode=3G", "CPUs/Task=2"):
        assert expected in shown
    assert json.loads((lab.attempt("gpu") / "provenance.json").read_text())["gpu_ids"]
    assert SLICE in lab.refuses("submit", "gpu", "--gpu", "9g.99gb", "--force")


def test_a_stage_that_slurm_refuses_leaves_nothing_submitted(lab, cluster):
    lab.pipeline()
    assert "Nothing was submitted" in lab.refuses("submit", "score", "--seeds", "0-1", "--mem", "9T")
    lab.write("hpcjobs.local.yaml", "account: nobody")
    assert "account" in lab.refuses("submit", "fit")
    assert not cluster.queue()
    assert lab.runs() == []


def test_retry_takes_what_failed_and_what_was_skipped_behind_it(lab, cluster):
    lab.pipeline()
    fail = lab.flag("fail_fit_1")
    lab("submit", "score", "--seeds", "0-1", "--wait", status=1)
    assert list(lab.states().values()) == ["done", "failed", "done", "skipped"]
    cluster.wait_idle()
    first_log = lab("logs", "fit", "--seeds", "1").stdout

    fail.unlink()
    lab("retry", "fit", "--mem", "300M", "--wait")
    assert [lab.starts("fit", 0), lab.starts("fit", 1), lab.starts("score", 1)] == [1, 2, 1]
    assert "of 300M" in lab("explain", "fit", "--seeds", "1").stdout
    assert "of 200M" in lab("explain", "score", "--seeds", "1").stdout
    assert first_log in lab("logs", "fit", "--seeds", "1", "--all").stdout


def test_cancel_takes_what_waits_downstream_and_nothing_else(lab, cluster):
    lab.pipeline()
    hold = lab.flag("hold_fit_0")
    lab.flag("hold_fit_1")
    other = lab.run(
        ["sbatch", "--parsable", "-J", "fit", "-o", "/dev/null", "--wrap", "sleep 600"]
    ).stdout.strip()
    lab("submit", "score", "--seeds", "0-1")
    lab.until(lambda: lab.starts("fit", 1))
    assert "Cancelled fit seed 1; score seed 1" in lab("cancel", "fit", "--seeds", "1").stderr
    hold.unlink()
    lab("status", "--watch", status=1)
    assert list(lab.states().values()) == ["done", "cancelled", "done", "cancelled"]
    lab.until(lambda: list(cluster.queue()) == [other])


def test_an_id_that_slurm_has_given_to_another_job_is_not_ours(lab, cluster):
    lab.pipeline()
    lab.flag("hold_fit_0")
    lab("submit", "fit")
    lab.until(lambda: lab.starts("fit", 0))
    task = lab.one("fit")["slurm_id"]
    lab.run(["scontrol", "update", f"JobId={task}", "Comment=hpcjobs:another-project"])
    assert "No such run" in lab("cancel").stderr
    assert cluster.queue() == {task: "RUNNING"}


def test_status_asks_slurm_once_at_most_and_not_at_all_when_finished(lab, cluster):
    lab.pipeline()
    for name in ("squeue", "sacct"):
        lab.write(
            f"spy/{name}", f'#!/bin/sh\necho {name} >> {lab.folder}/calls\nexec $REAL_SLURM/{name} "$@"\n'
        ).chmod(0o755)
    calls = lab.write("calls", "")

    def asked():
        calls.write_text("")
        lab("status", env={"PATH": f"{lab.folder}/spy:{cluster.environment['PATH']}"})
        return calls.read_text().split()

    lab.flag("hold_fit_1")
    lab.flag("hold_fit_2")
    with cluster.configured(MinJobAge=2):
        lab("submit", "fit", "--seeds", "0-1")
        lab("submit", "score", "--seeds", "2")
        lab.until(lambda: lab.starts("fit", 1) and lab.starts("fit", 2) and lab.one("fit")["state"] == "done")
        assert asked() == ["squeue"]
        lab.run(["scancel", "--me"])
        lab.until(lambda: not lab.run(["squeue", "-h", "-t", "all"]).stdout, timeout=150)
        assert asked() == ["squeue", "sacct"]
        assert asked() == []
    assert list(lab.states().values()) == ["done", "cancelled", "cancelled", "skipped"]


def test_logs_follow_a_run_to_its_end(lab):
    lab.configure("jobs: {talk: {command: 'for i in 1 2 3; do echo line $i; sleep 1; done'}}")
    lab("submit", "talk")
    lines = lab("logs", "talk", "--follow").stdout.splitlines()
    assert [line for line in lines if line.startswith("line")] == ["line 1", "line 2", "line 3"]


def test_every_stage_runs_under_bare_sbatch(lab, cluster):
    lab.pipeline()
    lab("render", "score", "--seeds", "0-2", "--all", "-o", "scripts")
    lab.run(["sbatch", "--array=1", "scripts/score.sbatch"])
    cluster.wait_idle()
    assert lab.one("score", 1)["cause"] == "upstream-missing"
    assert "fit.sbatch" in lab("logs", "score").stdout

    lab.run(["scripts/submit_all.sh"])
    cluster.wait_idle()
    assert lab.groups("score")[0]["seeds"] == {"0": 0.50, "1": 0.51, "2": 0.52}
    lab.flag("hold_fit_5")
    lab.run(["sbatch", "--array=1,5,8%1", "scripts/fit.sbatch"])
    lab.until(lambda: lab.starts("fit", 5))
    assert lab.states("fit", "--seeds", "1-9") == {
        ("fit", 1): "done",
        ("fit", 2): "done",
        ("fit", 5): "running",
        ("fit", 8): "pending",
    }
    assert lab.starts("fit", 1) == 1


def test_the_api_returns_submitit_jobs(lab):
    lab.pipeline()
    program = """
        import hpcjobs, submitit
        project = hpcjobs.Project()
        jobs = project.submit("score", range(2), {"lr": 0.7}).jobs
        assert all(isinstance(job, submitit.SlurmJob) for job in jobs) and len(jobs) == 4
        print(jobs[-1].result(), jobs[-1].done(), jobs[-1].stdout().split("\\n")[0])
    """
    assert (
        lab.run([sys.executable, lab.write("drive.py", program)]).stdout == "{'success': 0.71} True seed: 1\n"
    )


def test_a_loop_over_submitit_jobs_asks_slurm_once_and_they_can_be_pickled(lab, cluster):
    lab.configure("jobs: {a: {command: sleep 600, resources: {mem: 200M}}}")
    program = """
        import pickle, time, hpcjobs
        from hpcjobs import slurm
        from hpcjobs.dispatch import submitit_jobs
        jobs = hpcjobs.Project().submit("a", range(5)).jobs
        submitit_jobs.SECONDS_BETWEEN_POLLS, asked, queue = 600, [], slurm.queue
        slurm.queue = lambda *args: asked.append(args) or queue(*args)
        print(any(job.done() for job in jobs), len(asked))
        for job in pickle.loads(pickle.dumps(jobs)):
            job.cancel()
        deadline = time.monotonic() + 60  # A task that has just started takes a moment to end.
        while not all(job.done(force_check=True) for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.2)
        print(all(job.done() for job in jobs))
    """
    assert lab.run([sys.executable, lab.write("drive.py", program)]).stdout == "False 1\nTrue\n"
    cluster.wait_idle()


def test_values_arrive_as_typed_in_the_container(lab, image):
    jobs, program, words = awkward_jobs()
    container = {"image": str(image.sandbox), "python": str(image.python), "binds": [*map(str, image.binds)]}
    lab.folder = lab.write("a, b: 100%j é/given.py", program).parent
    lab.configure(json.dumps({"modules": ["apptainer/1.4.5"], "container": container, "jobs": jobs}))
    for job in jobs:
        lab("submit", job, *words)
    lab("status", "--watch")
    for job in jobs:
        assert json.loads((lab.out(job) / "given.json").read_text()) == [AWKWARD, AWKWARD]
    assert not list(lab.folder.rglob("pwned"))


def test_a_secret_reaches_the_program_and_nothing_else(lab, cluster, image):
    lab.write(".env", "export FROM_FILE='s3cret $(one)'\n").chmod(0o600)
    lab.write(
        "check.py",
        """
        import hashlib, os, subprocess, sys, time
        both = os.environ["FROM_FILE"] + os.environ["FROM_ENV"]
        assert hashlib.md5(both.encode()).hexdigest() == sys.argv[1]
        open("running", "w").close()
        while os.path.exists("flags/hold"):
            time.sleep(0.1)
    """,
    )

    lab.configure(f"""
        modules: [apptainer/1.4.5]
        container: {{image: {image.sandbox}}}
        secrets: [FROM_FILE, FROM_ENV]
        secrets_file: .env
        jobs: {{check: {{command: python3 check.py {hashlib.md5(b"s3cret $(one)s3cret two").hexdigest()}}}}}
    """)
    hold = lab.flag("hold")
    lab("submit", "check", env={"FROM_ENV": "s3cret two"})
    lab.until((lab.folder / "running").exists)
    seen = lab.run(["ps", "-eww", "-o", "args"]).stdout + lab.run(["scontrol", "-d", "show", "job"]).stdout
    hold.unlink()
    lab("status", "--watch")
    seen += "".join(
        path.read_text("latin-1") for path in (lab.folder / "outputs").rglob("*") if path.is_file()
    )
    assert "check.py" in seen
    assert "s3cret" not in seen


def test_a_snapshot_runs_the_code_as_it_was_at_submission(lab):
    lab.write("version.py", "VERSION = 'old'")
    lab.write("data/input.txt", "data")
    lab.write(
        "show.py",
        "import sys, version; open(sys.argv[1], 'w').write(version.VERSION + open('data/input.txt').read())",
    )
    lab.pipeline("  show: {needs: fit, command: 'python3 show.py {{ out }}/seen'}\nsnapshot: true")
    hold = lab.flag("hold_fit_0")
    lab.commit()
    lab("submit", "show")
    lab.write("version.py", "VERSION = 'new'")
    hold.unlink()
    lab("status", "--watch")
    assert (lab.out("show") / "seen").read_text() == "olddata"
    made = json.loads((lab.attempt("show") / "provenance.json").read_text())
    assert (made["commit"], made["changes"]) == (lab.git("rev-parse", "HEAD"), None)


def test_a_banner_that_is_not_utf8_and_an_sbatch_that_is_killed_lose_no_job(lab, cluster):
    lab.pipeline()
    env = {"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"}
    scripts = [
        "printf 'R\\351seau\\n' | tee /dev/fd/2; sleep 0.2; exec $REAL_SLURM/sbatch \"$@\"",
        '$REAL_SLURM/sbatch "$@" >/dev/null; kill -9 $$',
    ]
    for seed, script in enumerate(scripts):
        lab.write("bin/sbatch", f"#!/bin/bash\n{script}\n").chmod(0o755)
        lab("submit", "fit", "--seeds", str(seed), "--wait", env=env)
    assert [lab.starts("fit", seed) for seed in (0, 1)] == [1, 1]


def test_a_job_that_the_queue_leaves_out_once_is_not_lost(lab, cluster):
    lab.pipeline()
    lab.flag("hold_fit_0")
    lab("submit", "fit")
    lab.until(lambda: "RUNNING" in lab.run(["sacct", "-j", lab.one("fit")["slurm_id"]]).stdout)
    lab.write("bin/squeue", "#!/bin/sh\n").chmod(0o755)
    blind = lab("status", "--json", env={"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"})
    assert json.loads(blind.stdout)["runs"][0]["verified"] is False
    assert (lab.one("fit")["state"], lab.one("fit")["verified"]) == ("running", True)


def test_a_queued_task_is_seen_and_cancelled_after_another_has_tried_its_run(lab, cluster):
    lab.pipeline()
    lab.flag("fail_fit_0")
    lab.write("bin/sbatch", '#!/bin/sh\nexec $REAL_SLURM/sbatch --hold "$@"\n').chmod(0o755)
    lab("submit", "fit", env={"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}"})
    lab("render", "fit", "-o", "fit.sbatch")
    lab.run(["sbatch", "--wait", "fit.sbatch"], status=1)
    assert lab.one("fit")["state"] == "pending"
    lab("cancel")
    cluster.wait_idle()


def test_a_queued_job_keeps_its_supervisor_and_bare_sbatch_names_a_missing_one(lab, cluster):
    lab.configure("jobs: {a: {command: 'true', resources: {mem: 200M, sbatch: {hold: true}}}}")
    lab("render", "a", "-o", "a.sbatch")
    lab("submit", "a")
    (supervisor,) = lab.folder.glob(".hpcjobs/*.pyz")
    supervisor.unlink()
    bare = lab.run(["sbatch", "--parsable", "a.sbatch"], env={"HPCJOBS_ROOT": "other"}).stdout.strip()
    lab.run(["scontrol", "release", f"{bare},{lab.one('a')['slurm_id']}"])
    cluster.wait_idle()
    assert lab.states() == {("a", 0): "done"}
    assert f"{supervisor} is missing" in (lab.folder / f"outputs/hpc/logs/a_{bare}_0.err").read_text()
