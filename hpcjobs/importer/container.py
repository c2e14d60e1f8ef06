"""Convert a script that ends in one Apptainer call into a job's `container`, `setup`, `env` and `command`."""

from __future__ import annotations

import re

from ..config.text import Template, placeholder_names
from .analysis import HOST_VARIABLES, SEED, Step, mentions
from .command import (
    Parameters,
    extra_thread_limits,
    note_default,
    note_shell,
    relax_options,
    runs_no_program,
    unset_command,
)
from .job_yaml import JobBuilder, escape
from .script import ApptainerCall, Script

_PREFIX = "APPTAINERENV_"
# Variables that `container` overrides, or that would change how it starts Apptainer.
_SET_BY_CONTAINER = re.compile(
    r"(?:OMP|OPENBLAS|MKL)_NUM_THREADS|\$\{?PYTHON(PATH|HOME)"
    r"|(APPTAINER|SINGULARITY)_(MOUNT|PWD|CWD|CLEANENV|CONTAINALL|COMPAT)\b"
)
_ALL_CORES = re.compile(
    r"""\w+_NUM_THREADS=("?)\$(SLURM_CPUS_PER_TASK|\{SLURM_CPUS_PER_TASK(:?-\d+)?\})\1(?=\s|$)"""
)


class NotConvertible(Exception):
    """The call has to stay in the shell. The message says why."""


class ContainerPlan:
    """The constructor plans the conversion, or raises NotConvertible. Only `write` changes the job.

    Each step before the call is either kept on the host, in `setup`, or lifted into the job's keys.
    """

    def __init__(
        self, steps: list[Step], step: Step, call: ApptainerCall, params: Parameters, script: Script
    ) -> None:
        self.step, self.call, self.params = step, call, params
        self.has_cpus = "cpus-per-task" in script.options
        self.variables = params.variables
        self.before, self.after = steps[: steps.index(step)], steps[steps.index(step) + 1 :]
        self.check_call(bool(script.gpus))
        self.kept = self.needed_on_host()
        self.on_host = {name for kept in self.kept for name in kept.assigned}
        self.image, *self.arguments = (self.lifted(word.text) for word in call.arguments)
        self.binds = [self.lifted(text or "") for name, text in call.options if name in ("-B", "--bind")]
        if any(SEED in self.variables.flat(value) for value in (self.image, *self.binds)):
            raise NotConvertible("its image or a bind depends on the seed")
        for echo in self.after:
            if echo.kind != "echo" or not all(map(self.can_lift, echo.resolved.values())):
                raise NotConvertible(f"line {echo.statement.line} must run on the host after it")
        self.env = dict(self.read_env(text or "") for name, text in call.options if name == "--env")
        for kept in self.kept:
            if self.clashes(kept.text):
                raise NotConvertible(f"line {kept.statement.line} uses a variable that `container` sets")

    def clashes(self, text: str) -> bool:
        """Whether the text touches a variable that `container` sets.

        Setting one thread for each of --cpus-per-task is no clash, since `container` does the same.
        """
        return bool(_SET_BY_CONTAINER.search(_ALL_CORES.sub("", text) if self.has_cpus else text))

    def check_call(self, has_gpu: bool) -> None:
        call, names = self.call, [name for name, _ in self.call.options]
        if call.launcher or self.step.statement.commands[0].assignments:
            raise NotConvertible("something stands before it")
        if call.verb != "exec" or len(call.arguments) < 2:
            raise NotConvertible("it is not an `exec` of a program")
        for name in names:
            if name not in ("--nv", "--no-eval", "-B", "--bind", "--env"):
                raise NotConvertible(f"`container` has no key for {name}")
        if ("--nv" in names) != has_gpu:
            raise NotConvertible("`container` gives --nv to a job with a GPU, and to no other")
        for step in self.before:
            if step.kind != "cd_to_submit_dir" and not step.names.isdisjoint(
                ("cd", "pushd", "trap", "set", "exit", "exec")
            ):
                raise NotConvertible(f"line {step.statement.line} changes the folder, or how the script ends")
            if not step.names.isdisjoint(("source", ".", "eval")):
                raise NotConvertible(
                    f"line {step.statement.line} may change the folder, or a variable that `container` sets"
                )

    def needed_on_host(self) -> list[Step]:
        """The steps that cannot be lifted, the assignments that they may read, and what depends on those."""
        kept = {step for step in self.before if not self.is_liftable(step)}
        while True:
            grown = set(kept)
            read: set[str] = set()
            sees_exports = sees_all = False
            for step in reversed(self.before):
                is_read = sees_all or (sees_exports and step.is_export) or not read.isdisjoint(step.assigned)
                if step in kept or (step.kind == "assign" and is_read):
                    grown.add(step)
                    read |= step.mentions
                    sees_all |= step.may_use_any_variable
                    sees_exports |= not runs_no_program(step) and not _only_assigns(step)
            self.on_host = {name for step in grown for name in step.assigned}
            for text in (text or "" for name, text in self.call.options if name == "--env"):
                if not self.can_lift(self.env_value(text)):
                    grown |= {step for step in self.before if not mentions(text).isdisjoint(step.assigned)}
            grown |= {step for step in self.before if not all(map(self.can_lift, _values(step)))}
            if grown == kept:
                return [step for step in self.before if step in kept]
            kept = grown

    def is_liftable(self, step: Step) -> bool:
        if step.kind == "echo":  # One that prints no variable can stay where it is.
            return bool(_names(_values(step)))
        is_movable = all(
            (step.is_export and name.startswith(_PREFIX)) or not HOST_VARIABLES.fullmatch(name)
            for name in step.assigned
        )
        is_evaluated = step.is_export and any(map(self.is_evaluated, step.assigned.values()))
        return step.kind == "assign" and is_movable and not is_evaluated

    def is_evaluated(self, value: Template) -> bool:
        """Whether Apptainer would change the value: without --no-eval, it passes it through a shell."""
        return any(
            isinstance(part, str) and re.search(r"[$`\\\"]", part) for part in self.variables.flat(value)
        )

    def can_lift(self, value: Template | None) -> bool:
        if value is None or not self.params.is_portable(value):
            return False
        names = self.on_host.intersection(placeholder_names(value))
        return all(self.params.is_seed(self.variables.values[name]) for name in names)

    def lifted(self, text: str) -> Template:
        value = self.step.resolved.get(text)
        if value is None or not self.can_lift(value):
            raise NotConvertible(
                f"{text[:40]} is only known on the node, or the shell before it needs that too"
            )
        return value

    def env_value(self, text: str) -> Template | None:
        value = self.step.resolved.get(text)
        if not value or not isinstance(value[0], str) or "=" not in value[0]:
            return None
        return tuple(part for part in (value[0].partition("=")[2], *value[1:]) if part != "")

    def read_env(self, text: str) -> tuple[str, Template | str]:
        """Read one --env: its name, and its value or else the shell word that computes it on the node."""
        match, value = re.fullmatch(r"""("?)([A-Za-z_]\w*)=(.*)""", text, re.DOTALL), self.env_value(text)
        flat = self.variables.flat(value or ())
        is_list = "," in text or any(isinstance(part, str) and "," in part for part in flat)
        if not match or is_list or self.is_evaluated(flat) or "\\" in text or match[2].startswith("HPCJOBS_"):
            raise NotConvertible("Apptainer splits or expands one of its --env values")
        if value is not None and self.can_lift(value):
            return match[2], value
        if self.clashes(text.strip('"') if match[1] else text):
            raise NotConvertible(f"it computes {match[2]}, which `container` sets")
        return match[2], match[1] + match[3]

    def write(self, builder: JobBuilder, flags: set[str]) -> tuple[list[str], list[str]]:
        """Set the job's `container`, `env` and `params`, and return the lines of `setup` and of `command`."""
        params, setup, command = self.params, [], []
        lifted = [step for step in self.before if step not in self.kept]
        values = [*self.arguments, *(value for value in self.env.values() if isinstance(value, tuple))]
        read = _names([*values, *(value for step in [*lifted, *self.after] for value in _values(step))])
        only_for_image = _names([self.image, *self.binds]) - read
        for step in lifted:
            if step.kind == "echo":
                command += self.echo(step)
                continue
            for name, value in step.assigned.items():
                if step.is_export:
                    text = params.in_env(name, value, name in read or step.had_default)
                    if name.startswith(_PREFIX) or not self.is_set_inside(name):
                        builder.put(("env", name.removeprefix(_PREFIX)), text)
                elif name not in only_for_image:
                    params.add(name, value)
            is_image = not only_for_image.isdisjoint(step.assigned)
            builder.add_comments(("container",) if is_image else params.key(step), step.comments)
            note_default(step, params, builder)
        for step in self.kept:
            setup += [*step.lines_above, step.text]
        for name, given in self.env.items():
            if isinstance(given, str):
                builder.fields.get("env", {}).pop(name, None)
                setup.append(f"export {_PREFIX}{name}={given}")
            else:
                builder.put(("env", name), params.in_env(name, given, is_read=False))
        builder.put(("container", "image"), self.path(self.image))
        if self.binds:
            builder.put(("container", "binds"), [self.path(bind) for bind in self.binds])
        builder.add_comments(("command",), self.step.comments)
        code = "\n".join([*(step.text for step in self.kept), *self.env])
        words, threads = list(map(params.word, self.arguments)), extra_thread_limits(builder, code)
        if command or self.after:
            joined = words[0] + "".join((" \\\n  " if w.startswith("--") else " ") + w for w in words[1:])
            command = [*unset_command(threads), *command, joined]
        else:  # A single plain command needs no bash in the image.
            prefix = ["env", *(f"-u {name}" for name in threads)] if threads else []
            command = [" ".join(prefix + words)]
        command += [line for step in self.after for line in self.echo(step)]
        note_shell(self.kept, "setup", builder)
        if self.kept and (loose := relax_options(flags | {"u"})):
            setup = [*loose, *setup, "set -e -o pipefail"]
        return setup, command

    def is_set_inside(self, name: str) -> bool:
        """Whether the script sets APPTAINERENV_NAME, which wins over the host's NAME."""
        return any(re.search(rf"ENV_{name}=", step.text) for step in self.before)

    def path(self, value: Template) -> str:
        return self.params.text(self.variables.flat(value), is_path=True)

    def echo(self, step: Step) -> list[str]:
        values = [step.resolved[text] or () for text in step.statement.commands[0].texts[1:]]
        line = " ".join(["echo", *(self.params.quoted(value) for value in values)])
        return [*map(escape, step.lines_above), "  ".join([line, *map(escape, step.trailing_comments)])]


def _values(step: Step) -> list[Template | None]:
    return list(step.resolved.values() if step.kind == "echo" else step.assigned.values())


def _names(values: list[Template | None]) -> set[str]:
    return {name for value in values for name in placeholder_names(value or ())}


def _only_assigns(step: Step) -> bool:
    """Whether the step only assigns. It may run a command that reads no exported variable, like `mktemp`."""
    commands = re.findall(r"(?:\$\(|`)\s*(\w*)", step.text)
    harmless = {"", "mktemp", "date", "hostname", "dirname", "id"}
    return step.names <= {"", "export"} and set(commands) <= harmless
