"""The built-in policy: an MLP from a task's state to a chunk of actions, and its checkpoint file."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...records.atomic import atomic_write
from ..envs.tasks import Array
from ..policy import Observation
from ..program import InputError

# A value that barely moves in the demonstrations must not look huge when it moves in a rollout.
_LEAST_SCALE = 0.03

FORMAT = "hpcjobs.robot.checkpoint"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class NetworkLayout:
    """The network's sizes. Tasks' states differ, so each task has its own inputs: a flag, then its state."""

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

    def __init__(self, layout: NetworkLayout) -> None:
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


@dataclass(frozen=True)
class SeenStarts:
    """The starts of one task that a checkpoint was trained or validated on."""

    seeds: list[int]
    training: list[str]
    validation: list[str]


@dataclass(frozen=True)
class Checkpoint:
    """The content of best.pt and final.pt. It is stored as tensors and plain values, for `weights_only`."""

    layout: NetworkLayout
    weights: dict[str, torch.Tensor]
    control_mode: str
    starts: dict[str, SeenStarts]
    seed: int
    step: int

    def network(self) -> ChunkNetwork:
        network = ChunkNetwork(self.layout)
        network.load_state_dict(self.weights)
        return network


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    # Given a path, torch would store the draft's name in the file, and report a full disk as a RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    atomic_write(path, buffer.getvalue(), single_writer=True)


def read_tensors(path: Path) -> dict[str, Any] | None:
    """Return None if the file is missing or damaged, or is not a dictionary of tensors and plain values."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # Which kind torch raises depends on where the damage is.
        return None
    return content if isinstance(content, dict) else None


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    write_tensors(path, {"format": FORMAT, "version": FORMAT_VERSION, **asdict(checkpoint)})


def load_checkpoint(path: Path) -> Checkpoint:
    content = read_tensors(path)
    if content is None or content.pop("format", None) != FORMAT:
        raise InputError(
            f"{path}: truncated, or not a checkpoint of hpcjobs.robot.train. Copy or train it again, or load "
            "your own with --policy module:factory."
        )
    if (version := content.pop("version")) != FORMAT_VERSION:
        raise InputError(f"{path}: format version {version}, but this is {FORMAT_VERSION}. Upgrade hpcjobs.")
    starts = {task: SeenStarts(**seen) for task, seen in content.pop("starts").items()}
    return Checkpoint(layout=NetworkLayout(**content.pop("layout")), starts=starts, **content)


class ClonedPolicy:
    """Runs a checkpoint through the `Policy` protocol."""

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
