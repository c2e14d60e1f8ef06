"""Draws the pictures that a vision policy learns from, by the renderer that will evaluate it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...records.atomic import atomic_path
from ...training.progress import Progress, say
from ..data.dataset import Demo, TaskDemos, read_trajectory
from ..data.replay import replay_states
from ..envs import maniskill
from ..envs.pool import EnvPool, EnvWorker, start_pool
from ..envs.processes import worker_count
from ..envs.renderer import DrawRequest, RenderConfig, open_renderer
from ..envs.tasks import Array, ObservationSpec, state_digest
from ..program import make_folder
from .examples import DemoEpisode, checked_episodes

_FOLDER = "frames"


class FrameDrawer:
    """Each episode's frames stay in the run's folder until the training ends, so that none is drawn twice."""

    def __init__(self, pool: EnvPool, cameras: dict[str, tuple[int, int]], out: Path) -> None:
        self._pool, self._spec, self._folder = pool, ObservationSpec("rgb", dict(cameras)), out / _FOLDER

    def episodes(self, dataset: Sequence[TaskDemos]) -> list[DemoEpisode]:
        backend = self._pool.call(open_renderer, "auto", "--obs-mode rgb")
        say(f"render backend: {backend} (auto)")
        make_folder(self._folder)
        progress, episodes = Progress(sum(len(part.demos) for part in dataset), "demonstrations drawn"), []
        for part in dataset:
            config = RenderConfig(part.task, self._spec, backend)
            drawn = self._draw_task(config, part.demos, progress)
            if self._pool.any(EnvWorker.differed, part.task):
                say(f"drawing all of {part.task.name} again, on the plain path")
                progress.done -= len(drawn)
                drawn = self._draw_task(replace(config, fast=False), part.demos, progress)
            episodes += drawn
        return checked_episodes(episodes)

    def _draw_task(
        self, config: RenderConfig, demos: Sequence[Demo], progress: Progress
    ) -> list[DemoEpisode]:
        requests, episodes = [(config, demo, self._folder) for demo in demos], []
        for demo, drawn in zip(demos, self._pool.map(_draw, requests), strict=True):
            episodes.append(DemoEpisode(config.task.name, demo, *drawn))
            progress.advance()
        return episodes


@contextmanager
def start_drawing(cameras: dict[str, tuple[int, int]], out: Path) -> Iterator[FrameDrawer]:
    """Fork the workers. Call it before this process touches CUDA."""
    with start_pool(worker_count(0)) as pool:
        yield FrameDrawer(pool, cameras, out)


def remove_frames(out: Path) -> None:
    for path in (out / _FOLDER).glob("*.npz"):
        if len(path.stem) == 64:
            path.unlink()
    with suppress(OSError):
        (out / _FOLDER).rmdir()


def _draw(worker: EnvWorker, request: tuple[RenderConfig, Demo, Path]) -> tuple[Array, Array, Array]:
    """Return the robot's state, the action and the cameras' pictures at each step."""
    config, demo, folder = request
    trajectory = read_trajectory(demo, with_states=True)
    states = state_digest(trajectory.env_states or {})
    key = repr(
        (config, maniskill.render_mode(config.render_backend), maniskill.VERSION, demo.start.seed, states)
    )
    path = folder / f"{hashlib.sha256(key.encode() + trajectory.actions.tobytes()).hexdigest()}.npz"
    if not path.exists():
        env_states = replay_states(worker, (config.task, demo))[: demo.steps]
        views = [
            worker.view((config, 0, DrawRequest(demo.start.seed, trajectory.actions[:step], env_state)))
            for step, env_state in enumerate(env_states)
        ]
        pictures = [np.concatenate(list(view.images.values()), axis=2) for view in views]
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez(file, states=[view.state for view in views], pictures=pictures)
    with np.load(path) as saved:
        return saved["states"], trajectory.actions, saved["pictures"]
