"""What `--dry-run` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..config.units import format_megabytes, format_seconds
from ..dispatch.submit import Prepared
from ..plan.runs import Plan, by_job
from ..records.layout import Run, format_seeds
from ..results.labels import columns, format_label, varying


def preview(prepared: Prepared) -> Iterator[str]:
    plan = prepared.plan
    yield from _table(plan)
    yield ""
    closed = [run for run in plan.done if prepared.states[run].is_closed]
    done = [run for run in plan.done if not prepared.states[run].is_closed]
    for words, runs in (("Would start", plan.start), ("Live", plan.live), ("Done", done)):
        yield f"{words}: {by_job(runs) or 'nothing'}"
    for words, runs in (("Behind a closed gate", closed), ("Would become stale", prepared.outdated)):
        yield from [f"{words}: {by_job(runs)}"] if runs else []
    yield _asked(plan)


def _table(plan: Plan) -> Iterator[str]:
    seeds: dict[tuple[str, str], list[list[Run]]] = {run[:2]: [[], [], []] for run in plan.runs}
    for place, runs in enumerate((plan.start, plan.live, plan.done)):
        for run in runs:
            seeds[run[:2]][place].append(run)
    groups = {run[:2]: plan.groups[run] for run in plan.runs}
    labels = varying({key: group.params for key, group in groups.items()})
    rows = [["job", "start", "live", "done", "nodes", "gpu", "cpus", "mem", "time"]]
    for key, group in groups.items():
        asked = group.job.resources
        rows.append(
            [
                f"{key[0]} {format_label(labels[key])}".strip(),
                *(format_seeds(run.seed for run in runs) or ("yes" if runs else "-") for runs in seeds[key]),
                str(asked.nodes),
                ":".join(filter(None, [asked.gpu.name, str(asked.gpu.count)])) if asked.gpu else "-",
                *(str(asked.cpus), format_megabytes(asked.mem), format_seconds(asked.time)),
            ]
        )
    yield from columns(rows)


def _asked(plan: Plan) -> str:
    """The time limits added up, before any restart. A slice counts as a GPU of its kind."""
    jobs = [plan.groups[run].job for run in plan.start]
    asked = [job.resources for job in jobs]
    gpus: Counter[str | None] = Counter()
    for job, resources in zip(jobs, asked, strict=True):
        if resources.gpus:
            seconds = resources.nodes * resources.gpus * resources.time // job.pack.at_once
            gpus[resources.gpu.name if resources.gpu else None] += seconds
    kinds = ", ".join(f"{_hours(seconds)} on {name or 'any'}" for name, seconds in gpus.items())
    cores = _hours(sum(resources.nodes * resources.cpus * resources.time for resources in asked))
    return (
        f"Asked for: {_hours(gpus.total())} GPU hours{f' ({kinds})' if any(gpus) else ''}, {cores} core hours"
    )


def _hours(seconds: int) -> str:
    return f"{seconds / 3600:,.2f}".rstrip("0").rstrip(".")
