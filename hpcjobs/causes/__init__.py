"""Why a run failed or a submission was refused, and what to do about it.

`table` lists the known causes, and `log` finds the error that ended a program. An unknown cause gives None.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from hpcjobs.causes import environment, hardware, log, slurm, table
from hpcjobs.causes.log import SERVER_LINE, last_error, log_excerpt, stated_error
from hpcjobs.causes.rules import Cause, Rule

__all__ = [
    "SERVER_LINE",
    "Cause",
    "Diagnosis",
    "diagnose",
    "diagnose_hang",
    "diagnose_sbatch",
    "diagnose_slurmstepd",
    "find_cause",
    "last_error",
    "log_excerpt",
    "stated_error",
]

_FROM_SLURM = f"{log.STEPD}|srun: error: "


@dataclass(frozen=True)
class Diagnosis:
    """A cause, and the lines that show it."""

    cause: Cause
    lines: tuple[str, ...]


def find_cause(name: str) -> Cause | None:
    return table.CAUSES.get(name)


def diagnose(log_tail: str) -> Diagnosis | None:
    """Why a program failed: its final error, or the failed setup or the kill for memory that led to it.

    Other errors do not count, since it may have survived them.
    """
    lines = log.last_attempt(log_tail)
    final = _final_error(lines)
    if final and final.cause.name in environment.AFTER_FAILED_SETUP:
        return _failed_setup(lines, final) or final
    if not final or final.cause.name in hardware.AFTER_KILL:
        return _killed_for_memory(lines) or final
    return final


def _killed_for_memory(lines: Sequence[str]) -> Diagnosis | None:
    """A step that srun started has a memory limit of its own, and the job goes on when it is killed."""
    reports = [
        number
        for number, line in enumerate(lines)
        if re.search(_FROM_SLURM, line) and any(re.search(rule.pattern, line) for rule in slurm.OUT_OF_MEMORY)
    ]
    if not reports or log.went_on_after(lines, reports[-1]):
        return None
    return _diagnosis(slurm.OUT_OF_MEMORY[0], [lines[number] for number in reports[-2:]])


def _final_error(lines: list[str]) -> Diagnosis | None:
    # The shell exits with 127 for a command that it cannot find. With any other status, it went on.
    shell_went_on = log.rules_out_status(lines, 127)
    vague = None
    for error in log.final_errors(lines):
        for rule in table.PROGRAM:
            if error.distance > rule.lines_after + error.message_lines:
                continue
            if shell_went_on and rule.pattern.endswith(environment.COMMAND_NOT_FOUND):
                continue
            diagnosis = _match(rule, error)
            if diagnosis and not rule.is_vague:
                return diagnosis
            if diagnosis:
                vague = vague or diagnosis
                break
    return vague


def _failed_setup(lines: Sequence[str], final: Diagnosis) -> Diagnosis | None:
    rules = [rule for rule in table.PROGRAM if rule.cause.name in environment.SETUP_FAILURES]
    recent = log.since_progress(lines)
    for line, next_line in pairwise(recent):
        if line.startswith((" ", "+")):  # Source that a traceback or `set -x` quotes.
            continue
        for rule in rules:
            if first := _match(rule, log.Error(line, next_line, (), 0)):
                return Diagnosis(first.cause, tuple(dict.fromkeys([*first.lines, final.lines[-1]])))
    return None


def diagnose_hang(log_tail: str) -> Diagnosis | None:
    """What a program was waiting for when the watchdog ended it."""
    lines = log.last_attempt(log_tail)
    for rule in table.HANG:
        if shown := _matching(rule.pattern, lines):
            return _diagnosis(rule, shown[-1:])
    return None


def _match(rule: Rule, error: log.Error) -> Diagnosis | None:
    if not re.search(rule.pattern, error.line):
        return None
    earlier = _matching(rule.preceded_by, error.context)[-1:] if rule.preceded_by else []
    if rule.preceded_by and not earlier:
        return None
    # Lmod wraps its message, which puts the module's name on the next line.
    rest = [error.next_line] if error.line.endswith((":", " exist")) and error.next_line else []
    return _diagnosis(rule, [*earlier, error.line, *rest])


def diagnose_slurmstepd(log_tail: str) -> Diagnosis | None:
    """Why Slurm ended the last attempt, from slurmstepd's and srun's lines in the log."""
    lines = _matching(_FROM_SLURM, log.last_attempt(log_tail))
    found = [
        _diagnosis(rule, [line]) for line in lines for rule in table.STEPD if re.search(rule.pattern, line)
    ]
    # Without cgroups, Slurm enforces memory by saying so and then cancelling the job.
    enforced = [diagnosis for diagnosis in found if "being killed" in diagnosis.lines[0]]
    # A cancellation is final. Clean-up may still report that some process had been killed for memory.
    cancelled = [diagnosis for diagnosis in found if diagnosis.cause.name == "cancelled"]
    decisive = (enforced or cancelled) if cancelled else found
    return decisive[-1] if decisive else None


def diagnose_sbatch(sbatch_stderr: str) -> Diagnosis | None:
    """Why sbatch refused a job."""
    lines = [line for line in log.split(sbatch_stderr) if not re.match(r"sbatch: (?i:warning|note)", line)]
    for rule in table.SBATCH:
        if shown := _matching(rule.pattern, lines):
            return _diagnosis(rule, shown[-3:])
    return None


def _matching(pattern: str, lines: Sequence[str]) -> list[str]:
    return list(filter(re.compile(pattern).search, lines))


def _diagnosis(rule: Rule, lines: Sequence[str]) -> Diagnosis:
    return Diagnosis(rule.cause, tuple(dict.fromkeys(log.shorten(line.strip()) for line in lines)))
