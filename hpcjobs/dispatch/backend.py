"""What `submit` needs of the place where runs execute: Slurm, or this machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ..config.project import Config
from ..plan.runs import Plan
from ..records.layout import Run
from ..status.state import RunState
from ..status.states import Progress
from .submissions import ArraySubmission

if TYPE_CHECKING:
    import submitit


class Backend(Protocol):
    """One is made for each call of `submit`. Making it raises InputError if it cannot be used from here."""

    def submit(self, arrays: Sequence[ArraySubmission]) -> None:
        """Hand over arrays that are already recorded. It is called under the lock, so it does not wait."""

    def request_notice(self, plan: Plan, states: Mapping[Run, RunState]) -> None:
        """See that `notify` is obeyed once the plan's runs have ended. `states` are from before `submit`."""

    def wait(self, plan: Plan, progress: Progress) -> list[RunState]:
        """Return the states of the plan's runs, once none is live. Local runs execute only in here."""

    def jobs(self) -> list[submitit.Job[Any]]:
        """A submitit job for each run that was handed over, upstream ones first."""


def backend_for(config: Config) -> Backend:
    # Imported here, because submitit is slow to import and a local run does not need it.
    if config.site.is_local:
        from .local_backend import LocalBackend

        return LocalBackend(config)
    from .slurm_backend import SlurmBackend

    return SlurmBackend(config)
