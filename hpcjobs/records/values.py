"""Parse numbers in the forms that people and spreadsheets write."""

import json
import re
from decimal import Decimal
from typing import Optional

LARGEST = 1e150  # Squares of much larger numbers overflow.
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# The minus sign and East Asian full-width characters. NFKC would also turn a superscript into a digit.
_LOOKALIKES = {0x2212: "-", **{code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}}
_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
# In 1,234 and 1.234, the mark may be a decimal mark or a thousands separator.
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}%?")


def to_number(value: object) -> float:
    """A finite number from a value such as 0.62, "62%", "0,62" or true.

    Raises a ValueError whose message finishes a sentence that begins with the metric's name.
    """
    if value is None or value == "":
        raise ValueError("is null or empty")
    number = parse_decimal(value) if isinstance(value, str) else value
    number = float(number) if isinstance(number, Decimal) else number
    if not isinstance(number, (int, float)) or not abs(number) < LARGEST:
        raise ValueError(f"is {json.dumps(value, ensure_ascii=False, default=str)[:40]}, not a finite number")
    return float(number)


def is_number(value: object) -> bool:
    try:
        to_number(value)
    except ValueError:
        return False
    return True


def is_boolean(value: object) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.strip().lower() in _BOOLEANS)


def precision_of(number: object) -> float:
    """The value of a number's last printed digit: 0.01 for both 0.62 and 62%."""
    written = parse_decimal(str(number))
    return 1.0 if written is None else 10.0 ** min(0, int(written.as_tuple().exponent))


def normalize_number(text: str) -> str:
    return " ".join(text.split()).translate(_LOOKALIKES).lower().replace(" %", "%")


def parse_decimal(written: str) -> Optional[Decimal]:
    """None if the text is not a number. Raises ValueError for one like "1,234", which could be two."""
    text = normalize_number(written)
    if text in _BOOLEANS:
        return Decimal(_BOOLEANS[text])
    is_ambiguous = AMBIGUOUS.fullmatch(text)
    if is_ambiguous and "," in text:
        raise ValueError(
            f'is "{written}", which could be {text.replace(",", ".")} or {text.replace(",", "")}. '
            "Write one of those"
        )
    digits = text[:-1] if text.endswith("%") else text
    grouped = None if is_ambiguous else _GROUPED.fullmatch(digits)
    digits = (digits.replace(grouped[1], "") if grouped else digits).replace(",", ".")
    if not _PLAIN.fullmatch(digits):
        return None
    return Decimal(digits).scaleb(-2) if text.endswith("%") else Decimal(digits)
