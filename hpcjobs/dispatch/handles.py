"""submitit's own `Job` objects, for the tasks of our scripts."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from submitit import SlurmJob
from submitit.core.utils import FailedJobError, JobPaths

from ..node.layout import Layout, Run, run_label
from ..status.state import LIVE, RunState
from ..status.survey import survey
from ..store.catalog import Catalog


class _Paths(JobPaths):
    def __init__(self, layout: Layout, job: str, task: str, row: int) -> None:
        super().__init__(layout.logs, task)
        self.logs = [layout.log(job, task.split("_")[0], row, stream) for stream in ("out", "err")]

    @property
    def stdout(self) -> Path:
        return self.logs[0]

    @property
    def stderr(self) -> Path:
        return self.logs[1]


class RunJob(SlurmJob[Any]):
    """A script leaves no pickle, so `done` and `result` go by the run's records."""

    def __init__(self, layout: Layout, run: Run, task: str, row: int) -> None:
        super().__init__(layout.logs, task)
        self._paths = _Paths(layout, run.job, task, row)
        self._layout = layout
        self._run = run

    def _survey(self) -> RunState:
        return survey(Catalog(self._layout), [self._run])[self._run]

    def done(self, force_check: bool = False) -> bool:
        return self._survey().state not in LIVE

    def wait(self) -> None:
        began = time.monotonic()
        while not self.done():
            time.sleep(min(60, 2 + (time.monotonic() - began) / 10))

    def exception(self) -> FailedJobError | None:
        self.wait()
        state = self._survey()
        return (
            None
            if state.state == "done"
            else FailedJobError(f"{run_label(self._run)} is {state.state}: {state.detail}")
        )

    def results(self) -> list[Any]:
        """The job's `result` file, parsed; None if it declares none."""
        error = self.exception()
        if error:
            raise error
        file = self._survey().record.result_file
        return [json.loads(file.read_bytes()) if file.exists() else None]
