"""Builds ManiSkill environments without Vulkan or prompts, and steps them through ManiSkill's own code."""

import ast
import functools
import inspect
import logging
import os
import pkgutil
import random
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NoReturn, TypeAlias
from unittest import mock

import numpy as np
import torch

from ... import lighting
from ...training.progress import say
from ..devices import require_cuda
from ..program import InputError, first_line, suggest
from .tasks import Array, ChunkResult, EnvState, Start, Task, Tree, map_leaves, row, stack

with warnings.catch_warnings():
    # SAPIEN warns about Vulkan and pinocchio on import, whether or not anything will need them.
    warnings.simplefilter("ignore")
    import mani_skill.envs
    import sapien as sapien
    from mani_skill.agents.base_agent import BaseAgent as BaseAgent
    from mani_skill.agents.robots.panda import Panda as Panda
    from mani_skill.envs.sapien_env import BaseEnv as BaseEnv
    from mani_skill.envs.scene import ManiSkillScene
    from mani_skill.sensors.camera import Camera as Camera
    from mani_skill.utils import download_asset
    from mani_skill.utils.geometry import rotation_conversions as rotation_conversions
    from mani_skill.utils.logging_utils import logger
    from mani_skill.utils.registration import REGISTERED_ENVS
    from mani_skill.utils.structs import Actor as Actor
    from mani_skill.utils.structs import Articulation as Articulation
    from mani_skill.utils.structs import Pose as Pose

Patch: TypeAlias = tuple[Any, str, Any]
"""An owner, the name of one of its attributes, and another value for that."""

VERSION: str = mani_skill.__version__
SAPIEN_VERSION: str = sapien.__version__
# The fast paths use private parts of both, and the tests compare them with the plain path in these versions.
_TESTED_VERSIONS = {"ManiSkill": "3.0.1", "SAPIEN": "3.0.3"}

_logged: set[str] = set()


def _is_news(record: logging.LogRecord) -> bool:
    """ManiSkill repeats its warnings for each scene, and several of its own tasks give this harmless one."""
    message = record.getMessage()
    is_news = message not in _logged and not message.startswith("No initial pose set")
    _logged.add(message)
    return is_news


logger.addFilter(_is_news)

_MODULES_WITH_MATERIALS = (
    "sapien.render",
    "sapien.pysapien.render",
    "sapien.wrapper.urdf_loader",
    "mani_skill.utils.building._mjcf_loader",
)
_LIGHTS = ("set_ambient_light", "add_point_light", "add_directional_light", "add_spot_light")
_clear = BaseEnv._clear
_find_component = sapien.Entity.find_component_by_type

_PHYSX_RELEASES = "https://github.com/sapien-sim/physx-precompiled/releases/download"


class _NullVisual:
    """Stands in for a material, a texture or a visual shape of a scene that is never drawn."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "_NullVisual":
        return self

    def __iter__(self) -> Iterator["_NullVisual"]:
        return iter(())

    __getattr__ = __getitem__ = __call__


def _component_or_null(entity: Any, kind: type) -> Any:
    # PushT paints its table through this component.
    return _NullVisual() if kind is sapien.render.RenderBodyComponent else _find_component(entity, kind)


class _NullSensors(dict[str, Any]):
    def __missing__(self, name: str) -> _NullVisual:
        return _NullVisual()


def _clear_with_null_sensors(env: Any) -> None:
    _clear(env)
    env._sensors = _NullSensors()


_HEADLESS: list[Patch] = [
    *product(
        map(pkgutil.resolve_name, _MODULES_WITH_MATERIALS),
        ("RenderMaterial", "RenderTexture2D"),
        [_NullVisual],
    ),
    *product([ManiSkillScene], _LIGHTS, [_NullVisual]),
    (sapien.Entity, "find_component_by_type", _component_or_null),
    (BaseEnv, "_clear", _clear_with_null_sensors),
]


@contextmanager
def patched(patches: Sequence[Patch]) -> Iterator[None]:
    """Like `mock.patch.object` for each, which would take as long as a step."""
    originals = [(owner, name, vars(owner)[name]) for owner, name, _ in patches]
    for patch in patches:
        setattr(*patch)
    try:
        yield
    finally:
        for original in originals:
            setattr(*original)


@contextmanager
def headless() -> Iterator[None]:
    """Let a task make materials, and change its looks, lights and cameras, in a scene that has none.

    With `render_backend="none"` those calls would fail, or open a Vulkan device.
    """
    with patched(_HEADLESS):
        yield


def global_seed(episode_seed: int) -> int:
    """Return the seed for `seeded` in an episode's reset. Those after it are for the episode's chunks."""
    return (episode_seed + 1) * 1_000_003


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """ManiSkill seeds only torch, and only for a reset. A task may draw from any generator at any time."""
    pythons, numpys, torchs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
        torch.set_rng_state(torchs)


def make_env(task: Task, **options: Any) -> Any:
    """Build the bare environment. No wrapper ends an episode."""

    # ManiSkill would ask on stdin, and exit with status 0 on a "no".
    def refuse_download(question: str) -> NoReturn:
        asset = question.split()[1] if question.startswith("Robot ") else task.name
        raise InputError(
            f"{task.name} needs assets that are not in {mani_skill.ASSET_DIR}. On a machine with internet, "
            f"run: python -m mani_skill.utils.download_asset {asset}"
        )

    reward_mode = _reward_mode(task_class(task))
    arguments = {"reward_mode": reward_mode, **task.env_kwargs, "control_mode": task.control_mode, **options}
    with mock.patch.object(download_asset, "prompt_yes_no", refuse_download):
        try:
            return _registration(task).make(**arguments)
        except (AssertionError, TypeError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "registered agents" not in str(error):
                raise
            raise InputError(
                f"ManiSkill {VERSION} cannot build {task.name} with control mode {task.control_mode} and "
                f"{dict(task.env_kwargs)}: {first_line(error).rstrip('.')}. Check those, in the settings "
                "or in the .json beside the dataset's .h5."
            ) from error


@functools.cache
def _reward_mode(kind: Any) -> str:
    """Rewards are off, unless a user's task keeps something in them, such as the stage that it is in."""
    modes = kind.SUPPORTED_REWARD_MODES
    rewards = (kind.compute_dense_reward, kind.compute_normalized_dense_reward)
    own = (reward for reward in rewards if not reward.__module__.startswith("mani_skill."))
    return str("none" if "none" in modes and not any(map(_assigns_to_self, own)) else modes[0])


def _assigns_to_self(method: Any) -> bool:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    except (OSError, SyntaxError):
        return True
    targets = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(ast.unparse(target).startswith("self.") for target in targets)


def untested_version() -> str | None:
    """Return why the fast paths must not be used with what is installed, or None."""
    for package, found in (("ManiSkill", VERSION), ("SAPIEN", SAPIEN_VERSION)):
        if found != _TESTED_VERSIONS[package]:
            return f"the fast path is for {package} {_TESTED_VERSIONS[package]}, and this is {found}"
    return None


def task_names() -> list[str]:
    return list(REGISTERED_ENVS)


def episode_steps(task: Task) -> int:
    steps: int | None = task.max_episode_steps or _registration(task).max_episode_steps
    if not steps:
        raise InputError(f"{task.name} has no limit on an episode's steps. Give --max-episode-steps.")
    return steps


def is_stock(thing: object) -> bool:
    """A user's module can register its own class under one of ManiSkill's names."""
    return type(thing).__module__.startswith("mani_skill.")


def task_class(task: Task) -> Any:
    return _registration(task).cls


def gpu_physics_library() -> Path:
    return Path.home() / ".sapien" / "physx" / str(sapien.physx.version()) / "libPhysXGpu_64.so"


def renderer_problem(backend: str) -> str | None:
    """Return why `backend` cannot draw, or None. This opens Vulkan, so the process must not fork later."""
    try:
        sapien.render.set_log_level("off")
        device = sapien.Device(backend)
        # A process keeps the first device that it opens, so a MIG slice has to be ruled out before that.
        if device.is_cuda() and not device.can_render():
            return "this GPU has no graphics API"
        sapien.render.RenderSystem(device)
    except RuntimeError as error:
        return first_line(error)
    return None


def render_mode(backend: str) -> str | None:
    """Return how `backend` draws, as a value of `container.render`."""
    if backend != "cpu":
        return None if backend == "none" else "gpu"
    return "software-unlit" if os.environ.get("HPCJOBS_RENDER") == "software-unlit" else "software"


@functools.cache
def open_software_renderer() -> Any:
    """Open lavapipe, and keep it open through the cache.

    SAPIEN would close it with the last scene, and then load its shaders, meshes and textures again.
    """
    try:
        if render_mode("cpu") == "software":
            lighting.repair(sapien)
    except OSError as error:
        raise InputError(
            f"cannot write the repaired shaders to {error.filename}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write in."
        ) from error
    return sapien.render.RenderSystem(sapien.Device("cpu"))


def _registration(task: Task) -> Any:
    if task.name not in REGISTERED_ENVS:
        raise InputError(
            f'ManiSkill {VERSION} has no task "{task.name}". {suggest(task.name, REGISTERED_ENVS)}'
        )
    return REGISTERED_ENVS[task.name]


class PlainScene:
    """The plain path: any task, through ManiSkill's own `reset` and `step`. The fast path must match it."""

    @torch.inference_mode()
    def __init__(self, task: Task, size: int = 1, backend: str = "physx_cpu") -> None:
        self.task = task
        self.size = size
        with headless():
            self.env = make_env(
                task, num_envs=size, obs_mode="state_dict", sim_backend=backend, render_backend="none"
            )
            has_test = "success" in self.env.get_info()
        if not has_test or self.env.single_action_space.shape is None:
            raise InputError(
                f"{task.name} has no test of success, or has several robots. Leave it out with --tasks."
            )
        self.action_size = int(self.env.single_action_space.shape[0])

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start], rebuild: bool = True) -> list[EnvState]:
        """Without `rebuild`, contacts and solver caches carry over from the last episode."""
        self.env.reconfiguration_freq = 0
        with headless():
            observation, _ = self.env.reset(
                seed=[start.seed for start in starts], options={"reconfigure": rebuild}
            )
        states = [start.state for start in starts if start.state is not None]
        if not states:
            return self.env_states(observation)
        env_states = self.restore(states)
        self.env.agent.controller.reset()
        return env_states

    @torch.inference_mode()
    @headless()
    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        self.place(states)
        return self.env_states(self.env.get_obs())

    def place(self, states: Sequence[Tree]) -> None:
        try:
            state = map_leaves(self._tensor, stack(states))
            self.env.set_state_dict(state)
            # ManiSkill saves the target of a controller that has one, but does not restore it.
            if "controller" in state:
                self.env.agent.set_controller_state(state["controller"])
        except KeyError as error:
            raise InputError(
                f"the dataset's states of {self.task.name} name {error}, which ManiSkill {VERSION} "
                "does not build. Use the version that recorded them."
            ) from error

    @torch.inference_mode()
    @headless()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        successes, states = [], []
        ends: dict[int, tuple[int, EnvState]] = {}
        for count, actions in enumerate(self._tensor(chunks).unbind(dim=1), start=1):
            observation, success = self._step(actions)
            successes.append(success.clone())
            if keep_states:
                states.append(map_leaves(torch.clone, self.env.get_state_dict()))
            ending = set(success.nonzero()[:, 0].tolist()) if until_success else set()
            if count == chunks.shape[1]:
                ending = set(range(self.size))
            if ending := ending - ends.keys():
                env_states = self.env_states(self.env.get_obs() if observation is None else observation)
                ends |= {index: (count, env_states[index]) for index in ending}
            if len(ends) == self.size:
                break
        # What each step gave stays on the device until here.
        flags = torch.stack(successes, dim=1).bool().cpu().numpy()
        history = _to_arrays(map_leaves(lambda *steps: torch.stack(steps, dim=1), *states)) if states else {}
        return [
            ChunkResult(flags[index, :count], _rows(row(history, index), count if states else 0), end)
            for index, (count, end) in sorted(ends.items())
        ]

    def close(self) -> None:
        self.env.close()

    def _step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor]:
        """Return the observation, if one was computed, and each episode's success."""
        observation, _, _, _, info = self.env.step(actions)
        return observation, info["success"]

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.env.device)

    def env_states(self, observation: Tree) -> list[EnvState]:
        observations = _rows(_to_arrays(observation), self.size)
        return list(map(EnvState, observations, self.states(), self._instructions()))

    def states(self) -> list[Tree]:
        return _rows(_to_arrays(self.env.get_state_dict()), self.size)

    def _instructions(self) -> Sequence[str | None]:
        """Return each episode's instruction. A user's task may give a single one for the whole batch."""
        own = self.env.get_language_instruction() if hasattr(self.env, "get_language_instruction") else None
        return [own] * self.size if own is None or isinstance(own, str) else [str(text) for text in own]


def _rows(tree: Tree, count: int) -> list[Tree]:
    return [row(tree, index) for index in range(count)]


def _to_arrays(tensors: Tree) -> Tree:
    arrays: Tree = map_leaves(lambda tensor: tensor.cpu().numpy().copy(), tensors)
    return arrays


class BatchedScene(PlainScene):
    """A batch in one scene on physx_cuda.

    Every start must include its state, because ManiSkill draws a whole batch from the first seed.
    """

    lean = False
    """Build the scene once, and observe only at the end of a chunk.

    This is safe for the tasks that have rules: no seed changes what they build, and observing them
    has no side effects.
    """

    def reset(self, starts: Sequence[Start], rebuild: bool = True) -> list[EnvState]:
        return super().reset(starts, rebuild and not self.lean)

    def _step(self, actions: torch.Tensor) -> tuple[Any, torch.Tensor]:
        if not self.lean:
            return super()._step(actions)
        with mock.patch.object(self.env, "get_obs", lambda info, unflattened: None):
            return super()._step(actions)


def sim_backend_name(asked: str) -> str:
    """Return the canonical name for a value of --sim-backend."""
    # GPU physics has not been compared with the CPU's, so it is used only on request.
    backend = (
        "physx_" + asked.removeprefix("physx_").replace("gpu", "cuda") if asked != "auto" else "physx_cpu"
    )
    if not re.fullmatch(r"physx_(cpu|cuda(:\d+)?)", backend):
        raise InputError(f'unknown --sim-backend "{asked}". Use auto, physx_cpu, physx_cuda or physx_cuda:N.')
    return backend


def check_sim_backend(asked: str) -> None:
    """Check that the backend can run here. This may touch CUDA, so call it after the workers are forked."""
    backend, library = sim_backend_name(asked), gpu_physics_library()
    if backend != "physx_cpu":
        require_cuda("--sim-backend", asked, instead="physx_cpu")
        # SAPIEN would download it here, with no time-out and no lock against the other seeds.
        if not library.exists():
            raise InputError(
                f"--sim-backend {asked} needs {library}. Fetch it on the login node: "
                f"curl -fLO {_PHYSX_RELEASES}/{library.parent.name}/linux-so.zip && "
                f"python3 -m zipfile -e linux-so.zip {library.parent}"
            )
    say(f"sim backend: {backend}{' (auto)' if asked == 'auto' else ''}")
