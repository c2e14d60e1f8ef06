"""Checks rollouts on physx_cuda against physx_cpu, and times them against ManiSkill's own loop on the GPU.

The exit status is 1 if a check fails. `--sim-backend physx_cpu --batch 1` tries this script without a GPU.
"""

import os
from collections import Counter

import rollouts_setup
from rollouts_peer import play_batched
from rollouts_setup import Demo, agreeing, apart

from hpcjobs.robot import program
from hpcjobs.robot.envs.maniskill import check_sim_backend, sim_backend_name
from hpcjobs.robot.options import Option
from hpcjobs.robot.program import InputError, RobotError

# The back ends have different solvers for contacts and for the hand's moves, so close calls go either way.
LEAST_AGREEMENT = 0.8


def compare(demo: Demo, backend: str, count: int, batch: int) -> list[str]:
    """Prints the figures, and returns what is wrong."""
    cores, problems = os.sched_getaffinity(0), []
    on_gpu = (f"--sim-backend={backend}", f"--group-batch-size={batch}")
    sides = {"ours": on_gpu, "--plain": (*on_gpu, "--plain"), "physx_cpu": ()}
    seconds: Counter[str] = Counter()
    print(f"\n{backend}, {count} episodes a task, {batch} at a time: successes, and verdicts that equal ours")
    print(f"{'':16}" + "".join(f"{name:>14}" for name in (*sides, "ManiSkill")))
    for task in demo.tasks:
        runs = {name: apart(cores, demo.evaluate, [task], count, *flags) for name, flags in sides.items()}
        peer = apart(cores, play_batched, demo.groups(task, count), demo.checkpoint, backend, batch)
        seconds.update({"ManiSkill": peer.seconds, **{name: run.seconds for name, run in runs.items()}})
        cells = []
        for name, run in runs.items():
            same = agreeing(runs["ours"].records, run.records, ["success_once"])
            cells.append(f"{sum(record['success_once'] for record in run.records)} {same / count:5.0%}")
            if same < LEAST_AGREEMENT * count:
                problems.append(f"{task}: only {same} of {count} verdicts equal those of {name}.")
        cells.append(str(sum(outcome["success_once"] for outcome in peer.outcomes)))
        print(f"{task:16}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
    print()
    for name in (*sides, "ManiSkill"):
        rate = count * len(demo.tasks) / seconds[name]
        print(f"{name:10}{rate:8.1f} episodes a second; ours is {seconds[name] / seconds['ours']:.2f}x")
    return problems


def main() -> None:
    asked = rollouts_setup.parser(
        "rollouts_gpu",
        __doc__,
        sim_backend=Option(str, "physx_cuda:0", "as in eval_rollout"),
        episodes=Option(int, 512, "for each task", min=1),
        batch=Option(int, 128, "episodes in one scene", min=1),
    ).values()
    backend = sim_backend_name(asked.sim_backend)
    apart(os.sched_getaffinity(0), check_sim_backend, backend)
    if backend == "physx_cpu" and asked.batch > 1:
        raise InputError("physx_cpu holds one episode in a scene. Add --batch 1.")
    with rollouts_setup.demo(asked.dataset, asked.checkpoint, asked.tasks) as demo:
        if problems := compare(demo, backend, asked.episodes, asked.batch):
            raise RobotError(" ".join(problems))
    print("all checks passed")


if __name__ == "__main__":
    program.run(main)
