"""The end of every script: its run table, and the supervisor's source."""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path

from .. import node
from ..config.text import for_node
from ..node.attempt import Policy
from ..plan.arrays import Table

HEADING = "# ---- hpcjobs supervisor, version "
_RELATIVE_IMPORT = re.compile(r"^from \.\w+ import (?:\([^)]*\)|.*)\n", re.MULTILINE)


@cache
def supervisor() -> str:
    folder = Path(node.__file__).parent
    sources = [_RELATIVE_IMPORT.sub("", (folder / f"{name}.py").read_text("utf-8")) for name in node.MODULES]
    return (
        f"{HEADING}{node.VERSION}. It is the same in every script; do not edit it. ----\n"
        'exec python3 -I -S - "$script" "$@" <<\'HPCJOBS_SUPERVISOR\'\n'
        + "\n\n".join(sources)
        + "\n\nsys.exit(main(sys.argv[1:]))\nHPCJOBS_SUPERVISOR\n"
    )


def run_table(table: Table) -> str:
    """JSON for single quotes: it is ASCII, and holds no quote of that kind."""
    group, job = table.group, table.group.job
    paths = [value.text for name, value in group.values.items() if value and job.params[name].type == "path"]
    policy = Policy(
        cpus=job.resources.cpus,
        gpus=job.resources.gpu.count if job.resources.gpu else 0,
        seconds=job.resources.time,
        grace=job.resources.grace,
        max_mem_mb=job.resources.ceiling,
        watchdog=job.watchdog,
        restarts=job.restarts,
        retries=job.retries,
        secrets=list(job.secrets),
        secrets_file=for_node(job.secrets_file.text) if job.secrets_file else None,
        container=job.container is not None,
        paths=[for_node(path) for path in paths] if job.container else [],
        setting=job.setting,
    )
    fields = {
        "rows": list(table.seeds),
        "seeds": list(table.seeds.values()),
        "group": group.spec._replace(overrides=dict(sorted(group.overrides.items())))._asdict(),
        "policy": policy._asdict(),
    }
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in fields.items())
    return "{\n" + lines.replace("'", "\\u0027") + "\n}"
