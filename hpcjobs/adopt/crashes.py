"""Make a run fail if one of its script's programs does, while the script goes on as it would under sbatch.

`set -e` would stop it at any harmless failure, such as that of a `grep` or a `mkdir`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..sbatch.shell import Command, parse_shell

WRAPPER = "must_succeed"
# The job's script reads the file when the command has ended. 124 is from `timeout`, and 141 a closed pipe.
DEFINITION = (
    f'{WRAPPER}() {{ "$@" || {{ set -- $?; '
    'case $1 in 124 | 141) ;; *) echo "$1" >>"$HPCJOBS_TMP/failed" ;; esac; return "$1"; }; }'
)
_PROGRAM = re.compile(
    r"python[\d.]*|srun|torchrun|accelerate|deepspeed|mpirun|mpiexec|apptainer|singularity|xvfb-run"
    r"|julia|Rscript|matlab|bash|sh"
)
_PROBES = {"-V", "--version", "-h", "--help", "pip", "venv", "nvidia-smi", "hostname"}
_CHATTER = {"echo", "printf", "date"}
# None of these is the work that the job is for.
_HOUSEKEEPING = re.compile(
    r"|:|\.|\[\[?|break|case|cd|command|continue|declare|eval|exec|exit|export|false|for|function|kill|let"
    r"|local|popd|pushd|read|readonly|return|select|set|shift|source|test|trap|true|type|ulimit|unset|wait"
    r"|awk|cat|chmod|cp|curl|date|df|du|echo|find|free|git|grep|head|hostname|ln|ls|mail|mkdir|mv|pkill"
    r"|printf|pwd|rm|rmdir|rsync|sed|sleep|sort|tail|tar|tee|touch|wc|which"
    r"|deactivate|ml|module|nvidia-smi|pip|ray|wandb|sacct|sbatch|scontrol|seff|squeue|sstat"
)
_PLACEHOLDER = re.compile(r"\{\{ [^ ]+ \}\}")
_FUNCTION = re.compile(r"function[ \t]+([\w:.-]+)|([\w:.-]+)[ \t]*\([ \t]*\)")


def guarded(text: str, options: str, is_setup: bool = False) -> str:
    """The text with each program whose failure it would hide behind WRAPPER, or as it is if there is none.

    `options` are the shell's at the start, like "-euo pipefail". DEFINITION is the caller's to add.
    """
    shell = parse_shell(_PLACEHOLDER.sub(lambda match: "$" + "_" * (len(match[0]) - 1), text))
    if not shell:
        return text
    functions = {"".join(names) for names in _FUNCTION.findall(text)}
    commands = shell.commands
    named = (c for c in commands if not _HOUSEKEEPING.fullmatch(c.name) and c.name not in functions)
    work = [c for c in named if re.match(r"""[\w"$./~]""", c.texts[0]) and not _is_probe(c)]
    # Where no command is known for a program, the last one that could be is taken for it.
    programs = list(filter(_is_program, work)) or ([] if is_setup else work[-1:])
    for command in reversed(list(_hidden(commands, programs, options))):
        place = command.words[0].place
        text = f"{text[:place]}{WRAPPER} {text[place:]}"
    return text


def _is_probe(command: Command) -> bool:
    """Like `python --version`, or `conda activate`. After a program's file, such words are its own."""
    words = [text.strip("\"'") for text in command.texts[1:3]]
    if command.name in ("conda", "mamba", "micromamba", "env"):
        return not words or (command.name != "env" and words[0] != "run")
    if any(word.endswith((".py", ".sh")) for word in words[:1]):
        return False
    return not _PROBES.isdisjoint(words) or (command.name.startswith("python") and words[:1] == ["-c"])


def _is_program(command: Command) -> bool:
    words = [text.strip("\"'") for text in command.texts]
    runs_a_file = any(word.endswith(".py") for word in words) or words[0].startswith(("./", "$"))
    is_launched = words[1:2] == ["run"] or any(map(_PROGRAM.fullmatch, words[1:4]))
    return bool(_PROGRAM.fullmatch(command.name)) or runs_a_file or is_launched


def _hidden(commands: Sequence[Command], programs: Sequence[Command], options: str) -> Iterator[Command]:
    """Those programs whose failure would neither end the script nor be dealt with by it."""
    wanted = {id(program) for program in programs}
    work = [n for n, c in enumerate(commands) if id(c) in wanted or c.name in ("sbatch", "scontrol")]
    # A program in the background counts if the script waits for all, and does not stop any itself.
    awaits_all = any(c.texts == ["wait"] for c in commands) and not any(
        c.name in ("kill", "pkill") or "$!" in _text(c) for c in commands
    )
    stops, has_pipefail = _settings(options, False, False)
    for place, command in enumerate(commands):
        if command.name == "set":
            stops, has_pipefail = _settings(" ".join(command.texts[1:]), stops, has_pipefail)
        if id(command) not in wanted:
            continue
        end = next((n for n in range(place, len(commands)) if commands[n].operator not in ("|", "|&")), place)
        operator, after = commands[end].operator, commands[end + 1 : end + 2]
        if operator == "&":
            if awaits_all:
                yield command
        elif not _is_handled(command, operator, after, place < work[-1]):
            is_last = not after and not command.is_in_loop
            ends_script = (stops or is_last) and not command.is_condition and operator not in ("&&", "||")
            if not ends_script or (end > place and not has_pipefail):
                yield command


def _is_handled(command: Command, operator: str, after: Sequence[Command], has_sequel: bool) -> bool:
    """The script says that the failure is fine, or looks at it and has more to try."""
    following = (after[0].texts if after else []) or [""]
    if operator == "||" and following in (["true"], [":"], ["exit", "0"]):
        return True
    is_tested = command.is_condition or _reads_status(after) or following[0] in ("break", "return")
    is_tested |= operator == "||" and following[0] not in _CHATTER
    return is_tested and (has_sequel or command.is_in_loop)


def _reads_status(commands: Sequence[Command]) -> bool:
    return any("$?" in _text(command) and command.name not in _CHATTER for command in commands)


def _text(command: Command) -> str:
    return " ".join(word.text for word in (*command.assignments, *command.words))


def _settings(options: str, stops: bool, has_pipefail: bool) -> tuple[bool, bool]:
    for sign in re.findall(r"(?:^| )([-+])(?:[a-zA-Z]*e|[a-zA-Z]*o errexit)", options):
        stops = sign == "-"
    for sign in re.findall(r"([-+])[a-zA-Z]*o pipefail", options):
        has_pipefail = sign == "-"
    return stops, has_pipefail
