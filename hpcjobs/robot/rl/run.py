"""An RL run from start to end: check, resume, update until done or stopped, and score."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

import torch

from ...training import Checkpoints, Interruption, Metrics, Preflight
from ...training.checkpoints import LaterFormat
from ...training.progress import say
from ..devices import choose_device
from ..envs.pool import EnvPool, start_pool
from ..envs.processes import fork_workers, worker_count
from ..envs.renderer import open_renderer
from ..policies.network import load_checkpoint
from ..program import InputError, RobotError, make_folder, write_text
from ..settings import RlSettings
from . import ray_cluster, scoring
from .rollouts import Diverged, FastPathDiffered, GroupCollector, PlainTasksFile, RolloutGroup, WorkerLost
from .trainer import Trainer, build_trainer, predates_fallback


def train(settings: RlSettings, preflight: Preflight) -> None:
    try:
        _train(settings, preflight)
    except LaterFormat as error:
        raise InputError(str(error)) from error


def _train(settings: RlSettings, preflight: Preflight) -> None:
    # Threads change the order of sums, and so the result.
    torch.set_num_threads(1)
    if settings.video:
        with preflight.check("rendering") as check:
            check.detail = _check_rendering()
    # In async mode Ray's workers do the training rollouts. One local worker does the set-up and the scores.
    workers = min(worker_count(settings.workers), settings.groups) if settings.mode == "sync" else 1
    if preflight:
        with start_pool(workers) as pool:
            _run_preflight(settings, pool, preflight)
        return
    # ManiSkill's reset reads CUDA's random state, on physx_cpu too, and so fails in a fork of a process that
    # has asked for CUDA. The final evaluation's workers descend from this child, which never does.
    with fork_workers(None, 1) as (evaluator,), start_pool(workers) as pool:
        collector = GroupCollector(pool, PlainTasksFile(settings.out))
        device = choose_device(settings.device)

        def run() -> None:
            trainer = build_trainer(settings, collector, device)
            make_folder(settings.out)
            _Run(settings, trainer, collector, preflight).complete()
            scoring.write_results(trainer, settings, collector, evaluator)

        _restart_on_fallback(run, settings.out)


def _restart_on_fallback(run: Callable[[], None], out: Path) -> None:
    """Call `run` until it ends without a difference. Each restart has one more task on the plain path."""
    while True:
        try:
            return run()
        except FastPathDiffered as tasks:
            scoring.remove_results(out)
            say(f"starting the training again, with {tasks} on the plain path")


def _run_preflight(settings: RlSettings, pool: EnvPool, preflight: Preflight) -> None:
    with preflight.check("device") as check:
        check.detail = _check_device(settings.device)
    with preflight.check("writable output") as check:
        check.detail = _check_writable_output(settings.out)
    device = choose_device(settings.device)
    make_folder(settings.out)
    with tempfile.TemporaryDirectory(dir=settings.out, prefix="preflight_") as folder:
        trial = replace(settings, out=Path(folder), wandb=None, curve_every=0, validation_starts=0)
        collector = GroupCollector(pool, PlainTasksFile(trial.out))

        def run() -> None:
            trainer = build_trainer(settings, collector, device)
            preflight.check_curriculum(trainer.curriculum)
            _Run(trial, trainer, collector, preflight).complete()
            fresh = build_trainer(settings, collector, device)
            with preflight.check("checkpoint round trip") as check:
                check.detail = _check_round_trip(trainer, fresh, trial.out)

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
        if trainer.step > settings.updates:
            raise InputError(
                f"the checkpoint is at update {trainer.step}, beyond --updates {settings.updates}. Raise "
                "that, or start afresh with --resume disable."
            )
        self._last = min(settings.updates, trainer.step + preflight.steps) if preflight else settings.updates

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
                if self._trainer.step < self._last and not stop:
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
            self._preflight.step(self._trainer.step, self._settings.updates)
            try:
                while self._trainer.step < self._last and not stop:
                    self._update(rollouts, metrics)
            except WorkerLost:
                self._save_unscheduled()
                raise
            self._save_unscheduled()

    def _update(self, rollouts: RolloutSource, metrics: Metrics) -> None:
        settings, trainer = self._settings, self._trainer
        groups, about_groups = rollouts.gather(trainer)
        settling = settings.updates - trainer.step <= settings.settle
        values = trainer.learn(groups, settling) | about_groups
        metrics.log(trainer.step, values)
        say(
            f"{trainer.step}/{settings.updates} updates, {trainer.totals['episodes']} episodes: "
            f"success {values['success']:.2f}, {values['equal_groups']} of {len(groups)} groups all equal"
        )
        self._validate(metrics)
        self._score_held_out(metrics)
        if trainer.step % settings.save_every == 0:
            self._save(counts=True)
        self._preflight.step(trainer.step, settings.updates)

    def _validate(self, metrics: Metrics) -> None:
        settings, trainer = self._settings, self._trainer
        if not (settings.validation_starts and self._is_due(settings.validate_every)):
            return
        if values := scoring.validate(trainer, self._collector, settings.validation_starts):
            metrics.log(trainer.step, values)
            say(
                f"validation: success {values['validation_success']:.2f}, at the last step "
                f"{values['validation_success_at_end']:.2f}; keeping update {trainer.selector.chosen.step}"
            )

    def _score_held_out(self, metrics: Metrics) -> None:
        if self._settings.curve_every and self._is_due(self._settings.curve_every):
            values = scoring.score_held_out(self._trainer, self._collector, self._settings.curve_starts)
            metrics.log(self._trainer.step, values)
            say(f"held out: success {values['held_out_success']:.2f}")

    def _is_due(self, every: int) -> bool:
        return self._trainer.step % every == 0 or self._trainer.step == self._last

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
            total=settings.updates,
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

            with open_rollouts(self._settings, self._collector.plain_tasks, self._trainer.step) as rollouts:
                yield rollouts


def _check_rendering() -> str:
    with fork_workers(None, 1) as (child,):
        return f"Vulkan draws on the {child.submit(open_renderer, 'cpu', '--video')()}"


def _check_device(asked: str) -> str:
    chosen = choose_device(asked)
    total = torch.ones(2, device=chosen).sum()
    name = f" ({torch.cuda.get_device_name(total.device)})" if total.is_cuda else ""
    return f"updates on {total.device}{name}, physics on physx_cpu"


def _check_writable_output(out: Path) -> str:
    make_folder(out)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        write_text(Path(folder) / "probe", "written\n")
    return str(out)


def _check_round_trip(trained: Trainer, fresh: Trainer, folder: Path) -> str:
    """Check that `fresh`, after loading what `trained` saves, saves the same and draws the same."""
    first = Checkpoints(folder / "first").save(trained.step, trained.write)
    Checkpoints(folder / "first").resume("auto", fresh.read)
    second = Checkpoints(folder / "second").save(fresh.step, fresh.write)
    policies = [load_checkpoint(path / "policy.pt").weights for path in (first, second)]
    states = [torch.load(path / "trainer.pt", weights_only=True) for path in (first, second)]
    tensors = [
        [policy, state.pop("learner"), state.pop("optimizer"), state["selection"].pop("weights")]
        for policy, state in zip(policies, states, strict=True)
    ]
    torch.testing.assert_close(tensors[0], tensors[1], rtol=0, atol=0)
    if states[0] != states[1] or trained.next_request().noise_seed != fresh.next_request().noise_seed:
        raise RobotError("the random state or the curriculum differs after a save and a load")
    return f"weights, optimiser, random state and curriculum are the same at update {fresh.step}"
