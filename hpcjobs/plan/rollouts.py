"""What the built-in `eval-rollout` needs, which depends on its policy and its tasks.

A served policy needs no `train`, Gymnasium no ManiSkill, and a checkpoint may be a name and not a file.
"""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..config.jobs import Job
from ..config.project import BUILT_IN
from ..config.text import PORT, as_written, join, spelling
from ..errors import InputError
from ..records.layout import shard_name
from ..rollout_names import (
    MANISKILL,
    BadSetting,
    RolloutChoices,
    is_own_policy,
    is_pattern,
    is_served,
    simulator_of,
)
from .groups import Group, ResolvedValue

SECONDS_TO_MERGE = 900
# A checkpoint like this is a file, so its absence is a mistake. Another may be a name, like lerobot/pi0.
_LIKE_A_PATH = re.compile(r"(/|\.\.?/).*|.*(/|\.(pt|pth|ckpt|zip|safetensors|pkl|npz|npy|bin|onnx|tar|h5))")


def is_rollout(job: Job) -> bool:
    return job.command[0].where.startswith(BUILT_IN) and "shards" in job.params


def without_unusable_defaults(job: Job, overrides: Mapping[str, str]) -> Job:
    """Our `train` and `demos` are no default for a policy or a simulator that cannot use what they make."""

    def chosen(name: str) -> str:
        default = job.params[name].default
        return overrides.get(f"{job.name}.{name}", spelling(default.template) if default else "")

    policy, tasks = chosen("policy"), chosen("tasks").strip("[]").split(",")
    if (not policy or is_own_policy(policy)) and all(simulator_of(task) == MANISKILL for task in tasks):
        return job
    params = dict(job.params)
    for name in ("checkpoint", "dataset"):
        if (default := params[name].default) and default.where.startswith(BUILT_IN):
            params[name] = replace(params[name], default=None)
    return replace(job, params=params)


def completed(group: Group, project: Path) -> Group:
    """Check the settings, and add what follows from them: the packages, the inputs and the shards."""
    choices, job = _choices(group), group.job
    try:
        choices.check()
    except BadSetting as error:
        value = group.values[error.name]
        place = value.where if value and not value.where.startswith(BUILT_IN) else job.name
        raise InputError(f"{place}: {error}") from None
    policy = group.values["policy"]
    if job.server and policy and is_served(choices.policy) and PORT not in policy.text:
        raise InputError(
            f"{policy.where}: the job starts its own server, on a free port. Write the policy as "
            f"{as_written(policy.text).partition(':')[0]}://127.0.0.1:{{{{ port }}}}"
        )
    if job.requires == ("torch", "mani_skill"):
        job = replace(job, requires=tuple(choices.packages))
    checkpoint = group.values["checkpoint"]
    inputs = [
        found
        for path in group.inputs
        for found in (
            _files(path, choices, project) if checkpoint and path.text == checkpoint.text else [path]
        )
    ]
    return _in_shards(replace(group, job=job, inputs=tuple(inputs)))


def _choices(group: Group) -> RolloutChoices:
    texts = {name: as_written(value.text) for name, value in group.values.items() if value}
    return RolloutChoices(
        policy=texts.get("policy"),
        checkpoint=texts.get("checkpoint"),
        has_dataset="dataset" in texts,
        tasks=texts["tasks"].split(",") if "tasks" in texts else (),
        env_kwargs=json.loads(texts.get("env_kwargs", "{}")),
        control_mode=texts.get("control_mode"),
        success=texts.get("success", "auto"),
        observation_keys=json.loads(texts.get("observation_keys", "{}")),
        image_size=texts.get("image_size"),
    )


def _files(checkpoint: ResolvedValue, choices: RolloutChoices, project: Path) -> Iterator[ResolvedValue]:
    """The inputs that a checkpoint stands for. Only the disk can tell, so planning looks at it here."""
    text, first = as_written(checkpoint.text), checkpoint.text[0]
    is_literal = checkpoint.text == (text,)
    if is_pattern(text) and is_literal:
        found = sorted(glob.glob("*".join(map(glob.escape, text.split("*"))), root_dir=project))
        yield from (replace(checkpoint, text=(name,)) for name in found or [text])
    elif is_pattern(text):  # It differs by seed, so the folder before the first wildcard stands for it.
        place = next(n for n, part in enumerate(checkpoint.text) if isinstance(part, str) and "*" in part)
        folder = str(checkpoint.text[place]).partition("*")[0].rpartition("/")
        if folder[1]:
            yield replace(checkpoint, text=join((*checkpoint.text[:place], folder[0])))
    elif not (is_own_policy(choices.policy) or is_served(choices.policy)) or not isinstance(first, str):
        yield checkpoint
    elif "://" not in text:
        exists = os.path.lexists(project / text.partition("/")[0])
        if exists or not is_literal or _LIKE_A_PATH.fullmatch(text):
            yield checkpoint


def _in_shards(group: Group) -> Group:
    """The group's own run then only merges. It keeps the job's request, which the site is known to take."""
    value, job = group.values["shards"], group.job
    count = int(value.number or 1) if value else 1
    if count == 1:
        return group
    if group.writes_elsewhere:
        raise InputError(f"{job.where}: with shards, the result of {job.name} must be in its own folder.")
    shards = tuple(replace(group, name=shard_name(group.name, n, count)) for n in range(1, count + 1))
    resources = replace(job.resources, time=min(job.resources.time, SECONDS_TO_MERGE))
    return replace(group, job=replace(job, resources=resources), shards=shards)
