"""The command that writes a report."""

from __future__ import annotations

from pathlib import Path

import click

from . import options
from .collecting import METRIC, source, source_options


@click.command()
@options.run_arguments()
@click.option("--metric", "metrics", metavar="KEY", multiple=True, help=f"{METRIC} May repeat.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    metavar="FILE",
    help="The page.",
)
@click.option(
    "--plots", type=click.Path(path_type=Path), metavar="DIR", help="Also save plots, as PDF and PNG."
)
@source_options
def report(
    words: tuple[str, ...],
    seeds: str | None,
    metrics: tuple[str, ...],
    output: Path,
    plots: Path | None,
    pattern: str | None,
    group_by: tuple[str, ...],
) -> None:
    """Write one HTML page of results, curves, failures, videos and costs.

    \b
    Example:
      hpcjobs report eval-rollout -o report.html --plots figures
    """
    from ..report import write_report

    page, *files = write_report(
        source(pattern, group_by), options.picked(words, seeds), output, metrics, plots
    )
    click.echo(f"Wrote {page}.", err=True)
    if plots:
        done = f"Wrote {len(files)} files in {plots}." if files else "There is nothing to plot yet."
        click.echo(done, err=True)
