"""`hpcjobs import`: convert a script into a job, check that it renders, and add it to hpcjobs.yaml."""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ..bash import Shell, without_single_quotes
from ..config.document import YamlNode, parse_document
from ..config.jobs import TOP_LEVEL_KEYS
from ..config.project import FILE, Config, find_config, load_config
from ..dispatch.scripts import ScriptBuilder
from ..errors import InputError, spelt_out
from ..plan.arrays import RunTable
from ..plan.resolving import check_jobs, resolve
from ..records.atomic import atomic_path, temporary_name
from ..records.secrets import redact
from .analysis import TASK_ID, Step, Variables, header_end, read_steps, shell_options
from .arguments import put_arguments, required_parameters
from .command import (
    Parameters,
    command_lines,
    extra_thread_limits,
    lift_preamble,
    relax_options,
    unset_command,
)
from .container import ContainerPlan, NotConvertible
from .directives import (
    array_variables,
    default_array,
    exported_variables,
    put_averaging,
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
from .guards import WRAPPER, guard_programs, wrapper_definition
from .job_yaml import JobBuilder, escape, insert_job
from .naming import job_name
from .own_path import VARIABLE, lookup_lines, with_own_path
from .script import Decoded, Script, decode, parse_apptainer_call

# Top-level keys that a job inherits, and the value that turns each off.
_INHERITED = {
    "modules": [],
    "setup": "",
    "snapshot": False,
    "container": "none",
    "venv": "none",
    "conda": "none",
}


@dataclass(frozen=True)
class Imported:
    """The config file, the job's YAML, notes for the user, and the command that runs it."""

    config: Path
    name: str
    text: str
    notes: list[str]
    command: str


def import_script(file: Path, config: Path | None, name: str | None, dry_run: bool) -> Imported:
    script = read_checked_script(file, str(file))
    path = config or find_config(Path.cwd()) or Path(FILE)
    path = path / FILE if path.is_dir() else path
    label = os.path.relpath(path)
    if not path.parent.is_dir():
        raise InputError(f"{label}: its folder does not exist. Make it, or correct -c.")
    project = load_config(path if path.exists() else Path(os.devnull))
    old = decode(path.read_bytes() if path.exists() else b"")
    top = parse_document(old.text, label).mapping()
    if not name:
        name = job_name(script.value("job-name") or file.stem)
        if name in project.jobs and name not in project.own_jobs:
            name += "_script"
    _check_name(name, top, project)
    folder = os.path.relpath(Path.cwd(), path.absolute().parent)
    own_path = os.path.relpath(file, path.absolute().parent)
    # If the converted job does not load, keeping the script whole may still work.
    for is_whole in (False, True):
        builder = convert_script(script, folder, "container" not in top, is_whole, own_path)
        required = required_parameters(builder)
        command = _submit_command(name, script, required)
        if "job-name" in script.options and slurm_job_name(script) != name:
            builder.put(("env", "SLURM_JOB_NAME"), escape(slurm_job_name(script)))
        _stop_inheriting(builder, top)
        start = _share_account(builder, project, old.text) + old.text
        job = [f"# From {spelt_out(file.name, keep='')}. Run it with: {command}", *builder.as_yaml(name)]
        text = insert_job(start, job, label)
        data = _encode_like(old, text, label)
        error = _load_error(path, data, name, label, required)
        if error is None:
            break
    else:
        raise InputError(f"{file}: cannot be made a job, and nothing was written: {error}")
    if not dry_run:
        _write(path, data)
    notes = [
        f"{file}:{line}: {note}" if line else f"{file}: {note}"
        for line, note in sorted(builder.notes, key=lambda note: note[0] or math.inf)
    ]
    return Imported(Path(label), name, "\n".join(job) if old.text else text.rstrip(), notes, command)


def _check_name(name: str, top: dict[str, YamlNode], project: Config) -> None:
    if name != job_name(name):
        raise InputError(f'--name: "{name}" cannot name a job. Try {job_name(name)}.')
    if name in project.own_jobs:
        top["jobs"].mapping()[name].fail(f"there is a job {name} already. Choose another name with --name.")
    if name in project.jobs:
        raise InputError(f"{name} is a built-in job, which others need. Choose another name with --name.")


def _submit_command(name: str, script: Script, required: list[str]) -> str:
    array, words = default_array(script), ["hpcjobs", "submit", name]
    words += [f"{param}=VALUE" for param in required]
    words += ["--seeds", array.seeds] if array else []
    words += ["--max-running", str(array.max_running)] if array and array.max_running else []
    return shlex.join(words)


def _stop_inheriting(builder: JobBuilder, top: dict[str, YamlNode]) -> None:
    """Keep the job from inheriting the file's top-level keys, and add a note for those that it still does."""
    for key, off in _INHERITED.items():
        if key in top:
            builder.fields.setdefault(key, off)
    for key in TOP_LEVEL_KEYS:
        if key in top and key not in _INHERITED:
            builder.notes.append((0, f"`{key}` at {top[key].where} applies to this job too."))


def _share_account(builder: JobBuilder, project: Config, old: str) -> str:
    """Leave the account to the top of the file, where a labmate can override it.

    Returns the line to put at the top, if the file is new.
    """
    account = builder.fields["resources"].get("account", "")
    is_first = not old and bool(re.fullmatch(r"\w[\w.-]*", account, re.ASCII))
    if account == project.account or is_first:
        del builder.fields["resources"]["account"]
    return f"account: {account}\n" if is_first else ""


def _encode_like(old: Decoded, text: str, label: str) -> bytes:
    try:
        return old.bom + text.encode(old.encoding)
    except UnicodeEncodeError:
        raise InputError(
            f"{label}: its encoding, {old.encoding}, lacks a character of the script. Save it as UTF-8."
        ) from None


def _write(path: Path, data: bytes) -> None:
    """Replace the file in one step. It keeps its permissions, and a symbolic link to it stays a link."""
    target = Path(os.path.realpath(path))
    with atomic_path(target) as temporary:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.write_bytes(data)


def _load_error(path: Path, data: bytes, name: str, label: str, required: list[str]) -> str | None:
    """Load `data` from a file beside `path` and render the job. Returns the error, if that fails."""
    trial = temporary_name(path)
    try:
        trial.write_bytes(data)
        config = replace(load_config(trial), site_choice=YamlNode("local", label))
        check_jobs(config)
        group = resolve(config, name, {f"{name}.{param}": "VALUE" for param in required})
        ScriptBuilder(config).text(RunTable({0: (group, 0 if group.job.seeded else None)}))
    except InputError as error:
        return re.sub(rf"^{re.escape(os.path.relpath(trial))}(:\d+)?: ", "", str(error))
    finally:
        trial.unlink(missing_ok=True)
    return None


MAX_STATEMENTS = 500


def convert_script(
    script: Script, folder: str, allow_container: bool = True, is_whole: bool = False, path: str = ""
) -> JobBuilder:
    """Convert a script into a job's keys. This reads no file and runs nothing.

    `folder` is the folder of submission and `path` the script's file, both relative to the project. With
    `is_whole`, the script is embedded in the command as it is.
    """
    builder = JobBuilder()
    script = without_secrets(script, lambda secret: _declare_secret(secret, script, builder))
    for line in lookup_lines(script)[:1]:
        builder.notes.append((line, f"a job has no file of its own, so ${VARIABLE} names the script's."))
    script, locate = with_own_path(script, path or script.label)
    put_directives(script, builder)
    is_seeded = "array" in script.options or TASK_ID in script.text
    if not is_seeded:
        builder.put(("seeded",), False)
    arguments = " ".join(script.interpreter).partition(script.language)[2].split()
    flags = set(shell_options(arguments))
    shell = script.shell if script.language in ("bash", "sh") and (flags or not arguments) else None
    set_arguments = put_arguments(script, builder)
    prologue = [*set_arguments, *map(escape, locate)]
    if is_whole or not shell or len(shell.statements) > MAX_STATEMENTS or _needs_own_file(shell):
        lines = [*startup_commands(script, folder), write_command(with_guards(script))]
        lines += unset_command(extra_thread_limits(builder))
        run = escape(run_command(script)) + (' "$@"' if set_arguments else "")
        builder.put(("command",), "\n".join([*prologue, *map(escape, lines), run]))
        builder.notes.append((1, "kept whole, in `command`, and run by its own #! line."))
    else:
        _put_comments(script, builder)
        _put_body(script, shell, builder, folder, flags, allow_container, prologue)
    put_variables(script, builder, is_seeded)
    for name, value in array_variables(script).items():
        builder.put(("env", name), value)
    put_averaging(script, builder)
    return builder


def _needs_own_file(shell: Shell) -> bool:
    """Whether the script would misbehave as a command, which is parsed all at once and has another $0."""
    for command in shell.commands:
        text = command.text
        if command.name == "shopt" and re.search("expand_aliases|extglob", text):
            return True
        is_harmless = command.name in ("echo", "printf") or "dirname" in text  # Slurm's $0 is a copy too.
        if not is_harmless and re.search(r"\$\{?(0|BASH_SOURCE)\b", without_single_quotes(text)):
            return True
    return False


def _declare_secret(secret: Secret, script: Script, builder: JobBuilder) -> str:
    """Note that a secret must be exported, and return the line that replaces its assignment."""
    name = secret.name
    builder.notes.append(
        (secret.line, f"the value of {name} was not copied. Export {name} before you submit.")
    )
    if re.search(
        rf"\$\{{?{name}\b", script.text
    ):  # The shell reads it, and `secrets` reach only the program.
        return f': "${{{name}:?export it before you submit}}"'
    builder.put(("secrets",), [*builder.fields.get("secrets", []), name])
    return f"# {name} comes from `secrets`."


def _put_comments(script: Script, builder: JobBuilder) -> None:
    numbers = range(2 if script.text.startswith("#!") else 1, header_end(script) + 1)
    builder.add_comments((), [script.lines[n - 1].strip() for n in numbers if not script.is_directive(n)])


def _put_body(
    script: Script,
    shell: Shell,
    builder: JobBuilder,
    folder: str,
    flags: set[str],
    allow_container: bool,
    prologue: list[str],
) -> None:
    variables = Variables(shell)
    variables.times_set.update(exported_variables(script).keys())
    params = Parameters(variables, builder)
    starts_in_project = not startup_commands(script, folder, False) and not exported_variables(script)
    all_steps = read_steps(script, shell, variables)
    steps = lift_preamble(all_steps, builder, flags)
    after = all_steps[-1].statement.last_line if all_steps else header_end(script)
    ending = [line for line in script.lines[after:] if line.strip()]
    obstacle = ""
    if not (allow_container and starts_in_project):
        obstacle = "the project has a container of its own, or the script starts elsewhere"
    elif prologue:
        obstacle = "the script reads its arguments or its own path"
    container = _plan_container(script, steps, params, builder, obstacle)
    if container:
        setup, command = container.write(builder, flags)
        text = "\n".join(setup)
        start = startup_commands(script, folder, "SLURM_SUBMIT_DIR" in text)
        if "seeded" not in builder.fields and container.may_read_on_host(TASK_ID):
            start.append(f"export {TASK_ID}=$HPCJOBS_SEED")
        start += [f"export {n}={shlex.quote(v)}" for n, v in slurm_variables(script).items() if n in text]
        if setup:
            builder.put(
                ("setup",), _add_guards("\n".join([*start, *setup]).strip("\n"), builder, is_setup=True)
            )
        builder.put(("command",), "\n".join(command).strip("\n"))
        builder.add_comments(("command",), [line.strip() for line in ending])
    else:
        body = [*command_lines(steps, params, builder), *map(escape, ending)]
        text = "\n".join(body).strip("\n")
        start = startup_commands(script, folder, "SLURM_SUBMIT_DIR" in text)
        command = [
            *prologue,
            *map(escape, start),
            *relax_options(flags),
            *unset_command(extra_thread_limits(builder)),
            text,
        ]
        builder.put(("command",), _add_guards("\n".join(command).strip("\n"), builder))
    params.guess_result(steps, folder, "seeded" not in builder.fields)


def _add_guards(text: str, builder: JobBuilder, is_setup: bool = False) -> str:
    guarded = guard_programs(text, "-euo pipefail", is_setup)
    if guarded == text:
        return text
    builder.notes.append((0, f"if a program after `{WRAPPER}` fails, the script goes on, but the run fails."))
    return f"{wrapper_definition(text)}\n{guarded}"


def _plan_container(
    script: Script, steps: list[Step], params: Parameters, builder: JobBuilder, obstacle: str
) -> ContainerPlan | None:
    calls = [(s, call) for s in steps for call in map(parse_apptainer_call, s.statement.commands) if call]
    if not calls:
        return None
    step, call = calls[-1]
    try:
        if obstacle:
            raise NotConvertible(obstacle)
        if len(calls) > 1 or step.kind != "call":
            raise NotConvertible("it is not one plain command")
        return ContainerPlan(steps, step, call, params, script)
    except NotConvertible as reason:
        builder.notes.append((call.line, redact(f"the Apptainer call stays in the shell, because {reason}.")))
        return None
