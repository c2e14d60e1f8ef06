"""Choose which groups to compare with what, and measure each difference."""

from __future__ import annotations

import bisect
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy

from ..errors import InputError
from ..records.contents import some_names
from ..records.metric_names import is_lower_better, split_metric
from ..records.rows import MIN_STEP_FRACTION, Score
from ..records.value_text import printable, show
from ..records.values import to_number
from ..status.select import Selection
from .external import FileSource
from .formats import warning_lines
from .groups import Seed
from .labels import differing_params, format_label
from .metrics import logged_steps
from .significance import (
    ALPHA,
    Matrix,
    Pairing,
    Significance,
    difference_from_baseline,
    difference_from_one_seed,
    difference_of_groups,
    holm,
    iqm,
    iqm_interval,
    mean_score,
    pair_on_starts,
    probability_of_improvement,
    seeds_needed,
)
from .source import Source, groups_of
from .statistics import Interval, clip_interval, pool_episodes, score_range
from .summary import Summary, mixed_scales, mixed_scales_advice, summarise, summary_of

UNDECIDED = "not enough evidence"


@dataclass(frozen=True)
class CompareRequest:
    """The options of `compare`. If `lower_is_better` is None, the metric's name tells the direction."""

    picked: Selection
    metric: str | None = None
    against: Selection | None = None
    baseline: str | float | None = None
    lower_is_better: bool | None = None


@dataclass(frozen=True)
class WorstCase:
    """The comparison with `value` in place of every failed seed. `p` is 1 if the difference changes sign."""

    value: float
    difference: float
    p: float


@dataclass(frozen=True)
class AcrossTasks:
    """Statistics over all the scores of seeds by tasks, which no single task can dominate."""

    tasks: int
    iqm: float
    iqm_ci: Interval | None
    against_iqm: float | None = None
    against_iqm_ci: Interval | None = None
    probability_of_improvement: float | None = None


@dataclass(frozen=True)
class Comparison:
    """One group against another group, or against a baseline. `difference` is the group minus the other.

    `steps` has the step at which each task's logs were read. `incomparable` says why the two cannot be
    compared at all.
    """

    group: Summary
    against: Summary | float
    lower_is_better: bool | None
    difference: float | None = None
    test: Significance | None = None
    p_adjusted: float | None = None
    pairing: Pairing | None = None
    seeds_needed: int | None = None
    tasks: AcrossTasks | None = None
    steps: Mapping[str, float] = field(default_factory=dict)
    worst_case: WorstCase | None = None
    incomparable: str = ""

    @property
    def sides(self) -> list[Summary]:
        return [self.group, self.against] if isinstance(self.against, Summary) else [self.group]

    @property
    def verdict(self) -> str:
        if not self.difference or self.p_adjusted is None or self.p_adjusted >= ALPHA:
            return UNDECIDED
        if self.lower_is_better is None:
            return "lower" if self.difference < 0 else "higher"
        return "better" if (self.difference < 0) == self.lower_is_better else "worse"


def compare(source: Source, request: CompareRequest) -> list[Comparison]:
    """Every comparison that is asked for, with p-values corrected for their number."""
    found = [
        _compare_pair(ours, theirs, request.lower_is_better)
        for ours, theirs in _pairs_to_compare(source, request)
    ]
    tested = [
        max(comparison.test.p, comparison.worst_case.p if comparison.worst_case else 0)
        for comparison in found
        if comparison.test
    ]
    adjusted = iter(holm(tested))
    return [
        replace(comparison, p_adjusted=next(adjusted)) if comparison.test else comparison
        for comparison in found
    ]


def comparison_warnings(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """The warnings of the compared groups, and one for sides that were made differently."""
    yield from warning_lines([side for comparison in comparisons for side in comparison.sides])
    pairs = [comparison.sides for comparison in comparisons if len(comparison.sides) == 2]
    if differing := dict.fromkeys(trait for a, b in pairs for trait in _differing_traits(a, b)):
        yield f"the groups have different {', '.join(differing)}, which may explain a difference too."
    lineages = [(a.source.lineage, b.source.lineage, a.job) for a, b in pairs]
    if unlike := [
        name for ours, theirs, job in lineages if ours and theirs for name in ours.differences(theirs, job)
    ]:
        names = some_names([*dict.fromkeys(unlike)])
        yield f"the groups differ in {names}, which may explain a difference too."


def _differing_traits(group: Summary, other: Summary) -> list[str]:
    """Backends that both sides' results name, with no value in common."""

    def traits(summary: Summary) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for seed in summary.overall.scores:
            for trait, value in summary.results[seed].backends.items():
                if value:
                    found.setdefault(trait, set()).add(str(value))
        return found

    ours, theirs = traits(group), traits(other)
    return [trait for trait in ours if trait in theirs and ours[trait].isdisjoint(theirs[trait])]


def _pairs_to_compare(source: Source, request: CompareRequest) -> Sequence[tuple[Summary, Summary | float]]:
    if request.against and request.baseline is not None:
        raise InputError("--against and --baseline both say what to compare with. Keep one.")
    groups = groups_of(source, request.picked, [request.metric] if request.metric else [])
    if not groups:
        raise InputError("no run matches. `hpcjobs collect` lists the groups.")
    picked = summarise(groups, [request.metric] if request.metric else [])
    if len(jobs := dict.fromkeys(summary.job for summary in picked)) > 1:
        raise InputError(f"name a job: {', '.join(jobs)}. For two jobs, write JOB --against OTHER.")
    if request.baseline is not None:
        return [(summary, _parse_baseline(request.baseline)) for summary in picked]
    if request.against:
        return _pair_with_references(source, request.picked, request.against, picked)
    if len(picked) == 2:
        return [(picked[1], picked[0])]
    if len(picked) == 1:
        raise InputError("only one group matches. Pick two, or add --against OTHER_JOB or --baseline FIGURE.")
    raise InputError(
        f"{len(picked)} groups match. Say which is the reference, like {_against_example(picked)}."
    )


def _differing_params(summaries: Sequence[Summary]) -> list[dict[str, str]]:
    return list(differing_params({(s.job, s.group): s.params for s in summaries}).values())


def _against_example(summaries: Sequence[Summary]) -> str:
    labels = _differing_params(summaries)
    label, experiment = max(labels, key=len), summaries[0].source.experiment
    if experiment and (len(label) > 2 or labels.count(label) > 1):
        return f"--against {experiment.number}, by its number in `hpcjobs list`"
    return " ".join(f"--against {shlex.quote(format_label({k: v}))}" for k, v in label.items())


def _parse_baseline(baseline: str | float) -> float:
    try:
        return to_number(str(baseline))
    except ValueError as error:
        raise InputError(f"--baseline {error}. It takes a figure like 0.2967 or 29.67%.") from None


def _pair_with_references(
    source: Source, selection: Selection, against: Selection, picked: Sequence[Summary]
) -> list[tuple[Summary, Summary]]:
    job = against.job or (None if isinstance(source, FileSource) else picked[0].job)
    # `h=16 lr=0.1 --against h=1` means the h=1 that has that lr too, if there is one.
    replaced = {"group", *(key.rpartition(".")[2] for key in against.params)}
    kept = {key: text for key, text in selection.params.items() if key.rpartition(".")[2] not in replaced}
    groups, metrics = [], [picked[0].metric]
    if kept and against.job in (None, picked[0].job) and not against.only:
        groups = groups_of(source, Selection(job, selection.seeds, {**kept, **against.params}), metrics)
    groups = groups or groups_of(
        source, Selection(job, selection.seeds, against.params, against.only), metrics
    )
    if not groups:
        raise InputError("no run matches --against. `hpcjobs collect` lists the groups.")
    references = summarise(groups, metrics)
    taken = {(summary.job, summary.group) for summary in references}
    others = [summary for summary in picked if (summary.job, summary.group) not in taken]
    if not others:
        raise InputError("--against matches every picked group, which leaves none to compare. Narrow it.")
    return [(summary, _matching_reference(summary, references)) for summary in others]


def _matching_reference(summary: Summary, references: Sequence[Summary]) -> Summary:
    """The reference that agrees with this group in the parameters that tell the references apart."""
    own = {name: show(value) for name, value in summary.params.items()}
    matching = [
        r
        for r, label in zip(references, _differing_params(references), strict=True)
        if label.items() <= own.items()
    ]
    if len(matching) != 1:
        raise InputError(
            f"--against matches {len(references)} groups. Add {_against_example(references)}, or the like."
        )
    return matching[0]


def _compare_pair(group: Summary, against: Summary | float, lower_is_better: bool | None) -> Comparison:
    if lower_is_better is None:
        lower_is_better = is_lower_better(group.metric)
    comparison = Comparison(group, against, lower_is_better)
    _check_comparable(comparison)
    if not all(side.overall.scores for side in comparison.sides):
        return comparison
    if isinstance(against, Summary):
        if group.tasks and against.tasks and (unshared := sorted(group.tasks.keys() ^ against.tasks.keys())):
            return replace(
                comparison,
                incomparable=f"Only one of them was scored on {', '.join(map(printable, unshared))}.",
            )
        try:
            group, against, steps = _align_logs(group, against)
        except _NoCommonStep as reason:
            return replace(comparison, incomparable=str(reason))
        comparison = replace(comparison, group=group, against=against, steps=steps)
    sides = [list(side.overall.scores.values()) for side in comparison.sides]
    if not all(sides):
        return comparison
    other = against if isinstance(against, Summary) else None
    difference, test, pairing = _test_difference(comparison, sides)
    common = pairing.variance().common.value if pairing and test else sum(map(_replayed_variance, sides))
    return replace(
        comparison,
        difference=difference,
        test=test,
        pairing=pairing,
        seeds_needed=seeds_needed(difference, sides, common) if test else None,
        tasks=_across_tasks(group, other, bool(lower_is_better)),
        worst_case=_worst_case(comparison, sides, difference) if test else None,
    )


def chance_of_difference(one: Summary, other: Summary, lower_is_better: bool) -> float:
    """The p-value that a verdict rests on, for two scores as they stand. With no test, it is 1."""
    comparison = Comparison(one, other, lower_is_better)
    sides = [list(side.overall.scores.values()) for side in comparison.sides]
    difference, test, _ = _test_difference(comparison, sides)
    if not test and not (one.failed or other.failed):
        test = difference_from_one_seed(*sorted(sides, key=len))
    if not test:
        # Seeds that agree exactly show no noise. That is no reason to take 0% for the equal of 100%.
        is_plain = difference and min(map(len, sides)) > 1 and not (one.failed or other.failed)
        return 0 if is_plain else 1
    worst = _worst_case(comparison, sides, difference)
    return max(test.p, worst.p if worst else 0)


def _replayed_variance(scores: Sequence[Score]) -> float:
    """The variance from the choice of starts if all seeds replay the same, which more seeds cannot reduce."""
    pooled, first = pool_episodes(scores), scores[0].episodes
    return pooled.variance / pooled.size if pooled and first and pooled.size == first.distinct else 0


def _test_difference(
    comparison: Comparison, sides: Sequence[Sequence[Score]]
) -> tuple[float, Significance | None, Pairing | None]:
    low, high = score_range(comparison.group.metric, [score for side in sides for score in side])
    if isinstance(comparison.against, Summary):
        pairing = pair_on_starts(*sides)
        paired = pairing.variance() if pairing and min(map(len, sides)) > 1 else None
        difference = mean_score(sides[0]) - mean_score(sides[1])
        test = difference_of_groups(sides[0], sides[1], paired)
        limits = low - high, high - low
    else:
        pairing = None
        difference = mean_score(sides[0]) - comparison.against
        test = difference_from_baseline(sides[0], comparison.against)
        limits = low - comparison.against, high - comparison.against
    ci = clip_interval(test.ci, limits) if test else None
    if not test or not ci:
        return difference, None, pairing
    return difference, Significance(ci, test.p), pairing


def _worst_case(
    comparison: Comparison, sides: Sequence[Sequence[Score]], difference: float
) -> WorstCase | None:
    """Test again with the worst score for each failed seed, because failures are seldom a random sample."""
    if not any(side.failed for side in comparison.sides):
        return None
    seen = [score for side in sides for score in side]
    if not isinstance(comparison.against, Summary):
        seen.append(seen[0]._replace(value=comparison.against))
    seen.sort(key=lambda score: score.value)
    if comparison.lower_is_better is None:
        extremes = [seen[0], seen[-1]]
    else:
        extremes = [seen[-1] if comparison.lower_is_better else seen[0]]
    cases = []
    for worst in extremes:
        filled = [
            [*scores, *[worst] * len(s.failed)] for scores, s in zip(sides, comparison.sides, strict=True)
        ]
        gap, test, _ = _test_difference(comparison, filled)
        cases.append(WorstCase(worst.value, gap, test.p if test and gap * difference > 0 else 1.0))
    return max(cases, key=lambda case: case.p)


def _check_comparable(comparison: Comparison) -> None:
    """Raise if the sides have different metrics, or one is in percent and the other a fraction."""
    metrics = list(dict.fromkeys(side.metric for side in comparison.sides))
    if len(metrics) > 1:
        raise InputError(f"one group has {metrics[0]} and the other {metrics[1]}. Choose with --metric.")
    values = [score.value for side in comparison.sides for score in side.overall.scores.values()]
    if isinstance(comparison.against, Summary):
        if mixed := mixed_scales(metrics[0], values):
            raise InputError(f"the comparison {mixed_scales_advice(metrics[0], *mixed)}")
        return
    pooled = pool_episodes([*comparison.group.overall.scores.values()])
    mixed = mixed_scales(metrics[0], [*values, comparison.against])
    if 1 < comparison.against <= 100 and (mixed or (pooled and pooled.spread is None)):
        raise InputError(
            f"{metrics[0]} is a rate from 0 to 1. For a percentage, write --baseline {comparison.against:g}%."
        )
    if mixed:
        raise InputError(
            f"{metrics[0]} is in percent here, so write --baseline {comparison.against * 100:g}. "
            f"If the baseline is {comparison.against:g} percent, add --metric {metrics[0]}:percent."
        )


def _seeds_by_tasks(summary: Summary) -> Matrix | None:
    seeds = summary.overall.scores
    tasks = [summary.tasks[task].scores for task in sorted(summary.tasks)]
    if len(tasks) < 2 or any(len(scores) < len(seeds) for scores in tasks):
        return None
    return numpy.array([[scores[seed].value for scores in tasks] for seed in seeds])


def _clipped_iqm_interval(summary: Summary, scores: Matrix) -> Interval | None:
    every = [score for series in summary.tasks.values() for score in series.scores.values()]
    found = iqm_interval(scores)
    return found and clip_interval(found, score_range(summary.metric, every))


def _across_tasks(summary: Summary, against: Summary | None, lower_is_better: bool) -> AcrossTasks | None:
    ours = _seeds_by_tasks(summary)
    if ours is None:
        return None
    own = (len(summary.tasks), iqm(ours), _clipped_iqm_interval(summary, ours))
    theirs = _seeds_by_tasks(against) if against and against.tasks.keys() == summary.tasks.keys() else None
    if theirs is None or against is None:
        return AcrossTasks(*own)
    if lower_is_better:
        chance = probability_of_improvement(theirs, ours)
    else:
        chance = probability_of_improvement(ours, theirs)
    return AcrossTasks(*own, iqm(theirs), _clipped_iqm_interval(against, theirs), chance)


class _NoCommonStep(Exception):
    """The logs cannot be compared. The message says why."""


def _align_logs(ours: Summary, theirs: Summary) -> tuple[Summary, Summary, dict[str, float]]:
    """Both groups as read at the last step that all their logs reached, and that step for each task.

    The groups are unchanged, with no steps, if the logs end together or the results are not logs.
    """
    sides = [
        {seed: logged_steps(s.results[seed].data, s.metric, s.tasks) for seed in s.overall.scores}
        for s in (ours, theirs)
        if "final" not in split_metric(s.metric)[1]
        if all(score.step is not None for score in s.overall.scores.values())
    ]
    logs = [log for side in sides for log in side.values()]
    ends = [score.step or 0 for s in (ours, theirs) for score in s.overall.scores.values()]
    if len(sides) == 2 and not all(logs) and min(ends) < MIN_STEP_FRACTION * max(ends):
        raise _NoCommonStep(
            f"Their results are from steps {min(ends):.12g} to {max(ends):.12g}. "
            f"To compare them anyway, ask for {ours.metric}:final."
        )
    if len(sides) < 2 or not all(logs) or any(log.keys() != logs[0].keys() for log in logs):
        return ours, theirs, {}
    if all(len({log[task][-1] for log in logs}) == 1 for task in logs[0]):
        return ours, theirs, {}
    steps = {task: _common_step([log[task] for log in logs], ours.metric) for task in logs[0]}

    def cut(summary: Summary, side: dict[Seed, dict[str, list[float]]]) -> Summary:
        until = {seed: {t: _nearest(log[t], step) for t, step in steps.items()} for seed, log in side.items()}
        return summary_of(summary.source, summary.metric, until)

    return cut(ours, sides[0]), cut(theirs, sides[1]), steps


def _common_step(logs: Sequence[Sequence[float]], metric: str) -> float:
    """The last step that every log has, to within a tenth, since trainers seldom log at the same steps."""
    for step in reversed(min(logs, key=lambda log: log[-1])):
        if step > 0 and all(
            abs(_nearest(log, step) - step) <= (1 - MIN_STEP_FRACTION) * step for log in logs
        ):
            return step
    raise _NoCommonStep(f"Their logs have no step in common. To compare their ends, ask for {metric}:final.")


def _nearest(log: Sequence[float], step: float) -> float:
    index = bisect.bisect_left(log, step)
    return min(log[max(0, index - 1) : index + 1], key=lambda logged: abs(logged - step))
