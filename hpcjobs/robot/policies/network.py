"""The built-in policies, from a state or from pictures to a chunk of actions, and their checkpoint file."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...records.atomic import atomic_write
from ..envs.actions import ActionRange
from ..envs.tasks import Array, SeenStarts
from ..policy import Observation
from ..program import InputError

# A value that barely moves in the demonstrations must not look huge when it moves in a rollout.
_LEAST_SCALE = 0.03

FORMAT = "hpcjobs.robot.checkpoint"
# A file has the lowest version that can hold it, so that earlier releases load it. These are the versions
# that added to the layout. Each field is left out if it has its default.
_ADDED_IN = {"cameras": 2, "depth": 3, "squash": 3, "action_range": 3}
FORMAT_VERSION = max(_ADDED_IN.values())
_KEYPOINTS = 32


@dataclass(frozen=True)
class NetworkLayout:
    """The network's sizes. Tasks' states differ, so each task has its own inputs: a flag, then its state."""

    state_sizes: dict[str, int]
    action_size: int
    """The outputs for one action."""
    h: int
    width: int = 256
    depth: int = 3
    squash: bool = False
    """Whether the outputs go through tanh."""
    action_range: ActionRange | None = None
    """Turns outputs into actions. Without it they are the actions."""

    @property
    def input_size(self) -> int:
        return sum(size + 1 for size in self.state_sizes.values())

    def columns(self, task: str) -> slice:
        earlier = list(self.state_sizes.values())[: list(self.state_sizes).index(task)]
        first = sum(size + 1 for size in earlier)
        return slice(first, first + 1 + self.state_sizes[task])

    def encode(self, task: str, states: Array) -> Array:
        inputs = np.zeros((len(states), self.input_size), dtype=np.float32)
        own = inputs[:, self.columns(task)]
        own[:, 0], own[:, 1:] = 1, states
        return inputs

    def decode(self, outputs: Array) -> Array:
        outputs = np.tanh(outputs) if self.squash else outputs
        return self.action_range.actions(outputs) if self.action_range else outputs

    def network(self) -> "ChunkNetwork":
        return ChunkNetwork(self)


@dataclass(frozen=True)
class VisionLayout(NetworkLayout):
    """The states are what ManiSkill gives along with images. `cameras` have a width and a height."""

    cameras: dict[str, tuple[int, int]] = field(default_factory=dict)

    def network(self) -> "VisionNetwork":
        return VisionNetwork(self)


class ChunkNetwork(nn.Module):
    centres: torch.Tensor
    scales: torch.Tensor

    def __init__(self, layout: NetworkLayout, features: int = 0) -> None:
        super().__init__()
        self.layout = layout
        self._task_flags = [layout.columns(task).start for task in layout.state_sizes]
        self.register_buffer("centres", torch.zeros(len(layout.state_sizes), layout.input_size))
        self.register_buffer("scales", torch.ones(layout.input_size))
        sizes = [layout.input_size + features, *[layout.width] * layout.depth]
        self.layers = nn.Sequential(
            *(layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.GELU())),
            nn.Linear(layout.width, layout.h * layout.action_size),
        )

    def fit_scales(self, inputs: torch.Tensor, least: float = _LEAST_SCALE) -> None:
        """Standardise each task's states by those in `inputs`."""
        for index, task in enumerate(self.layout.state_sizes):
            block = self.layout.columns(task)
            columns = slice(block.start + 1, block.stop)
            states = inputs[inputs[:, block.start] == 1, columns]
            self.centres[index, columns] = states.mean(dim=0)
            self.scales[columns] = states.std(dim=0, correction=0).clamp(min=least)

    def standardise(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.centres[inputs[:, self._task_flags].argmax(dim=1)]) / self.scales

    def forward(self, inputs: torch.Tensor, *features: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.layers(torch.cat([self.standardise(inputs), *features], dim=1))
        return outputs.view(-1, self.layout.h, self.layout.action_size)


class VisionNetwork(ChunkNetwork):
    """Adds where in each camera's picture some learnt keypoints are (a spatial softmax, Levine et al. 2016).

    Positions are what a reach depends on, and so few numbers leave little room to memorise the pictures.
    """

    def __init__(self, layout: VisionLayout) -> None:
        super().__init__(layout, features=2 * _KEYPOINTS * len(layout.cameras))
        self.encoders = nn.ModuleList(
            nn.Sequential(
                *(nn.Conv2d(3, 16, 4, stride=2, padding=1), nn.ReLU()),
                *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
                nn.Conv2d(32, _KEYPOINTS, 1),
            )
            for _ in layout.cameras
        )

    def forward(self, inputs: torch.Tensor, *pictures: torch.Tensor) -> torch.Tensor:
        """It takes one tensor of pictures: uint8 of shape (batch, height, width, 3 for each camera)."""
        by_camera = (pictures[0].permute(0, 3, 1, 2) / 64.0 - 2).split(3, dim=1)
        maps = (encoder(own) for encoder, own in zip(self.encoders, by_camera, strict=True))
        return super().forward(inputs, *map(_keypoints, maps))


def _keypoints(maps: torch.Tensor) -> torch.Tensor:
    weights = (4 * maps).flatten(2).softmax(dim=2).view(maps.shape)
    rows, columns = (torch.linspace(-4, 4, size, device=maps.device) for size in maps.shape[2:])
    return torch.cat([weights.sum(dim=3) @ rows, weights.sum(dim=2) @ columns], dim=1)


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
        network = self.layout.network()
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
    content = asdict(checkpoint)
    for part in fields(checkpoint.layout):
        if part.name in _ADDED_IN and content["layout"][part.name] == part.default:
            del content["layout"][part.name]
    version = max(_ADDED_IN.get(name, 1) for name in content["layout"])
    write_tensors(path, {"format": FORMAT, "version": version, **content})


def load_checkpoint(path: Path) -> Checkpoint:
    content = read_tensors(path)
    if content is None or content.pop("format", None) != FORMAT:
        raise InputError(
            f"{path}: truncated, or not a checkpoint of hpcjobs.robot.train. Copy or train it again, or load "
            "another with --policy: maniskill:ppo, maniskill:sac, maniskill:bc or module:factory."
        )
    if (version := content.pop("version")) > FORMAT_VERSION:
        raise InputError(f"{path}: format version {version}, but this is {FORMAT_VERSION}. Upgrade hpcjobs.")
    starts = {task: SeenStarts(**seen) for task, seen in content.pop("starts").items()}
    sizes = content.pop("layout")
    if "action_range" in sizes:
        sizes["action_range"] = ActionRange(**sizes["action_range"])
    layout = VisionLayout(**sizes) if "cameras" in sizes else NetworkLayout(**sizes)
    return Checkpoint(layout=layout, starts=starts, **content)


class ClonedPolicy:
    """Runs a checkpoint through the `Policy` protocol."""

    def __init__(self, checkpoint: Checkpoint, path: Path, device: str) -> None:
        torch.set_num_threads(1)
        self.control_mode = checkpoint.control_mode
        self.cameras = checkpoint.layout.cameras if isinstance(checkpoint.layout, VisionLayout) else {}
        self.obs_mode = "rgb" if self.cameras else "state"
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
                f"{self._path} takes {sizes[task]} numbers of state for {task}, but the task gives {size}. "
                "Train it with this robot, these env_kwargs and this version of the simulator."
            )

    @torch.inference_mode()
    def act(self, observations: Sequence[Observation]) -> Array:
        inputs = [self._layout.encode(observations[0].task, np.stack([seen.state for seen in observations]))]
        if self.cameras:
            inputs.append(
                np.stack([np.dstack([seen.images[n] for n in self.cameras]) for seen in observations])
            )
        # One row at a time: a matmul rounds differently for each batch size, and contacts amplify that.
        rows = (
            [torch.tensor(part[None], device=self._device) for part in row]
            for row in zip(*inputs, strict=True)
        )
        return np.concatenate([self._layout.decode(self._network(*row).cpu().numpy()) for row in rows])
