"""Chooses or checks the torch device. It never falls back from CUDA to the CPU silently."""

import importlib.util
import os
import re

from ..training.progress import say
from .program import InputError

_GPUS_OF_THE_JOB = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")


def choose_device(asked: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", asked):
        raise InputError(f'unknown --device "{asked}". Use auto, cpu, cuda or cuda:N.')
    if not importlib.util.find_spec("torch"):  # The policy uses another library, such as JAX.
        return asked if asked != "auto" else "cuda" if _has_slurm_gpu() else "cpu"
    if asked == "auto":
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cpu" and _has_slurm_gpu():
            raise InputError(
                f"Slurm gave this job a GPU, but {_why_no_cuda()}. Mend that, or set device=cpu."
            )
        say(f"device: {device} (auto)")
        return device
    if asked != "cpu":
        require_cuda("--device", asked, instead="cpu")
    say(f"device: {asked}")
    return asked


def require_cuda(flag: str, asked: str, instead: str) -> None:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(asked.partition(":")[2] or 0) >= count:
        raise InputError(
            f"{flag} {asked}: torch {torch.__version__} sees {count} CUDA devices. Ask for a GPU and use a "
            f"CUDA build of torch, or use {flag} {instead}."
        )


def _has_slurm_gpu() -> bool:
    # The first two variables list device numbers, so "0" means one GPU. The last is a count.
    listed, in_step, count = (os.environ.get(name) for name in _GPUS_OF_THE_JOB)
    return bool(listed or in_step or count not in (None, "", "0"))


def _why_no_cuda() -> str:
    import torch

    seen = f"torch {torch.__version__} sees 0 CUDA devices"
    try:
        # is_available() hides the reason: a build without CUDA, an old driver, or none in the container.
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:
        return f"{seen} ({' '.join(str(error).split())[:300]})"
    return seen
