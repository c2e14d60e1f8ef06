"""A script as the keys of a job. Pure: it reads no file and runs nothing."""

from __future__ import annotations

import re
import shlex

from ..bash import Shell, without_single_quotes
from ..records.secrets import redact
from . import crashes, verbatim
from .contained import Contained, Unfit
from .directives import (
    array_variables,
    exported,
    put_averaging,
    put_directives,
    put_variables,
    slurm_variables,
)
from .draft import Draft, escape
from .on_host import as_shell, lift_start, loosening, unsetting, unwanted_threads
from .parameters import Parameters
from .sbatch.apptainer import read_call
from .sbatch.script import Script
from .steps import Step, header_end, read_steps, shell_options
from .variables import INDEX, Variables

MOST_STATEMENTS = 500


def translate(script: Script, folder: str, allow_container: bool = True, is_whole: bool = False) -> Draft:
    """Convert a script into a job's keys. This reads no file and runs nothing.

    `folder` is the folder of submission, relative to the project. With `is_whole`, the script is embedded
    in the command as it is.
    """
    draft = Draft()
    script = verbatim.cleaned(script, lambda secret: _declare_secret(secret, script, draft))
    put_directives(script, draft)
    is_seeded = "array" in script.options or INDEX in script.text
    if not is_seeded:
        draft.put(("seeded",), False)
    arguments = " ".join(script.interpreter).partition(script.language)[2].split()
    flags = set(shell_options(arguments))
    shell = script.shell if script.language in ("bash", "sh") and (flags or not arguments) else None
    if is_whole or not shell or len(shell.statements) > MOST_STATEMENTS or _needs_own_file(shell):
        lines = [*verbatim.opening(script, folder), verbatim.writing(verbatim.with_guards(script))]
        lines += [*unsetting(unwanted_threads(draft)), verbatim.running(script)]
        draft.put(("command",), escape("\n".join(lines)))
        draft.notes.append((1, "kept whole, in `command`, and run by its own #! line."))
    else:
        _put_comments(script, draft)
        _put_body(script, shell, draft, folder, flags, allow_container)
    put_variables(script, draft, is_seeded)
    for name, value in array_variables(script).items():
        draft.put(("env", name), value)
    put_averaging(script, draft)
    _note_arguments(script, draft)
    return draft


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


def _declare_secret(secret: verbatim.Secret, script: Script, draft: Draft) -> str:
    """Note that a secret must be exported, and return the line that replaces its assignment."""
    name = secret.name
    draft.notes.append((secret.line, f"the value of {name} was not copied. Export {name} before you submit."))
    if re.search(
        rf"\$\{{?{name}\b", script.text
    ):  # The shell reads it, and `secrets` reach only the program.
        return f': "${{{name}:?export it before you submit}}"'
    draft.put(("secrets",), [*draft.fields.get("secrets", []), name])
    return f"# {name} comes from `secrets`."


def _put_comments(script: Script, draft: Draft) -> None:
    numbers = range(2 if script.text.startswith("#!") else 1, header_end(script) + 1)
    draft.remark((), [script.lines[n - 1].strip() for n in numbers if not script.is_directive(n)])


def _put_body(
    script: Script, shell: Shell, draft: Draft, folder: str, flags: set[str], allow_container: bool
) -> None:
    variables = Variables(shell)
    variables.times_set.update(exported(script).keys())
    params = Parameters(variables, draft)
    starts_in_project = not verbatim.opening(script, folder, False) and not exported(script)
    all_steps = read_steps(script, shell, variables)
    steps = lift_start(all_steps, draft, flags)
    after = all_steps[-1].statement.last_line if all_steps else header_end(script)
    ending = [line for line in script.lines[after:] if line.strip()]
    container = _plan_container(script, steps, params, draft, allow_container and starts_in_project)
    if container:
        setup, command = container.write(draft, flags)
        text = "\n".join(setup)
        start = verbatim.opening(script, folder, "SLURM_SUBMIT_DIR" in text)
        if "seeded" not in draft.fields:
            start.append(f"export {INDEX}=$HPCJOBS_SEED")
        start += [f"export {n}={shlex.quote(v)}" for n, v in slurm_variables(script).items() if n in text]
        if setup:
            draft.put(("setup",), _add_guards("\n".join([*start, *setup]).strip("\n"), draft, is_setup=True))
        draft.put(("command",), "\n".join(command).strip("\n"))
        draft.remark(("command",), [line.strip() for line in ending])
    else:
        body = [*as_shell(steps, params, draft), *map(escape, ending)]
        text = "\n".join(body).strip("\n")
        start = verbatim.opening(script, folder, "SLURM_SUBMIT_DIR" in text)
        command = [*map(escape, start), *loosening(flags), *unsetting(unwanted_threads(draft)), text]
        draft.put(("command",), _add_guards("\n".join(command).strip("\n"), draft))
    params.guess_result(steps, folder, "seeded" not in draft.fields)


def _add_guards(text: str, draft: Draft, is_setup: bool = False) -> str:
    guarded = crashes.guarded(text, "-euo pipefail", is_setup)
    if guarded == text:
        return text
    draft.notes.append(
        (0, f"if a program after `{crashes.WRAPPER}` fails, the script goes on, but the run fails.")
    )
    return f"{crashes.definition(text)}\n{guarded}"


def _plan_container(
    script: Script, steps: list[Step], params: Parameters, draft: Draft, is_allowed: bool
) -> Contained | None:
    calls = [(s, call) for s in steps for call in map(read_call, s.statement.commands) if call]
    if not calls:
        return None
    step, call = calls[-1]
    try:
        if not is_allowed:
            raise Unfit("the project has a container of its own, or the script starts elsewhere")
        if len(calls) > 1 or step.kind != "call":
            raise Unfit("it is not one plain command")
        return Contained(steps, step, call, params, script)
    except Unfit as reason:
        draft.notes.append((call.line, redact(f"the Apptainer call stays in the shell, because {reason}.")))
        return None


def _note_arguments(script: Script, draft: Draft) -> None:
    for statement in script.shell.statements if script.shell else ():
        text = "\n".join(script.lines[statement.line - 1 : statement.last_line])
        is_function = re.match(r"\s*(function|\w+ ?\()", text)
        if re.search(r"\$\{?[1-9@*]", without_single_quotes(text)) and not is_function:
            draft.notes.append(
                (statement.line, "a job gets no arguments. Write {{ name }} here, and add it to `params`.")
            )
