"""Each seed as a dot, beside the mean and its interval."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from ..results.summary import Series
from .canvas import COLOURS, PAGE_WIDTH, Plot, lettering, panels
from .scores import Scores
from .study import swept

MOST_TICKS = 8
MOST_TASK_PANELS = 12
_SEED: dict[str, Any] = {
    "marker": "o",
    "markersize": 3.5,
    "color": COLOURS[0],
    "alpha": 0.7,
    "markeredgewidth": 0,
}
_MEAN: dict[str, Any] = {"marker": "D", "markersize": 3.5, "color": "black", "linewidth": 1.1}


@dataclass(frozen=True)
class _Row:
    name: str
    series: Series | None
    expected: int

    @property
    def count(self) -> str:
        return f"{self.series.estimate.n if self.series else 0}/{self.expected}"


def overall_plot(scores: Scores) -> Plot | None:
    rows = [_Row(group.short_title, summary.overall, summary.expected) for group, summary in scores.rows]
    if not any(summary.overall.scores for _, summary in scores.rows):
        return None
    return Plot(scores.name, _caption(scores.metric), _figure(scores, {"": rows}))


def task_plot(scores: Scores) -> Plot | None:
    if not scores.tasks:
        return None
    name, caption = f"{scores.name}-tasks", _caption(f"{scores.metric} on each task")
    if len(scores.rows) == 1:
        summary = scores.rows[0][1]
        rows = [_Row(task, series, summary.expected) for task, series in summary.tasks.items()]
        return Plot(name, caption, _listed({"": rows}, scores.metric))
    by_task = {
        task: [_Row(group.short_title, s.tasks.get(task), s.expected) for group, s in scores.rows]
        for task in scores.tasks[:MOST_TASK_PANELS]
    }
    if len(by_task) < len(scores.tasks):
        caption += f" The first {len(by_task)} of {len(scores.tasks)} tasks."
    return Plot(name, caption, _figure(scores, by_task))


def _caption(what: str) -> str:
    return f"{what}: each seed, the mean and its 95% interval. n is seeds with a value / seeds asked for."


def _figure(scores: Scores, by_title: Mapping[str, Sequence[_Row]]) -> Figure:
    groups = [group for group, _ in scores.rows]
    if values := swept(groups):
        return _along(by_title, scores.metric, next(iter(groups[0].label)), values)
    return _listed(by_title, scores.metric)


def _across(count: int) -> int:
    return 2 if count == 4 else 3


def _along(
    by_title: Mapping[str, Sequence[_Row]], metric: str, parameter: str, values: Mapping[float, str]
) -> Figure:
    """The parameter on the x axis."""
    is_narrow = len(by_title) == 1 and len(values) <= 5
    size = (PAGE_WIDTH / 2 if is_narrow else PAGE_WIDTH, 2.7 if len(by_title) <= 3 else 2.2)
    figure, grid = panels(len(by_title), _across(len(by_title)), size, sharey=True)
    for axes, (title, rows) in zip(grid, by_title.items(), strict=True):
        _parameter_axis(axes, values, rows, MOST_TICKS if len(grid) == 1 else 4)
        means = [row.series.estimate.mean if row.series else None for row in rows]
        trend = [float("nan") if mean is None else mean for mean in means]
        axes.plot(list(values), trend, color="#999999", linewidth=0.8)
        for value, row in zip(values, rows, strict=True):
            _draw(axes, value, row.series, upright=True, spread=len(values) <= MOST_TICKS)
        axes.set_title(lettering(title, 30))
        axes.grid(axis="y")
    if len(grid) == 1:
        grid[0].set(xlabel=lettering(parameter), ylabel=lettering(metric, 34))
    else:
        figure.supxlabel(lettering(parameter))
        figure.supylabel(lettering(metric, 34))
    _legend(figure)
    return figure


def _parameter_axis(axes: Axes, values: Mapping[float, str], rows: Sequence[_Row], most_ticks: int) -> None:
    places = list(values)
    # A sweep by factors, such as 1, 4, 16, has its middle value far to the left on a linear axis.
    middle = (places[len(places) // 2] + places[(len(places) - 1) // 2]) / 2
    if places[0] > 0 and middle - places[0] < 0.35 * (places[-1] - places[0]):
        axes.set_xscale("log")
    ticks = [f"{v:.4g}" if len(text) > 7 else text for v, text in values.items()]
    stride = -(-len(places) // most_ticks)
    if stride == 1:
        ticks = [f"{tick}\nn={row.count}" for tick, row in zip(ticks, rows, strict=True)]
    axes.set_xticks(places[::stride], ticks[::stride])
    axes.minorticks_off()
    # A value with no finished seed keeps its place.
    axes.update_datalim([(place, 0) for place in places], updatey=False)
    axes.margins(x=0.14 if stride == 1 else 0.04)


def _listed(by_title: Mapping[str, Sequence[_Row]], metric: str) -> Figure:
    """A row for each group, which leaves room for long labels and for many."""
    names = [lettering(row.name) for row in next(iter(by_title.values()))]
    pitch = 0.12 + 0.13 * max(name.count("\n") + 1 for name in names)
    # Beyond this height, in inches, a PNG takes gigabytes to draw.
    height = min(0.9 + pitch * len(names), 100 / -(-len(by_title) // _across(len(by_title))))
    figure, grid = panels(len(by_title), _across(len(by_title)), (PAGE_WIDTH, height), sharex=True)
    for position, (axes, (title, rows)) in enumerate(zip(grid, by_title.items(), strict=True)):
        for place, row in enumerate(rows):
            _draw(axes, place, row.series, upright=False, spread=True)
            beside = axes.get_yaxis_transform()
            axes.text(1.02, place, f"n={row.count}", transform=beside, va="center", color="#555555", size=7)
        is_leftmost = position % _across(len(grid)) == 0
        axes.set_yticks(range(len(rows)), names if is_leftmost else [""] * len(rows))
        axes.set(ylim=(len(rows) - 0.5, -0.7), title=lettering(title, 20))
        axes.tick_params(labelbottom=True, labeltop=len(rows) > 20)
        axes.locator_params(axis="x", nbins=8 if len(grid) == 1 else 3)
        axes.grid(axis="x")
    (grid[0].set_xlabel if len(grid) == 1 else figure.supxlabel)(lettering(metric, 60))
    _legend(figure)
    return figure


def _draw(axes: Axes, place: float, series: Series | None, upright: bool, spread: bool) -> None:
    if series is None or series.estimate.mean is None:
        return

    def pair(places: Sequence[float], values: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
        return (places, values) if upright else (values, places)

    for points, values in _lanes([score.value for score in series.scores.values()], spread):
        x, y = (-points, 0.0) if upright else (0.0, points * 0.7)
        shifted = axes.transData + ScaledTranslation(x / 72, y / 72, axes.figure.dpi_scale_trans)
        dots = pair([place] * len(values), values)
        axes.add_line(Line2D(*dots, linestyle="none", transform=shifted, **_SEED))
        axes.update_datalim(list(zip(*dots, strict=True)))
    if series.estimate.ci:
        caps: dict[str, Any] = {"marker": "_" if upright else "|", "markersize": 4}
        axes.plot(*pair([place, place], series.estimate.ci), **_MEAN | caps)
    axes.plot(*pair([place], [series.estimate.mean]), **_MEAN)


def _lanes(values: Sequence[float], spread: bool) -> Iterator[tuple[float, Sequence[float]]]:
    """Offsets in points. Neighbours in value take different lanes, so that equal seeds can be counted."""
    count = min(len(values), 3) if spread else 1
    for lane in range(count):
        yield (5 + 3 * lane if spread else 0), sorted(values)[lane::count]


def _legend(figure: Figure) -> None:
    marks = [Line2D([], [], linestyle="none", **_SEED), Line2D([], [], **_MEAN)]
    figure.legend(marks, ["one seed", "mean, 95% interval"], loc="outside upper right", ncols=2)
