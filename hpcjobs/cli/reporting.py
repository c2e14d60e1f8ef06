"""The command that writes a report."""

from __future__ import annotations

from pathlib import Path

import click

from . import options


@click.command()
@options.run_arguments()
@click.option("--metric", metavar="KEY", help="A key of the result; nested keys are dotted.")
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
def report(
    words: tuple[str, ...], seeds: str | None, metric: str | None, output: Path, plots: Path | None
) -> None:
    """Write one HTML page of results, curves, failures, videos and costs.

    \b
    Example:
      hpcjobs report eval-rollout -o report.html --plots figures
    """
    from ..report import write_report

    page, *files = write_report(options.project(), options.picked(words, seeds), output, metric, plots)
    click.echo(f"Wrote {page}.", err=True)
    if plots:
        done = f"Wrote {len(files)} files in {plots}." if files else "There is nothing to plot yet."
        click.echo(done, err=True)
