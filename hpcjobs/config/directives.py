"""Options that go to sbatch as they are, beside those that `resources` stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .document import Node

# True is a bare flag, and False removes the option.
Directives = Mapping[str, str | bool]
OURS = (
    *("job-name", "array", "output", "error", "open-mode", "comment", "chdir", "export-file"),
    *("dependency", "kill-on-invalid-dep", "parsable", "test-only", "wait", "wrap", "clusters", "quiet"),
)
# Each of these takes the place of the option that it is listed under.
RIVALS = {
    "mem": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "cpus-per-task": ("cpus-per-task", "cpus-per-gpu"),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "ntasks": ("ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    "requeue": ("requeue", "no-requeue"),
}


def rivals(name: str, value: str | bool = True) -> tuple[str, ...]:
    if name == "gres" and re.search(r"(^|,)gpu\b", str(value)):
        return ("gres", *RIVALS["gpus"])
    return next((names for names in RIVALS.values() if name in names), (name,))


def read_directives(node: Node) -> dict[str, str | bool]:
    found: dict[str, str | bool] = {}
    for key, value in node.mapping().items():
        name = key.removeprefix("--")
        spelt = name.replace("_", "-")  # A site's own option may really have a _.
        name = spelt if spelt in OURS or any(spelt in names for names in RIVALS.values()) else name
        if not re.fullmatch(r"[a-z][a-z0-9_-]+", name):
            value.fail(f'"{key}" is not a long option of sbatch. Write one like `qos: high`.')
        if name != "export" and any(own.startswith(name) for own in OURS):
            value.fail(f"hpcjobs must be in charge of --{name} to follow the runs. Remove it.")
        found[name] = _read_value(value)
        if name == "export" and found[name] and not re.fullmatch(r"\w+(,\w+)*", value.text()):
            value.fail("export takes NONE, or the names of variables. Put their values in `env`.")
    given = [name for name in RIVALS["mem"] if found.get(name)]
    if len(given) > 1:
        node.fail(f"Slurm takes only one of {' and '.join(given)}. Keep one.")
    return found


def _read_value(node: Node) -> str | bool:
    text = "false" if node.value is None else node.text()
    if text.lower() in ("true", "yes", "false", "no") and not node.quoted:
        return text.lower() in ("true", "yes")
    if not text or not text.isprintable() or re.search(r'["\\]', text):
        node.fail(f'an #SBATCH line cannot hold this {node.name}. Use no line break, backslash or ".')
    if re.search(r"\$[A-Za-z_{(]|\{\{", text):
        node.fail(f"Slurm expands nothing in an #SBATCH line. Write the value of {node.name} out.")
    return text


def merged(*layers: Directives) -> dict[str, str | bool]:
    """A later layer's option replaces the same option, and its rivals, in earlier ones."""
    found: dict[str, str | bool] = {}
    for layer in layers:
        replaced = {rival for name, value in layer.items() for rival in rivals(name, value)}
        found = {name: v for name, v in found.items() if name in layer or name not in replaced} | {**layer}
    return {name: value for name, value in found.items() if value}


def option(name: str, value: str | bool) -> str:
    return f"--{name}" if value is True else f"--{name}={value}"


def directive(name: str, value: str | bool) -> str:
    return option(name, value if value is True or re.fullmatch(r"[^\s'#]+", str(value)) else f'"{value}"')
