"""Summaries as text for people, and as JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from .labels import format_label, varying
from .statistics import Estimate
from .summary import Seed, Series, Summary

MOST_SEED_COLUMNS = 8


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.3g}"


def interval(estimate: Estimate) -> str:
    return f"[{number(estimate.ci[0])}, {number(estimate.ci[1])}]" if estimate.ci else "-"


def seed_name(seed: Seed) -> str:
    return "shared" if seed is None else str(seed)


def columns(rows: Sequence[Sequence[str]], right: range = range(0)) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            c.rjust(w) if i in right else c.ljust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def as_table(summaries: Sequence[Summary]) -> str:
    labels = varying({(s.job, s.group): s.params for s in summaries})
    return "\n\n".join("\n".join(_block(s, format_label(labels[s.job, s.group]))) for s in summaries) + "\n"


def _block(summary: Summary, label: str) -> Iterator[str]:
    title = f"{summary.job} {label}".strip()
    yield f"{title}: {summary.metric}, {summary.overall.estimate.n} of {summary.expected} seeds"
    seeds = sorted([*summary.overall.scores, *summary.missing], key=lambda seed: seed or 0)
    shown = seeds if len(seeds) <= MOST_SEED_COLUMNS else []
    rows = [["", *(f"seed {seed_name(seed)}" for seed in shown), "mean", "std", "95% interval"]]
    for name, series in [
        *summary.tasks.items(),
        ("all tasks" if summary.tasks else summary.metric, summary.overall),
    ]:
        values = [number(series.scores[seed].value if seed in series.scores else None) for seed in shown]
        found = series.estimate
        rows.append([name, *values, number(found.mean), number(found.std), interval(found)])
    yield from columns(rows, right=range(1, len(rows[0]) - 1))
    if not shown:
        pairs = [
            f"{seed_name(seed)}: {number(score.value)}" for seed, score in summary.overall.scores.items()
        ]
        yield from ("  ".join(pairs[first : first + 8]) for first in range(0, len(pairs), 8))
    yield from (f"seed {seed_name(seed)} is missing: {why}" for seed, why in summary.missing.items())


def _series_fields(series: Series) -> dict[str, Any]:
    found = series.estimate
    seeds = {seed_name(seed): score.value for seed, score in series.scores.items()}
    return {"n": found.n, "mean": found.mean, "std": found.std, "ci": found.ci, "seeds": seeds}


def as_json(summaries: Sequence[Summary]) -> str:
    groups = [
        {
            "job": summary.job,
            "group": summary.group,
            "params": summary.params,
            "metric": summary.metric,
            "expected": summary.expected,
            **_series_fields(summary.overall),
            "missing": list(summary.missing),
            "why_missing": {seed_name(seed): why for seed, why in summary.missing.items()},
            "tasks": {task: _series_fields(series) for task, series in summary.tasks.items()},
            "warnings": summary.warnings,
        }
        for summary in summaries
    ]
    return json.dumps({"groups": groups}, indent=2, allow_nan=False) + "\n"
