"""Show values as text, and match names that people spell in several ways."""

import unicodedata
from typing import Any, Iterable, Optional

_INVISIBLE = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))


def show(value: Any) -> str:
    """A value as text: nothing for None, and booleans in lower case."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def normalize_name(value: Any) -> str:
    """A task or parameter name without invisible characters, extra spaces or decomposed accents."""
    return " ".join(unicodedata.normalize("NFC", show(value)).translate(_INVISIBLE).split())


def printable(text: str) -> str:
    """The text, quoted and escaped if it has characters that a terminal should not get."""
    return text if text.isprintable() else repr(text)


def find_name(names: Iterable[str], wanted: str) -> Optional[str]:
    """`wanted` if it is among the names, or else the only name that differs from it just in letter case."""
    found = [name for name in names if name.casefold() == wanted.casefold()]
    if wanted in found:
        return wanted
    return found[0] if len(found) == 1 else None
