"""Lay out tables and remarks so that they fit the terminal."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Sequence

PIPE_WIDTH = 120


def terminal_width() -> int:
    return shutil.get_terminal_size((PIPE_WIDTH, 0)).columns


def wrapped(text: str, indent: str = "", width: int = 0) -> list[str]:
    """Paths stay whole, to be copied. In a pipe all the text does, unless there is a `width`."""
    width = width or shutil.get_terminal_size((0, 0)).columns
    if not width or len(indent + text) <= width:
        return [indent + text] if text else []
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def align_columns(rows: Sequence[Sequence[str]], right: range = range(0)) -> Iterator[str]:
    """Pad the cells into aligned lines. The columns in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"%{'' if place in right else '-'}{width or ''}s" for place, width in enumerate(widths))
    for row in rows:
        yield (line % tuple(row)).rstrip()


def fit_columns(rows: Sequence[Sequence[str]], right: range = range(0)) -> list[str]:
    """The last column is a remark. If the table is too wide for the terminal, each goes below its row."""
    lines = list(align_columns(rows, right))
    if max(map(len, lines)) <= terminal_width():
        return lines
    bare = align_columns([row[:-1] for row in rows], right)
    remarks = [[], *(wrapped(row[-1], "  ", terminal_width()) for row in rows[1:])]
    return [line for head, below in zip(bare, remarks, strict=True) for line in (head, *below)]
