"""Commands that turn results into tables, verdicts and reports."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InputError
from . import options
from .status import NO_RUNS

if TYPE_CHECKING:
    from ..results.summary import Summary

METRIC = "A key of the result; nested keys are dotted. For a log, add :step=500k, :last=10, :best or :mean."


def source_options(command: options.Command) -> options.Command:
    text = "With --from: a column or key that is a parameter. May repeat."
    command = click.option("--group-by", metavar="KEY", multiple=True, help=text)(command)
    text = "Read results or logs made elsewhere, like 'runs/{method}/seed_{seed}/result.json'. May repeat."
    return click.option("--from", "patterns", metavar="PATTERN", multiple=True, help=text)(command)


def paper_options(command: options.Command) -> options.Command:
    text = "Rename a method, a task or a metric. May repeat, and then gives their order too."
    command = click.option("--label", "labels", metavar="OLD=NEW", multiple=True, help=text)(command)
    text = "The standard deviation over seeds, which is the default, or the 95% interval."
    return click.option("--spread", type=click.Choice(["std", "ci"]), help=text)(command)


def direction_option(command: options.Command) -> options.Command:
    text = "By default, the metric's name tells, if it can."
    return click.option("--lower-is-better/--higher-is-better", default=None, help=text)(command)


@click.command()
@options.run_arguments(several=True)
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
@click.option(
    "--layout",
    type=click.Choice(["groups", "paper"]),
    default="groups",
    help="With paper, methods are rows and tasks are columns. The options below are for that.",
)
@paper_options
@click.option("--percent", is_flag=True, help="Show rates from 0 to 100.")
@click.option("--digits", type=click.IntRange(0, 12), metavar="N", help="How many decimals.")
@direction_option
def collect(
    words: tuple[str, ...],
    seeds: str | None,
    metrics: tuple[str, ...],
    form: str,
    by_task: bool,
    strict: bool,
    stale: bool,
    patterns: tuple[str, ...],
    group_by: tuple[str, ...],
    layout: str,
    **style: Any,
) -> None:
    """Show each seed's result, the mean, the spread and the 95% interval.

    \b
    Examples:
      hpcjobs collect eval-rollout --metric _in_dist.pass1 --format latex
      hpcjobs collect ppo bc --layout paper --percent --label ppo=PPO --label bc=BC
      hpcjobs collect --from 'runs/{method}/seed_{seed}' --metric eval/success_once:last=5
    """
    project, (jobs, params) = options.project(), options.split_jobs(words)
    style = {name: value for name, value in style.items() if value not in (None, ())}
    if layout != "paper" and style != {"percent": False}:
        raise InputError("--label, --spread, --percent, --digits and a direction need --layout paper.")
    summaries = project.summaries(jobs, seeds, params, metrics, patterns or None, group_by, stale)
    if not summaries and (form != "json" or layout == "paper"):
        raise InputError(
            "no file matches those parameters. Leave them out to list all." if patterns else NO_RUNS
        )
    if layout == "paper":
        from ..results.paper import PaperOptions, paper_tables
        from ..results.paper_formats import format_tables

        options.print_text(format_tables(paper_tables(summaries, PaperOptions(**style)), form))
    else:
        options.print_text(_group_tables(summaries, form, by_task))
    project.check_summaries(summaries, strict)


def _group_tables(summaries: Sequence[Summary], form: str, by_task: bool) -> str:
    from ..results import exports, formats
    from ..results.task_means import with_task_means

    if form == "json":
        return formats.as_json(summaries)
    if form == "csv":
        return exports.as_csv(with_task_means(summaries) if by_task else summaries, by_task)
    writers = {"table": formats.as_table, "md": exports.as_markdown, "latex": exports.as_latex}
    return writers[form](with_task_means(summaries), by_task)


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
@direction_option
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
    patterns: tuple[str, ...],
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
        patterns or None,
        group_by,
    )
    options.print_text(verdicts.as_json(found) if form == "json" else verdicts.as_table(found))
    project.check_comparisons(found)


@click.command()
@options.run_arguments(several=True)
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
@click.option("--curve", "curves", metavar="KEY", multiple=True, help="A logged metric to draw. May repeat.")
@paper_options
@source_options
def report(
    words: tuple[str, ...],
    seeds: str | None,
    metrics: tuple[str, ...],
    output: Path,
    plots: Path | None,
    curves: tuple[str, ...],
    spread: str | None,
    labels: tuple[str, ...],
    patterns: tuple[str, ...],
    group_by: tuple[str, ...],
) -> None:
    """Write one HTML page of results, curves, failures, videos and costs.

    \b
    Examples:
      hpcjobs report eval-rollout -o report.html --plots figures
      hpcjobs report ppo sac --curve eval/success_once --label ppo=PPO --plots figures
    """
    jobs, params = options.split_jobs(words)
    page, *files = options.project().report(
        jobs,
        seeds,
        params,
        curves=curves,
        labels=labels,
        spread=spread or "std",
        output=output,
        plots=plots,
        metric=metrics,
        files=patterns or None,
        group_by=group_by,
    )
    click.echo(f"Wrote {page}.", err=True)
    if plots:
        done = f"Wrote {len(files)} files in {plots}." if files else "There is nothing to plot yet."
        click.echo(done, err=True)
