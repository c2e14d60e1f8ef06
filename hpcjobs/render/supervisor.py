"""The end of every script: its run table, and the supervisor's source."""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path

from .. import supervisor
from ..config.text import for_node
from ..plan.arrays import RunTable
from ..supervisor.config import SupervisorConfig

HEADING = "# ---- hpcjobs supervisor, version "
_RELATIVE_IMPORT = re.compile(r"^from \.\w+ import (?:\([^)]*\)|.*)\n", re.MULTILINE)


@cache
def supervisor() -> str:
    folder = Path(supervisor.__file__).parent
    sources = [
        _RELATIVE_IMPORT.sub("", (folder / f"{name}.py").read_text("utf-8")) for name in supervisor.MODULES
    ]
    return (
        f"{HEADING}{supervisor.VERSION}. It is the same in every script; do not edit it. ----\n"
        'exec python3 -I -S - "$script" "$@" <<\'HPCJOBS_SUPERVISOR\'\n'
        + "\n\n".join(sources)
        + "\n\nsys.exit(main(sys.argv[1:]))\nHPCJOBS_SUPERVISOR\n"
    )


def run_table(table: RunTable, grace: int, is_shared: bool) -> str:
    """JSON, in ASCII, with a line for each group."""
    groups = table.groups
    job = groups[0].job
    policy = SupervisorConfig(
        cpus=job.resources.cpus,
        gpus=job.resources.gpus,
        seconds=job.resources.time if job.resources.asks("time") else 0,
        grace=grace,
        max_mem_mb=job.resources.ceiling,
        watchdog=job.watchdog,
        restarts=job.restarts,
        retries=job.retries,
        secrets=list(job.secrets),
        secrets_file=for_node(job.secrets_file.text) if job.secrets_file else None,
        container=job.container is not None,
        wait_seconds=job.wait_for.seconds if job.wait_for else 0,
        setting=job.setting,
        pack=job.pack.size,
        at_once=job.pack.holding(len(table.rows)).at_once,
        resumes=job.resumes,
        shared=is_shared,
        nodes=job.resources.nodes,
        launcher="ray" if job.ray else "torchrun" if job.torchrun else None,
    )
    places = {group.name: place for place, group in enumerate(groups)}
    rows = [[index, places[group.name], seed] for index, (group, seed) in table.rows.items()]
    specs = ",\n".join(f"    {json.dumps(group.spec._asdict())}" for group in groups)
    rest = f'"policy": {json.dumps(policy._asdict())},\n  "rows": {json.dumps(rows)}'
    return f'{{\n  "groups": [\n{specs}\n  ],\n  {rest}\n}}'
