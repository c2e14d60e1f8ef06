"""Draws a simulator's states, in a copy of the scene.

ManiSkill draws a physx_cuda scene only through CUDA's Vulkan interop, which neither lavapipe nor a MIG slice
has. A copy on physx_cpu draws anywhere, and lets the physics do without meshes.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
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
from .reuse import watch_build
from .seeding import global_seed, seeded
from .shortcuts import shortcuts
from .software_rendering import SoftwareRendering
from .tasks import Array, EnvState, ObservationSpec, Task, Tree, View, flatten, map_leaves

_VIDEO_SIZE = 256
# In each worker. A scene takes about 4 MB and its pictures, since all share their meshes and textures.
_MAX_SCENES = 32


@dataclass(frozen=True)
class RenderConfig:
    task: Task
    obs_spec: ObservationSpec
    render_backend: str
    fast: bool = True
    """Whether frames on the CPU may take the fast path."""


@dataclass(frozen=True)
class DrawRequest:
    """One moment of an episode."""

    seed: int
    actions: Array
    """All that were taken before it."""
    env_state: EnvState


class _DrawnScene:
    """ManiSkill's own tasks change their looks only by moving things, so a state is enough to draw them.

    A user's may change colours, lights or cameras at any time. So it is rebuilt for each episode, and takes
    the episode's actions too.
    """

    def __init__(self, env: Any, builds_at_random: bool) -> None:
        self.env = env
        self._replays = not maniskill.is_stock(env)
        self._rebuilds = builds_at_random or self._replays
        self._seed: int | None = None
        self._taken = b""
        self.info: Tree = {}
        """Of the last reset or step. To judge a state again could move things, such as a cue."""

    def go_to(self, seed: int, actions: Array, state: Tree) -> None:
        actions = np.array(actions if self._replays else actions[:0], np.float32)
        if seed != self._seed or not actions.tobytes().startswith(self._taken):
            unseen = nullcontext() if self._replays else mock.patch.object(self.env, "get_obs")
            with seeded(global_seed(seed)), unseen:
                _, self.info = self.env.reset(seed=seed, options={"reconfigure": self._rebuilds})
            self._seed, self._taken = seed, b""
        if len(self._taken) < actions.nbytes:
            first = len(self._taken) // actions[0].nbytes
            with seeded(global_seed(seed) + first + 1):
                self._step_unseen(actions[first:])
            self._taken = actions.tobytes()
        self.env.set_state_dict(map_leaves(lambda leaf: torch.tensor(leaf)[None], state))

    def _step_unseen(self, actions: Array) -> None:
        """The task's observations get the pictures of the last frame."""
        with (
            mock.patch.object(self.env, "capture_sensor_data", lambda: None),
            mock.patch.object(self.env.scene, "update_render", lambda *args, **kwargs: None),
        ):
            for action in actions:
                self.info = self.env.step(torch.from_numpy(action[None]))[-1]


class Renderer:
    """Each episode of a batch has its own scene, since a change of episode costs more than a fast frame."""

    def __init__(self, config: RenderConfig) -> None:
        self.config = config
        self.software = SoftwareRendering(config.task.name, config.fast and bool(config.obs_spec.cameras))
        try:
            with watch_build(config.task) as build:
                env = self._build(_sensor_configs(config))
        except AttributeError:
            # ManiSkill takes the name of an unknown camera for a setting of all cameras.
            _check_cameras(config, self._build({}))
            raise
        _check_cameras(config, env)
        self.cameras: list[str] = list(env.scene.sensors)
        self._builds_at_random = build.is_random
        self._scenes = [_DrawnScene(env, build.is_random)]
        self._slots: dict[int, _DrawnScene] = {}

    @torch.inference_mode()
    def view(self, slot: int, request: DrawRequest) -> View:
        scene, env_state, spec = self._scene_of(slot), request.env_state, self.config.obs_spec
        with shortcuts() if self.software.was_fast else nullcontext():
            scene.go_to(request.seed, request.actions, env_state.state)
        env = scene.env
        sensors = env.scene.sensors
        # ManiSkill would draw all of the task's cameras.
        with mock.patch.dict(sensors, {name: sensors[name] for name in spec.cameras}, clear=True):
            seen = env.get_obs(scene.info)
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

    @torch.inference_mode()
    def record_video(self, seed: int, actions: Array, states: Sequence[Tree], path: Path) -> None:
        frames = np.stack(list(self._frames(seed, actions, states)))
        with atomic_path(path, single_writer=True) as draft:
            imageio.v3.imwrite(draft, frames, plugin="FFMPEG", fps=self._scenes[0].env.control_freq)

    def close(self) -> None:
        for scene in self._scenes:
            scene.env.close()

    def _frames(self, seed: int, actions: Array, states: Sequence[Tree]) -> Iterator[Array]:
        scene = self._scene_of(0)
        for step, state in enumerate(states):
            scene.go_to(seed, actions[:step], state)
            yield _picture(scene.env.render_rgb_array(next(iter(scene.env.scene.human_render_cameras))))

    def _scene_of(self, slot: int) -> _DrawnScene:
        if slot not in self._slots:
            number = len(self._slots) % _MAX_SCENES
            if number == len(self._scenes):
                env = self._build(_sensor_configs(self.config))
                self._scenes.append(_DrawnScene(env, self._builds_at_random))
            self._slots[slot] = self._scenes[number]
        return self._slots[slot]

    def _build(self, sensor_configs: dict[str, Any]) -> Any:
        return self.software.build(
            lambda: maniskill.make_env(
                self.config.task,
                obs_mode="+".join(self.config.obs_spec.pictures) or "none",
                sim_backend="physx_cpu",
                render_backend=self.config.render_backend,
                sensor_configs=sensor_configs,
                human_render_camera_configs={"width": _VIDEO_SIZE, "height": _VIDEO_SIZE},
            )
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
