"""submitit's own `Job` objects, for the tasks of our scripts."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit import SlurmJob
from submitit.core.utils import FailedJobError, JobPaths

from ..errors import Error
from ..records.layout import Layout, Run, run_label
from ..status.state import LIVE, RunState
from ..status.states import get_states
from ..store.catalog import Catalog
from .cancel import stop_if_reached

SECONDS_BETWEEN_LOOKS = 2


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


class Lookout:
    """One look serves all the jobs of a submission, so that a loop over them asks Slurm once."""

    def __init__(self, layout: Layout, runs: Sequence[Run]) -> None:
        self.layout = layout
        self._runs = runs
        self._states: dict[Run, RunState] = {}
        self._next_look = 0.0

    def __reduce__(self) -> tuple[type[Lookout], tuple[Layout, Sequence[Run]]]:
        """People pickle submitit's jobs. What was seen does not go with them."""
        return Lookout, (self.layout, self._runs)

    def state(self, run: Run, is_urgent: bool = False) -> RunState:
        if is_urgent or time.monotonic() >= self._next_look:
            self._states = get_states(Catalog(self.layout), self._runs)
            self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
        return self._states[run]


class RunJob(SlurmJob[Any]):
    """A script leaves no pickle, so `done` and `result` go by the run's records."""

    def __init__(self, lookout: Lookout, run: Run, task: str, row: int) -> None:
        super().__init__(lookout.layout.logs, task)
        self._paths = _Paths(lookout.layout, run.job, task, row)
        self._lookout = lookout
        self._run = run

    def done(self, force_check: bool = False) -> bool:
        return self._lookout.state(self._run, force_check).state not in LIVE

    def cancel(self, check: bool = True) -> None:
        """This run alone, though its task may hold a whole pack."""
        try:
            stop_if_reached([self._lookout.state(self._run)], "cancelled with Job.cancel")
        except Error:
            if check:
                raise

    def wait(self) -> None:
        began = time.monotonic()
        while not self.done():
            time.sleep(min(60, SECONDS_BETWEEN_LOOKS + (time.monotonic() - began) / 10))

    def exception(self) -> FailedJobError | None:
        self.wait()
        state = self._lookout.state(self._run)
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
        file = self._lookout.state(self._run).record.result_file
        return [json.loads(file.read_bytes()) if file.exists() else None]
