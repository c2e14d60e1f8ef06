"""The pool of environment workers, and the stepping of a batch of episodes on the CPU or the GPU."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import numpy as np

from ...training.progress import touch_progress
from ..data.dataset import Demo
from ..program import InputError
from .processes import SlotWorkers, WorkerProcess, fork_workers, fork_workers_after, map_in_order
from .renderer import DrawRequest, RenderConfig, Renderer
from .scene import Scene
from .software_rendering import SoftwareRendering
from .start_checker import StartChecker
from .tasks import Array, ChunkResult, EnvState, Start, Task, Tree, View, flatten, map_leaves

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Arguments = ParamSpec("Arguments")

_START_TOLERANCE = 1e-3
REPLAY_SLOT = "replay"  # Its scene is always plain, which says nothing about the task.


@dataclass(frozen=True)
class VideoRequest:
    seed: int
    actions: Array
    states: list[Tree]
    path: Path


@dataclass(frozen=True)
class ResetRequest:
    """Asks a worker to start episodes in one of its slots."""

    slot: int
    task: Task
    starts: Sequence[Start]
    backend: str
    fast: bool
    check: bool
    """Whether to repeat the episode on the plain path, and compare."""


@dataclass(frozen=True)
class StepOptions:
    keep_states: bool = False
    until_success: bool = False


class EnvWorker:
    """The simulator objects that one worker process keeps between calls.

    Building a scene is slow, so each is kept in a slot. Evaluation has a slot for each episode of a batch,
    RL has one for each task, and recording has a single one.
    """

    def __init__(self) -> None:
        self._scenes: dict[Hashable, Scene] = {}
        self._renderer: Renderer | None = None
        self._frames: dict[str, SoftwareRendering] = {}
        self._checkers: dict[str, StartChecker] = {}
        self._seen: set[Hashable] = set()

    def scene(
        self, slot: Hashable, task: Task, fast: bool = True, size: int = 1, backend: str = "physx_cpu"
    ) -> Scene:
        """Return the slot's scene, and build a new one only if that does not fit."""
        scene = self._scenes.get(slot)
        if scene is None or (scene.task, scene.size) != (task, size) or (scene.fast and not fast):
            if scene is not None:
                scene.close()
            scene = self._scenes[slot] = Scene(task, size, backend, fast)
        return scene

    def is_first(self, key: Hashable) -> bool:
        """Return True only the first time that this worker is asked about `key`."""
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def reset(self, request: ResetRequest) -> list[EnvState]:
        scene = self.scene(request.slot, request.task, request.fast, len(request.starts), request.backend)
        return scene.reset(request.starts, request.check)

    def advance(self, request: tuple[int, Array, StepOptions]) -> list[ChunkResult]:
        slot, chunks, options = request
        return self._scenes[slot].advance(chunks, options.keep_states, options.until_success)

    def action_size(self) -> int:
        return self._scenes[0].action_size

    def is_plain(self, task: Task) -> bool:
        scenes = (scene for slot, scene in self._scenes.items() if slot != REPLAY_SLOT)
        return any(scene.task == task and not scene.fast for scene in scenes)

    def drew_fast(self, task: Task) -> bool:
        return task.name in self._frames and self._frames[task.name].was_fast

    def differed(self, task: Task) -> bool:
        """Whether a check in one of the task's scenes or cameras has found a fast path to be wrong."""
        if task.name in self._frames and self._frames[task.name].differed:
            return True
        return any(scene.task == task and scene.differed for scene in self._scenes.values())

    def outside_state(self, task: Task) -> list[str]:
        return self.start_checker(task).outside_state

    def can_reproduce(self, task: Task, demo: Demo) -> bool:
        return self.start_checker(task).can_reproduce(demo)

    def cameras(self, config: RenderConfig) -> list[str]:
        return self._renderer_for(config).cameras

    def view(self, request: tuple[RenderConfig, int, DrawRequest]) -> View:
        config, slot, moment = request
        return self._renderer_for(config).view(slot, moment)

    def record_video(self, request: tuple[RenderConfig, VideoRequest]) -> None:
        config, video = request
        self._renderer_for(config).record_video(video.seed, video.actions, video.states, video.path)

    def start_checker(self, task: Task) -> StartChecker:
        if task.name not in self._checkers:
            self._checkers[task.name] = StartChecker(task)
        return self._checkers[task.name]

    def _renderer_for(self, config: RenderConfig) -> Renderer:
        if self._renderer is None or self._renderer.config != config:
            if self._renderer is not None:
                self._renderer.close()
            self._renderer = Renderer(config)
            self._frames[config.task.name] = self._renderer.software
        return self._renderer


class Physics(Protocol):
    """Steps a batch of episodes of one task."""

    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[EnvState]:
        """Start the episodes. Those whose index is in `checked` are compared with the plain path."""

    def advance(self, chunks: Array, running: Sequence[int], options: StepOptions) -> list[ChunkResult]:
        """Return a result for each `running` episode. `chunks` has a row for every episode."""


@dataclass(frozen=True)
class EnvPool:
    """Worker processes that simulate on the CPU, for evaluation, RL and recording.

    `call`, `map` and `any` run any function of an `EnvWorker`. The other methods step a batch of episodes
    for a policy that stays in this process.
    """

    workers: Sequence[WorkerProcess[EnvWorker]]
    heartbeat: Callable[[], None] = touch_progress
    """Called after each reply, because a large batch can take longer than the watchdog waits."""
    plain: set[str] = field(default_factory=set)
    """The tasks whose physics must take the plain path. RL keeps its own list, with its checkpoints."""
    distrusted: set[str] = field(default_factory=set)
    """Those of them whose frames must too: a check has failed, or the user asked for it."""

    def call(
        self,
        function: Callable[Concatenate[EnvWorker, Arguments], Reply],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Reply:
        """Run `function` in the first worker."""
        reply = self.workers[0].submit(function, *args, **kwargs)()
        self.heartbeat()
        return reply

    def map(
        self, function: Callable[[EnvWorker, Request], Reply], requests: Sequence[Request]
    ) -> Iterator[Reply]:
        """Share the requests among the workers, and yield the replies in order. Read all of them."""
        for reply in map_in_order(self.workers, function, requests):
            self.heartbeat()
            yield reply

    def any(self, function: Callable[[EnvWorker, Task], bool], task: Task) -> bool:
        """Ask every worker about a task, and return whether one says yes."""
        return any(list(self.map(function, [task] * len(self.workers))))

    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[EnvState]:
        fast = task.name not in self.plain
        requests = {
            slot: ResetRequest(slot, task, [start], "physx_cpu", fast, slot in checked)
            for slot, start in enumerate(starts)
        }
        return [env_state for (env_state,) in self._slots.call(EnvWorker.reset, requests)]

    def advance(self, chunks: Array, running: Sequence[int], options: StepOptions) -> list[ChunkResult]:
        requests = {slot: (slot, chunks[slot, None], options) for slot in running}
        return [chunk_result for (chunk_result,) in self._slots.call(EnvWorker.advance, requests)]

    def initial_states(self, task: Task, starts: Sequence[Start], checked: Collection[int]) -> list[EnvState]:
        """Like `reset`, for episodes that will run elsewhere, so that each worker needs only one scene."""
        fast = task.name not in self.plain
        requests = {
            number: ResetRequest(0, task, [start], "physx_cpu", fast, number in checked)
            for number, start in enumerate(starts)
        }
        return [env_state for (env_state,) in self._slots.call(EnvWorker.reset, requests)]

    def falls_back(self, task: Task) -> bool:
        """Return whether a scene or a camera has just left the fast path. If so, the whole task does."""
        if task.name not in self.distrusted and self.any(EnvWorker.differed, task):
            self.distrust([task.name])
            return True
        if task.name not in self.plain and self.any(EnvWorker.is_plain, task):
            self.plain.add(task.name)
            return True
        return False

    def distrust(self, names: Collection[str]) -> None:
        self.plain.update(names)
        self.distrusted.update(names)

    def action_size(self) -> int:
        """Return the size of an action in the task that was reset last."""
        return self.call(EnvWorker.action_size)

    def outside_state(self, task: Task) -> list[str]:
        return self.call(EnvWorker.outside_state, task)

    def can_reproduce(self, task: Task, demo: Demo) -> bool:
        return self.call(EnvWorker.can_reproduce, task, demo)

    def cameras(self, config: RenderConfig) -> list[str]:
        """Return all of the task's cameras, including those that the policy does not use."""
        return self.call(EnvWorker.cameras, config)

    def view(self, config: RenderConfig, slots: Mapping[int, DrawRequest]) -> list[View]:
        return self._slots.call(EnvWorker.view, {slot: (config, slot, own) for slot, own in slots.items()})

    def record_videos(self, config: RenderConfig, videos: Sequence[VideoRequest]) -> None:
        list(self.map(EnvWorker.record_video, [(config, video) for video in videos]))

    @property
    def _slots(self) -> SlotWorkers[EnvWorker]:
        return SlotWorkers(self.workers, self.heartbeat)


@dataclass
class BatchedPhysics:
    """Steps a batch in one GPU scene.

    It has its own worker, because SAPIEN must enable the GPU before any other physics runs in a process.
    """

    worker: WorkerProcess[EnvWorker]
    backend: str
    pool: EnvPool
    _sizes: dict[str, int] = field(default_factory=dict)
    _spare: int = 0

    def reset(self, task: Task, starts: Sequence[Start], checked: Collection[int] = ()) -> list[EnvState]:
        # A batched scene would draw every start from the first seed, so the CPU workers draw them.
        wanted = self.pool.initial_states(task, starts, checked)
        placed = [Start(start.seed, env_state.state) for start, env_state in zip(starts, wanted, strict=True)]
        # Pad a task's last batch, because a smaller one would need a new scene.
        self._sizes[task.name] = max(len(starts), self._sizes.get(task.name, 0))
        self._spare = self._sizes[task.name] - len(starts)
        placed += [placed[-1]] * self._spare
        request = ResetRequest(0, task, placed, self.backend, task.name not in self.pool.plain, check=False)
        env_states = list(map(_with_flags_of, wanted, self.worker.submit(EnvWorker.reset, request)()))
        self._compare(task, wanted, env_states)
        return env_states

    def advance(self, chunks: Array, running: Sequence[int], options: StepOptions) -> list[ChunkResult]:
        self.pool.heartbeat()
        filled = np.concatenate([chunks, chunks[-1:].repeat(self._spare, axis=0)])
        chunk_results = self.worker.submit(EnvWorker.advance, (0, filled, options))()
        return [chunk_results[number] for number in running]

    def _compare(self, task: Task, wanted: Sequence[EnvState], env_states: Sequence[EnvState]) -> None:
        cpu, own = (
            np.stack([flatten(env_state.observation) for env_state in side]) for side in (wanted, env_states)
        )
        if not (gap := abs(cpu - own).max()) <= _START_TOLERANCE:
            raise InputError(
                f"{self.backend} does not reproduce the starts of {task.name}: a first observation is "
                f"{gap:.3g} away from that of physx_cpu. Use --sim-backend physx_cpu."
            )


def _with_flags_of(clean: EnvState, env_state: EnvState) -> EnvState:
    """Copy the boolean observations from `clean`: a reused scene reports a stale `is_grasped` at first."""
    observation = map_leaves(
        lambda theirs, own: theirs if own.dtype == bool else own, clean.observation, env_state.observation
    )
    return replace(env_state, observation=observation)


@dataclass(frozen=True)
class PhysicsWorkers:
    """The CPU pool, and GPU physics if that was asked for."""

    pool: EnvPool
    batched: BatchedPhysics | None

    def physics(self, task: Task) -> Physics:
        """Choose where a task runs. The GPU gets its starts as states, which must describe them fully."""
        return self.batched if self.batched and not self.pool.outside_state(task) else self.pool


@contextmanager
def start_pool(workers: int) -> Iterator[EnvPool]:
    """Fork the workers. Call it before this process touches CUDA or Vulkan."""
    with fork_workers(EnvWorker(), workers) as processes:
        yield EnvPool(processes)


@contextmanager
def start_physics(
    sim_backend: str, workers: int, heartbeat: Callable[[], None], load: Callable[[], object] | None = None
) -> Iterator[PhysicsWorkers]:
    """Fork a pool, and one more worker for GPU physics. `load` imports user code that may register tasks."""
    on_gpu = sim_backend != "physx_cpu"
    count = workers + 1 if on_gpu else workers
    forking = fork_workers_after(load, EnvWorker(), count) if load else fork_workers(EnvWorker(), count)
    with forking as processes:
        pool = EnvPool(processes[:workers], heartbeat)
        yield PhysicsWorkers(pool, BatchedPhysics(processes[-1], sim_backend, pool) if on_gpu else None)
