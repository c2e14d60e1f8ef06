"""Evaluate a policy by online rollout, in ManiSkill, Gymnasium, Meta-World or a simulator of your own."""

from ..training import Preflight
from . import program
from .options import Parser, options_of
from .settings import EvalSettings


def parser() -> Parser:
    return Parser("python -m hpcjobs.robot.eval_rollout", __doc__, options_of(EvalSettings))


def main() -> None:
    settings = EvalSettings(**vars(parser().values()))
    with program.importing(*settings.choices.packages, *(["h5py"] if settings.dataset else [])):
        from .evaluation.run import evaluate
        from .evaluation.setup_checks import check_setup

    if preflight := Preflight():
        check_setup(settings, preflight)
    else:
        evaluate(settings)


if __name__ == "__main__":
    program.run(main)
