"""Commands that turn results into tables, verdicts and reports."""

from __future__ import annotations

from pathlib import Path

import click

from ..errors import InputError
from . import options
from .status import NO_RUNS

METRIC = "A key of the result; nested keys are dotted. For a list, KEY:mean or KEY:last."


def source_options(command: options.Command) -> options.Command:
    text = "With --from: a column or key that is a parameter. May repeat."
    command = click.option("--group-by", metavar="KEY", multiple=True, help=text)(command)
    text = "Read JSON, JSON Lines or CSV made elsewhere, like 'runs/{method}/seed_{seed}/result.json'."
    return click.option("--from", "pattern", metavar="PATTERN", help=text)(command)


def _print(text: str) -> None:
    # A name that is not UTF-8 reaches Python as lone surrogates.
    click.echo(text.encode(errors="backslashreplace"), nl=False)


@click.command()
@options.run_arguments()
@click.option("--metric", "metrics", metavar="KEY", multiple=True, help=f"{METRIC} May repeat.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv", "md", "latex"]),
    default="table",
    show_default=True,
)
@click.option("--by-task", is_flag=True, help="A row for each task of each group.")
@click.option(
    "--strict", is_flag=True, help="Exit with 1 if a seed is missing or outdated, or a group has a warning."
)
@click.option("--stale", is_flag=True, help="Show the scores of stale runs too, marked as outdated.")
@source_options
def collect(
    words: tuple[str, ...],
    seeds: str | None,
    metrics: tuple[str, ...],
    form: str,
    by_task: bool,
    strict: bool,
    stale: bool,
    pattern: str | None,
    group_by: tuple[str, ...],
) -> None:
    """Show each seed's result, the mean, the spread and the 95% interval.

    \b
    Examples:
      hpcjobs collect eval-rollout --metric _in_dist.pass1 --format latex
      hpcjobs collect --from 'runs/{method}/seed_{seed}/result.json'
    """
    from ..results import exports, formats

    project = options.project()
    summaries = project.summaries(*options.selection(words, seeds), metrics, pattern, group_by, stale)
    if not summaries and form != "json":
        raise InputError(
            "no file matches those parameters. Leave them out to list all." if pattern else NO_RUNS
        )
    writers = {
        "table": formats.as_table,
        "csv": exports.as_csv,
        "md": exports.as_markdown,
        "latex": exports.as_latex,
    }
    _print(formats.as_json(summaries) if form == "json" else writers[form](summaries, by_task))
    project.check_summaries(summaries, strict)


@click.command()
@options.run_arguments()
@click.option(
    "--against",
    metavar="KEY=VALUE|JOB",
    multiple=True,
    help="The group that the others are compared with. May repeat.",
)
@click.option("--baseline", metavar="FIGURE", help="Compare with a published figure, like 0.2967 or 29.67%.")
@click.option("--metric", metavar="KEY", help=METRIC)
@click.option(
    "--lower-is-better/--higher-is-better",
    default=None,
    help="By default, the metric's name tells, if it can.",
)
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table", show_default=True)
@source_options
def compare(
    words: tuple[str, ...],
    seeds: str | None,
    against: tuple[str, ...],
    baseline: str | None,
    metric: str | None,
    lower_is_better: bool | None,
    form: str,
    pattern: str | None,
    group_by: tuple[str, ...],
) -> None:
    """Say whether one group is better than another, or than a published figure.

    With exactly two groups and no option, the second is compared with the first.

    \b
    Examples:
      hpcjobs compare eval-rollout --against train.h=1
      hpcjobs compare eval-rollout train.h=16 --baseline 0.2967
    """
    from ..results import verdicts

    project = options.project()
    against_job, against_params = options.split_words(sorted(against, key=lambda word: "=" in word))
    found = project.comparisons(
        *options.selection(words, seeds),
        against_params,
        against_job,
        baseline,
        metric,
        lower_is_better,
        pattern,
        group_by,
    )
    _print(verdicts.as_json(found) if form == "json" else verdicts.as_table(found))
    project.check_comparisons(found)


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
    page, *files = options.project().report(
        *options.selection(words, seeds),
        output=output,
        plots=plots,
        metric=metrics,
        files=pattern,
        group_by=group_by,
    )
    click.echo(f"Wrote {page}.", err=True)
    if plots:
        done = f"Wrote {len(files)} files in {plots}." if files else "There is nothing to plot yet."
        click.echo(done, err=True)
