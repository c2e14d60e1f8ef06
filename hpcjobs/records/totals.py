"""Rows that sum up the others, and would count them twice."""

import math
import re
import statistics
from typing import Any, Iterator, List, Mapping, Sequence

from .values import is_number, last_digit, show, to_number

# With a word or two beside it, as in "macro avg", "Std Dev" or "Mean (3 tasks)".
TOTAL_NAME = re.compile(
    r"(?:[a-z0-9]+[ _-](?!all))?(total|sum|mean|average|avg|median|std|stdev|overall|all)"
    r"(?:[\W_]+[a-z0-9]+){0,2}\W*",
    re.IGNORECASE,
)


def without_totals(rows: List[Any], numbered: Sequence[str], tasks: Sequence[str]) -> List[Any]:
    """Leaves out rows with a word like "mean" in a column of numbers, and a last row that starts "total".

    A task may really have such a name. `is_total` decides that, once the metric is known.
    """

    def is_left_out(row: Mapping[str, Any]) -> bool:
        first, value = next(iter(row.items()), ("", None))
        if row is rows[-1] and show(value).lower() == "total" and first.lower() not in tasks:
            return True
        return any(TOTAL_NAME.fullmatch(show(cell)) for name, cell in row.items() if name.lower() in numbered)

    return [row for row in rows if not is_left_out(row)] or rows


def is_total(name: str, cell: Any, others: Sequence[Any], weights: Sequence[Sequence[Any]]) -> bool:
    """Whether `cell` is, to its printed digits, the summary of `others` that its row is named for."""
    if not others or not all(map(is_number, [cell, *others])):
        return False
    value, values = to_number(cell), [to_number(other) for other in others]
    finest = min(map(last_digit, [cell, *others]))
    # JSON prints 1.00 as 1, and the other rows may have been rounded after they were summed up.
    slack = finest / 2 if value.is_integer() else last_digit(cell) / 2
    slack += finest / 2 if finest <= abs(value) / 20 else 0
    named = TOTAL_NAME.fullmatch(name)
    totals = _totals(named[1].lower().replace("stdev", "std") if named else "", values, weights)
    return any(abs(value - total) <= slack + 1e-9 for total in totals)


def _totals(name: str, values: List[float], weights: Sequence[Sequence[Any]]) -> Iterator[float]:
    if name == "median":
        yield statistics.median(values)
    elif name == "std":
        yield statistics.pstdev(values)
        yield statistics.stdev(values) if len(values) > 1 else 0
    if name not in ("median", "std", "mean", "average", "avg"):
        yield math.fsum(values)
    if name not in ("median", "std", "sum"):
        for column in [[1] * len(values), *(column for column in weights if all(map(is_number, column)))]:
            shares = [to_number(cell) for cell in column]
            if min(shares) >= 1 and all(share.is_integer() for share in shares):
                yield math.fsum(value * share for value, share in zip(values, shares)) / sum(shares)
