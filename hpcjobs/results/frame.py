"""Summaries and comparisons as pandas DataFrames."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

import pandas

from .comparison import Comparison
from .exports import FIGURES, column_name, table_rows
from .formats import described, has_outdated, names_beside, seed_name
from .labels import full_labels, heading
from .summary import Summary
from .verdicts import comparison_fields

_FIELDS = ["metric", "n", "expected", *FIGURES, "missing"]


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        logging.getLogger("hpcjobs").warning("%s", line)


def as_frame(summaries: Sequence[Summary], by_task: bool = False) -> pandas.DataFrame:
    params, figures, seeds = [], [], []
    rows = table_rows(summaries, by_task, full_labels(described(summaries)))
    for row in rows:
        summary, scores = row.summary, row.series.scores
        own = {column_name(name): value for name, value in summary.params.items()}
        edits = {
            heading(name, summary.params): text
            for name, text in row.label.items()
            if name not in summary.params
        }
        params.append({"job": summary.job} | edits | own | ({"task": row.task} if by_task else {}))
        figures.append([summary.metric, len(scores), summary.expected, *row.figures, [*summary.missing]])
        seeds.append({f"seed_{seed_name(seed)}": score.value for seed, score in scores.items()})
    summary_columns = pandas.DataFrame(figures, columns=_FIELDS).astype(dict.fromkeys(FIGURES, float))
    for name in names_beside(summaries):
        summary_columns[f"mean_{name}"] = pandas.Series(
            [row.series.mean_of(name) for row in rows], dtype=float
        )
    if any(summary.notes for summary in summaries):
        summary_columns["notes"] = pandas.Series([row.summary.notes for row in rows], dtype=object)
    if has_outdated(summaries):
        summary_columns["outdated"] = pandas.Series([row.summary.outdated for row in rows], dtype=object)
    return pandas.concat(
        [pandas.DataFrame(params or {"job": []}), summary_columns, pandas.DataFrame(seeds)], axis=1
    )


def comparison_frame(comparisons: Sequence[Comparison]) -> pandas.DataFrame:
    rows = []
    for comparison in comparisons:
        row = comparison_fields(comparison)
        del row["group"], row["against"]
        low, high = row.pop("ci") or (None, None)
        row |= {"ci_low": low, "ci_high": high} | (row.pop("across_tasks") or {})
        for prefix, side in zip(("", "against_"), comparison.sides, strict=False):
            found = side.overall.estimate
            own = {"job": side.job, "n": found.n, "expected": side.expected, "mean": found.mean}
            if side.outdated:
                row[f"{prefix}outdated"] = side.outdated
            row |= {prefix + name: value for name, value in (own | {"params": dict(side.params)}).items()}
        rows.append(row)
    frame = pandas.DataFrame(rows)
    # pandas would give a column that holds only None the dtype object.
    return frame.astype({name: float for name in frame.columns if frame[name].isna().all()})
