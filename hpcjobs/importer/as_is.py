"""`hpcjobs submit some.sbatch`: a job that is in no file, and runs the script's own text."""

from __future__ import annotations

import contextlib
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.document import Node
from ..config.jobs import Job, read_job
from ..config.project import Config
from ..errors import InputError
from ..records.fingerprints import digest
from ..records.secrets import CARRIER
from ..store.catalog import Catalog
from . import verbatim
from .directives import default_array, put_array_shape, put_directives, put_variables, slurm_variables
from .draft import Draft, escape
from .naming import script_job
from .on_host import unwanted_threads
from .sbatch import values
from .vetting import vetted

log = logging.getLogger("hpcjobs")
SCRIPT, FOLDER = "sbatch_script", "submitted_from"


@dataclass(frozen=True)
class Adopted:
    config: Config
    job: str
    array: values.Array | None


def adopt(config: Config, file: str, folder: str | None = None, is_quiet: bool = False) -> Adopted:
    """The project with this script as one more job. `folder` is that of submission, seen from the project."""
    name, script, draft = script_job(config.folder, file), vetted(Path(file), file, is_quiet), Draft()
    if name in config.jobs:
        raise InputError(
            f"{config.jobs[name].where}: {file} would share the name {name} with this job. Rename one."
        )
    folder = folder or os.path.relpath(Path.cwd(), config.folder)

    def stand_in(secret: verbatim.Secret) -> str:
        """The value travels in the environment, which sbatch hands on."""
        carrier = f"{CARRIER}{digest(name)[:8]}_{secret.line - script.body_line}"
        os.environ[carrier] = secret.value
        value = f"${{{secret.name}:-${{{carrier}?}}}}" if secret.is_default else f"${{{carrier}?}}"
        return f'{"export " * secret.is_export}{secret.name}="{value}"; unset {carrier}'

    script = verbatim.cleaned(script, stand_in)
    put_directives(script, draft)
    put_variables(script, draft)
    # As for any job, resources are no part of identity: more time alone does not make a new run.
    body = "\n".join(script.lines[script.body_line - 1 :]).rstrip()
    threads = " ".join(unwanted_threads(draft))
    command = [
        f'unset {threads}; eval "$inherited"',
        *verbatim.opening(script, folder),
        verbatim.running(script),
    ]
    setup = f"inherited=$(declare -p {threads} PWD 2>/dev/null || true)\n"
    draft.fields |= {
        "setup": setup + verbatim.writing(script),
        "command": escape("\n".join(command)),
        "version": digest([body, script.value("export"), slurm_variables(script)]),
        "params": {
            key: {"type": "str", "default": escape(path), "identity": "false"}
            for key, path in ((SCRIPT, os.path.relpath(file, config.folder)), (FOLDER, folder))
        },
    }
    for line, note in () if is_quiet else draft.notes:
        log.info("%s:%d: %s", file, line, note)
    # What we add from here on is no change of the user's, so runs with and without it count as made alike.
    setting = read_job(name, _node(draft.fields, file, name), Job()).setting
    put_array_shape(script, draft)
    draft.fields["setup"] = setup + verbatim.writing(verbatim.with_guards(script))
    job = read_job(name, _node(draft.fields, file, name), Job(own_setting=setting))
    config = replace(config, jobs={**config.jobs, name: job})
    return Adopted(config, name, default_array(script))


def _node(value: Any, where: str, name: str) -> Node:
    if isinstance(value, dict):
        return Node({key: _node(item, where, key) for key, item in value.items()}, where, name)
    return Node(str(value).lower() if isinstance(value, bool) else value, where, name, isinstance(value, str))


def recorded_script(config: Config, job: str) -> tuple[str, str] | None:
    """The file and the folder of submission, if this job was a script that was submitted as it is."""
    catalog = Catalog(config.layout)
    runs = catalog.runs(job) if job not in config.jobs and job in catalog.jobs() else []
    recorded = catalog.spec(job, runs[-1].group).values if runs else {}
    if SCRIPT not in recorded:
        return None
    return os.path.relpath(config.folder / recorded[SCRIPT]), recorded[FOLDER]


def with_recorded_scripts(config: Config, job: str | None) -> Config:
    """For `retry`. Where no job is named, a script that is gone must not hold up the others."""
    for name in [job] if job else Catalog(config.layout).jobs():
        if recorded := recorded_script(config, name):
            with contextlib.suppress(*([] if job else [InputError])):
                config = adopt(config, *recorded, is_quiet=True).config
    return config
