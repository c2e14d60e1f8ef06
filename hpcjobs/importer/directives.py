"""Convert a script's directives into a job's `resources`, and Slurm's variables into its `env`."""

from __future__ import annotations

import os
import re

from ..config.units import format_megabytes, format_seconds
from ..errors import InputError
from .analysis import TASK_ID
from .job_yaml import JobBuilder, Key, escape
from .options import Array, parse_array, parse_count, parse_megabytes, parse_minutes, parse_signal
from .script import Script

# Options that a job cannot have, and what to do instead.
_REFUSED = {
    "dependency": "Remove it, and give the imported job `needs`",
    "export-file": "Remove it, and export the variables",
    "wrap": "Remove it",
}
# Options that are dropped, and what takes their place.
_REPLACED = {
    **dict.fromkeys(("output", "error"), "logs go to ROOT/logs, and `hpcjobs logs` shows them"),
    "comment": "hpcjobs finds its jobs by their comment",
    "wait": "use `submit --wait`",
    "test-only": "use `submit --dry-run`",
}
# Options that become something other than a resource, or that hold for every job anyway.
_NOT_RESOURCES = (
    *("job-name", "array", "chdir", "input", "export", "open-mode", "requeue", "kill-on-invalid-dep"),
    *("parsable", "quiet", "verbose", "ignore-pbs", "signal"),
)
# Options that need no trace in the job, whose name, command and logs show what became of them.
_EVIDENT = ("job-name", "array", "output", "error", "nodes", "signal")
_SINGLETON = (
    "--dependency=singleton is not kept: a run that is live is never started twice. "
    "To run one seed at a time, add --max-running 1. To go on after the time limit, raise `restarts`."
)
# With one of these, even --nodes=1 makes sbatch work out a number of tasks.
_NODE_SHAPE = ("sockets-per-node", "cores-per-socket", "threads-per-core", "extra-node-info", "hint")
# Options that set the number of tasks and nodes.
_TASK_COUNTS = (
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "ntasks-per-gpu",
    "ntasks-per-socket",
    "ntasks-per-core",
)


def put_directives(script: Script, builder: JobBuilder) -> None:
    keys_by_line: dict[int, Key] = {}
    for name, directive in script.options.items():
        if name == "dependency" and script.value(name).lower() == "singleton":
            builder.notes.append((directive.line, _SINGLETON))
            continue
        if name in _REFUSED:
            raise InputError(
                f"{script.label}:{directive.line}: a job cannot keep --{name}. {_REFUSED[name]}."
            )
        if name in _REPLACED:
            builder.notes.append((directive.line, f"--{name} is not kept: {_REPLACED[name]}."))
        elif (
            name not in _NOT_RESOURCES and directive.value != "" and (name, directive.value) != ("nodes", "1")
        ):
            key, value = _resource(script, name)
            keys_by_line[directive.line] = ("resources", *key)
            builder.put(keys_by_line[directive.line], value)
    _unset_defaults(script, builder)
    if warning := parse_signal(script.value("signal")):
        if warning[0].isdecimal():
            note = "hpcjobs sends only signals that have a name, so the warning is USR1."
            builder.notes.append((script.options["signal"].line, note))
        builder.put(("signal",), re.sub(r"^\d+", "USR1", warning))
    dropped_lines = {d.line for d in script.directives if d.name in _REPLACED or d.name in _NOT_RESOURCES}
    for number in filter(script.is_directive, range(1, script.body_line)):
        text = re.sub(r"^#(SBATCH|SLURM)\s*", "", script.lines[number - 1])
        is_evident = all(d.name in _EVIDENT for d in script.directives if d.line == number)
        if number in keys_by_line and number not in dropped_lines:
            builder.add_comments(keys_by_line[number], [script.trailing_comments.get(number, "")])
        elif text and (number in script.trailing_comments or not is_evident):
            builder.add_comments((), [f"# Was: {text}"])
    if not {"requeue", "signal"} & script.options.keys() or "no-requeue" in script.options:
        builder.put(("restarts",), "0")
        builder.add_comments(("restarts",), ["# Raise this if the program resumes from a checkpoint."])
    for name, text in exported_variables(script).items():
        builder.put(("env", name), escape(text))
    names = [item.partition("=")[0] for item in _export_items(script)]
    if names and "ALL" not in map(str.upper, names):
        builder.put(("resources", "sbatch", "export"), ",".join(names))


def _is_spread(script: Script) -> bool:
    """Whether the job may have more than one task or node."""
    has_gpus = sum(gpus.count for gpus in script.gpus if gpus.option == "gpus") > 1
    is_one = all(
        script.value(name) == "1" and name in _TASK_COUNTS[:3]
        for name in _TASK_COUNTS
        if name in script.options
    )
    names_nodes = bool(script.value("nodelist") or script.value("nodefile"))
    return not is_one or ((has_gpus or names_nodes) and "nodes" not in script.options)


def _resource(script: Script, name: str) -> tuple[Key, str | bool]:
    """The key under `resources` for an option, and its value.

    An option goes under `sbatch` unless hpcjobs has a key that means exactly the same. Our `nodes`, for
    example, would start a copy of the command on each node.
    """
    value = script.value(name)
    if name == "cpus-per-task":
        return ("cpus",), str(parse_count(value))
    if name == "mem" and (megabytes := parse_megabytes(value)):
        return ("mem",), format_megabytes(megabytes)
    if name == "time" and (minutes := parse_minutes(value)):
        return ("time",), format_seconds(60 * minutes)
    if name in ("account", "partition", "ntasks"):
        return (name,), value
    asked = script.gpus
    if name == "gpus" and [gpus.option for gpus in asked] == [name] and not _is_spread(script):
        return ("gpu",), value
    if name == "mail-type":  # Repeats of this option accumulate.
        value = ",".join(d.value or "" for d in script.directives if d.name == name)
    return ("sbatch", name), value or True


def _unset_defaults(script: Script, builder: JobBuilder) -> None:
    """Turn off hpcjobs' defaults for whatever the script leaves to the cluster."""
    for key, names in (
        ("cpus", ("cpus-per-task", "cpus-per-gpu")),
        ("mem", ("mem", "mem-per-cpu", "mem-per-gpu")),
        ("time", ("time",)),
    ):
        if not any(map(script.value, names)):
            builder.put(("resources", key), "none")
    if "nodes" not in script.options and (_is_spread(script) or any(map(script.value, _NODE_SHAPE))):
        builder.put(("resources", "sbatch", "nodes"), False)
    if not script.value("ntasks"):
        builder.put(("resources", "ntasks"), False)


def _export_items(script: Script) -> list[str]:
    return re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", script.value("export"))


def exported_variables(script: Script) -> dict[str, str]:
    """The variables to which --export gives a value."""
    pairs = (item.partition("=") for item in _export_items(script))
    return {name: value for name, equals, value in pairs if equals}


def default_array(script: Script) -> Array | None:
    """The script's --array or, if it has none, the N of ${SLURM_ARRAY_TASK_ID:-N}."""
    fallback = re.search(rf"\$\{{{TASK_ID}:?[-=]([0-9]+)\}}", script.code)
    return parse_array(script.value("array") or (fallback[1] if fallback else ""))


def slurm_job_name(script: Script) -> str:
    return script.value("job-name") or os.path.basename(script.label)


def absent_array_variables(script: Script) -> list[str]:
    """What a script with no --array would see only because every job of ours is an array."""
    names = [f"SLURM_ARRAY_TASK_{name}" for name in ("COUNT", "MIN", "MAX", "STEP")]
    return [] if "array" in script.options else [name for name in names if name not in script.text]


def slurm_variables(script: Script) -> dict[str, str]:
    """The Slurm variables that the script names, with the values that sbatch would give them.

    They must be set explicitly, because the job has another name, and a retry is a different array.
    """
    found = {"SLURM_JOB_NAME": slurm_job_name(script)}
    return {name: value for name, value in (found | _array_shape(script)).items() if name in script.text}


def _array_shape(script: Script) -> dict[str, str]:
    array = parse_array(script.value("array"))
    if not array:
        return {}
    low, high = min(span[0] for span in array.spans), max(span[-1] for span in array.spans)
    shape = {"COUNT": array.size, "MIN": low, "MAX": high, "STEP": array.spans[0].step}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in shape.items()}


def array_variables(script: Script) -> dict[str, str]:
    """A program may divide its work by these, so a retry of one task must see the same values."""
    return {
        n: value for n, value in _array_shape(script).items() if (n, value) != ("SLURM_ARRAY_TASK_STEP", "1")
    }


def put_averaging(script: Script, builder: JobBuilder) -> None:
    """Turn off averaging over seeds if the array index seems to pick from a grid or a list of tasks."""
    copies = re.findall(rf"""(\w+)=["']?\$(?:\{{|\(\( *\$?\{{?)?{TASK_ID}\b(?! *\}}? *[/%])""", script.code)
    index = rf"\$?\{{?\b(?:{'|'.join([TASK_ID, *copies])})\b(?::?-\d+)?\}}?"
    uses = (
        rf"\(\((?:(?!\)\)).)*{index}(?: *[-+] *\w+ *\))? *[/%]",  # $((i / 3))
        rf"\$\{{(?!\w*seed)\w+\[[$( ]*{index}",  # ${tasks[$i]}
        rf"(?<!seed=)\$\((?:sed|awk|head)\b.*{index}",  # $(sed -n ${i}p grid.txt)
        rf"\bcase +\"?{index}",
        rf"(?:{index}\"? +(?:-eq|==?) .*|(?:-eq|==) +\"?{index}.*)\s*\bthen\s+(?!\w*seed)\w+=",
        rf"--(?:lr|learning.rate|task|env|level|horizon|batch.size)(?:.id)?[= ]+[^\s/]*{index}",
    )
    # A port or a device is often picked by the index too.
    code = re.sub(r"(?i)(port|gpu|devices?)(_id)?=.*", "", script.code)
    if found := re.search("|".join(uses), code, re.IGNORECASE):
        builder.put(("average_seeds",), False)
        note = "the index picks an experiment, so each gets a row. If it is a seed, remove `average_seeds`."
        builder.notes.append((code.count("\n", 0, found.start()) + 1, note))


def put_variables(script: Script, builder: JobBuilder, is_seeded: bool = True) -> None:
    """Set the variables that Slurm would have set, and add a note for each whose meaning changes."""
    if is_seeded:
        builder.put(("env", TASK_ID), "{{ seed }}")
    notes = {}
    for name, value in slurm_variables(script).items():
        builder.put(("env", name), escape(value))
        if name != "SLURM_JOB_NAME":
            notes[name] = f"is {value}, as --array has it, whatever --seeds says"
    if "array" not in script.options:
        notes[TASK_ID] = "is the seed, and is always set, though the script has no --array"
    if not re.search(r"^\s*(\w+ )?PROJECT_DIR=(?!.*PROJECT_DIR)", script.code, re.MULTILINE):
        notes["PROJECT_DIR"] = (
            "no longer comes from your environment. Submit from that folder, or set it here"
        )
    for name, note in notes.items():
        if found := re.search(rf"\$\{{?{name}\b", script.code):
            builder.notes.append((script.code.count("\n", 0, found.start()) + 1, f"${name} {note}."))
