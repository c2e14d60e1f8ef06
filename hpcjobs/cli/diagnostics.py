"""Commands that try a job's environment, or make it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from . import options

if TYPE_CHECKING:
    from ..diagnostics.checks import CheckResult

_COLOURS = {"PASS": "green", "FAIL": "red", "SKIP": "yellow"}


def _report(findings: Iterable[CheckResult]) -> None:
    has_failed = False
    for finding in findings:
        first, *rest = ["".join(filter(str.isprintable, line)) for line in finding.detail.split("\n")]
        verdict = options.coloured(finding.verdict, _COLOURS[finding.verdict])
        click.echo(f"{verdict}  {finding.check}: {first}" if first else f"{verdict}  {finding.check}")
        if finding.fix:
            rest.append(f"Fix: {finding.fix}")
        for line in rest:
            click.echo(f"      {line}")
        has_failed |= finding.verdict == "FAIL"
    click.get_current_context().exit(int(has_failed))


class _WithCommand(click.Command):
    """What follows `--` is the user's command, and not more of our own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["hpcjobs.command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=_WithCommand)
@options.run_arguments(job_is_required=True)
@options.site_option
@options.resource_options
def shell(words: tuple[str, ...], seeds: str | None) -> None:
    """Open a terminal in a job's environment, to debug it.

    It uses the allocation that you are in, or asks for a new one. {{ out }} is a throwaway folder.

    \b
    Example:
      hpcjobs shell fit --seed 1 --time 30m -- python -m pdb fit.py --out '{{ out }}'
    """
    project, ctx = options.project(), click.get_current_context()
    ctx.exit(project.shell(options.request(project, words, seeds), ctx.meta["hpcjobs.command"]))


@click.command()
@options.run_arguments(job_is_required=True)
@click.option("--steps", type=click.IntRange(2), default=3, show_default=True, help="How many steps to time.")
@click.option(
    "--timeout", default="5m", show_default=True, metavar="TIME", help="Stop the program after this."
)
@click.option("-y", "--yes", is_flag=True, help="Go on even if the trial may overwrite the job's files.")
@options.site_option
@options.resource_options
def preflight(words: tuple[str, ...], seeds: str | None, steps: int, timeout: str, yes: bool) -> None:
    """Run the real job for a few steps, check it, and project its time.

    \b
    Example:
      hpcjobs preflight train steps=100000
    """
    from ..config.document import YamlNode
    from ..config.units import parse_seconds

    project, seconds = (
        options.project(),
        YamlNode(timeout, "the command line", "--timeout").parse(parse_seconds),
    )
    _report(
        project.preflight(options.request(project, words, seeds), steps, seconds, partial(_ask_to_go_on, yes))
    )


def _ask_to_go_on(yes: bool, risk: str, has_runs: bool) -> None:
    if has_runs and not (yes or sys.stdin.isatty()):
        raise InputError(f"{risk} It may overwrite the files of its runs. To go on, add --yes.")
    click.echo(f"warning: {risk}", err=True)
    if sys.stdin.isatty() and not yes:
        click.confirm("Go on?", abort=True, err=True)


@click.command()
@options.job_argument
@click.option("--on-node", is_flag=True, help="Check the environment in a short real job, with its GPU.")
@options.site_option
def doctor(job: str | None, on_node: bool) -> None:
    """Check Slurm, the account, the container and free space.

    \b
    Example:
      hpcjobs doctor --on-node
    """
    _report(options.project().doctor(job, on_node))


@click.group()
def container() -> None:
    """Make a job's image, venv and render libraries.

    \b
    Example:
      hpcjobs container build
    """


@container.command()
@options.job_argument
@click.option(
    "--base", metavar="IMAGE", help="A registry's image, a file or a folder. [default: debian:12-slim]"
)
@click.option(
    "--package", "packages", multiple=True, metavar="NAME", help="Also install this, as pip takes it."
)
@click.option(
    "--task", "tasks", multiple=True, metavar="NAME", help="Also fetch this ManiSkill task's assets."
)
@click.option("--bare", is_flag=True, help="Leave torch and ManiSkill out of the venv.")
def build(
    job: str | None, base: str | None, packages: tuple[str, ...], tasks: tuple[str, ...], bare: bool
) -> None:
    """Make whatever `container` names that is not there yet, and fetch assets.

    \b
    Example:
      hpcjobs container build --package wandb --task PickSingleYCB-v1
    """
    options.project().build_container(job, base, packages, tasks, bare)
