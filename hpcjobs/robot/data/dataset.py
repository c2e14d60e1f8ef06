"""Reads ManiSkill's trajectory files: an .h5 of episodes, and the .json beside it that lists them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..envs.tasks import Array, Start, Task, Tree, leaves, map_leaves, resolve_names
from ..program import InputError, first_line

# These say how a recording was run or shown, not what the task is.
_IGNORED_KWARGS = frozenset(
    {
        *("obs_mode", "control_mode", "reward_mode", "max_episode_steps", "reconfiguration_freq"),
        *("num_envs", "sim_backend", "parallel_in_single_scene", "enhanced_determinism"),
        *(
            "render_mode",
            "render_backend",
            "shader_dir",
            "human_render_camera_configs",
            "viewer_camera_configs",
        ),
    }
)


@dataclass(frozen=True)
class Demo:
    file: Path
    key: str
    steps: int
    start: Start
    seeded: bool
    """Whether it began with a reset on the CPU that was given a seed and nothing else."""
    obs_mode: str

    @property
    def restorable(self) -> bool:
        return self.seeded or self.start.state is not None


@dataclass(frozen=True)
class TaskDemos:
    task: Task
    demos: tuple[Demo, ...]


@dataclass(frozen=True)
class Trajectory:
    actions: Array
    observations: Array | None
    """Flat state observations, if they were recorded."""
    env_states: Tree | None
    """Simulator states. They are read only on request, or if there are no observations."""
    has_succeeded: bool | None = None
    """Whether it did at any step, or None if the recording does not say."""


def read_dataset(path: Path, names: Sequence[str] | None = None) -> list[TaskDemos]:
    """List the episodes, by task in alphabetical order."""
    files: dict[str, list[Path]] = {}
    for file in _files(path):
        with _opened(file):
            files.setdefault(_read_json(file.with_suffix(".json"))["env_info"]["env_id"], []).append(file)
    chosen = resolve_names(names or list(files), files, f"in {path}")
    parts = [list(map(_read_index, files[name])) for name in chosen]
    _require_one_control_mode([part for of_task in parts for part in of_task])
    return list(map(_merge, parts))


def read_trajectory(demo: Demo, with_states: bool = False) -> Trajectory:
    with _opened(demo.file) as file:
        group = file[demo.key]
        if not isinstance(group["actions"], h5py.Dataset):
            raise InputError(f"{demo.file}: the actions are of several robots. Only one is supported.")
        observations = _state_observations(group.get("obs"), demo.obs_mode)
        needs_states = (with_states or observations is None) and "env_states" in group
        states = map_leaves(lambda leaf: leaf[()], group["env_states"]) if needs_states else None
        has_succeeded = bool(group["success"][()].any()) if "success" in group else None
        return Trajectory(group["actions"][()].astype(np.float32), observations, states, has_succeeded)


def read_frames(demo: Demo, cameras: Sequence[str]) -> tuple[Start, dict[str, Array]]:
    """Return an early state of the episode and its pictures. `cameras` lists all of the task's, in order."""
    with _opened(demo.file) as file:
        group, start, step = file[demo.key], demo.start, 0
        if "env_states" in group:
            # ManiSkill 3.0.1's replay_trajectory writes the second state over the first.
            start, step = Start(start.seed, map_leaves(lambda leaf: leaf[1], group["env_states"])), 1
        # Its FlattenRGBDObservationWrapper joins the cameras' channels.
        if "obs/rgb" in group and group["obs/rgb"].shape[-1] == 3 * len(cameras):
            frames = dict(zip(cameras, np.split(group["obs/rgb"][step], len(cameras), axis=-1), strict=True))
        else:
            paths = {camera: f"obs/sensor_data/{camera}/rgb" for camera in cameras}
            frames = {camera: group[path][step] for camera, path in paths.items() if path in group}
    return start, {
        name: rgb for name, rgb in frames.items() if rgb.dtype == np.uint8 and rgb.shape[2:] == (3,)
    }


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such dataset. Check --dataset, or record one with hpcjobs.robot.demos.")
    files = [file for file in sorted(path.rglob("*.h5")) if file.name[0] != "."] if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: no .h5 file in this folder. Point --dataset at ManiSkill trajectories.")
    return files


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        # HDF5's lock fails on Lustre mounted without flock.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{path}: damaged, or not the ManiSkill trajectories that {path.stem}.json lists "
            f"({type(error).__name__}: {first_line(error)}). Copy or record it again."
        ) from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path}: cannot be read ({first_line(error)}). Each .h5 needs its .json: copy both again."
        ) from error


def _read_index(path: Path) -> TaskDemos:
    with _opened(path) as file:
        index = _read_json(path.with_suffix(".json"))
        info, episodes = index["env_info"], index["episodes"]
        kwargs = dict(info["env_kwargs"])
        demos = [_read_demo(path, file, episode, kwargs) for episode in episodes]
        if not (demos := [demo for demo in demos if demo.steps]):
            raise InputError(f"{path}: no episodes. Remove the file, or record it again.")
        modes = {episode.get("control_mode") or kwargs["control_mode"] for episode in episodes}
        if len(modes) > 1:
            raise InputError(f"{path}: mixes the control modes {sorted(modes)}. Replay it into one of them.")
        kept = {key: value for key, value in kwargs.items() if key not in _IGNORED_KWARGS}
        if kwargs.get("shader_dir") and "rgb" in (kwargs.get("obs_mode") or ""):
            kept["sensor_configs"] = {
                **(kept.get("sensor_configs") or {}),
                "shader_pack": kwargs["shader_dir"],
            }
        return TaskDemos(Task(info["env_id"], modes.pop(), info.get("max_episode_steps"), kept), tuple(demos))


def _read_demo(path: Path, file: h5py.File, episode: dict[str, Any], kwargs: dict[str, Any]) -> Demo:
    key = f"traj_{episode['episode_id']}"
    group = file[key]
    state = map_leaves(lambda leaf: leaf[0], group["env_states"]) if "env_states" in group else None
    # After a reset without a seed, `episode_seed` is that of an earlier episode.
    reset = episode.get("reset_kwargs") or {}
    reset_seed = reset.get("seed")
    seed = int(np.ravel(episode["episode_seed"] if reset_seed is None else reset_seed)[0])
    has_options = bool(set(reset.get("options") or ()) - {"reconfigure", "env_idx"})
    on_gpu = any(word in str(kwargs.get("sim_backend")) for word in ("cuda", "gpu"))
    seeded = reset_seed is not None and not has_options and not on_gpu
    return Demo(
        path, key, len(group["actions"]), Start(seed, state), seeded, kwargs.get("obs_mode") or "state"
    )


def _state_observations(obs: Any, obs_mode: str) -> Array | None:
    if isinstance(obs, h5py.Group) and "state" in obs:
        obs = obs["state"]
    if isinstance(obs, h5py.Dataset) and "state" in obs_mode and obs.ndim == 2:
        return np.asarray(obs, dtype=np.float32)
    # The flat state follows the order of creation, which HDF5 keeps only on request.
    if obs_mode == "state_dict" and obs and obs.id.get_create_plist().get_link_creation_order():
        return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves(obs)], dtype=np.float32)
    return None


def _require_one_control_mode(parts: Sequence[TaskDemos]) -> None:
    first = parts[0]
    for other in parts:
        if other.task.control_mode != first.task.control_mode:
            raise InputError(
                f"{first.demos[0].file} has the control mode {first.task.control_mode}, but "
                f"{other.demos[0].file} has {other.task.control_mode}. Point --dataset at files of one mode."
            )


def _merge(parts: Sequence[TaskDemos]) -> TaskDemos:
    first = parts[0]
    for other in parts:
        if other.task != first.task:
            raise InputError(
                f"{first.demos[0].file} and {other.demos[0].file} record {first.task.name} with different "
                "env_kwargs or step limits. Point --dataset at one of them."
            )
    return replace(first, demos=tuple(demo for part in parts for demo in part.demos))
