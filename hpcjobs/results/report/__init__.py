"""Write one HTML page that opens offline, and its plots as files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ...records.layout import format_seeds
from ...status.select import Selection
from ..external import FileSource
from ..labels import format_label
from ..source import Source
from .groups import ReportOptions, report_groups

__all__ = ["ReportOptions", "write_report"]


def write_report(
    source: Source, selection: Selection, output: Path, options: ReportOptions, plots: Path | None
) -> list[Path]:
    """Write the page, and each plot as PDF and PNG in the folder `plots`. Returns the files, page first."""
    # A mistake such as `-o hpcjobs.yaml` or `-o report.pdf` must not replace that file with HTML.
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} does not end in .html. Name the page so; --plots DIR writes PDF and PNG.")
    if options.spread not in ("std", "ci"):
        raise InputError(f'the spread is "std" or "ci", and not "{options.spread}".')
    jobs = report_groups(source, selection, options.metrics)
    named = (
        list(jobs) if isinstance(source, FileSource) else [job for job, _ in selection.only if job in jobs]
    )
    options = replace(options, overlaid=list(dict.fromkeys(named)))
    for folder in filter(None, (output.parent, plots)):
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)

    # matplotlib is slow to import, so bad input is refused first.
    from .page import build_page
    from .plots import plot_style

    with plot_style():
        page = build_page(
            _title(source, selection),
            jobs,
            options,
            [] if isinstance(source, FileSource) else source.secret_values,
        )
        # A name that is not UTF-8 reaches Python as lone surrogates.
        files = {output: page.html.encode(errors="backslashreplace")}
        if plots:
            files |= {plots / f"{p.name}.{form}": p.save(form) for p in page.plots for form in ("pdf", "png")}
    for path, data in files.items():
        with _writing(path):
            path.write_bytes(data)
    return list(files)


def _title(source: Source, selection: Selection) -> str:
    seeds = f"seeds {format_seeds(selection.seeds)}" if selection.seeds else ""
    whole = ", ".join(source.patterns) if isinstance(source, FileSource) else source.layout.project.name
    named = ", ".join(dict.fromkeys(job for job, _ in selection.only))
    words = [selection.job or named or whole, format_label(selection.params), seeds]
    return " ".join(filter(None, words))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to {path}: {why}. Choose another place.") from None
