"""Whether a row that is named like a total, such as "mean", really is one."""

import math
import statistics
from typing import Any, Iterator, List, Sequence

from .columns import TOTAL_NAME
from .values import is_number, precision_of, to_number


def equals_total(name: str, cell: Any, others: Sequence[Any], weights: Sequence[Sequence[Any]]) -> bool:
    """Whether `cell` equals, to its printed digits, the statistic of `others` that `name` stands for."""
    if not others or not all(map(is_number, [cell, *others])):
        return False
    value, values = to_number(cell), [to_number(other) for other in others]
    finest = min(map(precision_of, [cell, *others]))
    tolerance = finest / 2 if value.is_integer() else precision_of(cell) / 2  # JSON prints 1.00 as 1.
    if finest <= abs(value) / 20:  # The other rows may have been rounded after the total was computed.
        tolerance += finest / 2
    match = TOTAL_NAME.fullmatch(name)
    statistic = match[1].lower().replace("stdev", "std") if match else ""
    return any(abs(value - total) <= tolerance + 1e-9 for total in _totals(statistic, values, weights))


def _totals(statistic: str, values: List[float], weights: Sequence[Sequence[Any]]) -> Iterator[float]:
    """The values that a row named `statistic` could hold. A mean may be weighted by any column of counts."""
    if statistic == "median":
        yield statistics.median(values)
        return
    if statistic == "std":
        yield statistics.pstdev(values)
        yield statistics.stdev(values) if len(values) > 1 else 0
        return
    if statistic not in ("mean", "average", "avg"):
        yield math.fsum(values)
    if statistic != "sum":
        yield math.fsum(values) / len(values)
        for column in weights:
            counts = [to_number(cell) for cell in column if is_number(cell)]
            if len(counts) == len(values) and all(count >= 1 and count.is_integer() for count in counts):
                yield math.fsum(value * count for value, count in zip(values, counts)) / sum(counts)
