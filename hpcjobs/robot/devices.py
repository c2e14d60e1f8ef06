"""Checks a device that the user names, or picks one. CUDA is never given up quietly."""

import re

import torch

from hpcjobs.robot.errors import InputError
from hpcjobs.robot.progress import say


def choose_device(asked: str) -> str:
    if asked == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
        say(f"device: {device} (auto)")
        return device
    if not re.fullmatch(r"cpu|cuda(:\d+)?", asked):
        raise InputError(f'unknown --device "{asked}". Use auto, cpu, cuda or cuda:N.')
    if asked != "cpu":
        require_cuda("--device", asked, instead="cpu")
    say(f"device: {asked}")
    return asked


def require_cuda(flag: str, asked: str, instead: str) -> None:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(asked.partition(":")[2] or 0) >= count:
        raise InputError(
            f"{flag} {asked}: torch {torch.__version__} sees {count} CUDA devices. Ask for a GPU and use a "
            f"CUDA build of torch, or use {flag} {instead}."
        )
