"""Finds out, before any work, whether this Python has what the settings need."""

import importlib
import importlib.util
import sys

from hpcjobs.robot import program
from hpcjobs.robot.rl.settings import RlSettings

from ..program import InputError, first_line


def check_imports(settings: RlSettings) -> str:
    extras = {"ray": settings.mode == "async", "wandb": settings.wandb, "tensorboard": settings.tensorboard}
    for extra, is_needed in extras.items():
        if is_needed and importlib.util.find_spec(extra) is None:
            raise InputError(
                f"{sys.executable}: No module named {extra}. In hpcjobs' checkout: pip install '.[{extra}]'"
            )
    try:
        with program.importing("torch", "mani_skill", "h5py"):
            torch, maniskill = map(importlib.import_module, ("torch", "hpcjobs.robot.envs.maniskill"))
    except (ImportError, OSError) as error:
        raise InputError(f"{sys.executable} cannot load torch and ManiSkill: {first_line(error)}") from error
    return f"torch {torch.__version__}, ManiSkill {maniskill.VERSION}"
