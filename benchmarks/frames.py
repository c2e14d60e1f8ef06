"""Frames on the CPU, against ManiSkill on repaired lavapipe: episodes, the first frame, and the pixels.

VK_ICD_FILENAMES must name lavapipe. The exit status is 1 if a fast frame is too far from lavapipe's.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import random_policy
from random_policy import RandomPolicy
from rollouts_setup import apart, one_core, scratch_folder, silence, stopwatch, timed_evaluation

from hpcjobs.robot import program, rendering
from hpcjobs.robot.envs import maniskill
from hpcjobs.robot.envs.software_rendering import MAX_SHARE, SoftwareRendering, differing_shares
from hpcjobs.robot.envs.tasks import resolve_names
from hpcjobs.robot.options import Option, Parser
from hpcjobs.robot.program import RobotError

PARTS = ("episodes", "first", "pixels")
MODE = "pd_ee_delta_pose"
# PickCube's robot has no camera of its own, and StackCube's has one on its wrist.
SETUPS = {"PickCube-v1": ["base_camera"], "StackCube-v1": ["base_camera", "hand_camera"]}
SIZES = (128, 224)
PEER_EPISODES = 3


def plain_make(name: str, **options: Any) -> Any:
    maniskill.open_software_renderer()
    return gym.make(name, **options)


def options_for(size: int) -> dict[str, Any]:
    sensors = {"width": size, "height": size}
    return {"obs_mode": "rgb", "render_backend": "cpu", "reward_mode": "sparse", "sensor_configs": sensors}


def loop(make: Callable[..., Any], name: str, size: int, policy: RandomPolicy, episodes: int) -> float:
    """CPU seconds for an episode of ManiSkill's loop with no rebuilds, once it has drawn a frame."""
    env = make(name, control_mode=MODE, reconfiguration_freq=0, **options_for(size))
    stop = stopwatch()
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        truncated, step = False, 0
        while not truncated:
            (action,) = policy.chunk(observation["agent"]["qpos"][0].numpy(), step)
            observation, _, _, truncated, _ = env.step(action)
            step += 1
    return stop()[1] / episodes


def episodes(asked: Any, scratch: Path) -> None:
    print("\nA frame at each step, on one core: CPU ms an episode, and the peer's over them")
    print(f"{'':40}{'peer':>7}{'eval-rollout':>16}{'rendering.make':>16}")
    for name, cameras in SETUPS.items():
        for size in SIZES:
            policy = RandomPolicy(MODE, 7, h=1, cameras=dict.fromkeys(cameras, (size, size)))
            os.environ[random_policy.VARIABLE] = policy.as_json()
            flags = random_policy.FLAG, "--workers=1", "--render-backend=cpu"
            # The peer runs before and after, since the machine's speed drifts.
            before = apart(one_core(), loop, plain_make, name, size, policy, PEER_EPISODES)
            ours = apart(one_core(), timed_evaluation, scratch, [name], asked.episodes, *flags)
            wrapped = apart(one_core(), loop, rendering.make, name, size, policy, 4 * PEER_EPISODES)
            peer = (before + apart(one_core(), loop, plain_make, name, size, policy, PEER_EPISODES)) / 2
            if ours.result["_meta"]["fast_frames"] != [name]:
                raise RobotError(
                    f"the frames of {name} did not take the fast path: {json.dumps(ours.result['_meta'])}"
                )
            cells = (
                f"{1000 * own:9.0f}{peer / own:6.1f}x" for own in (ours.cpu_seconds / asked.episodes, wrapped)
            )
            print(
                f"{f'{name}, {size}, {len(cameras)} camera(s)':40}{1000 * peer:7.0f}{''.join(cells)}",
                flush=True,
            )


def until_first_frame(make: Callable[..., Any], name: str) -> float:
    stop = stopwatch()
    make(name, **options_for(SIZES[0])).reset(seed=0)
    return stop()[0]


def first(asked: Any, scratch: Path) -> None:
    print("\nSeconds from the imports to the first frame, on one core")
    print(f"{'':16}{'peer':>7}{'ours':>7}{'with no shader cache':>22}")
    for name in SETUPS:
        times = [apart(one_core(), until_first_frame, make, name) for make in (plain_make, rendering.make)]
        os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
        cold = apart(one_core(), until_first_frame, rendering.make, name)
        del os.environ["MESA_SHADER_CACHE_DISABLE"]
        print(f"{name:16}{times[0]:7.1f}{times[1]:7.1f}{cold:22.1f}", flush=True)


def worst_shares(name: str, size: int) -> dict[str, float]:
    """The largest shares of differing pixels. Empty if the task cannot be built, or is not fast."""
    silence()
    options = options_for(size) | {"obs_mode": "sensor_data", "reward_mode": None, "control_mode": None}
    sides = SoftwareRendering(name), SoftwareRendering(name, fast=False)
    try:
        envs = [side.build(lambda: gym.make(name, **options)) for side in sides]
    except (Exception, SystemExit):  # ManiSkill has many ways to say that its assets are missing.
        return {}
    worst: dict[str, float] = {}
    envs[0].action_space.seed(0)
    for env in envs:
        env.reset(seed=0)
    for step in range(24):
        action = envs[0].action_space.sample()
        for env in envs:
            env.unwrapped._step_action(action)
        if step % 6 == 5:
            fast, plain = (env.unwrapped.get_obs()["sensor_data"] for env in envs)
            for camera in fast:
                pair = (
                    {key: np.asarray(picture[0]) for key, picture in own[camera].items()}
                    for own in (fast, plain)
                )
                worst |= {
                    kind: max(share, worst.get(kind, 0)) for kind, share in differing_shares(*pair).items()
                }
    return {"checked frame": 1} if sides[0].differed else worst if sides[0].was_fast else {}


def pixels(asked: Any, scratch: Path) -> None:
    print("\nThe largest share of differing pixels, in four frames of each camera at each size")
    worst: dict[str, float] = {}
    for name in resolve_names(asked.tasks or maniskill.task_names(), maniskill.task_names(), "in ManiSkill"):
        for size in SIZES:
            if not (shares := apart(one_core(), worst_shares, name, size)):
                break
            print(f"{name:36}{size:4}  " + ", ".join(f"{kind} {share:.2%}" for kind, share in shares.items()))
            worst |= {kind: max(share, worst.get(kind, 0)) for kind, share in shares.items()}
    print(f"{'all':42}" + ", ".join(f"{kind} {share:.2%}" for kind, share in worst.items()))
    if not worst or max(worst.values()) > MAX_SHARE:
        raise RobotError("no frame took the fast path, or one was too far from lavapipe's.")


def main() -> None:
    options = {
        "parts": Option(tuple[str, ...], PARTS, "what to measure", choices=PARTS),
        "episodes": Option(int, 100, "that eval-rollout plays", min=1),
        "tasks": Option(tuple[str, ...], None, "for the part pixels. Default: all that need no download"),
    }
    asked = Parser("python benchmarks/frames.py", __doc__, options).values()
    with scratch_folder() as scratch:
        for measure in (episodes, first, pixels):
            if measure.__name__ in asked.parts:
                measure(asked, scratch)


if __name__ == "__main__":
    program.run(main)
