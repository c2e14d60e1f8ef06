"""A paper's tables as text, Markdown, LaTeX, CSV and JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..records.value_text import printable
from .exports import FIGURES, csv_line, escape_latex, escape_markdown, latex_tabular
from .formats import seed_name
from .paper import Cell, PaperTable, usual_seed_count
from .terminal import align_columns, terminal_width, wrapped


class _Text(NamedTuple):
    """A cell's score with its spread, and the mark of missing seeds that follows it."""

    score: str
    mark: str = ""
    is_bold: bool = False


def _digits(table: PaperTable) -> int:
    """Three significant digits in the largest score, and at least one decimal below 1,000."""
    means = [abs((cell.summary.overall.estimate.mean or 0) * cell.scale) for cell in _cells(table)]
    largest = max(means, default=0) or 1
    usual = 0 if largest >= 1000 else max(1, 3 - math.ceil(math.log10(largest)))
    return (1 if table.options.percent else usual) if table.options.digits is None else table.options.digits


def _cells(table: PaperTable) -> Iterator[Cell]:
    return (cell for own in table.rows.values() for cell in own.values())


def _grid(table: PaperTable) -> Iterator[tuple[str, list[_Text]]]:
    digits, seeds = _digits(table), usual_seed_count(table.rows)

    def text(cell: Cell) -> _Text:
        def number(value: float) -> str:
            return re.sub(r"^-(?=[0.]*$)", "", f"{value * cell.scale:.{digits}f}")

        found, expected = cell.summary.overall.estimate, cell.summary.expected
        score = "-" if found.mean is None else number(found.mean)
        if table.options.spread == "std" and found.std is not None:
            score += f" ± {number(found.std)}"
        elif table.options.spread == "ci" and found.ci:
            score += f" [{number(found.ci[0])}, {number(found.ci[1])}]"
        return _Text(score, "" if found.n == expected == seeds else f" ({found.n}/{expected})", cell.is_bold)

    for name, own in table.rows.items():
        mark = " (outdated)" if any(cell.summary.outdated for cell in own.values()) else ""
        yield name + mark, [text(own[column]) if column in own else _Text("-") for column in table.columns]


def _as_text(table: PaperTable) -> str:
    """Columns that do not fit the terminal go on in a further block."""
    rows = [["method", *map(printable, table.columns)]]
    rows += [
        [printable(name), *(t.score + t.mark + " *" * t.is_bold for t in own)] for name, own in _grid(table)
    ]
    lines, first = wrapped(printable(table.metric)), 1

    def block(first: int, end: int) -> list[str]:
        return list(align_columns([[row[0], *row[first:end]] for row in rows]))

    while first < len(rows[0]):
        ends = range(len(rows[0]), first, -1)
        end = next((end for end in ends if max(map(len, block(first, end))) <= terminal_width()), first + 1)
        lines += [""] * (first > 1) + block(first, end)
        first = end
    notes = (
        re.sub("^bold:", "*:", note).replace("nothing is bold", "no best is marked") for note in table.notes
    )
    return "\n".join([*lines, *(line for note in notes for line in wrapped(printable(note)))]) + "\n"


def _as_markdown(table: PaperTable) -> str:
    rows = [["Method", *map(escape_markdown, table.columns)], ["---", *["---:"] * len(table.columns)]]
    for name, own in _grid(table):
        rows.append(
            [escape_markdown(name), *((f"**{t.score}**" if t.is_bold else t.score) + t.mark for t in own)]
        )
    lines = [
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        *(f"- {escape_markdown(note)}" for note in _caption(table)),
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(text: _Text) -> str:
    score = "--" if text.score == "-" else text.score.replace("-", "$-$").replace("±", r"$\pm$")
    mark = rf"\textsuperscript{{{text.mark.strip()}}}" if text.mark else ""
    return (rf"\textbf{{{score}}}" if text.is_bold else score) + mark


def _as_latex(table: PaperTable) -> str:
    rows = [["Method", *map(escape_latex, table.columns)]]
    rows += [[escape_latex(name), *map(_latex_cell, own)] for name, own in _grid(table)]
    return latex_tabular("l" + "c" * len(table.columns), rows, _caption(table))


def _caption(table: PaperTable) -> list[str]:
    return [f"{table.metric}: {table.notes[0]}", *table.notes[1:]]


def _records(table: PaperTable) -> Iterator[dict[str, Any]]:
    """A cell's unrounded figures."""
    for name, own in table.rows.items():
        for column, cell in own.items():
            summary, found = cell.summary, cell.summary.overall.estimate
            figures = zip(
                FIGURES,
                (found.mean, found.std, *(found.ci or [None] * 2)),
                strict=True,
            )
            yield {
                "method": name,
                "task": column,
                "metric": summary.metric,
                "n": found.n,
                "expected": summary.expected,
                **{key: None if value is None else value * cell.scale for key, value in figures},
                "bold": cell.is_bold,
                "missing": list(map(seed_name, summary.missing)),
                "notes": summary.notes,
                "outdated": summary.outdated,
            }


def _as_csv(tables: Sequence[PaperTable]) -> str:
    records = [record for table in tables for record in _records(table)]
    rows = [["; ".join(cell) if isinstance(cell, list) else cell for cell in own.values()] for own in records]
    return "".join(map(csv_line, [list(records[0]), *rows])) if records else ""


def _as_json(tables: Sequence[PaperTable]) -> str:
    fields = [
        {
            "metric": t.metric,
            "methods": [*t.rows],
            "tasks": t.columns,
            "cells": [*_records(t)],
            "notes": t.notes,
        }
        for t in tables
    ]
    return json.dumps({"tables": fields}, indent=2, allow_nan=False) + "\n"


def format_tables(tables: Sequence[PaperTable], form: str) -> str:
    if form in ("csv", "json"):
        return _as_csv(tables) if form == "csv" else _as_json(tables)
    writers: dict[str, Callable[[PaperTable], str]] = {
        "table": _as_text,
        "md": _as_markdown,
        "latex": _as_latex,
    }
    return "\n".join(map(writers[form], tables))
