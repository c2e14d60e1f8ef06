"""Summaries as CSV, Markdown and LaTeX. Parameters and task names are escaped, so that they stay text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..records.value_text import printable
from ..store.experiments import GroupKey
from .formats import (
    described,
    format_interval,
    format_number,
    has_outdated,
    labels_of,
    missing_lines,
    names_beside,
    seed_name,
    seeds_of,
    titled_notes,
    titles_of,
)
from .labels import Label, full_labels, heading
from .summary import BESIDE, Series, Summary

FIGURES = ("mean", "std", "ci_low", "ci_high")
_RESERVED_COLUMNS = (
    *("job", "metric", "task", "n", "expected", *FIGURES),
    *("missing", "why_missing", *(f"mean_{name}" for name in BESIDE), "notes", "outdated"),
)
Column = tuple[str, list[Any]]  # A heading and its cells.
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# pdflatex has no Greek letters or subscripts in text, and robot policies have names like π₀.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho - sigma tau upsilon "
    "phi chi psi omega"
)
_LATEX |= {chr(0x3B1 + n): rf"\ensuremath{{\{name}}}" for n, name in enumerate(_GREEK.split()) if name != "-"}
_LATEX |= {chr(0x2080 + digit): rf"\textsubscript{{{digit}}}" for digit in range(10)}


@dataclass(frozen=True)
class TableRow:
    """A row of a table: a group, or one of its tasks."""

    summary: Summary
    label: Mapping[str, str]
    task: str
    series: Series

    @property
    def figures(self) -> list[float | None]:
        found = self.series.estimate
        return [found.mean, found.std, *(found.ci or (None, None))]


def table_rows(
    summaries: Sequence[Summary], by_task: bool, labels: Mapping[GroupKey, Label]
) -> list[TableRow]:
    rows = []
    for summary in summaries:
        label = labels[summary.job, summary.group]
        if by_task:
            rows += [TableRow(summary, label, task, series) for task, series in summary.tasks.items()]
        rows.append(TableRow(summary, label, "all tasks", summary.overall))
    return rows


def column_name(param: str) -> str:
    """A parameter with the name of another column becomes `params.NAME`."""
    return f"params.{param}" if param in _RESERVED_COLUMNS or param.startswith("seed_") else param


def _label_columns(rows: Sequence[TableRow], absent: str | None) -> list[Column]:
    names = dict.fromkeys(name for row in rows for name in row.label)
    return [(heading(name, names), [row.label.get(name, absent) for row in rows]) for name in names]


def as_csv(summaries: Sequence[Summary], by_task: bool = False) -> str:
    rows, seeds = table_rows(summaries, by_task, full_labels(described(summaries))), seeds_of(summaries)
    table: list[Column] = [("job", [row.summary.job for row in rows])]
    table += [(column_name(name), cells) for name, cells in _label_columns(rows, None)]
    table.append(("metric", [row.summary.metric for row in rows]))
    if by_task:
        table.append(("task", [row.task for row in rows]))
    table.append(("n", [len(row.series.scores) for row in rows]))
    table.append(("expected", [row.summary.expected for row in rows]))
    table += [(name, [row.figures[index] for row in rows]) for index, name in enumerate(FIGURES)]
    table += [(f"seed_{seed_name(seed)}", [row.series.value(seed) for row in rows]) for seed in seeds]
    table.append(("missing", [" ".join(map(seed_name, row.summary.missing)) for row in rows]))
    table.append(("why_missing", ["; ".join(missing_lines(row.summary)) for row in rows]))
    table += [
        (f"mean_{name}", [row.series.mean_of(name) for row in rows]) for name in names_beside(summaries)
    ]
    if any(summary.notes for summary in summaries):
        table.append(("notes", ["; ".join(row.summary.notes) for row in rows]))
    if has_outdated(summaries):
        table.append(("outdated", ["; ".join(row.summary.outdated) for row in rows]))
    return "".join(csv_line(cells) for cells in _lines(table, len(rows)))


def _lines(table: Sequence[Column], row_count: int) -> list[list[Any]]:
    """The header, and then the cells of each row."""
    rows = [[cells[index] for _, cells in table] for index in range(row_count)]
    return [[name for name, _ in table], *rows]


def csv_line(row: Sequence[Any]) -> str:
    # The writer quotes a cell only for the characters of its own line ending, so give it both.
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_escape_formula, row))
    return text.getvalue()[:-2] + "\n"


def _escape_formula(cell: object) -> object:
    """Spreadsheets run a cell that starts like a formula, even in quotes."""
    if not isinstance(cell, str) or re.fullmatch(r"[+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", cell):
        return cell
    return "'" + cell if re.match(r"[\t\r]|\s*[=+@-]", cell) else cell


def _grid(summaries: Sequence[Summary], by_task: bool) -> tuple[list[list[str]], list[list[str]]]:
    """The lines of a table for a paper, header first, in two halves: text, which is escaped, and numbers."""
    rows = table_rows(summaries, by_task, labels_of(summaries).of)
    has_metrics = len({summary.metric for summary in summaries}) > 1
    texts: list[Column] = []
    if len({summary.job for summary in summaries}) > 1:
        texts.append(("job", [row.summary.job for row in rows]))
    texts += _label_columns(rows, "-")
    if has_metrics:
        texts.append(("metric", [row.summary.metric for row in rows]))
    if by_task:
        texts.append(("task", [row.task for row in rows]))
    if has_outdated(summaries):
        texts.append(("outdated", [row.summary.outdated_mark or "-" for row in rows]))
    numbers: list[Column] = [("seeds", [f"{row.series.estimate.n}/{row.summary.expected}" for row in rows])]
    for name in names_beside(summaries):
        numbers.append((BESIDE[name][0], [format_number(row.series.mean_of(name)) for row in rows]))
    mean_heading = "mean" if has_metrics else summaries[0].metric
    numbers += [
        (mean_heading, [format_number(row.series.estimate.mean) for row in rows]),
        ("std", [format_number(row.series.estimate.std) for row in rows]),
        ("95% interval", [format_interval(row.series.estimate.ci) for row in rows]),
        ("each seed", [_each_seed(row) for row in rows]),
    ]
    return _lines(texts, len(rows)), _lines(numbers, len(rows))


def _each_seed(row: TableRow) -> str:
    return ", ".join(format_number(row.series.value(seed)) for seed in seeds_of([row.summary]))


def _footnotes(summaries: Sequence[Summary]) -> Iterator[str]:
    labels = labels_of(summaries)
    yield from (f"{job}, {line}" for job in labels.usual for line in labels.usual_line(job))
    for title, note in titled_notes(summaries, titles_of(summaries)):
        yield f"{title}: {note}" if title else note


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text).replace("&", "&amp;").replace("<", "&lt;"))


def as_markdown(summaries: Sequence[Summary], by_task: bool = False) -> str:
    texts, figures = _grid(summaries, by_task)
    figures[0] = [escape_markdown(name) for name in figures[0]]
    rows = [[*map(escape_markdown, text), *rest] for text, rest in zip(texts, figures, strict=True)]
    rows.insert(1, ["---"] * len(texts[0]) + ["---:"] * (len(figures[0]) - 2) + ["---"] * 2)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    notes = "".join(f"- {escape_markdown(note)}\n" for note in _footnotes(summaries))
    return f"{table}\n{notes}" if notes else table


def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(char, char) for char in printable(text)))


def as_latex(summaries: Sequence[Summary], by_task: bool = False) -> str:
    texts, figures = _grid(summaries, by_task)
    figures = [
        [escape_latex(name) for name in figures[0]],
        *([re.sub(r"(?<!e)-(?=[0-9])", "$-$", cell) for cell in row] for row in figures[1:]),
    ]
    rows = [[*map(escape_latex, text), *rest] for text, rest in zip(texts, figures, strict=True)]
    return latex_tabular(
        "l" * len(texts[0]) + "r" * (len(figures[0]) - 2) + "ll", rows, _footnotes(summaries)
    )


def latex_tabular(alignment: str, rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    """`rows` are LaTeX already, header first. The notes become comments."""
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    start = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    end = [r"\bottomrule", r"\end{tabular}", *(f"% {printable(note)}" for note in notes)]
    return "\n".join([*start, header, r"\midrule", *body, *end]) + "\n"
