"""Read an sbatch script as Slurm does, without running it. See Slurm's src/sbatch/opt.c and sbatch.c."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..bash import Command, Shell, Word, parse_shell
from ..errors import InputError
from .options import GPU_OPTIONS, Directive, GpuRequest, Problem, gpu_requests, read_options

# It warns of undecodable characters in an empty file.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)

MAX_BYTES = 4 << 20  # Slurm's default max_script_size.
MAX_WORDS = 10_000
SPACE = " \t\r\v\f"  # C's isspace: a no-break space is not one.
_PREFIX = re.compile(r"#SBATCH|#SLURM")
_PIECE = re.compile(r"""\\([^\t\r\v\f]?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\\"'# \t\r\v\f]+)""")


@dataclass(frozen=True)
class Script:
    """A parsed script. `text` has Unix line ends and no byte-order mark, whatever the file had."""

    label: str  # The file's name in messages.
    text: str
    encoding: str
    body_line: int  # The line of the first command. Slurm reads no directive after it.
    directives: tuple[Directive, ...]
    trailing_comments: dict[int, str]  # The comments at the ends of directives, by line.
    problems: tuple[Problem, ...]
    second_component: int | None  # The line of a heterogeneous job's first `hetjob`.

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def options(self) -> dict[str, Directive]:
        """The last directive of each name. For a heterogeneous job, only those of its first component."""
        end = self.second_component or self.body_line
        return {directive.name: directive for directive in self.directives if directive.line < end}

    def value(self, name: str) -> str:
        return (self.options[name].value or "") if name in self.options else ""

    @cached_property
    def interpreter(self) -> list[str]:
        """The #! line as the kernel splits it: a program and at most one argument."""
        return (self.lines[0][2:].split(None, 1) if self.text.startswith("#!") else []) or ["/bin/bash"]

    @cached_property
    def language(self) -> str:
        words = [os.path.basename(word) for word in " ".join(self.interpreter).split()]
        return next((word for word in words if word != "env" and not word.startswith("-")), "")

    @cached_property
    def shell(self) -> Shell | None:
        """None if the script is in another language, or its shell code cannot be parsed."""
        return parse_shell(self.text) if self.language in ("bash", "sh", "dash", "ksh", "zsh") else None

    @cached_property
    def code(self) -> str:
        """The text with comment lines blanked, so that line numbers stay the same."""
        return "\n".join("" if line.lstrip().startswith("#") else line for line in self.lines)

    @cached_property
    def gpus(self) -> list[GpuRequest]:
        return [
            gpus for name in GPU_OPTIONS if name in self.options for gpus in gpu_requests(self.options[name])
        ]

    @property
    def commands(self) -> list[Command]:
        return self.shell.commands if self.shell else []

    def is_directive(self, line: int) -> bool:
        return line < self.body_line and bool(_PREFIX.match(self.lines[line - 1]))


def read_script(path: Path, label: str) -> Script:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{label}: cannot read it: {error.strerror}. Name an sbatch script.") from None
    return parse_script(data, label)


def parse_script(data: bytes, label: str) -> Script:
    if len(data) > MAX_BYTES:
        raise InputError(f"{label}: larger than {MAX_BYTES >> 20} MiB, which Slurm refuses. Is it a script?")
    decoded = decode(data)
    text, problems = _check_text(decoded)
    lines = text.split("\n")
    body_line = next(
        (n for n, line in enumerate(lines, 1) if line.lstrip(SPACE)[:1] not in ("", "#")), len(lines) + 1
    )
    words: list[tuple[int, str]] = []
    trailing_comments, separators = {}, []
    for number, line in enumerate(lines[: body_line - 1], 1):
        prefix = _PREFIX.match(line)
        if not prefix:
            continue
        try:
            for word in _split_directive(line[prefix.end() :]):
                if isinstance(word, _Comment):
                    trailing_comments[number] = word.text
                elif word.lower() in ("hetjob", "packjob") and (not words or words[-1][0] != number):
                    separators.append(number)
                else:
                    words.append((number, word))
                if len(words) > MAX_WORDS:
                    raise InputError(
                        f"{label}:{number}: over {MAX_WORDS:,} words of directives. Remove some."
                    )
        except ValueError as error:
            problems.append(Problem("bad-directive", number, str(error)))
            while words and words[-1][0] == number:
                words.pop()
    found = list(read_options(words))
    directives = tuple(item for item in found if isinstance(item, Directive))
    problems += [item for item in found if isinstance(item, Problem)]
    return Script(
        label,
        text,
        decoded.encoding,
        body_line,
        directives,
        trailing_comments,
        tuple(problems),
        min(separators, default=None),
    )


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str
    bom: bytes  # The byte-order mark that the file starts with, if any.


def decode(data: bytes) -> Decoded:
    from bs4 import UnicodeDammit  # Slow to import, and not needed by a `retry` that involves no script.

    # Latin-1 accepts any bytes, so the result never depends on which detection packages are installed.
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return Decoded(found.unicode_markup or "", found.original_encoding or "", data.removesuffix(found.markup))


def _check_text(decoded: Decoded) -> tuple[str, list[Problem]]:
    """Returns the text with Unix line ends, and the reasons why sbatch would refuse the file."""
    text, problems = decoded.text, []
    if decoded.bom:
        message = "sbatch refuses a file that starts with a byte-order mark. Save it as UTF-8 without a BOM."
        problems.append(Problem("bom", 1, message))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        problems.append(
            Problem("not-text", line, "sbatch refuses a NUL character. Save the file as UTF-8 text.")
        )
    if "\r\n" in text or ("\r" in text and "\n" not in text):
        line = text.count("\n", 0, max(0, text.find("\r\n"))) + 1
        problems.append(
            Problem("crlf", line, "sbatch needs Unix line ends. Save the file with LF, or use dos2unix.")
        )
        text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    if not re.match(r"#![ \t]*\S", text):
        problems.append(
            Problem("no-shebang", 1, "the very first line must name the shell. Write #!/bin/bash there.")
        )
    return text, problems


@dataclass(frozen=True)
class _Comment:
    text: str


def _split_directive(text: str) -> Iterator[str | _Comment]:
    """Split a directive by Slurm's rules: a backslash escapes inside single quotes too, and # ends a word."""
    offset = 0
    while True:
        while offset < len(text) and text[offset] in SPACE:
            offset += 1
        if text.startswith(":", offset):
            raise ValueError(
                "sbatch refuses a word that starts with a colon. Remove it, or the space before it."
            )
        pieces = []
        while piece := _PIECE.match(text, offset):
            quoted = piece[2] or piece[3]
            pieces.append(re.sub(r"\\(.)", r"\1", quoted) if quoted else piece[1] or piece[4] or "")
            offset = piece.end()
        if text.startswith(("'", '"'), offset):
            raise ValueError(
                f"the quote {text[offset]} is never closed. Close it, or put # before a comment."
            )
        if not any(pieces):  # Slurm reads no further than an empty word, even "".
            if "#" in text[offset:]:
                yield _Comment(text[text.index("#", offset) :])
            return
        yield "".join(pieces)


_APPTAINER_OPTIONS_WITH_VALUE = {
    *("-B", "--bind", "--env", "--env-file", "-H", "--home", "--mount", "-o", "--overlay", "--pwd", "--cwd"),
    *("-S", "--scratch", "-W", "--workdir", "--app", "--network", "--network-args", "--hostname", "--dns"),
    *("--no-mount", "--security", "--add-caps", "--drop-caps", "--fusemount", "--cpus", "--memory"),
}


@dataclass(frozen=True)
class ApptainerCall:
    """An `apptainer exec` or `run`, or the same with `singularity`."""

    line: int
    launcher: list[Word]  # The words before `apptainer`, like `srun`.
    verb: str
    options: list[tuple[str, str | None]]
    arguments: list[Word]  # The image, and then the command.


def parse_apptainer_call(command: Command) -> ApptainerCall | None:
    names = [os.path.basename(text) for text in command.texts]
    start = next((n for n, name in enumerate(names) if name in ("apptainer", "singularity")), len(names))
    verb = next((n for n in range(start + 1, len(names)) if not names[n].startswith("-")), None)
    if verb is None or names[verb] not in ("exec", "run") or command.name in ("echo", "printf"):
        return None
    options: list[tuple[str, str | None]] = [(text, None) for text in command.texts[start + 1 : verb]]
    rest = command.words[verb + 1 :]
    while rest and rest[0].text.startswith("-"):
        name, equals, value = rest.pop(0).text.partition("=")
        if not equals and name in _APPTAINER_OPTIONS_WITH_VALUE and rest:
            options.append((name, rest.pop(0).text))
        else:
            options.append((name, value if equals else None))
    return ApptainerCall(command.words[start].line, command.words[:start], names[verb], options, rest)
