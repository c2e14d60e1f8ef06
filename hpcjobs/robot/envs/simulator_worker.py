"""Runs simulators of the public protocol in a worker process. Each episode of a batch has a slot."""

import ctypes.util
import os
import random
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...records.atomic import atomic_path
from ...rollout_names import SUCCESS_TEST
from ..program import InputError, first_line, import_users_module, suggest
from ..simulator import Simulator
from .tasks import Array, ObservationSpec, Task, Tree, View, leaves, map_leaves, state_digest

_OURS = {"gym": "hpcjobs.robot.envs.gym", "metaworld": "hpcjobs.robot.envs.metaworld"}
_USUAL_SUCCESS_KEYS = ("success", "is_success")


def choose_mujoco_backend() -> None:
    """MuJoCo's default needs a display, and a MIG slice has no EGL. Call this before MuJoCo is imported."""
    if not (os.environ.get("MUJOCO_GL") or os.environ.get("DISPLAY")) and ctypes.util.find_library("OSMesa"):
        os.environ["MUJOCO_GL"] = "osmesa"


def simulator_module(name: str) -> ModuleType:
    module = import_users_module(_OURS.get(name, name), f"--tasks {name}:...")
    if not callable(getattr(module, "make", None)):
        advice = " For Gymnasium, write gym:ID." if name == "gymnasium" else ""
        raise InputError(f"{module.__file__} has no make(name). See hpcjobs.robot.simulator.{advice}")
    return module


@dataclass(frozen=True)
class SimulatorInfo:
    action_size: int
    max_episode_steps: int | None
    cameras: list[str]


@dataclass(frozen=True)
class EpisodeRequest:
    """`success` is the setting of that name."""

    slot: int
    task: Task
    seed: int
    success: str
    until_success: bool


@dataclass(frozen=True)
class EpisodeOutcome:
    """`success` has a flag for each step, or is None if the episode has no test of success."""

    steps: int
    success: Array | None
    final_state: str
    episode_return: float | None = None


@dataclass
class SimulatorEpisode:
    request: EpisodeRequest
    simulator: Simulator
    observation: Any = None
    actions: list[Array] = field(default_factory=list)
    flags: list[bool | None] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    info_keys: set[str] = field(default_factory=set)
    total: float = 0.0
    terminated: bool = False
    has_ended: bool = False

    def __post_init__(self) -> None:
        match = SUCCESS_TEST.fullmatch(self.request.success)
        assert match, "the settings have checked it"
        self._key, self._level, self._sign, self._bound = match.group("key", "level", "sign", "bound")
        # Some simulators draw from the global generators, which the episodes of a worker share.
        random.seed(self.request.seed)
        np.random.seed(self.request.seed)
        self.observation = self.simulator.reset(self.request.seed)
        self._generators = random.getstate(), np.random.get_state()

    def advance(self, actions: Array) -> None:
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])
        for action in actions:
            if not self.has_ended:
                self._step(action)
        self._generators = random.getstate(), np.random.get_state()

    def _step(self, action: Array) -> None:
        task, stepped = self.request.task, self.simulator.step(action.copy())
        if not isinstance(stepped, tuple) or len(stepped) != 5:
            raise InputError(
                f"{task.name}: step must return (observation, reward, terminated, truncated, info)."
            )
        self.observation, reward, terminated, truncated, info = stepped
        self.actions.append(action)
        self.rewards.append(float(reward))
        self.total, self.terminated = self.total + self.rewards[-1], bool(terminated)
        if not np.isfinite(self.total):
            raise InputError(f"{task.name} gave a reward of {reward} from the seed {self.request.seed}.")
        truncated = truncated or len(self.actions) == task.max_episode_steps
        self.flags.append(self._judge(bool(terminated), bool(truncated), info))
        self.has_ended = bool(terminated or truncated or (self.request.until_success and self.flags[-1]))

    def _judge(self, terminated: bool, truncated: bool, info: Mapping[str, Any]) -> bool | None:
        test = self.request.success
        if self._level:  # A return can fall again, so only the final one counts.
            return (terminated or truncated) and self.total >= float(self._level)
        if test in ("terminated", "truncated"):
            return terminated if test == "terminated" else truncated and not terminated
        self.info_keys.update(map(str, info))
        keys = () if test == "none" else [self._key] if self._key else _USUAL_SUCCESS_KEYS
        value = next((info[key] for key in keys if key in info), None)
        if self._bound and isinstance(value, float | int | np.number | np.ndarray):
            value = value >= float(self._bound) if self._sign == ">" else value <= float(self._bound)
        if value is not None and (np.size(value) != 1 or np.ravel(value)[0] not in (0, 1)):
            raise InputError(
                f"{self.request.task.name} reports its success as {value!r}, which is not true or false. "
                "Choose another test of success, such as 'info.KEY>=0.9'."
            )
        return None if value is None else bool(np.ravel(value)[0])

    def state(self) -> Tree:
        named = (
            self.observation if isinstance(self.observation, Mapping) else {"observation": self.observation}
        )
        copied: Tree = map_leaves(np.array, named)
        return copied

    def view(self, spec: ObservationSpec) -> View:
        named = self.state()
        numbers = [leaf.ravel() for leaf in leaves(named) if leaf.dtype.kind in "biuf"]
        return View(
            state=np.concatenate(numbers) if numbers else np.zeros(0, np.float32),
            named_state=named,
            images={name: _picture(self, name, size) for name, size in spec.cameras.items()},
            instruction=getattr(self.simulator, "instruction", None),
        )

    def check_success_key(self) -> None:
        """Call it at the end, since `info` need not have the key before."""
        if self._key and all(flag is None for flag in self.flags):
            known = suggest(self._key, self.info_keys) if self.info_keys else "It is empty."
            raise InputError(f'the info of {self.request.task.name} has no "{self._key}". {known}')

    def outcome(self) -> EpisodeOutcome:
        self.check_success_key()
        is_judged = any(flag is not None for flag in self.flags)
        success = np.array([bool(flag) for flag in self.flags]) if is_judged else None
        return EpisodeOutcome(len(self.flags), success, state_digest(self.state()), self.total)


class SimulatorWorker:
    def __init__(self) -> None:
        self._simulators: dict[Hashable, tuple[tuple[str, object], Simulator]] = {}
        self._episodes: dict[int, SimulatorEpisode] = {}

    def describe(self, task: Task) -> SimulatorInfo:
        simulator = self.simulator(0, task)
        cameras = list(getattr(simulator, "cameras", ()))
        return SimulatorInfo(
            int(simulator.action_size), getattr(simulator, "max_episode_steps", None), cameras
        )

    def reset(self, request: EpisodeRequest) -> None:
        self._episodes[request.slot] = SimulatorEpisode(request, self.simulator(request.slot, request.task))

    def advance(self, request: tuple[int, Array]) -> bool:
        """Take the actions, and return whether the episode has ended."""
        slot, actions = request
        self._episodes[slot].advance(actions)
        return self._episodes[slot].has_ended

    def view(self, request: tuple[int, ObservationSpec]) -> View:
        slot, spec = request
        return self._episodes[slot].view(spec)

    def outcome(self, slot: int) -> EpisodeOutcome:
        return self._episodes[slot].outcome()

    def record_video(self, request: tuple[int, str, Path]) -> bool:
        """Play the slot's episode again, and draw it. Returns False, with no file, if it went otherwise."""
        import imageio.v2

        slot, camera, path = request
        played = self._episodes[slot]
        again, fps = SimulatorEpisode(played.request, played.simulator), getattr(played.simulator, "fps", 30)
        options: dict[str, Any] = {"format": "FFMPEG", "fps": fps, "macro_block_size": 2}
        with atomic_path(path, single_writer=True) as draft, imageio.v2.get_writer(draft, **options) as video:
            video.append_data(_picture(again, camera, None))
            for action in played.actions:
                again.advance(action[None])
                video.append_data(_picture(again, camera, None))
        is_same = (again.flags, again.total) == (played.flags, played.total)
        if not is_same:
            path.unlink()
        return is_same

    def simulator(self, slot: Hashable, task: Task) -> Simulator:
        key = task.name, task.env_kwargs
        if slot in self._simulators and self._simulators[slot][0] != key:
            getattr(self._simulators.pop(slot)[1], "close", lambda: None)()
        if slot not in self._simulators:
            self._simulators[slot] = key, _make(task)
        return self._simulators[slot][1]


def _make(task: Task) -> Simulator:
    module, _, name = task.name.partition(":")
    try:
        simulator: Simulator = simulator_module(module).make(name, **task.env_kwargs)
    except TypeError as error:
        if not any(f"'{key}'" in str(error) for key in task.env_kwargs):
            raise
        reason = first_line(error).partition(" was raised from")[0]
        raise InputError(f"{task.name} does not take its env_kwargs: {reason}. Correct them.") from error
    for member in ("action_size", "reset", "step"):
        if not hasattr(simulator, member):
            raise InputError(f"{task.name}: the simulator has no `{member}`. See hpcjobs.robot.simulator.")
    return simulator


def _picture(episode: SimulatorEpisode, camera: str, size: tuple[int, int] | None) -> Array:
    simulator: Any = episode.simulator
    picture = np.array(simulator.render(camera, size))
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or size not in (None, picture.shape[1::-1]):
        wanted = f"{size[1]}, {size[0]}" if size else "height, width"
        raise InputError(
            f"{episode.request.task.name} drew {camera} as {picture.dtype} of shape {picture.shape}. "
            f"Return uint8 of shape ({wanted}, 3)."
        )
    return picture
