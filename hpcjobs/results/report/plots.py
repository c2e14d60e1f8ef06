"""The report's plots: each seed as a dot beside the mean and its interval."""

from __future__ import annotations

import functools
import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from ...records.contents import some_names
from ..summary import Series
from .groups import ScoreTable, swept_values

PAGE_WIDTH = 6.75  # Inches: the text of a two-column paper.
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE = {
    "text.parse_math": False,  # Otherwise a parameter with two dollar signs becomes a formula.
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "figure.labelsize": 8,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "hpcjobs",
    "savefig.dpi": 300,
}
_NO_DATES: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, file_format: str) -> bytes:
        stream = io.BytesIO()
        self.figure.savefig(stream, format=file_format, metadata=_NO_DATES.get(file_format))
        return stream.getvalue()


def plot_style() -> AbstractContextManager[Any]:
    """The style for drawing and saving. It ignores the user's matplotlibrc, which may send text to TeX."""
    return matplotlib.style.context(["default", _STYLE])


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(FT2Font(font_manager.findfont("DejaVu Sans")).get_charmap())


def fit_text(text: str, width: int = 40, max_lines: int = 3) -> str:
    """Wrap the text, and escape what the font cannot draw. If it is too long, its middle is cut."""
    plain = "".join(c if c.isprintable() and ord(c) in _glyphs() else ascii(c)[1:-1] for c in text)
    lines = textwrap.wrap(plain, width, break_on_hyphens=False)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = ["…" + plain[1 - width :]]
    return "\n".join(lines)


def panel_grid(
    count: int, columns: int, size: tuple[float, float], **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels. `size` is that of one row of panels, in inches."""
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0], size[1] * rows))
    grid = list(figure.subplots(rows, min(count, columns), squeeze=False, **sharing).flat)
    for position in range(count, len(grid)):
        grid[position].remove()
        grid[position - columns].tick_params(labelbottom=True)
    return figure, grid[:count]


MAX_TICKS = 8
MAX_TASK_PANELS = 12
_SEED_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 3.5,
    "color": COLOURS[0],
    "alpha": 0.7,
    "markeredgewidth": 0,
}
_MEAN_STYLE: dict[str, Any] = {"marker": "D", "markersize": 3.5, "color": "black", "linewidth": 1.1}


@dataclass(frozen=True)
class _Row:
    name: str
    series: Series | None
    expected: int

    @property
    def count(self) -> str:
        return f"{self.series.estimate.n if self.series else 0}/{self.expected}"


def overall_plot(scores: ScoreTable) -> Plot | None:
    rows = [_Row(group.short_title, summary.overall, summary.expected) for group, summary in scores.rows]
    if not any(summary.overall.scores for _, summary in scores.rows):
        return None
    return Plot(scores.name, _caption(scores.metric), _scores_figure(scores, {"": rows}))


def task_plot(scores: ScoreTable) -> Plot | None:
    if not scores.tasks:
        return None
    name, caption = f"{scores.name}-tasks", _caption(f"{scores.metric} on each task")
    if len(scores.rows) == 1:
        summary = scores.rows[0][1]
        rows = [_Row(task, series, summary.expected) for task, series in summary.tasks.items()]
        mark = " (outdated)" if summary.outdated else ""
        return Plot(name, caption, _rows_figure({"": rows}, scores.metric + mark))
    by_task = {
        task: [_Row(group.short_title, s.tasks.get(task), s.expected) for group, s in scores.rows]
        for task in scores.tasks[:MAX_TASK_PANELS]
    }
    if len(by_task) < len(scores.tasks):
        caption += f" The first {len(by_task)} of {len(scores.tasks)} tasks."
    return Plot(name, caption, _scores_figure(scores, by_task))


def _caption(what: str) -> str:
    return f"{what}: each seed, the mean and its 95% interval. n is seeds with a value / seeds asked for."


def _scores_figure(scores: ScoreTable, by_title: Mapping[str, Sequence[_Row]]) -> Figure:
    groups = [group for group, _ in scores.rows]
    if values := swept_values(groups):
        outdated = [text for text, (_, s) in zip(values.values(), scores.rows, strict=True) if s.outdated]
        mark = f" (outdated: {some_names(outdated)})" if outdated else ""
        return _sweep_figure(by_title, scores.metric, next(iter(groups[0].label)) + mark, values)
    return _rows_figure(by_title, scores.metric)


def column_count(count: int) -> int:
    return 2 if count == 4 else 3


def _sweep_figure(
    by_title: Mapping[str, Sequence[_Row]], metric: str, parameter: str, values: Mapping[float, str]
) -> Figure:
    """A panel for each title, with the swept parameter on the x axis."""
    is_narrow = len(by_title) == 1 and len(values) <= 5
    size = (PAGE_WIDTH / 2 if is_narrow else PAGE_WIDTH, 2.7 if len(by_title) <= 3 else 2.2)
    figure, grid = panel_grid(len(by_title), column_count(len(by_title)), size, sharey=True)
    for axes, (title, rows) in zip(grid, by_title.items(), strict=True):
        _parameter_axis(axes, values, rows, MAX_TICKS if len(grid) == 1 else 4)
        means = [row.series.estimate.mean if row.series else None for row in rows]
        trend = [float("nan") if mean is None else mean for mean in means]
        axes.plot(list(values), trend, color="#999999", linewidth=0.8)
        for value, row in zip(values, rows, strict=True):
            _draw_series(axes, value, row.series, vertical=True, spread=len(values) <= MAX_TICKS)
        axes.set_title(fit_text(title, 30))
        axes.grid(axis="y")
    if len(grid) == 1:
        grid[0].set(xlabel=fit_text(parameter), ylabel=fit_text(metric, 34))
    else:
        figure.supxlabel(fit_text(parameter))
        figure.supylabel(fit_text(metric, 34))
    _scores_legend(figure)
    return figure


def _parameter_axis(axes: Axes, values: Mapping[float, str], rows: Sequence[_Row], max_ticks: int) -> None:
    positions = list(values)
    # A sweep by factors, such as 1, 4, 16, has its middle value far to the left on a linear axis.
    middle = (positions[len(positions) // 2] + positions[(len(positions) - 1) // 2]) / 2
    if positions[0] > 0 and middle - positions[0] < 0.35 * (positions[-1] - positions[0]):
        axes.set_xscale("log")
    ticks = [f"{v:.4g}" if len(text) > 7 else text for v, text in values.items()]
    stride = math.ceil(len(positions) / max_ticks)
    if stride == 1:
        ticks = [f"{tick}\nn={row.count}" for tick, row in zip(ticks, rows, strict=True)]
    axes.set_xticks(positions[::stride], ticks[::stride])
    axes.minorticks_off()
    # A value with no finished seed keeps its place.
    axes.update_datalim([(at, 0) for at in positions], updatey=False)
    axes.margins(x=0.14 if stride == 1 else 0.04)


def _rows_figure(by_title: Mapping[str, Sequence[_Row]], metric: str) -> Figure:
    """A panel for each title and a row for each group, which suits long labels and many groups."""
    names = [fit_text(row.name) for row in next(iter(by_title.values()))]
    row_height = 0.12 + 0.13 * max(name.count("\n") + 1 for name in names)
    # A PNG of more than 100 inches takes gigabytes to draw.
    max_height = 100 / math.ceil(len(by_title) / column_count(len(by_title)))
    height = min(0.9 + row_height * len(names), max_height)
    figure, grid = panel_grid(len(by_title), column_count(len(by_title)), (PAGE_WIDTH, height), sharex=True)
    for position, (axes, (title, rows)) in enumerate(zip(grid, by_title.items(), strict=True)):
        for at, row in enumerate(rows):
            _draw_series(axes, at, row.series, vertical=False, spread=True)
            beside = axes.get_yaxis_transform()
            axes.text(1.02, at, f"n={row.count}", transform=beside, va="center", color="#555555", size=7)
        is_leftmost = position % column_count(len(grid)) == 0
        axes.set_yticks(range(len(rows)), names if is_leftmost else [""] * len(rows))
        axes.set(ylim=(len(rows) - 0.5, -0.7), title=fit_text(title, 20))
        axes.tick_params(labelbottom=True, labeltop=len(rows) > 20)
        axes.locator_params(axis="x", nbins=8 if len(grid) == 1 else 3)
        axes.grid(axis="x")
    if len(grid) == 1:
        grid[0].set_xlabel(fit_text(metric, 60))
    else:
        figure.supxlabel(fit_text(metric, 60))
    _scores_legend(figure)
    return figure


def _draw_series(axes: Axes, at: float, series: Series | None, vertical: bool, spread: bool) -> None:
    if series is None or series.estimate.mean is None:
        return

    def as_xy(positions: Sequence[float], values: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
        return (positions, values) if vertical else (values, positions)

    for points, values in _jitter([score.value for score in series.scores.values()], spread):
        x, y = (-points, 0.0) if vertical else (0.0, points * 0.7)
        shifted = axes.transData + ScaledTranslation(x / 72, y / 72, axes.figure.dpi_scale_trans)
        dots = as_xy([at] * len(values), values)
        axes.add_line(Line2D(*dots, linestyle="none", transform=shifted, **_SEED_STYLE))
        axes.update_datalim(list(zip(*dots, strict=True)))
    if series.estimate.ci:
        caps: dict[str, Any] = {"marker": "_" if vertical else "|", "markersize": 4}
        axes.plot(*as_xy([at, at], series.estimate.ci), **_MEAN_STYLE | caps)
    axes.plot(*as_xy([at], [series.estimate.mean]), **_MEAN_STYLE)


def _jitter(values: Sequence[float], spread: bool) -> Iterator[tuple[float, Sequence[float]]]:
    """Share the values among up to three offsets, in points, so that equal seeds can be counted."""
    count = min(len(values), 3) if spread else 1
    for lane in range(count):
        yield (5 + 3 * lane if spread else 0), sorted(values)[lane::count]


def _scores_legend(figure: Figure) -> None:
    marks = [Line2D([], [], linestyle="none", **_SEED_STYLE), Line2D([], [], **_MEAN_STYLE)]
    figure.legend(marks, ["one seed", "mean, 95% interval"], loc="outside upper right", ncols=2)
