"""Draws a simulator's states, in a copy of the scene that is never stepped.

ManiSkill draws a physx_cuda scene only through CUDA's Vulkan interop, which neither lavapipe nor a MIG slice
has. A copy on physx_cpu draws anywhere. It also loads its meshes once, though the physics is rebuilt for
each episode.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import imageio.v3
import numpy as np
import torch

from ... import lighting
from ...records.atomic import atomic_path
from ..devices import require_cuda
from ..program import InputError, suggest
from . import maniskill
from .fast import why_unsupported
from .tasks import Array, EnvState, ObservationSpec, Task, Tree, View, flatten, map_leaves

_VIDEO_SIZE = 256


@dataclass(frozen=True)
class RenderConfig:
    task: Task
    obs_spec: ObservationSpec
    render_backend: str


class Renderer:
    def __init__(self, config: RenderConfig) -> None:
        self.config = config
        self._seed: int | None = None
        try:
            self._env = _build(config, _sensor_configs(config))
        except AttributeError:
            # ManiSkill takes the name of an unknown camera for a setting of all cameras.
            _check_cameras(config, _build(config, {}))
            raise
        _check_cameras(config, self._env)
        self.cameras: list[str] = list(self._env.scene.sensors)
        is_known = why_unsupported(config.task.name, self._env) is None
        self._rebuilds = not is_known and maniskill.builds_at_random(self._env)

    def view(self, seed: int, env_state: EnvState) -> View:
        self._set_state(seed, env_state.state)
        spec, sensors = self.config.obs_spec, self._env.scene.sensors
        # ManiSkill would draw all of the task's cameras.
        with mock.patch.dict(sensors, {name: sensors[name] for name in spec.cameras}, clear=True):
            seen = self._env.get_obs()
        state = env_state.observation
        if "state" not in spec.obs_mode:
            # Take the keys from this scene, but the values from the physics, which knows the contacts.
            state = {"agent": state["agent"], "extra": {key: state["extra"][key] for key in seen["extra"]}}
        pictures = {
            "images" if kind == "rgb" else kind: {
                n: _picture(own[kind]) for n, own in seen["sensor_data"].items()
            }
            for kind in spec.pictures
        }
        params = map_leaves(_picture, seen["sensor_param"])
        return View(
            flatten(state), state, camera_params=params, instruction=env_state.instruction, **pictures
        )

    def record_video(self, seed: int, states: Sequence[Tree], path: Path) -> None:
        frames = np.stack(list(self._frames(seed, states)))
        with atomic_path(path, single_writer=True) as draft:
            imageio.v3.imwrite(draft, frames, plugin="FFMPEG", fps=self._env.control_freq)

    def close(self) -> None:
        self._env.close()

    def _frames(self, seed: int, states: Sequence[Tree]) -> Iterator[Array]:
        camera = next(iter(self._env.scene.human_render_cameras))
        for state in states:
            self._set_state(seed, state)
            yield _picture(self._env.render_rgb_array(camera))

    def _set_state(self, seed: int, state: Tree) -> None:
        if seed != self._seed:
            # The reset's own picture is not needed.
            with mock.patch.object(self._env, "get_obs"):
                self._env.reset(seed=seed, options={"reconfigure": self._rebuilds})
            self._seed = seed
        self._env.set_state_dict(map_leaves(lambda leaf: torch.tensor(leaf)[None], state))


def _build(config: RenderConfig, sensor_configs: dict[str, Any]) -> Any:
    if config.render_backend == "cpu":
        maniskill.open_software_renderer()
    return maniskill.make_env(
        config.task,
        obs_mode="+".join(config.obs_spec.pictures) or "none",
        sim_backend="physx_cpu",
        render_backend=config.render_backend,
        sensor_configs=sensor_configs,
        human_render_camera_configs={"width": _VIDEO_SIZE, "height": _VIDEO_SIZE},
    )


def _check_cameras(config: RenderConfig, env: Any) -> None:
    for name in config.obs_spec.cameras:
        if name not in env.scene.sensors:
            advice = suggest(name, env.scene.sensors)
            if re.search("hand|wrist", name) and env.agent.uid == "panda":
                advice = "For one on the wrist, called hand_camera: env_kwargs='{robot_uids: panda_wristcam}'"
            raise InputError(f'{config.task.name} has no camera "{name}" for the policy. {advice}')


def _picture(batch: torch.Tensor) -> Array:
    return batch[0].cpu().numpy().copy()


def _sensor_configs(config: RenderConfig) -> dict[str, Any]:
    """Return the dataset's camera settings, with the sizes that the policy asks for."""
    configs = dict(config.task.env_kwargs.get("sensor_configs") or {})
    for name, size in config.obs_spec.cameras.items():
        if size:
            configs[name] = {**configs.get(name, {}), "width": size[0], "height": size[1]}
    return configs


def check_render_backend(asked: str) -> str:
    """Check a value of --render-backend, and return its canonical name. This may touch CUDA."""
    backend = asked.removeprefix("sapien_").replace("gpu", "cuda")
    if not re.fullmatch(r"auto|none|cpu|cuda(:\d+)?", backend):
        raise InputError(f'unknown --render-backend "{asked}". Use auto, cpu, cuda, cuda:N or none.')
    if backend.startswith("cuda"):
        require_cuda("--render-backend", asked, instead="cpu")
    return backend


def open_renderer(_: object, asked: str, purpose: str) -> str:
    """Open Vulkan in a worker, and return the backend that it uses.

    Call it only if something will be drawn, so that a broken Vulkan does not stop other work.
    """
    if asked == "none":
        raise InputError(f"{purpose} needs a renderer, but --render-backend is none. Use auto.")
    if asked == "auto" and torch.cuda.is_available() and not maniskill.renderer_problem("cuda"):
        return "cuda"
    backend = "cpu" if asked == "auto" else asked
    if problem := maniskill.renderer_problem(backend):
        raise InputError(
            f'{purpose} needs a renderer, but Vulkan has no usable "{backend}" device ({problem}). Install '
            "conda-forge's mesa-lavapipe, point VK_ICD_FILENAMES at its "
            "share/vulkan/icd.d/lvp_icd.x86_64.json, and use --render-backend cpu."
        )
    if maniskill.render_mode(backend) == "software":
        _require_lit_frames()
    return backend


def _require_lit_frames() -> None:
    maniskill.open_software_renderer()
    if (look := lighting.draw_test_frame(maniskill.sapien, maniskill.sapien.Device("cpu"))) != "lit":
        raise InputError(
            f"SAPIEN {maniskill.SAPIEN_VERSION} draws {look} frames on the CPU, even with its shaders "
            "repaired. Install sapien==3.0.3 and mesa-lavapipe 26.2.3."
        )
