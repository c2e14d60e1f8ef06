"""Checks of what the script runs."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator

from ...bash import Command, Word, has_errexit, without_single_quotes
from ...records.secrets import is_secret_name, written_secrets
from ..sbatch import values
from ..sbatch.apptainer import read_call
from ..sbatch.script import Script
from .finding import Hit, Subject

# They start no process, so `ps` never shows their arguments.
_BUILT_IN = {
    *("export", "local", "declare", "readonly", "typeset", "unset", "read", "set", "echo", "printf"),
    *("test", "[", "[[", ":", "for", "case", ""),
}
_CHATTER = {"echo", "printf", "date", "hostname", "sleep", "deactivate"}
_PREPARATION = {"module", "ml", "source", ".", "cd", "mkdir", "pwd", "nvidia-smi", "which", "env", "conda"}
_GPU_RENDERING = re.compile(
    r"""render[-_]backend[= ]["']?(?:gpu|cuda|sapien_cuda)\b"""
    r"""|(?:MUJOCO_GL|PYOPENGL_PLATFORM)=["']?egl|VK_(?:ICD_FILENAMES|DRIVER_FILES)=\S{0,300}nvidia_icd"""
)


def _commands(script: Script) -> list[Command]:
    return script.shell.commands if script.shell else []


def syntax(subject: Subject) -> Iterator[Hit]:
    """With -n, bash only parses. Its message is left out, because it quotes the line."""
    if subject.script.language not in ("bash", "sh") or "\0" in subject.script.text:
        return
    text, env = subject.script.text.encode(), {"PATH": os.environ.get("PATH", "")}
    try:
        done = subprocess.run(
            ["bash", "-O", "extglob", "-n"], input=text, env=env, capture_output=True, timeout=10, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    if done.returncode and (match := re.search(rb"line (\d+):", done.stderr)):
        line = min(int(match[1]), subject.script.text.rstrip("\n").count("\n") + 1)
        yield Hit(line, f"bash cannot parse this. For the reason, type: bash -n {subject.script.label}")


def hidden_status(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    commands = _commands(script)
    stops = bool(re.search(r"\s-[a-z]*e", " ".join(script.interpreter)))
    for command in (command for command in commands if command.name == "set"):
        stops = has_errexit(" ".join(command.texts[1:]), stops)
    is_handled = any(c.name == "trap" or (c.name == "exit" and c.texts[1:] != ["0"]) for c in commands)
    if not script.shell or stops or is_handled or not commands:
        return
    last = script.shell.statements[-1]
    quiet = _CHATTER | _PREPARATION | _BUILT_IN | {"exit"}
    ends_in_chatter = last.commands and all(c.name in _CHATTER or c.name == "exit" for c in last.commands)
    if ends_in_chatter and any(command.name not in quiet for command in commands):
        name = last.commands[-1].name
        message = (
            f"this last `{name}` makes the job succeed even if its program failed. Put `set -e` at the top."
        )
        yield Hit(last.line, message)


def no_nv(subject: Subject) -> Iterator[Hit]:
    script = subject.script
    commands = _commands(script)
    calls = [call for call in map(read_call, commands) if call]
    # Anywhere will do: the option may be in a variable, and some calls need no GPU.
    code = " ".join(command.text for command in commands)
    if calls and values.gpus(script) and not re.search(r"--nv\b|--nvccli|--rocm|(TAINER|LARITY)_NV", code):
        message = "the job has a GPU, which the container sees only with --nv. Add it, unless your site does."
        yield Hit(calls[-1].line, message)


def rendering_on_slice(subject: Subject) -> Iterator[Hit]:
    if not any(gpus.is_slice for gpus in values.gpus(subject.script)):
        return
    script = subject.script
    # A branch may be there for another kind of GPU.
    branches = [
        range(s.line, s.last_line + 1)
        for s in (script.shell.statements if script.shell else ())
        if re.match(r"\s*(if|case|test|\[\[?)\s", script.lines[s.line - 1])
    ]
    for words in (c.all_words for c in _commands(script) if c.name not in ("echo", "printf")):
        for word, after in zip(words, [*words[1:], Word("", 0)], strict=True):
            match = _GPU_RENDERING.search(f"{word.text} {after.text}")
            if match and match.start() < len(word.text):
                message = (
                    "a MIG slice has no Vulkan, EGL or OpenGL. Render on the CPU, or ask for a whole GPU."
                )
                yield Hit(word.line, message, not any(word.line in lines for lines in branches))


def secrets_in_arguments(subject: Subject) -> Iterator[Hit]:
    fix = "Export it instead, and let the program read its environment"
    functions = subject.script.shell.functions if subject.script.shell else set()
    in_the_shell = functions | {"source", ".", "eval"}
    for command in (c for c in _commands(subject.script) if c.name not in _BUILT_IN):
        text = " ".join(command.texts)
        # ${NAME:+yes} and ${#NAME} do not give the value.
        names = re.findall(r"(?<!\\)\$\{?(\w+)\b(?!:?\+)", without_single_quotes(text))
        named = next(filter(is_secret_name, names), None)
        start = min((start for start, _ in written_secrets(text)), default=None)
        if named or start is not None:
            place = text.index(named) if named else start or 0
            for word in command.words:
                place -= len(word.text) + 1
                if place < 0:
                    break
            more = "; APPTAINERENV_NAME reaches a container" * bool(read_call(command))
            what = f"${named}" if named else "a secret"
            message = f"{what} is on a command line, which others can see with ps. {fix}{more}."
            # The shell's own code, or a $( ), may never hand the value to a program.
            is_inner = bool(named) and re.search(rf"\$\([^)]*{named}", word.text)
            yield Hit(word.line, message, not (is_inner or command.name in in_the_shell))


def secrets_in_file(subject: Subject) -> Iterator[Hit]:
    told = {hit.line for hit in secrets_in_arguments(subject)}
    for number, line in enumerate(subject.script.lines, 1):
        if number not in told and any(written_secrets(line)):
            yield Hit(
                number, "a secret is written in the script. Export it before you submit, and remove it here."
            )
