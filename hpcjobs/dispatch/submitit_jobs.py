"""submitit's own `Job` objects, for the tasks of our scripts."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit import Job, SlurmJob
from submitit.core.utils import FailedJobError, JobPaths

from ..errors import Error
from ..records.layout import Layout, Run, run_label
from ..records.result_files import is_table_file
from ..records.tables import parse_files
from ..status.state import LIVE, RunState
from ..status.states import get_states
from ..store.catalog import Catalog
from .cancel import stop_verified
from .submissions import ArraySubmission

SECONDS_BETWEEN_POLLS = 2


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


class StatePoller:
    """One poll serves all the jobs of a submission, so that a loop over them asks Slurm once."""

    def __init__(self, layout: Layout, runs: Sequence[Run]) -> None:
        self.layout = layout
        self._runs = runs
        self._states: dict[Run, RunState] = {}
        self._next_poll = 0.0

    def __reduce__(self) -> tuple[type[StatePoller], tuple[Layout, Sequence[Run]]]:
        """People pickle submitit's jobs. The cached states are left out."""
        return StatePoller, (self.layout, self._runs)

    def state(self, run: Run, force: bool = False) -> RunState:
        if force or time.monotonic() >= self._next_poll:
            self._states = get_states(Catalog(self.layout), self._runs)
            self._next_poll = time.monotonic() + SECONDS_BETWEEN_POLLS
        return self._states[run]


class RunJob(Job[Any]):
    """A script leaves no pickle, so `done` and `result` go by the run's records."""

    def __init__(self, poller: StatePoller, run: Run, job_id: str, row: int) -> None:
        super().__init__(poller.layout.logs, job_id)
        self._paths = _Paths(poller.layout, run.job, job_id, row)
        self._poller = poller
        self._run = run

    def done(self, force_check: bool = False) -> bool:
        return self._poller.state(self._run, force_check).state not in LIVE

    def cancel(self, check: bool = True) -> None:
        """This run alone, though its task may hold a whole pack."""
        try:
            stop_verified([self._poller.state(self._run)], "cancelled with Job.cancel")
        except Error:
            if check:
                raise

    def wait(self) -> None:
        began = time.monotonic()
        while not self.done():
            time.sleep(min(60, SECONDS_BETWEEN_POLLS + (time.monotonic() - began) / 10))

    def exception(self) -> FailedJobError | None:
        self.wait()
        state = self._poller.state(self._run)
        return (
            None
            if state.state == "done"
            else FailedJobError(f"{run_label(self._run)} is {state.state}: {state.detail}")
        )

    def results(self) -> list[Any]:
        """The job's `result`: parsed if it is text, or else the paths of its files. None if it has none."""
        error = self.exception()
        if error:
            raise error
        record = self._poller.state(self._run).record
        if record.result_file.exists():
            return [json.loads(record.result_file.read_bytes())]
        logs = record.files.kept_logs(record.attempts)
        if logs and all(map(is_table_file, logs)):
            return [parse_files(logs).data]
        return [logs or None]


class SlurmRunJob(RunJob, SlurmJob[Any]):
    """Its `state` and `get_info` come from submitit's own watcher of `sacct`."""


class LocalRunJob(RunJob):
    """Its `state` uses Slurm's words, so that one program works on both."""

    @property
    def state(self) -> str:
        state = self._poller.state(self._run).state
        return {"done": "COMPLETED", "stale": "COMPLETED", "skipped": "CANCELLED"}.get(state, state.upper())

    def get_info(self, mode: str = "force") -> dict[str, str]:
        return {"JobID": self.job_id, "State": self.state}


def make_jobs(kind: type[RunJob], layout: Layout, arrays: Sequence[ArraySubmission]) -> list[Job[Any]]:
    poller = StatePoller(layout, [run for array in arrays for run in array.runs.values()])
    jobs: list[Job[Any]] = []
    for array in arrays:
        array_id, pack = array.submission.slurm_id or array.submission.token, array.submission.pack
        jobs += [kind(poller, run, f"{array_id}_{row // pack}", row) for row, run in array.runs.items()]
    return jobs
