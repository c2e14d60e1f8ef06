"""Clone a policy that predicts chunks of actions from state, on one task or several."""

from . import program
from .options import Parser, options_of
from .settings import TrainSettings


def parser() -> Parser:
    return Parser("python -m hpcjobs.robot.train", __doc__, options_of(TrainSettings))


def main() -> None:
    settings = TrainSettings(**vars(parser().values()))
    with program.importing("torch", "h5py"):
        from .bc.training import train

    train(settings)


if __name__ == "__main__":
    program.run(main)
