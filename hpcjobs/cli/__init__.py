"""The command line. Each command parses its arguments, calls `Project`, and prints."""

from __future__ import annotations

import importlib
import logging
import os
import sys
from typing import Any

import click

from ..errors import Error, plain_errors, suggest
from .options import config_option, printable

# Each command and its module, which is imported only when the command is typed or listed.
COMMANDS = {
    "init": "files",
    "submit": "submit",
    "render": "files",
    "status": "status",
    "logs": "logs",
    "explain": "status",
    "retry": "submit",
    "accept": "submit",
    "cancel": "submit",
    "path": "status",
    "collect": "results",
    "compare": "results",
    "report": "results",
    "list": "experiments",
    "diff": "experiments",
    "rm": "experiments",
    "clean": "submit",
    "doctor": "diagnostics",
    "preflight": "diagnostics",
    "shell": "diagnostics",
    "container": "diagnostics",
    "import": "files",
    "lint": "files",
    "schema": "files",
}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + printable(record.getMessage()), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f".{COMMANDS[cmd_name]}", __name__)
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'unknown command "{args[0]}". {suggest(args[0], COMMANDS)}')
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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(package_name="hpcjobs", message="%(version)s")
def main() -> None:
    """Run seeds on Slurm or on this machine, and collect their results.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2
      hpcjobs collect eval-rollout
    """
