"""Summaries as CSV, Markdown and LaTeX, in which a parameter is always text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..records.values import printable
from .formats import (
    format_interval,
    format_number,
    has_before,
    labels_of,
    missing_lines,
    note_lines,
    seed_name,
    seeds_of,
    titles_of,
)
from .summary import Series, Summary

FIGURES = ("mean", "std", "ci_low", "ci_high")
_RESERVED_COLUMNS = (
    "job",
    "metric",
    "task",
    "n",
    "expected",
    *FIGURES,
    "missing",
    "why_missing",
    "mean_before",
    "notes",
)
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


def table_rows(summaries: Sequence[Summary], by_task: bool) -> list[TableRow]:
    return [
        TableRow(summary, label, task, series)
        for summary, label in zip(summaries, labels_of(summaries), strict=True)
        for task, series in [*(summary.tasks.items() if by_task else ()), ("all tasks", summary.overall)]
    ]


def column_name(param: str) -> str:
    """A parameter with the name of another column becomes `params.NAME`."""
    return f"params.{param}" if param in _RESERVED_COLUMNS or param.startswith("seed_") else param


def _parameter_names(lines: Sequence[TableRow]) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in line.label))


def as_csv(summaries: Sequence[Summary], by_task: bool = False) -> str:
    lines, seeds = table_rows(summaries, by_task), seeds_of(summaries)
    names = _parameter_names(lines)
    header = ["job", *map(column_name, names), "metric", *["task"] * by_task, "n", "expected", *FIGURES]
    rows: list[list[Any]] = [[*header, *(f"seed_{seed_name(s)}" for s in seeds), "missing", "why_missing"]]
    for line in lines:
        summary, scores = line.summary, line.series.scores
        row: list[Any] = [summary.job, *map(line.label.get, names), summary.metric, *[line.task] * by_task]
        row += [len(scores), summary.expected, *line.figures]
        row += [scores[seed].value if seed in scores else None for seed in seeds]
        rows.append([*row, " ".join(map(seed_name, summary.missing)), "; ".join(missing_lines(summary))])
    if has_before(summaries):
        for row, cell in zip(
            rows, ["mean_before", *(line.series.mean_before for line in lines)], strict=True
        ):
            row.append(cell)
    if any(summary.notes for summary in summaries):
        for row, note in zip(
            rows, ["notes", *("; ".join(line.summary.notes) for line in lines)], strict=True
        ):
            row.append(note)
    return "".join(_csv_line(row) for row in rows)


def _csv_line(row: Sequence[Any]) -> str:
    # The writer quotes only the line ends that it writes itself, so it must know of both.
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_escape_formula, row))
    return text.getvalue()[:-2] + "\n"


def _escape_formula(cell: object) -> object:
    """Spreadsheets run a cell that starts like a formula, even in quotes."""
    if not isinstance(cell, str) or re.fullmatch(r"[+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", cell):
        return cell
    return "'" + cell if re.match(r"[\t\r]|\s*[=+@-]", cell) else cell


def _grid(summaries: Sequence[Summary], by_task: bool) -> tuple[list[list[str]], list[list[str]]]:
    """The text columns and the figure columns of each row, the header first."""
    lines = table_rows(summaries, by_task)
    names = _parameter_names(lines)
    has_jobs, has_metrics = len({s.job for s in summaries}) > 1, len({s.metric for s in summaries}) > 1
    texts = [[*["job"] * has_jobs, *names, *["metric"] * has_metrics, *["task"] * by_task]]
    figures = [["seeds", "mean" if has_metrics else summaries[0].metric, "std", "95% interval", "each seed"]]
    for line in lines:
        summary, found, scores = line.summary, line.series.estimate, line.series.scores
        label = [line.label.get(name, "-") for name in names]
        texts.append(
            [*[summary.job] * has_jobs, *label, *[summary.metric] * has_metrics, *[line.task] * by_task]
        )
        each = ", ".join(format_number(scores[s].value if s in scores else None) for s in seeds_of([summary]))
        figures.append(
            [
                f"{found.n}/{summary.expected}",
                format_number(found.mean),
                format_number(found.std),
                format_interval(found),
                each,
            ]
        )
    if has_before(summaries):
        for row, cell in zip(
            figures, ["before", *(format_number(line.series.mean_before) for line in lines)], strict=True
        ):
            row.insert(1, cell)
    return texts, figures


def _footnotes(summaries: Sequence[Summary]) -> Iterator[str]:
    titled = zip(titles_of(summaries), summaries, strict=True)
    notes = (f"{title}: {text}" for title, summary in titled for text in note_lines(summary))
    yield from dict.fromkeys(notes)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text).replace("&", "&amp;").replace("<", "&lt;"))


def as_markdown(summaries: Sequence[Summary], by_task: bool = False) -> str:
    texts, figures = _grid(summaries, by_task)
    figures[0] = [_escape_markdown(name) for name in figures[0]]
    rows = [[*map(_escape_markdown, text), *rest] for text, rest in zip(texts, figures, strict=True)]
    rows.insert(1, ["---"] * len(texts[0]) + ["---:"] * (len(figures[0]) - 2) + ["---"] * 2)
    notes = [f"- {_escape_markdown(note)}" for note in _footnotes(summaries)]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), *[""] * bool(notes), *notes]) + "\n"


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(char, char) for char in printable(text)))


def as_latex(summaries: Sequence[Summary], by_task: bool = False) -> str:
    texts, figures = _grid(summaries, by_task)
    figures = [
        [_escape_latex(name) for name in figures[0]],
        *([re.sub(r"(?<!e)-(?=[0-9])", "$-$", cell) for cell in row] for row in figures[1:]),
    ]
    header, *rows = (
        " & ".join([*map(_escape_latex, text), *rest]) + r" \\"
        for text, rest in zip(texts, figures, strict=True)
    )
    start = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{'l' * len(texts[0])}{'r' * (len(figures[0]) - 2)}ll}}",
        r"\toprule",
    ]
    notes = [f"% {printable(note)}" for note in _footnotes(summaries)]
    return "\n".join([*start, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", *notes]) + "\n"
