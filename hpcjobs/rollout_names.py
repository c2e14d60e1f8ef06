"""What the settings of `eval-rollout` name, and which of them cannot go together.

`submit` and the program both ask here, so that a mistake is refused before the queue and in the same words.
"""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MANISKILL = "maniskill"
BASELINES = ("maniskill:ppo", "maniskill:sac", "maniskill:bc")
# The package that each simulator of ours needs, and the extra that installs it.
SIMULATOR_PACKAGES = {MANISKILL: ("torch", "mani_skill"), "gym": ("gymnasium",), "metaworld": ("metaworld",)}
CLIENT_PACKAGES = ("websockets", "msgpack")
EXTRAS = {
    **dict.fromkeys(("torch", "mani_skill", "h5py"), "robot"),
    **dict.fromkeys(CLIENT_PACKAGES, "servers"),
    "gymnasium": "gym",
    "metaworld": "metaworld",
}

SERVER_ADDRESS = re.compile(
    r"(?P<protocol>openpi|vla-eval)://(?P<host>\[[0-9a-f:]+\]|[\w.-]+):(?P<port>.+?)/?"
)
SUCCESS_TEST = re.compile(
    r"auto|none|terminated|truncated|return *>= *(?P<level>\S+)"
    r"|info\.(?P<key>[^<>=]*[^<>= ])(?: *(?P<sign>[<>])= *(?P<bound>\S+))?"
)
OBSERVATION_SOURCE = re.compile(
    r"instruction|task|step|seed|(?P<picture>images|depth|segmentation)\.(?P<camera>.+)"
    r"|state(?:\.(?P<part>[^\[]+))?(?:\[(?P<first>-?\d+)?:(?P<last>-?\d+)?\])?"
)
_MODULE = r"[^\W\d]\w*(\.(?!py:)[^\W\d]\w*)*"  # net.py is the name of a file.
FUNCTION_NAME = re.compile(rf"{_MODULE}:[^\W\d]\w*")
# Arguments of an environment that have a setting of their own, or that the evaluation decides.
_OWN_ENV_KWARGS = {
    "max_episode_steps": "Set max_episode_steps.",
    "render_mode": "Frames are drawn whenever the policy or a video needs them.",
}
_OWN_MANISKILL_KWARGS = {
    "control_mode": "The policy gives it, or set control_mode.",
    "obs_mode": "The policy gives it.",
    "num_envs": "Set group_batch_size.",
    "sim_backend": "Set sim_backend.",
    "render_backend": "Set render_backend.",
}


class BadSetting(ValueError):
    """The message has the fix. `name` is the setting to look at."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def simulator_of(task: str) -> str:
    """Such as `gym` for gym:CartPole-v1. Any but ours is a module of the user's."""
    return task.partition(":")[0] if ":" in task else MANISKILL


def unversioned(task: str) -> str:
    return re.sub(r"-v\d+$", "", task)


def is_served(policy: str | None) -> bool:
    return "://" in (policy or "")


def is_own_policy(policy: str | None) -> bool:
    """Whether it names a factory in the user's code."""
    return bool(policy) and not is_served(policy) and policy not in BASELINES


def is_pattern(checkpoint: str | None) -> bool:
    return "*" in (checkpoint or "")


def install_advice(packages: Sequence[str]) -> str:
    extras = ",".join(dict.fromkeys(EXTRAS[name] for name in packages))
    return f"Install the {extras} extra. In hpcjobs' checkout: pip install '.[{extras}]'"


def observation_sources(keys: Mapping[str, Any]) -> Iterator[Any]:
    """The leaves of `observation_keys`."""
    for value in keys.values():
        if isinstance(value, dict):
            yield from observation_sources(value)
        else:
            yield from value if isinstance(value, list) and value else [value]


def parse_image_size(text: str) -> tuple[int, int]:
    """Width and height, from `224` or `320x240`."""
    match = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text)
    if not match:
        raise BadSetting(
            "image_size", f'image_size is "{text}". Write one like 224, or a width and a height like 320x240.'
        )
    return int(match[1]), int(match[2] or match[1])


@dataclass(frozen=True)
class RolloutChoices:
    """The settings that can be judged without a simulator."""

    policy: str | None
    checkpoint: str | None
    has_dataset: bool
    tasks: Sequence[str]
    env_kwargs: Mapping[str, Any]
    control_mode: str | None
    success: str
    observation_keys: Mapping[str, Any]
    image_size: str | None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> RolloutChoices:
        """Take them from a job's parameters or a program's settings. None is a value that is not given."""
        checkpoint = values.get("checkpoint")
        return cls(
            policy=values.get("policy"),
            checkpoint=checkpoint and str(checkpoint),
            has_dataset=bool(values.get("dataset")),
            tasks=values.get("tasks") or (),
            env_kwargs=values.get("env_kwargs") or {},
            control_mode=values.get("control_mode"),
            success=values.get("success", "auto"),
            observation_keys=values.get("observation_keys") or {},
            image_size=values.get("image_size"),
        )

    @property
    def simulators(self) -> list[str]:
        return list(dict.fromkeys(map(simulator_of, self.tasks))) or [MANISKILL]

    @property
    def is_maniskill(self) -> bool:
        return MANISKILL in self.simulators

    @property
    def packages(self) -> list[str]:
        needed = [name for simulator in self.simulators for name in SIMULATOR_PACKAGES.get(simulator, ())]
        for_policy = CLIENT_PACKAGES if is_served(self.policy) else () if self.policy else ("torch",)
        return list(dict.fromkeys([*needed, *for_policy]))

    def check(self) -> None:
        """Raises BadSetting."""
        self.check_tasks()
        self._check_policy()
        self._check_server()

    def check_tasks(self) -> None:
        """Check what is played, whoever plays it."""
        self._check_names()
        self._check_success()
        if self.control_mode and not self.is_maniskill:
            raise BadSetting("control_mode", f"{self.tasks[0]} has no control modes. Remove control_mode.")
        own = _OWN_ENV_KWARGS | (_OWN_MANISKILL_KWARGS if self.is_maniskill else {})
        for key in own.keys() & self.env_kwargs.keys():
            raise BadSetting("env_kwargs", f"take {key} out of env_kwargs. {own[key]}")

    def _check_names(self) -> None:
        for task in self.tasks:
            if ":" in task and not re.fullmatch(rf"{_MODULE}:.+", task):
                raise BadSetting(
                    "tasks",
                    f'"{task}" is no task. Write one like PushCube, gym:CartPole-v1, metaworld:reach-v3 '
                    "or, for lab/sim.py, lab.sim:NAME.",
                )
            if task.startswith(f"{MANISKILL}:"):
                raise BadSetting("tasks", f"write the task {task} as {task.partition(':')[2]}.")
        if self.is_maniskill and len(self.simulators) > 1:
            raise BadSetting(
                "tasks", "ManiSkill's tasks cannot share a run with another simulator's. Submit each."
            )
        if self.has_dataset and not self.is_maniskill:
            raise BadSetting("dataset", f"{self.tasks[0]} takes no dataset. Leave that empty: dataset=")
        if self.policy and not (self.tasks or self.has_dataset):
            raise BadSetting(
                "policy", "with no dataset, name the tasks, like tasks=PushCube or tasks=gym:CartPole-v1."
            )

    def _check_policy(self) -> None:
        policy = self.policy
        if policy and policy.startswith(f"{MANISKILL}:") and policy not in BASELINES:
            raise BadSetting("policy", f'there is no policy "{policy}". Choose from {", ".join(BASELINES)}.')
        if policy and is_own_policy(policy) and not FUNCTION_NAME.fullmatch(policy):
            raise BadSetting(
                "policy",
                f'the policy "{policy}" is not module:factory. For make() in lab/net.py, use lab.net:make.',
            )
        if policy and not is_own_policy(policy) and not is_served(policy) and not self.checkpoint:
            raise BadSetting("policy", f"{policy} needs the baseline's file: checkpoint=PATH.")
        if not (policy or self.checkpoint):
            raise BadSetting(
                "checkpoint", "name a checkpoint of `train` or `rl`, or a policy like policy=module:factory."
            )
        if not self.is_maniskill and policy in BASELINES:
            raise BadSetting(
                "tasks",
                f"{policy} plays only ManiSkill's tasks. For {self.tasks[0]}, name a policy like "
                "policy=module:factory.",
            )

    def _check_server(self) -> None:
        if not self.policy or not is_served(self.policy):
            if self.observation_keys or self.image_size:
                name = "observation_keys" if self.observation_keys else "image_size"
                raise BadSetting(name, f"{name} is for a policy behind a server. Remove it.")
            return
        address = SERVER_ADDRESS.fullmatch(self.policy)
        port = address["port"] if address else ""
        if port != "{{ port }}" and not (port.isdecimal() and 0 < int(port) < 65536):
            raise BadSetting(
                "policy", f'the policy "{self.policy}" is not openpi://HOST:PORT or vla-eval://HOST:PORT.'
            )
        if is_pattern(self.checkpoint):
            raise BadSetting(
                "checkpoint",
                "a server loads one checkpoint. With `server:`, sweep over them: checkpoint=A,B,C.",
            )
        if self.is_maniskill and not (self.control_mode or self.has_dataset):
            raise BadSetting(
                "policy",
                "a server does not tell its control mode. Set it, like control_mode=pd_ee_delta_pose.",
            )
        if not self.observation_keys:
            raise BadSetting(
                "policy",
                "say what the server is sent, like observation_keys="
                "'{observation/image: images.base_camera, observation/state: state, prompt: instruction}'.",
            )
        for source in observation_sources(self.observation_keys):
            if not (isinstance(source, str) and OBSERVATION_SOURCE.fullmatch(source)):
                known = ["state", "instruction", "task", "step", "seed"]
                close = difflib.get_close_matches(str(source), known, 1)
                hint = f"Did you mean {close[0]}? " if close else ""
                raise BadSetting(
                    "observation_keys",
                    f'observation_keys has "{"" if source is None else source}". {hint}Use '
                    f"{', '.join(known)}, state.NAME, images.CAMERA, depth.CAMERA or segmentation.CAMERA.",
                )
        if self.image_size:
            parse_image_size(self.image_size)

    def _check_success(self) -> None:
        match = SUCCESS_TEST.fullmatch(self.success)
        try:
            is_valid = match and math.isfinite(float(match["level"] or match["bound"] or 0))
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BadSetting(
                "success",
                f'success is "{self.success}". Use auto, info.KEY, terminated, truncated, none, '
                "or a level like 'return>=475' or 'info.coverage>=0.9'.",
            )
        if self.is_maniskill and self.success != "auto":
            raise BadSetting("success", "ManiSkill's tasks have their own test of success. Remove success.")
