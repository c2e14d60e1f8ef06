"""A script's statements, each with what we can tell about it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Literal

from ..bash import Command, Shell, Statement
from ..config.text import Template
from .sbatch.apptainer import Call, read_call
from .sbatch.script import Script
from .variables import HERE, Variables, mentions

# Bash, Slurm, the dynamic loader or Apptainer read these on the host, so their assignments cannot move.
SPECIAL = re.compile(
    r"PATH|HOME|USER|IFS|PWD|TMPDIR|LANG|PROJECT_DIR|PYTHON(PATH|HOME)|MODULEPATH|CUDA_VISIBLE_DEVICES"
    r"|(LD|LC|LMOD|BASH|SLURM|SBATCH|SRUN|HPCJOBS|APPTAINER|SINGULARITY)_\w*|SINGULARITYENV_\w*"
)
_MODULES = re.compile(r"\w[\w.,+:@/-]*( \w[\w.,+:@/-]*)*", re.ASCII)
_FLAGS = {"e": "e", "u": "u", "errexit": "e", "nounset": "u", "pipefail": "pipefail"}
_RESULT_FLAG = re.compile(r"--(?:out|output|results?|metrics)(?:[-_](?:file|path|json))?|--json")


@dataclass(eq=False)
class Step:
    """A top-level statement and what is known about it."""

    statement: Statement
    text: str
    lead: list[str]  # The comments and empty lines above it.
    remarks: list[str]  # The comments within it.
    # "options" is `set -e`, "stay" is a `cd` to the folder of submission, and "shell" is anything else.
    kind: Literal["options", "stay", "modules", "assign", "echo", "call", "shell"] = "shell"
    words: list[str] = field(default_factory=list)  # The options or the modules.
    assigned: dict[str, Template] = field(default_factory=dict)
    is_export: bool = False
    had_default: bool = False  # It was written NAME=${NAME:-value}.
    resolved: dict[str, Template | None] = field(default_factory=dict)  # Each word's value, by its text.
    call: Call | None = None
    results: list[Template] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """The names of its commands."""
        return {command.name for command in self.statement.commands}

    @property
    def comments(self) -> list[str]:
        return [line.strip() for line in self.lead if line.strip()] + self.remarks

    @property
    def mentions(self) -> set[str]:
        return mentions(self.text)

    @property
    def sees_everything(self) -> bool:
        """Whether it may read or change any variable, as `source` can."""
        return "${!" in self.text or not self.names.isdisjoint(("source", ".", "eval", "set"))


def header_end(script: Script) -> int:
    """The line of the last directive. Comments below it belong to the first command."""
    directives = (number for number in range(1, script.body_line) if script.is_directive(number))
    return max(directives, default=int(script.text.startswith("#!")))


def read_steps(script: Script, shell: Shell, variables: Variables) -> list[Step]:
    steps, after = [], header_end(script)
    has_moved, has_sourced = "chdir" in script.options, False
    for statement in shell.statements:
        numbers = range(statement.line, statement.last_line + 1)
        text = "\n".join(script.lines[statement.line - 1 : statement.last_line])
        remarks = [shell.comments[number] for number in numbers if number in shell.comments]
        step = Step(statement, text, script.lines[after : statement.line - 1], remarks)
        after = statement.last_line
        is_checked_cd = re.fullmatch(r"\s*cd \S+ \|\| exit( \d+)?\s*", text)
        if (statement.is_simple and len(statement.commands) == 1) or is_checked_cd:
            _classify(step, statement.commands[0], variables, has_moved, has_sourced)
        has_moved |= step.kind != "stay" and not step.names.isdisjoint(("cd", "pushd"))
        step.results = _result_files(step, variables, has_moved)
        if not step.names.isdisjoint(("source", ".", "eval")):
            variables.trusted.clear()
            has_sourced = True
        steps.append(step)
    return steps


def _classify(step: Step, command: Command, variables: Variables, has_moved: bool, has_sourced: bool) -> None:
    words = command.texts
    step.resolved = {text: variables.word(text) for text in words}
    if not words or (words[0] in ("export", "readonly") and not command.assignments):
        _read_assignments(
            step, words[1:] or [word.text for word in command.assignments], variables, has_sourced
        )
        step.is_export = words[:1] == ["export"]
    elif call := read_call(command):
        step.kind, step.call = "call", call
        step.resolved |= {value: variables.word(value) for _, value in call.options if value}
    elif command.assignments:
        return
    elif words[0] == "echo" and None not in step.resolved.values():
        step.kind = "echo"
    elif words[0] == "set" and (flags := shell_options(words[1:])):
        step.kind, step.words = "options", flags
    elif words[0] == "cd" and len(words) == 2 and not has_moved:
        value = variables.word(words[1], is_split=False)
        step.kind = "stay" if value and variables.flat(value) == (HERE,) else "shell"
    elif words[:2] in (["module", "load"], ["module", "add"], ["ml", "load"]) and _MODULES.fullmatch(
        " ".join(words[2:])
    ):
        step.kind, step.words = "modules", words[2:]


def _read_assignments(step: Step, texts: list[str], variables: Variables, has_sourced: bool) -> None:
    found = {}
    for text in texts:
        default = re.fullmatch(r'(\w+)=("?)\$\{\1:-(.*)\}\2', text)
        if default and not (has_sourced or SPECIAL.fullmatch(default[1]) or default[1] in os.environ):
            # A brace or a quote in the default would mean something else outside the ${ }.
            inner = re.sub(r"\$\{\w+\}", "", default[3])
            if not re.search(r"""[{}'"\\]""", inner):
                text, step.had_default = f"{default[1]}={default[2]}{default[3]}{default[2]}", True
        name, value = variables.assignment(text)
        if value is None:
            return
        found[name] = value
    for name, value in found.items():
        variables.define(name, value)
    step.kind, step.assigned = "assign" if found else "shell", found


def shell_options(words: list[str]) -> list[str]:
    """Which of e, u and pipefail these arguments of `set` turn on. Empty if they do anything else."""
    names: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if re.fullmatch(r"-[a-z]*o", before):
            names.append(word)
        else:
            names += list(word[1:].removesuffix("o")) if word.startswith("-") else [""]
    return [_FLAGS[name] for name in names] if all(name in _FLAGS for name in names) else []


def _result_files(step: Step, variables: Variables, has_moved: bool) -> list[Template]:
    """The JSON files named in an option like --out, except in a branch, a loop or a function."""
    commands = step.statement.commands
    if not commands or re.match(r"\s*(if|for|while|until|case|function|\w+\s*\(|[({\[])(?!\w)", step.text):
        return []
    if commands[0].name in ("echo", "printf"):
        return []
    found, texts = [], commands[0].texts
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        flag, equals, rest = text.partition("=")
        value = variables.word(rest if equals else following) if _RESULT_FLAG.fullmatch(flag) else None
        flat = variables.flat(value) if value else ("",)
        is_anchored = flat and (not has_moved or str(getattr(flat[0], "spelling", flat[0]))[:1] in "/$")
        if value and is_anchored and isinstance(flat[-1], str) and flat[-1].endswith(".json"):
            found.append(value)
    return found
