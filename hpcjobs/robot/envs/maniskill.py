"""Imports ManiSkill quietly, builds its environments with no prompts, and checks its back ends."""

import ast
import functools
import inspect
import logging
import os
import re
import textwrap
import warnings
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from ... import lighting
from ...training.progress import say
from ..devices import require_cuda
from ..program import InputError, first_line, suggest
from .tasks import Task

with warnings.catch_warnings():
    # SAPIEN warns about Vulkan and pinocchio on import, whether or not anything will need them.
    warnings.simplefilter("ignore")
    import mani_skill.envs
    import sapien as sapien
    from mani_skill.agents.base_agent import BaseAgent as BaseAgent
    from mani_skill.agents.robots.panda import Panda as Panda
    from mani_skill.envs.sapien_env import BaseEnv as BaseEnv
    from mani_skill.envs.scene import ManiSkillScene as ManiSkillScene
    from mani_skill.sensors.camera import Camera as Camera
    from mani_skill.utils import download_asset
    from mani_skill.utils.geometry import rotation_conversions as rotation_conversions
    from mani_skill.utils.logging_utils import logger
    from mani_skill.utils.registration import REGISTERED_ENVS
    from mani_skill.utils.structs import Actor as Actor
    from mani_skill.utils.structs import Articulation as Articulation
    from mani_skill.utils.structs import Pose as Pose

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

_PHYSX_RELEASES = "https://github.com/sapien-sim/physx-precompiled/releases/download"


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
    arguments = {
        "reward_mode": reward_mode,
        **task.env_kwargs,
        "control_mode": task.control_mode or None,
        **options,
    }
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


def dense_reward_mode(task: Task) -> str | None:
    """Return the `reward_mode` of the task's dense reward, if it has one. A class may only claim to."""
    kind = task_class(task)
    for mode in ("normalized_dense", "dense"):
        method = f"compute_{mode}_reward"
        if mode in kind.SUPPORTED_REWARD_MODES and getattr(kind, method) is not getattr(BaseEnv, method):
            return mode
    return None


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
