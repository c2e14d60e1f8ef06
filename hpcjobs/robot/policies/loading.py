"""Imports a user's policy, and checks any policy against the protocol."""

import importlib
import os
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..envs.tasks import Array, ObservationSpec
from ..policy import Observation, Policy
from ..program import InputError, first_line, suggest

_OBS_MODES = ("state", "rgb", "state+rgb")


class CheckedPolicy:
    """Wraps a policy, so that a wrong shape or a NaN becomes an error and not a low score."""

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy, self.name = policy, name
        for member in ("obs_mode", "control_mode", "reset", "act"):
            if not hasattr(policy, member):
                raise InputError(f"{name}: the policy has no `{member}`. See hpcjobs.robot.policy.Policy.")
        if policy.obs_mode not in _OBS_MODES:
            raise InputError(f'{name}: unknown obs_mode "{policy.obs_mode}". Use {", ".join(_OBS_MODES)}.')
        self.control_mode = policy.control_mode
        self.obs_spec = ObservationSpec(
            policy.obs_mode, {} if policy.obs_mode == "state" else self._cameras()
        )

    def reset(self, observations: Sequence[Observation]) -> None:
        # This makes a policy that samples from the global generators repeatable after an interruption.
        seed_generators(observations[0].seed)
        self._policy.reset(observations)

    def act(self, observations: Sequence[Observation], action_size: int) -> Array:
        with torch.no_grad():
            chunks = self._to_array(self._policy.act(observations))
        where = f"on {observations[0].task} at step {observations[0].step}"
        if chunks.ndim != 3 or not chunks.size or chunks.shape[::2] != (len(observations), action_size):
            raise InputError(
                f"{self.name}: the actions {where} have the shape {chunks.shape}. For {self.control_mode}, "
                f"return (episodes, h, action size) = ({len(observations)}, h, {action_size})."
            )
        if not np.isfinite(chunks).all():
            raise InputError(
                f"{self.name}: the actions {where} hold NaN or infinity. Check its weights and inputs."
            )
        return chunks

    def _to_array(self, chunks: Any) -> Array:
        try:
            return np.asarray(
                chunks.detach().float().cpu() if torch.is_tensor(chunks) else chunks, np.float32
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.name}: act returned a {type(chunks).__name__}. Return one array or tensor of shape "
                "(episodes, h, action size)."
            ) from error

    def _cameras(self) -> dict[str, tuple[int, int] | None]:
        cameras = getattr(self._policy, "cameras", None)
        if cameras and isinstance(cameras, list | tuple):
            return dict.fromkeys(map(str, cameras))
        if cameras and isinstance(cameras, Mapping) and all(map(_is_size, cameras.values())):
            return {name: (size[0], size[1]) for name, size in cameras.items()}
        raise InputError(
            f'{self.name}: a policy that sees images needs `cameras`, such as ["base_camera"] or '
            '{"base_camera": (width, height)}.'
        )


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**32)


def import_factory(spec: str) -> Callable[[str, str], Policy]:
    module_name, _, name = spec.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise InputError(
            f'--policy "{spec}" is not module:factory. For make() in lab/net.py, use lab.net:make.'
        )
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise InputError(
            f"--policy {spec}: {first_line(error)}. Make it importable from {os.getcwd()}."
        ) from error
    factories: dict[str, Callable[[str, str], Policy]] = {
        key: value for key, value in vars(module).items() if callable(value)
    }
    if name not in factories:
        raise InputError(
            f'--policy {spec}: {module.__file__} has no factory "{name}". {suggest(name, factories)}'
        )
    return factories[name]


def _is_size(size: object) -> bool:
    return (
        isinstance(size, list | tuple) and len(size) == 2 and all(isinstance(n, int) and n > 0 for n in size)
    )
