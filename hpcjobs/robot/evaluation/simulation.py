"""What an evaluation needs of a simulator. Starts, schedules, resuming and results are written above this."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ...training.progress import Progress
from .. import program
from ..envs.processes import WorkerProcess, worker_count
from ..envs.simulator_worker import EpisodeOutcome, choose_mujoco_backend
from ..envs.tasks import Array, SeenStarts, Task, View
from ..policies.loading import CheckedPolicy
from ..settings import EvalSettings
from .groups import EvalGroup


@dataclass(frozen=True)
class Rollout:
    """One episode to run: the `number`th of its group."""

    group: EvalGroup
    number: int
    checked: bool = False
    """Whether to repeat it on ManiSkill's plain path, and compare."""


class Batch(Protocol):
    """Episodes of one task that step together. They are known by their place in the batch."""

    action_size: int

    def step(self, chunks: Array, running: Sequence[int]) -> list[int]:
        """Take the actions of the `running` episodes, and return those that go on."""

    def view(self, running: Sequence[int]) -> list[View]:
        """Return what the policy sees of them now. Pictures are drawn only here."""

    def outcomes(self) -> list[EpisodeOutcome]: ...

    def record_videos(self, paths: Mapping[int, Path]) -> Collection[int]:
        """Return the episodes whose video was written."""


class Simulation(Protocol):
    """The worker processes of one evaluation."""

    steps_apart: bool
    """Whether some episodes of a batch can take a step while the others wait."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    @property
    def workers(self) -> Sequence[WorkerProcess[Any]]: ...

    def choose_tasks(self, trained_on: Sequence[str]) -> None:
        """Find the tasks, and refuse those that cannot work. It comes before the policy's slow loading."""

    def prepare(self, policy: CheckedPolicy) -> None:
        """Set the tasks up for the policy, and refuse what it needs and they lack."""

    def plan(self, split: str, starts: int, seen: Mapping[str, SeenStarts]) -> list[EvalGroup]: ...

    def start(self, rollouts: Sequence[Rollout], for_videos: bool) -> Batch: ...

    def start_dry_run(self, rollout: Rollout) -> Batch:
        """Start one episode that will take no step, as cheaply as can be."""

    def falls_back(self, task: Task) -> bool:
        """Return whether the task's episodes so far cannot be trusted, and must be played again."""

    def resume(self, fallen_back: Collection[str]) -> None:
        """Take note of the tasks that fell back in an earlier attempt."""

    def recipe(self) -> dict[str, Any]:
        """Return its part of what decides the episodes."""

    def meta(self) -> dict[str, Any]:
        """Return what else the result should say."""


def import_simulation(settings: EvalSettings) -> Callable[..., Any]:
    """Import what the tasks need and no more, so that Gymnasium works without ManiSkill."""
    with program.importing():
        if settings.choices.is_maniskill:
            from .maniskill_simulation import start_maniskill

            return start_maniskill
        choose_mujoco_backend()
        from .protocol_simulation import start_simulators

        return start_simulators


@contextmanager
def open_simulation(
    settings: EvalSettings, progress: Progress, load: Callable[[], object] | None
) -> Iterator[Simulation]:
    """Fork the workers. `load` imports the user's code first, which may register tasks."""
    starts = max(settings.max_groups, settings.validation_starts if settings.compares_checkpoints else 0)
    workers = min(worker_count(settings.workers), min(starts, settings.group_batch_size) * settings.k)
    with import_simulation(settings)(settings, workers, progress.heartbeat, load) as simulation:
        yield simulation
