"""Run seeds on Slurm or a laptop, and collect their results."""

from typing import TYPE_CHECKING, Any

from .errors import Error, InputError, OutdatedError

if TYPE_CHECKING:
    from .api import Project, RunStatus, Submitted

__all__ = ["Error", "InputError", "OutdatedError", "Project", "RunStatus", "Submitted"]


def __getattr__(name: str) -> Any:
    # Imported late, so that `hpcjobs --help` and the robot programs do not pay for it.
    if name not in __all__:
        raise AttributeError(f"module 'hpcjobs' has no attribute {name!r}")
    from . import api

    return getattr(api, name)
