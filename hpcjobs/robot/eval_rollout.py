"""Evaluate a chunked policy by online rollout in ManiSkill, from held-out starts and from the dataset's."""

from pathlib import Path

from hpcjobs.robot import program
from hpcjobs.robot.program import names, whole
from hpcjobs.robot.settings import EvalSettings


def parser() -> program.Parser:
    flags = program.Parser("eval_rollout", __doc__)
    flags.required("--checkpoint", Path, "FILE", "written by train, or whatever --policy loads")
    flags.required("--dataset", Path, "PATH", "a ManiSkill .h5 with its .json, or a folder of them")
    flags.required("--out", Path, "FILE", "the result, as JSON")
    flags.optional("--tasks", names, None, "tasks, separated by commas (default: all in the dataset)")
    flags.optional("--policy", str, None, "module:factory, importable from the working folder")
    flags.optional("--seed", whole(0), "0", "for a policy that samples; the starts do not depend on it")
    flags.optional("--max-groups", whole(1), "100", "starts, spread evenly over the tasks")
    flags.optional("--group-batch-size", whole(1), "16", "groups stepped together")
    flags.optional("--k", whole(1), "1", "rollouts from each start")
    flags.optional("--max-episode-steps", whole(0), "0", "steps in an episode; 0 is the dataset's limit")
    flags.switch("--stop-at-success", "end each episode at its first success; changes success_at_end")
    flags.optional("--video", whole(0), "0", "film so many successes and failures a task; 1 if bare", bare=1)
    flags.optional("--device", str, "auto", "for the policy: auto, cpu, cuda or cuda:N")
    flags.optional("--sim-backend", str, "auto", "physx_cpu (which auto means), physx_cuda or physx_cuda:N")
    flags.optional("--render-backend", str, "auto", "auto, cpu, cuda, cuda:N or none")
    flags.optional("--workers", whole(0), "0", "simulation processes; 0 is one for each usable core")
    flags.switch("--plain", "step through ManiSkill's own code: slower, with the same result")
    flags.switch_off("--check-frames", "stop if the frames clearly differ from the dataset's; on by default")
    return flags


def main() -> None:
    settings = EvalSettings(**vars(parser().values()))
    with program.importing("torch", "mani_skill", "h5py"):
        from .evaluation.run import evaluate

    evaluate(settings)


if __name__ == "__main__":
    program.run(main)
