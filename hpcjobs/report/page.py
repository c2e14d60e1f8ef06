"""The parts of a report, through the template, to HTML."""

from __future__ import annotations

import base64
import importlib.metadata
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..config.units import format_megabytes, format_seconds
from ..render.script import template_environment
from ..results.formats import interval, number
from . import videos
from .canvas import Plot
from .compute import usage_of
from .curve_plots import Learning, learning_of
from .failures import troubles_of
from .provenance import decisions_of, moment, origins_of
from .score_plots import overall_plot, task_plot
from .scores import Scores, scores_of
from .study import Group


@dataclass(frozen=True)
class Page:
    html: str
    plots: Sequence[Plot]


@dataclass(frozen=True)
class _Section:
    scores: Scores
    overall: Plot | None
    by_task: Plot | None


def build_page(title: str, jobs: Mapping[str, Sequence[Group]], secrets: Sequence[str]) -> Page:
    groups = [group for members in jobs.values() for group in members]
    states = [state for group in groups for state in group.states]
    scores = [found for job, members in jobs.items() for found in scores_of(job, members)]
    sections = [_Section(found, overall_plot(found), task_plot(found)) for found in scores]
    learning: list[Learning] = list(filter(None, (learning_of(*item) for item in jobs.items())))
    html = _fill(
        title=title,
        written=moment(time.time()),
        version=_version(),
        counts={job: Counter(s.state for g in members for s in g.states) for job, members in jobs.items()},
        unverified=sum(not state.verified for state in states),
        sections=sections,
        learning=learning,
        decisions=decisions_of(groups),
        troubles=troubles_of(groups, secrets),
        reel=videos.choose_videos(groups),
        video_budget=f"{videos.MOST_VIDEOS} videos and {videos.MOST_BYTES >> 20} MiB",
        usages={job: usage_of([s for g in members for s in g.states]) for job, members in jobs.items()},
        total=usage_of(states),
        origins=origins_of(groups),
    )
    plots = [plot for section in sections for plot in (section.overall, section.by_task) if plot]
    return Page(html, plots + [plot for found in learning for plot in found.plots])


def _version() -> str:
    try:
        return importlib.metadata.version("hpcjobs")
    except importlib.metadata.PackageNotFoundError:
        return ""


def _fill(**parts: object) -> str:
    environment = template_environment()
    environment.autoescape = True
    environment.filters.update(
        number=number,
        interval=interval,
        base64=lambda data: base64.b64encode(data).decode(),
        duration=lambda seconds: "-" if seconds is None else format_seconds(seconds),
        hours=lambda seconds: "-" if seconds is None else f"{seconds / 3600:,.{3 if seconds < 3600 else 1}f}",
        memory=lambda megabytes: "-" if megabytes is None else format_megabytes(round(megabytes)),
    )
    return environment.get_template("report.html.j2").render(parts)
