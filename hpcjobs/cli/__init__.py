"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

import click

from ..errors import Error, plain_errors, spelt_out, suggest
from . import checking, collecting, inspecting, moving, reporting, running, setting_up
from .options import remember_config

COMMANDS = (
    setting_up.init,
    running.submit,
    setting_up.render,
    inspecting.status,
    inspecting.logs,
    inspecting.explain,
    running.retry,
    running.cancel,
    inspecting.path,
    collecting.collect,
    collecting.compare,
    reporting.report,
    running.clean,
    checking.doctor,
    checking.preflight,
    checking.shell,
    checking.container,
    moving.import_,
    moving.lint,
    setting_up.schema,
)


def _safe(message: str) -> str:
    from ..records.secrets import redact

    return spelt_out(redact(message))


class _Chatter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo("warning: " * (record.levelno >= logging.WARNING) + _safe(record.getMessage()), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'unknown command "{args[0]}". {suggest(args[0], self.commands)}')
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("hpcjobs")
        log.handlers, log.propagate = [_Chatter()], False
        log.setLevel(logging.INFO)
        try:
            with plain_errors():
                return super().invoke(ctx)
        except Error as error:
            click.echo(f"error: {_safe(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted. `hpcjobs status` shows where each run stands.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@remember_config
@click.version_option(package_name="hpcjobs", message="%(version)s")
def main() -> None:
    """Run seeds on Slurm or on this machine, and collect their results.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2
      hpcjobs collect eval-rollout
    """
