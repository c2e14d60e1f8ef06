"""Moving in: an unknown cluster, its checks, its container, and a terminal on it."""

import json
import shutil

import pytest
from lab import AWKWARD, awkward_jobs
from testbed import SLICE, needs
from testbed.image import FAST_COMPRESSION


def test_init_learns_the_cluster_and_its_limits_are_kept(lab, cluster):
    lab("init")
    assert "site: testbed.site.yaml" in (lab.folder / "hpcjobs.yaml").read_text()
    assert "allows at most 7-00:00:00" in lab.refuses("submit", "example", "--time", "8d")
    assert "allows at most 8" in lab.refuses("submit", "example", "--cpus", "9")
    lab("submit", "example", "--gpu", "vram=8G", "--wait")
    (script,) = lab.folder.glob("outputs/hpc/records/example/scripts/*.sbatch")
    assert f"--gpus={SLICE}:1" in script.read_text()


def test_what_slurm_would_queue_for_ever_is_refused_with_no_site_file(lab, cluster):
    lab.configure("jobs: {a: {command: 'true', resources: {partition: urgent, time: 4h}}}")
    assert "urgent allows at most 03:00:00" in lab.refuses("submit", "a")
    assert (cluster.queue(), lab.runs()) == ({}, [])


def test_passed_options_reach_slurm_where_sbatch_passes_on_no_environment(lab, cluster):
    wrapper = '#!/bin/bash\nPATH=${PATH#*:} exec sbatch "${@/--export=ALL/--export=NONE}"\n'
    lab.write("bin/sbatch", wrapper).chmod(0o755)
    lab.write("sub/folder", "")
    lab.write("hpcjobs.local.yaml", "root: mine")
    lab.configure("""
        jobs:
          a:
            command: echo "$SLURM_MEM_PER_CPU $SLURM_JOB_NODELIST ${LOST:-}" > {{ out }}/seen
            resources: {mem-per-cpu: 300M, sbatch: {exclude: n1}}
    """)
    env = {"PATH": f"{lab.folder}/bin:{cluster.environment['PATH']}", "LOST": "kept"}
    lab.run(["bash", "-c", "cd sub && hpcjobs submit a --wait"], env=env)
    assert (lab.out("a") / "seen").read_text() == "300 n2 \n"
    assert lab.out("a").is_relative_to(lab.folder / "mine")


STRICT_SBATCH = """\
#!/bin/bash
if grep -qe '--mem' -e '--time=00:0' -e '--time=00:1[0-4]' <<<"$* $(grep -hs '^#SBATCH' -- "$@")"; then
  echo "sbatch: error: ask for no memory, and for 15 minutes or more" >&2
  exit 1
fi
PATH=${PATH#*:} exec sbatch "${@/#--comment=*/--comment=from-the-site}"
"""


def test_a_strict_sites_wrapper_takes_our_jobs_and_doctor_sees_it_replace_the_comment(lab, cluster):
    lab.write("bin/sbatch", STRICT_SBATCH).chmod(0o755)
    lab.write("site.yaml", "{whole_nodes: {cpus: 4}, fixed_mem: true, min_time: 15m}")
    command = "echo $SLURM_JOB_ID > {{ out }}/job"
    lab.configure(f"site: site.yaml\njobs: {{a: {{command: '{command}', resources: {{time: 2m}}}}}}")
    lab.env["PATH"] = f"{lab.folder}/bin:{cluster.environment['PATH']}"
    report = lab("doctor", "--on-node", status=1).stdout
    assert "FAIL  a: comment" in report
    assert 'the job has "from-the-site"' in report
    assert report.count("FAIL") == 1
    lab("submit", "a", "--seeds", "0-2", "--wait")
    jobs = [path.read_text() for path in lab.folder.glob("outputs/hpc/runs/a/*/seed_*/job")]
    assert (len(jobs), len(set(jobs))) == (3, 1)


def test_values_arrive_as_typed_through_singularity(lab, image):
    jobs, program, words = awkward_jobs()
    lab.write("given.py", program)
    setup = f"PATH={needs.singularity()}/bin:$PATH"
    lab.configure(json.dumps({"setup": setup, "container": {"image": str(image.sandbox)}, "jobs": jobs}))
    lab("submit", "single", *words, "--wait")
    assert json.loads((lab.out("single") / "given.json").read_text()) == [AWKWARD, AWKWARD]
    assert not list(lab.folder.rglob("pwned"))


@pytest.mark.robot
def test_doctor_passes_on_a_node_and_names_what_is_wrong(lab, cluster, contained):
    contained({"command": "x"})
    report = lab("doctor", "--on-node").stdout
    for check in ("slurm", "free space", "a: request", "a: environment", "a: rendering", "a: certificates"):
        assert f"PASS  {check}" in report
    assert "PASS  a: comment" in report
    contained({"command": "x"}, account="nobody", modules=["apptainer/9"])
    report = lab("doctor", status=1).stdout
    assert "FAIL  a: request" in report
    assert "Set `account`" in report
    assert "FAIL  a: environment" in report
    assert "module spider" in report
    cluster.wait_idle()


def test_shell_gets_an_allocation_or_uses_the_one_that_it_is_in(lab, cluster, contained):
    contained({"command": "x", "resources": {"gpu": "1g.10gb", "cpus": 2}})
    show = [
        "--",
        "sh",
        "-c",
        "echo $SLURM_JOB_NAME $HPCJOBS_CPUS $CUDA_VISIBLE_DEVICES $APPTAINER_NAME $(cat)",
    ]
    assert lab("shell", "a", *show, input="typed").stdout == "a.shell 2 0 sandbox typed\n"
    inside = lab.run(["salloc", "-J", "mine", "hpcjobs", "shell", "a", *show], input="again")
    assert inside.stdout.split()[::2] == ["mine", "sandbox"]
    cluster.wait_idle()


def test_preflight_runs_in_a_real_job_and_ctrl_c_cancels_it(lab, cluster):
    lab.configure("jobs: {a: {command: 'echo $SLURM_JOB_NAME >>names; sleep {{ s }}', params: {s: 0}}}")
    assert "PASS  time: the whole job took" in lab("preflight", "a").stdout
    waiting = lab.spawn("preflight", "a", "s=600")
    lab.until(lambda: (lab.folder / "names").read_text() == "a.trial\n" * 2)
    waiting.terminate()
    assert waiting.wait(30) == 130
    cluster.wait_idle(30)
    assert lab.runs() == []


def test_container_build_makes_what_is_missing_once_and_no_half_image(lab, cluster, image):
    paths = {"image": "made/i.sif", "python": "made/venv/bin/python", "render_libs": str(image.render_libs)}
    job = {"command": "python -c 'import hpcjobs.training as t; print(t.__file__)'"}
    lab.configure(json.dumps({"modules": ["apptainer/1.4.5"], "container": paths, "jobs": {"a": job}}))
    lab.env |= FAST_COMPRESSION
    words = ["container", "build", "--bare", "--base", image.sandbox]
    interrupted = lab.spawn(*map(str, words))
    lab.until(lambda: "apptainer build" in lab.run(["ps", "-u", cluster.user, "-o", "args"]).stdout)
    interrupted.terminate()
    assert interrupted.wait(60) == 130
    assert list((lab.folder / "made").iterdir()) == []

    lab(*words, timeout=900)
    made = (lab.folder / "made/i.sif").stat().st_mtime
    assert "already built" in lab(*words).stderr
    assert (lab.folder / "made/i.sif").stat().st_mtime == made
    lab("submit", "a", "--wait")
    assert "made/venv/lib" in lab("logs", "a").stdout
    shutil.rmtree(lab.folder / "made")
