"""Where each run of a report keeps its curves and videos."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...records.columns import MONITOR, Scalars, step_column
from ...records.fingerprints import CURVES
from ...records.formats import Failure
from ...records.layout import files_and_links
from ...records.result_files import is_curve_file, is_log_file
from ...status.state import RunState
from ..groups import ResultGroup, Seed


@dataclass(frozen=True)
class RunFolder:
    """A run's videos are under `path`. Its curves are in `logs`, and in `table` if its result is one.

    A run made elsewhere has no state, and no folder if it shares that with other runs.
    """

    seed: Seed
    path: Path | None
    logs: Sequence[Path]
    state: str | None = None
    table: Mapping[str, Any] | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.state not in (None, "done")

    @property
    def is_sound(self) -> bool:
        return self.state in (None, "done", "running")


def _curve_files(folder: Path) -> list[Path]:
    """With `workdir: out`, a live run's folder has links to the project's files, which are not its own."""
    found = [
        path
        for path in files_and_links(folder)
        if is_curve_file(path) and "wandb" not in path.parts[len(folder.parts) :]
    ]
    return sorted(
        (path for path in found if path.name == CURVES or not path.is_symlink()),
        key=lambda path: path.name != CURVES,
    )


def recorded_folder(state: RunState) -> RunFolder:
    record, files = state.record, state.record.files
    logs = [path for folder in (files.out, files.layout.work(files.run)) for path in _curve_files(folder)]
    with contextlib.suppress(Failure):
        # A file outside the run's folder may be another run's by now.
        is_own = (state.state == "running" and not record.remote) or not files.outside_outputs()
        results = list(filter(is_log_file, files.result_paths())) if is_own else []
        logs[:0] = results or (files.kept_logs(record.attempts) if record.is_done else [])
    return RunFolder(record.run.seed, files.out, logs, state.state)


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def external_folder(group: ResultGroup, seed: Seed, owners: Mapping[Path, int]) -> RunFolder:
    """Curves and videos in a folder that several runs share cannot be given to any of them."""
    path, result = group.files[seed], group.results.get(seed)
    folder = folder_of(path) if owners[folder_of(path)] == 1 else None
    # Only a folder that the pattern names for each run is searched in depth.
    is_runs = "{" in group.job.rpartition("/")[0] or path.is_dir()
    beside = (
        []
        if not folder
        else _curve_files(folder)
        if is_runs
        else list(filter(is_curve_file, folder.glob("*")))
    )
    logs = result.logs if result else ()
    if result and result.is_table and (step_column(result.data) or result.data.keys() >= {*MONITOR}):
        return RunFolder(seed, folder, [path for path in beside if path not in logs], table=result.data)
    is_streamed = result and any(isinstance(value, Scalars) for value in result.data.values())
    return RunFolder(seed, folder, [*(logs if is_streamed else ()), *beside])
