"""Comparisons in plain words, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..records.values import printable
from .comparison import UNDECIDED, Comparison
from .formats import format_number, group_fields, note_lines
from .labels import Key, columns, format_label, varying
from .significance import ALPHA, MAX_SEEDS, mcnemar
from .statistics import Interval
from .summary import Summary


def comparison_fields(one: Comparison) -> dict[str, Any]:
    discordant = one.pairing.discordant() if one.pairing else None
    return {
        "metric": one.group.metric,
        "group": group_fields(one.group),
        "against": group_fields(one.against) if isinstance(one.against, Summary) else None,
        "baseline": None if isinstance(one.against, Summary) else one.against,
        "difference": one.difference,
        "ci": one.evidence.ci if one.evidence else None,
        "p": one.evidence.p if one.evidence else None,
        "p_adjusted": one.p_adjusted,
        "verdict": one.verdict,
        "lower_is_better": one.lower_is_better,
        "step": min(one.steps.values(), default=None),
        "p_worst_case": one.worst_case.p if one.worst_case else None,
        "paired_starts": len(one.pairing.tasks) if one.pairing else 0,
        "mcnemar_p": mcnemar(*discordant) if discordant else None,
        "seeds_needed": one.seeds_needed,
        "across_tasks": asdict(one.tasks) if one.tasks else None,
    }


def as_json(comparisons: Sequence[Comparison]) -> str:
    fields = [comparison_fields(one) for one in comparisons]
    return json.dumps({"comparisons": fields}, indent=2, allow_nan=False) + "\n"


def as_table(comparisons: Sequence[Comparison]) -> str:
    labels = varying({(s.job, s.group): s.params for one in comparisons for s in one.sides})
    has_jobs = len({job for job, _ in labels}) > 1
    names = {
        key: f"{key[0] * has_jobs} {format_label(label)}".strip() or key[0] for key, label in labels.items()
    }
    tests = sum(one.evidence is not None for one in comparisons)
    return "\n\n".join("\n".join(_block(one, names, tests)) for one in comparisons) + "\n"


def _block(one: Comparison, names: Mapping[Key, str], tests: int) -> Iterator[str]:
    ours = names[one.group.job, one.group.group]
    against = one.against
    theirs = (
        names[against.job, against.group] if isinstance(against, Summary) else f"the baseline {against:g}"
    )
    direction = {True: ", lower is better", False: ", higher is better", None: ""}[one.lower_is_better]
    yield f"{ours} against {theirs}: {one.group.metric}{direction}"
    rows = [[names[side.job, side.group], _seeds_text(side)] for side in one.sides]
    rows += [[names[side.job, side.group], line] for side in one.sides for line in note_lines(side)]
    yield from (f"  {line}" for line in columns([*rows, *_findings(one, tests)]))
    yield _verdict(one, ours, theirs)


def _seeds_text(summary: Summary) -> str:
    found = summary.overall.estimate
    each = ", ".join(format_number(score.value) for score in summary.overall.scores.values())
    return f"{format_number(found.mean)} from {found.n} of {summary.expected} seeds" + f" ({each})" * bool(
        each
    )


def _with_interval(value: float | None, ci: Interval | None) -> str:
    return format_number(value) + (f" [{format_number(ci[0])}, {format_number(ci[1])}]" if ci else "")


def _findings(one: Comparison, tests: int) -> Iterator[list[str]]:
    paired = f", paired on {len(one.pairing.tasks)} starts" if one.pairing else ""
    if one.steps:
        steps = ", ".join(
            f"{step:.12g}" + (f" on {printable(t)}" if t else "") for t, step in one.steps.items()
        )
        yield ["compared at", f"step {steps}, the last that every log reached"]
    if one.evidence:
        corrected = f"; {one.p_adjusted:.3g} after Holm's correction for {tests} comparisons" * (tests > 1)
        yield ["difference", f"{_with_interval(one.difference, one.evidence.ci)} at 95%{paired}"]
        yield ["p", f"{one.evidence.p:.3g}{'' if one.worst_case else corrected}"]
        if worst := one.worst_case:
            filled = f"as {format_number(worst.value)}, the worst value seen: difference {format_number(worst.difference)}"
            yield ["with failed seeds", f"{filled}, p = {worst.p:.3g}{corrected}"]
    else:
        yield ["difference", format_number(one.difference)]
    if one.pairing and (counts := one.pairing.discordant()):
        yield [
            "these two runs",
            f"{counts[0]} starts won and {counts[1]} lost, McNemar's p = {mcnemar(*counts):.3g}",
        ]
    if tasks := one.tasks:
        other = (
            ""
            if tasks.against_iqm is None
            else f" against {_with_interval(tasks.against_iqm, tasks.against_iqm_ci)}"
        )
        yield [f"IQM of {tasks.tasks} tasks", _with_interval(tasks.iqm, tasks.iqm_ci) + other]
        if tasks.probability_of_improvement is not None:
            word = "higher" if one.lower_is_better is None else "improvement"
            yield [word, f"probability {tasks.probability_of_improvement:.2f} on a random task"]
    if one.evidence and not one.worst_case and (one.seeds_needed or one.evidence.p >= ALPHA):
        yield ["a fresh study", _seeds_needed_text(one)]


def _seeds_needed_text(one: Comparison) -> str:
    if one.seeds_needed is None:
        return f"would need more episodes, or over {MAX_SEEDS:,} seeds, to find a difference of this size"
    each = " in each group" * (len(one.sides) > 1)
    return f"needs about {one.seeds_needed} seeds{each} to find a difference of this size 4 times in 5"


def _verdict(one: Comparison, ours: str, theirs: str) -> str:
    caveat = " Missing seeds could change this." * any(len(s.missing) > len(s.failed) for s in one.sides)
    if one.verdict != UNDECIDED:
        return f"Verdict: {ours} is {one.verdict} than {theirs}.{caveat}"
    if one.obstacle:
        reason = one.obstacle
    elif any(side.overall.estimate.n < 2 for side in one.sides):
        reason = "Each group needs at least 2 seeds."
    elif not one.evidence:
        reason = (
            "All seeds gave the same value, so the noise is unknown. Check that the program uses its seed."
        )
    elif one.evidence.p < ALPHA and one.worst_case and one.worst_case.p >= ALPHA:
        reason = "It does not hold if the seeds that failed are counted as the worst."
    elif one.evidence.p < ALPHA:
        reason = "Among this many comparisons, the difference could be luck."
    else:
        reason = "That does not show that they are equal."
    return f"Verdict: {UNDECIDED} that {ours} differs from {theirs}. {reason}"
