"""What a check looks at, and what it says."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...config.sites import Site
from ..sbatch.script import Script


@dataclass(frozen=True)
class Subject:
    """`folders` are those from which the script may be submitted."""

    script: Script
    folders: tuple[Path, ...]
    site: Site | None = None


class Hit(NamedTuple):
    """An unsure one is a warning, whatever its rule's severity: the script may be right as it is."""

    line: int
    message: str
    is_sure: bool = True


Check = Callable[[Subject], Iterable[Hit]]


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    severity: str
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message} [{self.rule}]"
