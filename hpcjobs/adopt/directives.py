"""A script's directives as a job's `resources` and other keys."""

from __future__ import annotations

import re

from ..sbatch import values
from ..sbatch.resources import as_resources
from ..sbatch.script import Script
from .draft import Draft, escape
from .variables import INDEX

_LOGS = "logs go to ROOT/logs, and `hpcjobs logs` shows them"
_REPLACED = {
    **dict.fromkeys(("output", "error"), _LOGS),
    "comment": "hpcjobs finds its jobs by their comment",
    "signal": "a program that handles USR1 gets that signal before the time limit",
    "no-requeue": "a run that is preempted, or whose node fails, starts again",
    "wait": "use `submit --wait`",
    "test-only": "use `submit --dry-run`",
}


def put_directives(script: Script, draft: Draft) -> None:
    resources, places = as_resources(script)
    draft.put(("resources",), resources)
    for name, directive in script.options.items():
        if name in _REPLACED:
            draft.notes.append((directive.line, f"--{name} is not kept: {_REPLACED[name]}."))
    lines = {script.options[name].line: ("resources", *key) for name, key in places.items()}
    spent = {d.line for d in script.directives if d.name not in places or d != script.options[d.name]}
    for number in filter(script.is_directive, range(1, script.body_line)):
        line = script.lines[number - 1]
        if number in spent or number not in lines:
            draft.remark(
                (), [f"# Was: {line.split(None, 1)[-1] if ' ' in line else line}"] * (line != "#SBATCH")
            )
        elif number in script.remarks:
            draft.remark(lines[number], [script.remarks[number]])
    if not {"requeue", "signal"} & script.options.keys() or "no-requeue" in script.options:
        draft.put(("restarts",), "0")
        draft.remark(("restarts",), ["# Raise this if the program resumes from a checkpoint."])
    for name, value in exported(script).items():
        draft.put(("env", name), escape(value))
    if "export" in script.options and "ALL" not in script.value("export").upper().split(","):
        draft.notes.append(
            (script.options["export"].line, "--export is not kept: a job gets all your variables.")
        )


def exported(script: Script) -> dict[str, str]:
    pairs = (
        item.partition("=") for item in re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", script.value("export"))
    )
    return {name: value for name, equals, value in pairs if equals}


def array_variables(script: Script) -> dict[str, str]:
    """A retry has another array, so a script that shares out work by its array's size is told the original."""
    array, found = values.array(script.value("array")), {INDEX: "{{ seed }}"}
    if array:
        low, high = min(span[0] for span in array.spans), max(span[-1] for span in array.spans)
        shape = {"COUNT": array.size, "MIN": low, "MAX": high, "STEP": array.spans[0].step}
        named = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in shape.items()}
        found |= {name: value for name, value in named.items() if name in script.text}
    return found
