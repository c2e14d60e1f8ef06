"""Parse JSON, JSON Lines or CSV. Gates do it on the node, so this uses only the standard library."""

import contextlib
import csv
import heapq
import io
import json
import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Any, Collection, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from .columns import EPISODES, MONITOR, TASKS, is_rows, step_column
from .restarts import lasting_name
from .trainer_formats import in_rows
from .values import AMBIGUOUS, is_number, normalize_number, to_number

_SEPARATORS = "\t;,|"
# A comment, Stable-Baselines3's first line, Excel's "sep=;" or a Markdown fence.
COMMENT = re.compile(r"#([ {]|$)|sep=.?$|```")
CUT_OFF = "{path}:{line} is cut off, and was left out"
Line = Tuple[int, List[str]]  # Its number and its cells.


class Unreadable(Exception):
    """A seed has no value. The message says why."""


class FileContent(NamedTuple):
    """A file's JSON value. A table becomes a list of objects, one for each row.

    `began` is the time from which a monitor file of Stable-Baselines3 counts its seconds.
    """

    data: Any
    warning: Optional[str] = None
    began: float = 0


def parse_text(path: Path, text: str, text_columns: Sequence[str] = ()) -> FileContent:
    """Raises Unreadable. Cells in `text_columns` stay as written, even if they look like numbers."""
    text = re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")  # DOS programs end a file with Ctrl-Z.
    if not text.strip():
        raise Unreadable(f"{path} is empty")
    if "\0" in text.rstrip("\0"):
        raise Unreadable(f"{path} is not text. Save it as JSON, JSON Lines or CSV")
    if is_json(path, text):
        content = _read_json(path, text)
        return content._replace(data=in_rows(content.data))
    return _read_table(path, text, text_columns)._replace(began=monitor_start(text))


def parse_files(paths: Sequence[Path]) -> FileContent:
    """What a program has written, in UTF-8."""
    check_one_log(paths)
    return join([parse_text(path, path.read_text("utf-8-sig", "replace")) for path in paths])


def check_one_log(paths: Sequence[Path]) -> None:
    others = [path for path in paths if lasting_name(path) != lasting_name(paths[0])]
    if others:
        raise Unreadable(f"{paths[0]} and {others[0]} are different logs. Let the pattern match only one")


def is_json(path: Path, text: str) -> bool:
    suffix = Path(re.sub(r"\.gz$", "", path.name.lower())).suffix
    if suffix in (".csv", ".tsv"):
        return False
    return suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))


def join(contents: Sequence[FileContent]) -> FileContent:
    """One run's files, oldest first, as one table. If they are no tables, the last counts."""
    if len(contents) == 1 or not all(is_rows(content.data) for content in contents):
        return contents[-1]
    rows = [row for content in contents for row in content.data]
    if all(row.keys() >= {*MONITOR} and is_number(row["t"]) for row in rows):
        rows = list(merge_monitors([(content.began, content.data) for content in contents]))
    return FileContent(rows, contents[-1].warning)


def monitor_start(text: str) -> float:
    found = re.match(r'#.*"t_start": ([0-9]+\.?[0-9]*)', text)
    return float(found[1]) if found else 0


def merge_monitors(monitors: Sequence[Tuple[float, Iterable[Dict[str, Any]]]]) -> Iterator[Dict[str, Any]]:
    """The episodes of parallel environments in order of time, given each file's start and rows."""

    def timed(
        began: float, rows: Iterable[Dict[str, Any]]
    ) -> Iterator[Tuple[Tuple[int, float], Dict[str, Any]]]:
        resumed, before = 0, 0.0
        for row in rows:
            seconds = to_number(row["t"]) if is_number(row.get("t")) else before
            resumed += seconds < before  # A run that appends counts its seconds from 0 again.
            before = seconds
            yield (resumed, began + seconds), row

    return (
        row for _, row in heapq.merge(*(timed(*monitor) for monitor in monitors), key=lambda pair: pair[0])
    )


def _read_json(path: Path, text: str) -> FileContent:
    """One JSON value, or several in a row as in JSON Lines."""
    decoder, space = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
    values: List[Any] = []
    position, warning = len(text) - len(text.lstrip()), None
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
            values.append(value)
        except (ValueError, RecursionError) as error:
            has_rows, cut_off = (
                is_rows(values),
                CUT_OFF.format(path=path, line=text.count("\n", 0, position) + 1),
            )
            if has_rows and _is_cut_off(text[position:]):
                return FileContent(values, cut_off)
            line = text[position:].partition("\n")[0]
            appended = row_after_cut(line)
            # In a log, a run that was killed and resumed leaves such a line in the middle.
            if not (has_rows and step_column(values[-1]) and (appended or not line.rstrip().endswith("}"))):
                raise Unreadable(
                    f"{path} is not valid JSON: {error}. "
                    "Mend it there: JSON has double quotes, no comments and no comma before a closing bracket"
                ) from None
            values += [appended] if appended else []
            warning, end = warning if appended else cut_off, position + len(line)
        gap = space.match(text, end)
        position = gap.end() if gap else end
    return FileContent(values[0] if len(values) == 1 else values, warning)


def row_after_cut(line: str) -> Optional[Dict[str, Any]]:
    """The row that a resumed run has appended to an unfinished line."""
    for start in [found.start() for found in re.finditer(r'(?<=.)\{"', line)][:50]:
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line[start:])
            return dict(row) if step_column(row) else None
    return None


def _is_cut_off(rest: str) -> bool:
    """Whether the rest is a last line that its writer did not finish, and not a complete but invalid one."""
    return "\n" not in rest.rstrip() and not re.search(r"\} *\n", rest)


def split_table(path: Path, text: str) -> Tuple[str, List[Line]]:
    """The separator, and the lines from the header on."""
    # csv.Sniffer and pandas often choose the wrong separator if a title stands above the header.
    # The tab is always tried, because it leaves a table of one column whole.
    separators = [separator for separator in _SEPARATORS if separator == "\t" or separator in text]
    splits = {separator: _split_lines(path, text, separator) for separator in separators}
    separator = max(splits, key=lambda separator: _separator_score(splits[separator]))
    lines = splits[separator]
    # Titles above the header have fewer cells than the table.
    width = _usual_width(lines)
    first = next((i for i, (_, cells) in enumerate(lines) if _can_be_header(cells, width)), 0)
    if len(lines) < first + 2:
        raise Unreadable(f"{path} has no rows below its header")
    _check_header(f"{path}:{lines[first][0]}", lines[first][1])
    return separator, lines[first:]


def _read_table(path: Path, text: str, text_columns: Sequence[str]) -> FileContent:
    separator, ((_, header), *body) = split_table(path, text)
    warning = None
    if len(body) > 1 and len(body[-1][1]) < len(header) and not text.endswith("\n"):
        warning = CUT_OFF.format(path=path, line=body.pop()[0])
    # A run that was killed in the middle of a line, and resumed, leaves two rows in one.
    joined = [line for line in body[:-1] if any(line[1][len(header) :])]
    is_log = step_column(header) and not {name.lower() for name in header} & {*EPISODES, *TASKS}
    if is_log and 0 < len(joined) <= max(1, len(body) // 100):
        body, warning = (
            [line for line in body if line not in joined],
            CUT_OFF.format(path=path, line=joined[0][0]),
        )
    rows = [_named_cells(f"{path}:{line}", header, cells) for line, cells in body if cells != header]
    skipped = {name.casefold() for name in (*text_columns, *TASKS)}
    _resolve_ambiguous_numbers(
        rows, [name for name in header if name and name.casefold() not in skipped], separator
    )
    return FileContent(rows, warning)


def _can_be_header(cells: Sequence[str], width: int) -> bool:
    """Whether most cells are filled. pandas leaves only the first empty, above its index."""
    return sum(map(bool, cells)) > width / 2 or (len(cells) == width and all(cells[1:]))


def _split_lines(path: Path, text: str, separator: str) -> List[Line]:
    """The number and the cells of each line that is neither blank nor a comment."""
    reader = csv.reader(io.StringIO(text.rstrip("\0")), delimiter=separator, skipinitialspace=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Unreadable(f"{path}:{reader.line_num} is not valid CSV: {error}") from None
    return [(number, cells) for number, cells in lines if any(cells) and not COMMENT.match(cells[0])]


def _usual_width(lines: Sequence[Line]) -> int:
    counts = Counter(len(cells) for _, cells in lines)
    # Prefer a width that repeats, then one of several columns, then the commonest, then the widest.
    return max(counts, key=lambda width: (counts[width] > 1, width > 1, counts[width], width), default=0)


def _separator_score(lines: Sequence[Line]) -> Tuple[bool, int]:
    """How well a separator splits the lines. A decimal comma scores low, since it splits no header."""
    width = _usual_width(lines)
    full = [cells for _, cells in lines if len(cells) == width]
    has_header = width > 1 and not any(map(is_number, full[0]))
    return has_header, len(full) if has_header or width == 1 else 0


def _check_header(where: str, header: Sequence[str]) -> None:
    if all(is_number(name) or not any(map(str.isalpha, name)) for name in header):
        raise Unreadable(f"{where} has numbers where the header should be. Add a line that names the columns")
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise Unreadable(f'{where} has {count} columns named "{name}". Rename one')


def _named_cells(where: str, header: Sequence[str], cells: Sequence[str]) -> Dict[str, str]:
    if any(cells[len(header) :]):
        raise Unreadable(
            f"{where} has {len(cells)} cells, but the header has {len(header)}. "
            "Quote cells that hold a separator"
        )
    return {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}


def _resolve_ambiguous_numbers(rows: Sequence[Dict[str, str]], names: Sequence[str], separator: str) -> None:
    """Rewrite cells like 1,234 or 1.234 to follow the decimal mark of their column, or else of the table."""
    columns = {name: {row[name] for row in rows} for name in names}
    numeric = [cells for cells in columns.values() if separator == ";" or not _may_be_lists(cells, len(rows))]
    shared = _decimal_mark(cell for cells in numeric for cell in cells)
    for name, cells in columns.items():
        mark = _decimal_mark(cells) or (None if shared == separator else shared)
        for row in rows:
            text = normalize_number(row[name])
            if mark and AMBIGUOUS.fullmatch(text):
                row[name] = text.replace(",", ".") if mark in text else re.sub("[.,]", "", text)


def _may_be_lists(cells: Collection[str], rows: int) -> bool:
    """Whether the cells may be lists such as the layer sizes "64,64", whose commas are no decimal marks."""
    if not all(re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", cell) for cell in cells):
        return False
    sizes = [int(part) for cell in cells for part in cell.split(",")]
    return len(cells) == 1 < rows or all(size and (size % 8 == 0 or size % 50 == 0) for size in sizes)


def _decimal_mark(cells: Iterable[str]) -> Optional[str]:
    """The decimal mark that the unambiguous numbers use, if they agree."""
    marks = set()
    for text in map(normalize_number, cells):
        found = re.fullmatch(r"[+-]?[0-9., ]*([.,])[0-9]+(?:e[+-]?[0-9]+)?%?", text)
        if found and text.count(found[1]) == 1 and not AMBIGUOUS.fullmatch(text):
            marks.add(found[1])
    return marks.pop() if len(marks) == 1 else None
