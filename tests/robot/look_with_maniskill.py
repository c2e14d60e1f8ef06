"""Saves what ManiSkill's own loop observes on a task after one chunk of the Spy policy's actions."""

import sys

import gymnasium
import numpy as np
import robot.own_tasks  # noqa: F401
import sapien
from mani_skill.utils.wrappers import FlattenRGBDObservationWrapper

from hpcjobs import lighting

if __name__ == "__main__":
    lighting.repair(sapien)
    task, obs_mode, seed, width, height, out = sys.argv[1:]
    env = gymnasium.make(
        task,
        obs_mode=obs_mode,
        control_mode="pd_ee_delta_pos",
        render_backend="cpu",
        sensor_configs={"width": int(width), "height": int(height)},
    )
    env = FlattenRGBDObservationWrapper(env, depth=False)
    env.reset(seed=int(seed), options={"reconfigure": True})
    for _ in range(16):
        observation, *_ = env.step(np.array([0.3, 0.3, 0.0, 1.0], dtype=np.float32))
    np.savez(out, rgb=observation["rgb"][0], state=observation["state"][0])
