"""The flags of `rl`, once parsed, and the rules between them."""

from dataclasses import dataclass
from pathlib import Path

from ..program import InputError


@dataclass(frozen=True)
class RlSettings:
    dataset: Path
    out: Path
    tasks: tuple[str, ...] | None
    seed: int
    algorithm: str
    warm_start: Path | None
    hold: int
    updates: int
    groups: int
    k: int
    mini_batch: int
    epochs: int
    lr: float
    settle: int
    noise: float
    validation_starts: int
    validate_every: int
    curriculum: str
    bandit_signal: str
    bandit_lr: float
    bandit_temperature: float
    bandit_floor: float
    difficulty_window: int
    difficulty_cooldown: int
    phase_thresholds: tuple[float, ...]
    phase_episodes: int
    phase_window: int
    mode: str
    staleness: float
    sync_every: int
    partial_rollouts: str
    worker_timeout: int
    resume: str
    save_every: int
    keep_last: int
    keep_every: int
    push: str | None
    curve_every: int
    curve_starts: int
    max_groups: int
    video: int
    wandb: str | None
    tensorboard: bool
    device: str
    workers: int

    def __post_init__(self) -> None:
        if self.groups % self.mini_batch:
            raise InputError(
                f"--mini-batch {self.mini_batch} does not divide --groups {self.groups}. Change one of them."
            )
        if self.algorithm == "grpo":
            if self.warm_start is None:
                raise InputError(
                    "GRPO needs --warm-start, a checkpoint of `train`. To start from scratch: --algorithm ppo"
                )
            if self.k < 2:
                raise InputError("GRPO compares the rollouts of a group, so --k must be at least 2.")
        elif self.warm_start is not None:
            raise InputError("PPO starts from scratch. Leave out --warm-start, or use --algorithm grpo.")
        elif self.mode == "async":
            raise InputError("--mode async is for GRPO. Use --mode sync with PPO.")
