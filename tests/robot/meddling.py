"""Runs the robot program that its first word names, under the conditions that the environment asks for."""

import itertools
import os
import runpy
import sys
from pathlib import Path

import torch


def signal_after_writing(name, number):
    """A signal from the test's own process could come too late for a short program."""
    replace = os.replace

    def replace_and_signal(draft, path):
        replace(draft, path)
        if Path(path).name == name:
            os.kill(os.getpid(), number)

    os.replace = replace_and_signal


def pretend_that_cuda_is_installed():
    """As with a GPU: once a process has asked for CUDA, ManiSkill's `reset` fails in all that it forks."""
    askers, fork_rng = set(), torch.random.fork_rng

    def is_available():
        askers.add(os.getpid())
        return False

    def fork_rng_of_all_devices(devices=None):
        if devices is None and askers - {os.getpid()}:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        return fork_rng(devices)

    torch.cuda.is_available, torch.random.fork_rng = is_available, fork_rng_of_all_devices


def break_the_fast_path_for_a_while():
    """It observes wrongly from its third episode on, and a check comes only with the fifth."""
    from hpcjobs.robot.envs import scene
    from hpcjobs.robot.envs.fast import RuledScene

    reset, starts = RuledScene.reset, []

    def faulty_reset(self, wanted):
        starts.append(wanted)
        env_states = reset(self, wanted)
        if len(starts) > 2:
            env_states[0].observation["agent"]["qpos"][0] += 1
        return env_states

    scene.CHECK_EVERY, RuledScene.reset = 4, faulty_reset


def darken_fast_frames(after):
    """The fault comes after the first check, and the next check comes soon."""
    from hpcjobs.robot.envs import fast_camera, software_rendering

    shade, calls = fast_camera.shade, itertools.count()
    fast_camera.shade = lambda *arguments: shade(*arguments) // (2 if next(calls) >= after else 1)
    software_rendering.CHECK_EVERY = 16


if __name__ == "__main__":
    if "SIGNAL_AFTER" in os.environ:
        signal_after_writing(os.environ["SIGNAL_AFTER"], int(os.environ["SIGNAL"]))
    if "CUDA_INSTALLED" in os.environ:
        pretend_that_cuda_is_installed()
    if "LATE_FAULT" in os.environ:
        break_the_fast_path_for_a_while()
    if "DARK_AFTER" in os.environ:
        darken_fast_frames(int(os.environ["DARK_AFTER"]))
    runpy.run_module(f"hpcjobs.robot.{sys.argv.pop(1)}", run_name="__main__")
