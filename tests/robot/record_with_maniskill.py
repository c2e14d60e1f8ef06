"""Records the same episodes of PickCube in several ways, with ManiSkill's own RecordEpisode."""

import gc
import sys
from pathlib import Path

import gymnasium
import h5py
from mani_skill.utils.wrappers import RecordEpisode

from hpcjobs.robot.envs.headless import headless


def record(folder, episodes, obs_mode="state", control_mode="pd_ee_delta_pos", states=True, seeded=True):
    env = gymnasium.make("PickCube-v1", obs_mode=obs_mode, control_mode=control_mode, render_backend="none")
    env = RecordEpisode(env, folder, trajectory_name="trajectory", save_video=False, record_env_state=states)
    for seed, actions in enumerate(episodes):
        env.reset(seed=seed if seeded else None, options={"reconfigure": True})
        for action in actions:
            env.step(action)
    env.close()


if __name__ == "__main__":
    gc.freeze()
    source, out = map(Path, sys.argv[1:])
    with h5py.File(source) as file:
        grasps = [file[f"traj_{number}/actions"][:16] for number in range(2)]
    with headless():
        for mode in ("state", "state_dict", "none"):
            record(out / mode, grasps, obs_mode=mode)
        record(out / "actions_only", grasps, obs_mode="none", states=False)
        record(out / "unseeded", grasps, seeded=False)
        record(out / "unreplayable", grasps, obs_mode="none", states=False, seeded=False)
        record(
            out / "joints", [g[:, [0, 1, 2] * 2 + [0, 3]] for g in grasps], control_mode="pd_joint_delta_pos"
        )
