"""Write a report's files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..config.project import Config
from ..config.units import format_seeds
from ..errors import InputError
from ..results.labels import format_label
from ..status.select import Selection
from .study import gather


def write_report(
    config: Config, selection: Selection, output: Path, metric: str | None = None, plots: Path | None = None
) -> list[Path]:
    """Write the page, and each plot as PDF and PNG in the folder `plots`. Returns the files, page first."""
    # A slip such as `-o hpcjobs.yaml` or `-o report.pdf` must not replace that file with HTML.
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} does not end in .html. Name the page so; --plots DIR writes PDF and PNG.")
    jobs = gather(config, selection, metric)
    for folder in filter(None, (output.parent, plots)):
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)

    from .canvas import house_style
    from .page import build_page

    with house_style():
        page = build_page(_title(config, selection), jobs)
        # A name that is not UTF-8 reaches Python as lone surrogates.
        files = {output: page.html.encode(errors="backslashreplace")}
        if plots:
            files |= {plots / f"{p.name}.{form}": p.save(form) for p in page.plots for form in ("pdf", "png")}
    for path, data in files.items():
        with _writing(path):
            path.write_bytes(data)
    return list(files)


def _title(config: Config, selection: Selection) -> str:
    seeds = f"seeds {format_seeds(selection.seeds)}" if selection.seeds else ""
    words = [selection.job or config.layout.project.name, format_label(selection.params), seeds]
    return " ".join(filter(None, words))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to {path}: {why}. Choose another place.") from None
