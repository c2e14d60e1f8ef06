"""The groups of runs that a report covers, labelled, sorted and arranged in tables."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...config.project import Config
from ...errors import InputError
from ...records.value_text import show
from ...records.values import LARGEST
from ...status.select import Selection, marked_states, select
from ...status.state import RunState
from ...store.catalog import HASHING_FOR_RESULTS
from ...store.combined import open_catalog
from ...store.experiments import GroupKey
from ..external import FileSource, external_groups
from ..groups import ResultGroup, Seed
from ..labels import EXPERIMENT, Described, format_label, heading, picking_labels, short_labels
from ..methods import job_titles
from ..recorded import have_results, recorded_groups
from ..source import Source
from ..summary import SeveralMetrics, Summary, summarise
from .run_folders import RunFolder, external_folder, folder_of, recorded_folder

log = logging.getLogger("hpcjobs")
Label = Mapping[str, str]


@dataclass(frozen=True)
class ReportOptions:
    """`curves` are the metrics to draw. The curves of the jobs in `overlaid` share their figures."""

    metrics: Sequence[str] = ()
    curves: Sequence[str] = ()
    labels: Sequence[str] = ()
    spread: str = "std"
    overlaid: Sequence[str] = ()


@dataclass(frozen=True)
class ReportGroup:
    """A group's summaries and run folders. It has `states` if hpcjobs made its runs, and `files` if not.

    `label` tells it from the report's other groups. `full_label` tells it from all of the job's recorded
    groups, as a suggested command must.
    """

    job: str
    key: GroupKey
    described: Described
    label: Label
    summaries: Sequence[Summary]
    folders: Sequence[RunFolder]
    full_label: Label = field(default_factory=dict)
    states: Sequence[RunState] = ()
    files: Mapping[Seed, Path] = field(default_factory=dict)
    usual: Sequence[str] = ()  # What the labels of its job leave out.

    @property
    def expected(self) -> int:
        return self.summaries[0].expected if self.summaries else len(self.folders)

    @property
    def short_title(self) -> str:
        """As plots show it, which are also used apart from the page."""
        mark = " (outdated)" if any(summary.outdated for summary in self.summaries) else ""
        return (format_label(self.label) or self.job) + mark

    @property
    def title(self) -> str:
        return f"{self.job} {format_label(self.label)}".strip()

    def run_title(self, seed: Seed) -> str:
        return self.title if seed is None else f"{self.title} seed {seed}"


def report_groups(
    source: Source, selection: Selection, metrics: Sequence[str]
) -> dict[str, list[ReportGroup]]:
    """Each job's groups: the selected ones and those upstream of them. The last stage comes first."""
    if isinstance(source, FileSource):
        groups = _external_groups(source, selection, metrics)
    else:
        groups = _recorded_groups(source, selection, metrics)
    stages = [group.job for group in (groups if isinstance(source, FileSource) else reversed(groups))]
    jobs = dict.fromkeys([*(job for job, _ in selection.only if job in stages), *stages])
    groups.sort(key=lambda group: (selection.place(group.job, group.key[1]), _sort_key(group.label)))
    return {job: [group for group in groups if group.job == job] for job in jobs}


def _recorded_groups(config: Config, selection: Selection, metrics: Sequence[str]) -> list[ReportGroup]:
    catalog = open_catalog(config.layout, HASHING_FOR_RESULTS)
    runs = select(config, catalog, selection)
    if not runs:
        raise InputError("no run matches, so there is nothing to report. `hpcjobs status` lists the runs.")
    states = marked_states(config, catalog, runs)
    chosen = [states[run] for run in runs]
    # A job with no result still has curves, failures and costs.
    has_results = metrics or have_results(chosen)
    summaries = _by_group(
        _summaries(recorded_groups(config, catalog, chosen, metrics), metrics) if has_results else []
    )
    members: dict[GroupKey, list[RunState]] = {}
    for run, state in states.items():
        members.setdefault((run.job, run.group), []).append(state)
    jobs = dict.fromkeys(job for job, _ in members)
    described = {key: Described(catalog.spec(*key).params, catalog.experiments.get(*key)) for key in members}
    labels = short_labels(described)
    recorded_keys = [*members, *(run[:2] for job in jobs for run in catalog.runs(job))]
    full_labels = picking_labels({key: catalog.spec(*key).params for key in recorded_keys})
    subgroups: dict[GroupKey, list[list[Summary]]] = {}
    for (job, name), found in summaries.items():
        subgroups.setdefault((job, name.rpartition("/")[2]), []).append(found)
    groups = []
    for key, remaining in members.items():
        for found in subgroups.get(key) or [[]]:
            # Where the results split a group, each run goes to the first part that has its seed.
            seeds = {seed for summary in found for seed in (*summary.results, *summary.missing)}
            own = [state for state in remaining if state.record.run.seed in seeds] if found else remaining
            remaining = [state for state in remaining if state.record.run.seed not in seeds]
            recorded = catalog.spec(*key).params
            from_results = {n: show(v) for s in found for n, v in s.params.items() if n not in recorded}
            groups.append(
                ReportGroup(
                    job=key[0],
                    key=(key[0], found[0].group) if found else key,
                    described=found[0].source.described if found else described[key],
                    label=labels.of[key] | from_results,
                    summaries=found,
                    folders=list(map(recorded_folder, own)),
                    full_label=full_labels[key],
                    states=own,
                    usual=labels.usual_line(key[0]),
                )
            )
    return groups


def _external_groups(files: FileSource, selection: Selection, metrics: Sequence[str]) -> list[ReportGroup]:
    found = external_groups(files, selection, metrics)
    if not found:
        raise InputError("no file matches those parameters. Leave them out to report on all.")
    summaries = _by_group(_summaries(found, metrics))
    labels = short_labels({(group.job, group.name): group.described for group in found}).of
    titles = job_titles(files.patterns) if len(files.patterns) > 1 else {files.patterns[0]: "results"}
    owners = Counter(folder_of(path) for group in found for path in group.files.values())
    return [
        ReportGroup(
            job=re.sub(r"[^\w-]+", "_", titles[group.job]),
            key=(key := (group.job, group.name)),
            described=group.described,
            label=labels[key],
            summaries=summaries.get(key, []),
            folders=[external_folder(group, seed, owners) for seed in group.files],
            files=group.files,
        )
        for group in found
    ]


def _summaries(groups: Sequence[ResultGroup], metrics: Sequence[str]) -> list[Summary]:
    """Logs with no obvious score still have curves, so a job's table is then left out."""
    if metrics:
        return summarise(groups, metrics)
    found = []
    for job in dict.fromkeys(group.job for group in groups):
        own = [group for group in groups if group.job == job]
        try:
            found += summarise(own, [])
        except SeveralMetrics as error:
            log.warning("%s", error)
    return found


def _by_group(summaries: Iterable[Summary]) -> dict[GroupKey, list[Summary]]:
    found: dict[GroupKey, list[Summary]] = {}
    for summary in summaries:
        found.setdefault((summary.job, summary.group), []).append(summary)
    return found


def _as_number(text: str) -> float | None:
    try:
        return float(text) if abs(float(text)) < LARGEST else None
    except ValueError:
        return None


def _sort_key(label: Label) -> list[tuple[float, str]]:
    if EXPERIMENT in label:
        return []
    return [(math.inf if (n := _as_number(value)) is None else n, value) for value in label.values()]


def swept_values(groups: Sequence[ReportGroup]) -> dict[float, str] | None:
    """Each group's value as a number and as text, if the groups differ only in one numeric parameter."""
    if len({tuple(group.label) for group in groups}) != 1 or len(groups[0].label) != 1:
        return None
    texts = [text for group in groups for text in group.label.values()]
    values = {value: text for text in texts if (value := _as_number(text)) is not None}
    return values if len(values) == len(groups) > 1 and EXPERIMENT not in groups[0].label else None


@dataclass(frozen=True)
class ScoreTable:
    """One job's groups on one metric, which share a table and a plot. `name` is safe as a file name."""

    name: str
    job: str
    metric: str
    rows: Sequence[tuple[ReportGroup, Summary]]

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(name for group, _ in self.rows for name in group.label))

    @property
    def headings(self) -> list[str]:
        return [heading(name, self.parameters) for name in self.parameters]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for _, summary in self.rows for task in summary.tasks))


def score_tables(job: str, groups: Sequence[ReportGroup]) -> Iterator[ScoreTable]:
    """A table for each metric. Groups from an earlier definition of the job may have another default."""
    by_metric: dict[str, list[tuple[ReportGroup, Summary]]] = {}
    for group in groups:
        for summary in group.summaries:
            by_metric.setdefault(summary.metric, []).append((group, summary))
    for position, (metric, rows) in enumerate(by_metric.items(), 1):
        yield ScoreTable(job if position == 1 else f"{job}-metric{position}", job, metric, rows)
