"""Commands that turn results into tables and verdicts."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import options
from .inspecting import NO_RUNS

if TYPE_CHECKING:
    from ..results.source import Source

log = logging.getLogger("hpcjobs")
METRIC = "A key of the result; nested keys are dotted. For a list, KEY:mean or KEY:last."


def source_options(command: options.Command) -> options.Command:
    text = "With --from: a column or key that is a parameter. May repeat."
    command = click.option("--group-by", metavar="KEY", multiple=True, help=text)(command)
    text = "Read JSON, JSON Lines or CSV made outside, like 'runs/{method}/seed_{seed}/result.json'."
    return click.option("--from", "pattern", metavar="PATTERN", help=text)(command)


def source(pattern: str | None, group_by: tuple[str, ...]) -> Source:
    from ..results.source import files_of

    return files_of(pattern, group_by) or options.project()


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
@click.option("--strict", is_flag=True, help="Exit with 1 if a seed is missing or a group has a warning.")
@source_options
def collect(
    words: tuple[str, ...],
    seeds: str | None,
    metrics: tuple[str, ...],
    form: str,
    by_task: bool,
    strict: bool,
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
    from ..results.source import groups_of
    from ..results.summary import require_complete, summarise

    summaries = summarise(groups_of(source(pattern, group_by), options.picked(words, seeds)), metrics)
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
    for line in formats.warning_lines(summaries):
        log.warning("%s", line)
    if strict:
        require_complete(summaries)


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
    from ..results import comparison, verdicts

    reference = options.picked(sorted(against, key=lambda word: "=" in word), None) if against else None
    question = comparison.Question(options.picked(words, seeds), metric, reference, baseline, lower_is_better)
    found = comparison.compare(source(pattern, group_by), question)
    _print((verdicts.as_json if form == "json" else verdicts.as_table)(found))
    for line in comparison.cautions(found):
        log.warning("%s", line)
