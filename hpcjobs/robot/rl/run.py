"""An RL run from start to end: check, resume, update until done or stopped, and score."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import torch

from ...rl_names import DENSE, SUCCESS
from ...training import Checkpoints, Interruption, Metrics, Preflight
from ...training.checkpoints import LaterFormat
from ...training.progress import say, touch_progress
from ..devices import choose_device
from ..envs.processes import fork_workers, worker_count
from ..evaluation.simulation import Simulation, import_simulation
from ..policies.loading import users_imports
from ..program import InputError, RobotError, make_folder
from ..settings import RlSettings
from . import checks, ray_cluster, scoring
from .building import build_trainer
from .built_in_policy import load_warm_start
from .environments import reward_function
from .rollouts import Diverged, FastPathDiffered, GroupCollector, PlainTasksFile, RolloutGroup, WorkerLost
from .trainer import Trainer, predates_fallback, rates

Builder = Callable[[GroupCollector, str], Trainer]

# After so many training episodes in a row have ended at the goal, the task may be solved.
_PROMISING_STREAK = 20


def train(settings: RlSettings, preflight: Preflight) -> None:
    try:
        _train(settings, preflight)
    except LaterFormat as error:
        raise InputError(str(error)) from error


def _train(settings: RlSettings, preflight: Preflight) -> None:
    # Threads change the order of sums, and so the result.
    torch.set_num_threads(1)
    if settings.video and settings.choices.rollouts.is_maniskill:
        with preflight.check("rendering") as check:
            check.detail = checks.check_rendering()
    warm = load_warm_start(settings)
    if warm and not settings.tasks:
        settings = replace(settings, tasks=tuple(warm.layout.state_sizes))
    evaluation = settings.evaluation(settings.out / scoring.POLICY, settings.out, video=settings.video)
    start_simulation = import_simulation(evaluation)
    # In async mode Ray's workers do the training rollouts. One local worker does the set-up and the scores.
    workers = min(worker_count(settings.workers), settings.groups) if settings.mode == "sync" else 1
    load = users_code(settings)
    simulation: Simulation
    # ManiSkill's reset reads CUDA's random state, on physx_cpu too, and so fails in a fork of a process that
    # has asked for CUDA. The final evaluation's workers descend from this child, which never does.
    with (
        fork_workers(None, 1) as (evaluator,),
        start_simulation(evaluation, workers, touch_progress, load) as simulation,
    ):
        simulation.choose_tasks(())
        build = partial(build_trainer, settings, warm, simulation)
        collector = GroupCollector(simulation.workers, PlainTasksFile(settings.out))
        if preflight:
            _run_preflight(settings, build, collector, preflight)
            return
        device = choose_device(settings.device)

        def run() -> None:
            trainer = build(collector, device)
            make_folder(settings.out)
            _Run(settings, trainer, collector, preflight).complete()
            scoring.write_results(trainer, settings, collector, evaluator)

        _restart_on_fallback(run, settings.out)


def users_code(settings: RlSettings) -> Callable[[], None] | None:
    """Return what imports the user's modules, which may register tasks. It can be sent to a worker."""
    imports = users_imports(settings)
    return imports if settings.reward in (DENSE, SUCCESS) else partial(_with_reward, imports, settings.reward)


def _with_reward(imports: Callable[[], None] | None, reward: str) -> None:
    if imports:
        imports()
    reward_function(reward)


def _restart_on_fallback(run: Callable[[], None], out: Path) -> None:
    """Call `run` until it ends without a difference. Each restart has one more task on the plain path."""
    while True:
        try:
            return run()
        except FastPathDiffered as tasks:
            scoring.remove_results(out)
            say(f"starting the training again, with {tasks} on the plain path")


def _run_preflight(
    settings: RlSettings, build: Builder, collector: GroupCollector, preflight: Preflight
) -> None:
    with preflight.check("device") as check:
        check.detail = checks.check_device(settings.device)
    with preflight.check("writable output") as check:
        check.detail = checks.check_writable_output(settings.out)
    device = choose_device(settings.device)
    make_folder(settings.out)
    with tempfile.TemporaryDirectory(dir=settings.out, prefix="preflight_") as folder:
        trial = replace(settings, out=Path(folder), wandb=None, curve_every=0, validation_starts=0)
        collector = replace(collector, plain_tasks=PlainTasksFile(trial.out))

        def run() -> None:
            trainer = build(collector, device)
            preflight.check_curriculum(trainer.curriculum)
            _Run(trial, trainer, collector, preflight).complete()
            fresh = build(collector, device)
            with preflight.check("checkpoint round trip") as check:
                check.detail = checks.check_round_trip(trainer, fresh, trial.out)

        _restart_on_fallback(run, trial.out)


def _resume_mode(settings: RlSettings, plain: frozenset[str]) -> str:
    """Return --resume, unless that would resume a training from before the fast path differed."""
    if not plain or settings.resume == "disable":
        return settings.resume
    if settings.resume != "auto":
        # A job restarts with the same flags, also when the checkpoint that they name has been set aside.
        named = Path(settings.resume).expanduser()
        if named.exists() and not predates_fallback(named, plain):
            return settings.resume
        say(f"ignoring --resume {named}: it is gone, or from before the fast path differed")
    own = (settings.out / "checkpoints").glob("step_*")
    return "disable" if any(predates_fallback(folder, plain) for folder in own) else "auto"


class RolloutSource(Protocol):
    def gather(self, trainer: Trainer) -> tuple[list[RolloutGroup], dict[str, float]]:
        """Return the groups for the next update, and metrics about them."""


@dataclass(frozen=True)
class SynchronousRollouts:
    """Rolls out each update's groups in the pool, while the trainer waits."""

    collector: GroupCollector
    groups: int

    def gather(self, trainer: Trainer) -> tuple[list[RolloutGroup], dict[str, float]]:
        requests = [trainer.next_request() for _ in range(self.groups)]
        return self.collector.collect(requests, trainer.learner.sampler(trainer.step)), {}


class _Run:
    def __init__(
        self, settings: RlSettings, trainer: Trainer, collector: GroupCollector, preflight: Preflight
    ) -> None:
        self._settings = settings
        self._trainer = trainer
        self._collector = collector
        self._preflight = preflight
        try:
            self._checkpoints = Checkpoints(
                settings.out / "checkpoints",
                keep_last=settings.keep_last,
                keep_every=settings.keep_every,
                push=settings.push,
            )
            self._saved_step = self._checkpoints.resume(
                _resume_mode(settings, trainer.start_sampler.plain), trainer.read
            )
        except ValueError as error:
            raise InputError(f"--{error}") from error
        if settings.updates is not None and trainer.step > settings.updates:
            raise InputError(
                f"the checkpoint is at update {trainer.step}, beyond --updates {settings.updates}. Raise "
                "that, or start afresh with --resume disable."
            )
        self._preflight_end = trainer.step + preflight.steps if preflight else math.inf

    @property
    def _planned(self) -> int:
        """The number of updates in all. Without --updates it is an estimate, as episodes can end early."""
        settings, trainer = self._settings, self._trainer
        if settings.updates is not None:
            return settings.updates
        envs, played = trainer.start_sampler.envs.values(), trainer.totals["env_steps"]
        longest = max(env.task.max_episode_steps or 1 for env in envs) * settings.groups * settings.k
        left = 0 if trainer.selector.is_solved else max(0, settings.max_steps * len(envs) - played)
        return trainer.step + math.ceil(left / (played / trainer.step if trainer.step else longest))

    @property
    def _has_ended(self) -> bool:
        return self._trainer.step >= min(self._planned, self._preflight_end)

    def complete(self) -> None:
        scoring.remove_results(self._settings.out)
        with Interruption() as stop, self._open_metrics() as metrics:
            try:
                self._validate(metrics)
                if self._saved_step is None:
                    self._score_held_out(metrics)
                # Make sure that this run's folder has a checkpoint, even after a resume from elsewhere.
                if not (self._settings.out / f"checkpoints/step_{self._trainer.step}").exists():
                    self._save(counts=False)
                if not (self._has_ended or stop):
                    self._update_until(stop, metrics)
            except FastPathDiffered:
                # After a stop signal, exit now. The next attempt will start the training again.
                if not stop:
                    raise
            except Diverged as error:
                good = self._settings.out / f"checkpoints/step_{self._saved_step}"
                kept = "" if self._saved_step is None else f" The last good checkpoint is {good}."
                raise RobotError(
                    f"{error} is NaN or infinite in update {self._trainer.step + 1}. Lower --lr.{kept}"
                ) from None

    def _update_until(self, stop: Interruption, metrics: Metrics) -> None:
        # Save before the workers are shut down, which can take long when a node has died.
        with self._open_rollouts() as rollouts:
            self._preflight.step(self._trainer.step, self._planned)
            try:
                while not (self._has_ended or stop):
                    self._update(rollouts, metrics)
            except WorkerLost:
                self._save_unscheduled()
                raise
            self._save_unscheduled()

    def _update(self, rollouts: RolloutSource, metrics: Metrics) -> None:
        settings, trainer = self._settings, self._trainer
        groups, about_groups = rollouts.gather(trainer)
        if settings.reward == SUCCESS and not trainer.step and "success" not in rates(groups):
            raise InputError(
                f"{groups[0].task} never said whether it succeeded, so reward=success teaches nothing. "
                "Give a test like success='return>=475' or success=info.KEY, or use reward=dense."
            )
        # Before the first update nothing tells how long episodes are, and so how many updates there will be.
        is_planned = trainer.step > 0 or settings.updates is not None
        settling = is_planned and self._planned - trainer.step <= settings.settle
        values = trainer.learn(groups, settling) | about_groups
        metrics.total = self._planned
        metrics.log(trainer.step, values)
        line = f"{trainer.totals['episodes']} episodes: {_worded(values)}"
        if settings.algorithm == "grpo":
            line += f", {values['equal_groups']} of {len(groups)} groups all equal"
        say(f"{trainer.step}/{self._planned} updates, {line}")
        self._validate(metrics)
        self._score_held_out(metrics)
        if trainer.step % settings.save_every == 0:
            self._save(counts=True)
        self._preflight.step(trainer.step, self._planned)

    def _validate(self, metrics: Metrics) -> None:
        settings, trainer = self._settings, self._trainer
        is_promising = settings.updates is None and trainer.streak >= _PROMISING_STREAK
        if not (settings.validation_starts and (is_promising or self._is_due(settings.validate_every))):
            return
        trainer.streak = 0
        if values := scoring.validate(trainer, self._collector, settings.validation_starts):
            metrics.total = self._planned
            metrics.log(trainer.step, {f"validation_{name}": value for name, value in values.items()})
            say(f"validation: {_worded(values)}; keeping update {trainer.selector.chosen.step}")
            if settings.updates is None and trainer.selector.is_solved:
                metrics.log(trainer.step, {"stopped_early": 1})
                say("the validation starts are solved, so the training ends. To go on, set --updates")

    def _score_held_out(self, metrics: Metrics) -> None:
        if self._settings.curve_every and self._is_due(self._settings.curve_every):
            values = scoring.score_held_out(self._trainer, self._collector, self._settings.curve_starts)
            metrics.log(self._trainer.step, {f"held_out_{name}": value for name, value in values.items()})
            say(f"held out: {_worded(values)}")

    def _is_due(self, every: int) -> bool:
        return self._trainer.step % every == 0 or self._has_ended

    def _save(self, counts: bool) -> None:
        try:
            self._checkpoints.save(self._trainer.step, self._trainer.write, counts=counts)
        except OSError as error:
            raise RobotError(f"{self._settings.out}: cannot save a checkpoint ({error.strerror}).") from error
        self._saved_step = self._trainer.step

    def _save_unscheduled(self) -> None:
        if self._saved_step != self._trainer.step:
            self._save(counts=False)

    def _open_metrics(self) -> Metrics:
        settings = self._settings
        return Metrics(
            settings.out,
            total=self._planned,
            resume_from=self._saved_step,
            unit="updates",
            show="success",
            wandb=settings.wandb,
            tensorboard=settings.tensorboard,
            # The push command may hold a token.
            config={name: value for name, value in asdict(settings).items() if name != "push"},
        )

    @contextmanager
    def _open_rollouts(self) -> Iterator[RolloutSource]:
        if self._settings.mode == "sync":
            yield SynchronousRollouts(self._collector, self._settings.groups)
            return
        with ray_cluster.ray_session(worker_count(0)):
            from .asynchronous import open_rollouts

            with open_rollouts(
                self._settings, users_code(self._settings), self._collector.plain_tasks, self._trainer.step
            ) as rollouts:
                yield rollouts


def _worded(values: Mapping[str, float]) -> str:
    reward = f"reward {values['reward']:.4g}"
    if "success" not in values:
        return reward
    return f"success {values['success']:.2f}, at the last step {values['success_at_end']:.2f}, {reward}"
