"""Say in words which rows of a log or a table made a group's scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..config.units import describe_seeds
from ..records.metric_names import is_lower_better, row_choice, split_metric
from ..records.rows import CountedRows, Score
from .groups import Seed


def row_notes(metric: str, scores: Mapping[Seed, Score]) -> Iterator[str]:
    """Nothing for results that are a single value."""
    counted = {seed: score.counted for seed, score in scores.items() if score.counted}
    by_kind: dict[str, list[CountedRows]] = {}
    for own in counted.values():
        if own.total > 1 or own.first is not None:
            by_kind.setdefault(own.kind, []).append(own)
    has_episodes = any(score.episodes for score in scores.values())
    for kind, found in by_kind.items():
        yield _note(metric, kind, found, "episodes" if has_episodes else "rows")
    if restarted := [seed for seed, own in counted.items() if own.reached is not None]:
        whose = "the log" if restarted == [None] else f"the log of {describe_seeds(restarted)}"
        yield f"the steps start again in {whose}. Only the rows that lead to the counted step were read"


def _note(metric: str, kind: str, counted: Sequence[CountedRows], unit: str) -> str:
    rows, total = _span(own.rows for own in counted), _span(own.total for own in counted)
    steps = _span(step for own in counted for step in (own.first, own.last) if step is not None)
    is_several = any(own.rows > 1 for own in counted)
    each = f", with {rows} {unit}" if is_several else ""
    choice, key = row_choice(metric), split_metric(metric)[0]
    if kind == "all" or (kind == "training" and rows == total):
        return f"all {total} {'training episodes' if kind == 'training' else unit} count"
    if kind == "training":
        return f"the last {rows} of {total} training episodes count. For all, ask for {key}:mean"
    if kind == "step":
        return f"steps {steps} count{each}" if " " in steps else f"step {steps} counts{each}"
    if kind == "best":
        where = f"step ({steps})" if steps else "row"
        lean = f"That leans {_lean(metric)}, as the best of many is partly luck"
        return f"each seed's best {where} counts{each}. {lean}"
    if choice.window:
        return f"the last {choice.window} {f'logged steps ({steps})' if steps else 'rows'} count"
    return f"the last step ({steps}) counts{each}" if steps else "the last row counts"


def _lean(metric: str) -> str:
    kind = row_choice(metric).kind
    return "low" if kind == "min" or (kind == "best" and is_lower_better(metric)) else "high"


def _span(values: Iterable[float]) -> str:
    ordered = sorted(set(values))
    return " to ".join(dict.fromkeys(f"{value:.12g}" for value in ordered[:1] + ordered[-1:]))
