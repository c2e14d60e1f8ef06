"""Comparisons in plain words, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..records.value_text import printable
from ..store.experiments import GroupKey
from .comparison import UNDECIDED, Comparison
from .formats import format_interval, format_number, group_fields, labels_of, note_lines, titled_notes
from .labels import format_label
from .significance import ALPHA, MAX_SEEDS, mcnemar
from .statistics import Interval
from .summary import Summary
from .terminal import align_columns


def comparison_fields(comparison: Comparison) -> dict[str, Any]:
    discordant = comparison.pairing.discordant() if comparison.pairing else None
    return {
        "metric": comparison.group.metric,
        "group": group_fields(comparison.group),
        "against": group_fields(comparison.against) if isinstance(comparison.against, Summary) else None,
        "baseline": None if isinstance(comparison.against, Summary) else comparison.against,
        "difference": comparison.difference,
        "ci": comparison.test.ci if comparison.test else None,
        "p": comparison.test.p if comparison.test else None,
        "p_adjusted": comparison.p_adjusted,
        "verdict": comparison.verdict,
        "lower_is_better": comparison.lower_is_better,
        "step": min(comparison.steps.values(), default=None),
        "p_worst_case": comparison.worst_case.p if comparison.worst_case else None,
        "paired_starts": len(comparison.pairing.tasks) if comparison.pairing else 0,
        "mcnemar_p": mcnemar(*discordant) if discordant else None,
        "seeds_needed": comparison.seeds_needed,
        "across_tasks": asdict(comparison.tasks) if comparison.tasks else None,
    }


def as_json(comparisons: Sequence[Comparison]) -> str:
    fields = [comparison_fields(comparison) for comparison in comparisons]
    return json.dumps({"comparisons": fields}, indent=2, allow_nan=False) + "\n"


def as_table(comparisons: Sequence[Comparison]) -> str:
    labels = labels_of([side for comparison in comparisons for side in comparison.sides]).of
    has_jobs = len({job for job, _ in labels}) > 1
    names = {}
    for (job, group), label in labels.items():
        text = format_label(label)
        names[job, group] = f"{job} {text}".strip() if has_jobs or not text else text
    tests = sum(comparison.test is not None for comparison in comparisons)
    return "\n\n".join("\n".join(_block(comparison, names, tests)) for comparison in comparisons) + "\n"


def _block(comparison: Comparison, names: Mapping[GroupKey, str], tests: int) -> Iterator[str]:
    ours = names[comparison.group.job, comparison.group.group]
    against = comparison.against
    theirs = (
        names[against.job, against.group] if isinstance(against, Summary) else f"the baseline {against:g}"
    )
    direction = ""
    if comparison.lower_is_better is not None:
        direction = ", lower is better" if comparison.lower_is_better else ", higher is better"
    yield f"{ours} against {theirs}: {comparison.group.metric}{direction}"
    rows = [[names[side.job, side.group], _seeds_text(side)] for side in comparison.sides]
    titles = [names[side.job, side.group] for side in comparison.sides]
    rows += (
        [[title or "both", line] for title, line in titled_notes(comparison.sides, titles)]
        if len(titles) > 1
        else [[titles[0], line] for line in note_lines(comparison.group)]
    )
    yield from (f"  {line}" for line in align_columns([*rows, *_findings(comparison, tests)]))
    yield _verdict(comparison, ours, theirs)


def _seeds_text(summary: Summary) -> str:
    found = summary.overall.estimate
    each = ", ".join(format_number(score.value) for score in summary.overall.scores.values())
    text = f"{format_number(found.mean)} from {found.n} of {summary.expected} seeds"
    mark = f", outdated: {printable(summary.outdated_mark)}" if summary.outdated else ""
    return f"{text} ({each}){mark}" if each else text


def _with_interval(value: float | None, ci: Interval | None) -> str:
    return f"{format_number(value)} {format_interval(ci)}" if ci else format_number(value)


def _findings(comparison: Comparison, tests: int) -> Iterator[list[str]]:
    paired = f", paired on {len(comparison.pairing.tasks)} starts" if comparison.pairing else ""
    if comparison.steps:
        steps = ", ".join(
            f"{step:.12g}" + (f" on {printable(t)}" if t else "") for t, step in comparison.steps.items()
        )
        yield ["compared at", f"step {steps}, the last that every log reached"]
    if comparison.test:
        corrected = ""
        if tests > 1:
            corrected = f"; {comparison.p_adjusted:.3g} after Holm's correction for {tests} comparisons"
        yield ["difference", f"{_with_interval(comparison.difference, comparison.test.ci)} at 95%{paired}"]
        yield ["p", f"{comparison.test.p:.3g}{'' if comparison.worst_case else corrected}"]
        if worst := comparison.worst_case:
            filled = f"as {format_number(worst.value)}, the worst value seen"
            outcome = f"difference {format_number(worst.difference)}, p = {worst.p:.3g}{corrected}"
            yield ["with failed seeds", f"{filled}: {outcome}"]
    else:
        yield ["difference", format_number(comparison.difference)]
    if comparison.pairing and (counts := comparison.pairing.discordant()):
        yield [
            "these two runs",
            f"{counts[0]} starts won and {counts[1]} lost, McNemar's p = {mcnemar(*counts):.3g}",
        ]
    if tasks := comparison.tasks:
        text = _with_interval(tasks.iqm, tasks.iqm_ci)
        if tasks.against_iqm is not None:
            text += f" against {_with_interval(tasks.against_iqm, tasks.against_iqm_ci)}"
        yield [f"IQM of {tasks.tasks} tasks", text]
        if tasks.probability_of_improvement is not None:
            word = "higher" if comparison.lower_is_better is None else "improvement"
            yield [word, f"probability {tasks.probability_of_improvement:.2f} on a random task"]
    if (
        comparison.test
        and not comparison.worst_case
        and (comparison.seeds_needed or comparison.test.p >= ALPHA)
    ):
        yield ["a fresh study", _seeds_needed_text(comparison)]


def _seeds_needed_text(comparison: Comparison) -> str:
    if comparison.seeds_needed is None:
        return f"would need more episodes, or over {MAX_SEEDS:,} seeds, to find a difference of this size"
    each = " in each group" if len(comparison.sides) > 1 else ""
    return f"needs about {comparison.seeds_needed} seeds{each} to find a difference of this size 4 times in 5"


def _verdict(comparison: Comparison, ours: str, theirs: str) -> str:
    if comparison.verdict != UNDECIDED:
        is_waiting = any(len(side.missing) > len(side.failed) for side in comparison.sides)
        caveat = " Missing seeds could change this." if is_waiting else ""
        if any(side.outdated for side in comparison.sides):
            caveat += " It rests on outdated scores."
        return f"Verdict: {ours} is {comparison.verdict} than {theirs}.{caveat}"
    if comparison.incomparable:
        reason = comparison.incomparable
    elif any(side.overall.estimate.n < 2 for side in comparison.sides):
        reason = "Each group needs at least 2 seeds."
    elif not comparison.test:
        reason = (
            "All seeds gave the same value, so the noise is unknown. Check that the program uses its seed."
        )
    elif comparison.test.p < ALPHA and comparison.worst_case and comparison.worst_case.p >= ALPHA:
        reason = "It does not hold if the seeds that failed are counted as the worst."
    elif comparison.test.p < ALPHA:
        reason = "Among this many comparisons, the difference could be luck."
    else:
        reason = "That does not show that they are equal."
    return f"Verdict: {UNDECIDED} that {ours} differs from {theirs}. {reason}"
