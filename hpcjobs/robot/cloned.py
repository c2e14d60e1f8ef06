"""The policy that `train` makes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from hpcjobs.robot.checkpoint import Checkpoint
from hpcjobs.robot.policy import Observation

from .program import InputError


class ClonedPolicy:
    obs_mode = "state"

    def __init__(self, checkpoint: Checkpoint, path: Path, device: str) -> None:
        torch.set_num_threads(1)
        self.control_mode = checkpoint.control_mode
        self._path, self._device, self._layout = path, device, checkpoint.layout
        self._network = checkpoint.network().to(device).eval()

    def reset(self, observations: Sequence[Observation]) -> None:
        task, size = observations[0].task, len(observations[0].state)
        sizes = self._layout.state_sizes
        if task not in sizes:
            raise InputError(
                f"{self._path} was not trained on {task}. Use --tasks {','.join(sizes)}, or fewer."
            )
        if size != sizes[task]:
            raise InputError(
                f"{self._path} takes {sizes[task]} numbers of state for {task}, but ManiSkill gives {size}. "
                "Train it on a dataset recorded with this robot and this version of ManiSkill."
            )

    @torch.inference_mode()
    def act(self, observations: Sequence[Observation]) -> torch.Tensor:
        inputs = self._layout.encode(observations[0].task, np.stack([seen.state for seen in observations]))
        # One row at a time: a matmul rounds differently for each batch size, and contacts amplify that.
        return torch.cat([self._network(torch.tensor(row[None], device=self._device)) for row in inputs])
