"""Upload the offline runs of Weights & Biases that lie in the runs' folders."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config.project import Config
from ..errors import Error, InputError
from ..records.formats import Failure
from ..records.layout import files_and_links
from ..records.secrets import read_secrets
from ..status.state import RunState, with_copies

MOST_PATHS_AT_ONCE = 200


def is_in_offline_run(path: Path) -> bool:
    return any(part.startswith("offline-run-") for part in path.parts)


def unsynced(state: RunState) -> Iterator[Path]:
    """The run's .wandb files, oldest first, but for those that it may still be writing."""
    record = state.record
    since = record.start.time if state.state == "running" and record.start else float("inf")
    folders = (record.files.out, record.layout.work(record.run))
    for path in sorted(
        path for folder in folders for path in files_and_links(folder) if path.suffix == ".wandb"
    ):
        if is_in_offline_run(path) and not _is_synced(path) and path.stat().st_mtime < since:
            yield path


def needed_for_sync(state: RunState) -> set[Path]:
    """The files of its offline runs that are not uploaded, and what `wandb.save` has linked there."""
    files = [path for log in unsynced(state) for path in files_and_links(log.parent)]
    return {*files, *(path.resolve() for path in files)}


def _is_synced(path: Path) -> bool:
    return path.with_name(f"{path.name}.synced").exists()


def sync(config: Config, states: Sequence[RunState], options: Sequence[str]) -> int:
    """Returns how many there were. `options` go to `wandb sync`."""
    paths = [path for state in with_copies(states) if state.record.is_own for path in unsynced(state)]
    for start in range(0, len(paths), MOST_PATHS_AT_ONCE):
        batch = paths[start : start + MOST_PATHS_AT_ONCE]
        command = [*_client(), "sync", *options, *(str(path.parent) for path in batch)]
        status = subprocess.run(command, env=_environment(config), stdout=sys.__stderr__).returncode
        if status or ("--dry-run" not in options and not all(map(_is_synced, batch))):
            raise Error("wandb did not upload them all; the lines above say why. The same command goes on.")
    return len(paths)


def _client() -> list[str]:
    if program := shutil.which("wandb"):
        return [program]
    if importlib.util.find_spec("wandb"):
        return [sys.executable, "-m", "wandb"]
    raise InputError("wandb is not installed here. Type: pip install wandb")


def _environment(config: Config) -> dict[str, str]:
    """With the key and the server from the jobs' secrets file, if this machine has that."""
    stored: dict[str, str] = {}
    for setting in filter(None, {job.secrets_file for job in config.jobs.values()}):
        try:
            stored |= read_secrets([], config.folder / config.value(setting))
        except (InputError, Failure):
            continue
    env = {name: value for name, value in stored.items() if name.startswith("WANDB_")} | dict(os.environ)
    return {name: value for name, value in env.items() if name != "WANDB_MODE"}
