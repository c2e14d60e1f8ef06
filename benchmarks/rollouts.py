"""Rollouts on physx_cpu: ours against ManiSkill's own loop, two workers against one, memory, and a profile.

The exit status is 1 if any episode's outcome differs.
"""

import cProfile
import os
import pstats
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import rollouts_setup
from rollouts_peer import Loop, play_on_cpu
from rollouts_setup import OUTCOME, Demo, agreeing, apart

from hpcjobs.robot import program
from hpcjobs.robot.envs import maniskill
from hpcjobs.robot.envs.scene import Scene
from hpcjobs.robot.envs.tasks import flatten
from hpcjobs.robot.options import Option
from hpcjobs.robot.policies.network import ClonedPolicy, load_checkpoint
from hpcjobs.robot.policy import Observation
from hpcjobs.robot.program import RobotError

PARTS = ("speed", "workers", "memory", "profile")
# Only the first is the baseline. The others show how much of the gain a user could have had by hand.
LOOPS = {"ManiSkill": Loop(), "+ gc.freeze": Loop(freeze=True), "no rebuild": Loop(rebuild=False)}
# The loops that are not the baseline play every fourth start.
THINNING = 4
ROUNDS = 3


def speed(demo: Demo, count: int, cores: list[int]) -> None:
    """Task by task, so that a change in the machine's load meets both sides."""
    print(f"\nOne core, {count} episodes a task: episodes a second, and ours over theirs")
    print(f"{'':16}{'ours':>7}" + "".join(f"{name:>16}" for name in LOOPS))
    wall, cpu = Counter[str](), Counter[str]()
    same, played = Counter[str](), Counter[str]()
    for task in demo.tasks:
        ours = apart(cores[:1], demo.evaluate, [task], count, "--workers=1")
        costs, groups = {"ours": ours.seconds / count}, demo.groups(task, count)
        cpu["ours"] += ours.cpu_seconds / count
        for name, loop in LOOPS.items():
            every = 1 if name == "ManiSkill" else THINNING
            theirs = apart(cores[:1], play_on_cpu, groups[::every], demo.checkpoint, loop)
            costs[name] = theirs.seconds / len(theirs.outcomes)
            cpu[name] += theirs.cpu_seconds / len(theirs.outcomes)
            same[name] += agreeing(ours.records[::every], theirs.outcomes, OUTCOME)
            played[name] += len(theirs.outcomes)
        wall.update(costs)
        _print_rates(task, costs)
    for title, totals in (("all", wall), ("in CPU time", cpu)):
        _print_rates(title, {name: total / len(demo.tasks) for name, total in totals.items()})
    print(f"{'same as ours':23}" + "".join(f"{f'{same[name]}/{played[name]}':>16}" for name in LOOPS))
    if same["ManiSkill"] != played["ManiSkill"]:
        raise RobotError("some episodes did not end as they do in ManiSkill's loop.")


def _print_rates(name: str, costs: dict[str, float]) -> None:
    cells = (f"{1 / costs[loop]:9.1f}{costs[loop] / costs['ours']:6.1f}x" for loop in LOOPS)
    print(f"{name:16}{1 / costs['ours']:7.1f}{''.join(cells)}", flush=True)


def workers(demo: Demo, count: int, cores: list[int]) -> None:
    if len(cores) < 2:
        print("\nTwo workers: not measured, for want of a second core")
        return
    episodes = count * len(demo.tasks)
    print(f"\n{episodes} episodes, by turns: episodes a second (seconds of wall time, of CPU time)")
    rounds = []
    for _ in range(ROUNDS):
        one, two = (apart(cores[:n], demo.evaluate, demo.tasks, count, f"--workers={n}") for n in (1, 2))
        if one.result != two.result:
            raise RobotError("the result of two workers is not that of one.")
        rounds.append((one.seconds, two.seconds))
        for name, run in (("one worker, one core", one), ("two workers, two cores", two)):
            print(f"{name:24}{episodes / run.seconds:6.1f}  ({run.seconds:.1f}, {run.cpu_seconds:.1f})")
    alone, paired = (sum(side) / ROUNDS for side in zip(*rounds, strict=True))
    each = ", ".join(f"{first / second:.2f}" for first, second in rounds)
    print(f"two workers over one    {alone / paired:6.2f}x ({each})", flush=True)
    early = apart(cores[:2], demo.evaluate, demo.tasks, count, "--workers=2", "--stop-at-success")
    peers = [
        apart(cores[:2], play_on_cpu, demo.groups(task, count)[::THINNING], demo.checkpoint, Loop(envs=2))
        for task in demo.tasks
    ]
    rate = episodes / paired
    peer_rate = sum(len(peer.outcomes) for peer in peers) / sum(peer.seconds for peer in peers)
    print(f"ManiSkill, two cores    {peer_rate:6.1f}  ours is {rate / peer_rate:.1f}x")
    print(f"two, --stop-at-success  {episodes / early.seconds:6.1f}  {paired / early.seconds:.2f}x two")


def memory(demo: Demo, count: int, cores: list[int]) -> None:
    """Of one task, because a change of task would free whatever its scenes had piled up."""
    task, progress = demo.tasks[-1], demo.scratch / "progress"
    print(f"\nAnonymous memory of all processes over {count} episodes of {task}")
    progress.touch()
    peaks: dict[int, int] = {}
    with ProcessPoolExecutor(
        1, get_context("fork"), os.environ.update, ({"HPCJOBS_PROGRESS": str(progress)},)
    ) as pool:
        pid = pool.submit(os.getpid).result()
        running = pool.submit(demo.evaluate, [task], count, f"--workers={min(2, len(cores))}")
        while not running.done():
            if 0 < (done := int(progress.read_text().partition("/")[0] or 0)) < count:
                fifth = 5 * done // count
                peaks[fifth] = max(peaks.get(fifth, 0), _kilobytes(pid))
            time.sleep(0.2)
        running.result()
    for fifth, peak in peaks.items():
        print(
            f"episodes {fifth * count // 5:5} to {(fifth + 1) * count // 5:5}: at most {peak / 1024:.0f} MB"
        )
    if len(peaks) > 1:
        print(f"last over first: {peaks[max(peaks)] / peaks[min(peaks)]:.3f}x")


def _kilobytes(pid: int) -> int:
    """Without the libraries, whose share depends on who else on the machine has them loaded."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon:"))
    return own + sum(_kilobytes(int(child)) for child in children)


def profile(demo: Demo, count: int, cores: list[int]) -> None:
    spent = apart(cores[:1], _profile, demo, count)
    total = spent.pop("all")
    print(f"\nAn unchecked fast episode, under cProfile: {1000 * total:.1f} ms")
    for name, seconds in (*spent.items(), ("all else", total - sum(spent.values()))):
        print(f"{name:20}{seconds / total:5.0%}")
    if sys.version_info < (3, 11):
        print("Before Python 3.11, cProfile misses SAPIEN's methods, so PhysX counts under all else.")


def _profile(demo: Demo, count: int) -> dict[str, float]:
    policy = ClonedPolicy(load_checkpoint(demo.checkpoint), demo.checkpoint, "cpu")
    profiler = cProfile.Profile()
    for name in demo.tasks:
        groups = demo.groups(name, count)
        scene, limit = Scene(groups[0].task), maniskill.episode_steps(groups[0].task)
        with profiler:
            for group in groups:
                (env_state,), step = scene.reset([group.start], check=False), 0
                while step < limit:
                    chunks = policy.act([Observation(name, "", step, 0, flatten(env_state.observation), {})])
                    (chunk_result,) = scene.advance(chunks[:, : limit - step])
                    env_state, step = chunk_result.end, step + len(chunk_result.success)
    stats = pstats.Stats(profiler)
    places = {
        "PhysX": "sapien.pysapien.step>",
        "inverse kinematics": "compute_inverse_kinematics>",
        "reset": "envs/scene.py:reset",
        "policy": "policies/network.py:act",
    }
    spent = {
        part: sum(
            times[3] for (file, _, call), times in stats.stats.items() if f"{file}:{call}".endswith(end)
        )
        for part, end in places.items()
    }
    return {
        part: seconds / count / len(demo.tasks) for part, seconds in {**spent, "all": stats.total_tt}.items()
    }


def main() -> None:
    asked = rollouts_setup.parser(
        "rollouts",
        __doc__,
        parts=Option(tuple[str, ...], PARTS, "what to measure", choices=PARTS),
        episodes=Option(int, 140, "for each task", min=1),
        memory_episodes=Option(int, 5000, "for the part memory", min=1),
    ).values()
    with rollouts_setup.demo(asked.dataset, asked.checkpoint, asked.tasks) as demo:
        cores = sorted(os.sched_getaffinity(0))
        for part, measure in zip(PARTS, (speed, workers, memory, profile), strict=True):
            if part in asked.parts:
                measure(demo, asked.memory_episodes if part == "memory" else asked.episodes, cores)


if __name__ == "__main__":
    program.run(main)
