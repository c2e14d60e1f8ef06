"""The shipped example, in a fresh clone, under bare sbatch, with no hpcjobs on the node."""

import json
import shutil
from pathlib import Path

from lab import CHECKOUT
from testbed import SLICE

PROGRAM = """
import json, os, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
successes = int(open(flags["--checkpoint"]).read())
seen = {"flags": flags, "env": dict(os.environ), "python": sys.executable}
seen["mode"] = oct(os.stat(os.environ["XDG_RUNTIME_DIR"]).st_mode & 0o777)
seen["readable"] = [os.path.exists(os.environ[name]) for name in ("SSL_CERT_FILE", "VK_ICD_FILENAMES")]
seen["_held_out"] = {"successes": successes, "episodes": 100, "pass1": successes / 100}
json.dump(seen, open(flags["--out"], "w"))
"""


def test_the_example_runs_a_labs_program_and_collect_finds_it(lab, cluster, image):
    shutil.copytree(CHECKOUT / "examples/eval_h16_rollout", lab.folder / "origin")
    scratch = lab.write("scratch/ca-bundle.crt", "").parent
    lab.write("scratch/native/libnothing.so", "")
    lab.write("origin/online_rollout.py", PROGRAM)
    lab.write("origin/six_task_h16_collection/data.h5", "")
    for seed, successes in enumerate((62, 70, 58)):
        lab.write(f"origin/runs/h16/seed_{seed}/best.pt", str(successes))
    lab.folder /= "origin"
    lab.commit()
    lab.git("clone", "-q", ".", "../clone")
    lab.folder = lab.folder.with_name("clone")
    lab.run(["/usr/bin/python3", "-m", "venv", "--without-pip", scratch / "venv"])
    mine = {
        "HPCJOBS_IMAGE": str(image.sif),
        "HPCJOBS_CONTAINER_PYTHON": f"{scratch}/venv/bin/python",
        "HPCJOBS_RENDER_LIBS": str(image.render_libs),
        "HPCJOBS_NATIVE_LIBS": f"{scratch}/native",
        "HPCJOBS_CA_BUNDLE": f"{scratch}/ca-bundle.crt",
    }
    env = mine | {"PATH": f"{cluster.environment['REAL_SLURM']}:/usr/bin:/bin", "PYTHONPATH": "/host"}
    job = lab.run(["sbatch", "--parsable", "eval_h16_rollout.sbatch"], env=env).stdout.strip()
    asked = lab.run(["scontrol", "show", "job", job]).stdout
    for word in (
        "JobName=eval_h16_rollout",
        "Account=def-lab_gpu",
        f"{SLICE}:1",
        "CPUs/Task=4",
        "=32G",
        "=02:00:00",
    ):
        assert word in asked
    cluster.wait_idle()

    (group,) = lab.groups()
    assert (group["seeds"], group["expected"]) == ({"0": 0.62, "1": 0.7, "2": 0.58}, 3), lab.logs()
    seen = json.loads((lab.folder / "runs/h16/seed_1/online_rollout.json").read_text())
    assert " ".join(word for pair in seen["flags"].items() for word in pair) == (
        "--checkpoint runs/h16/seed_1/best.pt --dataset six_task_h16_collection "
        "--out runs/h16/seed_1/online_rollout.json --device cuda --max-groups 700 --group-batch-size 16 "
        "--sim-backend physx_cuda:0 --render-backend cpu"
    )
    icd = f"{image.render_libs}/share/vulkan/icd.d/lvp_icd.x86_64.json"
    lighting_hook = Path(seen["env"]["XDG_RUNTIME_DIR"]).with_name("hooks")
    expected = {
        **dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], icd),
        **dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], mine["HPCJOBS_CA_BUNDLE"]),
        **dict.fromkeys(["LIBGL_ALWAYS_SOFTWARE", "LP_NUM_THREADS", "OMP_NUM_THREADS"], "1"),
        **dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        "APPTAINER_NAME": image.sif.name,
        "PYTHONPATH": f"{lab.attempt('eval_h16_rollout', 1)}/hook:{lighting_hook}",
    }
    assert {name: seen["env"].get(name) for name in expected} == expected
    assert seen["env"]["LD_LIBRARY_PATH"].startswith(
        f"{image.render_libs}/lib:{scratch}/native:/.singularity.d/libs"
    )
    assert seen["env"]["CUDA_VISIBLE_DEVICES"]
    assert (seen["python"], seen["mode"], seen["readable"]) == (
        mine["HPCJOBS_CONTAINER_PYTHON"],
        "0o700",
        [True] * 2,
    )
    for name in ("XDG_RUNTIME_DIR", "MESA_SHADER_CACHE_DIR"):
        assert not Path(seen["env"][name]).parent.exists()
    banner = (lab.folder / f"outputs/hpc/logs/eval_h16_rollout_{job}_1.out").read_text().splitlines()
    assert {"seed: 1", "checkpoint: runs/h16/seed_1/best.pt", "dataset: six_task_h16_collection"} <= set(
        banner
    )
    assert banner[-1] == "result: runs/h16/seed_1/online_rollout.json"
    assert lab.git("status", "--short", "outputs") == ""
