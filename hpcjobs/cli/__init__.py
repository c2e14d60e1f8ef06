"""The command line. Each command parses its arguments, calls `Project`, and prints."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

import click

from ..errors import Error, plain_errors, suggest
from . import diagnostics, experiments, files, logs, results, status, submit
from .options import config_option, printable

COMMANDS = (
    files.init,
    submit.submit,
    files.render,
    status.status,
    logs.logs,
    status.explain,
    submit.retry,
    submit.accept,
    submit.cancel,
    status.path,
    results.collect,
    results.compare,
    results.report,
    experiments.list_,
    experiments.diff,
    experiments.rm,
    submit.clean,
    diagnostics.doctor,
    diagnostics.preflight,
    diagnostics.shell,
    diagnostics.container,
    files.import_,
    files.lint,
    files.schema,
)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + printable(record.getMessage()), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'unknown command "{args[0]}". {suggest(args[0], self.commands)}')
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("hpcjobs")
        log.handlers, log.propagate = [_StderrHandler()], False
        log.setLevel(logging.INFO)
        try:
            with plain_errors():
                return super().invoke(ctx)
        except Error as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted. `hpcjobs status` shows where each run stands.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(package_name="hpcjobs", message="%(version)s")
def main() -> None:
    """Run seeds on Slurm or on this machine, and collect their results.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2
      hpcjobs collect eval-rollout
    """
