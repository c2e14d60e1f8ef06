"""Checks of the library's arguments. Each raises a ValueError that names the argument."""

import math
import numbers
from collections.abc import Iterable


def require(holds: bool, name: str, value: object, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {expected}, not {value!r}")


def integer(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise ValueError(f"{name} must be a whole number{_bounds(least, most)}, not {value!r}")


def number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and math.isfinite(value) and least <= float(value) <= most:
        return float(value)
    raise ValueError(f"{name} must be a finite number{_bounds(least, most)}, not {value!r}")


def number_list(name: str, values: object, least: float = -math.inf, most: float = math.inf) -> list[float]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [number(name, value, least, most) for value in values]
    raise ValueError(f"{name} must be a list of numbers, not {values!r}")


def positive(name: str, value: object, most: float = math.inf) -> float:
    require(number(name, value) > 0, name, value, "above 0")
    return number(name, value, 0, most)


def _bounds(least: float, most: float) -> str:
    if most < math.inf:
        return f" from {least} to {most}"
    return f" of at least {least}" if least > -math.inf else ""
