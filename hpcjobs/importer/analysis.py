"""Work out, without running a script, what each statement does and what its variables hold."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal

from ..bash import ASSIGNMENT, Command, Shell, Statement, split_quotes
from ..config.text import Placeholder, Template, Variable, join
from .script import ApptainerCall, Script, parse_apptainer_call

TASK_ID = "SLURM_ARRAY_TASK_ID"
SEED = Placeholder(TASK_ID)
SUBMIT_DIR = Variable("PWD", "${PWD}")  # The folder of submission.
MAX_VALUE_LENGTH = 4096
# Environment variables that are the same on the login node and on every compute node.
_STABLE_VARIABLES = ("USER", "HOME", "SCRATCH", "PROJECT")
_CURRENT_DIR = r"\.|\$PWD|\$\{PWD\}|\$\(pwd\)"
_SUBMIT_DIR = rf"\$\{{SLURM_SUBMIT_DIR(?::-(?:{_CURRENT_DIR})|:\?[\w ]*)?\}}|\$SLURM_SUBMIT_DIR\b"
SUBMIT_DIR_PATTERN = re.compile(rf"\$\{{PROJECT_DIR:-(?:{_SUBMIT_DIR}|{_CURRENT_DIR})\}}|{_SUBMIT_DIR}")
_PIECE = re.compile(
    rf"(?P<here>{SUBMIT_DIR_PATTERN.pattern})"
    rf"|\$\{{(?P<index>{TASK_ID})(?::?[-?][\w .,:;=()/-]*)\}}"
    rf"|\$\{{(?P<braced>[A-Za-z_]\w*)\}}|\$(?P<bare>[A-Za-z_]\w*)"
    r"""|\\(?P<escaped>.)|(?P<plain>[^$`\\"]+)""",
    re.ASCII | re.DOTALL,
)
_SETTERS = {
    *("export", "declare", "local", "readonly", "typeset", "unset", "read", "for", "select", "let"),
    *("getopts", "mapfile", "readarray"),
}


def mentions(text: str) -> set[str]:
    """The variables that the text may read. In arithmetic, any name may be one, since it needs no $."""
    is_loose = "((" in text or "[" in text or "let " in text
    return set(re.findall(r"[A-Za-z_]\w*" if is_loose else r"\$\{?[#!]?([A-Za-z_]\w*)", text))


class Variables:
    """The values of the variables that the script sets exactly once.

    A value is a Template, in which a Placeholder stands for another of the script's variables, and a
    Variable for one of the environment.
    """

    def __init__(self, shell: Shell) -> None:
        self.values: dict[str, Template] = {}
        self.trusted: set[str] = set()  # Those that no `source` or `eval` can have changed since.
        self.times_set: Counter[str] = Counter()
        for command in shell.commands:
            is_setter = command.name in _SETTERS or command.texts[:2] == ["printf", "-v"]
            for word in command.assignments + (command.words[1:] if is_setter else []):
                self.times_set[re.split(r"\W", word.text.lstrip("\"'"))[0]] += 1
            for text in (word.text for word in command.all_words):
                self.times_set.update(re.findall(r"\$\{(\w+):?=", text))
                if "((" in text:
                    self.times_set.update(
                        re.findall(r"\b(\w+) ?(?:\+\+|--|[-+*/%]?=)", text[text.index("((") :])
                    )

    def define(self, name: str, value: Template) -> None:
        self.values[name] = value
        self.trusted.add(name)

    def flat(self, value: Template) -> Template:
        """Replace each of the script's variables by its value."""
        return self.inline(value, ())

    def inline(self, value: Template, keep: Container[str]) -> Template:
        """Like `flat`, but keep the variables in `keep` as placeholders."""
        parts: list[str | Placeholder | Variable] = []
        for part in value:
            if isinstance(part, Placeholder) and part != SEED and part.name not in keep:
                parts += self.inline(self.values[part.name], keep)
            else:
                parts.append(part)
        return join(parts)

    def assignment(self, text: str) -> tuple[str, Template | None]:
        """The name in `NAME=word`, and its value if that is known and never changes."""
        match = ASSIGNMENT.match(text)
        if not match or match[0] != f"{match[1]}=" or self.times_set[match[1]] != 1:
            return re.split(r"\W", text)[0], None
        return match[1], self.word(text[match.end() :], is_split=False)

    def word(self, text: str, is_split: bool = True) -> Template | None:
        """The value of a shell word. None if bash would compute it, or might split it into several words."""
        parts: list[str | Placeholder | Variable] = []
        pieces = split_quotes(re.sub(r"^~(?=/|$)", '"${HOME}"', text))
        if pieces is None:
            return None
        for quote, content in pieces:
            if quote == "'":
                parts.append(content)
                continue
            offset = 0
            while offset < len(content):
                match = _PIECE.match(content, offset)
                part = self.piece(match, bool(quote), is_split) if match else None
                if not match or part is None:
                    return None
                parts.append(part)
                offset = match.end()
        value = join(parts)
        is_usable = all(part.isprintable() and part[0] != "~" for part in value if isinstance(part, str))
        return value if is_usable and self.size(value) <= MAX_VALUE_LENGTH else None

    def size(self, value: Template) -> int:
        """Roughly the expanded length. Each reference counts as 100, which also limits chains."""
        total, parts = 0, list(value)
        while parts and total <= MAX_VALUE_LENGTH:
            part = parts.pop()
            total += len(part) if isinstance(part, str) else 100
            parts += self.values.get(part.name, ()) if isinstance(part, Placeholder) else ()
        return total

    def piece(
        self, match: re.Match[str], in_quotes: bool, is_split: bool
    ) -> str | Placeholder | Variable | None:
        if match["here"]:
            return SUBMIT_DIR
        if escaped := match["escaped"]:
            if escaped == "\n":
                return ""
            return match[0] if in_quotes and escaped not in '$`"\\' else escaped
        if plain := match["plain"]:
            special = r"[*?\[{~()<>]" if is_split else "[~()]"
            return plain if in_quotes or not re.search(special, plain) else None
        name = match["index"] or match["braced"] or match["bare"]
        if name not in self.trusted:
            known = {
                TASK_ID: SEED,
                "PROJECT_DIR": SUBMIT_DIR,
                **{n: Variable(n, f"${{{n}}}") for n in _STABLE_VARIABLES},
            }
            return None if self.times_set[name] else known.get(name)  # type: ignore[return-value]
        flat = self.flat(self.values[name])
        splits = not flat or any(isinstance(part, str) and re.search(r"[\s*?\[]", part) for part in flat)
        return None if splits and is_split and not in_quotes else Placeholder(name)


# Bash, Slurm, the dynamic loader or Apptainer read these on the host, so their assignments cannot move.
HOST_VARIABLES = re.compile(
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
    lines_above: list[str]  # The comments and empty lines above it.
    trailing_comments: list[str]  # The comments within it.
    # "options" is a `set -e` or the like, "call" is an Apptainer call, and "shell" is anything else.
    kind: Literal["options", "cd_to_submit_dir", "modules", "assign", "echo", "call", "shell"] = "shell"
    words: list[str] = field(default_factory=list)  # The options or the modules.
    assigned: dict[str, Template] = field(default_factory=dict)
    is_export: bool = False
    had_default: bool = False  # It was written NAME=${NAME:-value}.
    resolved: dict[str, Template | None] = field(default_factory=dict)  # Each word's value, by its text.
    call: ApptainerCall | None = None
    results: list[Template] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """The names of its commands."""
        return {command.name for command in self.statement.commands}

    @property
    def comments(self) -> list[str]:
        return [line.strip() for line in self.lines_above if line.strip()] + self.trailing_comments

    @property
    def mentions(self) -> set[str]:
        return mentions(self.text)

    @property
    def only_sets_variables(self) -> bool:
        """Whether it is NAME=value alone, with a value that no program computes."""
        is_plain = self.statement.is_simple and not re.search(r"\$\((?!\()|`|[<>]\(", self.text)
        return is_plain and self.names == {""}

    @property
    def may_use_any_variable(self) -> bool:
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
        trailing_comments = [shell.comments[number] for number in numbers if number in shell.comments]
        step = Step(statement, text, script.lines[after : statement.line - 1], trailing_comments)
        after = statement.last_line
        is_checked_cd = re.fullmatch(r"\s*cd \S+ \|\| exit( \d+)?\s*", text)
        if (statement.is_simple and len(statement.commands) == 1) or is_checked_cd:
            _classify(step, statement.commands[0], variables, has_moved, has_sourced)
        has_moved |= step.kind != "cd_to_submit_dir" and not step.names.isdisjoint(("cd", "pushd"))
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
    elif call := parse_apptainer_call(command):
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
        step.kind = "cd_to_submit_dir" if value and variables.flat(value) == (SUBMIT_DIR,) else "shell"
    elif words[:2] in (["module", "load"], ["module", "add"], ["ml", "load"]) and _MODULES.fullmatch(
        " ".join(words[2:])
    ):
        step.kind, step.words = "modules", words[2:]


def _read_assignments(step: Step, texts: list[str], variables: Variables, has_sourced: bool) -> None:
    found = {}
    for text in texts:
        default = re.fullmatch(r'(\w+)=("?)\$\{\1:-(.*)\}\2', text)
        if default and not (has_sourced or HOST_VARIABLES.fullmatch(default[1]) or default[1] in os.environ):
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
