"""Metrics to Weights & Biases."""

from collections.abc import Mapping
from pathlib import Path


class ToWandb:
    def __init__(self, folder: Path, project: str, config: Mapping[str, object], resumed: bool) -> None:
        import wandb

        self._run = wandb.init(project=project, dir=folder, config=dict(config), mode="offline")

    def log(self, step: int, now: float, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
