"""Read a script that is to become a job, and refuse it if sbatch would."""

from __future__ import annotations

import logging
from pathlib import Path

from ..errors import InputError
from .lint.finding import Subject
from .lint.rules import lint
from .sbatch.script import Script, read_script

log = logging.getLogger("hpcjobs")
MAX_SCRIPT_LENGTH = 256 << 10
# The lint rules for which a script is refused.
_FATAL = (
    *("not-text", "bad-directive", "unknown-option", "bad-value", "memory-conflict", "variable-in-directive"),
    "shell-syntax",
)
# The rules that do not apply: a job has its own logs and line ends, holds no secret, and guards its programs.
_IRRELEVANT = ("bom", "crlf", "shared-log", "log-folder", "secret-in-file", "hidden-status")


def vetted(path: Path, label: str, is_quiet: bool = False) -> Script:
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
        for finding in lint(Subject(script, ()), _IRRELEVANT)
        if finding.rule != "variable-in-directive" or finding.line in kept
    ]
    for finding in findings:
        if finding.rule in _FATAL and (finding.severity == "error" or finding.rule == "shell-syntax"):
            raise InputError(f"{label}:{finding.line}: {finding.message}")
    if not is_quiet:
        for finding in findings:
            log.warning("%s:%d: %s", label, finding.line, finding.message)
    return script
