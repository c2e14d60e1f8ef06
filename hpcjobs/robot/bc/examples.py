"""Turns demonstrations into examples: an observation, and the h actions that followed it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...training.progress import Progress, say
from .. import program
from ..data.dataset import Demo, TaskDemos, read_trajectory
from ..envs.tasks import Array
from ..policies.network import NetworkLayout
from ..program import InputError

_VALIDATION_SHARE = 10


@dataclass(frozen=True)
class DemoEpisode:
    task: str
    demo: Demo
    states: Array
    actions: Array
    pictures: Array | None = None
    """For a vision policy: at each step, the cameras' pictures with their channels joined."""


@dataclass(frozen=True)
class Examples:
    inputs: torch.Tensor
    actions: torch.Tensor
    chunk_rows: torch.Tensor
    """For each input, the h rows of `actions` that follow it."""
    pictures: torch.Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: torch.Tensor) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Return the network's arguments, and the chunks that it should give."""
        pictures = [] if self.pictures is None else [self.pictures[rows].to(self.inputs.device)]
        return [self.inputs[rows], *pictures], self.actions[self.chunk_rows[rows]]


def load_episodes(dataset: Sequence[TaskDemos]) -> list[DemoEpisode]:
    progress = Progress(sum(len(part.demos) for part in dataset), "demonstrations loaded")
    return checked_episodes([episode for part in dataset for episode in _episodes(part, progress)])


def checked_episodes(episodes: list[DemoEpisode]) -> list[DemoEpisode]:
    firsts: dict[str, DemoEpisode] = {}
    for episode in episodes:
        _check(episode, same_task=firsts.setdefault(episode.task, episode), any_task=episodes[0])
    return episodes


def split_episodes(episodes: Sequence[DemoEpisode]) -> tuple[list[DemoEpisode], list[DemoEpisode]]:
    """Return the training and validation episodes. The last tenth of each task's starts validates."""
    aside = set()
    for task in {episode.task for episode in episodes}:
        starts = list(dict.fromkeys(_start(episode) for episode in episodes if episode.task == task))
        if len(starts) > 1:
            aside.update(starts[-max(1, len(starts) // _VALIDATION_SHARE) :])
    training = [episode for episode in episodes if _start(episode) not in aside]
    return training, [episode for episode in episodes if _start(episode) in aside]


def make_examples(episodes: Sequence[DemoEpisode], layout: NetworkLayout, device: str) -> Examples:
    rows, first = [], 0
    for episode in episodes:
        steps = len(episode.actions)
        # A chunk that runs past the end repeats the last action.
        rows.append(first + np.minimum(np.arange(steps)[:, None] + np.arange(layout.h), steps - 1))
        first += steps
    inputs = [layout.encode(episode.task, episode.states) for episode in episodes]
    actions = [episode.actions for episode in episodes]
    states, taken, chunks = (torch.tensor(np.concatenate(x), device=device) for x in (inputs, actions, rows))
    # These stay on the host, since they may not fit a GPU slice.
    pictures = [episode.pictures for episode in episodes if episode.pictures is not None]
    return Examples(states, taken, chunks, torch.from_numpy(np.concatenate(pictures)) if pictures else None)


def episodes_digest(episodes: Sequence[DemoEpisode]) -> str:
    content = hashlib.sha256()
    for episode in episodes:
        content.update(episode.task.encode() + episode.states.tobytes() + episode.actions.tobytes())
        if episode.pictures is not None:
            content.update(episode.pictures.tobytes())
    return content.hexdigest()


def _start(episode: DemoEpisode) -> tuple[str, str]:
    demo = episode.demo
    return episode.task, demo.start.digest if demo.restorable else f"{demo.file}:{demo.key}"


def _episodes(part: TaskDemos, progress: Progress) -> list[DemoEpisode]:
    replayer = None
    episodes: list[DemoEpisode] = []
    while len(episodes) < len(part.demos):
        demo = part.demos[len(episodes)]
        trajectory = read_trajectory(demo)
        states = trajectory.observations
        if states is None:
            if replayer is None:
                with program.importing("mani_skill"):
                    from ..data.replay import Replayer
                    from ..envs.scene import Scene
                    from ..envs.start_checker import StartChecker

                say(f"{demo.file} has no state observations: replaying it")
                replayer = Replayer(Scene(part.task), StartChecker(part.task))
            was_fast = not replayer.differed
            states = replayer.observations(demo, trajectory)
            if was_fast and replayer.differed:
                say(f"replaying all of {part.task.name} again, on the plain path")
                progress.done -= len(episodes)
                episodes.clear()
                continue
        episodes.append(DemoEpisode(part.task.name, demo, states[: demo.steps], trajectory.actions))
        progress.advance()
    return episodes


def _check(episode: DemoEpisode, same_task: DemoEpisode, any_task: DemoEpisode) -> None:
    where = f"{episode.demo.file}: {episode.demo.key}"
    steps = episode.demo.steps
    expected = (steps, same_task.states.shape[-1]), (steps, any_task.actions.shape[-1])
    if (episode.states.shape, episode.actions.shape) != expected:
        raise InputError(
            f"{where} has states of shape {episode.states.shape} and actions of {episode.actions.shape}, "
            f"not {expected[0]} and {expected[1]} like the rest. Leave it out with --dataset or --tasks."
        )
    if not (np.isfinite(episode.states).all() and np.isfinite(episode.actions).all()):
        raise InputError(f"{where} holds NaN or infinity. Remove the episode, or record it again.")
