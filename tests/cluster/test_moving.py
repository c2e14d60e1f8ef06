"""Scripts that a lab already has, under the real sbatch and through hpcjobs."""

import json
import re
import shutil

from lab import CHECKOUT

from hpcjobs.importer.script import parse_script

PROGRAM = """
import json, os, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
successes = int(open(flags["--checkpoint"]).read())
mode = os.stat(os.environ["XDG_RUNTIME_DIR"]).st_mode & 0o777
seen = [sys.executable, sys.argv, os.getcwd(), mode, dict(os.environ)]
json.dump(seen, open(flags["--out"] + ".seen", "w"))
score = {"successes": successes, "episodes": 100, "pass1": successes / 100}
json.dump({"_held_out": score}, open(flags["--out"], "w"))
"""
# What names one job, and what every job of ours adds.
OWN = re.compile(
    r"HPCJOBS_|SLURM(?!_ARRAY_TASK_ID|_CPUS_PER_TASK|_MEM)|(APPTAINER|SINGULARITY)_|PYTHON(UNBUFFERED|FAULTHANDLER)"
    r"|PROJECT_DIR|SHLVL|OLDPWD|_$|CUDA_VISIBLE|GPU_DEVICE|ROCR_VISIBLE|ZE_AFF|PS1|PROMPT_COMMAND|BASH_FUNC_"
)
ASKED = (
    r"\b(?:Account|Partition|TimeLimit|NumNodes|NumCPUs|NumTasks|CPUs/Task|MinMemory\w+|TresPer\w+|Nice)=\S+"
)


def asked(lab, job):
    return set(re.findall(ASKED, lab.run(["scontrol", "show", "job", job]).stdout))


def seen(lab, seed):
    path = lab.folder / f"runs/h16/seed_{seed}/online_rollout.json.seen"
    *call, env = json.loads(path.read_text())
    env |= {
        name: "a folder of the job's" for name in ("XDG_RUNTIME_DIR", "MESA_SHADER_CACHE_DIR") if name in env
    }
    return call, {name: value for name, value in env.items() if not OWN.match(name)}


def test_a_labs_script_is_imported_linted_submitted_and_collected(lab, cluster, image):
    shutil.copy(CHECKOUT / "tests/importer/eval_h16_rollout.sbatch", lab.folder)
    scratch = lab.folder / "scratch"
    lab.write("online_rollout.py", PROGRAM)
    for name in ("scratch/containers", "scratch/native-libs", "outputs/hpc/logs"):
        lab.write(f"{name}/.keep", "")
    lab.write("scratch/ca-bundle.crt", "")
    lab.write("scratch/render-libs/lib/libvulkan_lvp.so", "")
    lab.write("scratch/render-libs/share/vulkan/icd.d/lvp_icd.x86_64.json", "{}")
    for seed, successes in enumerate((62, 70, 58)):
        lab.write(f"runs/h16/seed_{seed}/best.pt", str(successes))
    (scratch / "containers/pytorch.sif").symlink_to(image.sif)
    lab.run(["/usr/bin/python3", "-m", "venv", "--without-pip", scratch / "envs/maniskill"])
    lab.env = {"SCRATCH": str(scratch), "TMPDIR": str(scratch)}
    by_hand = lab.run(["sbatch", "--parsable", "--array=1", "eval_h16_rollout.sbatch"]).stdout.strip()
    cluster.wait_idle()
    request, (call, env) = asked(lab, by_hand), seen(lab, 1)

    assert lab("lint", "--strict", "eval_h16_rollout.sbatch").stdout == ""
    advice = lab("import", "eval_h16_rollout.sbatch").stderr.split("Try: hpcjobs ")[1]
    lab(*advice.split(), "--wait")
    (group,) = lab.groups()
    assert (group["seeds"], group["expected"]) == ({"0": 0.62, "1": 0.7, "2": 0.58}, 3)
    assert asked(lab, lab.one("eval_h16_rollout", 1)["slurm_id"]) == request
    assert seen(lab, 1)[0] == call
    assert seen(lab, 1)[1] == env | {
        "PYTHONNOUSERSITE": "1",
        "PYTHONPATH": str(lab.attempt("eval_h16_rollout", 1) / "hook"),
        "PATH": f"{scratch}/envs/maniskill/bin:{env['PATH']}",
    }
    lab("render", "eval_h16_rollout", "--seeds", "0-2", "-o", "rendered.sbatch")
    assert lab("lint", "--strict", "rendered.sbatch").stdout == ""


def test_a_script_with_several_tasks_runs_as_it_is_and_imported(lab, cluster):
    script = """
        #!/bin/bash
        #SBATCH -N2 --ntasks-per-node 2 --mem-per-cpu=200 --gres=gpu:h100:1 --nice=5
        [[ ! -e fail ]] || exit 3
        srun bash -c 'echo $SLURMD_NODENAME ${OMP_NUM_THREADS-unset}' | sort > ranks
    """
    lab.write("mpi.sh", script)
    ranks = lab.folder / "ranks"

    def outcome(job):
        cluster.wait_idle()
        text = ranks.read_text()
        ranks.unlink()
        return asked(lab, job), text

    expected = outcome(lab.run(["sbatch", "--parsable", "mpi.sh"]).stdout.strip())
    assert expected[1] == "n1 unset\n" * 2 + "n2 unset\n" * 2
    flag = lab.write("fail", "")
    lab("submit", "mpi.sh", "--seeds", "2", "--wait", status=1)
    flag.unlink()
    lab("retry", "mpi.sh", "--wait")
    assert outcome(lab.one("mpi.sh", 2)["slurm_id"]) == expected
    lab("import", "mpi.sh")
    lab("submit", "mpi", "--wait")
    assert outcome(lab.one("mpi")["slurm_id"]) == expected


def test_we_read_directives_as_sbatch_does(lab):
    for header in (
        "#SBATCH -J 'a #b' --comment=\"it's\"#c\n\n # d\n#SBATCH--wckey x\\#y",
        "#SBATCH --job=a -J=b\n #SBATCH -J c\n##SBATCH -J d\nx=1\n#SBATCH -J e",
        "#SBATCH --comment\n#SBATCH a '' -J b",
        "#SBATCH -J a b",
        "#SBATCH -J 'a",
        "#SBATCH --gpu=1",
        "#SBATCH --hold=1",
        "#SBATCH -J a\r",
    ):
        text = f"#!/bin/bash\n{header}\ntrue\n"
        reply = lab.run(["sbatch", "-v", "--test-only"], input=text, status=None).stderr
        theirs = dict(re.findall(r"^sbatch: (job-name|comment|wckey) +: (.*)$", reply, re.MULTILINE))
        script = parse_script(text.encode(), "x")
        assert bool(script.problems) == (" to start at " not in reply), reply
        assert script.problems or {name: d.value for name, d in script.options.items()} == theirs
