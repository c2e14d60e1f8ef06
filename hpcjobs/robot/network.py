"""The built-in policy's network: an MLP from a task's state to a chunk of actions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from .envs.tasks import Array

# A value that barely moves in the demonstrations must not look huge when it moves in a rollout.
_LEAST_SCALE = 0.03


@dataclass(frozen=True)
class Layout:
    """Tasks order their states differently, so each has its own columns of input: a flag, then the state."""

    state_sizes: dict[str, int]
    action_size: int
    h: int
    width: int = 256

    @property
    def input_size(self) -> int:
        return sum(size + 1 for size in self.state_sizes.values())

    def columns(self, task: str) -> slice:
        earlier = list(self.state_sizes.values())[: list(self.state_sizes).index(task)]
        first = sum(size + 1 for size in earlier)
        return slice(first, first + 1 + self.state_sizes[task])

    def encode(self, task: str, states: Array) -> Array:
        inputs = np.zeros((len(states), self.input_size), dtype=np.float32)
        inputs[:, self.columns(task)] = np.insert(states, 0, 1.0, axis=1)
        return inputs


class ChunkNetwork(nn.Module):
    centres: torch.Tensor
    scales: torch.Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self._task_flags = [layout.columns(task).start for task in layout.state_sizes]
        self.register_buffer("centres", torch.zeros(len(layout.state_sizes), layout.input_size))
        self.register_buffer("scales", torch.ones(layout.input_size))
        self.layers = nn.Sequential(
            *(nn.Linear(layout.input_size, layout.width), nn.GELU()),
            *(nn.Linear(layout.width, layout.width), nn.GELU()),
            *(nn.Linear(layout.width, layout.width), nn.GELU()),
            nn.Linear(layout.width, layout.h * layout.action_size),
        )

    def fit_scales(self, inputs: torch.Tensor) -> None:
        """Standardise each task's states by those in `inputs`."""
        for index, task in enumerate(self.layout.state_sizes):
            block = self.layout.columns(task)
            columns = slice(block.start + 1, block.stop)
            states = inputs[inputs[:, block.start] == 1, columns]
            self.centres[index, columns] = states.mean(dim=0)
            self.scales[columns] = states.std(dim=0, correction=0).clamp(min=_LEAST_SCALE)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        centres = self.centres[inputs[:, self._task_flags].argmax(dim=1)]
        outputs: torch.Tensor = self.layers((inputs - centres) / self.scales)
        return outputs.view(-1, self.layout.h, self.layout.action_size)
