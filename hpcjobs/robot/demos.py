"""Record demonstrations from scripted experts, in ManiSkill's trajectory format."""

from . import program
from .options import Parser, options_of
from .settings import DemoSettings


def parser() -> Parser:
    return Parser("python -m hpcjobs.robot.demos", __doc__, options_of(DemoSettings))


def main() -> None:
    settings = DemoSettings(**vars(parser().values()))
    with program.importing("torch", "mani_skill", "h5py"):
        from .data.recording import record_demos

    record_demos(settings)


if __name__ == "__main__":
    program.run(main)
