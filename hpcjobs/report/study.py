"""The runs that a report speaks of, named and put in order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..config.project import Config
from ..errors import InputError
from ..results.labels import Key, format_label, varying
from ..results.summary import Summary, summarise
from ..status.select import Selection, select
from ..status.state import RunState
from ..status.survey import survey
from ..store.catalog import Catalog

Label = Mapping[str, str]


@dataclass(frozen=True)
class Group:
    """`label` tells it from the report's other groups, and `address` from all that were ever recorded."""

    job: str
    name: str
    label: Label
    address: Label
    states: Sequence[RunState]
    summary: Summary | None

    @property
    def short_title(self) -> str:
        return format_label(self.label) or self.job

    @property
    def title(self) -> str:
        return f"{self.job} {format_label(self.label)}".strip()

    def run_title(self, state: RunState) -> str:
        seed = state.record.run.seed
        return self.title if seed is None else f"{self.title} seed {seed}"


def gather(config: Config, selection: Selection, metric: str | None) -> dict[str, list[Group]]:
    """Each job's groups: the chosen ones and all that they rest on. The last stage comes first."""
    catalog = Catalog(config.layout)
    runs = select(config, catalog, selection)
    if not runs:
        raise InputError("no run matches, so there is nothing to report. `hpcjobs status` lists the runs.")
    states = survey(catalog, runs)
    summaries = _summaries(config, [states[run] for run in runs], metric)
    members: dict[Key, list[RunState]] = {}
    for run, state in states.items():
        members.setdefault((run.job, run.group), []).append(state)
    jobs = list(dict.fromkeys(job for job, _ in members))
    labels = _labels(catalog, members)
    addresses = _labels(catalog, [*members, *((job, r.group) for job in jobs for r in catalog.runs(job))])
    groups = [Group(*k, labels[k], addresses[k], found, summaries.get(k)) for k, found in members.items()]
    groups.sort(key=lambda group: _place(group.label))
    return {job: [group for group in groups if group.job == job] for job in reversed(jobs)}


def _summaries(config: Config, states: Sequence[RunState], metric: str | None) -> dict[Key, Summary]:
    # A job with no result still has curves, failures and costs.
    if not metric and not any(s.record.files.spec.result or s.record.result_file.exists() for s in states):
        return {}
    return {(summary.job, summary.group): summary for summary in summarise(config, states, metric)}


def _labels(catalog: Catalog, keys: Iterable[Key]) -> dict[Key, dict[str, str]]:
    return varying({key: catalog.spec(*key).params for key in keys})


def as_number(text: str) -> float | None:
    try:
        return float(text) if abs(float(text)) < 1e150 else None
    except ValueError:
        return None


def _place(label: Label) -> list[tuple[float, str]]:
    return [(math.inf if (n := as_number(value)) is None else n, value) for value in label.values()]


def swept(groups: Sequence[Group]) -> dict[float, str] | None:
    """Each group's value and its spelling, if the groups differ in one number and nothing else."""
    if len({tuple(group.label) for group in groups}) != 1 or len(groups[0].label) != 1:
        return None
    texts = [text for group in groups for text in group.label.values()]
    values = {value: text for text in texts if (value := as_number(text)) is not None}
    return values if len(values) == len(groups) > 1 and "group" not in groups[0].label else None
