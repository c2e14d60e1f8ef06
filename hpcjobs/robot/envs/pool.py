"""Steps a batch of episodes of one task, in worker processes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from ...training.progress import Progress
from ..data.dataset import Demo
from ..program import InputError
from .processes import Worker, forked, forked_after, spread
from .renderer import Stage, Studio, View
from .scene import Scene, StartChecker
from .tasks import Array, Moment, Start, Stretch, Task, Tree, flatten, map_leaves

Order = TypeVar("Order")
Reply = TypeVar("Reply")

_START_TOLERANCE = 1e-3
_BUNDLE = 32


@dataclass(frozen=True)
class Film:
    seed: int
    states: list[Tree]
    path: Path


@dataclass(frozen=True)
class Opening:
    """Asks a worker to start episodes in one of its slots."""

    slot: int
    task: Task
    starts: Sequence[Start]
    backend: str
    fast: bool
    check: bool


@dataclass(frozen=True)
class Pace:
    keep_states: bool = False
    until_success: bool = False


class Bench:
    """What a worker keeps between calls: a scene for each of its slots, a studio, and checkers of starts."""

    def __init__(self) -> None:
        self._scenes: dict[int, Scene] = {}
        self._studio: Studio | None = None
        self._checkers: dict[str, StartChecker] = {}

    def reset(self, order: Opening) -> list[Moment]:
        scene = self._scenes.get(order.slot)
        wanted = (order.task, len(order.starts))
        if scene is None or (scene.task, scene.size) != wanted or (scene.fast and not order.fast):
            if scene is not None:
                scene.close()
            scene = self._scenes[order.slot] = Scene(order.task, len(order.starts), order.backend, order.fast)
        return scene.reset(order.starts, order.check)

    def advance(self, order: tuple[int, Array, Pace]) -> list[Stretch]:
        slot, chunks, pace = order
        return self._scenes[slot].advance(chunks, pace.keep_states, pace.until_success)

    def action_size(self) -> int:
        return self._scenes[0].action_size

    def is_plain(self, task: Task) -> bool:
        return any(scene.task == task and not scene.fast for scene in self._scenes.values())

    def outside_state(self, task: Task) -> list[str]:
        return self._checker_for(task).outside_state

    def is_whole(self, task: Task, demo: Demo) -> bool:
        return self._checker_for(task).is_whole(demo)

    def cameras(self, stage: Stage) -> list[str]:
        return self._studio_for(stage).cameras

    def view(self, order: tuple[Stage, int, Moment]) -> View:
        stage, seed, moment = order
        return self._studio_for(stage).view(seed, moment)

    def film(self, order: tuple[Stage, Film]) -> None:
        stage, film = order
        self._studio_for(stage).film(film.seed, film.states, film.path)

    def _checker_for(self, task: Task) -> StartChecker:
        if task.name not in self._checkers:
            self._checkers[task.name] = StartChecker(task)
        return self._checkers[task.name]

    def _studio_for(self, stage: Stage) -> Studio:
        if self._studio is None or self._studio.stage != stage:
            if self._studio is not None:
                self._studio.close()
            self._studio = Studio(stage)
        return self._studio


class Physics(Protocol):
    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[Moment]:
        """The episodes numbered in `checked` are to be compared with the plain path."""

    def advance(self, chunks: Array, running: Sequence[int], pace: Pace) -> list[Stretch]:
        """`chunks` has a row for every episode, and the reply one for each that is `running`."""


@dataclass(frozen=True)
class Crew:
    """The workers on the CPU. Each reply is a heartbeat, because a large batch can take minutes."""

    workers: Sequence[Worker[Bench]]
    progress: Progress
    plain: set[str] = field(default_factory=set)
    """The tasks that take the plain path."""

    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[Moment]:
        fast = task.name not in self.plain
        orders = {
            slot: Opening(slot, task, [start], "physx_cpu", fast, slot in checked)
            for slot, start in enumerate(starts)
        }
        return [moment for (moment,) in self._in_slots(Bench.reset, orders)]

    def advance(self, chunks: Array, running: Sequence[int], pace: Pace) -> list[Stretch]:
        orders = {slot: (slot, chunks[slot, None], pace) for slot in running}
        return [stretch for (stretch,) in self._in_slots(Bench.advance, orders)]

    def first_moments(self, task: Task, starts: Sequence[Start], checked: Collection[int]) -> list[Moment]:
        """Like `reset`, for episodes that will be played elsewhere: a worker needs only one scene."""
        fast = task.name not in self.plain
        orders = {
            number: Opening(0, task, [start], "physx_cpu", fast, number in checked)
            for number, start in enumerate(starts)
        }
        return [moment for (moment,) in self._in_slots(Bench.reset, orders)]

    def falls_back(self, task: Task) -> bool:
        """Whether a scene has newly left the fast path. If so, all the task's scenes will follow it."""
        if task.name in self.plain:
            return False
        if any(list(spread(self.workers, Bench.is_plain, [task] * len(self.workers)))):
            self.plain.add(task.name)
        return task.name in self.plain

    def action_size(self) -> int:
        """Of the task that was reset last."""
        return self.workers[0].submit(Bench.action_size)()

    def outside_state(self, task: Task) -> list[str]:
        return self.workers[0].submit(Bench.outside_state, task)()

    def is_whole(self, task: Task, demo: Demo) -> bool:
        self.progress.heartbeat()
        return self.workers[0].submit(Bench.is_whole, task, demo)()

    def cameras(self, stage: Stage) -> list[str]:
        """All of the task's, whichever the policy sees."""
        return self.workers[0].submit(Bench.cameras, stage)()

    def view(self, stage: Stage, seeds: Sequence[int], moments: Sequence[Moment]) -> list[View]:
        orders = [(stage, seed, moment) for seed, moment in zip(seeds, moments, strict=True)]
        return self._beating(spread(self.workers, Bench.view, orders))

    def film(self, stage: Stage, films: Sequence[Film]) -> None:
        self._beating(spread(self.workers, Bench.film, [(stage, film) for film in films]))

    def _in_slots(
        self, function: Callable[[Bench, Order], Reply], orders: Mapping[int, Order]
    ) -> list[Reply]:
        """A slot stays with one worker. Orders go in bundles, since a fast chunk takes milliseconds."""
        count = len(self.workers)
        shares = [[slot for slot in orders if slot % count == number] for number in range(count)]
        bundles = [
            share[first : first + _BUNDLE]
            for first in range(0, max(map(len, shares)), _BUNDLE)
            for share in shares
        ]
        calls = [(function, [orders[slot] for slot in bundle]) for bundle in bundles]
        replies = self._beating(spread(self.workers, _each, calls))
        by_slot = dict(zip(chain(*bundles), chain(*replies), strict=True))
        return [by_slot[slot] for slot in orders]

    def _beating(self, replies: Iterator[Reply]) -> list[Reply]:
        gathered = []
        for reply in replies:
            gathered.append(reply)
            self.progress.heartbeat()
        return gathered


def _each(bench: Bench, call: tuple[Callable[[Bench, Any], Any], Sequence[Any]]) -> list[Any]:
    function, orders = call
    return [function(bench, order) for order in orders]


@dataclass
class BatchedPhysics:
    """A batch in one scene, in a worker of its own: SAPIEN must enable the GPU before any other physics."""

    worker: Worker[Bench]
    backend: str
    crew: Crew
    _sizes: dict[str, int] = field(default_factory=dict)
    _spare: int = 0

    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[Moment]:
        # A batched scene draws all its starts from the first seed. Those of physx_cpu depend on their own.
        wanted = self.crew.first_moments(task, starts, checked)
        placed = [Start(start.seed, moment.state) for start, moment in zip(starts, wanted, strict=True)]
        # A task's last batch is filled up, because a scene of another size would have to be built.
        self._sizes[task.name] = max(len(starts), self._sizes.get(task.name, 0))
        self._spare = self._sizes[task.name] - len(starts)
        placed += placed[-1:] * self._spare
        order = Opening(0, task, placed, self.backend, task.name not in self.crew.plain, check=False)
        moments = list(map(_with_flags_of, wanted, self.worker.submit(Bench.reset, order)()))
        self._compare(task, wanted, moments)
        return moments

    def advance(self, chunks: Array, running: Sequence[int], pace: Pace) -> list[Stretch]:
        self.crew.progress.heartbeat()
        filled = np.concatenate([chunks, chunks[-1:].repeat(self._spare, axis=0)])
        stretches = self.worker.submit(Bench.advance, (0, filled, pace))()
        return [stretches[number] for number in running]

    def _compare(self, task: Task, wanted: Sequence[Moment], moments: Sequence[Moment]) -> None:
        cpu, own = (np.stack([flatten(moment.observation) for moment in side]) for side in (wanted, moments))
        if not (gap := abs(cpu - own).max()) <= _START_TOLERANCE:
            raise InputError(
                f"{self.backend} does not reproduce the starts of {task.name}: a first observation is "
                f"{gap:.3g} away from that of physx_cpu. Use --sim-backend physx_cpu."
            )


def _with_flags_of(clean: Moment, moment: Moment) -> Moment:
    """Until its first step, a scene that is used again reports the last episode's `is_grasped`."""
    observation = map_leaves(
        lambda theirs, own: theirs if own.dtype == bool else own, clean.observation, moment.observation
    )
    return replace(moment, observation=observation)


@dataclass(frozen=True)
class Engine:
    crew: Crew
    batched: BatchedPhysics | None

    def physics(self, task: Task) -> Physics:
        """A batched scene gets its starts as states, so a task that keeps more than that plays on the CPU."""
        return self.batched if self.batched and not self.crew.outside_state(task) else self.crew


@contextmanager
def start_engine(
    sim_backend: str, workers: int, progress: Progress, load: Callable[[], object] | None = None
) -> Iterator[Engine]:
    """`load` imports the user's code, which may register tasks."""
    on_gpu = sim_backend != "physx_cpu"
    count = workers + on_gpu
    with forked_after(load, Bench(), count) if load else forked(Bench(), count) as started:
        crew = Crew(started[:workers], progress)
        yield Engine(crew, BatchedPhysics(started[-1], sim_backend, crew) if on_gpu else None)
