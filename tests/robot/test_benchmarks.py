"""The benchmarks at their smallest. Only their checks count here, not their times."""

import os
import re
import subprocess
import sys

from robot.launcher import HERE, NO_VULKAN, flags


def run(script, **values):
    command = [sys.executable, HERE.parents[1] / "benchmarks" / script, *flags(**values)]
    done = subprocess.run(command, env={**os.environ, **NO_VULKAN}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_episode_ends_as_in_maniskills_own_loop(dataset, checkpoint):
    values = {"tasks": "PickCube", "episodes": 2, "parts": "speed,profile"}
    output = run("rollouts.py", dataset=dataset, checkpoint=checkpoint, **values)
    assert re.search(r"same as ours +2/2", output)
    assert re.search(r"PhysX +[1-9]\d?%" if sys.version_info >= (3, 11) else "cProfile misses", output)


def test_the_script_for_the_gpu_runs_on_the_cpu(dataset, checkpoint):
    values = {"tasks": "PushCube", "episodes": 1, "batch": 1, "sim_backend": "physx_cpu"}
    assert "all checks passed" in run("rollouts_gpu.py", dataset=dataset, checkpoint=checkpoint, **values)


def test_a_users_own_task_ends_as_in_maniskills_own_loop():
    output = run("tasks.py", tasks="LiftCubeHigh,PushT", modes="pd_ee_delta_pose", episodes=1)
    assert len(re.findall(r"% +1/1$", output, re.MULTILINE)) == 2
