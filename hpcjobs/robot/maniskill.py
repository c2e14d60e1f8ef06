"""Builds ManiSkill environments: without Vulkan, without prompts, and with errors that say what to do."""

import functools
import os
import pickle
import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch

from hpcjobs import lighting
from hpcjobs.robot.tasks import Task

from .program import InputError, first_line, suggest

with warnings.catch_warnings():
    # SAPIEN warns about Vulkan and pinocchio on import, whether or not anything will need them.
    warnings.simplefilter("ignore")
    import mani_skill.envs
    import sapien as sapien
    from mani_skill.utils import download_asset
    from mani_skill.utils.logging_utils import logger
    from mani_skill.utils.registration import REGISTERED_ENVS
    from mani_skill.utils.structs import Pose as Pose

VERSION: str = mani_skill.__version__
SAPIEN_VERSION: str = sapien.__version__


# Several of ManiSkill's own tasks would log this harmless line at every episode.
logger.addFilter(lambda record: not record.getMessage().startswith("No initial pose set"))

_MAKERS_OF_MATERIALS = (
    "sapien.render",
    "sapien.pysapien.render",
    "sapien.wrapper.urdf_loader",
    "mani_skill.utils.building._mjcf_loader",
)
_find_component = sapien.Entity.find_component_by_type


class _Invisible:
    """Stands in for a material, a texture or a visual shape of a scene that is never drawn."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "_Invisible":
        return self

    def __iter__(self) -> Iterator["_Invisible"]:
        return iter(())

    __getattr__ = __getitem__ = __call__


def _component_or_invisible(entity: Any, kind: type) -> Any:
    # PushT paints its table through this component.
    return _Invisible() if kind is sapien.render.RenderBodyComponent else _find_component(entity, kind)


@contextmanager
def headless() -> Iterator[None]:
    """With `render_backend="none"` ManiSkill still makes materials, and making one opens a Vulkan device."""
    with ExitStack() as patches:
        for module, name in product(_MAKERS_OF_MATERIALS, ("RenderMaterial", "RenderTexture2D")):
            # Python 3.10's mock.patch goes by attributes, and `mani_skill.utils` names another module.
            patches.enter_context(mock.patch.object(pkgutil.resolve_name(module), name, _Invisible))
        patches.enter_context(
            mock.patch.object(sapien.Entity, "find_component_by_type", _component_or_invisible)
        )
        yield


def make_env(task: Task, **options: Any) -> Any:
    """The bare environment: no wrapper ends an episode, and no reward is computed if the task allows."""

    # ManiSkill would ask on stdin, and exit with status 0 on a "no".
    def refuse_download(question: str) -> NoReturn:
        asset = question.split()[1] if question.startswith("Robot ") else task.name
        raise InputError(
            f"{task.name} needs assets that are not in {mani_skill.ASSET_DIR}. On a machine with internet, "
            f"run: python -m mani_skill.utils.download_asset {asset}"
        )

    rewards = _registration(task).cls.SUPPORTED_REWARD_MODES
    reward_mode = "none" if "none" in rewards else rewards[0]
    arguments = {**task.env_kwargs, "control_mode": task.control_mode, "reward_mode": reward_mode, **options}
    with mock.patch.object(download_asset, "prompt_yes_no", refuse_download):
        try:
            return _registration(task).make(**arguments)
        except (AssertionError, TypeError) as error:
            raise InputError(
                f"ManiSkill {VERSION} cannot build {task.name} with control mode {task.control_mode} and "
                f"{dict(task.env_kwargs)}: {first_line(error)}. Check the .json beside the dataset's .h5."
            ) from error


def episode_steps(task: Task) -> int:
    steps: int | None = task.max_episode_steps or _registration(task).max_episode_steps
    if not steps:
        raise InputError(f"{task.name} has no limit on an episode's steps. Give --max-episode-steps.")
    return steps


def builds_at_random(env: Any) -> bool:
    """Whether the seed decides the task's objects, lights or cameras. Reset `env` afterwards."""

    def generators() -> bytes:
        return pickle.dumps([torch.get_rng_state().numpy(), env._episode_rng, env._batched_episode_rng.rngs])

    before = generators()
    env._reconfigure({})
    return generators() != before


def gpu_physics_library() -> Path:
    return Path.home() / ".sapien" / "physx" / str(sapien.physx.version()) / "libPhysXGpu_64.so"


def renderer_problem(backend: str) -> str | None:
    """Why `backend` cannot draw, or None. This opens Vulkan, so call it in a process that will not fork."""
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
    """How `backend` draws, as a value of `container.render`."""
    if backend != "cpu":
        return None if backend == "none" else "gpu"
    return "software-unlit" if os.environ.get("HPCJOBS_RENDER") == "software-unlit" else "software"


@functools.cache
def open_software_renderer() -> Any:
    """The cache keeps it open: SAPIEN would close it with the last scene, and a first frame takes 12 s."""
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
