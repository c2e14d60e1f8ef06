"""Guard a script's programs: if one fails, the script goes on as under sbatch, but the run has failed.

`set -e` is no substitute, since it would stop at any harmless failure, such as that of `grep` or `mkdir`.
"""

from __future__ import annotations

import re
from dataclasses import replace

from ..bash import Command, Shell, has_errexit, has_pipefail, parse_shell

WRAPPER = "must_succeed"
_PROGRAM = re.compile(
    r"python[\d.]*|srun|torchrun|accelerate|deepspeed|mpirun|mpiexec|apptainer|singularity|xvfb-run"
    r"|julia|Rscript|matlab|bash|sh"
)
_PROBES = {"-V", "--version", "-h", "--help", "pip", "venv", "nvidia-smi", "hostname"}
_PRINTERS = ("echo", "printf", "date")
_TESTS = ("[", "[[", "test")
# Commands that are never the job's real work.
_HOUSEKEEPING = re.compile(
    r"|:|\.|\[\[?|break|case|cd|command|continue|declare|eval|exec|exit|export|false|for|function|kill|let"
    r"|local|popd|pushd|read|readonly|return|select|set|shift|source|test|trap|true|type|ulimit|unset|wait"
    r"|awk|cat|chmod|cp|curl|date|df|du|echo|find|free|git|grep|head|hostname|ln|ls|mail|mkdir|mv|pkill"
    r"|printf|pwd|rm|rmdir|rsync|sed|sleep|sort|tail|tar|tee|touch|wc|which"
    r"|deactivate|ml|module|nvidia-smi|pip|ray|wandb|sacct|sbatch|scontrol|seff|squeue|sstat"
)
_PLACEHOLDER = re.compile(r"\{\{ [^ ]+ \}\}")


def wrapper_definition(text: str) -> str:
    """Shell that defines WRAPPER. It writes a failed status to a file that the job reads at the end.

    124 (from `timeout`) and 141 (from a closed pipe) are not failures.
    """
    is_exported = re.search(r"\b(export|declare|typeset) +-\w*f|\bset +-\w*a", text)
    return (
        f'{WRAPPER}() {{ "$@" || {{ set -- $?; '
        'case $1 in 124 | 141) ;; *) echo "$1" >>"$HPCJOBS_TMP/failed" ;; esac; return "$1"; }; }'
    ) + (f'; [ -z "${{BASH_VERSION:-}}" ] || export -f {WRAPPER}' if is_exported else "")


def guard_programs(text: str, options: str, is_setup: bool = False) -> str:
    """Put WRAPPER before each program whose failure the text would hide. The caller defines it.

    `options` are the shell's options at the start, like "-euo pipefail".
    """
    # Each {{ name }} becomes a variable of the same length, so that offsets stay valid.
    shell = parse_shell(_PLACEHOLDER.sub(lambda match: "$" + "_" * (len(match[0]) - 1), text))
    if not shell:
        return text
    flow = _ControlFlow(shell, is_setup)
    for command in reversed(flow.hidden_failures(options)):
        offset = command.words[0].offset
        text = f"{text[:offset]}{WRAPPER} {text[offset:]}"
    return text


class _ControlFlow:
    """A script's commands in textual order. `programs` are the indices of those that do the job's work."""

    def __init__(self, shell: Shell, is_setup: bool) -> None:
        self.commands = [_captured_program(command) or command for command in shell.commands]
        self.statement_starts = {
            id(statement.commands[0]) for statement in shell.statements if statement.commands
        }
        functions = shell.functions
        candidates = [
            index
            for index, command in enumerate(self.commands)
            if not _HOUSEKEEPING.fullmatch(command.name) and command.name not in functions
            if re.match(r"""[\w"$./~]""", command.texts[0]) and not _is_probe(command)
        ]
        # `python -c` usually prints a version or the like, so it counts only if nothing else does.
        work = [index for index in candidates if not re.match(r"\S*python\S* -c ", self.commands[index].text)]
        programs = [index for index in work if _is_program(self.commands[index])]
        programs += filter(self.stands_for_a_program, range(len(self.commands)))
        self.programs = sorted(programs)
        if not programs and not is_setup:  # The last unknown command is then the likeliest.
            self.programs = (work or candidates)[-1:]

    def stands_for_a_program(self, index: int) -> bool:
        """Whether this is `eval $COMMAND`, or `wait $PID` for a process that was not just killed."""
        command, before = self.commands[index], self.commands[max(0, index - 3) : index]
        if not re.fullmatch(r"""(eval|wait) "?\$(\{?\w+\}?|!)"?""", " ".join(command.texts)):
            return False
        return command.name == "eval" or all(other.name not in ("kill", "pkill") for other in before)

    def hidden_failures(self, options: str) -> list[Command]:
        """The programs whose failure neither ends the script nor is handled by it."""
        commands, found = self.commands, []
        # A program in the background counts if the script waits for all, and stops none itself.
        awaits_all = any(command.texts == ["wait"] for command in commands) and not any(
            command.name in ("kill", "pkill") or "$!" in command.text for command in commands
        )
        errexit, pipefail = has_errexit(options, False), has_pipefail(options, False)
        for index, command in enumerate(commands):
            if command.name == "set":
                given = " ".join(command.texts[1:])
                errexit, pipefail = has_errexit(given, errexit), has_pipefail(given, pipefail)
            if index not in self.programs:
                continue
            end = index
            while commands[end].operator in ("|", "|&") and end + 1 < len(commands):
                end += 1
            operator = commands[end].operator
            is_last = end + 1 == len(commands) and not command.is_in_loop
            ends_script = (errexit or is_last) and not command.is_condition and operator not in ("&&", "||")
            is_lost = not ends_script or (end > index and not pipefail)
            if operator == "&":
                if awaits_all:
                    found.append(command)
            elif is_lost and not self.is_handled(index, end):
                found.append(command)
        return found

    def is_handled(self, index: int, end: int) -> bool:
        """Whether the script allows the failure, or tests for it and does more than print a message.

        `end` is the index of the last command in the program's pipeline.
        """
        command, operator, after = self.commands[index], self.commands[end].operator, self.commands[end + 1 :]
        following = (after[0].texts if after else []) or [""]
        if operator == "||" and following in (["true"], [":"], ["exit", "0"]):
            return True
        if command.is_condition and len(self.programs) > 1:  # A check beside the job's own work.
            return True
        is_branch = command.is_condition or following[0] in ("break", "return")
        is_branch |= operator == "||" and following[0] not in _PRINTERS
        reads_status = bool(after) and "$?" in after[0].text and after[0].name not in _PRINTERS
        if not is_branch and not reads_status:
            return False
        later_work = [n for n in self.programs if n > end]
        later_work += [n for n, c in enumerate(self.commands) if n > end and c.name in ("sbatch", "scontrol")]
        if is_branch or not (later_work or command.is_in_loop):
            return bool(later_work) or command.is_in_loop
        next_work = min(later_work, default=len(self.commands))
        is_conditional = bool(later_work) and id(self.commands[next_work]) not in self.statement_starts
        return is_conditional or not all(map(_only_reports, self.commands[end + 1 : next_work]))


def _captured_program(command: Command) -> Command | None:
    """The program in `NAME=$(program)`, if the command is only that."""
    if len(command.assignments) != 1 or command.words:
        return None
    word = command.assignments[0]
    match = re.fullmatch(r"""(\w+="?\$\()([^(].*)\)"?""", word.text, re.DOTALL)
    shell = parse_shell(match[2]) if match else None
    if not match or not shell or len(shell.commands) != 1 or not shell.commands[0].words:
        return None
    words = [own._replace(offset=own.offset + word.offset + len(match[1])) for own in shell.commands[0].words]
    is_program = _PROGRAM.fullmatch(shell.commands[0].name)
    return replace(command, assignments=[], words=words) if is_program else None


def _is_probe(command: Command) -> bool:
    """Whether it only inspects or prepares the environment, like `python --version` or `conda activate`."""
    words = [text.strip("\"'") for text in command.texts[1:3]]
    if command.name in ("conda", "mamba", "micromamba", "env"):
        return not words or (command.name != "env" and words[0] != "run")
    # After a program's file, a word like --help is that program's own argument.
    return not any(word.endswith((".py", ".sh")) for word in words[:1]) and not _PROBES.isdisjoint(words)


def _is_program(command: Command) -> bool:
    words = [text.strip("\"'") for text in command.texts]
    runs_a_file = any(word.endswith(".py") for word in words) or words[0].startswith(("./", "$"))
    is_launched = words[1:2] == ["run"] or any(map(_PROGRAM.fullmatch, words[1:4]))
    return bool(_PROGRAM.fullmatch(command.name)) or runs_a_file or is_launched


def _only_reports(command: Command) -> bool:
    return command.name in _PRINTERS + _TESTS or "$?" in command.text
