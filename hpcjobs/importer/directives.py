"""A script's directives as a job's `resources` and other keys."""

from __future__ import annotations

import os
import re

from ..config.units import format_megabytes, format_seconds
from ..errors import InputError
from .draft import Draft, Key, escape
from .sbatch import values
from .sbatch.script import Script
from .variables import INDEX

_REFUSED = {
    "dependency": "Remove it, and give the imported job `needs`",
    "clusters": "Remove it, and submit from that cluster",
    "export-file": "Remove it, and export the variables",
    "wrap": "Remove it",
}
_REPLACED = {
    **dict.fromkeys(("output", "error"), "logs go to ROOT/logs, and `hpcjobs logs` shows them"),
    "comment": "hpcjobs finds its jobs by their comment",
    "signal": "a program that handles USR1 gets that signal before the time limit",
    "wait": "use `submit --wait`",
    "test-only": "use `submit --dry-run`",
}
# These become something other than a resource, or hold for every job.
_OTHERWISE = (
    *("job-name", "array", "chdir", "input", "export", "open-mode", "requeue", "kill-on-invalid-dep"),
    *("parsable", "quiet", "verbose", "ignore-pbs"),
)
_SHAPE = ("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-socket", "ntasks-per-core")


def put_directives(script: Script, draft: Draft) -> None:
    places: dict[int, Key] = {}
    for name, directive in script.options.items():
        if name in _REFUSED:
            raise InputError(
                f"{script.label}:{directive.line}: a job cannot keep --{name}. {_REFUSED[name]}."
            )
        if name in _REPLACED:
            draft.notes.append((directive.line, f"--{name} is not kept: {_REPLACED[name]}."))
        elif name not in _OTHERWISE and directive.value != "" and (name not in _SHAPE or _is_spread(script)):
            key, value = _resource(script, name)
            places[directive.line] = ("resources", *key)
            draft.put(places[directive.line], value)
    _unset_defaults(script, draft)
    spent = {d.line for d in script.directives if d.name in _REPLACED or d.name in _OTHERWISE}
    for number in filter(script.is_directive, range(1, script.body_line)):
        text = re.sub(r"^#(SBATCH|SLURM)\s*", "", script.lines[number - 1])
        if number in places and number not in spent:
            draft.remark(places[number], [script.remarks.get(number, "")])
        elif text:
            draft.remark((), [f"# Was: {text}"])
    if not {"requeue", "signal"} & script.options.keys() or "no-requeue" in script.options:
        draft.put(("restarts",), "0")
        draft.remark(("restarts",), ["# Raise this if the program resumes from a checkpoint."])
    for name, text in exported(script).items():
        draft.put(("env", name), escape(text))
    names = [item.partition("=")[0] for item in _export_items(script)]
    if names and "ALL" not in map(str.upper, names):
        draft.put(("resources", "sbatch", "export"), ",".join(names))


def _is_spread(script: Script) -> bool:
    """Whether it may be more than one task on one node."""
    has_gpus = sum(gpus.count for gpus in values.gpus(script) if gpus.option == "gpus") > 1
    is_one = all(
        script.value(name) == "1" and name in _SHAPE[:3] for name in _SHAPE if name in script.options
    )
    return not is_one or (has_gpus and "nodes" not in script.options)


def _resource(script: Script, name: str) -> tuple[Key, str | bool]:
    """Our own key only where it asks for exactly the same. `nodes`, for one, would start a copy on each."""
    value = script.value(name)
    if name == "cpus-per-task":
        return ("cpus",), str(values.count(value))
    if name == "mem" and (megabytes := values.megabytes(value)):
        return ("mem",), format_megabytes(megabytes)
    if name == "time" and (minutes := values.minutes(value)):
        return ("time",), format_seconds(60 * minutes)
    if name in ("account", "partition"):
        return (name,), value
    asked = values.gpus(script)
    if name == "gpus" and [gpus.option for gpus in asked] == [name] and not _is_spread(script):
        return ("gpu",), value
    if name == "mail-type":  # The one option that adds up.
        value = ",".join(d.value or "" for d in script.directives if d.name == name)
    return ("sbatch", name), value or True


def _unset_defaults(script: Script, draft: Draft) -> None:
    """What the script leaves to the cluster, the job leaves to it too."""
    for key, names in (
        ("cpus", ("cpus-per-task", "cpus-per-gpu")),
        ("mem", ("mem", "mem-per-cpu", "mem-per-gpu")),
        ("time", ("time",)),
    ):
        if not any(map(script.value, names)):
            draft.put(("resources", key), "none")
    for name in ("nodes", "ntasks") if _is_spread(script) else ():
        if name not in script.options:
            draft.put(("resources", "sbatch", name), False)


def _export_items(script: Script) -> list[str]:
    return re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", script.value("export"))


def exported(script: Script) -> dict[str, str]:
    pairs = (item.partition("=") for item in _export_items(script))
    return {name: value for name, equals, value in pairs if equals}


def default_array(script: Script) -> values.Array | None:
    """With no --array, the script's own seed is the N of ${SLURM_ARRAY_TASK_ID:-N}."""
    fallback = re.search(rf"\$\{{{INDEX}:?[-=]([0-9]+)\}}", script.code)
    return values.array(script.value("array") or (fallback[1] if fallback else ""))


def slurm_variables(script: Script) -> dict[str, str]:
    """Those that the script reads. A job has a name of its own, and a retry an array of its own."""
    found = {"SLURM_JOB_NAME": script.value("job-name") or os.path.basename(script.label)}
    return {name: value for name, value in (found | _array_shape(script)).items() if name in script.text}


def _array_shape(script: Script) -> dict[str, str]:
    array = values.array(script.value("array"))
    if not array:
        return {}
    low, high = min(span[0] for span in array.spans), max(span[-1] for span in array.spans)
    shape = {"COUNT": array.size, "MIN": low, "MAX": high, "STEP": array.spans[0].step}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in shape.items()}


def put_array_shape(script: Script, draft: Draft) -> None:
    """A program may share out its work by these, and must do so alike in a retry of one task."""
    for name, value in _array_shape(script).items():
        if (name, value) != ("SLURM_ARRAY_TASK_STEP", "1"):
            draft.put(("env", name), value)


def put_averaging(script: Script, draft: Draft) -> None:
    """An index that picks from a grid or a list of tasks is no seed."""
    copies = re.findall(rf"""(\w+)=["']?\$(?:\{{|\(\( *\$?\{{?)?{INDEX}\b(?! *\}}? *[/%])""", script.code)
    index = rf"\$?\{{?\b(?:{'|'.join([INDEX, *copies])})\b(?::?-\d+)?\}}?"
    uses = (
        rf"\(\((?:(?!\)\)).)*{index}(?: *[-+] *\w+ *\))? *[/%]",
        rf"\$\{{(?!\w*seed)\w+\[[$( ]*{index}",
        rf"(?<!seed=)\$\((?:sed|awk|head)\b.*{index}",
        rf"\bcase +\"?{index}",
        rf"(?:{index}\"? +(?:-eq|==?) .*|(?:-eq|==) +\"?{index}.*)\s*\bthen\s+(?!\w*seed)\w+=",
        rf"--(?:lr|learning.rate|task|env|level|horizon|batch.size)(?:.id)?[= ]+[^\s/]*{index}",
    )
    # A port or a device is often picked by the index too.
    code = re.sub(r"(?i)(port|gpu|devices?)(_id)?=.*", "", script.code)
    if found := re.search("|".join(uses), code, re.IGNORECASE):
        draft.put(("average_seeds",), False)
        note = "the index picks an experiment, so each gets a row. If it is a seed, remove `average_seeds`."
        draft.notes.append((code.count("\n", 0, found.start()) + 1, note))


def put_variables(script: Script, draft: Draft, is_seeded: bool = True) -> None:
    """What Slurm would have told the script, and a note on each variable that means something else now."""
    if is_seeded:
        draft.put(("env", INDEX), "{{ seed }}")
    notes = {}
    for name, value in slurm_variables(script).items():
        draft.put(("env", name), escape(value))
        if name != "SLURM_JOB_NAME":
            notes[name] = f"is {value}, as --array has it, whatever --seeds says"
    if "array" not in script.options:
        notes[INDEX] = "is the seed, and is always set, though the script has no --array"
    if not re.search(r"^\s*(\w+ )?PROJECT_DIR=(?!.*PROJECT_DIR)", script.code, re.MULTILINE):
        notes["PROJECT_DIR"] = (
            "no longer comes from your environment. Submit from that folder, or set it here"
        )
    for name, note in notes.items():
        if found := re.search(rf"\$\{{?{name}\b", script.code):
            draft.notes.append((script.code.count("\n", 0, found.start()) + 1, f"${name} {note}."))
