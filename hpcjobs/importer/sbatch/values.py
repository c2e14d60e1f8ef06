"""The values of options, in the forms that sbatch takes. Each parser gives None for one that it refuses."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .options import Directive

UNLIMITED = 0
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_KILOBYTES = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}


def minutes(text: str) -> int | None:
    if text.lower() in ("-1", "infinite", "unlimited"):
        return UNLIMITED
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})|([0-9]{1,9})-", text)
    if not match:
        return None
    fields = [int(field) for field in (match[2] or "0").split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or match[3] or 0) * 86400 + sum(n * u for n, u in zip(fields, units, strict=False))
    return math.ceil(seconds / 60)


def megabytes(text: str) -> int | None:
    match = re.fullmatch(r" *\+?([0-9]{1,18})(?:([kmgt])b?)?", text.lower())
    return (int(match[1]) * _KILOBYTES[match[2] or "m"] + 1023) // 1024 if match else None


def count(text: str) -> int | None:
    return int(text) or None if re.fullmatch(r" *\+?[0-9]{1,9}", text) else None


def node_range(text: str) -> tuple[int, int] | None:
    """The minimum and maximum of --nodes. A step, as in 2-8:2, is ignored."""
    if not re.fullmatch(r"[0-9]{1,9}[kKmM]?(?:[-,:][0-9]{1,9}[kKmM]?)*-?", text):
        return None
    sizes = [int(n) * (1024 if unit else 1) for n, unit in re.findall(r"(?:^|[-,])([0-9]+)([kKmM]?)", text)]
    return sizes[0], max(sizes)


@dataclass(frozen=True)
class Array:
    """The value of --array."""

    spans: tuple[range, ...]
    max_running: int | None

    @property
    def size(self) -> int:
        return sum(map(len, self.spans))

    @property
    def seeds(self) -> str:
        """The indices, in the syntax of --seeds."""
        parts = []
        for span in self.spans:
            if len(span) == 1:
                parts.append(f"{span[0]}")
            elif span.step == 1:
                parts.append(f"{span[0]}-{span[-1]}")
            else:
                parts.append(f"{span[0]}-{span[-1]}:{span.step}")
        return ",".join(parts)


def array(text: str) -> Array | None:
    indices, percent, cap = text.partition("%")
    spans = []
    for part in indices.removeprefix("[").removesuffix("]").removesuffix(",").split(","):
        match = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9})(?::(0*[1-9][0-9]{0,8}))?)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            return None
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if percent and not re.fullmatch("[0-9]{1,9}", cap):
        return None
    return Array(tuple(spans), count(cap))


@dataclass(frozen=True)
class Gpus:
    """One item of --gres, --gpus or a similar option."""

    option: str
    model: str | None
    count: int
    line: int

    @property
    def is_slice(self) -> bool:
        """Whether the model is a MIG slice."""
        return bool(re.search(r"\dg\.\d+gb", self.model or "", re.IGNORECASE))


def gpu_requests(directive: Directive) -> Iterator[Gpus]:
    for item in directive.value.split(",") if directive.value else ():
        fields = item.removeprefix("gres/").removeprefix("gres:").split(":")
        if directive.name == "gres" and fields.pop(0) != "gpu":
            continue
        number = int(fields.pop()) if fields and re.fullmatch("[0-9]{1,9}", fields[-1]) else 1
        if number:
            yield Gpus(directive.name, ":".join(fields) or None, number, directive.line)
