"""Faults and stand-ins. As `--policy stand_ins:NAME`, the import sets up what the environment asks for."""

import os
from types import SimpleNamespace

import torch
from robot.meddling import darken_fast_frames
from robot.policies import Sighted as Sighted
from robot.policies import Still as Still

from hpcjobs.robot.envs import maniskill, rules
from hpcjobs.robot.envs.headless import headless
from hpcjobs.robot.envs.tasks import map_leaves
from hpcjobs.robot.policies.network import ClonedPolicy, load_checkpoint


def cloned(checkpoint, device):
    return ClonedPolicy(load_checkpoint(checkpoint), checkpoint, device)


class Stacked:
    """Scenes on physx_cpu, behind the batched interface that ManiSkill gives one on physx_cuda."""

    device = torch.device("cpu")

    def __init__(self, envs):
        self._envs = envs
        self.single_action_space, self.agent = envs[0].single_action_space, envs[0].agent
        self.control_mode = envs[0].control_mode

    def reset(self, seed, options=None):
        # As on the GPU, only the first seed counts.
        with headless():
            return _joined(
                env.reset(seed=seed[0], options={"reconfigure": True})[0] for env in self._envs
            ), {}

    def step(self, actions):
        steps = [env.step(action[None]) for env, action in zip(self._envs, actions, strict=True)]
        info = _joined(step[-1] for step in steps)
        rewards = torch.cat([step[1] for step in steps])
        return self.get_obs(info, unflattened=True), rewards, None, None, info

    def get_obs(self, info=None, unflattened=False):
        return _joined(env.get_obs() for env in self._envs)

    def get_info(self):
        return _joined(env.get_info() for env in self._envs)

    def get_state_dict(self):
        return _joined(env.get_state_dict() for env in self._envs)

    def set_state_dict(self, state):
        for number, env in enumerate(self._envs):
            own = map_leaves(lambda leaf, number=number: leaf[number, None].clone(), state)
            own["actors"]["cube"][:, 0] += float(os.environ["STACKED"])
            env.set_state_dict(own)

    def close(self):
        for env in self._envs:
            env.close()


Stacked.__module__ = "mani_skill.stacked"


def _joined(trees):
    return map_leaves(lambda *leaves: torch.cat(leaves), *trees)


def _stack_for_the_gpu():
    make_env = maniskill.make_env

    def make(task, **options):
        if options["sim_backend"] == "physx_cpu":
            return make_env(task, **options)
        print(f"built {options['num_envs']} of {task.name} on {options['sim_backend']}", flush=True)
        single = {**options, "num_envs": 1, "sim_backend": "physx_cpu"}
        return Stacked([make_env(task, **single) for _ in range(options["num_envs"])])

    maniskill.make_env = make
    maniskill.require_cuda = lambda *arguments, **options: None
    maniskill.gpu_physics_library = lambda: SimpleNamespace(exists=lambda: True)


def _contrary(make):
    return lambda env: SimpleNamespace(extra=make(env).extra, success=lambda: not make(env).success())


if "STACKED" in os.environ:
    _stack_for_the_gpu()
if "CONTRARY" in os.environ:
    rules.RULES[os.environ["CONTRARY"]] = _contrary(rules.RULES[os.environ["CONTRARY"]])
if "DARK_AFTER" in os.environ:
    darken_fast_frames(int(os.environ["DARK_AFTER"]))
if "HAS_GPU" in os.environ:
    torch.cuda.is_available = lambda: True
if "VERSION" in os.environ:
    maniskill.VERSION = os.environ["VERSION"]
