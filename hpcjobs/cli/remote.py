"""`--on`, the commands that go with it, and what answers them on the remote."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import click

from ..errors import Error, InputError, plain_errors
from . import options

# These run the project's code, or judge it, so it is sent first.
_SENDING = ("submit", "retry", "accept", "doctor", "preflight", "shell", "container", "render", "lint")
_ONLY_HERE = ("init", "import", "pull")


class OnRemote(click.Command):
    """Stands in for a command under `--on`. The real one still gives its help, and refuses bad options."""

    def __init__(self, command: click.Command) -> None:
        super().__init__(command.name)
        self.command = command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if self.name in _ONLY_HERE:
            raise InputError(f"`{self.name}` works on this machine's files. Leave out --on.")
        if self.name == "report":
            raise InputError(
                f"the page would stay there. Type: hpcjobs pull {options.remote_name()}, then report"
            )
        self.words = [str(self.name), *args]
        self.command.make_context(self.name, list(args), ctx.parent)
        return []

    def invoke(self, ctx: click.Context) -> None:
        name = str(options.remote_name())
        ctx.exit(options.project().run_on(name, self.words, send=self.name in _SENDING))


@click.command()
@click.argument("remote")
@options.run_arguments(several=True)
@click.option("--checkpoints", is_flag=True, help="Also fetch all else in the runs' folders.")
def pull(remote: str, words: tuple[str, ...], seeds: str | None, checkpoints: bool) -> None:
    """Fetch a remote's records, results, curves and videos, to work on them offline.

    Scores and states come for every run. JOB and the rest pick those whose other files come too.

    \b
    Examples:
      hpcjobs pull fir
      hpcjobs pull fir train --seeds 0 --checkpoints
    """
    jobs, params = options.split_jobs(words)
    project = options.project()
    if others := [
        word for word in jobs if word in project.config.remotes and word not in project.config.jobs
    ]:
        raise InputError(f"pull takes one remote. For the other: hpcjobs pull {others[0]}")
    counts = project.pull(remote, jobs, seeds, params, checkpoints=checkpoints)
    tally = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
    click.echo(f"Pulled from {remote}: {tally}." if counts else f"{remote} has no runs.", err=True)


@click.command()
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="Like robot or wandb. May repeat.")
@options.config_option
def install(extras: tuple[str, ...]) -> None:
    """With --on, install this very hpcjobs on the remote.

    \b
    Example:
      hpcjobs --on fir install
    """
    name = options.remote_name()
    if not name:
        raise InputError("name the remote to install on, like: hpcjobs --on fir install")
    options.project().install_on(name, extras)


@click.command()
@options.run_arguments(several=True)
@click.option("--project", "wandb_project", metavar="NAME", help="Upload to this project instead.")
@click.option("--entity", metavar="NAME", help="Upload to this team or user instead.")
@click.option("--dry-run", is_flag=True, help="List them, and upload nothing.")
def sync(
    words: tuple[str, ...], seeds: str | None, wandb_project: str | None, entity: str | None, dry_run: bool
) -> None:
    """Upload what your runs have logged offline to Weights & Biases.

    \b
    Example:
      hpcjobs sync train
    """
    passed = [f"--{name}={text}" for name, text in (("project", wandb_project), ("entity", entity)) if text]
    jobs, params = options.split_jobs(words)
    if not options.project().sync_wandb(jobs, seeds, params, [*passed, *(["--dry-run"] if dry_run else [])]):
        click.echo("Nothing to upload: no ended attempt has an offline run that is not synced.", err=True)


@click.command("answer-remote", hidden=True)
@click.argument("word")
def answer_remote(word: str) -> None:
    """What `--on` and `pull` start on the remote."""
    from ..api import Project
    from ..remote.ssh import REPLY, Request
    from . import main

    request = Request.decode(word)
    if request and request.action == "run":
        # Until the project is found, so that an error's advice has --on too.
        click.get_current_context().find_root().obj = options.RemoteCall(request.name, Path())
        call = options.RemoteCall(request.name, Project.enter(request))
        main.main(list(request.words), prog_name=f"hpcjobs --on {request.name}", obj=call)
    reply: dict[str, Any] = {}
    try:
        with plain_errors():
            reply = {"value": Project.answer(request, json.load(sys.stdin))} if request else {}
    except Error as error:
        reply = {"error": str(error), "is_input": isinstance(error, InputError)}
    click.echo(REPLY + json.dumps(reply))
