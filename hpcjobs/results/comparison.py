"""Which groups are compared with what, and what each comparison finds."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import InputError
from ..status.select import Selection
from .across_tasks import AcrossTasks, across_tasks
from .difference import ALPHA, Evidence, against_figure, holm, mean, seeds_needed, two_groups
from .foreign import Files
from .formats import labels_of, warning_lines
from .labels import format_label, show
from .metrics import is_rate
from .pairing import Pairing, pair
from .source import Source, groups_of
from .statistics import pooled_counts
from .summary import Summary, summarise
from .values import to_number

_COST = re.compile(r"loss|error|perplexity|regret|(^|_)(mse|mae|rmse|nll)($|_)", re.IGNORECASE)
UNDECIDED = "not enough evidence"


@dataclass(frozen=True)
class Question:
    picked: Selection
    metric: str | None = None
    against: Selection | None = None
    baseline: str | float | None = None
    lower_is_better: bool = False


@dataclass(frozen=True)
class Comparison:
    """`difference` is the group's mean less the other's. `against` is a group or a published figure."""

    group: Summary
    against: Summary | float
    lower_is_better: bool
    difference: float | None = None
    evidence: Evidence | None = None
    p_adjusted: float | None = None
    pairing: Pairing | None = None
    seeds_needed: int | None = None
    tasks: AcrossTasks | None = None

    @property
    def sides(self) -> list[Summary]:
        return [self.group, self.against] if isinstance(self.against, Summary) else [self.group]

    @property
    def verdict(self) -> str:
        if not self.difference or self.p_adjusted is None or self.p_adjusted >= ALPHA:
            return UNDECIDED
        return "better" if (self.difference < 0) == self.lower_is_better else "worse"


def compare(source: Source, question: Question) -> list[Comparison]:
    found = [
        _measure(ours, theirs, question.lower_is_better) for ours, theirs in _opponents(source, question)
    ]
    adjusted = iter(holm([one.evidence.p for one in found if one.evidence]))
    return [replace(one, p_adjusted=next(adjusted)) if one.evidence else one for one in found]


def cautions(comparisons: Sequence[Comparison]) -> Iterator[str]:
    yield from warning_lines([side for one in comparisons for side in one.sides])
    metric = comparisons[0].group.metric
    if _COST.search(metric) and not comparisons[0].lower_is_better:
        yield f"a higher {metric} is taken to be better. If it is not, add --lower-is-better."
    if any(map(_mixes_scales, comparisons)):
        yield f"{metric} looks like a fraction on one side and a percentage on the other."
    pairs = [one.sides for one in comparisons if len(one.sides) == 2]
    if any(a.tasks and b.tasks and a.tasks.keys() != b.tasks.keys() for a, b in pairs):
        yield "the groups were scored on different tasks, so their means may not be comparable."
    if unlike := dict.fromkeys(trait for a, b in pairs for trait in _unlike(a, b)):
        yield f"the groups have different {', '.join(unlike)}, which may explain a difference too."


def _unlike(group: Summary, other: Summary) -> list[str]:
    """Traits that both sides have, with no value in common. Two jobs are expected to differ in their own."""

    def traits(summary: Summary) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for seed in summary.overall.scores:
            result = summary.results[seed]
            own = result.traits if group.job == other.job else {}
            for trait, value in {**own, **result.back_ends}.items():
                if value:
                    found.setdefault(trait, set()).add(str(value))
        return found

    ours, theirs = traits(group), traits(other)
    return [trait for trait in ours if trait in theirs and ours[trait].isdisjoint(theirs[trait])]


def _opponents(source: Source, question: Question) -> Sequence[tuple[Summary, Summary | float]]:
    if question.against and question.baseline is not None:
        raise InputError("--against and --baseline both say what to compare with. Keep one.")
    groups = groups_of(source, question.picked)
    if not groups:
        raise InputError("no run matches. `hpcjobs collect` lists the groups.")
    picked = summarise(groups, [question.metric] if question.metric else [])
    if len(jobs := dict.fromkeys(summary.job for summary in picked)) > 1:
        raise InputError(f"name a job: {', '.join(jobs)}. For two jobs, write JOB --against OTHER.")
    if question.baseline is not None:
        return [(summary, _figure(question.baseline)) for summary in picked]
    if question.against:
        return _against(source, question.picked, question.against, picked)
    if len(picked) == 2:
        return [(picked[1], picked[0])]
    if len(picked) == 1:
        raise InputError("only one group matches. Pick two, or add --against OTHER_JOB or --baseline FIGURE.")
    raise InputError(f"{len(picked)} groups match. Say which is the reference, like {_example(picked)}.")


def _example(summaries: Sequence[Summary]) -> str:
    label = max(labels_of(summaries), key=len)
    return " ".join(f"--against {shlex.quote(format_label({k: v}))}" for k, v in label.items())


def _figure(baseline: str | float) -> float:
    try:
        return to_number(str(baseline))
    except ValueError as error:
        raise InputError(f"--baseline {error}. It takes a figure like 0.2967 or 29.67%.") from None


def _against(
    source: Source, selection: Selection, against: Selection, picked: Sequence[Summary]
) -> list[tuple[Summary, Summary]]:
    job = against.job or (None if isinstance(source, Files) else picked[0].job)
    # `h=16 lr=0.1 --against h=1` means the h=1 that has that lr too, if there is one.
    replaced = {"group", *(key.rpartition(".")[2] for key in against.params)}
    kept = {key: text for key, text in selection.params.items() if key.rpartition(".")[2] not in replaced}
    groups = []
    if kept and against.job in (None, picked[0].job):
        groups = groups_of(source, Selection(job, selection.seeds, {**kept, **against.params}))
    groups = groups or groups_of(source, Selection(job, selection.seeds, against.params))
    if not groups:
        raise InputError("no run matches --against. `hpcjobs collect` lists the groups.")
    references = summarise(groups, [picked[0].metric])
    taken = {(summary.job, summary.group) for summary in references}
    others = [summary for summary in picked if (summary.job, summary.group) not in taken]
    if not others:
        raise InputError("--against matches every picked group, which leaves none to compare. Narrow it.")
    return [(summary, _counterpart(summary, references)) for summary in others]


def _counterpart(summary: Summary, references: Sequence[Summary]) -> Summary:
    """Of several references, the one that agrees with this group in whatever tells them apart."""
    own = {name: show(value) for name, value in summary.params.items()}
    alike = [
        r for r, label in zip(references, labels_of(references), strict=True) if label.items() <= own.items()
    ]
    if len(alike) != 1:
        raise InputError(
            f"--against matches {len(references)} groups. Add {_example(references)}, or the like."
        )
    return alike[0]


def _measure(group: Summary, against: Summary | float, lower_is_better: bool) -> Comparison:
    blank = Comparison(group, against, lower_is_better)
    _check_comparable(blank)
    sides = [list(side.overall.scores.values()) for side in blank.sides]
    if not all(sides):
        return blank
    other = against if isinstance(against, Summary) else None
    pairing = pair(group, other) if other else None
    starts = pairing.starts() if pairing and min(map(len, sides)) > 1 else None
    if isinstance(against, Summary):
        difference, evidence = mean(sides[0]) - mean(sides[1]), two_groups(sides[0], sides[1], starts)
    else:
        difference, evidence = mean(sides[0]) - against, against_figure(sides[0], against)
    needed = seeds_needed(difference, sides, starts.common.value if starts else 0) if evidence else None
    tasks = across_tasks(group, other, lower_is_better)
    return replace(
        blank, difference=difference, evidence=evidence, pairing=pairing, seeds_needed=needed, tasks=tasks
    )


def _check_comparable(one: Comparison) -> None:
    metrics = list(dict.fromkeys(side.metric for side in one.sides))
    if len(metrics) > 1:
        raise InputError(f"one group has {metrics[0]} and the other {metrics[1]}. Choose with --metric.")
    if (
        isinstance(one.against, float)
        and 1 < one.against <= 100
        and pooled_counts([*one.group.overall.scores.values()])
    ):
        raise InputError(
            f"{metrics[0]} is a rate from 0 to 1. For a percentage, write --baseline {one.against:g}%."
        )


def _mixes_scales(one: Comparison) -> bool:
    other = one.against.overall.estimate.mean if isinstance(one.against, Summary) else one.against
    low, high = sorted([one.group.overall.estimate.mean or 0, other or 0])
    return is_rate(one.group.metric) and 0 < low <= 1 < high <= 100 and high > 5 * low
