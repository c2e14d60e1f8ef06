"""The command line. Each command parses its arguments, calls `Project`, and prints."""

from __future__ import annotations

import importlib
import logging
import os
import sys
from typing import Any

import click

from ..errors import Error, plain_errors, suggest
from .options import answered_remote, config_option, on_option, printable, remote_name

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
    "pull": "remote",
    "collect": "results",
    "compare": "results",
    "report": "results",
    "sync": "remote",
    "list": "experiments",
    "diff": "experiments",
    "rm": "experiments",
    "clean": "submit",
    "doctor": "diagnostics",
    "preflight": "diagnostics",
    "shell": "diagnostics",
    "container": "diagnostics",
    "install": "remote",
    "import": "files",
    "lint": "files",
    "schema": "files",
}
_ALL_COMMANDS = COMMANDS | {"answer-remote": "remote"}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + printable(record.getMessage()), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL_COMMANDS:
            return None
        module = importlib.import_module(f".{_ALL_COMMANDS[cmd_name]}", __name__)
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _ALL_COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f'unknown command "{args[0]}". {suggest(args[0], COMMANDS)}')
        if "--on" in args[1 : args.index("--") if "--" in args else None] and not ctx.resilient_parsing:
            ctx.fail(f"--on comes before the command, like: hpcjobs --on fir {args[0]}")
        name, command, rest = super().resolve_command(ctx, args)
        if command and name != "install" and not ctx.resilient_parsing and remote_name() is not None:
            from .remote import OnRemote

            command = OnRemote(command)
        return name, command, rest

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
            on = f" --on {name}" if (name := remote_name() or answered_remote()) else ""
            click.echo(f"Interrupted. `hpcjobs{on} status` shows where each run stands.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@on_option
@click.version_option(package_name="hpcjobs", message="%(version)s")
def main() -> None:
    """Run seeds on Slurm or on this machine, and collect their results.

    \b
    Example:
      hpcjobs submit eval-rollout --seeds 0-2
      hpcjobs collect eval-rollout
    """
