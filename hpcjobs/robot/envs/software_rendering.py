"""Sets ManiSkill's cameras up for lavapipe: lit, quick to start, and on the fast path where that is right."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np
import torch

from ... import lighting
from ...training.progress import say, warn
from . import maniskill
from .fast_camera import COLOUR, POSITION, CannotDraw, FastCamera, Frame
from .maniskill import BaseEnv, sapien

# A fast frame is right if at most this share of its pixels is further than the tolerance from lavapipe's.
MAX_SHARE = 0.01
_LEVELS = _MILLIMETRES = 8
# How often a camera's frame is drawn again by lavapipe, which costs 10 to 20 fast ones.
CHECK_EVERY = 400
_TABLE_SIZE = 512


class SoftwareRendering:
    """Builds the environments of one task, and compares a sample of their fast frames with plain ones."""

    def __init__(self, task_name: str, fast: bool = True) -> None:
        self._task_name, self._fast = task_name, fast
        self._reasons: set[str] = set()
        self._frames = Counter[str]()
        self.differed = False
        """Whether a check found a difference. If so, the unchecked frames so far may be wrong."""

    @property
    def was_fast(self) -> bool:
        """Whether any frame has taken the fast path."""
        return bool(self._frames)

    def build(self, make: Callable[[], Any]) -> Any:
        """Return what `make` returns, which is an environment in any wrappers."""
        # The constructor already draws a frame, and each rebuild of the scene makes new cameras.
        stock = BaseEnv._setup_sensors
        with mock.patch.object(
            BaseEnv, "_setup_sensors", lambda env, options: self._set_up_cameras(env, stock, options)
        ):
            env = make()
        if isinstance(bare := env.unwrapped, BaseEnv):
            bare._setup_sensors = functools.partial(self._set_up_cameras, bare, type(bare)._setup_sensors)
        return env

    def _set_up_cameras(self, env: Any, stock: Callable[[Any, Any], None], options: Any) -> None:
        if not env.backend.render_device.is_cpu():
            stock(env, options)
            return
        maniskill.open_software_renderer()
        stock(env, options)
        for sensor in env.scene.human_render_cameras.values():
            sensor.camera.take_picture = _QuickStart(sensor.camera._render_cameras[0])
        for sensor in env.scene.sensors.values():
            if isinstance(sensor, maniskill.Camera):
                sensor.camera.take_picture = _QuickStart(sensor.camera._render_cameras[0])
                if self._fast:
                    self._speed_up(sensor)

    def _speed_up(self, sensor: Any) -> None:
        if reason := _why_unsupported(sensor):
            self._say_plain(reason)
            return
        camera, frame = sensor.camera, Frame()
        fast = FastCamera(camera._render_cameras[0], camera.take_picture)

        def get_picture(names: str | Sequence[str]) -> list[torch.Tensor]:
            return [torch.from_numpy(frame[name][None]) for name in np.atleast_1d(names)]

        camera.take_picture = lambda: frame.update(self._draw(sensor.uid, fast))
        camera.get_picture = get_picture

    def _draw(self, name: str, camera: FastCamera) -> Frame:
        if self.differed:
            return camera.draw_plain()
        try:
            frame = camera.draw()
        except CannotDraw as obstacle:
            self._say_plain(f"the fast path cannot draw {obstacle}")
            return camera.draw_plain()
        # The first frame is the constructor's, of a start that no episode has.
        self._frames[name] += 1
        if self._frames[name] % CHECK_EVERY != 2:
            return frame
        plain = camera.draw_plain()
        kind, share = max(differing_shares(frame, plain).items(), key=lambda item: item[1])
        if share <= MAX_SHARE:
            return frame  # Not the plain one, or the result would depend on which frames were checked.
        warn(
            f"plain lavapipe draws {self._task_name} from now on: in a checked frame of {name}, "
            f"the fast path's {kind} differed in {share:.1%} of the pixels"
        )
        self.differed = True
        return plain

    def _say_plain(self, reason: str) -> None:
        if reason not in self._reasons:
            say(f"plain lavapipe draws frames of {self._task_name}: {reason}")
        self._reasons.add(reason)


def differing_shares(frame: Frame, other: Frame) -> dict[str, float]:
    """Return the share of the pixels that differ by more than the tolerance, for each kind of picture."""
    colour, position = (abs(frame[name].astype(np.int32) - other[name]) for name in (COLOUR, POSITION))
    return {
        "colour": float((colour[..., :3] > _LEVELS).any(axis=2).mean()),
        "depth": float((position[..., 2] > _MILLIMETRES).mean()),
        "segmentation": float((position[..., 3] > 0).mean()),
    }


def _why_unsupported(sensor: Any) -> str | None:
    if (pack := sensor.config.shader_config.shader_pack) != "minimal":
        return f"the fast path cannot draw with the shader pack {pack}"
    if maniskill.render_mode("cpu") != "software":
        return "the fast path cannot draw unlit frames"
    if not find_spec("embreex"):
        return "the fast path needs a package. Run: pip install embreex"
    return maniskill.untested_version()


class _QuickStart:
    """A camera's `take_picture`. It computes the table for environment maps only if the scene has one."""

    def __init__(self, camera: Any) -> None:
        self._camera, self._has_table = camera, False
        lighting.skip_lookup_table(sapien, camera)

    def __call__(self) -> None:
        if not self._has_table and self._camera.entity.scene.render_system.cubemap:
            self._camera._internal_renderer.set_custom_texture("BRDFLUT", _lookup_table())
            self._has_table = True
        self._camera.take_picture()


@functools.cache
def _lookup_table() -> Any:
    return sapien.render.SapienRenderer(sapien.Device("cpu"))._internal_context.create_brdf_lut(_TABLE_SIZE)
