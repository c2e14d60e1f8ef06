"""What the built-in `eval-rollout` needs, which depends on its policy and its tasks.

A served policy needs no `train`, Gymnasium no ManiSkill, and a checkpoint may be a name and not a file.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..config.jobs import BUILT_IN, Job
from ..config.text import PORT, as_written, to_string_template
from ..errors import InputError, suggest
from ..records.layout import shard_name
from ..rollout_names import (
    MANISKILL,
    BadSetting,
    RolloutChoices,
    is_own_policy,
    is_pattern,
    is_served,
    simulator_of,
    unversioned,
)
from .groups import Group, ResolvedValue, with_upstream

SECONDS_TO_MERGE = 900
_READERS: dict[str, Callable[[str], Any]] = {"list": lambda text: text.split(","), "mapping": json.loads}
# A checkpoint like this is a file, so its absence is a mistake. Another may be a name, like lerobot/pi0.
_LIKE_A_PATH = re.compile(r"(/|\.\.?/).*|.*(/|\.(pt|pth|ckpt|zip|safetensors|pkl|npz|npy|bin|onnx|tar|h5))")


def without_unusable_defaults(job: Job, chosen: Callable[[str], str]) -> Job:
    """Our `train` and `demos` are no default for a policy or a simulator that cannot use what they make.

    `chosen` gives the text of a JOB.PARAMETER, before its placeholders are filled.
    """
    policy, tasks = chosen(f"{job.name}.policy"), chosen(f"{job.name}.tasks").strip("[]").split(",")
    if (not policy or is_own_policy(policy)) and all(simulator_of(task) == MANISKILL for task in tasks):
        return job
    return without_defaults(job, ("checkpoint", "dataset"))


@lru_cache(16)
def without_defaults(job: Job, names: tuple[str, ...]) -> Job:
    """Drop these parameters' built-in defaults. A project's own stay."""
    params = dict(job.params)
    for name in names:
        if (default := params[name].default) and default.where.startswith(BUILT_IN):
            params[name] = params[name]._replace(default=None)
    return replace(job, params=params)


def completed(group: Group, project: Path) -> Group:
    """Check the settings, and add what follows from them: the packages, the inputs and the shards."""
    choices = RolloutChoices.of(settings_of(group))
    try:
        choices.check()
    except BadSetting as error:
        raise setting_error(group, error) from None
    if group.server:
        _check_server(group, group.server)
    _check_tasks_are_recorded(group)
    job = requiring(group.job, tuple(choices.packages))
    checkpoint = group.values["checkpoint"]
    is_name = checkpoint and not _is_on_disk(checkpoint, choices, project)
    inputs = [path for path in group.inputs if not (is_name and checkpoint and path.text == checkpoint.text)]
    return _in_shards(replace(group, job=job, inputs=tuple(inputs)))


@lru_cache(16)  # So that the points of a sweep share one job.
def requiring(job: Job, packages: tuple[str, ...]) -> Job:
    """A project's own `requires` stays."""
    return replace(job, requires=packages) if job.requires == ("torch", "mani_skill") else job


def settings_of(group: Group) -> dict[str, Any]:
    """The parameters that have a value, much as the program will read them."""
    settings: dict[str, Any] = {}
    for name, value in group.values.items():
        if value:
            text, kind = as_written(value.text), group.job.params[name].type
            plain = text if value.number is None else value.number
            settings[name] = _READERS[kind](text) if kind in _READERS else plain
    return settings


def setting_error(group: Group, error: BadSetting) -> InputError:
    value = group.values[error.name]
    place = value.where if value and not value.where.startswith(BUILT_IN) else group.job.name
    return InputError(f"{place}: {error}")


def recorded_tasks(group: Group) -> list[str]:
    """The tasks in the group's dataset, if that is the one of `demos`."""
    dataset = group.values["dataset"]
    if not dataset or as_written(dataset.text) != "{{ demos.out }}":
        return []
    demos = next((up for up in with_upstream(group) if up.job.name == "demos" and up.job.is_built_in), None)
    tasks = demos and demos.values.get("tasks")
    return as_written(tasks.text).split(",") if tasks else []


def _is_on_disk(checkpoint: ResolvedValue, choices: RolloutChoices, project: Path) -> bool:
    """Otherwise it is a name that only the policy understands. To tell, planning looks at the disk here."""
    text = as_written(checkpoint.text)
    if is_pattern(text) or not (is_own_policy(choices.policy) or is_served(choices.policy)):
        return True
    if isinstance(checkpoint.text[0], str) and "://" in text:
        return False
    is_literal, first_folder = checkpoint.text == (text,), project / text.partition("/")[0]
    return not is_literal or bool(_LIKE_A_PATH.fullmatch(text)) or os.path.lexists(first_folder)


def _check_server(group: Group, server: Group) -> None:
    policy, checkpoint = group.values["policy"], group.values["checkpoint"]
    if not policy or not is_served(as_written(policy.text)):
        return
    if PORT not in policy.text:
        raise InputError(
            f"{policy.where}: the job starts its own server, on a free port. Write the policy as "
            f"{as_written(policy.text).partition(':')[0]}://127.0.0.1:{{{{ port }}}}"
        )
    if (
        checkpoint
        and to_string_template(checkpoint.text) not in server.shell_text()
        and not any(as_written(checkpoint.text) in as_written(text) for text in server.env.values())
    ):
        raise InputError(
            f"{checkpoint.where}: the server is never told of this checkpoint. Put {{{{ checkpoint }}}} in "
            "server.command, or leave checkpoint= empty."
        )


def _check_tasks_are_recorded(group: Group) -> None:
    """Otherwise `demos` and `train` would run before the mistake shows."""
    tasks, known = group.values["tasks"], recorded_tasks(group)
    if not (tasks and known):
        return
    for task in as_written(tasks.text).split(","):
        if unversioned(task) not in map(unversioned, known):
            raise InputError(
                f'{tasks.where}: unknown task "{task}" in the dataset of `demos`. {suggest(task, known)} '
                f"For another task of ManiSkill, leave dataset= empty. For Gymnasium's, write gym:{task}."
            )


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
