"""The scripted experts, and the recording of their episodes in the format of ManiSkill's RecordEpisode."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...records.atomic import atomic_path
from ...training.progress import Progress, say
from ..envs import maniskill
from ..envs.pool import EnvPool, EnvWorker, start_pool
from ..envs.processes import worker_count
from ..envs.tasks import Array, Start, Task, Tree, flatten, resolve_names, stack
from ..program import RobotError, make_folder, write_json
from ..settings import DemoSettings

CONTROL_MODE = "pd_ee_delta_pos"
OPEN, CLOSED = 1.0, -1.0

# How far an action of 1 moves the hand in this control mode.
_METRES = 0.1

FORMAT_VERSION = 1
_STARTS_PER_SEED = 100_000


@dataclass(frozen=True)
class Waypoint:
    """Move the gripper toward `position` for a fixed number of steps.

    Fixed timing makes a chunk of actions a smooth function of the start. If a move ended on arrival, the
    gripper would close at a different step in each demonstration, which is much harder to clone.
    """

    position: Array
    steps: int
    gripper: float


def _push(seen: Tree, direction: float) -> list[Waypoint]:
    behind = seen["obj_pose"][:3] - (0.055 * direction, 0, 0)
    end = np.append(seen["goal_pos"][:2], behind[2]) - (0.06 * direction, 0, 0)
    return [Waypoint(_above(behind, 0.07), 5, CLOSED), Waypoint(behind, 4, CLOSED), Waypoint(end, 11, CLOSED)]


def _grasp(position: Array) -> list[Waypoint]:
    return [
        Waypoint(_above(position, 0.06), 6, OPEN),
        Waypoint(position, 4, OPEN),
        Waypoint(position, 2, CLOSED),
    ]


def _place(source: Array, target: Array) -> list[Waypoint]:
    return [
        *_grasp(source),
        Waypoint(_above(source, 0.09), 2, CLOSED),
        Waypoint(_above(target, 0.035), 8, CLOSED),
        Waypoint(target, 5, CLOSED),
        Waypoint(target, 2, OPEN),
        Waypoint(_above(target, 0.05), 6, OPEN),
    ]


def _pick_cube(seen: Tree) -> list[Waypoint]:
    return [*_grasp(seen["obj_pose"][:3]), Waypoint(seen["goal_pos"], 14, CLOSED)]


def _stack_cube(seen: Tree) -> list[Waypoint]:
    top, base = seen["cubeA_pose"], seen["cubeB_pose"]
    return _place(top[:3], _above(base[:3], 0.042))


def _place_sphere(seen: Tree) -> list[Waypoint]:
    return _place(seen["obj_pose"][:3], _above(seen["bin_pos"], 0.026))


ROUTES: dict[str, Callable[[Tree], list[Waypoint]]] = {
    "PickCube-v1": _pick_cube,
    "PlaceSphere-v1": _place_sphere,
    "PullCube-v1": lambda seen: _push(seen, direction=-1),
    "PushCube-v1": lambda seen: _push(seen, direction=1),
    "StackCube-v1": _stack_cube,
}


def route(task: str, observation: Tree) -> Iterator[Waypoint]:
    """Plan from the first observation, and yield the waypoint to follow at each step."""
    for waypoint in ROUTES[task](observation["extra"]):
        yield from [waypoint] * waypoint.steps


def steer(waypoint: Waypoint, observation: Tree) -> Array:
    pose = observation["extra"]["tcp_pose"]
    shift = (waypoint.position - pose[:3]) / _METRES
    return np.array([*np.clip(shift, -1, 1), waypoint.gripper], dtype=np.float32)


def _above(position: Array, height: float) -> Array:
    return np.array([position[0], position[1], position[2] + height], dtype=float)


@dataclass(frozen=True)
class _Recipe:
    """The settings that decide the content of one task's files."""

    version: int
    mani_skill: str
    seed: int
    episodes: int


def _attempt(worker: EnvWorker, request: tuple[Task, int, bool]) -> Tree:
    """Run the task's expert from one seed, and return the trajectory."""
    task, seed, fast = request
    scene = worker.scene(0, task, fast)
    env_states = scene.reset([Start(seed)])
    actions, successes = [], []
    for waypoint in route(task.name, env_states[0].observation):
        actions.append(steer(waypoint, env_states[-1].observation))
        (chunk_result,) = scene.advance(actions[-1][None, None])
        env_states.append(chunk_result.end)
        successes.append(chunk_result.success[0])
    return {
        "obs": np.stack([flatten(env_state.observation) for env_state in env_states]),
        "actions": np.stack(actions),
        "terminated": np.array(successes),
        "truncated": np.zeros(len(actions), dtype=bool),
        "success": np.array(successes),
        "env_states": stack([env_state.state for env_state in env_states]),
    }


def record_demos(settings: DemoSettings) -> None:
    names = resolve_names(settings.tasks, ROUTES, "among the scripted experts")
    recipe = _Recipe(FORMAT_VERSION, maniskill.VERSION, settings.seed, settings.episodes)
    progress = Progress(len(names) * settings.episodes, "episodes")
    count = worker_count(settings.workers)
    make_folder(settings.out)
    (settings.out / "demos.json").unlink(missing_ok=True)
    tasks = {}
    with start_pool(count) as pool:
        for name in names:
            path = settings.out / f"{name}.h5"
            if index := _finished_index(path, recipe):
                progress.advance(settings.episodes)
            else:
                index = _record_task(path, Task(name, CONTROL_MODE), recipe, pool, progress)
            tasks[name] = _tally(index["episodes"])
            say(f"{path}: {settings.episodes} demonstrations from {tasks[name]['attempts']} attempts")
    summary = {**asdict(recipe), "episodes": progress.total, "control_mode": CONTROL_MODE}
    write_json(settings.out / "demos.json", {**summary, "tasks": tasks})


def _finished_index(path: Path, recipe: _Recipe) -> dict[str, Any] | None:
    try:
        index: dict[str, Any] = json.loads(path.with_suffix(".json").read_text())
        h5py.File(path, locking=False).close()
    except (OSError, ValueError):
        return None
    return index if index.get("hpcjobs") == asdict(recipe) else None


def _record_task(
    path: Path, task: Task, recipe: _Recipe, pool: EnvPool, progress: Progress
) -> dict[str, Any]:
    # Remove the .json first and write it last, so that it never describes another .h5.
    path.with_suffix(".json").unlink(missing_ok=True)
    with atomic_path(path, single_writer=True) as draft:
        episodes = _write_episodes(draft, task, recipe, pool, progress)
        if pool.any(EnvWorker.differed, task):
            say(f"recording all of {task.name} again, on the plain path")
            pool.plain.add(task.name)
            progress.done -= len(episodes)
            episodes = _write_episodes(draft, task, recipe, pool, progress)
    index = {
        "env_info": {
            "env_id": task.name,
            "env_kwargs": {
                "obs_mode": "state",
                "control_mode": task.control_mode,
                "sim_backend": "physx_cpu",
            },
            "max_episode_steps": maniskill.episode_steps(task),
        },
        "source_type": "scripted",
        "source_desc": "hpcjobs.robot.demos",
        "hpcjobs": asdict(recipe),
        "episodes": episodes,
    }
    write_json(path.with_suffix(".json"), index)
    return index


def _write_episodes(
    path: Path, task: Task, recipe: _Recipe, pool: EnvPool, progress: Progress
) -> list[dict[str, Any]]:
    episodes = []
    # HDF5's lock fails on Lustre mounted without flock.
    with h5py.File(path, "w", locking=False) as file:
        for number, (seed, trajectory) in enumerate(_successes(task, recipe, pool)):
            _write_tree(file, f"traj_{number}", trajectory)
            episodes.append(_episode_entry(number, seed, task, len(trajectory["actions"])))
            progress.advance()
    return episodes


def _successes(task: Task, recipe: _Recipe, pool: EnvPool) -> Iterator[tuple[int, Tree]]:
    """Yield the first successful attempts in the order of their seeds, whatever the number of workers."""
    first = recipe.seed * _STARTS_PER_SEED
    untried = range(first, first + _STARTS_PER_SEED)[: 2 * recipe.episodes + 20]
    missing = recipe.episodes
    while missing:
        seeds, untried = untried[:missing], untried[missing:]
        if not seeds:
            raise RobotError(
                f"the expert for {task.name} fails most attempts on ManiSkill {maniskill.VERSION}."
            )
        attempts = pool.map(_attempt, [(task, seed, task.name not in pool.plain) for seed in seeds])
        for seed, trajectory in zip(seeds, attempts, strict=True):
            if trajectory["success"][-1]:
                missing -= 1
                yield seed, trajectory


def _write_tree(parent: h5py.Group, name: str, tree: Any) -> None:
    if not isinstance(tree, dict):
        parent.create_dataset(name, data=tree)
        return
    group = parent.create_group(name, track_order=True)
    for key, branch in tree.items():
        _write_tree(group, key, branch)


def _episode_entry(number: int, seed: int, task: Task, steps: int) -> dict[str, Any]:
    return {
        "episode_id": number,
        "episode_seed": seed,
        "control_mode": task.control_mode,
        "elapsed_steps": steps,
        "reset_kwargs": {"seed": seed, "options": {"reconfigure": True}},
        "success": True,
    }


def _tally(episodes: Sequence[dict[str, Any]]) -> dict[str, int]:
    return {
        "episodes": len(episodes),
        "attempts": episodes[-1]["episode_seed"] % _STARTS_PER_SEED + 1,
        "steps": sum(episode["elapsed_steps"] for episode in episodes),
    }
