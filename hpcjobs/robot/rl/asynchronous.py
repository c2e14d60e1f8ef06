"""Rollouts that go on while the trainer updates, as far ahead as the staleness bound allows."""

import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass

import ray

from hpcjobs.robot.rl import ray_workers
from hpcjobs.robot.rl.episodes import Group, Order
from hpcjobs.robot.rl.fallback import Fallbacks
from hpcjobs.robot.rl.idleness import Idleness
from hpcjobs.robot.rl.ledger import Ledger
from hpcjobs.robot.rl.ray_workers import RayWorker
from hpcjobs.robot.rl.settings import RlSettings
from hpcjobs.robot.rl.staleness import Pace
from hpcjobs.robot.rl.trainer import Trainer
from hpcjobs.training.progress import say, touch_progress

_PARTING_S = 10


@dataclass(frozen=True)
class _Played:
    number: int
    group: Group


class AsynchronousRollouts:
    """A thread for each worker hands it orders from one queue, so that none waits for an update to end."""

    def __init__(self, pace: Pace, ledger: Ledger, fallbacks: Fallbacks, step: int) -> None:
        self._pace, self._ledger, self._fallbacks = pace, ledger, fallbacks
        self._orders: queue.SimpleQueue[tuple[int, Order] | None] = queue.SimpleQueue()
        self._played: queue.SimpleQueue[_Played | Exception] = queue.SimpleQueue()
        self._ordered = step * pace.groups
        self._version: int | None = None
        self._workers: list[RayWorker] = []
        self._threads: list[threading.Thread] = []
        self._trainer_idle, self._workers_idle = Idleness(), list[Idleness]()

    def employ(self, workers: list[RayWorker]) -> None:
        self._workers, self._workers_idle = workers, [Idleness() for _ in workers]
        for job in zip(workers, self._workers_idle, strict=True):
            self._threads.append(threading.Thread(target=self._feed, args=job, daemon=True))
            self._threads[-1].start()

    def gather(self, trainer: Trainer) -> tuple[list[Group], dict[str, float]]:
        version = self._pace.version(trainer.step)
        if version != self._version:
            self._sync(trainer, version)
        with self._trainer_idle.waiting():
            played = [self._next() for _ in range(self._pace.groups)]
        self._ledger.note(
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
        """Call it when the workers are gone: that ends the threads that wait for them."""
        with suppress(queue.Empty):
            while True:
                self._orders.get_nowait()
        for _ in self._threads:
            self._orders.put(None)
        for thread in self._threads:
            thread.join(_PARTING_S)

    def _sync(self, trainer: Trainer, version: int) -> None:
        ray_workers.send_weights(self._workers, trainer.learner.sampler(version))
        self._version = version
        self._ledger.note(
            "sync", weights=version, carried_over=self._ordered - trainer.step * self._pace.groups
        )
        while self._ordered < self._pace.allowance(trainer.step):
            order = trainer.order()
            self._ledger.note(
                "order", group=self._ordered, weights=version, task=order.task.name, level=order.level
            )
            self._orders.put((self._ordered, order))
            self._ordered += 1

    def _next(self) -> _Played:
        played = self._played.get()
        if isinstance(played, Exception):
            raise played
        touch_progress()
        return played

    def _feed(self, worker: RayWorker, idle: Idleness) -> None:
        try:
            while True:
                with idle.waiting():
                    job = self._orders.get()
                if job is None:
                    return
                group = worker.play(job[1])
                if group.differed:
                    self._fallbacks.raise_for([group.order.task.name])
                weights = [sorted(set(episode.versions.tolist())) for episode in group.episodes]
                self._ledger.note("played", group=job[0], worker=worker.number, episode_weights=weights)
                self._played.put(_Played(job[0], group))
        except Exception as error:
            self._played.put(error)


@contextmanager
def open_rollouts(settings: RlSettings, fallbacks: Fallbacks, step: int) -> Iterator[AsynchronousRollouts]:
    pace = Pace(settings.groups, settings.sync_every, settings.staleness, settings.updates)
    ledger, partial = Ledger(settings.out), settings.partial_rollouts == "on"
    with ExitStack() as stack:
        rollouts = stack.enter_context(closing(AsynchronousRollouts(pace, ledger, fallbacks, step)))
        workers = stack.enter_context(
            ray_workers.started(settings.workers, pace.bound, partial, settings.worker_timeout)
        )
        places = [worker.place() for worker in workers]
        node = ray.get_runtime_context().get_node_id()
        ledger.note("start", step=step, **asdict(pace), bound=pace.bound, trainer_node=node, workers=places)
        nodes = len({place["node"] for place in places})
        say(f"rollout workers: {len(workers)}; nodes: {nodes}; most groups between two syncs: {pace.bound}")
        rollouts.employ(workers)
        yield rollouts
