"""Meta-World's tasks as simulators: `--tasks metaworld:NAME`. The goal is observed, as in MT10 and MT50."""

from collections.abc import Mapping
from typing import Any

import mujoco
from metaworld.env_dict import ALL_V3_ENVIRONMENTS, ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

from ..program import InputError, suggest
from .tasks import Array

_SIZE = (256, 256)
# Meta-World mounts these upside down. Some policies were trained on that, and some on turned pictures.
_CORNERS = ("corner", "corner2", "corner3", "corner4")
_UPRIGHT = "_upright"


def make(name: str) -> "MetaWorldSimulator":
    full = name if name in ALL_V3_ENVIRONMENTS else f"{name}-v3"
    if full not in ALL_V3_ENVIRONMENTS:
        raise InputError(f'Meta-World has no task "{name}". {suggest(name, ALL_V3_ENVIRONMENTS)}')
    return MetaWorldSimulator(full)


class MetaWorldSimulator:
    action_size = 4
    max_episode_steps = 500
    fps = 80
    cameras = (*(name + _UPRIGHT for name in _CORNERS), *_CORNERS, "topview", "behindGripper", "gripperPOV")

    def __init__(self, name: str) -> None:
        self.instruction = name.removesuffix("-v3").replace("-", " ")
        self._make_env: Any = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-goal-observable"]
        self._env: Any = None
        self._renderers: dict[tuple[int, int], Any] = {}

    def reset(self, seed: int) -> Any:
        # Meta-World's `reset` ignores its seed. An environment draws its start when it is built.
        self.close()
        self._env = self._make_env(seed=seed)
        return self._env.reset()[0]

    def step(self, action: Array) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        stepped: tuple[Any, float, bool, bool, Mapping[str, Any]] = self._env.step(action)
        return stepped

    def render(self, camera: str, size: tuple[int, int] | None) -> Array:
        width, height = size = size or _SIZE
        if size not in self._renderers:
            buffer = self._env.model.vis.global_
            buffer.offwidth, buffer.offheight = size
            try:
                self._renderers[size] = mujoco.Renderer(self._env.model, height, width)
            except (mujoco.FatalError, ImportError, AttributeError) as error:
                raise InputError(
                    f"MuJoCo cannot draw here ({error}). Install OSMesa (Debian's libosmesa6), or on a whole "
                    "GPU set MUJOCO_GL to egl in `env`."
                ) from error
        self._renderers[size].update_scene(self._env.data, camera.removesuffix(_UPRIGHT))
        picture: Array = self._renderers[size].render()
        return picture[::-1, ::-1] if camera.endswith(_UPRIGHT) else picture

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()
