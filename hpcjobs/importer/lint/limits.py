"""Hold a script's request against the site's limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...config.limits import refusals
from ...config.resources import Gpu, Resources
from ..sbatch import values
from ..sbatch.script import Script
from .finding import Hit, Subject


def beyond_limits(subject: Subject) -> Iterator[Hit]:
    """The options are added one by one, so that each refusal has the line that brings it about."""
    script, site = subject.script, subject.site
    if site is None or "clusters" in script.options:
        return
    # Each of these can get a job past a partition's limits.
    is_sure = script.options.keys().isdisjoint(("qos", "reservation", "time-min"))
    asked, told = Resources(mem=1, time=1), set[str]()
    for option, key, value in _requests(script):
        asked = replace(asked, **{key: value})  # type: ignore[arg-type]
        # Slices have a rule of their own.
        for reason in (r for r in refusals(site, asked) if r not in told and "one MIG slice" not in r):
            told.add(reason)
            yield Hit(script.options[option].line, reason, is_sure)
    if array := values.array(script.value("array")):
        line, largest = script.options["array"].line, max(span[-1] for span in array.spans)
        yield from (Hit(line, reason) for reason in refusals(site, Resources(mem=1, time=1), array.size))
        if site.max_array and largest >= site.max_array:
            yield Hit(line, f"the largest index on {site.name} is {site.max_array - 1}. Use smaller ones.")


def _requests(script: Script) -> Iterator[tuple[str, str, object]]:
    fewest, nodes = values.node_range(script.value("nodes")) or (0, 0)
    # Beside --ntasks, --ntasks-per-node is only a ceiling.
    total = values.count(script.value("ntasks"))
    tasks = (
        (-(-total // nodes) if nodes else 1) if total else values.count(script.value("ntasks-per-node")) or 1
    )
    cpus = tasks * (values.count(script.value("cpus-per-task")) or 1)
    given = {
        "partition": ("partition", "$" not in script.value("partition") and script.value("partition")),
        "time": ("time", 60 * (values.minutes(script.value("time")) or 0)),
        "nodes": ("nodes", fewest),
        **dict.fromkeys(("cpus-per-task", "ntasks-per-node", "ntasks"), ("cpus", cpus)),
        "mem": ("mem", values.megabytes(script.value("mem"))),
        "mem-per-cpu": ("mem", cpus * (values.megabytes(script.value("mem-per-cpu")) or 0)),
    }
    yield from (
        (name, key, value) for name, (key, value) in given.items() if value and name in script.options
    )
    for gpus in (gpus for gpus in values.gpus(script) if "$" not in (gpus.model or "")):
        # --gpus is for the whole job, which Slurm may spread over as many nodes as it takes.
        on_a_node = gpus.count if gpus.option != "gpus" else -(-gpus.count // nodes) if nodes else 1
        yield gpus.option, "gpu", Gpu(gpus.model, on_a_node)
