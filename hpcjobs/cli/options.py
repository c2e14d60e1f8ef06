"""Arguments that several commands take."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from ..errors import Error, InputError, spelt_out

if TYPE_CHECKING:
    from ..api import Project
    from ..dispatch.submit import SubmitRequest

Command = TypeVar("Command", bound=Callable[..., Any])
MOST_POINTERS = 5


class RemoteCall(NamedTuple):
    """On a remote, click's `obj` for a command that came by `--on`."""

    name: str
    config: Path


def _store(ctx: click.Context, param: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta[f"hpcjobs.{param.name}"] = value


def _stored_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option whose value is kept in click's context, so that commands need no argument for it."""
    return click.option(*names, expose_value=False, callback=_store, **settings)


def _stored(name: str) -> Any:
    return click.get_current_context().meta.get(f"hpcjobs.{name}")


def config_option(command: Command) -> Command:
    text = "The project's file. By default, hpcjobs.yaml in this folder or a parent."
    return _stored_option("-c", "--config", type=click.Path(path_type=Path), metavar="FILE", help=text)(
        command
    )


def on_option(command: Command) -> Command:
    option = _stored_option("--on", metavar="REMOTE", help="Run the command on one of `remotes`, over ssh.")
    return option(command)


def remote_name() -> str | None:
    name: str | None = _stored("on")
    return name


def _remote_call() -> RemoteCall | None:
    ctx = click.get_current_context(silent=True)
    return ctx.find_object(RemoteCall) if ctx else None


def answered_remote() -> str | None:
    """What the user calls this machine, if the command came by `--on`."""
    call = _remote_call()
    return call.name if call else None


def point_to_remotes(project: Project, verb: str, states: Collection[str] | None, *selection: Any) -> None:
    """For a command that acts only on this machine's runs: what to type for pulled ones in these states."""
    from ..plan.groups import HASH_DIGITS
    from ..records.layout import format_seeds

    groups: dict[tuple[str | None, str, str], list[int | None]] = {}
    for state in project.pulled_states(*selection):
        if states is None or state.state in states:
            groups.setdefault((state.record.remote, *state.record.run[:2]), []).append(state.record.run.seed)
    # Numbers and names may mean other experiments there.
    for (remote, job, group), seeds in list(groups.items())[:MOST_POINTERS]:
        listed = f" --seeds {format_seeds(seeds)}" if selection[1] and None not in seeds else ""
        click.echo(
            f"On {remote}: hpcjobs --on {remote} {verb} {job} group={group[-HASH_DIGITS:]}{listed}", err=True
        )
    if len(groups) > MOST_POINTERS:
        click.echo(f"And {len(groups) - MOST_POINTERS:,} more experiments on remotes.", err=True)


def site_option(command: Command) -> Command:
    return _stored_option("--site", metavar="NAME", help="auto, local, slurm, a cluster's name or a file.")(
        command
    )


def resource_options(command: Command) -> Command:
    for name, example in (("nodes", "2"), ("time", "2h"), ("mem", "32G"), ("cpus", "4"), ("gpu", "1g.10gb")):
        command = _stored_option(f"--{name}", metavar="X", help=f"Replace the job's {name}, like {example}.")(
            command
        )
    return command


def run_arguments(job_is_required: bool = False, several: bool = False) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        metavar = (
            "JOB [KEY=VALUE]..." if job_is_required else f"[JOB]{'...' if several else ''} [KEY=VALUE]..."
        )
        text = "Like 0-2, 1,5,9351 or 0-8:2. By default, " + ("0." if job_is_required else "all.")
        command = click.option("--seeds", "--seed", "seeds", metavar="LIST", help=text)(
            config_option(command)
        )
        return click.argument("words", nargs=-1, metavar=metavar, shell_complete=_complete)(command)

    return decorate


def experiment_arguments(command: Command) -> Command:
    metavar = "[JOB|NAME|NUMBER]... [KEY=VALUE]..."
    return click.argument("words", nargs=-1, metavar=metavar, shell_complete=_complete)(
        config_option(command)
    )


def job_argument(command: Command) -> Command:
    return click.argument("job", required=False, shell_complete=_complete)(config_option(command))


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """What the Tab key offers: jobs, then parameters, then choices. Nothing if the file cannot be read."""
    from ..config.project import load_config
    from ..plan.sweeps import reachable_jobs

    words = ctx.params.get("words") or ()
    try:
        config = load_config(ctx.meta.get("hpcjobs.config"))
        if not words:
            return [name for name in config.jobs if name.startswith(typed)]
        job, *upstream = reachable_jobs(config, config.job(words[0]))
    except (Error, OSError):
        return []
    params = {**job.params, **{f"{up.name}.{n}": param for up in upstream for n, param in up.params.items()}}
    given = {word.partition("=")[0] for word in words[1:]}
    offers = [
        f"{name}={value}"
        for name, param in params.items()
        if name not in given and not param.derive
        for value in (param.choices if typed.startswith(f"{name}=") else [""])
    ]
    return [offer for offer in offers if offer.startswith(typed)]


def printable(message: str) -> str:
    from ..records.advice import on_remote
    from ..records.secrets import redact

    return spelt_out(redact(on_remote(message, answered_remote())))


def print_text(text: str) -> None:
    # A name that is not UTF-8 reaches Python as lone surrogates.
    click.echo(text.encode(errors="backslashreplace"), nl=False)


def confirm_removal(question: str, yes: bool) -> bool:
    if not yes and not sys.stdin.isatty():
        raise InputError("there is no terminal to ask on. Add --yes to remove these.")
    return yes or click.confirm(question, err=True)


def coloured(text: str, colour: str) -> str:
    """click drops the colour where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)


def project() -> Project:
    from ..api import Project

    call = _remote_call()
    return Project(call.config if call else _stored("config"), site=_stored("site"), lazy=True)


def resources() -> dict[str, str]:
    return {
        name: _stored(name) for name in ("gpu", "cpus", "mem", "time", "nodes") if _stored(name) is not None
    }


def _refuse_empty(words: Sequence[str]) -> None:
    """As from `rm "$NAME"` with no such variable. It must not pick every run."""
    if not all(word.strip() for word in words):
        raise InputError("an argument is empty. Name a job there, or leave it out.")


def split_words(words: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    _refuse_empty(words)
    job = words[0] if words and "=" not in words[0] else None
    params: dict[str, str] = {}
    for word in words if job is None else words[1:]:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise InputError(
                f'"{word}" is not KEY=VALUE. Name one job, write seeds as --seeds 0,1, and quote spaces.'
            )
        if key in params:
            raise InputError(f"{key} is given twice. Keep one.")
        params[key] = value
    return job, params


def split_jobs(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """For commands that take several jobs or experiments."""
    _refuse_empty(words)
    count = next((place for place, word in enumerate(words) if "=" in word), len(words))
    return list(words[:count]), split_words(words[count:])[1]


def sweep_options(command: Command) -> Command:
    cap = _stored_option("--max-running", type=click.IntRange(1), metavar="N", help="At most N runs at once.")
    return _stored_option("--sweep", metavar="FILE", help="A sweep's file, or its name in sweeps/.")(
        cap(command)
    )


def selection(words: Sequence[str], seeds: str | None) -> tuple[str | None, str | None, dict[str, str]]:
    """The `job`, `seeds` and `params` that `Project`'s methods take."""
    job, params = split_words(words)
    return job, seeds, params


def request(project: Project, words: Sequence[str], seeds: str | None, **options: Any) -> SubmitRequest:
    """On the command line, a value like `a,b` is a sweep, and the words after a script are its arguments."""
    if options.get("allow_script") and len(words) > 1 and "=" not in words[0]:
        arguments = project.script_arguments(words[0], words[1:])
        if arguments is not None:
            words, options = words[:1], options | {"arguments": arguments}
    return project.request(
        *selection(words, seeds),
        sweep=_stored("sweep"),
        split=True,
        resources=resources(),
        max_running=_stored("max_running"),
        **options,
    )
