"""How a script's runs are supervised. None of it is part of their identity."""

import os
from typing import List, NamedTuple, Optional


class SupervisorConfig(NamedTuple):
    """`launcher` is `ray`, `torchrun` or none. `seconds` is 0 where the time is left to Slurm."""

    cpus: int
    gpus: int
    seconds: int
    grace: int
    max_mem_mb: Optional[int]
    watchdog: Optional[int]
    restarts: int
    retries: int
    secrets: List[str]
    secrets_file: Optional[str]
    container: bool
    wait_seconds: int
    setting: str
    nodes: int
    launcher: Optional[str]
    pack: int
    at_once: int
    resumes: bool
    shared: bool


def allotted_cpus(policy: SupervisorConfig) -> int:
    given = os.environ.get("HPCJOBS_CPUS") or os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(given) if given.isdecimal() else policy.cpus
