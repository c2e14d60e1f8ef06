"""The table of a paper: a row for each method, a column for each task, and their mean."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..errors import InputError
from ..records.metric_names import is_fraction, is_lower_better, is_percent, kind_of
from ..records.rows import Score
from ..store.experiments import GroupKey
from .comparison import chance_of_difference
from .formats import described, missing_lines
from .methods import Relabelling, find_methods, task_of
from .significance import ALPHA, holm
from .statistics import estimate
from .summary import Series, Summary, mixed_scales, mixed_scales_advice
from .task_means import mean_over_tasks

MEAN = "Mean"


@dataclass(frozen=True)
class PaperOptions:
    """`spread` is "std" or "ci". If `lower_is_better` is None, the metric's name tells."""

    spread: str = "std"
    percent: bool = False
    digits: int | None = None
    labels: Sequence[str] = ()
    lower_is_better: bool | None = None


@dataclass(frozen=True)
class Cell:
    """The summary's `overall` is this cell's score. `scale` is 100 where a fraction is shown in percent."""

    summary: Summary
    scale: float = 1
    is_bold: bool = False


@dataclass(frozen=True)
class PaperTable:
    """`rows` has each method's cells by column. With several tasks, the last column is their mean."""

    metric: str
    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, Cell]]
    notes: Sequence[str]
    options: PaperOptions


def paper_tables(summaries: Sequence[Summary], options: PaperOptions) -> list[PaperTable]:
    """One table, or one for each metric if a group has several. Jobs may spell a metric differently."""
    by_group: dict[GroupKey, set[str]] = {}
    for summary in summaries:
        by_group.setdefault((summary.job, summary.group), set()).update(_by_task(summary))
    methods, tasks = (
        find_methods(described(summaries), by_group),
        sorted(set[str]().union(*by_group.values())),
    )
    relabel = Relabelling(options.labels, methods.aliases, [*tasks, *(s.metric for s in summaries), MEAN])
    has_several = max(Counter((s.job, s.group) for s in summaries).values()) > 1
    tables: dict[str, list[Summary]] = {}
    for summary in summaries:
        tables.setdefault(summary.metric if has_several else "", []).append(summary)
    return [_table(own, methods.names, methods.notes, relabel, options) for own in tables.values()]


def _by_task(summary: Summary) -> dict[str, Summary]:
    """A group's own tasks, or else the one that its parameter names. With neither, the task is ""."""
    if summary.tasks:
        return {task: replace(summary, overall=series, tasks={}) for task, series in summary.tasks.items()}
    task = task_of(summary.params)
    return dict.fromkeys([task] if summary.overall.scores else task.split(","), summary)


def _table(
    summaries: Sequence[Summary],
    methods: Mapping[GroupKey, str],
    notes: Sequence[str],
    relabel: Relabelling,
    options: PaperOptions,
) -> PaperTable:
    scored = [summary for summary in summaries if summary.overall.scores]
    metrics = list(dict.fromkeys(summary.metric for summary in scored or summaries))
    rows: dict[str, dict[str, Summary]] = {
        relabel(name): {} for name in relabel.ordered(methods[s.job, s.group] for s in summaries)
    }
    for summary in summaries:
        name = relabel(methods[summary.job, summary.group])
        for task, cell in _by_task(summary).items():
            if rows[name].setdefault(task, cell) is not cell:
                raise InputError(
                    f'--label gives "{name}" to two methods with the same task. Label them apart.'
                )
    # A group with no result yet may not know its tasks. It gets no column of its own.
    known = [task for own in rows.values() for task, cell in own.items() if task or cell.overall.scores]
    tasks = relabel.ordered(known or [""])
    headings = {task: relabel(task or ("no task" if len(tasks) > 1 else metrics[0])) for task in tasks}
    has_mean = len(tasks) > 1 and "" not in tasks
    if len({*headings.values(), *[relabel(MEAN)] * has_mean}) < len(tasks) + has_mean:
        raise InputError("two columns would have the same heading. Give one of them another with --label.")
    columns = {
        headings[task]: {name: own[task] for name, own in rows.items() if task in own} for task in tasks
    }
    if has_mean:
        whole = {name: [own[task] for task in tasks] for name, own in rows.items() if own.keys() >= {*tasks}}
        columns[relabel(MEAN)] = {name: mean_over_tasks(own) for name, own in whole.items()}
    scales, lower_is_better = _scales(scored, options), _direction(metrics, options)
    cells: dict[str, dict[str, Cell]] = {name: {} for name in rows}
    for heading, column in columns.items():
        bold = set() if lower_is_better is None else _best_and_equals(column, scales, lower_is_better)
        for name, summary in column.items():
            cells[name][heading] = Cell(summary, scales.get(summary.metric, 1), name in bold)
    named = [(relabel(methods[summary.job, summary.group]), summary) for summary in summaries]
    legend = _legend(cells, has_mean, lower_is_better, options)
    title = " / ".join(dict.fromkeys(map(relabel, metrics)))
    return PaperTable(title, list(columns), cells, [*legend, *notes, *_method_notes(named)], options)


def _scales(summaries: Sequence[Summary], options: PaperOptions) -> dict[str, float]:
    """Raises if one column would hold fractions beside percentages."""
    values: dict[str, list[float]] = {}
    for summary in summaries:
        series = [summary.overall, *summary.tasks.values()]
        values.setdefault(summary.metric, []).extend(
            score.value for own in series for score in own.scores.values()
        )
    for metric, own in values.items():
        if mixed := mixed_scales(metric, own):
            raise InputError(f"the table {mixed_scales_advice(metric, *mixed)}")
    in_percent = {m for m, own in values.items() if is_percent(m) or (is_fraction(m) and max(own) > 1)}
    fractions = [metric for metric in values if metric not in in_percent]
    if not options.percent:
        if in_percent and any(map(is_fraction, fractions)):
            raise InputError(f"{min(in_percent)} is in percent, and {fractions[0]} is not. Add --percent.")
        return {}
    for metric in fractions:
        if not 0 <= min(values[metric]) <= max(values[metric]) <= 1:
            raise InputError(f"--percent is for rates, and {metric} is not between 0 and 1. Leave it out.")
    return dict.fromkeys(fractions, 100)


def _direction(metrics: Sequence[str], options: PaperOptions) -> bool | None:
    """Whether lower is better. Raises if the methods are scored on unlike things."""
    kinds = {kind_of(metric) for metric in metrics}
    if len(kinds) > 1:
        raise InputError(
            f"the methods are scored on unlike things: {', '.join(metrics)}. Choose with --metric, or name "
            "only the jobs that belong in one table."
        )
    return is_lower_better(metrics[0]) if options.lower_is_better is None else options.lower_is_better


def _best_and_equals(
    column: Mapping[str, Summary], scales: Mapping[str, float], lower_is_better: bool
) -> set[str]:
    """The best method, and each that cannot be told from it."""
    cells = {name: cell for name, cell in column.items() if cell.overall.scores}
    if len({scales.get(cell.metric, 1) for cell in cells.values()}) > 1:
        cells = {name: _scaled(cell, scales.get(cell.metric, 1)) for name, cell in cells.items()}
    if len(cells) < 2:
        return set()
    means = {
        name: (cell.overall.estimate.mean or 0) * (-1 if lower_is_better else 1)
        for name, cell in cells.items()
    }
    best = max(means, key=means.__getitem__)
    others = [name for name in cells if name != best]

    def chance(name: str) -> float:
        """One that another method beats is not the best either, however few seeds the best has."""
        above = [other for other in others if means[other] > means[name]]
        indirect = (
            len(above) * chance_of_difference(cells[name], cells[other], lower_is_better) for other in above
        )
        return min([chance_of_difference(cells[name], cells[best], lower_is_better), *indirect])

    chances = holm(list(map(chance, others)))
    return {best, *(name for name, p in zip(others, chances, strict=True) if p >= ALPHA)}


def _scaled(summary: Summary, scale: float) -> Summary:
    scores = {seed: Score(score.value * scale) for seed, score in summary.overall.scores.items()}
    return replace(summary, overall=Series(scores, estimate(list(scores.values()), summary.metric)))


def _legend(
    rows: Mapping[str, Mapping[str, Cell]],
    has_mean: bool,
    lower_is_better: bool | None,
    options: PaperOptions,
) -> Iterator[str]:
    cells = [cell.summary for own in rows.values() for cell in own.values()]
    spread = "mean ± standard deviation" if options.spread == "std" else "mean and 95% interval"
    seeds = usual_seed_count(rows)
    yield f"{spread} over {seeds} seed{'s' * (seeds != 1)}{', in percent' if options.percent else ''}"
    if marked := next((cell for cell in cells if cell.overall.estimate.n != seeds or cell.missing), None):
        count, expected = marked.overall.estimate.n, marked.expected
        mean = ". The mean is over the seeds that have every task" if has_mean else ""
        yield f"({count}/{expected}) marks a score from {count} of {expected} seeds{mean}"
    if lower_is_better is None and len(rows) > 1:
        yield "nothing is bold until you add --higher-is-better or --lower-is-better"
    elif len(rows) > 1:
        single = (
            ". Two single seeds never can" if sum(cell.overall.estimate.n == 1 for cell in cells) > 1 else ""
        )
        best = "lowest" if lower_is_better else "highest"
        yield f"bold: the {best}, and all that cannot be told from it at the 5% level{single}"


def usual_seed_count(rows: Mapping[str, Mapping[str, Cell]]) -> int:
    counts = Counter(cell.summary.expected for own in rows.values() for cell in own.values())
    return max(counts, key=lambda count: (counts[count], count), default=0)


def _method_notes(named: Sequence[tuple[str, Summary]]) -> Iterator[str]:
    """A note comes once for a method if all its tasks have it, and once for all if all methods do."""
    scored = [(name, summary) for name, summary in named if summary.overall.scores]
    has_metrics = len({summary.metric for _, summary in scored}) > 1
    lines: dict[str, None] = {}
    for name, summary in named:
        title = f"{name} on {task}" if (task := task_of(summary.params)) and not summary.tasks else name
        lines |= {f"{name}: scored by {summary.metric}": None} if has_metrics else {}
        for note in summary.notes:
            lacking = {other for other, own in scored if note not in own.notes}
            lines[f"{title if name in lacking else name}: {note}" if lacking else note] = None
        lines |= {f"{title}: outdated: {summary.outdated_mark}": None} if summary.outdated else {}
        lines |= {f"{title}: {line}": None for line in missing_lines(summary)}
    return iter(lines)
