"""Summaries as text for people, and as JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..records.contents import some_names
from ..records.values import printable
from .groups import Seed
from .labels import align_columns, distinguishing_labels, format_label
from .statistics import Interval
from .summary import Series, Summary

MAX_SEED_COLUMNS = 8


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.3g}"


def format_interval(ci: Interval | None) -> str:
    return f"[{format_number(ci[0])}, {format_number(ci[1])}]" if ci else "-"


def seed_name(seed: Seed) -> str:
    return "shared" if seed is None else str(seed)


def labels_of(summaries: Sequence[Summary]) -> list[dict[str, str]]:
    """For each summary, the parameters that tell its group from the others of its job."""
    labels = distinguishing_labels({(s.job, s.group): s.params for s in summaries})
    return [labels[s.job, s.group] for s in summaries]


def seeds_of(summaries: Sequence[Summary]) -> list[Seed]:
    return sorted({seed for s in summaries for seed in (*s.overall.scores, *s.missing)}, key=lambda s: s or 0)


def has_before(summaries: Sequence[Summary]) -> bool:
    """Whether any group has a score from before training."""
    return any(summary.overall.before for summary in summaries)


def has_outdated(summaries: Sequence[Summary]) -> bool:
    return any(summary.outdated for summary in summaries)


def as_table(summaries: Sequence[Summary], by_task: bool = False) -> str:
    """One table for each sweep, or for each group if there is only one or `by_task` is set."""
    sections: dict[tuple[str, str], list[tuple[Summary, dict[str, str]]]] = {}
    for summary, label in zip(summaries, labels_of(summaries), strict=True):
        sections.setdefault((summary.job, summary.metric), []).append((summary, label))
    blocks: list[Iterator[str]] = []
    for members in sections.values():
        # Groups that differ only in the job's definition get a table each.
        is_sweep = len(members) > 1 and any(label.keys() & s.params.keys() for s, label in members)
        if by_task or not is_sweep:
            blocks += [_group_table(summary, format_label(label)) for summary, label in members]
        else:
            blocks.append(_sweep_table(members))
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _sweep_table(members: Sequence[tuple[Summary, dict[str, str]]]) -> Iterator[str]:
    """A row for each group."""
    summaries = [summary for summary, _ in members]
    found, expected = sum(s.overall.estimate.n for s in summaries), sum(s.expected for s in summaries)
    yield f"{summaries[0].job}: {summaries[0].metric}, {len(members)} groups, {found} of {expected} seeds"
    names = list(dict.fromkeys(name for _, label in members for name in label))
    seeds = seeds_of(summaries)
    shown = seeds if len(seeds) <= MAX_SEED_COLUMNS else []
    before = ["before"] if has_before(summaries) else []
    each = [f"seed {seed_name(seed)}" for seed in shown]
    rows = [[*names, "seeds", *before, *each, "mean", "std", "95% interval"]]
    for summary, label in members:
        count = f"{summary.overall.estimate.n}/{summary.expected}"
        texts = [printable(label.get(name, "-")) for name in names]
        earlier = [format_number(summary.overall.mean_before)] if before else []
        rows.append([*texts, count, *earlier, *_figures(summary.overall, shown)])
    numbers = range(len(names), len(rows[0]) - 1)
    if has_outdated(summaries):
        marks = [printable(f"outdated: {s.outdated_mark}") if s.outdated else "" for s in summaries]
        rows = [[*row, mark] for row, mark in zip(rows, ["", *marks], strict=True)]
    yield from align_columns(rows, right=numbers)
    for summary, label in members:
        yield from (f"{format_label(label)}: {line}" for line in _notes(summary, list_seeds=not shown))


def _figures(series: Series, seeds: Sequence[Seed]) -> list[str]:
    values = [format_number(series.value(seed)) for seed in seeds]
    return [
        *values,
        format_number(series.estimate.mean),
        format_number(series.estimate.std),
        format_interval(series.estimate.ci),
    ]


def _group_table(summary: Summary, label: str) -> Iterator[str]:
    """A row for each task."""
    title = f"{summary.job} {label}".strip()
    mark = f", outdated: {printable(summary.outdated_mark)}" if summary.outdated else ""
    yield f"{title}: {summary.metric}, {summary.overall.estimate.n} of {summary.expected} seeds{mark}"
    shown = seeds_of([summary]) if summary.expected <= MAX_SEED_COLUMNS else []
    rows = [["", *(f"seed {seed_name(seed)}" for seed in shown), "mean", "std", "95% interval"]]
    rows += [[printable(task), *_figures(series, shown)] for task, series in summary.tasks.items()]
    rows.append(["all tasks" if summary.tasks else summary.metric, *_figures(summary.overall, shown)])
    if summary.overall.before:
        rows.append(["before training", *_figures(summary.overall.before, shown)])
    yield from align_columns(rows, right=range(1, len(rows[0]) - 1))
    yield from _notes(summary, list_seeds=not shown)


def _notes(summary: Summary, list_seeds: bool) -> Iterator[str]:
    if list_seeds:
        pairs = [
            f"{seed_name(seed)}: {format_number(score.value)}"
            for seed, score in summary.overall.scores.items()
        ]
        yield from ("  ".join(pairs[first : first + 8]) for first in range(0, len(pairs), 8))
    yield from note_lines(summary)


def note_lines(summary: Summary) -> list[str]:
    return [*summary.notes, *missing_lines(summary)]


def missing_lines(summary: Summary) -> list[str]:
    return [f"seed {seed_name(seed)} is missing: {why}" for seed, why in summary.missing.items()]


def titles_of(summaries: Sequence[Summary]) -> list[str]:
    labels = zip(summaries, labels_of(summaries), strict=True)
    return [f"{summary.job} {format_label(label)}".strip() for summary, label in labels]


def warning_lines(summaries: Sequence[Summary]) -> list[str]:
    titled = zip(titles_of(summaries), summaries, strict=True)
    lines = [
        f"{title} {text}."
        for title, summary in titled
        for text in (*summary.warnings, *summary.source.unlike)
    ]
    for job in dict.fromkeys(summary.job for summary in summaries if summary.outdated):
        names = list(dict.fromkeys(name for s in summaries if s.job == job for name in s.outdated))
        lines.append(f"{job} has outdated scores: {some_names(names)}. To see why: hpcjobs explain {job}")
    return list(dict.fromkeys(lines))


def _series_fields(series: Series) -> dict[str, Any]:
    found = series.estimate
    seeds = {seed_name(seed): score.value for seed, score in series.scores.items()}
    fields = {"n": found.n, "mean": found.mean, "std": found.std, "ci": found.ci, "seeds": seeds}
    return fields | ({"before": _series_fields(series.before)} if series.before else {})


def group_fields(summary: Summary) -> dict[str, Any]:
    """A summary's entry in the JSON of `collect` and `compare`."""
    return {
        "job": summary.job,
        "group": summary.group,
        "params": summary.params,
        "metric": summary.metric,
        "expected": summary.expected,
        **_series_fields(summary.overall),
        "missing": list(summary.missing),
        "why_missing": {seed_name(seed): why for seed, why in summary.missing.items()},
        "tasks": {task: _series_fields(series) for task, series in summary.tasks.items()},
        "outdated": summary.outdated,
        "notes": summary.notes,
        "warnings": summary.warnings,
    }


def as_json(summaries: Sequence[Summary]) -> str:
    groups = [group_fields(summary) for summary in summaries]
    return json.dumps({"groups": groups}, indent=2, allow_nan=False) + "\n"
