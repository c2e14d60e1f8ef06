"""`hpcjobs submit some.sbatch`: run a script as it is, as a job that exists only in memory."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.document import YamlNode
from ..config.jobs import Job, apply_keys, read_job
from ..config.project import Config
from ..errors import InputError
from ..records.fingerprints import digest
from ..records.secrets import CARRIER, written_secrets
from ..records.usage import SCRIPT_PARAM
from ..store.catalog import Catalog
from .arguments import ALL_ARGUMENTS, may_read_arguments
from .command import extra_thread_limits
from .directives import (
    absent_array_variables,
    array_variables,
    default_array,
    put_directives,
    put_variables,
    slurm_job_name,
    slurm_variables,
)
from .embedding import (
    Secret,
    read_checked_script,
    run_command,
    startup_commands,
    with_guards,
    without_secrets,
    write_command,
)
from .job_yaml import JobBuilder, escape
from .naming import script_job_name
from .options import Array
from .own_path import with_own_path

log = logging.getLogger("hpcjobs")
FOLDER_PARAM = "submitted_from"
_ARGUMENTS_VARIABLE = "SBATCH_SCRIPT_ARGUMENTS"


@dataclass(frozen=True)
class ScriptJob:
    """The project with the script added, the name of that job, and the script's default seeds."""

    config: Config
    job: str
    array: Array | None


def add_script_job(config: Config, file: str, folder: str | None = None, is_quiet: bool = False) -> ScriptJob:
    """Add the script to the project as a job. `folder` is that of submission, relative to the project."""
    name = script_job_name(config.folder, file)
    script = read_checked_script(Path(file), file, is_quiet)
    if name in config.jobs:
        raise InputError(
            f"{config.jobs[name].where}: {file} would share the name {name} with this job. Rename one."
        )
    folder = folder or os.path.relpath(Path.cwd(), config.folder)

    def stand_in(secret: Secret) -> str:
        """Pass the value through the environment, which sbatch copies, so that no file holds it."""
        carrier = f"{CARRIER}{digest(name)[:8]}_{secret.line - script.body_line}"
        os.environ[carrier] = secret.value
        value = f"${{{secret.name}:-${{{carrier}?}}}}" if secret.is_default else f"${{{carrier}?}}"
        export = "export " if secret.is_export else ""
        return f'{export}{secret.name}="{value}"; unset {carrier}'

    script = without_secrets(script, stand_in)
    builder = JobBuilder()
    put_directives(script, builder)
    put_variables(script, builder)
    # Directives stay out of `version`: as for any job, a change of resources makes no new run.
    body = "\n".join(script.lines[script.body_line - 1 :]).rstrip()
    # Every job gets thread limits and a working folder. Save what the script would have inherited instead.
    threads = " ".join(extra_thread_limits(builder))
    start = [*startup_commands(script, folder), run_command(script)]
    command = [f'unset {threads}; eval "$inherited"', *start]
    setup = f"inherited=$(declare -p {threads} PWD 2>/dev/null || true)\n"
    builder.fields |= {
        "setup": setup + write_command(script),
        "command": escape("\n".join(command)),
        "version": digest([body, script.value("export"), slurm_variables(script)]),
        "params": {
            key: {"type": "str", "default": escape(path), "identity": "false"}
            for key, path in ((SCRIPT_PARAM, os.path.relpath(file, config.folder)), (FOLDER_PARAM, folder))
        },
    }
    if may_read_arguments(script):
        builder.put(("params", ALL_ARGUMENTS), {"type": "str", "default": None, "identity": {"unless": None}})
    if not is_quiet:
        for line, note in builder.notes:
            log.info("%s:%d: %s", file, line, note)
    job = read_job(name, _node(builder.fields, file, name), Job(snapshot=bool(config.received)))
    # The guards and Slurm's variables are not the user's doing. They stay out of the recorded `setting`,
    # so that runs with and without them count as alike.
    env = array_variables(script) | {"SLURM_JOB_NAME": escape(slurm_job_name(script))}
    if absent := absent_array_variables(script):
        setup += f"unset {' '.join(absent)}\n"
    if ALL_ARGUMENTS in job.params:
        env[_ARGUMENTS_VARIABLE] = f"{{{{ {ALL_ARGUMENTS} }}}}"
        setup += _start_with_arguments(start)
    located, locate = with_own_path(script, os.path.relpath(file, config.folder))
    added = {"setup": setup + "\n".join([*locate, write_command(with_guards(located))]), "env": env}
    job = apply_keys(
        replace(job, original_environment_digest=job.environment_digest),
        _node(added, file, name).mapping(),
        is_own=True,
    )
    config = replace(config, jobs={**config.jobs, name: job})
    return ScriptJob(config, name, default_array(script))


def _start_with_arguments(start: list[str]) -> str:
    """Shell for `setup`, after which the command's `eval` starts the script, if the run has arguments.

    The command cannot pass them on itself: its text is part of the identity of the runs that have none.
    """
    lines = [
        f'eval "set -- ${_ARGUMENTS_VARIABLE}"; unset {_ARGUMENTS_VARIABLE}',
        "if (($#)); then",
        *start[:-1],
        f'exec {start[-1]} "$@"',
        "fi",
    ]
    return "inherited+=" + shlex.quote("\n" + "\n".join(lines)) + "\n"


def argument_params(job: Job, arguments: Sequence[str]) -> dict[str, str]:
    """The parameter that gives these arguments to a script's job."""
    file, text = job.where, shlex.join(arguments)
    if ALL_ARGUMENTS not in job.params:
        raise InputError(
            f"{file} reads no arguments, and a script has no parameters. Write seeds as --seeds 0,1. "
            f"To give it parameters, type: hpcjobs import {file}"
        )
    if any(written_secrets(text)) or any(written_secrets(" ".join(arguments))):
        raise InputError(
            f"{file}: an argument holds a secret, which would be copied into scripts and records. "
            "Export it before you submit, and let the script read its environment."
        )
    return {ALL_ARGUMENTS: escape(text)}


def split_arguments(text: str) -> list[str]:
    """The words in a value of the parameter."""
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(f"{ALL_ARGUMENTS}: a quote is never closed. Close it, or remove it.") from None


def check_quoting(job: Job, text: str) -> None:
    """The node evaluates the parameter, and a sweep's file can set it to anything."""
    quoted = shlex.join(split_arguments(text))
    if quoted != text:
        raise InputError(f"{job.where}: quote its {ALL_ARGUMENTS} so that they stay text: {quoted}")


def _node(value: Any, where: str, name: str) -> YamlNode:
    """Present plain values as if they had been read from YAML."""
    if isinstance(value, dict):
        return YamlNode({key: _node(item, where, key) for key, item in value.items()}, where, name)
    return YamlNode(
        str(value).lower() if isinstance(value, bool) else value, where, name, isinstance(value, str)
    )


def recorded_script(config: Config, job: str) -> tuple[str, str] | None:
    """If this job's last run was of a script that ran as it is, its file and its folder of submission."""
    catalog = Catalog(config.layout)
    runs = catalog.runs(job) if job not in config.jobs and job in catalog.jobs() else []
    recorded = catalog.spec(job, runs[-1].group).values if runs else {}
    if SCRIPT_PARAM not in recorded:
        return None
    return os.path.relpath(config.folder / recorded[SCRIPT_PARAM]), recorded[FOLDER_PARAM]


def with_recorded_scripts(config: Config, job: str | None) -> Config:
    """Add the scripts of earlier runs as jobs, for `retry`.

    If no job is named, a script that is gone or broken is skipped, so that the others can be retried.
    """
    for name in [job] if job else Catalog(config.layout).jobs():
        if recorded := recorded_script(config, name):
            try:
                config = add_script_job(config, *recorded, is_quiet=True).config
            except InputError:
                if job:
                    raise
    return config
