"""Why a run failed or a submission was refused, and what to do about it.

`table` lists the known causes, and `log` finds the error that ended a program. An unknown cause gives None.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hpcjobs.causes import log, table
from hpcjobs.causes.table import Cause, Rule

from .log import log_excerpt

__all__ = [
    "Cause",
    "Diagnosis",
    "diagnose",
    "diagnose_sbatch",
    "diagnose_slurmstepd",
    "find_cause",
    "log_excerpt",
]


@dataclass(frozen=True)
class Diagnosis:
    """A cause, and the lines that show it."""

    cause: Cause
    lines: tuple[str, ...]


def find_cause(name: str) -> Cause | None:
    return table.CAUSES.get(name)


def diagnose(log_tail: str) -> Diagnosis | None:
    """Why a program failed. Only its final error counts, since it may have survived earlier ones."""
    for error in log.final_errors(log_tail):
        for rule in table.PROGRAM:
            is_near_end = error.distance <= rule.lines_after + error.message_lines
            if is_near_end and (diagnosis := _match(rule, error)):
                return diagnosis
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
    """Why Slurm ended the last attempt, from slurmstepd's lines in the log."""
    lines = _matching(log.STEPD, log.last_attempt(log_tail))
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
    return Diagnosis(rule.cause, tuple(log.shorten(line.strip()) for line in lines))
