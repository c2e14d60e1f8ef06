"""An evaluation in ManiSkill: the tasks and their dataset, the physics, and the drawing of states."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...rollout_names import BASELINES, MANISKILL, simulator_of
from ...training.progress import say, warn
from ..data.dataset import Demo, TaskDemos, read_dataset
from ..envs import maniskill
from ..envs.pool import EnvPool, EnvWorker, PhysicsWorkers, StepOptions, VideoRequest, start_physics
from ..envs.renderer import DrawRequest, RenderConfig, check_render_backend, open_renderer
from ..envs.simulator_worker import EpisodeOutcome
from ..envs.tasks import (
    Array,
    ChunkResult,
    ObservationSpec,
    SeenStarts,
    Task,
    View,
    flatten,
    resolve_names,
    state_digest,
)
from ..policies.baselines import DEFAULT_CONTROL_MODE
from ..policies.loading import CheckedPolicy
from ..program import InputError
from ..settings import EvalSettings
from . import frames
from .groups import VALIDATION, EvalGroup, plan_groups, plan_seeded_groups
from .simulation import Rollout

# These change what the cameras see, and not the task.
_CAMERA_KWARGS = ("sensor_configs", "shader_dir")


@contextmanager
def start_maniskill(
    settings: EvalSettings, workers: int, heartbeat: Callable[[], None], load: Callable[[], object] | None
) -> Iterator["ManiSkillSimulation"]:
    with start_physics(maniskill.sim_backend_name(settings.sim_backend), workers, heartbeat, load) as physics:
        yield ManiSkillSimulation(physics, settings)


class ManiSkillSimulation:
    def __init__(self, physics: PhysicsWorkers, settings: EvalSettings) -> None:
        self._physics, self._settings = physics, settings
        self.pool, self.workers = physics.pool, physics.pool.workers
        self.steps_apart = physics.batched is None
        self.dataset: list[TaskDemos] = []
        """With no dataset, each task is here with no demonstration."""
        self._altered: set[str] = set()
        self._spec = ObservationSpec("state", {})
        self._asked_renderer = self._render_backend = "none"
        self._meta: dict[str, Any] = {}

    @property
    def tasks(self) -> list[Task]:
        return [part.task for part in self.dataset]

    def choose_tasks(self, trained_on: Sequence[str]) -> None:
        settings = self._settings
        if settings.dataset:
            parts = read_dataset(settings.dataset, settings.tasks)
        else:
            if not settings.tasks and any(simulator_of(name) != MANISKILL for name in trained_on):
                raise InputError(
                    f"{settings.checkpoint} plays outside ManiSkill. Add tasks={','.join(trained_on)}"
                )
            where = f"in ManiSkill {maniskill.VERSION}"
            names = resolve_names(settings.tasks or trained_on, maniskill.task_names(), where)
            parts = [TaskDemos(Task(name, ""), ()) for name in names]
        self.dataset = list(map(self._with_settings, parts))
        maniskill.check_sim_backend(settings.sim_backend)
        self._asked_renderer = check_render_backend(settings.render_backend)
        if settings.plain:
            self.pool.distrust([part.task.name for part in parts])

    def prepare(self, policy: CheckedPolicy) -> None:
        mode = policy.control_mode = self._control_mode(policy)
        self.dataset = [replace(part, task=replace(part.task, control_mode=mode)) for part in self.dataset]
        if self._meta and self._spec == policy.obs_spec:  # Another checkpoint of the same training.
            return
        self._spec = policy.obs_spec
        self._render_backend = self._open_renderer(policy)
        self._meta = {
            "render": maniskill.render_mode(self._render_backend),
            "cameras": self._spec.cameras,
            "frames_checked": self._check_frames(),
            "outside_state": self._note_outside_state(),
            "not_repeatable": "its physics ran on a GPU" if self._physics.batched else None,
        }

    def plan(self, split: str, starts: int, seen: Mapping[str, SeenStarts]) -> list[EvalGroup]:
        if split != VALIDATION:
            return plan_groups(self.dataset, starts, seen, self.can_reproduce)
        recorded = {part.task.name: [demo.start.seed for demo in part.demos] for part in self.dataset}
        return plan_seeded_groups(self.tasks, split, starts, seen, recorded)

    def start(self, rollouts: Sequence[Rollout], for_videos: bool) -> "ManiSkillBatch":
        options = StepOptions(for_videos, self._settings.stop_at_success)
        return ManiSkillBatch(self._physics, self.render_config(rollouts[0].group.task), rollouts, options)

    def start_dry_run(self, rollout: Rollout) -> "ManiSkillBatch":
        on_cpu = PhysicsWorkers(self.pool, batched=None)  # A GPU scene of this size would be used only once.
        return ManiSkillBatch(on_cpu, self.render_config(rollout.group.task), [rollout], StepOptions())

    def falls_back(self, task: Task) -> bool:
        return self.pool.falls_back(task)

    def resume(self, fallen_back: Collection[str]) -> None:
        self.pool.distrust(fallen_back)

    def recipe(self) -> dict[str, Any]:
        return {
            "plain": self._settings.plain,
            "mani_skill": maniskill.VERSION,
            "render_backend": self._render_backend,
            "sim_backend": maniskill.sim_backend_name(self._settings.sim_backend),
        }

    def meta(self) -> dict[str, Any]:
        pool, tasks = self.pool, self.tasks
        trusted = [task for task in tasks if task.name not in pool.distrusted]
        return {
            **self._meta,
            "fast_path": [task.name for task in tasks if task.name not in pool.plain],
            "fast_frames": [task.name for task in trusted if pool.any(EnvWorker.drew_fast, task)],
        }

    def render_config(self, task: Task) -> RenderConfig:
        return RenderConfig(task, self._spec, self._render_backend, task.name not in self.pool.distrusted)

    def applicable_demos(self, part: TaskDemos) -> Sequence[Demo]:
        return () if part.task.name in self._altered else part.demos

    def can_reproduce(self, task: Task, demo: Demo) -> bool:
        return task.name not in self._altered and self.pool.can_reproduce(task, demo)

    def _with_settings(self, part: TaskDemos) -> TaskDemos:
        task, given = part.task, self._settings.env_kwargs or {}
        limit = self._settings.max_episode_steps or maniskill.episode_steps(task)
        if sum(demo.steps > limit for demo in part.demos) > len(part.demos) / 2:
            warn(f"most demonstrations of {task.name} outlast --max-episode-steps {limit}")
        changed = [
            key for key in given if key not in _CAMERA_KWARGS and given[key] != task.env_kwargs.get(key)
        ]
        if changed and part.demos:
            say(f"{task.name} has another {changed[0]} than in the dataset, so all its starts are held out")
            self._altered.add(task.name)
        return replace(
            part, task=replace(task, max_episode_steps=limit, env_kwargs={**task.env_kwargs, **given})
        )

    def _control_mode(self, policy: CheckedPolicy) -> str:
        settings, recorded = self._settings, self.dataset[0].task.control_mode
        if policy.control_mode and settings.control_mode not in (None, policy.control_mode):
            raise InputError(
                f"{policy.name} has the control mode {policy.control_mode}. Leave out --control-mode."
            )
        usual = DEFAULT_CONTROL_MODE if settings.policy in BASELINES else None
        mode = policy.control_mode or settings.control_mode or recorded or usual
        if not mode:
            raise InputError(f"{policy.name} has no `control_mode`. Give it one, or set --control-mode.")
        if recorded and mode != recorded:
            raise InputError(
                f"{policy.name} has the control mode {mode}, but {settings.dataset} has {recorded}. "
                "Use a dataset of its own control mode, or none: leave dataset= empty, and name the tasks."
            )
        return mode

    def _open_renderer(self, policy: CheckedPolicy) -> str:
        if not (self._spec.cameras or self._settings.video):
            say("render backend: none (nothing is drawn)")
            return "none"
        purpose = f"{policy.name} sees images and" if self._spec.cameras else "--video"
        backend = self.pool.call(open_renderer, self._asked_renderer, purpose)
        say(f"render backend: {backend}{' (auto)' if self._asked_renderer == 'auto' else ''}")
        return backend

    def _check_frames(self) -> list[str]:
        """Compare frames with the dataset's, and return the tasks that had pictures and matched."""
        if not (self._settings.check_frames and "rgb" in self._spec.pictures):
            return []
        matched = []
        for part in (part for part in self.dataset if part.demos):
            # A folder may hold the same episodes with and without pictures.
            with_pictures = sorted(part.demos, key=lambda demo: "rgb" not in demo.obs_mode)
            usable = (demo for demo in with_pictures if self.can_reproduce(part.task, demo))
            demos = list(islice(usable, frames.SAMPLES))
            if frames.check_frames(
                self.pool, self.render_config(part.task), demos, self._settings.out.parent
            ):
                matched.append(part.task.name)
        return matched

    def _note_outside_state(self) -> list[str]:
        """Log and return the tasks whose simulator state does not describe a start fully."""
        tasks = [part.task for part in self.dataset if part.demos or self._physics.batched]
        found = {task.name: places for task in tasks if (places := self.pool.outside_state(task))}
        for name, places in found.items():
            on_cpu = ", and it plays on physx_cpu" if self._physics.batched else ""
            say(
                f"{name} keeps part of a start outside its state ({', '.join(places[:3])}). The dataset's "
                f"starts are used only where their seed gives them again{on_cpu}."
            )
        return list(found)


class ManiSkillBatch:
    """Every episode runs to the step limit, as in ManiSkill, unless `options` end it at a success."""

    def __init__(
        self, workers: PhysicsWorkers, config: RenderConfig, rollouts: Sequence[Rollout], options: StepOptions
    ) -> None:
        self._pool, self._physics = workers.pool, workers.physics(config.task)
        self._config, self._options = config, options
        self._seeds = [rollout.group.start.seed for rollout in rollouts]
        checked = {number for number, rollout in enumerate(rollouts) if rollout.checked}
        self._firsts = self._physics.reset(
            config.task, [rollout.group.start for rollout in rollouts], checked
        )
        self._chunks: list[list[ChunkResult]] = [[] for _ in rollouts]
        self.action_size = self._pool.action_size()
        self._actions = [np.zeros((0, self.action_size), np.float32) for _ in rollouts]

    def step(self, chunks: Array, running: Sequence[int]) -> list[int]:
        for number, result in zip(
            running, self._physics.advance(chunks, running, self._options), strict=True
        ):
            self._chunks[number].append(result)
            self._actions[number] = np.vstack([self._actions[number], chunks[number, : len(result.success)]])
        return [n for n in running if not (self._options.until_success and self._chunks[n][-1].success[-1])]

    def view(self, running: Sequence[int]) -> list[View]:
        latest = {n: self._chunks[n][-1].end if self._chunks[n] else self._firsts[n] for n in running}
        return views_of(
            self._pool,
            self._config,
            {n: DrawRequest(self._seeds[n], self._actions[n], latest[n]) for n in running},
        )

    def outcomes(self) -> list[EpisodeOutcome]:
        flags = [np.concatenate([result.success for result in results]) for results in self._chunks]
        return [
            EpisodeOutcome(len(success), success, state_digest(results[-1].end.state))
            for success, results in zip(flags, self._chunks, strict=True)
        ]

    def record_videos(self, paths: Mapping[int, Path]) -> Collection[int]:
        videos = []
        for number, path in paths.items():
            later = (state for result in self._chunks[number] for state in result.states)
            videos.append(
                VideoRequest(
                    self._seeds[number], self._actions[number], [self._firsts[number].state, *later], path
                )
            )
        self._pool.record_videos(self._config, videos)
        return paths.keys()


def views_of(pool: EnvPool, config: RenderConfig, slots: Mapping[int, DrawRequest]) -> list[View]:
    if config.obs_spec.cameras:
        return pool.view(config, slots)
    env_states = (request.env_state for request in slots.values())
    return [
        View(flatten(each.observation), each.observation, instruction=each.instruction) for each in env_states
    ]
