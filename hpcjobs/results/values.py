"""Numbers as people write them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from decimal import Decimal

_LARGEST = 1e150  # Squares of anything larger overflow.
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# The minus sign, and the wide forms of East Asian keyboards. NFKC would also turn 10² into 102.
_LOOKALIKES = {0x2212: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}%?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")


def to_number(value: object) -> float:
    """Raises ValueError with the end of a sentence that begins with the metric's name."""
    if value is None or value == "":
        raise ValueError("is null or empty")
    number = _parse(value) if isinstance(value, str) else value
    if not isinstance(number, int | float) or not abs(number) < _LARGEST:
        raise ValueError(f"is {json.dumps(value, ensure_ascii=False)[:40]}, not a finite number")
    return float(number)


def is_number(value: object) -> bool:
    try:
        to_number(value)
    except ValueError:
        return False
    return True


def is_truth(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.strip().lower() in _TRUTHS)


def is_blank(text: str) -> bool:
    """Whether it is one of the ways to write that there is no value."""
    return _tidy(text) in ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf")


def _tidy(text: str) -> str:
    return " ".join(text.split()).translate(_LOOKALIKES).lower().replace(" %", "%")


def _parse(written: str) -> float | None:
    text = _tidy(written)
    if text in _TRUTHS:
        return _TRUTHS[text]
    is_either = _EITHER.fullmatch(text)
    if is_either and "," in text:
        raise ValueError(
            f'is "{written}", which could be {text.replace(",", ".")} or {text.replace(",", "")}. '
            "Write one of those"
        )
    digits = text.removesuffix("%")
    if not is_either and (grouped := _GROUPED.fullmatch(digits)):
        digits = digits.replace(grouped[1], "")
    digits = digits.replace(",", ".")
    if not _PLAIN.fullmatch(digits):
        return None
    return float(Decimal(digits).scaleb(-2)) if text.endswith("%") else float(digits)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that a table's unmistakable numbers use, if they agree."""
    marks = {
        found[1]
        for text in map(_tidy, cells)
        if (found := re.fullmatch(r"[+-]?[0-9., ]*([.,])[0-9]+(?:e[+-]?[0-9]+)?%?", text))
        and text.count(found[1]) == 1
        and not _EITHER.fullmatch(text)
    }
    return marks.pop() if len(marks) == 1 else None


def settle(cell: str, mark: str | None) -> str:
    """Spell 1,234 or 1.234 so that it reads as the rest of its table does."""
    if not mark or not _EITHER.fullmatch(text := _tidy(cell)):
        return cell
    return text.replace(",", ".") if mark in text else re.sub("[.,]", "", text)
