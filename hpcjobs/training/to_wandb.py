"""Metrics to Weights & Biases."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .messages import describe, warn
from .preflight import Preflight


class ToWandb:
    """Each start is a run of its own, in one group: W&B can neither resume offline nor take a step back."""

    def __init__(self, folder: Path, project: str, config: Mapping[str, object]) -> None:
        import wandb

        # Under hpcjobs this is JOB/GROUP/seed_N.
        label = "/".join(folder.parts[1:][-3:])

        def start(mode: Any) -> Any:
            return wandb.init(
                project=project,
                dir=folder,
                config=dict(config),
                mode=mode,
                group=os.environ.get("WANDB_RUN_GROUP") or label,
                name=os.environ.get("WANDB_NAME") or label,
                # Otherwise a run that the program has opened itself would be taken over, and finished.
                reinit="create_new",
                # System statistics are written on a timer, which the watchdog would take for signs of life.
                settings=wandb.Settings(x_disable_stats=True),
            )

        # Many compute nodes have no internet, and a preflight's few steps do not belong in the project.
        mode = os.environ.get("WANDB_MODE") or "offline"
        if Preflight() and mode != "disabled":
            mode = "offline"
        try:
            self._run = start(mode)
        except wandb.Error as error:
            if mode == "offline":
                raise
            warn(f"Weights & Biases cannot be used online ({describe(error)}); logging offline")
            self._run = start("offline")

    def log(self, step: int, now: float, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
