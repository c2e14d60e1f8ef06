"""JSON Schemas of our files, for editors. They help with keys; the readers have the last word on values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import container, jobs, params, resources

Schema = dict[str, Any]
_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
_SOME: Schema = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
_ANY: Schema = {}


def _keys(**properties: Schema) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _each(values: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": values}


def _or(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _told(entries: Mapping[str, tuple[Schema, str]]) -> dict[str, Schema]:
    return {key: schema | {"description": words} for key, (schema, words) in entries.items()}


def _scalars(*names: str) -> dict[str, Schema]:
    return dict.fromkeys(names, _SCALAR)


_RESOURCES = _keys(
    **_scalars(*resources.KEYS, *(key.replace("-", "_") for key in resources.KEYS))
    | _told(
        {
            "gpu": (_or(_SCALAR, _keys(**_scalars("vram", "count"))), "1g.10gb, h100:2, 1 or {vram: 16G}."),
            "mem": (_SCALAR, "For each node, like 32G. By default the GPU's share, or 4G."),
            "time": (_SCALAR, "Like 2h or 1-00:00:00."),
            "sbatch": (_each(_SCALAR), "Any other long option. true is a bare flag, and false removes one."),
        }
    )
)
_PARAM = _keys(
    **_scalars("min", "max", "above", "below", "when", "derive"),
    type={"enum": list(params.TYPES)},
    if_false={"enum": list(params.IF_FALSE)},
    default=_SOME,
    choices=_SOME,
    identity=_or(_SCALAR, _keys(unless=_SOME)),
)
_CONTAINER = _keys(
    **dict.fromkeys([*container.VARIABLES, "binds"], _SOME), render={"enum": [*container.RENDERING]}
)
_GATE = _keys(
    **_scalars("job", "metric", "at_least", "at_most", "tolerance", "if_failed"),
    **dict.fromkeys(("then", "else"), _each(_SCALAR)),
)
_JOB = _told(
    {
        "command": (_SOME, "A string for bash, or a list of words, with {{ placeholders }}."),
        "params": (_each(_or(_SOME, _PARAM)), "Each with its default, or in the long form."),
        "needs": (_SOME, "Jobs to wait for."),
        "seeded": (_SCALAR, "false: one run, which all seeds share."),
        "version": (_SCALAR, "Change it to make new runs after a change of code."),
        "inputs": (_SOME, "Files made elsewhere: checked before submission, and fingerprinted."),
        "outputs": (_SOME, "Files that must be written, or the run has failed."),
        "result": (_SCALAR, "The JSON file that collect reads."),
        "metric": (_SCALAR, "collect's default key."),
        "average_seeds": (_SCALAR, "false: the seeds are different experiments, and each gets its own row."),
        "resources": (_RESOURCES, "What to ask of Slurm."),
        "requires": (_SOME, "Python modules to look for before submission."),
        "gate": (_GATE, "Start, or choose inputs, by an upstream score."),
        "wait_for": (_or(_SOME, _keys(path=_SOME, timeout=_SCALAR)), "Files that something else writes."),
        "rules": (_SOME, "Conditions on the parameters, like batch % k == 0."),
        "hydra": (_each(_ANY), "The overrides that {{ hydra }} stands for."),
        "ray": (_SCALAR, "Start a Ray cluster on the job's nodes."),
        "torchrun": (_SCALAR, "Run the command on every node, with torchrun's variables."),
        "pack": (_or(_SCALAR, _keys(**_scalars("size", "at_once"))), "How many runs share one allocation."),
        "modules": (_SOME, "For module load."),
        "setup": (_SCALAR, "Shell to run on the host before the command."),
        "container": (_or({"const": "none"}, _CONTAINER), "The Apptainer image, and what goes into it."),
        "env": (_each(_SCALAR), "Variables for the command."),
        "template": (_SCALAR, "A Jinja template that extends job.sbatch.j2."),
        "venv": (_SCALAR, "A venv to activate, where there is no container."),
        "conda": (_SCALAR, "A conda environment to activate, where there is no container."),
        "secrets": (_SOME, "Names of variables that reach the program and nothing else."),
        "secrets_file": (_SCALAR, "A file of NAME=value lines."),
        "snapshot": (_SCALAR, "Run the code as it was at submission."),
        "watchdog": (_SCALAR, "How long a run may show no sign of life."),
        "restarts": (_SCALAR, "Automatic restarts after bad luck. By default 5."),
        "retries": (_SCALAR, "Restarts after the program's own error. By default 0."),
        "resumes": (_SCALAR, "false: every attempt starts from an empty folder."),
    }
)
_PROJECT = _told(
    {
        "site": (_SCALAR, "auto, local, slurm, fir, nibi, rorqual, narval, trillium, or a file."),
        "account": (_SCALAR, "Slurm's account."),
        "root": (_SCALAR, "Where runs and logs go."),
        "records": (_SCALAR, "Where states and scores go."),
        "shared": (_SCALAR, "true: others may read the runs, though they cannot read the project."),
        "jobs": (_each(_keys(**{key: _JOB[key] for key in jobs.KEYS})), "By name."),
    }
)
_POINTS: Schema = {"type": ["array", "object", "null"]}
_SCHEMAS = {
    "config": _keys(**_PROJECT, **{key: _JOB[key] for key in jobs.SHARED_KEYS}),
    "sweep": _keys(
        **_scalars("job", "max_running"),
        **dict.fromkeys(("params", "grid", "zip"), _each(_ANY)),
        **dict.fromkeys(("points", "exclude"), _POINTS),
        seeds=_SOME,
        random=_keys(**_scalars("count", "seed"), params=_each(_ANY)),
    ),
    "site": _keys(
        **_scalars("max_array", "max_jobs", "max_time", "purge_days", "internet", "writable"),
        gpu_option={"enum": ["gpus", "gpus-per-node", "gres"]},
        gpus=_or(_SOME, _each(_keys(**_scalars("vram", "cpus", "mem", "per_node")))),
        partitions=_or(_SOME, _each(_keys(**_scalars("max_time", "nodes", "cpus", "mem", "default")))),
        sbatch=_each(_SCALAR),
    ),
}


def schema(kind: str) -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"hpcjobs {kind}",
        **_SCHEMAS[kind],
    }
