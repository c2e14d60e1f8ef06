"""Learning curves: each method's mean over its seeds, with a band."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from ...errors import InputError, suggest
from ...records.columns import base_name
from ...records.metric_names import is_rate, split_metric, value_range
from ...records.rows import MIN_STEP_FRACTION
from ..methods import Methods, Relabelling, find_methods, task_of
from ..statistics import t95
from .curves import MAX_POINTS, Curves, Line, read_curves
from .groups import ReportGroup, ReportOptions
from .plots import COLOURS, PAGE_WIDTH, Plot, column_count, fit_text, panel_grid
from .run_folders import RunFolder

MAX_METRICS = 9
MAX_PANELS = 12
# A run logs this when it has learned its task. Without such seeds, a mean would show only the slow ones.
_STOPPED_EARLY = "stopped_early"


@dataclass(frozen=True)
class LearningCurves:
    job: str
    plots: Sequence[Plot]
    notes: Sequence[str]


@dataclass(frozen=True)
class _GroupCurves:
    group: ReportGroup
    method: str
    task: str
    runs: Sequence[tuple[RunFolder, Curves]]

    def lines(self, metric: str, axis: str) -> tuple[list[Line], list[Line]]:
        """The seeds in the mean, and those apart from it: they ended early, or badly."""
        found = [(run, own.lines[metric]) for run, own in self.runs if metric in own.lines]
        found = [(run, line) for run, line in found if line.axis == axis]
        end = max((line.points[-1][0] for run, line in found if run.is_sound), default=0)
        stopped = [run for run, own in self.runs if _STOPPED_EARLY in own.lines]
        found = [(run, _held_until(end, line) if run in stopped else line) for run, line in found]
        counts = [
            run.is_sound and line.points[-1][0] >= min(end, MIN_STEP_FRACTION * end) for run, line in found
        ]
        lines = [line for _, line in found]
        return [*itertools.compress(lines, counts)], [
            line for line, own in zip(lines, counts, strict=True) if not own
        ]


def _held_until(end: float, line: Line) -> Line:
    step, value = line.points[-1]
    return replace(line, points=[*line.points, (end, value)]) if step < end else line


@dataclass(frozen=True)
class _Panel:
    task: str
    metric: str
    axis: str


def learning_curves(
    jobs: Mapping[str, Sequence[ReportGroup]], options: ReportOptions
) -> list[LearningCurves]:
    """Each job has figures of its own. The jobs that the user has named together share theirs."""
    sets: dict[str, list[ReportGroup]] = {}
    for job in [*options.overlaid, *(job for job in jobs if job not in options.overlaid)]:
        sets.setdefault("-".join(options.overlaid) if job in options.overlaid else job, []).extend(
            jobs.get(job, ())
        )
    methods = {name: _methods(own) for name, own in sets.items()}
    read = {
        name: [_read(group, methods[name].names[group.key]) for group in own] for name, own in sets.items()
    }
    every = [group for own in read.values() for group in own]
    metrics = {metric for group in every for _, curves in group.runs for metric in curves.lines}
    if unknown := [metric for metric in options.curves if metric not in metrics]:
        advice = suggest(unknown[0], sorted(metrics)[:60])
        raise InputError(f'--curve: no run has logged "{unknown[0]}". {advice}')
    aliases = {name: words for own in methods.values() for name, words in own.aliases.items()}
    relabel = Relabelling(options.labels, aliases, [*metrics, *(group.task for group in every)])
    found = [
        LearningCurves(name, list(_plots(name, own, options, relabel)), list(_notes(own)))
        for name, own in read.items()
    ]
    return [curves for curves in found if curves.plots or curves.notes]


def _methods(groups: Sequence[ReportGroup]) -> Methods:
    described = {group.key: group.described for group in groups}
    return find_methods(described, {key: [task_of(own.params)] for key, own in described.items()})


def _read(group: ReportGroup, method: str) -> _GroupCurves:
    runs = [(run, curves) for run in group.folders if (curves := read_curves(run.logs, run.table))]
    return _GroupCurves(group, method, task_of(group.described.params), runs)


def _notes(groups: Sequence[_GroupCurves]) -> Iterator[str]:
    for group in groups:
        for run, curves in group.runs:
            if remarks := [*([f"the run is {run.state}"] if run.is_unfinished else []), *curves.notes]:
                yield f"{group.group.run_title(run.seed)}: {'; '.join(remarks)}"


def _by_interest(groups: Sequence[_GroupCurves]) -> list[str]:
    """The score, then a few each of successes, losses and returns, then the rest. Flat lines come last."""
    lines: dict[str, list[Line]] = {}
    for name, line in (item for group in groups for _, curves in group.runs for item in curves.lines.items()):
        lines.setdefault(name, []).append(line)
    flat = {
        name
        for name, own in lines.items()
        if all(len({f"{v:.9g}" for _, v in line.points}) < 2 for line in own)
    }
    clocks = {
        name
        for name in lines
        if re.search(r"(?i)time|fps|sps|per_s|_idle|(?<![a-z])(lr|learning_rate)", name)
    }
    rest = sorted(
        lines, key=lambda name: (name in flat, name in clocks, "eval" not in name, -len(lines[name]))
    )
    scores = [split_metric(summary.metric)[0] for group in groups for summary in group.group.summaries]
    successes = [name for name in rest if is_rate(base_name(name))]
    losses = [name for name in rest if "loss" in base_name(name) and name not in flat]
    returns = [name for name in rest if re.search("return|rew|^r$", base_name(name)) and name not in flat]
    first = list(dict.fromkeys([*(name for name in scores if name in lines), *successes]))
    first[1:] = [name for name in first[1:] if name not in flat]
    pairs = (
        own for name in first[:3] for own in (name, name.removesuffix("_once") + "_at_end") if own in lines
    )
    return list(dict.fromkeys([*pairs, *losses[:3], *returns[:2], *rest]))


def _plots(
    name: str, groups: Sequence[_GroupCurves], options: ReportOptions, relabel: Relabelling
) -> Iterator[Plot]:
    groups = [group for group in groups if any(curves.lines for _, curves in group.runs)]
    figures: list[tuple[list[_Panel], str]] = []
    tasks = relabel.ordered(group.task for group in groups)
    if options.curves:
        panels = _panels(groups, tasks, options.curves)
        figures = [(panels[first : first + MAX_PANELS], "") for first in range(0, len(panels), MAX_PANELS)]
    for task in () if options.curves else tasks:
        metrics = _by_interest([group for group in groups if group.task == task])
        more = (
            f" {MAX_METRICS} of {len(metrics)} metrics; name others with --curve."
            if len(metrics) > MAX_METRICS
            else ""
        )
        figures.append((_panels(groups, [task], metrics[:MAX_METRICS]), more))
    # More methods than colours could not be told apart in one figure.
    methods = list(dict.fromkeys(map(relabel, relabel.ordered(group.method for group in groups))))
    pages = [
        dict(zip(methods[first:], COLOURS, strict=False)) for first in range(0, len(methods), len(COLOURS))
    ]
    drawn = [
        (own, colours, shown, more)
        for panels, more in figures
        for colours in pages
        if (own := [group for group in groups if relabel(group.method) in colours])
        if (
            shown := [
                panel
                for panel in panels
                if any(any(g.lines(panel.metric, panel.axis)) for g in own if g.task == panel.task)
            ]
        )
    ]
    for number, (own, colours, shown, more) in enumerate(drawn, 1):
        figure, caption = _figure(own, colours, shown, options.spread, relabel, has_tasks=len(tasks) > 1)
        yield Plot(f"{name}-curves-{number}" if len(drawn) > 1 else f"{name}-curves", caption + more, figure)


def _panels(groups: Sequence[_GroupCurves], tasks: Sequence[str], metrics: Sequence[str]) -> list[_Panel]:
    """A metric that some log by step and others by epoch gets a panel for each."""
    found = (
        _Panel(task, metric, curves.lines[metric].axis)
        for metric in metrics
        for task in tasks
        for group in groups
        for _, curves in group.runs
        if group.task == task and metric in curves.lines
    )
    return list(dict.fromkeys(found))


def _figure(
    groups: Sequence[_GroupCurves],
    colours: Mapping[str, str],
    panels: Sequence[_Panel],
    spread: str,
    relabel: Relabelling,
    has_tasks: bool,
) -> tuple[Figure, str]:
    size = (PAGE_WIDTH / 2, 2.3) if len(panels) == 1 else (PAGE_WIDTH, 2.1)
    figure, grid = panel_grid(len(panels), column_count(len(panels)), size)
    counts: dict[str, set[int]] = {}
    members: dict[str, list[ReportGroup]] = {}
    every: list[Line] = []
    has_strays, tasks = False, {panel.task for panel in panels}
    for axes, panel in zip(grid, panels, strict=True):
        values = []
        for group in (group for group in groups if group.task == panel.task):
            method, (counted, apart) = relabel(group.method), group.lines(panel.metric, panel.axis)
            if counted or apart:
                _draw_group(axes, panel.metric, counted, apart, colours[method], spread)
                counts.setdefault(method, set()).add(len(counted))
                members.setdefault(method, []).append(group.group)
            values += [
                value for line in (*counted, *apart) for _, value in line.points if math.isfinite(value)
            ]
            every, has_strays = [*every, *counted, *apart], has_strays or bool(apart)
        _set_axes(axes, panel, values)
        axes.set(
            ylabel=fit_text(relabel(panel.metric), 26),
            title=fit_text(relabel(panel.task), 30) if len(tasks) > 1 else "",
        )
    _legend(
        figure,
        {
            _legend_title(name, counts[name], members[name]): colours[name]
            for name in colours
            if name in counts
        },
    )
    if has_tasks and len(tasks) == 1:
        figure.legends[0].set_title(fit_text(relabel(panels[0].task)))
    band = "± one standard deviation" if spread == "std" else "with its 95% interval"
    caption = f"The mean over seeds at each step, {band}. n is seeds in the mean / seeds asked for."
    caption += (
        " A dashed line is a seed that ended early or badly, and is not in the mean." if has_strays else ""
    )
    if any(_STOPPED_EARLY in curves.lines for group in groups for _, curves in group.runs):
        caption += " A seed that stopped early, with its task learned, keeps its last value."
    if any(line.is_thinned for line in every):
        caption += f" A metric with over {MAX_POINTS} values is averaged over short stretches of steps."
    return figure, caption


def _legend_title(name: str, counts: set[int], groups: Sequence[ReportGroup]) -> str:
    seeds = "-".join(map(str, sorted({min(counts), max(counts)})))
    mark = ", outdated" if any(summary.outdated for group in groups for summary in group.summaries) else ""
    mark += ", running" if any(run.state == "running" for group in groups for run in group.folders) else ""
    return f"{fit_text(name)} (n={seeds}/{max(group.expected for group in groups)}{mark})"


def aligned(lines: Sequence[Line]) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The steps that all the seeds cover, and each seed's values there, interpolated."""
    arrays = [numpy.array(line.points) for line in lines]
    first, last = max(own[0, 0] for own in arrays), min(own[-1, 0] for own in arrays)
    steps = numpy.unique([first, last, *max(arrays, key=len)[:, 0]])
    steps = steps[(first <= steps) & (steps <= last)]
    return steps, numpy.array([numpy.interp(steps, own[:, 0], own[:, 1]) for own in arrays])


def _draw_group(
    axes: Axes, metric: str, counted: Sequence[Line], apart: Sequence[Line], colour: str, spread: str
) -> None:
    steps, values = aligned(counted) if counted else (numpy.empty(0), numpy.empty(0))
    for line in apart if len(steps) else (*counted, *apart):
        marker = "." if len(line.points) < 2 else ""  # A lone point draws no line.
        axes.plot(
            *zip(*line.points, strict=True),
            color=colour,
            linewidth=0.7,
            linestyle="--",
            alpha=0.7,
            marker=marker,
        )
    if not len(steps):
        return
    mean = values.mean(axis=0)
    axes.plot(steps, mean, color=colour, linewidth=1.2, marker="." if len(steps) < 12 else "", markersize=4)
    if len(values) > 1 and numpy.isfinite(mean).any():
        half = values.std(axis=0, ddof=1) * (
            1 if spread == "std" else t95(len(values) - 1) / math.sqrt(len(values))
        )
        limits = value_range(metric, values[numpy.isfinite(values)].tolist())
        axes.fill_between(
            steps, *numpy.clip([mean - half, mean + half], *limits), color=colour, alpha=0.2, linewidth=0
        )


def _set_axes(axes: Axes, panel: _Panel, values: Sequence[float]) -> None:
    if "loss" in base_name(panel.metric) and values and 0 < 20 * min(values) < max(values):
        axes.set(yscale="log", ylim=(min(values) / 1.5, max(values) * 1.5))
        if max(values) < 1000 * min(values):
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")  # The default writes formulas, which are turned off.
        axes.minorticks_off()
    elif values and value_range(panel.metric, values) == (0, 1):
        axes.set_ylim(-0.03, 1.03)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.set_xlabel(fit_text(panel.axis))
    axes.grid()


def _legend(figure: Figure, colours: Mapping[str, str]) -> None:
    lines = [line for title in colours for line in title.split("\n")]
    room = round(105 * figure.get_figwidth() / PAGE_WIDTH)
    columns = max(1, min(len(colours), 4, room // (max(map(len, lines)) + 8)))
    marks = [Line2D([], [], color=colour) for colour in colours.values()]
    legend = figure.legend(marks, ["-"] * len(colours), loc="outside upper center", ncols=columns)
    # Set afterwards, because some releases of matplotlib drop a label that starts with an underscore.
    for text, title in zip(legend.get_texts(), colours, strict=True):
        text.set_text(title)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * math.ceil(len(lines) / columns))
