"""Finds the policy that the settings name, and checks any policy against the protocol."""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...rollout_names import BASELINES, is_own_policy, is_served
from ..envs.tasks import Array, ObservationSpec, SeenStarts
from ..policy import Observation, Policy
from ..program import InputError, fingerprint, import_users_function, import_users_module
from ..settings import EvalSettings, RlSettings

_OBS_MODES = ("state", "rgb", "depth", "segmentation")


@dataclass(frozen=True)
class PolicySource:
    """A policy that has yet to be loaded on a device. Only a checkpoint of ours tells `tasks` and `seen`."""

    name: str
    load: Callable[[str], Policy]
    checkpoint: str | None
    checkpoint_digest: str | None
    code_digest: str | None = None
    tasks: Sequence[str] = ()
    seen: Mapping[str, SeenStarts] = field(default_factory=dict)


def find_policy(settings: EvalSettings, checkpoint: str | None) -> PolicySource:
    name = settings.policy
    is_file = checkpoint and (name in (None, *BASELINES) or os.path.exists(checkpoint))
    digest = _checkpoint_digest(Path(str(checkpoint))) if is_file else None
    if name is None:
        from .network import ClonedPolicy, load_checkpoint

        path = Path(str(checkpoint))
        saved = load_checkpoint(path)
        return PolicySource(
            str(path),
            lambda device: ClonedPolicy(saved, path, device),
            checkpoint,
            digest,
            tasks=list(saved.layout.state_sizes),
            seen=saved.starts,
        )
    if name in BASELINES:
        from .baselines import BaselinePolicy

        return PolicySource(
            name, lambda device: BaselinePolicy(name, Path(str(checkpoint)), device), checkpoint, digest
        )
    if is_served(name):
        from .served import connect_policy, steady_name

        return PolicySource(steady_name(name), lambda _: connect_policy(settings), checkpoint, digest)
    factory, file = import_factory(name), sys.modules[name.partition(":")[0]].__file__
    code_digest = fingerprint(Path(file)) if file else None
    return PolicySource(name, lambda device: factory(checkpoint, device), checkpoint, digest, code_digest)


def _checkpoint_digest(path: Path) -> str:
    try:
        return fingerprint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check --checkpoint, or train it first.") from error


def users_imports(settings: EvalSettings | RlSettings) -> Callable[[], None] | None:
    """Return what imports the user's modules, which may register tasks. It can be sent to a worker."""
    policy = settings.policy if is_own_policy(settings.policy) else None
    return partial(_import, settings.imports or (), policy) if settings.imports or policy else None


def _import(modules: Sequence[str], policy: str | None) -> None:
    for name in modules:
        import_users_module(name, f"--imports {name}")
    if policy:
        import_factory(policy)


def import_factory(spec: str) -> Callable[[str | None, str], Policy]:
    return import_users_function(spec, "--policy", "factory", ["checkpoint", "device"])


class CheckedPolicy:
    """Wraps a policy, so that a wrong shape or a NaN becomes an error and not a low score."""

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy: Any = policy
        self.name = name
        for member in ("obs_mode", "act"):
            if not hasattr(policy, member):
                raise InputError(f"{name}: the policy has no `{member}`. See hpcjobs.robot.policy.Policy.")
        parts = str(policy.obs_mode).split("+")
        if not set(parts) <= set(_OBS_MODES):
            raise InputError(
                f'{name}: unknown obs_mode "{policy.obs_mode}". Use {", ".join(_OBS_MODES)}, or several '
                "joined by +."
            )
        self.obs_spec = ObservationSpec(policy.obs_mode, {} if parts == ["state"] else self._cameras())
        self.control_mode: str | None = getattr(policy, "control_mode", None)
        # Anything but a number is the policy's own business, such as a list of its past observations.
        history = getattr(policy, "history", None)
        self.history = max(1, int(history)) if isinstance(history, int | np.integer) else 1
        self.overlap = getattr(policy, "overlap", None) is True

    def reset(self, observations: Sequence[Observation]) -> None:
        # This makes a policy that samples from the global generators repeatable after an interruption.
        seed_generators(observations[0].seed)
        if hasattr(self._policy, "reset"):
            self._policy.reset(observations)

    def act(self, observations: Sequence[Observation], action_size: int) -> Array:
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            chunks = self._to_array(self._policy.act(observations))
        where = f"on {observations[0].task} at step {max(seen.step for seen in observations)}"
        if chunks.ndim != 3 or not chunks.size or chunks.shape[::2] != (len(observations), action_size):
            if is_served(self.name):
                raise InputError(
                    f"{self.name}: the actions {where} have the shape {chunks.shape[1:]}. Make it send "
                    f"(h, {action_size}){', or correct control_mode' if self.control_mode else ''}."
                )
            mode = f"For {self.control_mode}, return" if self.control_mode else "Return"
            advice = ", or correct control_mode" if self.control_mode and chunks.ndim == 3 else ""
            raise InputError(
                f"{self.name}: the actions {where} have the shape {chunks.shape}. {mode} "
                f"(episodes, h, action size) = ({len(observations)}, h, {action_size}){advice}."
            )
        if not np.isfinite(chunks).all():
            raise InputError(
                f"{self.name}: the actions {where} hold NaN or infinity. Check its weights and inputs."
            )
        return chunks

    def close(self) -> None:
        """Also lets go of the policy, so that the next checkpoint has its memory."""
        policy, self._policy = self._policy, None
        if callable(getattr(policy, "close", None)):
            policy.close()

    def _to_array(self, chunks: Any) -> Array:
        try:
            return np.array(
                chunks.detach().float().cpu().numpy() if hasattr(chunks, "detach") else chunks, np.float32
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
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed % 2**32)


def _is_size(size: object) -> bool:
    return (
        isinstance(size, list | tuple) and len(size) == 2 and all(isinstance(n, int) and n > 0 for n in size)
    )
