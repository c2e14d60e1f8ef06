"""Job names for scripts. Every command that takes a job's name imports this, so it must stay light."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..config.project import Config
from ..records.fingerprints import digest


def job_name(text: str) -> str:
    """The closest valid job name to any text."""
    name = re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")
    name = name if name[:1].isalpha() and name not in ("gate", "resources") else f"job_{name}"
    return name if len(name) <= 64 else f"{name[:55]}_{digest(name)[:8]}"


def is_script_path(config: Config, word: str) -> bool:
    """Whether an argument is a script's path. No job's name has a dot or a slash."""
    return word not in config.jobs and ("." in word or "/" in word or os.path.isfile(word))


def script_job_name(project: Path, file: str) -> str:
    """Name the job by the path, so that a/job.sh and b/job.sh differ, and train.sh is not `train`."""
    path = os.path.relpath(os.path.realpath(file), os.path.realpath(project))
    is_readable = re.fullmatch(r"[\w./-]+", path, re.ASCII) and not path.startswith("../")
    return job_name(path if is_readable else f"{os.path.basename(path)}_{digest(path)[:6]}")
