"""Learning curves: a panel for each metric, a colour for each group and a line for each seed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from .canvas import COLOURS, PAGE_WIDTH, Plot, lettering, panels
from .curves import Curves, read_curves
from .study import Group

MOST_METRICS = 9


@dataclass(frozen=True)
class Learning:
    job: str
    plots: Sequence[Plot]
    notes: Sequence[str]


@dataclass(frozen=True)
class _Bundle:
    group: Group
    runs: Sequence[Curves]


def learning_of(job: str, groups: Sequence[Group]) -> Learning | None:
    by_axis: dict[str, list[_Bundle]] = {}
    notes = []
    for group in groups:
        read = [(folder, curves) for folder in group.folders if (curves := read_curves(folder.path))]
        for folder, curves in read:
            remarks = [*[f"the run is {folder.state}"] * folder.is_unfinished, *curves.notes]
            notes += [f"{group.run_title(folder.seed)}: {'; '.join(remarks)}"] if remarks else []
        for axis in dict.fromkeys(curves.axis for _, curves in read if curves.lines):
            runs = [curves for _, curves in read if curves.lines and curves.axis == axis]
            by_axis.setdefault(axis, []).append(_Bundle(group, runs))
    # More groups than colours could not be told apart in one figure.
    sheets = [b[n : n + len(COLOURS)] for b in by_axis.values() for n in range(0, len(b), len(COLOURS))]
    plots = [_plot(f"{job}-curves" + f"-{n}" * (len(sheets) > 1), s) for n, s in enumerate(sheets, 1)]
    return Learning(job, plots, notes) if plots or notes else None


def _plot(name: str, bundles: Sequence[_Bundle]) -> Plot:
    metrics = list(dict.fromkeys(m for bundle in bundles for run in bundle.runs for m in run.lines))
    shown = metrics[:MOST_METRICS]
    titles = [f"{lettering(b.group.short_title)} (n={len(b.runs)}/{b.group.expected})" for b in bundles]
    figure, grid = panels(len(shown), 2 if len(shown) == 4 else 3, (PAGE_WIDTH, 2.1))
    for axes, metric in zip(grid, shown, strict=True):
        _panel(axes, metric, bundles)
    _legend(figure, titles)
    caption = "Each line is one seed, unsmoothed. n is seeds with a curve / seeds asked for."
    if len(shown) < len(metrics):
        caption += f" The first {len(shown)} of {len(metrics)} metrics."
    return Plot(name, caption, figure)


def _panel(axes: Axes, metric: str, bundles: Sequence[_Bundle]) -> None:
    finite: list[float] = []
    for bundle, colour in zip(bundles, COLOURS, strict=False):
        for points in filter(None, (run.lines.get(metric) for run in bundle.runs)):
            steps, values = zip(*points, strict=True)
            finite += filter(math.isfinite, values)
            marker = "." if len(points) < 12 else ""  # A lone point draws no line.
            axes.plot(steps, values, color=colour, linewidth=0.9, alpha=0.8, marker=marker, markersize=3)
    if "loss" in metric.lower() and finite and 0 < 20 * min(finite) < max(finite):
        axes.set_yscale("log")
        if max(finite) < 1000 * min(finite):
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")  # The default writes formulas, which are turned off.
        axes.minorticks_off()
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.set(xlabel=bundles[0].runs[0].axis, ylabel=lettering(metric, 26))
    axes.grid()


def _legend(figure: Figure, titles: Sequence[str]) -> None:
    lines = [line for title in titles for line in title.split("\n")]
    across = max(1, min(len(titles), 4, 105 // (max(map(len, lines)) + 8)))
    marks = [Line2D([], [], color=colour) for colour in COLOURS[: len(titles)]]
    legend = figure.legend(marks, ["-"] * len(titles), loc="outside upper center", ncols=across)
    # Set afterwards, because some releases of matplotlib drop a label that starts with an underscore.
    for text, title in zip(legend.get_texts(), titles, strict=True):
        text.set_text(title)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * math.ceil(len(lines) / across))
