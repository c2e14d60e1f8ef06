"""One table of runs, through the templates, to an sbatch script."""

from __future__ import annotations

import contextlib
import re
import traceback
from pathlib import Path
from typing import Any

import jinja2

from ..config.jobs import Job
from ..config.project import DEFAULT_ROOT, Config, data_folder
from ..config.resources import conflicting_options, format_directive
from ..config.sections import PathSetting
from ..config.sites import gpu_text, sbatch_options
from ..config.text import PYTHON, Text, as_written
from ..config.units import format_megabytes, format_seconds
from ..errors import InputError
from ..plan.arrays import RunTable
from ..plan.groups import Group
from ..records.layout import SUPERVISOR_FOLDER
from .merging import Merger
from .shell import fill_command, format_words, plain_words, quote, words_of
from .supervisor import supervisor_zipapp
from .table import format_table

TEMPLATES = data_folder("templates")
# With no count of tasks, these programs fill the allocation with copies, and sbatch refuses these options.
_NEEDS_TASK_COUNT = re.compile(r"\b(srun|mpirun|mpiexec|gpus-per-task|tres-per-task)\b")


def log_folder(config: Config) -> str:
    """Where bare `sbatch` logs to. #SBATCH lines expand no variable, so only a plain root will do."""
    root = as_written(config.root.text).rstrip("/")
    writable = as_written(config.writable or ()).replace("${USER}", "%u")
    if re.fullmatch(r"/([A-Za-z0-9_./-]|%u)+", writable):
        return writable
    return f"{root if re.fullmatch(r'[A-Za-z0-9_.][A-Za-z0-9_./-]*', root) else DEFAULT_ROOT}/logs"


def template_environment(*folders: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        # Ours come first, so that a project's job.sbatch.j2 can extend the one that it is named for.
        loader=jinja2.FileSystemLoader([TEMPLATES, *folders], encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = lambda value: quote(value if isinstance(value, tuple) else str(value))
    return environment


class Renderer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.environment = template_environment()

    def render(self, table: RunTable, array: str) -> str:
        job = table.groups[0].job
        context = self.context(table) | {"array": array}
        if job.template:
            head = self.render_custom(job.template.text(), job.template.where, context)
        else:
            head = self.environment.get_template("job.sbatch.j2").render(context)
        if job.server:
            servers = RunTable(
                {row: (group.server or group, seed) for row, (group, seed) in table.rows.items()}
            )
            head += self.environment.get_template("job.sbatch.j2").render(
                self.context(servers) | {"is_server": True}
            )
        entry = self.environment.get_template("entry.sh.j2").render(
            job=job.name,
            folder=SUPERVISOR_FOLDER,
            supervisor=supervisor_zipapp().name,
            table=format_table(
                table, self.config.allocation(job, len(table.rows)).grace, self.config.is_shared
            ),
        )
        return head + entry

    def render_custom(self, name: str, where: str, context: dict[str, Any]) -> str:
        path = self.config.folder / name
        if not path.is_file():
            raise InputError(
                f"{where}: the template {name} does not exist. Give its path from the project's folder."
            )
        environment = template_environment(path.parent)
        try:
            code = environment.compile(path.read_text("utf-8-sig"), name, str(path))
            template = environment.template_class.from_code(environment, code, environment.make_globals(None))
            self.check_blocks(template, name)
            return template.render(context)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{error.name}:{error.lineno}: {error.message}") from None
        except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            what = f"there is no template {error}" if isinstance(error, jinja2.TemplateNotFound) else error
            message = f"{name}:{lines[-1] if lines else 1}: {what}."
            if isinstance(error, jinja2.UndefinedError):
                message += f" Templates can use: {', '.join(sorted(context))}."
            raise InputError(message) from None

    def check_blocks(self, template: jinja2.Template, name: str) -> None:
        """Jinja silently drops a block that the parent lacks."""
        known = self.environment.get_template("job.sbatch.j2").blocks
        if unknown := [block for block in template.blocks if block not in known]:
            raise InputError(f'{name}: there is no block "{unknown[0]}". Choose from: {", ".join(known)}.')

    def users_text(self, job: Job) -> str:
        """All that the user has written for the job, in which a variable may be named."""
        values = [*job.command, *job.env.values(), *filter(None, (p.default for p in job.params.values()))]
        texts = [part if isinstance(part, str) else part.name for value in values for part in value.template]
        texts += [*job.env, job.setup.text() if job.setup else ""]
        if job.template:
            with contextlib.suppress(OSError):
                texts.append((self.config.folder / job.template.text()).read_text(errors="replace"))
        return " ".join(texts)

    def context(self, table: RunTable) -> dict[str, Any]:
        groups = table.groups
        merger = Merger(groups)
        config, group, job = self.config, merger.group, merger.group.job
        resources, container = config.allocation(job, len(table.rows)), job.container
        settings = [config.root, *filter(None, [config.records]), *job.path_settings]
        users_text = self.users_text(job)
        asked = sbatch_options(resources, config.site, config.account)
        # Even --ntasks=1 sets $SLURM_NTASKS, which makes Lightning train on one device.
        if resources.controls("ntasks") and not _NEEDS_TASK_COUNT.search(" ".join([users_text, *asked])):
            asked.pop("ntasks", None)
        lines = {name: format_directive(name, value) for name, value in asked.items()}
        gpu_lines = [
            lines.pop(name) for name, value in asked.items() if "gpus" in conflicting_options(name, value)
        ]
        restart = [lines.pop(name) for name in ("requeue", "signal") if name in lines]
        for name, text in (item for each in groups for item in each.env.items()):
            if container and "\r\n" in as_written(text):
                raise InputError(
                    f"{job.env[name].where}: Apptainer would drop the CR of CR LF in {name}. Remove it."
                )
        return {
            "job": job.name,
            "seeded": job.seeded,
            "account": config.account,
            "resources": {
                "gpu": gpu_text(resources.gpu) if resources.gpu else None,
                "wants_gpu": resources.wants_gpu,
                "nodes": resources.nodes,
                "cpus": resources.cpus,
                "mem": format_megabytes(resources.mem),
                "time": format_seconds(resources.time),
                "partition": resources.partition,
                "grace": resources.grace,
            },
            "directives": {"request": [*lines.values()], "gpu": gpu_lines, "restart": restart},
            "is_offline": not config.site.internet,
            "activate": None if container else "venv" if job.venv else job.conda and "conda",
            "ray": job.ray,
            "torchrun": job.torchrun,
            "array_variables": _array_variables(job, users_text),
            "hides_user_site": "PYTHONUSERBASE" not in users_text and "PYTHONNOUSERSITE" not in users_text,
            "is_diagnostic": job.is_diagnostic,
            "is_server": False,
            "points": {
                each.name: " ".join(f"{name}={quote(texts[place])}" for name, texts in merger.values.items())
                for place, each in enumerate(groups)
                if merger.values
            },
            "logs": log_folder(config) + ("/%x_%A_pack%a" if job.pack.size > 1 else "/%x_%A_%a"),
            "settings": {setting.variable: _setting(setting) for setting in settings},
            "modules": job.modules,
            "setup": job.setup.text().strip() if job.setup else None,
            "container": container
            and {
                "render": container.render,
                "is_software": container.is_software,
                "binds": [bind.text for bind in container.binds],
                **{key: key in container.paths for key in ("python", "native_libs", "ca_bundle")},
            },
            "snapshot": job.snapshot,
            "env": group.env,
            "params": {name: value.text for name, value in group.values.items() if value},
            "result": group.result.text if group.result else None,
            "command": script_command(group),
        }


def _array_variables(job: Job, users_text: str) -> list[str]:
    """The SLURM_ARRAY_ variables to unset. Some evaluators split their episodes over an array that they see.

    A job that is not given {{ seed }} may use the array index as its seed, so it keeps that.
    """
    if "SLURM_ARRAY_TASK_ID" in users_text:
        return []
    names = ["TASK_COUNT", "TASK_MIN", "TASK_MAX", "TASK_STEP"]
    if not job.seeded or "seed" in job.placeholders(with_params=True) or "HPCJOBS_SEED" in users_text:
        names += ["TASK_ID", "JOB_ID"]
    return [f"SLURM_ARRAY_{name}" for name in names if f"SLURM_ARRAY_{name}" not in users_text]


def _setting(setting: PathSetting) -> str:
    word = quote(setting.text)
    return word if setting.fixed else f"${{{setting.variable}:-{word}}}"


def script_command(group: Group) -> dict[str, Any]:
    """`is_plain` commands are a program and its arguments, and need no shell inside the container."""
    job = group.job
    try:
        if job.is_shell:
            parts = list(group.command[0])
            if isinstance(parts[-1], str):
                parts[-1] = parts[-1].rstrip()
            words = plain_words(parts)
            if words is None:
                return {"is_plain": False, "text": fill_command(parts)}
        else:
            words = [word for item in group.command for word in words_of(item)]
    except ValueError as error:
        raise InputError(f"{job.command[0].where}: {error}") from None
    program: list[Text] = (
        [(PYTHON,)] if job.container and words[:1] in ([("python",)], [("python3",)]) else words[:1]
    )
    return {"is_plain": True, "text": format_words([quote(word) for word in program + words[1:]] or ["true"])}
