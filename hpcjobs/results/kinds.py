"""What a metric's name tells: which way is better, and which values it can take."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from ..records.metrics import is_rate, split_metric

_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|costs?|collisions?|crash(es)?|fail(ures?)?|violations?|regret|latency"
    r"|perplexity|ppl|nll|mse|rmse|mae|wer|fid"
)
_HIGHER = re.compile(
    r"success(es)?|pass|wins?|solved?|completion|acc(uracy)?|returns?|rewards?|rew|r|score"
    r"|precision|recall|f|auc|auroc|m?iou|spl"
)
_FRACTION = re.compile(r"precision|recall|f|auc|auroc|m?iou|spl")
# These may follow the word that names the kind, as in loss_mean or success_at_end.
_NEUTRAL = re.compile(
    r"mean|avg|average|median|total|final|last|best|rate|pct|percent|once|at|end|top"
    r"|val|valid|validation|test|train|eval"
)
# These turn the kind around, or make something else of it, as in collision_free or steps_to_success.
_TURNING = re.compile(r"no|non|not|neg|negative|without|free|inverse|to|until|before|first|std|var")


def _words(metric: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", split_metric(metric)[0]).lower())


def _kind(metric: str) -> str:
    words = _words(metric)
    if any(map(_TURNING.fullmatch, words)):
        return ""
    telling = [word for word in words if not _NEUTRAL.fullmatch(word)]
    if telling[-1:] == ["score"] and len(telling) > 1:  # fid_score is a kind of its own.
        return telling[-2] if _LOWER.fullmatch(telling[-2]) or _FRACTION.fullmatch(telling[-2]) else "score"
    if (
        len(telling) > 1
        and telling[0] in ("rew", "reward", "rewards")
        and telling[-1] not in ("loss", "error")
    ):
        return ""  # A term of the reward, such as reward_collision, may have either sign.
    return telling[-1] if telling else ""


def lower_is_better(metric: str) -> bool | None:
    """None for a metric of no known kind."""
    kind = _kind(metric)
    return True if _LOWER.fullmatch(kind) else False if _HIGHER.fullmatch(kind) else None


def is_fraction(metric: str) -> bool:
    """Whether it runs from 0 to 1, or to 100%."""
    return is_rate(split_metric(metric)[0]) or bool(_FRACTION.fullmatch(_kind(metric)))


def is_percent(metric: str) -> bool:
    return (
        "%" in metric
        or "percent" in split_metric(metric)[1]
        or not {"pc", "pct", "percent"}.isdisjoint(_words(metric))
    )


def value_range(metric: str, values: Collection[float]) -> tuple[float, float]:
    """Values outside a kind's range show that the metric is not of that kind."""
    if min(values) < 0:
        return -math.inf, math.inf
    if (is_fraction(metric) or is_percent(metric)) and max(values) <= 100:
        return 0, 100 if is_percent(metric) or max(values) > 1 else 1
    return 0 if lower_is_better(metric) else -math.inf, math.inf
