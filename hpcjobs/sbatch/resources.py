"""What a script asks of the cluster, as the `resources` of a job."""

from __future__ import annotations

from typing import Any

from ..config.units import format_megabytes, format_seconds
from . import values
from .script import Script

# They say where a job's output goes and how it is followed, which is ours to arrange.
NOT_RESOURCES = {
    *(
        "job-name",
        "array",
        "output",
        "error",
        "input",
        "open-mode",
        "requeue",
        "no-requeue",
        "signal",
        "comment",
    ),
    *("chdir", "export", "parsable", "wait", "test-only", "quiet", "verbose", "ignore-pbs"),
}


def as_resources(script: Script) -> tuple[dict[str, Any], dict[str, tuple[str, ...]]]:
    """The keys as they are typed in YAML, and the key that each option went to."""
    own: dict[str, Any] = {}
    places: dict[str, tuple[str, ...]] = {}
    others = {}
    for name, directive in script.options.items():
        value = directive.value or ""
        key = None
        if name == "cpus-per-task":
            key, text = "cpus", value
        elif name == "mem" and (size := values.megabytes(value)):
            key, text = "mem", format_megabytes(size)
        elif name == "time" and (size := values.minutes(value)):
            key, text = "time", format_seconds(60 * size)
        elif name == "partition":
            key, text = name, value
        elif name in values.GPU_OPTIONS and (g := values.gpus(script)):
            key, text = "gpu", f"{g[0].model}:{g[0].count}" if g[0].model else str(g[0].count)
        if key:
            own[key], places[name] = text, (key,)
        elif name not in NOT_RESOURCES:
            others[name] = value
    return own, places
