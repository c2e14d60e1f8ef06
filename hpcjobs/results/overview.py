"""A project's experiments, each with its date, name, seeds, score and size."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.project import Config
from ..config.units import format_bytes
from ..errors import InputError
from ..records.layout import files_and_links, format_seeds
from ..records.value_text import printable
from ..status.state import RunState, add_owner_columns
from ..store.catalog import Catalog
from ..store.experiments import Experiment, GroupKey
from .formats import format_number
from .labels import LABEL_WIDTH, Described, format_label, short_labels
from .recorded import have_results, recorded_groups
from .summary import Summary, summarise
from .terminal import fit_columns, terminal_width, wrapped


@dataclass(frozen=True)
class Overview:
    """`summaries` has several entries if the seeds were made differently, and none if there is no score."""

    experiment: Experiment
    states: Sequence[RunState]
    summaries: Sequence[Summary]
    size: int


def overviews(config: Config, catalog: Catalog, states: Sequence[RunState]) -> list[Overview]:
    """Oldest first."""
    groups: dict[GroupKey, list[RunState]] = {}
    for state in states:
        groups.setdefault(state.record.experiment.key, []).append(state)
    summaries: dict[GroupKey, list[Summary]] = {}
    for job in dict.fromkeys(job for job, _ in groups):
        own = [state for state in states if state.record.run.job == job]
        for summary in _summaries(config, catalog, own):
            summaries.setdefault((job, summary.group.rpartition("/")[2]), []).append(summary)
    found = [
        Overview(catalog.experiments.get(*key), own, summaries.get(key, []), _size(own))
        for key, own in groups.items()
    ]
    return sorted(found, key=lambda overview: overview.experiment.number or 0)


def _summaries(config: Config, catalog: Catalog, states: Sequence[RunState]) -> Iterator[Summary]:
    """A group whose score is unclear is still listed. `collect` says why it has none."""
    groups = recorded_groups(config, catalog, states, []) if have_results(states) else []
    try:
        yield from summarise(groups, [])
    except InputError:
        for group in groups:
            with contextlib.suppress(InputError):
                yield from summarise([group], [])


def _size(states: Sequence[RunState]) -> int:
    size = 0
    for folder in {each.record.files.out.parent for state in states for each in (state, *state.shards)}:
        for path in files_and_links(folder):
            with contextlib.suppress(OSError):
                size += os.lstat(path).st_size
    return size


def as_lines(found: Sequence[Overview]) -> Iterator[str]:
    """A table for each job."""
    width = min(LABEL_WIDTH, max(24, terminal_width() - 56))
    # Against all the groups of their jobs, so that one that is shown alone is still known by its label.
    catalog, jobs = (
        found[0].experiment.experiments.catalog,
        dict.fromkeys(each.experiment.job for each in found),
    )
    specs = (spec for job in jobs for spec in catalog.specs(job))
    labels = short_labels(
        {spec[:2]: Described(spec.params, catalog.experiments.get(*spec[:2])) for spec in specs}, width
    )
    for place, job in enumerate(jobs):
        own = [overview for overview in found if overview.experiment.job == job]
        metrics = Counter(s.metric for overview in own for s in overview.summaries if s.overall.scores)
        metric = max(metrics, key=metrics.__getitem__, default="")
        rows = [["#", "date", "experiment", "done", "score", "size", "note"]]
        rows += [_row(overview, format_label(labels.of[overview.experiment.key]), metric) for overview in own]
        add_owner_columns(rows, [overview.states for overview in own])
        others = sum(
            max(map(len, column)) + 2 for column in zip(*([*r[:2], *r[3:-1]] for r in rows), strict=True)
        )
        room = max(12, terminal_width() - others)
        for row in rows:
            row[2] = row[2] if len(row[2]) <= room else row[2][: room - 1] + "…"
        yield from [""] if place else []
        yield f"{job}: {printable(metric)}" if metric else job
        yield from fit_columns(rows, right=range(3, 6))
        yield from (line for text in labels.usual_line(job) for line in wrapped(text))


def _row(overview: Overview, label: str, metric: str) -> list[str]:
    experiment, states = overview.experiment, Counter(state.state for state in overview.states)
    remarks = [f"{count} {state}" for state, count in states.items() if state != "done"]
    scored = [summary for summary in overview.summaries if summary.overall.scores]
    score = "-"
    if len(scored) > 1:
        remarks.append(f"{len(scored)} rows in `collect`")
    elif scored:
        found = scored[0].overall.estimate
        score = format_number(found.mean) + ("" if found.std is None else f" ± {format_number(found.std)}")
        remarks += [f"scored by {printable(scored[0].metric)}"] if scored[0].metric != metric else []
        remarks += [f"scored on {found.n} seeds"] if found.n != states["done"] else []
    if any(state.outdated for state in overview.states):
        remarks.append("outdated")
    note = " ".join(filter(None, [f"[{', '.join(remarks)}]" if remarks else "", printable(experiment.note)]))
    return [
        str(experiment.number),
        time.strftime("%Y-%m-%d", time.localtime(experiment.time)) if experiment.time else "-",
        label.removeprefix(f"#{experiment.number} ") or "-",
        f"{states['done']}/{states.total()}",
        score,
        format_bytes(overview.size),
        note,
    ]


def overview_fields(overview: Overview) -> dict[str, Any]:
    """An entry in the JSON of `list`."""
    experiment, only = overview.experiment, overview.summaries[0] if len(overview.summaries) == 1 else None
    return {
        "number": experiment.number,
        "job": experiment.job,
        "group": experiment.group,
        "name": experiment.name,
        "note": experiment.note,
        "submitted": experiment.time or None,
        "params": overview.states[0].record.files.spec.params,
        "seeds": format_seeds(state.record.run.seed for state in overview.states),
        "states": Counter(state.state for state in overview.states),
        "metric": only and only.metric,
        "n": only and only.overall.estimate.n,
        "mean": only and only.overall.estimate.mean,
        "std": only and only.overall.estimate.std,
        "users": sorted(filter(None, {state.record.user for state in overview.states})),
        "remotes": sorted(filter(None, {state.record.remote for state in overview.states})),
        "outdated": any(state.outdated for state in overview.states),
        "bytes": overview.size,
    }
