"""Make a run fail if one of its script's programs does, while the script goes on as it would under sbatch.

`set -e` would stop it at any harmless failure, such as that of a `grep` or a `mkdir`.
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
_CHATTER = ("echo", "printf", "date")
_TESTS = ("[", "[[", "test")
# None of these is the work that the job is for.
_HOUSEKEEPING = re.compile(
    r"|:|\.|\[\[?|break|case|cd|command|continue|declare|eval|exec|exit|export|false|for|function|kill|let"
    r"|local|popd|pushd|read|readonly|return|select|set|shift|source|test|trap|true|type|ulimit|unset|wait"
    r"|awk|cat|chmod|cp|curl|date|df|du|echo|find|free|git|grep|head|hostname|ln|ls|mail|mkdir|mv|pkill"
    r"|printf|pwd|rm|rmdir|rsync|sed|sleep|sort|tail|tar|tee|touch|wc|which"
    r"|deactivate|ml|module|nvidia-smi|pip|ray|wandb|sacct|sbatch|scontrol|seff|squeue|sstat"
)
_PLACEHOLDER = re.compile(r"\{\{ [^ ]+ \}\}")


def definition(text: str) -> str:
    """The job's script reads the file at the end. 124 is from `timeout`, and 141 from a closed pipe."""
    is_exported = re.search(r"\b(export|declare|typeset) +-\w*f|\bset +-\w*a", text)
    return (
        f'{WRAPPER}() {{ "$@" || {{ set -- $?; '
        'case $1 in 124 | 141) ;; *) echo "$1" >>"$HPCJOBS_TMP/failed" ;; esac; return "$1"; }; }'
    ) + (f'; [ -z "${{BASH_VERSION:-}}" ] || export -f {WRAPPER}' if is_exported else "")


def guarded(text: str, options: str, is_setup: bool = False) -> str:
    """The text with WRAPPER before each program whose failure it would hide. It lacks the `definition`.

    `options` are the shell's at the start, like "-euo pipefail".
    """
    shell = parse_shell(_PLACEHOLDER.sub(lambda match: "$" + "_" * (len(match[0]) - 1), text))
    if not shell:
        return text
    flow = _Flow(shell, is_setup)
    for command in reversed(flow.hidden(options)):
        place = command.words[0].offset
        text = f"{text[:place]}{WRAPPER} {text[place:]}"
    return text


class _Flow:
    """A script's commands in the order of its text. `programs` are places among them."""

    def __init__(self, shell: Shell, is_setup: bool) -> None:
        self.commands = [_captured(command) or command for command in shell.commands]
        self.firsts = {id(statement.commands[0]) for statement in shell.statements if statement.commands}
        functions = shell.functions
        named = [
            place
            for place, command in enumerate(self.commands)
            if not _HOUSEKEEPING.fullmatch(command.name) and command.name not in functions
            if re.match(r"""[\w"$./~]""", command.texts[0]) and not _is_probe(command)
        ]
        # `python -c` is more often a look at the environment, unless there is nothing else.
        work = [place for place in named if not re.match(r"\S*python\S* -c ", self.commands[place].text)]
        programs = [place for place in work if _is_program(self.commands[place])]
        programs += filter(self.stands_for_a_program, range(len(self.commands)))
        self.programs = sorted(programs) or ([] if is_setup else (work or named)[-1:])

    def stands_for_a_program(self, place: int) -> bool:
        """`eval $COMMAND`, or `wait $PID` for a process that the script has not just stopped."""
        command, before = self.commands[place], self.commands[max(0, place - 3) : place]
        if not re.fullmatch(r"""(eval|wait) "?\$(\{?\w+\}?|!)"?""", " ".join(command.texts)):
            return False
        return command.name == "eval" or all(other.name not in ("kill", "pkill") for other in before)

    def hidden(self, options: str) -> list[Command]:
        """The programs whose failure would neither end the script nor be dealt with by it."""
        commands, found = self.commands, []
        # A program in the background counts if the script waits for all, and stops none itself.
        awaits_all = any(command.texts == ["wait"] for command in commands) and not any(
            command.name in ("kill", "pkill") or "$!" in command.text for command in commands
        )
        stops, pipefail = has_errexit(options, False), has_pipefail(options, False)
        for place, command in enumerate(commands):
            if command.name == "set":
                given = " ".join(command.texts[1:])
                stops, pipefail = has_errexit(given, stops), has_pipefail(given, pipefail)
            if place not in self.programs:
                continue
            end = place
            while commands[end].operator in ("|", "|&") and end + 1 < len(commands):
                end += 1
            operator = commands[end].operator
            is_last = end + 1 == len(commands) and not command.is_in_loop
            ends_script = (stops or is_last) and not command.is_condition and operator not in ("&&", "||")
            is_lost = not ends_script or (end > place and not pipefail)
            if awaits_all if operator == "&" else is_lost and not self.is_handled(place, end):
                found.append(command)
        return found

    def is_handled(self, place: int, end: int) -> bool:
        """The script says that the failure is fine, or looks at it and then does more than say so."""
        command, operator, after = self.commands[place], self.commands[end].operator, self.commands[end + 1 :]
        following = (after[0].texts if after else []) or [""]
        if operator == "||" and following in (["true"], [":"], ["exit", "0"]):
            return True
        if command.is_condition and len(self.programs) > 1:  # A check beside the job's own work.
            return True
        is_branch = command.is_condition or following[0] in ("break", "return")
        is_branch |= operator == "||" and following[0] not in _CHATTER
        reads_status = bool(after) and "$?" in after[0].text and after[0].name not in _CHATTER
        if not is_branch and not reads_status:
            return False
        sequels = [n for n in self.programs if n > end]
        sequels += [n for n, c in enumerate(self.commands) if n > end and c.name in ("sbatch", "scontrol")]
        if is_branch or not (sequels or command.is_in_loop):
            return bool(sequels) or command.is_in_loop
        sequel = min(sequels, default=len(self.commands))
        is_conditional = bool(sequels) and id(self.commands[sequel]) not in self.firsts
        return is_conditional or not all(map(_only_reports, self.commands[end + 1 : sequel]))


def _captured(command: Command) -> Command | None:
    """The program in a lone `NAME=$(program)`."""
    word = command.assignments[0] if len(command.assignments) == 1 and not command.words else None
    match = re.fullmatch(r"""(\w+="?\$\()([^(].*)\)"?""", word.text, re.DOTALL) if word else None
    shell = parse_shell(match[2]) if match else None
    if not word or not match or not shell or len(shell.commands) != 1 or not shell.commands[0].words:
        return None
    words = [own._replace(offset=own.offset + word.offset + len(match[1])) for own in shell.commands[0].words]
    is_program = _PROGRAM.fullmatch(shell.commands[0].name)
    return replace(command, assignments=[], words=words) if is_program else None


def _is_probe(command: Command) -> bool:
    """Like `python --version`, or `conda activate`. After a program's file, such words are its own."""
    words = [text.strip("\"'") for text in command.texts[1:3]]
    if command.name in ("conda", "mamba", "micromamba", "env"):
        return not words or (command.name != "env" and words[0] != "run")
    return not any(word.endswith((".py", ".sh")) for word in words[:1]) and not _PROBES.isdisjoint(words)


def _is_program(command: Command) -> bool:
    words = [text.strip("\"'") for text in command.texts]
    runs_a_file = any(word.endswith(".py") for word in words) or words[0].startswith(("./", "$"))
    is_launched = words[1:2] == ["run"] or any(map(_PROGRAM.fullmatch, words[1:4]))
    return bool(_PROGRAM.fullmatch(command.name)) or runs_a_file or is_launched


def _only_reports(command: Command) -> bool:
    return command.name in _CHATTER + _TESTS or "$?" in command.text
