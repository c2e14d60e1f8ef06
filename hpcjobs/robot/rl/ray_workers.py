"""Rollout workers as Ray actors, spread over the nodes."""

import gc
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hpcjobs.robot.rl.episodes import Group, Gym, Order
from hpcjobs.robot.rl.errors import WorkerLost
from hpcjobs.robot.rl.sampler import Sampler

from ..program import RobotError, first_line

# Importing torch from a cold network file system can take minutes.
_LEAST_START_S = 600


class _Actor:
    """`load` has a thread of its own, and so gets through while `play` runs."""

    def __init__(self, partial: bool) -> None:
        self._gym, self._partial = Gym(), partial
        # ManiSkill collects garbage at each rebuild of a scene; this spares it a walk through the imports.
        gc.freeze()

    def place(self) -> dict[str, object]:
        node = ray.get_runtime_context().get_node_id()
        return {"node": node, "host": socket.gethostname(), "pid": os.getpid()}

    def load(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def play(self, order: Order) -> Group | RobotError:
        torch.set_num_threads(1)
        first = self._sampler
        try:
            return self._gym.follow(order, lambda: self._sampler if self._partial else first)
        except RobotError as error:
            return error


@dataclass(frozen=True)
class RayWorker:
    number: int
    handle: Any
    timeout: float

    def place(self) -> dict[str, object]:
        return {"worker": self.number, **self.wait(self.handle.place.remote(), _LEAST_START_S)}

    def play(self, order: Order) -> Group:
        reply: Group | RobotError = self.wait(self.handle.play.remote(order))
        if isinstance(reply, RobotError):
            raise reply
        return reply

    def wait(self, reply: Any, at_least: float = 0) -> Any:
        timeout = max(self.timeout, at_least)
        try:
            return ray.get(reply, timeout=timeout)
        except RayError as error:
            # A resume would only repeat these two.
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


def send_weights(workers: list[RayWorker], sampler: Sampler) -> None:
    """Returns when every worker has them."""
    shared = ray.put(sampler)
    replies = [worker.handle.load.options(concurrency_group="weights").remote(shared) for worker in workers]
    for worker, reply in zip(workers, replies, strict=True):
        worker.wait(reply)


def placements(cores: dict[str, int], trainers_node: str, count: int) -> list[str]:
    """A node for each worker: the nodes in turn, while they have cores. A count of 0 fills the cluster."""
    free = {node: number - (node == trainers_node) for node, number in cores.items()}
    nodes = sorted(free, key=lambda node: node == trainers_node)
    turns = [node for turn in range(max(1, *free.values())) for node in nodes if turn < max(1, free[node])]
    return [turns[number % len(turns)] for number in range(count or len(turns))]


@contextmanager
def started(count: int, most: int, partial: bool, timeout: float) -> Iterator[list[RayWorker]]:
    cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
    nodes = placements(cores, ray.get_runtime_context().get_node_id(), count)[:most]
    # They reserve no core, since an actor that asks for a taken one would wait for ever.
    options: dict[str, Any] = {"num_cpus": 0, "concurrency_groups": {"weights": 1}}
    actor: Any = ray.remote(**options)(_Actor)
    workers = []
    try:
        for number, node in enumerate(nodes):
            there = actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
            workers.append(RayWorker(number, there.remote(partial), timeout))
        yield workers
    finally:
        for worker in workers:
            ray.kill(worker.handle)
