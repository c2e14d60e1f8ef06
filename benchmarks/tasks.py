"""State rollouts of every task that needs no download, and of a user's own, against ManiSkill's loop.

The exit status is 1 if an episode does not end as it does in a rebuilt scene, bit for bit.
"""

import cProfile
import gc
import os
import pstats
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import random_policy
from random_policy import RandomPolicy
from rollouts_peer import Loop, play_on_cpu
from rollouts_setup import OUTCOME, agreeing, apart, one_core, scratch_folder, silence, timed_evaluation

from hpcjobs.robot import program
from hpcjobs.robot.envs import maniskill, rules
from hpcjobs.robot.envs.scene import Scene
from hpcjobs.robot.envs.tasks import Start, Task, flatten, resolve_names
from hpcjobs.robot.evaluation.groups import HELD_OUT, plan_seeded_groups
from hpcjobs.robot.options import Option, Parser
from hpcjobs.robot.program import RobotError

MODES = ("pd_ee_delta_pose", "pd_joint_delta_pos")
MAX_STEPS = 100
# The peer plays every tenth start without rebuilds, and every twentieth with them.
THINNING = 10
# It draws noise from a generator that ManiSkill's loop leaves unseeded, so `--plain` is its reference.
UNSEEDED = ("SO100GraspCube-v1",)
OWN_TASK = "LiftCubeHigh-v1"


def register_own_task() -> None:
    from mani_skill.utils.registration import register_env

    @register_env(OWN_TASK, max_episode_steps=50)
    class LiftCubeHigh(maniskill.task_class(Task("PickCube-v1", ""))):
        def evaluate(self) -> dict[str, Any]:
            is_grasped, is_high = self.agent.is_grasping(self.cube), self.cube.pose.p[:, 2] > 0.2
            return {"success": is_grasped & is_high & self.agent.is_static(0.2), "is_grasped": is_grasped}


def action_size(task: Task) -> int | None:
    """None if the task cannot be played: it needs a download, or has no such mode or no test of success."""
    silence()
    try:
        return Scene(task, fast=False).action_size
    except Exception:  # ManiSkill has many ways to say that its assets are missing.
        return None


def native_share(task: Task, policy: RandomPolicy) -> float:
    """The share of a fast episode that goes to PhysX and inverse kinematics, which must run as they are."""
    gc.freeze()  # As in a worker, where it makes a rebuild much cheaper.
    scene, profiler = Scene(task), cProfile.Profile()
    with profiler:
        for seed in range(2):
            (env_state,), limit = scene.reset([Start(seed)], check=False), maniskill.episode_steps(task)
            for step in range(0, limit, policy.h):
                chunk = policy.chunk(flatten(env_state.observation), step)[: limit - step]
                env_state = scene.advance(chunk[np.newaxis])[0].end
    stats: Any = pstats.Stats(profiler)
    native = ("pysapien.step>", "compute_inverse_kinematics>")
    return float(
        sum(times[2] for key, times in stats.stats.items() if key[2].endswith(native)) / stats.total_tt
    )


def measure(task: Task, policy: RandomPolicy, episodes: int, scratch: Path) -> float:
    """Print the task's row, and return our speed over that of ManiSkill with no rebuilds, in CPU time."""
    os.environ[random_policy.VARIABLE] = policy.as_json()
    flags = random_policy.FLAG, "--workers=1", f"--max-episode-steps={task.max_episode_steps}"
    ours = apart(one_core(), timed_evaluation, scratch, [task.name], episodes, *flags)
    groups = plan_seeded_groups([task], HELD_OUT, episodes, {})
    peer = apart(one_core(), play_on_cpu, groups[::THINNING], policy, Loop(rebuild=False))
    rebuilt = apart(one_core(), play_on_cpu, groups[:: -2 * THINNING], policy, Loop(freeze=True))
    same = agreeing(ours.records[:: -2 * THINNING], rebuilt.outcomes, OUTCOME)
    if task.name in UNSEEDED:
        plain = apart(one_core(), timed_evaluation, scratch, [task.name], episodes, *flags, "--plain")
        same = agreeing(ours.records[:: -2 * THINNING], plain.records[:: -2 * THINNING], OUTCOME)
    costs = ours.cpu_seconds / episodes, peer.cpu_seconds / len(peer.outcomes)
    print(
        f"{task.name:36}{1000 * costs[0]:7.0f}{1000 * costs[1]:7.0f}{costs[1] / costs[0]:7.2f}x"
        f"{apart(one_core(), native_share, task, policy):8.0%}{f'{same}/{len(rebuilt.outcomes)}':>7}",
        flush=True,
    )
    if same < len(rebuilt.outcomes) or ours.result["_meta"]["fast_path"] != [task.name]:
        raise RobotError(f"the fast path did not play {task.name} as ManiSkill does.")
    return costs[1] / costs[0]


def main() -> None:
    register_own_task()
    options = {
        "tasks": Option(tuple[str, ...], None, "default: all that can be played"),
        "modes": Option(tuple[str, ...], MODES, "control modes; a task is left out of one that it lacks"),
        "episodes": Option(int, 100, "for each task", min=1),
        "h": Option(int, 16, "actions in a chunk", min=1),
    }
    asked = Parser("python benchmarks/tasks.py", __doc__, options).values()
    names = resolve_names(asked.tasks or maniskill.task_names(), maniskill.task_names(), "in ManiSkill")
    with scratch_folder() as scratch:
        for mode in asked.modes:
            print(f"\n{mode}: CPU ms an episode")
            print(f"{'':36}{'ours':>7}{'peer':>7}{'ratio':>8}{'native':>8}{'same':>7}")
            others = []
            for name in names:
                if size := apart(one_core(), action_size, Task(name, mode)):
                    task = Task(name, mode, min(MAX_STEPS, maniskill.episode_steps(Task(name, mode))))
                    ratio = measure(task, RandomPolicy(mode, size, asked.h), asked.episodes, scratch)
                    others += [] if name in rules.RULES else [ratio]
            if others:
                print(f"the median of the {len(others)} without rules: {statistics.median(others):.2f}x")


if __name__ == "__main__":
    program.run(main)
