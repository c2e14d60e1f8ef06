"""best.pt and final.pt: tensors and plain values only, so that `weights_only` loads them."""

import io
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from hpcjobs.records.atomic import atomic_write
from hpcjobs.robot.network import ChunkNetwork, Layout

from .program import InputError

FORMAT = "hpcjobs.robot.checkpoint"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class SeenStarts:
    """The starts of one task that shaped a checkpoint."""

    seeds: list[int]
    training: list[str]
    validation: list[str]


@dataclass(frozen=True)
class Checkpoint:
    layout: Layout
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
    """None if the file is missing or damaged, or is not a dictionary of tensors and plain values."""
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
    return Checkpoint(layout=Layout(**content.pop("layout")), starts=starts, **content)
