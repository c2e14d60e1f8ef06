"""Record demonstrations from scripted experts, in ManiSkill's trajectory format."""

from pathlib import Path

from hpcjobs.robot import program
from hpcjobs.robot.program import names, whole
from hpcjobs.robot.settings import DemoSettings

_TASKS = "PickCube-v1,PlaceSphere-v1,PullCube-v1,PushCube-v1,StackCube-v1"


def parser() -> program.Parser:
    flags = program.Parser("demos", __doc__)
    flags.required("--out", Path, "DIR", "the folder for TASK.h5, TASK.json and demos.json")
    flags.optional("--tasks", names, _TASKS, "tasks, separated by commas")
    flags.optional("--episodes", whole(1, 50_000), "80", "successful demonstrations for each task")
    flags.optional("--seed", whole(0, 20_000), "0", "picks the starts; different seeds share none")
    flags.optional("--workers", whole(0), "0", "processes; 0 is one for each usable core")
    return flags


def main() -> None:
    settings = DemoSettings(**vars(parser().values()))
    with program.importing("torch", "mani_skill", "h5py"):
        from .data.recording import record_demos

    record_demos(settings)


if __name__ == "__main__":
    program.run(main)
