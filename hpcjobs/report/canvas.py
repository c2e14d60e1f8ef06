"""What all plots share: the style, text that stays text, and saving."""

from __future__ import annotations

import functools
import io
import textwrap
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

PAGE_WIDTH = 6.75  # Inches: the text of a two-column paper.
# Okabe and Ito's, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_STYLE = {
    "text.parse_math": False,  # Or a parameter with two dollar signs becomes a formula.
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "figure.labelsize": 8,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "hpcjobs",
    "savefig.dpi": 300,
}
_NO_DATES: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, form: str) -> bytes:
        stream = io.BytesIO()
        self.figure.savefig(stream, format=form, metadata=_NO_DATES.get(form))
        return stream.getvalue()


def house_style() -> AbstractContextManager[Any]:
    """Holds for drawing and saving. It sets aside the user's matplotlibrc, which may hand text to TeX."""
    return matplotlib.style.context(["default", _STYLE])


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(FT2Font(font_manager.findfont("DejaVu Sans")).get_charmap())


def lettering(text: str, width: int = 40, most_lines: int = 3) -> str:
    """Text that the font can draw, and that fits. Labels tend to differ at their ends, so the middle goes."""
    plain = "".join(c if c.isprintable() and ord(c) in _glyphs() else ascii(c)[1:-1] for c in text)
    lines = textwrap.wrap(plain, width, break_on_hyphens=False)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = ["…" + plain[1 - width :]]
    return "\n".join(lines)


def panels(count: int, across: int, size: tuple[float, float], **sharing: Any) -> tuple[Figure, list[Axes]]:
    """`size` is that of one row, in inches."""
    rows = -(-count // across)
    figure = Figure(figsize=(size[0], size[1] * rows))
    grid = list(figure.subplots(rows, min(count, across), squeeze=False, **sharing).flat)
    for position in range(count, len(grid)):
        grid[position].remove()
        grid[position - across].tick_params(labelbottom=True)
    return figure, grid[:count]
