"""Clone a policy that predicts chunks of actions from state, on one task or several."""

from pathlib import Path

from hpcjobs.robot import program
from hpcjobs.robot.program import names, positive, whole
from hpcjobs.robot.settings import TrainSettings


def parser() -> program.Parser:
    flags = program.Parser("train", __doc__)
    flags.required("--dataset", Path, "PATH", "a ManiSkill .h5 with its .json, or a folder of them")
    flags.required("--out", Path, "DIR", "the folder for best.pt, final.pt, metrics.jsonl and train.json")
    flags.optional("--tasks", names, None, "tasks, separated by commas (default: all in the dataset)")
    flags.optional("--seed", whole(0, 2**63 - 1), "0", "for the first weights and the order of the batches")
    flags.optional("--h", whole(1), "16", "actions in a chunk")
    flags.optional("--steps", whole(0), "3000", "updates; 0 gives an untrained policy")
    flags.optional("--batch-size", whole(1), "128", "chunks in an update")
    flags.optional("--lr", positive, "0.002", "the peak learning rate")
    flags.optional("--device", str, "auto", "auto, cpu, cuda or cuda:N")
    return flags


def main() -> None:
    settings = TrainSettings(**vars(parser().values()))
    with program.importing("torch", "h5py"):
        from .bc.training import train

    train(settings)


if __name__ == "__main__":
    program.run(main)
