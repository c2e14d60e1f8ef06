"""Evaluate a chunked policy by online rollout in ManiSkill, from held-out starts and from the dataset's."""

from . import program
from .options import Parser, options_of
from .settings import EvalSettings


def parser() -> Parser:
    return Parser("python -m hpcjobs.robot.eval_rollout", __doc__, options_of(EvalSettings))


def main() -> None:
    settings = EvalSettings(**vars(parser().values()))
    with program.importing("torch", "mani_skill", "h5py"):
        from .evaluation.run import evaluate

    evaluate(settings)


if __name__ == "__main__":
    program.run(main)
