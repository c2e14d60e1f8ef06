"""Summaries as text for people, and as JSON for programs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..records.contents import some_names
from ..records.value_text import printable
from ..store.experiments import GroupKey
from .groups import Seed
from .labels import LABEL_WIDTH, Described, Label, ShortLabels, format_label, heading, short_labels
from .statistics import Interval
from .summary import BESIDE, Series, Summary
from .terminal import align_columns, fit_columns, terminal_width, wrapped

MAX_SEED_COLUMNS = 8


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.3g}"


def format_interval(ci: Interval | None) -> str:
    return f"[{format_number(ci[0])}, {format_number(ci[1])}]" if ci else "-"


def seed_name(seed: Seed) -> str:
    return "shared" if seed is None else str(seed)


def described(summaries: Sequence[Summary]) -> dict[GroupKey, Described]:
    return {(s.job, s.group): Described(s.params, s.source.experiment) for s in summaries}


def labels_of(summaries: Sequence[Summary], width: int = LABEL_WIDTH) -> ShortLabels:
    return short_labels(described(summaries), width)


def seeds_of(summaries: Sequence[Summary]) -> list[Seed]:
    return sorted({seed for s in summaries for seed in (*s.overall.scores, *s.missing)}, key=lambda s: s or 0)


def names_beside(summaries: Sequence[Summary]) -> list[str]:
    """Those of `BESIDE` that any group has."""
    return [name for name in BESIDE if any(name in summary.overall.beside for summary in summaries)]


def metric_title(summary: Summary) -> str:
    return printable(summary.metric) + (" (success at any step)" if summary.overall.at_end else "")


def has_outdated(summaries: Sequence[Summary]) -> bool:
    return any(summary.outdated for summary in summaries)


def as_table(summaries: Sequence[Summary], by_task: bool = False) -> str:
    """One table for each job and metric, or for each group if there is only one or `by_task` is set."""
    labels = labels_of(summaries, min(LABEL_WIDTH, max(24, terminal_width() - 44)))
    sections: dict[tuple[str, str], list[tuple[Summary, Label]]] = {}
    for summary in summaries:
        own = summary, labels.of[summary.job, summary.group]
        sections.setdefault((summary.job, summary.metric), []).append(own)
    blocks: list[list[str]] = []
    for (job, _), members in sections.items():
        if by_task or len(members) == 1:
            blocks += [[*_group_table(summary, format_label(label))] for summary, label in members]
        else:
            blocks.append([*_sweep_table(members)])
        blocks[-1] += [line for text in labels.usual_line(job) for line in wrapped(text)]
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def _fits(rows: Sequence[Sequence[str]]) -> bool:
    return max(map(len, align_columns(rows))) <= terminal_width()


def _sweep_table(members: Sequence[tuple[Summary, Label]]) -> Iterator[str]:
    """A row for each group. If the seeds' columns do not fit, their values follow the table."""
    summaries = [summary for summary, _ in members]
    runs = [summary for summary in summaries if not summary.is_mean_over_tasks]
    found, expected = sum(s.overall.estimate.n for s in runs), sum(s.expected for s in runs)
    yield from wrapped(
        f"{runs[0].job}: {metric_title(runs[0])}, {len(runs)} groups, {found} of {expected} seeds"
    )
    names = list(dict.fromkeys(name for _, label in members for name in label))
    beside = names_beside(summaries)

    def table(shown: Sequence[Seed]) -> list[list[str]]:
        each = [f"seed {seed_name(seed)}" for seed in shown]
        headings = [
            "of seeds" if name == "seeds" else heading(name, names) for name in names
        ]  # Those that it gathers.
        rows = [
            [*headings, "seeds", *(BESIDE[name][0] for name in beside), *each, "mean", "std", "95% interval"]
        ]
        for summary, label in members:
            count = f"{summary.overall.estimate.n}/{summary.expected}"
            texts = [printable(label.get(name, "-")) for name in names]
            others = [format_number(summary.overall.mean_of(name)) for name in beside]
            rows.append([*texts, count, *others, *_figures(summary.overall, shown)])
        return rows

    seeds = seeds_of(summaries)
    shown = seeds if len(seeds) <= MAX_SEED_COLUMNS and _fits(table(seeds)) else []
    rows = table(shown)
    marks = [printable(f"outdated: {s.outdated_mark}") if s.outdated else "" for s in summaries]
    marked = [[*row, mark] for row, mark in zip(rows, ["", *marks], strict=True)]
    yield from fit_columns(marked, right=range(len(names), len(rows[0]) - 1))
    titles = [format_label(label) for _, label in members]
    for summary, title in zip(summaries, titles, strict=True) if not shown else ():
        yield from (f"{title}: {line}" for line in _seed_lines(summary, len(title) + 2))
    for title, note in titled_notes(summaries, titles):
        yield from wrapped(f"{title}: {note}" if title else note)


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
    counts = f"{summary.overall.estimate.n} of {summary.expected} seeds"
    yield from wrapped(f"{title}: {metric_title(summary)}, {counts}{mark}")

    def table(shown: Sequence[Seed]) -> list[list[str]]:
        rows = [["", *(f"seed {seed_name(seed)}" for seed in shown), "mean", "std", "95% interval"]]
        rows += [[printable(task), *_figures(series, shown)] for task, series in summary.tasks.items()]
        rows.append(
            ["all tasks" if summary.tasks else printable(summary.metric), *_figures(summary.overall, shown)]
        )
        return rows + [
            [BESIDE[name][1], *_figures(own, shown)] for name, own in summary.overall.beside.items()
        ]

    seeds = seeds_of([summary])
    shown = seeds if len(seeds) <= MAX_SEED_COLUMNS and _fits(table(seeds)) else []
    rows = table(shown)
    yield from align_columns(rows, right=range(1, len(rows[0]) - 1))
    yield from [] if shown else _seed_lines(summary, 0)
    yield from (line for note in note_lines(summary) for line in wrapped(note))


def _seed_lines(summary: Summary, indent: int) -> Iterator[str]:
    pairs = [
        f"{seed_name(seed)}: {format_number(score.value)}" for seed, score in summary.overall.scores.items()
    ]
    count = max(1, min(8, (terminal_width() - indent) // (max(map(len, pairs), default=0) + 2)))
    return ("  ".join(pairs[first : first + count]) for first in range(0, len(pairs), count))


def titled_notes(summaries: Sequence[Summary], titles: Sequence[str]) -> list[tuple[str, str]]:
    """Each note with its group's title. One that holds for every group with a score comes once, with none."""
    scored = [
        summary.notes for summary in summaries if summary.overall.scores and not summary.is_mean_over_tasks
    ]
    shared = [note for note in scored[0] if all(note in notes for notes in scored)] if scored else []
    own = (
        (title, note)
        for summary, title in zip(summaries, titles, strict=True)
        for note in note_lines(summary)
        if note not in shared
    )
    return [*(("", note) for note in shared), *dict.fromkeys(own)]


def note_lines(summary: Summary) -> list[str]:
    return [*summary.notes, *missing_lines(summary)]


def missing_lines(summary: Summary) -> list[str]:
    return [f"seed {seed_name(seed)} is missing: {why}" for seed, why in summary.missing.items()]


def titles_of(summaries: Sequence[Summary]) -> list[str]:
    labels = labels_of(summaries).of
    return [f"{s.job} {format_label(labels[s.job, s.group])}".strip() for s in summaries]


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
    nested = {"at_end": series.at_end, "before": series.before}
    fields = {"n": found.n, "mean": found.mean, "std": found.std, "ci": found.ci, "seeds": seeds}
    return fields | {name: _series_fields(own) for name, own in nested.items() if own}


def group_fields(summary: Summary) -> dict[str, Any]:
    """A summary's entry in the JSON of `collect` and `compare`."""
    return {
        "job": summary.job,
        "group": summary.group,
        "name": summary.source.described.name,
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
