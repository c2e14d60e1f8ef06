"""A script sees the same SLURM_ variables under sbatch, submitted as it is, and imported.

HPCJOBS_TEST_DIRECTIVES=40 tries that many seeded combinations of directives.
"""

import os
import random
import re

# One directive or none is taken from each row.
CHOICES = [
    ["--nodes=1", "-N2", "--nodes=1-2", "--nodelist=n1,n2", "-w n2"],
    ["--ntasks=1", "-n 2", "--ntasks-per-node=1", "--ntasks-per-node=2", "-n2 --ntasks-per-node=2"],
    ["--cpus-per-task=1", "-c2", "--mincpus=2"],
    ["--mem=200M", "--mem=1G", "--mem-per-cpu=100"],
    ["--gpus=1", "--gpus=h100:1", "--gres=gpu:1", "--gpus-per-node=h100:1", "--gpus-per-task=1"],
    ["--time=5", "-t 0:10:00"],
    ["--array=0-1", "--array=2-4:2", "--array=3"],
    ["--job-name=bash", "-J 'my run'"],
    ["--exclusive", "--overcommit", "--distribution=cyclic", "--threads-per-core=1", "--ntasks-per-core=1"],
    ["--signal=B:USR2@30", "--open-mode=append", "--requeue", "--export=ALL,A=1", "--export=NONE"],
]
# These name one job, or the place and the time that it happened to get.
OF_ONE_JOB = re.compile(
    r"SLURM_(JOB_?ID|ARRAY_JOB_ID|TASK_PID|JOB_(START|END)_TIME|(JOB_)?NODELIST|TOPOLOGY_ADDR|JOB_GPUS)$"
)
# Our logs are appended to, and the values of --export become `env`.
REPLACED = ("SLURM_OPEN_MODE", "SLURM_EXPORT_ENV", "SLURM_GET_USER_ENV")


def combination(seed):
    rng = random.Random(seed)
    return [rng.choice(row) for row in CHOICES if rng.random() < 0.45]


def seen(folder):
    """Each task's variables. The files are removed."""
    found = []
    for path in sorted(folder.iterdir()):
        pairs = (item.partition("=")[::2] for item in path.read_text().split("\0"))
        found.append(
            {
                n: v
                for n, v in pairs
                if n.startswith("SLURM_") and not OF_ONE_JOB.match(n) and n not in REPLACED
            }
        )
        path.unlink()
    return found


def test_a_script_sees_the_variables_of_its_own_directives(lab, cluster):
    lab.configure("")
    folder = lab.write("seen/.keep", "").parent
    (folder / ".keep").unlink()
    show = lab.write("show.sh", f'env -0 > "{folder}/${{SLURM_ARRAY_TASK_ID:-0}}"\n')
    differences, compared = [], 0
    for seed in range(int(os.environ.get("HPCJOBS_TEST_DIRECTIVES", 3))):
        directives, file = combination(seed), f"s{seed}.sh"
        lab.write(file, "\n".join(["#!/bin/bash", *(f"#SBATCH {d}" for d in directives), f"bash {show}\n"]))
        if lab.run(["sbatch", "--test-only", file], status=None).returncode:
            continue
        lab.run(["sbatch", file])
        cluster.wait_idle()
        expected = seen(folder)
        assert expected, directives
        compared += 1
        advice = lab("import", file, "--name", f"s{seed}").stderr.split("Try: hpcjobs ")[1]
        for words in (["submit", file], advice.split()):
            lab(*words)
            cluster.wait_idle()
            tasks = seen(folder)
            assert len(tasks) == len(expected), (words, directives, lab.logs())
            for theirs, ours in zip(expected, tasks, strict=True):
                if words[1] == file:  # The index is the seed, with or without --array.
                    theirs = {"SLURM_ARRAY_TASK_ID": "0"} | theirs
                elif theirs["SLURM_JOB_NAME"] == file:
                    theirs = theirs | {"SLURM_JOB_NAME": words[1]}
                if changed := sorted(theirs.items() ^ ours.items()):
                    differences.append(f"{words[1]} {directives}: {changed}")
    assert compared
    assert not differences, "\n".join(differences)
