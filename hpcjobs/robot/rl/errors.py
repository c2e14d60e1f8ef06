"""The ways in which training ends early."""

import os

from ..program import RobotError


class Diverged(RobotError):
    """Says what has become NaN or infinite."""


class FastPathDiffered(RobotError):
    """Names the tasks. The training starts again, with those on the plain path."""


class WorkerLost(RobotError):
    exit_status = os.EX_TEMPFAIL
