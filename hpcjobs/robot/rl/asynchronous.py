"""Asynchronous rollouts on Ray actors, which run during the updates as far ahead as the staleness allows."""

import gc
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...training.progress import say, touch_progress
from ..program import RobotError, first_line
from ..settings import RlSettings
from .actors import ActionSampler
from .rollouts import GroupRequest, PlainTasksFile, RolloutGroup, WorkerLost, run_group
from .trainer import Trainer

_EVENTS_FILE = "rollouts.jsonl"
FORMAT_VERSION = 1

# Importing torch from a cold network file system can take minutes.
_LEAST_START_S = 600

_JOIN_TIMEOUT_S = 10


@dataclass(frozen=True)
class StalenessLimit:
    """How far the rollouts may run ahead of the trainer. Its fields are written to rollouts.jsonl."""

    groups: int
    sync_every: int
    staleness: float
    updates: int | None
    """None if the run ends when the task is solved."""

    @property
    def bound(self) -> int:
        """The most groups between two syncs, including those carried over."""
        return int((1 + self.staleness) * (self.sync_every * self.groups))

    def version(self, step: int) -> int:
        """Return the version of the weights that the rollouts have after `step` updates."""
        return step // self.sync_every

    def allowance(self, step: int) -> int:
        """Return how many groups may have been requested so far. It never exceeds what the run will use."""
        trained_at_sync = self.version(step) * self.sync_every * self.groups
        allowed = trained_at_sync + self.bound
        return allowed if self.updates is None else min(allowed, self.updates * self.groups)


class IdleTimer:
    """Measures the share of time that a thread waits, from its first wait. Other threads may read it."""

    def __init__(self) -> None:
        self._began: float | None = None
        # Seconds waited, and the start of the current wait. One tuple, so that updates are atomic.
        self._waits: tuple[float, float | None] = (0.0, None)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        waited, since = self._waits[0], time.monotonic()
        self._began = self._began or since
        self._waits = waited, since
        try:
            yield
        finally:
            self._waits = waited + time.monotonic() - since, None

    def share(self) -> float:
        (waited, since), now = self._waits, time.monotonic()
        if self._began is None or now <= self._began:
            return 0.0
        return min(1.0, (waited + (0 if since is None else now - since)) / (now - self._began))


class EventLog:
    """Appends to rollouts.jsonl what happens to each group. Each attempt begins with a `start` event."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / _EVENTS_FILE, threading.Lock()

    def write(self, event: str, **fields: object) -> None:
        line = json.dumps(
            {"version": FORMAT_VERSION, "event": event, "time": round(time.time(), 3), **fields}
        )
        try:
            with self._lock, self._path.open("a", encoding="utf-8") as stream:
                stream.write(line + "\n")
        except OSError as error:
            raise RobotError(f"{self._path}: {error.strerror}.") from error


class _Actor:
    """A Ray rollout worker. `load` runs in its own thread, so new weights arrive while `play` runs."""

    def __init__(self, partial: bool, users_code: Callable[[], None] | None) -> None:
        self._partial, self._worker = partial, None
        if users_code:
            users_code()

    def place(self) -> dict[str, object]:
        node = ray.get_runtime_context().get_node_id()
        return {"node": node, "host": socket.gethostname(), "pid": os.getpid()}

    def load(self, sampler: ActionSampler) -> None:
        self._sampler = sampler

    def play(self, request: GroupRequest) -> RolloutGroup | RobotError:
        torch.set_num_threads(1)
        first = self._sampler
        if self._worker is None:
            self._worker = request.env.new_worker()
            # ManiSkill collects garbage at each rebuild; this spares it a walk through the imports.
            gc.freeze()
        try:
            return run_group(self._worker, request, lambda: self._sampler if self._partial else first)
        except RobotError as error:
            return error


@dataclass(frozen=True)
class RayWorker:
    number: int
    handle: Any
    timeout: float

    def place(self) -> dict[str, object]:
        return {"worker": self.number, **self.wait(self.handle.place.remote(), _LEAST_START_S)}

    def play(self, request: GroupRequest) -> RolloutGroup:
        reply: RolloutGroup | RobotError = self.wait(self.handle.play.remote(request))
        if isinstance(reply, RobotError):
            raise reply
        return reply

    def wait(self, reply: Any, at_least: float = 0) -> Any:
        timeout = max(self.timeout, at_least)
        try:
            return ray.get(reply, timeout=timeout)
        except RayError as error:
            # A restart would not mend these two errors.
            if isinstance(error, RayTaskError):
                raise
            if getattr(error, "actor_init_failed", False):
                reason = str(error).strip().splitlines()[-1]
                raise RobotError(f"rollout worker {self.number} cannot start: {reason}") from None
            silent = isinstance(error, GetTimeoutError)
            why = f"no answer within --worker-timeout {timeout}" if silent else first_line(error).rstrip(".")
            raise WorkerLost(
                f"rollout worker {self.number} was lost ({why}). The same command continues."
            ) from None


def send_weights(workers: list[RayWorker], sampler: ActionSampler) -> None:
    """Send new weights, and return when every worker has them."""
    shared = ray.put(sampler)
    replies = [worker.handle.load.options(concurrency_group="weights").remote(shared) for worker in workers]
    for worker, reply in zip(workers, replies, strict=True):
        worker.wait(reply)


def placements(cores: dict[str, int], trainers_node: str, count: int) -> list[str]:
    """Return a node for each worker, taking the nodes in turn. A count of 0 fills every free core."""
    free = {node: number - 1 if node == trainers_node else number for node, number in cores.items()}
    nodes = sorted(free, key=lambda node: node == trainers_node)
    turns = list(nodes)  # Every node gets one worker, even without a free core.
    for turn in range(1, max(free.values())):
        turns += [node for node in nodes if turn < free[node]]
    return [turns[number % len(turns)] for number in range(count or len(turns))]


@contextmanager
def start_ray_workers(
    count: int, most: int, partial: bool, timeout: float, users_code: Callable[[], None] | None
) -> Iterator[list[RayWorker]]:
    cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
    nodes = placements(cores, ray.get_runtime_context().get_node_id(), count)[:most]
    # They reserve no core, since an actor that asks for a taken one would wait for ever.
    options: dict[str, Any] = {"num_cpus": 0, "concurrency_groups": {"weights": 1}}
    actor: Any = ray.remote(**options)(_Actor)
    workers = []
    try:
        for number, node in enumerate(nodes):
            there = actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
            workers.append(RayWorker(number, there.remote(partial, users_code), timeout))
        yield workers
    finally:
        for worker in workers:
            ray.kill(worker.handle)


@dataclass(frozen=True)
class _FinishedGroup:
    number: int
    group: RolloutGroup


class AsynchronousRollouts:
    """A thread for each worker feeds it requests from one queue, so that none waits for an update."""

    def __init__(
        self, limit: StalenessLimit, events: EventLog, plain_tasks: PlainTasksFile, step: int
    ) -> None:
        self._limit, self._events, self._plain_tasks = limit, events, plain_tasks
        self._requests: queue.SimpleQueue[tuple[int, GroupRequest] | None] = queue.SimpleQueue()
        self._played: queue.SimpleQueue[_FinishedGroup | Exception] = queue.SimpleQueue()
        self._requested = step * limit.groups
        self._version: int | None = None
        self._workers: list[RayWorker] = []
        self._threads: list[threading.Thread] = []
        self._trainer_idle, self._workers_idle = IdleTimer(), list[IdleTimer]()

    def start(self, workers: list[RayWorker]) -> None:
        self._workers, self._workers_idle = workers, [IdleTimer() for _ in workers]
        for job in zip(workers, self._workers_idle, strict=True):
            self._threads.append(threading.Thread(target=self._feed, args=job, daemon=True))
            self._threads[-1].start()

    def gather(self, trainer: Trainer) -> tuple[list[RolloutGroup], dict[str, float]]:
        version = self._limit.version(trainer.step)
        if version != self._version:
            self._sync(trainer, version)
        with self._trainer_idle.waiting():
            played = [self._next() for _ in range(self._limit.groups)]
        self._events.write(
            "train", update=trainer.step + 1, weights=version, groups=[p.number for p in played]
        )
        groups = [one.group for one in played]
        return groups, {
            "stale_groups": sum(group.versions[0] < version for group in groups),
            "partial_episodes": sum(len(set(e.versions)) > 1 for group in groups for e in group.episodes),
            "trainer_idle": self._trainer_idle.share(),
            "rollout_idle": sum(idle.share() for idle in self._workers_idle) / len(self._workers),
        }

    def close(self) -> None:
        """Stop the threads. Kill the workers first, which releases the threads that wait for them."""
        with suppress(queue.Empty):
            while True:
                self._requests.get_nowait()
        for _ in self._threads:
            self._requests.put(None)
        for thread in self._threads:
            thread.join(_JOIN_TIMEOUT_S)

    def _sync(self, trainer: Trainer, version: int) -> None:
        send_weights(self._workers, trainer.learner.sampler(version))
        self._version = version
        self._events.write(
            "sync", weights=version, carried_over=self._requested - trainer.step * self._limit.groups
        )
        while self._requested < self._limit.allowance(trainer.step):
            request = trainer.next_request()
            self._events.write(
                "order",
                group=self._requested,
                weights=version,
                task=request.env.task.name,
                level=request.level,
            )
            self._requests.put((self._requested, request))
            self._requested += 1

    def _next(self) -> _FinishedGroup:
        played = self._played.get()
        if isinstance(played, Exception):
            raise played
        touch_progress()
        return played

    def _feed(self, worker: RayWorker, idle: IdleTimer) -> None:
        try:
            while True:
                with idle.waiting():
                    job = self._requests.get()
                if job is None:
                    return
                number, request = job
                group = worker.play(request)
                if group.differed:
                    self._plain_tasks.add_and_restart([group.task])
                weights = [sorted(set(episode.versions.tolist())) for episode in group.episodes]
                self._events.write("played", group=number, worker=worker.number, episode_weights=weights)
                self._played.put(_FinishedGroup(number, group))
        except Exception as error:
            self._played.put(error)


@contextmanager
def open_rollouts(
    settings: RlSettings, users_code: Callable[[], None] | None, plain_tasks: PlainTasksFile, step: int
) -> Iterator[AsynchronousRollouts]:
    limit = StalenessLimit(settings.groups, settings.sync_every, settings.staleness, settings.updates)
    events, partial = EventLog(settings.out), settings.partial_rollouts == "on"
    with ExitStack() as stack:
        rollouts = stack.enter_context(closing(AsynchronousRollouts(limit, events, plain_tasks, step)))
        workers = stack.enter_context(
            start_ray_workers(settings.workers, limit.bound, partial, settings.worker_timeout, users_code)
        )
        places = [worker.place() for worker in workers]
        node = ray.get_runtime_context().get_node_id()
        events.write(
            "start", step=step, **asdict(limit), bound=limit.bound, trainer_node=node, workers=places
        )
        nodes = len({place["node"] for place in places})
        say(f"rollout workers: {len(workers)}; nodes: {nodes}; most groups between two syncs: {limit.bound}")
        rollouts.start(workers)
        yield rollouts
