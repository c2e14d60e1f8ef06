"""Put a script's own text into a job: check it, take its secrets out, and write the shell that runs it."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..bash import Command, split_quotes
from ..errors import InputError
from ..records.secrets import redact, written_secrets
from .analysis import SUBMIT_DIR_PATTERN
from .guards import guard_programs, wrapper_definition
from .lint import LintTarget, lint_script
from .script import Script, read_script

log = logging.getLogger("hpcjobs")
MAX_SCRIPT_LENGTH = 256 << 10
# The lint rules for which a script is refused.
_FATAL = (
    *("not-text", "bad-directive", "unknown-option", "bad-value", "memory-conflict", "variable-in-directive"),
    "shell-syntax",
)
# The rules that do not apply: a job has its own logs and line ends, holds no secret, guards its programs,
# and is told where the script's file is.
_IRRELEVANT = ("bom", "crlf", "shared-log", "log-folder", "secret-in-file", "hidden-status", "own-folder")


def read_checked_script(path: Path, label: str, is_quiet: bool = False) -> Script:
    """Read a script that is to become a job. Refuse it if it cannot work, and log the other lint findings."""
    script = read_script(path, label)
    if "<<'HPCJOBS_TABLE'\n" in script.text:
        raise InputError(
            f"{label}: hpcjobs rendered this script. Submit its job by name, or run: sbatch {label}"
        )
    if len(script.text) > MAX_SCRIPT_LENGTH:
        raise InputError(
            f"{label}: over {MAX_SCRIPT_LENGTH >> 10} KiB. Move its data or its code to other files."
        )
    if script.body_line > len(script.lines) or not (script.text.startswith("#!") or script.directives):
        raise InputError(
            f"{label}:1: this is no script: it needs a #! line and a command. Is it the right file?"
        )
    if script.second_component:
        raise InputError(
            f"{label}:{script.second_component}: hpcjobs runs no heterogeneous jobs. Submit it with sbatch."
        )
    # A variable does no harm in a directive that the job replaces.
    kept = {d.line for d in script.directives if d.name not in ("output", "error", "job-name")}
    findings = [
        finding
        for finding in lint_script(LintTarget(script, ()), _IRRELEVANT)
        if finding.rule != "variable-in-directive" or finding.line in kept
    ]
    for finding in findings:
        if finding.rule in _FATAL and (finding.severity == "error" or finding.rule == "shell-syntax"):
            raise InputError(f"{label}:{finding.line}: {finding.message}")
    if not is_quiet:
        for finding in findings:
            log.warning("%s:%d: %s", label, finding.line, finding.message)
    return script


SCRIPT_COPY = '"$HPCJOBS_TMP/script"'
_OPTIONAL_PROJECT = re.compile(r"""\$\{PROJECT_DIR:?[-=+]|-[nzv] "?\$?\{?PROJECT_DIR\b""")


@dataclass(frozen=True)
class Secret:
    """A line that assigns a secret. `is_default` marks the form `NAME=${NAME:-value}`."""

    name: str
    value: str
    line: int
    is_export: bool
    is_default: bool


def without_secrets(script: Script, stand_in: Callable[[Secret], str]) -> Script:
    """Replace each line that only assigns a secret by `stand_in(secret)`, and mask secrets in comments.

    A secret anywhere else in the code is refused.
    """
    lines, shell = [], script.shell
    trailing_comments: dict[int, str] = {}
    one_liners = {
        s.line: s.commands[0]
        for s in (shell.statements if shell else ())
        if s.is_simple and s.line == s.last_line
    }
    for number, line in enumerate(script.lines, 1):
        is_comment = line.lstrip().startswith("#") and not script.is_directive(number)
        comment = line if is_comment else script.trailing_comments.get(number, "")
        if shell and number >= script.body_line:
            comment = shell.comments.get(number, comment)
        code = line.removesuffix(comment)
        # The copy is UTF-8, so a program would get other bytes than under sbatch. Comments do no harm.
        if not script.encoding.startswith("utf") and not code.isascii():
            raise InputError(f"{script.label}:{number}: not UTF-8 text. Save the file as UTF-8.")
        if any(written_secrets(code)):
            secret = _assigned_secret(one_liners[number]) if number in one_liners else None
            if not secret:
                raise InputError(
                    f"{script.label}:{number}: a secret is written here, and hpcjobs copies none. Export it "
                    "before you submit, and let the program read its environment."
                )
            code = stand_in(secret) + ("  " if comment else "")
        if shell and number > script.body_line and number in shell.comments and comment.startswith("#SBATCH"):
            comment = f"#{comment}"  # Slurm ignores a directive after a command, so turn it off.
        lines.append(code + redact(comment))
        if number in script.trailing_comments:
            trailing_comments[number] = redact(comment)
    return replace(script, text="\n".join(lines), trailing_comments=trailing_comments)


def _assigned_secret(command: Command) -> Secret | None:
    """Reads `NAME=value` or `NAME=${NAME:-value}`, exported or not, if the value is plain text."""
    is_export = command.texts[:1] == ["export"] and not command.assignments
    words = command.words[1:] if is_export else command.all_words
    name, equals, text = words[0].text.partition("=") if len(words) == 1 else ("", "", "")
    if not equals or not name.isidentifier():
        return None
    if default := re.fullmatch(rf"""("?)\$\{{{name}:-([^\s'"$`\\}}]+)\}}\1""", text):
        return Secret(name, default[2], words[0].line, is_export, is_default=True)
    pieces = split_quotes(text) or []
    special = {"'": "", '"': "$`\\", "": "$`\\()"}
    if not pieces or any(set(special[quote]) & set(content) for quote, content in pieces):
        return None
    value = "".join(content for _, content in pieces)
    return Secret(name, value, words[0].line, is_export, is_default=False)


def write_command(script: Script) -> str:
    """Shell that writes the script to SCRIPT_COPY, so that a job runs the text as it was at submission."""
    end = "END_OF_SCRIPT"
    while end in script.lines:
        end += "_"
    return "\n".join([f"cat > {SCRIPT_COPY} <<'{end}'", script.text.rstrip("\n"), end])


def with_guards(script: Script) -> Script:
    """Guard the script's programs, without changing any line's number."""
    text = guard_programs(script.text, " ".join(script.interpreter[1:])) if script.shell else script.text
    if text == script.text:
        return script
    lines = text.split("\n")
    lines[script.body_line - 1] = f"{wrapper_definition(text)}; {lines[script.body_line - 1]}"
    return replace(script, text="\n".join(lines))


def run_command(script: Script) -> str:
    """Shell that runs SCRIPT_COPY. It names the interpreter, since the folder may be mounted noexec."""
    return f"{shlex.join(word.strip() for word in script.interpreter)} {SCRIPT_COPY}"


def startup_commands(script: Script, folder: str, needs_submit_dir: bool = True) -> list[str]:
    """Shell that moves from the project's folder, where jobs start, to where the script expects to start.

    `folder` is the folder of submission, relative to the project.
    """
    lines = []
    if folder != ".":
        lines += [f"cd {shlex.quote(os.path.join('.', folder))}", "export PROJECT_DIR=$PWD"]
    if folder != "." or needs_submit_dir:
        lines.append("export SLURM_SUBMIT_DIR=$PWD")
    # Every job has $PROJECT_DIR, which would win over the script's own default for it.
    if _OPTIONAL_PROJECT.search(SUBMIT_DIR_PATTERN.sub("", script.text)):
        lines.append("unset PROJECT_DIR")
    if script.value("chdir"):
        lines.append(f"cd {shlex.quote(os.path.join('.', script.value('chdir')))}")
    if script.value("input").lower() not in ("", "none"):
        lines.append(f"exec < {shlex.quote(script.value('input'))}")
    return lines
