"""Put a script's own text into a job: check it, take its secrets out, and write the shell that runs it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..bash import Command, split_quotes
from ..errors import InputError
from ..records.secrets import redact, written_secrets
from . import crashes
from .sbatch.script import Script
from .variables import SUBMIT_FOLDER

COPY = '"$HPCJOBS_TMP/script"'
_OPTIONAL_PROJECT = re.compile(r"""\$\{PROJECT_DIR:?[-=+]|-[nzv] "?\$?\{?PROJECT_DIR\b""")


@dataclass(frozen=True)
class Secret:
    """A line that assigns a secret. `is_default` marks the form `NAME=${NAME:-value}`."""

    name: str
    value: str
    line: int
    is_export: bool
    is_default: bool


def cleaned(script: Script, stand_in: Callable[[Secret], str]) -> Script:
    """Replace each line that only assigns a secret by `stand_in(secret)`, and mask secrets in comments.

    A secret anywhere else in the code is refused.
    """
    lines, shell = [], script.shell
    remarks: dict[int, str] = {}
    one_liners = {
        s.line: s.commands[0]
        for s in (shell.statements if shell else ())
        if s.is_simple and s.line == s.last_line
    }
    for number, line in enumerate(script.lines, 1):
        is_comment = line.lstrip().startswith("#") and not script.is_directive(number)
        comment = line if is_comment else script.remarks.get(number, "")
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
        if number in script.remarks:
            remarks[number] = redact(comment)
    return replace(script, text="\n".join(lines), remarks=remarks)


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


def writing(script: Script) -> str:
    """Shell that writes the script to COPY. As under sbatch, a job runs the text as it was at submission."""
    end = "END_OF_SCRIPT"
    while end in script.lines:
        end += "_"
    return f"cat > {COPY} <<'{end}'\n{script.text.rstrip(chr(10))}\n{end}"


def with_guards(script: Script) -> Script:
    """Guard the script's programs, without changing any line's number."""
    text = crashes.guarded(script.text, " ".join(script.interpreter[1:])) if script.shell else script.text
    if text == script.text:
        return script
    lines = text.split("\n")
    lines[script.body_line - 1] = f"{crashes.definition(text)}; {lines[script.body_line - 1]}"
    return replace(script, text="\n".join(lines))


def running(script: Script) -> str:
    """Shell that runs COPY. It names the interpreter, since the folder may be mounted noexec."""
    return f"{shlex.join(word.strip() for word in script.interpreter)} {COPY}"


def opening(script: Script, folder: str, needs_submit_dir: bool = True) -> list[str]:
    """Shell that moves from the project's folder, where jobs start, to where the script expects to start.

    `folder` is the folder of submission, relative to the project.
    """
    lines = []
    if folder != ".":
        lines += [f"cd {shlex.quote(os.path.join('.', folder))}", "export PROJECT_DIR=$PWD"]
    if folder != "." or needs_submit_dir:
        lines.append("export SLURM_SUBMIT_DIR=$PWD")
    # Every job has $PROJECT_DIR, which would win over the script's own default for it.
    if _OPTIONAL_PROJECT.search(SUBMIT_FOLDER.sub("", script.text)):
        lines.append("unset PROJECT_DIR")
    if script.value("chdir"):
        lines.append(f"cd {shlex.quote(os.path.join('.', script.value('chdir')))}")
    if script.value("input").lower() not in ("", "none"):
        lines.append(f"exec < {shlex.quote(script.value('input'))}")
    return lines
