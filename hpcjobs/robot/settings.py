"""Each program's flags, once parsed."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DemoSettings:
    out: Path
    tasks: tuple[str, ...]
    episodes: int
    seed: int
    workers: int


@dataclass(frozen=True)
class TrainSettings:
    dataset: Path
    out: Path
    tasks: tuple[str, ...] | None
    seed: int
    h: int
    steps: int
    batch_size: int
    lr: float
    device: str


@dataclass(frozen=True)
class EvalSettings:
    checkpoint: Path
    dataset: Path
    out: Path
    tasks: tuple[str, ...] | None
    policy: str | None
    seed: int
    max_groups: int
    group_batch_size: int
    k: int
    max_episode_steps: int
    video: int
    device: str
    sim_backend: str
    render_backend: str
    workers: int
    stop_at_success: bool = False
    plain: bool = False
    check_frames: bool = True
