"""The table of rules. A new one needs a row here, a check, and a script in tests/sbatch/test_lint.py."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...errors import spelt_out
from ...records.secrets import redact
from . import commands, limits, requests, unread
from .finding import Check, Finding, Hit, Subject


@dataclass(frozen=True)
class Rule:
    """With no `check`, it is one of the faults that reading the script finds."""

    name: str
    severity: str
    check: Check | None = None


RULES = (
    Rule("no-shebang", "error"),
    Rule("crlf", "error"),
    Rule("bom", "error"),
    Rule("not-text", "error"),
    Rule("bad-directive", "error"),
    Rule("late-directive", "error", unread.late),
    Rule("indented-directive", "error", unread.indented),
    Rule("misspelt-directive", "error", unread.misspelt),
    Rule("unknown-option", "error", unread.unknown_options),
    Rule("other-scheduler", "warning", unread.foreign),
    Rule("variable-in-directive", "error", requests.variables),
    Rule("bad-value", "error", requests.bad_values),
    Rule("missing-unit", "warning", requests.slips),
    Rule("repeated-option", "warning", requests.repeats),
    Rule("memory-conflict", "error", requests.memory_conflicts),
    Rule("gpu-conflict", "error", requests.gpu_conflicts),
    Rule("two-slices", "error", requests.two_slices),
    Rule("site-limit", "error", limits.beyond_limits),
    Rule("shared-log", "error", requests.shared_logs),
    Rule("log-folder", "warning", requests.log_folders),
    Rule("shell-syntax", "warning", commands.syntax),
    Rule("hidden-status", "warning", commands.hidden_status),
    Rule("no-nv", "warning", commands.no_nv),
    Rule("rendering-on-slice", "error", commands.rendering_on_slice),
    Rule("secret-argument", "error", commands.secrets_in_arguments),
    Rule("secret-in-file", "warning", commands.secrets_in_file),
)


def lint(subject: Subject, ignore: Collection[str] = ()) -> list[Finding]:
    script, found = subject.script, []
    is_text = all(fault.rule != "not-text" for fault in script.faults)
    for rule in (rule for rule in RULES if rule.name not in ignore and (is_text or rule.name == "not-text")):
        faults = [Hit(fault.line, fault.message) for fault in script.faults if fault.rule == rule.name]
        for hit in dict.fromkeys(rule.check(subject) if rule.check else faults):
            severity = rule.severity if hit.is_sure else "warning"
            found.append(
                Finding(script.label, hit.line, severity, rule.name, spelt_out(redact(hit.message), keep=""))
            )
    return sorted(found, key=lambda finding: finding.line)
