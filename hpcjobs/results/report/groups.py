"""The groups of runs that a report covers, labelled, sorted and arranged in tables."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...config.project import Config
from ...errors import InputError
from ...records.values import LARGEST, show
from ...status.select import Selection, marked_states, select
from ...status.state import RunState
from ...store.catalog import HASHING_FOR_RESULTS, Catalog
from ..external import FileSource, external_groups
from ..groups import Seed
from ..labels import GroupKey, distinguishing_labels, format_label
from ..recorded import have_results, recorded_groups
from ..source import Source
from ..summary import Summary, summarise

Label = Mapping[str, str]


@dataclass(frozen=True)
class RunFolder:
    """Where one run keeps its curves and videos. A run made elsewhere has no state."""

    seed: Seed
    path: Path
    state: str | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.state not in (None, "done")


@dataclass(frozen=True)
class ReportGroup:
    """A group's summaries and run folders. It has `states` if hpcjobs made its runs, and `files` if not.

    `label` tells it from the report's other groups. `full_label` tells it from all of the job's recorded
    groups, as a suggested command must.
    """

    job: str
    label: Label
    summaries: Sequence[Summary]
    folders: Sequence[RunFolder]
    full_label: Label = field(default_factory=dict)
    states: Sequence[RunState] = ()
    files: Mapping[Seed, Path] = field(default_factory=dict)

    @property
    def expected(self) -> int:
        return self.summaries[0].expected if self.summaries else len(self.states)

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
    jobs = reversed(dict.fromkeys(group.job for group in groups))
    groups.sort(key=lambda group: _sort_key(group.label))
    return {job: [group for group in groups if group.job == job] for job in jobs}


def _recorded_groups(config: Config, selection: Selection, metrics: Sequence[str]) -> list[ReportGroup]:
    catalog = Catalog(config.layout, budget=HASHING_FOR_RESULTS)
    runs = select(config, catalog, selection)
    if not runs:
        raise InputError("no run matches, so there is nothing to report. `hpcjobs status` lists the runs.")
    states = marked_states(config, catalog, runs)
    chosen = [states[run] for run in runs]
    # A job with no result still has curves, failures and costs.
    has_results = metrics or have_results(chosen)
    summaries = _by_group(
        summarise(recorded_groups(config, catalog, chosen, metrics), metrics) if has_results else []
    )
    members: dict[GroupKey, list[RunState]] = {}
    for run, state in states.items():
        members.setdefault((run.job, run.group), []).append(state)
    jobs = dict.fromkeys(job for job, _ in members)
    labels = _labels(catalog, members)
    full_labels = _labels(catalog, [*members, *((job, r.group) for job in jobs for r in catalog.runs(job))])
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
            folders = [RunFolder(s.record.run.seed, s.record.files.out, s.state) for s in own]
            groups.append(
                ReportGroup(key[0], labels[key] | from_results, found, folders, full_labels[key], own)
            )
    return groups


def _external_groups(files: FileSource, selection: Selection, metrics: Sequence[str]) -> list[ReportGroup]:
    found = external_groups(files, selection, metrics)
    if not found:
        raise InputError("no file matches those parameters. Leave them out to report on all.")
    summaries = _by_group(summarise(found, metrics))
    labels = distinguishing_labels({(group.job, group.name): group.params for group in found})
    # Curves and videos in a folder that several runs share cannot be given to any of them.
    owners = Counter(path.parent for group in found for path in group.files.values())
    groups = []
    for group in found:
        key = group.job, group.name
        folders = [
            RunFolder(seed, path.parent) for seed, path in group.files.items() if owners[path.parent] == 1
        ]
        groups.append(ReportGroup("results", labels[key], summaries[key], folders, files=group.files))
    return groups


def _by_group(summaries: Iterable[Summary]) -> dict[GroupKey, list[Summary]]:
    found: dict[GroupKey, list[Summary]] = {}
    for summary in summaries:
        found.setdefault((summary.job, summary.group), []).append(summary)
    return found


def _labels(catalog: Catalog, keys: Iterable[GroupKey]) -> dict[GroupKey, dict[str, str]]:
    return distinguishing_labels({key: catalog.spec(*key).params for key in keys})


def _as_number(text: str) -> float | None:
    try:
        return float(text) if abs(float(text)) < LARGEST else None
    except ValueError:
        return None


def _sort_key(label: Label) -> list[tuple[float, str]]:
    return [(math.inf if (n := _as_number(value)) is None else n, value) for value in label.values()]


def swept_values(groups: Sequence[ReportGroup]) -> dict[float, str] | None:
    """Each group's value as a number and as text, if the groups differ only in one numeric parameter."""
    if len({tuple(group.label) for group in groups}) != 1 or len(groups[0].label) != 1:
        return None
    texts = [text for group in groups for text in group.label.values()]
    values = {value: text for text in texts if (value := _as_number(text)) is not None}
    return values if len(values) == len(groups) > 1 and "group" not in groups[0].label else None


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
