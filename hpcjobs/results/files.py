"""Read a result file that some other program wrote: JSON, JSON Lines or CSV."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..records.metrics import Unreadable
from ..records.rows import TASKS
from ..records.values import AMBIGUOUS, is_number, normalize_number

_SEPARATORS = "\t;,|"
_CUT_OFF = "{path}:{line} is cut off, and was left out"


@dataclass(frozen=True)
class FileContent:
    """A JSON value; the rows of a table are a list of objects."""

    data: Any
    warning: str | None = None


def read_file(path: Path, labels: Sequence[str] = ()) -> FileContent:
    """`labels` name the columns that hold text, however much it looks like a number."""
    try:
        if path.is_fifo():  # Reading one would wait for ever.
            raise Unreadable(f"{path} is a pipe. Save the results in a file")
        text = _decode(path.read_bytes())
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
    if not text.strip():
        raise Unreadable(f"{path} is empty")
    if "\0" in text.rstrip("\0"):
        raise Unreadable(f"{path} is not text. Save it as JSON, JSON Lines or CSV")
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and text.lstrip()[0] in "{["
    ):
        return _read_json(path, text)
    return _read_table(path, text, labels)


def _decode(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")


def _read_json(path: Path, text: str) -> FileContent:
    """One value, or one after another."""
    decoder, space = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
    values: list[Any] = []
    place = len(text) - len(text.lstrip())
    while place < len(text):
        try:
            value, end = decoder.raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            if values and all(isinstance(v, dict) for v in values) and _is_cut_off(text[place:]):
                return FileContent(values, _CUT_OFF.format(path=path, line=text.count("\n", 0, place) + 1))
            raise Unreadable(
                f"{path} is not valid JSON: {error}. "
                "Mend it there: JSON has double quotes, no comments and no comma before a closing bracket"
            ) from None
        values.append(value)
        place = gap.end() if (gap := space.match(text, end)) else end
    return FileContent(values[0] if len(values) == 1 else values)


def _is_cut_off(rest: str) -> bool:
    """A last line that its writer did not finish, as against one that is whole and wrong."""
    return "\n" not in rest.rstrip() and not re.search(r"\} *\n", rest)


def _read_table(path: Path, text: str, labels: Sequence[str]) -> FileContent:
    # The tab always has its turn: in a table of one column, it splits nothing.
    separators = [separator for separator in _SEPARATORS if separator == "\t" or separator in text]
    splits = {separator: _split_lines(path, text, separator) for separator in separators}
    separator = max(splits, key=lambda separator: _separator_score(splits[separator]))
    lines = splits[separator]
    # Titles above the header have fewer cells than the table.
    width = _usual_width(lines)
    first = next((i for i, (_, cells) in enumerate(lines) if _can_be_header(cells, width)), 0)
    if len(lines) < first + 2:
        raise Unreadable(f"{path} has no rows below its header")
    (top, header), *body = lines[first:]
    _check_header(f"{path}:{top}", header)
    warning = None
    if len(body) > 1 and len(body[-1][1]) < len(header) and not text.endswith("\n"):
        warning = _CUT_OFF.format(path=path, line=body.pop()[0])
    rows = [_named_cells(f"{path}:{line}", header, cells) for line, cells in body if cells != header]
    texts = {name.casefold() for name in (*labels, *TASKS)}
    _resolve_ambiguous_numbers(
        rows, [name for name in header if name and name.casefold() not in texts], separator
    )
    return FileContent(rows, warning)


def _can_be_header(cells: Sequence[str], width: int) -> bool:
    """pandas leaves the corner above its index empty."""
    return sum(map(bool, cells)) > width / 2 or (len(cells) == width and all(cells[1:]))


def _split_lines(path: Path, text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text.rstrip("\0")), delimiter=separator, skipinitialspace=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Unreadable(f"{path}:{reader.line_num} is not valid CSV: {error}") from None
    return [
        (n, cells) for n, cells in lines if any(cells) and not re.match(r"#([ {]|$)|sep=.?$|```", cells[0])
    ]


def _usual_width(lines: Sequence[tuple[int, list[str]]]) -> int:
    counts = Counter(len(cells) for _, cells in lines)
    return max(counts, key=lambda width: (counts[width] > 1, width > 1, counts[width], width), default=0)


def _separator_score(lines: Sequence[tuple[int, list[str]]]) -> tuple[bool, int]:
    """How well a separator splits. One that splits no header, such as a decimal comma, is no separator."""
    width = _usual_width(lines)
    full = [cells for _, cells in lines if len(cells) == width]
    has_header = width > 1 and not any(map(is_number, full[0]))
    return has_header, len(full) if has_header or width == 1 else 0


def _check_header(place: str, header: Sequence[str]) -> None:
    if all(is_number(name) or not any(map(str.isalpha, name)) for name in header):
        raise Unreadable(f"{place} has numbers where the header should be. Add a line that names the columns")
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise Unreadable(f'{place} has {count} columns named "{name}". Rename one')


def _named_cells(place: str, header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise Unreadable(
            f"{place} has {len(cells)} cells, but the header has {len(header)}. "
            "Quote cells that hold a separator"
        )
    return {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}


def _resolve_ambiguous_numbers(rows: Sequence[dict[str, str]], names: Sequence[str], separator: str) -> None:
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
