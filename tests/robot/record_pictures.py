"""Records datasets with ManiSkill's RecordEpisode, and frames of each shader pack: unlit, then lit."""

import gc
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import sapien
from mani_skill.trajectory import replay_trajectory
from mani_skill.utils.wrappers import FlattenRGBDObservationWrapper, RecordEpisode

from hpcjobs import lighting


def record(folder, flat=False, **options):
    env = gymnasium.make(
        "StackCube-v1", obs_mode="rgb", control_mode="pd_ee_delta_pos", render_backend="cpu", **options
    )
    env = FlattenRGBDObservationWrapper(env, depth=False) if flat else env
    env = RecordEpisode(env, folder, trajectory_name="trajectory", save_video=False)
    for seed in range(3):
        env.reset(seed=seed)
        env.step(np.array([0, 1, 0, 1], dtype=np.float32))
    env.close()


def replay(source, folder):
    path = shutil.copytree(source, folder) / "trajectory.h5"
    options = {"use_first_env_state": True, "save_traj": True, "allow_failure": True}
    replay_trajectory.main(replay_trajectory.Args(str(path), **options))
    path.unlink()


def frames():
    for pack in ("minimal", "default"):
        env = gymnasium.make(
            "PickCube-v1", obs_mode="rgb", render_backend="cpu", sensor_configs={"shader_pack": pack}
        )
        yield pack, env.reset(seed=0)[0]["sensor_data"]["base_camera"]["rgb"][0].numpy().copy()
        env.close()
    env = gymnasium.make("PegInsertionSide-v1", render_mode="rgb_array", render_backend="cpu")
    env.reset(seed=0)
    yield "peg", env.render()[0].numpy().copy()
    env.close()


if __name__ == "__main__":
    gc.freeze()
    out, device = Path(sys.argv[1]), sapien.Device("cpu")
    keeps_vulkan_open = sapien.render.RenderSystem(device)
    for look in ("unlit", "lit"):
        if look == "lit":
            lighting.repair(sapien)
            record(out / "flat", flat=True)
        record(out / look)
        np.savez(out / f"{look}.npz", test_frame=lighting.draw_test_frame(sapien, device), **dict(frames()))
    replay(out / "lit", out / "replayed")
