"""Steps a batch of episodes of one task, in worker processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from hpcjobs.robot.progress import Progress
from hpcjobs.robot.scene import Moment, Scene, Stretch
from hpcjobs.robot.studio import Stage, Studio, View
from hpcjobs.robot.tasks import Array, Start, Task, Tree
from hpcjobs.robot.workers import Worker, forked, spread

Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Film:
    seed: int
    states: list[Tree]
    path: Path


class Bench:
    """What a worker keeps between calls: a scene for each of its slots, and a studio."""

    def __init__(self) -> None:
        self._scenes: dict[int, Scene] = {}
        self._studio: Studio | None = None

    def reset(self, order: tuple[int, Task, Sequence[Start], str]) -> list[Moment]:
        slot, task, starts, backend = order
        scene = self._scenes.get(slot)
        if scene is None or (scene.task, scene.size) != (task, len(starts)):
            if scene is not None:
                scene.close()
            scene = self._scenes[slot] = Scene(task, len(starts), backend)
        return scene.reset(starts)

    def advance(self, order: tuple[int, Array, bool]) -> list[Stretch]:
        slot, chunks, keep_states = order
        return self._scenes[slot].advance(chunks, keep_states)

    def action_size(self) -> int:
        return self._scenes[0].action_size

    def view(self, order: tuple[Stage, int, Moment]) -> View:
        stage, seed, moment = order
        return self._studio_for(stage).view(seed, moment)

    def film(self, order: tuple[Stage, Film]) -> None:
        stage, film = order
        self._studio_for(stage).film(film.seed, film.states, film.path)

    def _studio_for(self, stage: Stage) -> Studio:
        if self._studio is None or self._studio.stage != stage:
            if self._studio is not None:
                self._studio.close()
            self._studio = Studio(stage)
        return self._studio


class Physics(Protocol):
    def reset(self, task: Task, starts: Sequence[Start]) -> list[Moment]: ...

    def advance(self, chunks: Array, keep_states: bool) -> list[Stretch]: ...


@dataclass(frozen=True)
class Crew:
    """The workers on the CPU. Each reply is a heartbeat, because a large batch can take minutes."""

    workers: Sequence[Worker[Bench]]
    progress: Progress

    def reset(self, task: Task, starts: Sequence[Start]) -> list[Moment]:
        orders = [(slot, task, [start], "physx_cpu") for slot, start in enumerate(starts)]
        return [moment for (moment,) in self._beating(spread(self.workers, Bench.reset, orders))]

    def advance(self, chunks: Array, keep_states: bool) -> list[Stretch]:
        orders = [(slot, chunk[None], keep_states) for slot, chunk in enumerate(chunks)]
        return [stretch for (stretch,) in self._beating(spread(self.workers, Bench.advance, orders))]

    def first_states(self, task: Task, starts: Sequence[Start]) -> list[Tree]:
        orders = [(0, task, [start], "physx_cpu") for start in starts]
        return [moment.state for (moment,) in self._beating(spread(self.workers, Bench.reset, orders))]

    def action_size(self) -> int:
        """Of the task that was reset last."""
        return self.workers[0].submit(Bench.action_size)()

    def view(self, stage: Stage, seeds: Sequence[int], moments: Sequence[Moment]) -> list[View]:
        orders = [(stage, seed, moment) for seed, moment in zip(seeds, moments, strict=True)]
        return self._beating(spread(self.workers, Bench.view, orders))

    def film(self, stage: Stage, films: Sequence[Film]) -> None:
        self._beating(spread(self.workers, Bench.film, [(stage, film) for film in films]))

    def _beating(self, replies: Iterator[Reply]) -> list[Reply]:
        gathered = []
        for reply in replies:
            gathered.append(reply)
            self.progress.beat()
        return gathered


@dataclass(frozen=True)
class BatchedPhysics:
    """A batch in one scene, in a worker of its own: SAPIEN must enable the GPU before any other physics."""

    worker: Worker[Bench]
    backend: str
    crew: Crew

    def reset(self, task: Task, starts: Sequence[Start]) -> list[Moment]:
        # A batched scene draws all its starts from the first seed. Those of physx_cpu depend on their own.
        states = self.crew.first_states(task, starts)
        placed = [Start(start.seed, state) for start, state in zip(starts, states, strict=True)]
        return self.worker.submit(Bench.reset, (0, task, placed, self.backend))()

    def advance(self, chunks: Array, keep_states: bool) -> list[Stretch]:
        self.crew.progress.beat()
        return self.worker.submit(Bench.advance, (0, chunks, keep_states))()


@dataclass(frozen=True)
class Engine:
    physics: Physics
    crew: Crew


@contextmanager
def start_engine(sim_backend: str, workers: int, progress: Progress) -> Iterator[Engine]:
    on_gpu = sim_backend != "physx_cpu"
    with forked(Bench(), workers + on_gpu) as started:
        crew = Crew(started[:workers], progress)
        yield Engine(BatchedPhysics(started[-1], sim_backend, crew) if on_gpu else crew, crew)
