"""Forked processes that each keep one object, and call the functions that they are sent on it."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ...training import signals
from ..program import InputError, RobotError

State = TypeVar("State")
Item = TypeVar("Item")
Reply = TypeVar("Reply")
Arguments = ParamSpec("Arguments")

# Requests go to a worker in bundles, because a chunk on the fast path takes only milliseconds.
_BUNDLE = 32
_PR_SET_PDEATHSIG = 1
_PARENTS_SIGNALS = (*signals.STOP_SIGNALS, signal.SIGINT)


def worker_count(requested: int) -> int:
    """Return `requested`, or for 0 the number of cores that this process may use."""
    if requested:
        return requested
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("HPCJOBS_CPUS") or str(cores)
    if not limit.isdecimal() or int(limit) < 1:
        raise InputError(f'HPCJOBS_CPUS is "{limit}". Set it to a number of cores, or unset it.')
    return min(cores, int(limit))


class WorkerProcess(Generic[State]):
    """A child that keeps `state`. Start it before touching CUDA or Vulkan: neither survives a fork."""

    def __init__(self, state: State) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe()
        arguments = (state, far_end, self._pipe, os.getpid())
        # Not a daemon, which could have no workers of its own.
        self._process = context.Process(target=_serve, args=arguments, daemon=False)
        # Until it has set its own handlers, the child would run the parent's.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PARENTS_SIGNALS)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        far_end.close()

    def submit(
        self,
        function: Callable[Concatenate[State, Arguments], Reply],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Callable[[], Reply]:
        """Start a call, and return a function that waits for it. Wait before submitting the next."""
        try:
            self._pipe.send((function, args, kwargs))
        except OSError:
            raise self._death() from None
        return self._receive

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _receive(self) -> Any:
        try:
            # A child of the worker, such as ffmpeg, may hold the pipe open after the worker's death.
            while not self._pipe.poll(1):
                if not self._process.is_alive():
                    raise EOFError
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _death(self) -> RobotError:
        self._process.join(timeout=5)
        code = self._process.exitcode or 0
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        hint = " If memory ran out, ask for more or lower --workers." if code == -signal.SIGKILL else ""
        return RobotError(f"worker {self._process.pid} died ({cause}).{hint} The same command continues.")


@contextmanager
def fork_workers(state: State, count: int) -> Iterator[list[WorkerProcess[State]]]:
    """Start `count` workers, each with its own copy of `state`."""
    workers: list[WorkerProcess[State]] = []
    # A full collection would write to every object, and so copy the pages that the processes share.
    gc.freeze()
    try:
        workers.extend(WorkerProcess(state) for _ in range(count))
        yield workers
    finally:
        for worker in workers:
            worker.close()


@contextmanager
def fork_workers_after(
    load: Callable[[], object], state: State, count: int
) -> Iterator[list[WorkerProcess[State]]]:
    """Call `load`, and start workers that have what it imported.

    Workers are normally forked after `load`, and share its memory. If `load` touched CUDA, such workers could
    not use torch's random generators. So a spare set is forked first, and each of those then calls `load`
    itself.
    """
    with fork_workers(state, count) as early:
        load()
        with fork_workers(None, 1) as (child,):
            can_fork = child.submit(_has_generators)()
        if not can_fork:
            list(map_in_order(early, _load, [load] * count))
            yield early
            return
    with fork_workers(state, count) as workers:
        yield workers


def _has_generators(_: None) -> bool:
    """Whether `fork_rng` works here. ManiSkill calls it at every reset, even on physx_cpu."""
    if not (torch := sys.modules.get("torch")):
        return True
    try:
        with torch.random.fork_rng():
            return True
    except RuntimeError:
        return False


def _load(_: object, load: Callable[[], object]) -> None:
    load()


def map_in_order(
    workers: Sequence[WorkerProcess[State]], function: Callable[[State, Item], Reply], items: Sequence[Item]
) -> Iterator[Reply]:
    """Yield the reply to each item, in order. Item i always goes to worker i modulo their number."""
    waiting = [worker.submit(function, item) for worker, item in zip(workers, items, strict=False)]
    for index in range(len(items)):
        reply = waiting[index]()
        if len(waiting) < len(items):
            waiting.append(workers[index % len(workers)].submit(function, items[len(waiting)]))
        yield reply


@dataclass(frozen=True)
class SlotWorkers(Generic[State]):
    """Workers that keep something for each numbered slot. `heartbeat` is called after each reply."""

    workers: Sequence[WorkerProcess[State]]
    heartbeat: Callable[[], None]

    def call(self, function: Callable[[State, Item], Reply], requests: Mapping[int, Item]) -> list[Reply]:
        """Send each request to the worker that owns its slot, and return the replies in order."""
        count = len(self.workers)
        shares = [[slot for slot in requests if slot % count == number] for number in range(count)]
        bundles = [
            share[first : first + _BUNDLE]
            for first in range(0, max(map(len, shares)), _BUNDLE)
            for share in shares
        ]
        replies = []
        for reply in map_in_order(
            self.workers, _each, [(function, [requests[s] for s in b]) for b in bundles]
        ):
            self.heartbeat()
            replies += reply
        by_slot = dict(zip(chain(*bundles), replies, strict=True))
        return [by_slot[slot] for slot in requests]


def _each(state: Any, call: tuple[Callable[[Any, Any], Any], Sequence[Any]]) -> list[Any]:
    function, requests = call
    return [function(state, request) for request in requests]


def _serve(state: object, pipe: Connection, parents_end: Connection, parent: int) -> None:
    parents_end.close()
    _tie_to_parent(parent)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with suppress(EOFError, OSError):
        while True:
            function, args, kwargs = pipe.recv()
            pipe.send(_call(function, state, *args, **kwargs))


def _tie_to_parent(parent: int) -> None:
    """Ignore the signals that the parent handles, and die when the parent does."""
    for number in _PARENTS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PARENTS_SIGNALS)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _call(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    try:
        return function(*args, **kwargs)
    except RobotError as error:
        return error
    except Exception:
        return RuntimeError(f"in worker {os.getpid()}:\n{traceback.format_exc().rstrip()}")
