"""An evaluation in simulators of the public protocol: Gymnasium's, Meta-World's, and users' own."""

import importlib.metadata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...rollout_names import SIMULATOR_PACKAGES
from ...training.progress import warn
from ..envs.processes import SlotWorkers, fork_workers_after
from ..envs.simulator_worker import (
    EpisodeOutcome,
    EpisodeRequest,
    SimulatorInfo,
    SimulatorWorker,
    simulator_module,
)
from ..envs.tasks import Array, ObservationSpec, SeenStarts, Task, View, state_digest
from ..policies.loading import CheckedPolicy
from ..program import InputError, suggest
from ..settings import EvalSettings
from .groups import FIRST_HELD_OUT_SEED, EvalGroup, plan_seeded_groups
from .simulation import Rollout

_Workers = SlotWorkers[SimulatorWorker]


@contextmanager
def start_simulators(
    settings: EvalSettings, workers: int, heartbeat: Callable[[], None], load: Callable[[], object] | None
) -> Iterator["ProtocolSimulation"]:
    with fork_workers_after(
        partial(_import, settings.choices.simulators, load), SimulatorWorker(), workers
    ) as forked:
        yield ProtocolSimulation(SlotWorkers(forked, heartbeat), settings)


def _import(simulators: Sequence[str], load: Callable[[], object] | None) -> None:
    if load:
        load()
    for name in simulators:
        simulator_module(name)


class ProtocolSimulation:
    steps_apart = True

    def __init__(self, workers: _Workers, settings: EvalSettings) -> None:
        self._workers, self._settings, self.workers = workers, settings, workers.workers
        self.tasks: list[Task] = []
        self._infos: dict[str, SimulatorInfo] = {}
        self._spec = ObservationSpec("state", {})
        self._unseeded: list[str] = []

    def choose_tasks(self, trained_on: Sequence[str]) -> None:
        settings = self._settings
        for name in sorted(set(settings.tasks or ())):
            task = Task(name, "", env_kwargs=settings.env_kwargs or {})
            (info,) = self._workers.call(SimulatorWorker.describe, {0: task})
            if settings.video and not info.cameras:
                raise InputError(f"{name} has no camera, so it cannot be filmed. Leave out --video.")
            self._infos[name] = info
            self.tasks.append(
                replace(task, max_episode_steps=settings.max_episode_steps or info.max_episode_steps)
            )
            if self._first_state(self.tasks[-1]) != self._first_state(self.tasks[-1]):
                self._unseeded.append(name)

    def prepare(self, policy: CheckedPolicy) -> None:
        self._spec, policy.control_mode = policy.obs_spec, None
        if lacking := sorted(set(self._spec.pictures) - {"rgb"}):
            raise InputError(f"{policy.name} sees {lacking[0]}, which only ManiSkill's tasks give.")
        for name, info in self._infos.items():
            for camera in (camera for camera in self._spec.cameras if camera not in info.cameras):
                known = suggest(camera, info.cameras) if info.cameras else "It has none."
                raise InputError(f'{name} has no camera "{camera}" for the policy. {known}')

    def plan(self, split: str, starts: int, seen: Mapping[str, SeenStarts]) -> list[EvalGroup]:
        return plan_seeded_groups(self.tasks, split, starts, seen)

    def start(self, rollouts: Sequence[Rollout], for_videos: bool) -> "ProtocolBatch":
        task = rollouts[0].group.task
        self._reset(task, [rollout.group.start.seed for rollout in rollouts])
        return ProtocolBatch(self._workers, task, self._infos[task.name], self._spec, len(rollouts))

    def start_dry_run(self, rollout: Rollout) -> "ProtocolBatch":
        return self.start([rollout], for_videos=False)

    def falls_back(self, task: Task) -> bool:
        return False

    def resume(self, fallen_back: Collection[str]) -> None:
        """No task here has a fast path to fall back from."""

    def recipe(self) -> dict[str, Any]:
        simulators = self._settings.choices.simulators
        packages = (name for simulator in simulators for name in SIMULATOR_PACKAGES.get(simulator, ()))
        return {"success": self._settings.success} | {
            name: importlib.metadata.version(name) for name in packages
        }

    def meta(self) -> dict[str, Any]:
        reason = f"{', '.join(self._unseeded)} gave two starts for one seed" if self._unseeded else None
        return {"cameras": self._spec.cameras, "not_repeatable": reason}

    def _reset(self, task: Task, seeds: Sequence[int]) -> None:
        settings = self._settings
        requests = {
            slot: EpisodeRequest(slot, task, seed, settings.success, settings.stop_at_success)
            for slot, seed in enumerate(seeds)
        }
        self._workers.call(SimulatorWorker.reset, requests)

    def _first_state(self, task: Task) -> str:
        self._reset(task, [FIRST_HELD_OUT_SEED])
        (view,) = self._workers.call(SimulatorWorker.view, {0: (0, ObservationSpec("state", {}))})
        return state_digest(view.named_state)


class ProtocolBatch:
    def __init__(
        self, workers: _Workers, task: Task, info: SimulatorInfo, spec: ObservationSpec, size: int
    ) -> None:
        self._workers, self._task, self._info, self._spec, self._size = workers, task, info, spec, size
        self.action_size = info.action_size

    def step(self, chunks: Array, running: Sequence[int]) -> list[int]:
        ended = self._workers.call(SimulatorWorker.advance, {slot: (slot, chunks[slot]) for slot in running})
        return [slot for slot, has_ended in zip(running, ended, strict=True) if not has_ended]

    def view(self, running: Sequence[int]) -> list[View]:
        return self._workers.call(SimulatorWorker.view, {slot: (slot, self._spec) for slot in running})

    def outcomes(self) -> list[EpisodeOutcome]:
        return self._workers.call(SimulatorWorker.outcome, {slot: slot for slot in range(self._size)})

    def record_videos(self, paths: Mapping[int, Path]) -> Collection[int]:
        requests = {slot: (slot, self._info.cameras[0], path) for slot, path in paths.items()}
        written = self._workers.call(SimulatorWorker.record_video, requests)
        if not all(written):
            warn(f"{self._task.name} went otherwise when an episode was played again, so that has no video")
        return [slot for slot, is_written in zip(paths, written, strict=True) if is_written]
