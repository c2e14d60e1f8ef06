"""Fill the template report.html.j2 with the report's tables, plots and sections."""

from __future__ import annotations

import base64
import importlib.metadata
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...config.units import format_megabytes, format_seconds
from ...render.script import template_environment
from ..formats import format_interval, format_number, names_beside, titled_notes
from ..summary import BESIDE
from .curve_plots import learning_curves
from .groups import ReportGroup, ReportOptions, ScoreTable, score_tables
from .plots import Plot, overall_plot, task_plot
from .sections import (
    MAX_VIDEO_BYTES,
    MAX_VIDEOS,
    choose_videos,
    failures_of,
    format_time,
    gates_of,
    provenance_of,
    usage_of,
)


@dataclass(frozen=True)
class Page:
    html: str
    plots: Sequence[Plot]


@dataclass(frozen=True)
class _Section:
    scores: ScoreTable
    overall: Plot | None
    by_task: Plot | None

    @property
    def notes(self) -> list[str]:
        """All but those on missing seeds, which have a list of their own."""
        groups, summaries = zip(*self.scores.rows, strict=True)
        found = titled_notes([replace(s, missing={}) for s in summaries], [group.title for group in groups])
        return [*groups[0].usual, *(f"{title}: {note}" if title else note for title, note in found)]


def build_page(
    title: str, jobs: Mapping[str, Sequence[ReportGroup]], options: ReportOptions, secrets: Sequence[str]
) -> Page:
    groups = [group for members in jobs.values() for group in members]
    states = [state for group in groups for state in group.states]
    scores = [found for job, members in jobs.items() for found in score_tables(job, members)]
    sections = [_Section(found, overall_plot(found), task_plot(found)) for found in scores]
    learning = learning_curves(jobs, options)
    html = _render(
        title=title,
        written=format_time(time.time()),
        version=_version(),
        counts={job: Counter(s.state for g in members for s in g.states) for job, members in jobs.items()},
        unverified=sum(not state.verified for state in states),
        sections=sections,
        learning=learning,
        gates=gates_of(groups),
        failures=failures_of(groups, secrets),
        videos=choose_videos(groups),
        video_budget=f"{MAX_VIDEOS} videos and {MAX_VIDEO_BYTES >> 20} MiB",
        usages={job: usage_of([s for g in members for s in g.states]) for job, members in jobs.items()},
        total=usage_of(states),
        provenance=provenance_of(groups),
    )
    plots = [plot for section in sections for plot in (section.overall, section.by_task) if plot]
    return Page(html, plots + [plot for found in learning for plot in found.plots])


def _version() -> str:
    try:
        return importlib.metadata.version("hpcjobs")
    except importlib.metadata.PackageNotFoundError:
        return ""


def _render(**parts: object) -> str:
    environment = template_environment()
    environment.autoescape = True
    environment.filters.update(
        number=format_number,
        interval=format_interval,
        base64=lambda data: base64.b64encode(data).decode(),
        duration=lambda seconds: "-" if seconds is None else format_seconds(seconds),
        hours=lambda seconds: "-" if seconds is None else f"{seconds / 3600:,.{3 if seconds < 3600 else 1}f}",
        memory=lambda megabytes: "-" if megabytes is None else format_megabytes(round(megabytes)),
    )
    return environment.get_template("report.html.j2").render(parts, BESIDE=BESIDE, names_beside=names_beside)
