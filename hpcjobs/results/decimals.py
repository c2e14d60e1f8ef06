"""Whether 1,234 and 1.234 in a table are fractions or thousands, going by its other numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from ..records.values import AMBIGUOUS, normalize_number


def settle(rows: Sequence[dict[str, str]], names: Sequence[str], separator: str) -> None:
    """Spell each such cell in these columns so that it reads as the rest of its column or table does."""
    columns = {name: {row[name] for row in rows} for name in names}
    telling = [cells for cells in columns.values() if separator == ";" or not _may_be_lists(cells, len(rows))]
    shared = _decimal_mark(cell for cells in telling for cell in cells)
    for name, cells in columns.items():
        mark = _decimal_mark(cells) or (None if shared == separator else shared)
        for row in rows:
            if mark and AMBIGUOUS.fullmatch(text := normalize_number(row[name])):
                row[name] = text.replace(",", ".") if mark in text else re.sub("[.,]", "", text)


def _may_be_lists(cells: Collection[str], rows: int) -> bool:
    """Like the sizes of layers, "64,64", or one setting in every row. They say nothing of other columns."""
    if not all(re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", cell) for cell in cells):
        return False
    sizes = [int(part) for cell in cells for part in cell.split(",")]
    return len(cells) == 1 < rows or all(size and (size % 8 == 0 or size % 50 == 0) for size in sizes)


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the unmistakable numbers use, if they agree."""
    marks = {
        found[1]
        for text in map(normalize_number, cells)
        if (found := re.fullmatch(r"[+-]?[0-9., ]*([.,])[0-9]+(?:e[+-]?[0-9]+)?%?", text))
        and text.count(found[1]) == 1
        and not AMBIGUOUS.fullmatch(text)
    }
    return marks.pop() if len(marks) == 1 else None
