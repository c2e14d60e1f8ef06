"""What a check looks at, and what it says."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...config.sites import Site
from ..sbatch.script import Script


@dataclass(frozen=True)
class Subject:
    """A script to check, the folders that it may be submitted from, and the cluster that it is for."""

    script: Script
    folders: tuple[Path, ...]
    site: Site | None = None


class Violation(NamedTuple):
    """What a check yields. One that is not sure is reported as a warning, whatever its rule's severity."""

    line: int
    message: str
    is_sure: bool = True


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    severity: str
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message} [{self.rule}]"
