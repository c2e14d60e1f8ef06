"""What a metric's name tells: which rows its suffixes ask for, its range, and its better direction."""

import functools
import math
import re
from typing import Collection, List, NamedTuple, Optional, Tuple

_STEP = r"[0-9]{1,15}(?:\.[0-9]{1,9})?(?:e[0-9]{1,2}|[kKM])?"
_SUFFIX = re.compile(
    f"mean|last|final|percent|best|max|min|furthest|last=[1-9][0-9]{{0,8}}|step={_STEP}(?:-{_STEP})?"
)
SUFFIX_ADVICE = "After the colon, write last, last=10, step=500k, step=400k-500k, best, max, min or mean."
_RATE_NAME = re.compile(
    r"success|pass(@|_at_)?\d|accuracy|(?<![a-z])acc(?![a-z])"
    r"|(win|solve|completion|collision|crash|fail|failure|error|violation)[_ -]?rate",
    re.IGNORECASE,
)
_AMOUNT_NAME = re.compile(r"successes|(?<![a-z])(n|num|count|steps?|time|loss)(?![a-z])", re.IGNORECASE)


class RowChoice(NamedTuple):
    """The rows that a metric's suffixes ask for. With no `kind`, the rows themselves decide.

    `window` belongs to `last=N`, and `steps` to `step=A` and `step=A-B`. With `furthest`, a log whose steps
    start again is read where it got furthest.
    """

    kind: Optional[str] = None
    window: int = 0
    steps: Tuple[float, ...] = ()
    furthest: bool = False


@functools.lru_cache(None)
def split_metric(metric: str) -> Tuple[str, Tuple[str, ...]]:
    """Split "return:mean" into its key and its suffixes."""
    name, _, suffix = metric.rpartition(":")
    if not name or not _SUFFIX.fullmatch(suffix):
        return metric, ()
    key, earlier = split_metric(name)
    return key, (*earlier, suffix)


def row_choice(metric: str) -> RowChoice:
    suffixes = split_metric(metric)[1]
    choice = RowChoice(furthest="furthest" in suffixes)
    for kind, _, value in (suffix.partition("=") for suffix in suffixes):
        if kind == "step":
            numbers = re.sub("[kK]", "e3", value).replace("M", "e6").split("-")
            return choice._replace(kind=kind, steps=tuple(sorted(map(float, numbers))))
        if kind not in ("final", "percent", "furthest"):
            return choice._replace(kind=kind, window=int(value or 0))
    return choice


@functools.lru_cache(None)
def is_rate(metric: str) -> bool:
    """Whether the name is that of a share of episodes, such as success_rate, and not of a count."""
    name = metric.rpartition(".")[2]
    return bool(_RATE_NAME.search(name)) and not _AMOUNT_NAME.search(name)


# The words in a metric's name that tell whether lower or higher is better.
_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|costs?|collisions?|crash(es)?|fail(ures?)?|violations?|regret|latency"
    r"|perplexity|ppl|nll|mse|rmse|mae|wer|fid"
)
_HIGHER = re.compile(
    r"success(es)?|pass|wins?|solved?|completion|acc(uracy)?|returns?|rewards?|rew|r|score"
    r"|precision|recall|f|auc|auroc|m?iou|spl"
)
_FRACTION = re.compile(r"precision|recall|f|auc|auroc|m?iou|spl")
# Words that do not change what is measured, as in loss_mean or success_at_end.
_NEUTRAL = re.compile(
    r"mean|avg|average|median|total|final|last|best|rate|pct|percent|once|at|end|top"
    r"|val|valid|validation|test|train|eval"
)
# Words that reverse or change what is measured, as in collision_free or steps_to_success.
_NEGATING = re.compile(r"no|non|not|neg|negative|without|free|inverse|to|until|before|first|std|var")


def _name_words(metric: str) -> List[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", split_metric(metric)[0]).lower())


def _quantity(metric: str) -> str:
    """The word that says what is measured, such as "loss" in val_loss_mean, or "" if that is unclear."""
    words = _name_words(metric)
    if any(map(_NEGATING.fullmatch, words)):
        return ""
    nouns = [word for word in words if not _NEUTRAL.fullmatch(word)]
    if nouns[-1:] == ["score"] and len(nouns) > 1:  # In fid_score, fid tells the direction.
        return nouns[-2] if _LOWER.fullmatch(nouns[-2]) or _FRACTION.fullmatch(nouns[-2]) else "score"
    is_reward_term = len(nouns) > 1 and nouns[0] in ("rew", "reward", "rewards")
    if is_reward_term and nouns[-1] not in ("loss", "error"):
        return ""  # A term of the reward, such as reward_collision, may have either sign.
    return nouns[-1] if nouns else ""


def kind_of(metric: str) -> str:
    """What is measured, in one word for all the ways that trainers spell it. If that is unclear, its key."""
    quantity = _quantity(metric)
    synonyms = {"success": "success(es)?|pass|solved?", "return": "returns?|rewards?|rew|r"}
    word = next((word for word, spellings in synonyms.items() if re.fullmatch(spellings, quantity)), quantity)
    return word or split_metric(metric)[0]


def is_lower_better(metric: str) -> Optional[bool]:
    """None if the name does not tell."""
    quantity = _quantity(metric)
    if _LOWER.fullmatch(quantity):
        return True
    return False if _HIGHER.fullmatch(quantity) else None


def is_fraction(metric: str) -> bool:
    """Whether the metric runs from 0 to 1, or to 100%."""
    return is_rate(split_metric(metric)[0]) or bool(_FRACTION.fullmatch(_quantity(metric)))


def is_percent(metric: str) -> bool:
    return (
        "%" in metric
        or "percent" in split_metric(metric)[1]
        or not {"pc", "pct", "percent"}.isdisjoint(_name_words(metric))
    )


def value_range(metric: str, values: Collection[float]) -> Tuple[float, float]:
    """The least and greatest possible value, going by the name unless the values contradict it."""
    if min(values) < 0:
        return -math.inf, math.inf
    if (is_fraction(metric) or is_percent(metric)) and max(values) <= 100:
        return (0, 100) if is_percent(metric) or max(values) > 1 else (0, 1)
    return (0, math.inf) if is_lower_better(metric) else (-math.inf, math.inf)
