"""The two ways in which training ends early."""

import os

from hpcjobs.robot.errors import RobotError


class Diverged(RobotError):
    """Says what has become NaN or infinite."""


class WorkerLost(RobotError):
    exit_status = os.EX_TEMPFAIL
