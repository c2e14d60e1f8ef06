"""The run table at the end of every script: how its runs are supervised, and which runs they are.

It is JSON. `defaults` has the first group's fields that are not empty. Each entry of `groups` has the fields
in which that group differs, and `rows`, which maps a range of rows to a range of seeds. Without packing, a
row is an array index. The table needs no version: a script names the one supervisor that reads it.
"""

import json
import os
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from ..records.formats import EMPTY_SPEC, GroupSpec

# A group lists only the entries of these fields that differ from `defaults`.
MERGED_FIELDS = ("params", "values", "overrides")
TableRow = Tuple[GroupSpec, Optional[int]]


class SupervisorConfig(NamedTuple):
    """None of this is part of a run's identity.

    `time_limit` is in seconds, and 0 where it is left to Slurm. SIGUSR1 comes `grace` seconds before it,
    and is passed on as `signal`, if the job names one.
    `launcher` is "ray", "torchrun" or None.
    `environment_digest` covers the job's `env`, `setup`, `modules` and rendering together, as version 0.1.0
    recorded them. `settings` has them one by one. `server` has the fields of a `ServerSettings`.
    With `shards`, each run only merges that many. `works_in_out` is the job's `workdir: out`.
    """

    cpus: int
    time_limit: int
    grace: int
    environment_digest: str
    gpus: int = 0
    nodes: int = 1
    max_mem_mb: Optional[int] = None
    watchdog: Optional[int] = None
    restarts: int = 5
    retries: int = 0
    resumes: bool = True
    secrets: Sequence[str] = ()
    secrets_file: Optional[str] = None
    container: bool = False
    wait_seconds: int = 0
    launcher: Optional[str] = None
    pack: int = 1
    at_once: int = 1
    others_may_read: bool = False
    settings: Optional[Dict[str, str]] = None
    signal: Optional[str] = None
    server: Optional[Dict[str, Any]] = None
    shards: int = 0
    works_in_out: bool = False


class ServerSettings(NamedTuple):
    """`paths` has the variables that name the server's own venv or container, such as HPCJOBS_VENV."""

    timeout: int
    health: Optional[str]
    container: bool
    paths: Dict[str, str]


def read_table(text: bytes) -> Tuple[SupervisorConfig, Dict[int, TableRow]]:
    table = json.loads(text)
    defaults = EMPTY_SPEC._replace(**table["defaults"])
    rows: Dict[int, TableRow] = {}
    for fields in table["groups"]:
        ranges = fields.pop("rows")
        for name in MERGED_FIELDS:
            fields[name] = {**getattr(defaults, name), **fields.get(name, {})}
        spec = defaults._replace(**fields)
        for indices, seeds in ranges.items():
            for index, seed in zip(_numbers(indices), _numbers(seeds) if seeds else [None]):
                rows[index] = spec, seed
    return SupervisorConfig(**table["supervisor"]), dict(sorted(rows.items()))


def _numbers(span: str) -> List[int]:
    first, _, last = span.partition("-")
    return list(range(int(first), int(last or first) + 1))


def allotted_cpus(config: SupervisorConfig) -> int:
    """For one task, whichever option of sbatch asked for them. With a launcher, a node has one task."""
    tasks = _first_number("SLURM_TASKS_PER_NODE") if _first_number("SLURM_NTASKS") else 1
    whole = _first_number("SLURM_CPUS_ON_NODE")
    if config.launcher and tasks > 1:
        return whole or config.cpus
    return _first_number("HPCJOBS_CPUS", "SLURM_CPUS_PER_TASK") or whole // (tasks or 1) or config.cpus


def allotted_gpus(config: SupervisorConfig) -> int:
    """On this node, whichever option of sbatch asked for them."""
    return _first_number("SLURM_GPUS_ON_NODE") or config.gpus


def allotted_nodes(config: SupervisorConfig) -> int:
    """Under bare `bash`, the nodes are processes on this machine."""
    return ("SLURM_ARRAY_JOB_ID" in os.environ and _first_number("SLURM_JOB_NUM_NODES")) or config.nodes


def _first_number(*variables: str) -> int:
    """Slurm writes a count for each node, such as `4(x2),3`."""
    matches = (re.match(r"[0-9]+", os.environ.get(name, "")) for name in variables)
    return next((int(match.group()) for match in matches if match), 0)
