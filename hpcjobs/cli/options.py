"""Arguments that several commands take."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import InputError

if TYPE_CHECKING:
    from ..config.project import Config
    from ..dispatch.submit import Request
    from ..status.select import Selection

Command = TypeVar("Command", bound=Callable[..., Any])


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta[f"hpcjobs.{param.name}"] = value


def _remembered(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, expose_value=False, callback=_remember, **settings)


def _recall(name: str) -> Any:
    return click.get_current_context().meta.get(f"hpcjobs.{name}")


def remember_config(command: Command) -> Command:
    text = "The project's file. By default, hpcjobs.yaml in this folder or a parent."
    return _remembered("-c", "--config", type=click.Path(path_type=Path), metavar="FILE", help=text)(command)


def site_option(command: Command) -> Command:
    return _remembered("--site", metavar="NAME", help="auto, local, slurm, a cluster's name or a file.")(
        command
    )


def resource_options(command: Command) -> Command:
    for name, example in (("nodes", "2"), ("time", "2h"), ("mem", "32G"), ("cpus", "4"), ("gpu", "1g.10gb")):
        command = _remembered(f"--{name}", metavar="X", help=f"Replace the job's {name}, like {example}.")(
            command
        )
    return command


def run_arguments(job_is_required: bool = False) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        metavar = "JOB [KEY=VALUE]..." if job_is_required else "[JOB] [KEY=VALUE]..."
        text = "Like 0-2, 1,5,9351 or 0-8:2. By default, " + ("0." if job_is_required else "all.")
        command = click.option("--seeds", "--seed", "seeds", metavar="LIST", help=text)(
            remember_config(command)
        )
        return click.argument("words", nargs=-1, metavar=metavar, shell_complete=_complete)(command)

    return decorate


def job_argument(command: Command) -> Command:
    return click.argument("job", required=False, shell_complete=_complete)(remember_config(command))


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from .completion import candidates

    words = ctx.params.get("words") or ()
    return candidates(ctx.meta.get("hpcjobs.config"), words, typed)


def coloured(text: str, colour: str) -> str:
    """click drops the colour where the output is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)


def config_file() -> Any:
    return _recall("config")


def project(is_private: bool = True) -> Config:
    """With `is_private`, what the command writes is no more readable than the project."""
    from ..request import open_project

    config = open_project(_recall("config"), _recall("site"))
    if is_private:
        click.get_current_context().with_resource(config.umask())
    return config


def resources() -> dict[str, str]:
    return {
        name: _recall(name) for name in ("gpu", "cpus", "mem", "time", "nodes") if _recall(name) is not None
    }


def split_words(words: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    job = words[0] if words and "=" not in words[0] else None
    params: dict[str, str] = {}
    for word in words[job is not None :]:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise InputError(
                f'"{word}" is not KEY=VALUE. Name one job, write seeds as --seeds 0,1, and quote spaces.'
            )
        if key in params:
            raise InputError(f"{key} is given twice. Keep one.")
        params[key] = value
    return job, params


def sweep_options(command: Command) -> Command:
    cap = _remembered("--max-running", type=click.IntRange(1), metavar="N", help="At most N runs at once.")
    return _remembered("--sweep", metavar="FILE", help="A sweep's file, or its name in sweeps/.")(
        cap(command)
    )


def request(
    config: Config, words: Sequence[str], seeds: str | None, force: bool = False, deps: bool = True
) -> Request:
    from ..request import submit_request

    job, params = split_words(words)
    return submit_request(
        config,
        job,
        seeds,
        params,
        sweep=_recall("sweep"),
        split=True,
        resources=resources(),
        max_running=_recall("max_running"),
        force=force,
        deps=deps,
    )


def with_script(config: Config, words: Sequence[str], seeds: str | None) -> tuple[Config, Sequence[str], Any]:
    from ..request import with_script

    job, params = split_words(words)
    if not job or job in config.jobs:
        return config, words, seeds
    config, job, chosen, cap = with_script(config, job, seeds, _recall("max_running"))
    if params and job in config.jobs:
        raise InputError(f"a script has no parameters. To give it some, type: hpcjobs import {words[0]}")
    click.get_current_context().meta["hpcjobs.max_running"] = cap
    return config, [job, *words[1:]], chosen


def picked(words: Sequence[str], seeds: str | None) -> Selection:
    from ..request import job_named, selection

    job, params = split_words(words)
    job = job_named(project(), job) if job and ("." in job or "/" in job) else job
    return selection(job, seeds, params)
