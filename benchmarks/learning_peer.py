"""Stable-Baselines3's SAC on ManiSkill's own environment: `python learning_peer.py TASK SEED FOLDER`.

It has its library's defaults, but for the discount and the first temperature, which are ours: with a
temperature of 1 it had no success after 10,000 steps. `Policy` plays what it saves.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC

from hpcjobs.robot.envs.headless import headless
from hpcjobs.robot.policy import Observation

CONTROL_MODE = "pd_ee_delta_pos"
SAVE_EVERY = 1000


class Policy:
    obs_mode, control_mode = "state", CONTROL_MODE

    def __init__(self, checkpoint: str, device: str) -> None:
        self._model = SAC.load(checkpoint, device=device)

    def act(self, observations: Sequence[Observation]) -> Any:
        actions, _ = self._model.predict(np.stack([seen.state for seen in observations]), deterministic=True)
        return actions[:, None]


@headless()
def train(task: str, seed: int, folder: Path) -> None:
    """It goes on until it is killed. Episodes run to their limit, as in ManiSkill's own baselines."""
    from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper

    torch.set_num_threads(1)
    env = gymnasium.make(task, obs_mode="state", control_mode=CONTROL_MODE, render_backend="none")
    wrapped = CPUGymWrapper(env, ignore_terminations=True)
    model = SAC("MlpPolicy", wrapped, gamma=0.9, ent_coef="auto_0.02", seed=seed, device="cpu")
    while True:
        model.learn(SAVE_EVERY, reset_num_timesteps=False)
        model.save(folder / "draft.zip")
        (folder / "draft.zip").rename(folder / f"step_{model.num_timesteps}.zip")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
