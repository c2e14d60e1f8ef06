"""Options that are passed to sbatch unchanged."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .document import Node

# Options of sbatch by their long names. True is a flag with no value, and False removes the option.
Directives = Mapping[str, str | bool]
# hpcjobs needs these options to track runs, so users cannot set them.
_RESERVED_OPTIONS = (
    *("job-name", "array", "output", "error", "open-mode", "comment", "chdir", "export-file"),
    *("dependency", "kill-on-invalid-dep", "parsable", "test-only", "wait", "wrap", "clusters", "quiet"),
)
# The options in each tuple ask for the same resource, so setting one removes the others.
_CONFLICTS = {
    "mem": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "ntasks": ("ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    "requeue": ("requeue", "no-requeue"),
}


def rivals(name: str, value: str | bool = True) -> tuple[str, ...]:
    """The options that this one replaces, including itself."""
    if name == "gres" and re.search(r"(^|,)gpu\b", str(value)):
        return ("gres", *_CONFLICTS["gpus"])
    return next((names for names in _CONFLICTS.values() if name in names), (name,))


def read_directives(node: Node) -> dict[str, str | bool]:
    found: dict[str, str | bool] = {}
    for key, value in node.mapping().items():
        name = key.removeprefix("--")
        # Only known options may be written with _ for -, since a site's own option may really contain a _.
        dashed = name.replace("_", "-")
        if dashed in _RESERVED_OPTIONS or any(dashed in names for names in _CONFLICTS.values()):
            name = dashed
        if not re.fullmatch(r"[a-z][a-z0-9_-]+", name):
            value.fail(f'"{key}" is not a long option of sbatch. Write one like `qos: high`.')
        if name != "export" and any(own.startswith(name) for own in _RESERVED_OPTIONS):
            value.fail(f"hpcjobs must be in charge of --{name} to follow the runs. Remove it.")
        found[name] = _read_directive_value(value)
        if name == "export" and found[name] and not re.fullmatch(r"\w+(,\w+)*", value.text()):
            value.fail("export takes NONE, or the names of variables. Put their values in `env`.")
    given = [name for name in _CONFLICTS["mem"] if found.get(name)]
    if len(given) > 1:
        node.fail(f"Slurm takes only one of {' and '.join(given)}. Keep one.")
    return found


def _read_directive_value(node: Node) -> str | bool:
    text = "false" if node.value is None else node.text()
    if text.lower() in ("true", "yes", "false", "no") and not node.quoted:
        return text.lower() in ("true", "yes")
    if not text or not text.isprintable() or re.search(r'["\\]', text):
        node.fail(f'an #SBATCH line cannot hold this {node.name}. Use no line break, backslash or ".')
    if re.search(r"\$[A-Za-z_{(]|\{\{", text):
        node.fail(f"Slurm expands nothing in an #SBATCH line. Write the value of {node.name} out.")
    return text


def merge_directives(*layers: Directives) -> dict[str, str | bool]:
    """An option in a later layer replaces the same option, and conflicting ones, in earlier layers."""
    found: dict[str, str | bool] = {}
    for layer in layers:
        replaced = {other for name, value in layer.items() for other in rivals(name, value)}
        found = {name: v for name, v in found.items() if name in layer or name not in replaced} | {**layer}
    return {name: value for name, value in found.items() if value}


def option(name: str, value: str | bool) -> str:
    return f"--{name}" if value is True else f"--{name}={value}"


def directive(name: str, value: str | bool) -> str:
    """The option for an #SBATCH line, in quotes where the value needs them."""
    if value is True or re.fullmatch(r"[^\s'#]+", str(value)):
        return option(name, value)
    return option(name, f'"{value}"')
