"""Train a policy by reinforcement learning: GRPO improves one, and SAC and PPO can start from scratch."""

import importlib
import importlib.util
import sys

from ...training import Preflight
from .. import program
from ..options import Parser, options_of
from ..program import InputError, first_line
from ..settings import RlSettings


def parser() -> Parser:
    return Parser("python -m hpcjobs.robot.rl", __doc__, options_of(RlSettings))


def main() -> None:
    settings, preflight = RlSettings(**vars(parser().values())), Preflight()
    with preflight.check("imports") as check:
        check.detail = check_imports(settings)
    # In a preflight the block above records a failure without raising it, so raise it here.
    check_imports(settings)
    with program.importing():
        from .run import train

    train(settings, preflight)


def check_imports(settings: RlSettings) -> str:
    """Check, before any work, that this Python has the packages that the settings need."""
    extras = {"ray": settings.mode == "async", "wandb": settings.wandb, "tensorboard": settings.tensorboard}
    for extra, is_needed in extras.items():
        if is_needed and importlib.util.find_spec(extra) is None:
            raise InputError(
                f"{sys.executable}: No module named {extra}. In hpcjobs' checkout: pip install '.[{extra}]'"
            )
    packages = [*settings.choices.packages, *(["h5py"] if settings.dataset else [])]
    try:
        with program.importing(*packages):
            found = f"torch {importlib.import_module('torch').__version__}"
            if "mani_skill" in packages:
                found += f", ManiSkill {importlib.import_module('hpcjobs.robot.envs.maniskill').VERSION}"
    except (ImportError, OSError) as error:
        raise InputError(
            f"{sys.executable} cannot load {' and '.join(packages)}: {first_line(error)}"
        ) from error
    return found


if __name__ == "__main__":
    program.run(main)
