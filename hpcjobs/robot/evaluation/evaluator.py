"""Scores a checkpoint on one set of starts: loads the policy, plans the groups, and resumes their journal."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...rollout_names import SIMULATOR_PACKAGES, is_own_policy, is_served
from ...training.progress import Progress, say
from ..devices import choose_device
from ..policies.loading import CheckedPolicy, PolicySource, find_policy, seed_generators, users_imports
from ..policy import Policy
from ..program import InputError, RobotError, first_line, make_folder
from ..settings import EvalSettings
from .episodes import play
from .groups import HELD_OUT, IN_DIST, VALIDATION, EvalGroup
from .journal import Journal, PolicyCode
from .results import Scores
from .rollout import RolloutRunner
from .schedule import Schedule
from .shards import this_shard
from .simulation import Simulation, import_simulation, open_simulation


@dataclass(frozen=True)
class Evaluator:
    settings: EvalSettings
    simulation: Simulation
    device: str
    code: PolicyCode | None
    progress: Progress

    @contextmanager
    def loaded(self, source: PolicySource) -> Iterator[RolloutRunner]:
        seed_generators(self.settings.seed)
        with closing(CheckedPolicy(self._load(source), source.name)) as policy:
            self.simulation.prepare(policy)
            yield RolloutRunner(self.simulation, policy, Schedule.of(policy, self.settings), self.settings)

    def plan(
        self, runner: RolloutRunner, source: PolicySource, split: str
    ) -> tuple[list[EvalGroup], list[EvalGroup]]:
        """Return all the groups, and those that this process plays."""
        settings, shard = self.settings, this_shard()
        chooses = split == VALIDATION and settings.compares_checkpoints
        groups = self.simulation.plan(
            split, settings.validation_starts if chooses else settings.max_groups, source.seen
        )
        # Only a user's policy may act otherwise in another batch.
        together = runner.groups_at_once if is_own_policy(settings.policy) else 1
        return groups, shard.share(groups, together) if shard else groups

    def score(self, runner: RolloutRunner, source: PolicySource, split: str, file: Path) -> Scores:
        """`file` is the journal. Videos go beside it."""
        groups, own = self.plan(runner, source, split)
        for group in {group.task.name: group for group in groups}.values():
            runner.dry_run(group)
        self._warn_about_groups(source, groups)
        journal = self.journal(runner, source, own, file)
        for _ in play(runner, own, journal, self.progress, file.parent):
            pass
        meta = self.simulation.meta()
        if is_served(self.settings.policy):
            meta["not_repeatable"] = (
                "its policy is behind a server, whose sampling cannot be seeded from here"
            )
        is_file = source.checkpoint and source.checkpoint_digest
        names = {
            "checkpoint": os.path.abspath(str(source.checkpoint)) if is_file else source.checkpoint,
            "dataset": self.settings.dataset and str(self.settings.dataset.absolute()),
        }
        warnings = [
            f"the fast path differed on {task}, so the plain one played it." for task in journal.plain_tasks
        ]
        splits = [split, *([IN_DIST] if split == HELD_OUT and self.settings.dataset else [])]
        meta = {**names, **self._recipe(runner, source), **meta, "warnings": warnings}
        return Scores(journal.records, len(groups) * self.settings.k, splits, meta)

    def journal(
        self, runner: RolloutRunner, source: PolicySource, own: Sequence[EvalGroup], file: Path
    ) -> Journal:
        # A journal is resumed only if all of this is unchanged. It is hashed, so its form must not change.
        identities = [[asdict(group.task), group.key, group.start.seed, group.start.digest] for group in own]
        resume_key: list[object] = [self._recipe(runner, source), identities]
        if self.code:
            self.code.scan()
        if self.settings.policy:
            meta = self.simulation.meta()
            resume_key.append([meta.get("render"), meta["cameras"]])
        make_folder(file.parent)
        return Journal(file, resume_key, self.code)

    def _load(self, source: PolicySource) -> Policy:
        try:
            return source.load(self.device)
        except Exception as error:
            if isinstance(error, RobotError) or not self.settings.compares_checkpoints:
                raise
            traceback.print_exc()  # It is of the user's code, but would not tell which of many files it was.
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise RobotError(f"could not load {source.checkpoint}: {reason}") from None

    def _recipe(self, runner: RolloutRunner, source: PolicySource) -> dict[str, Any]:
        """Return what decides the records, besides the groups. Later settings are there only if used."""
        settings, schedule = self.settings, runner.schedule
        later = {
            "history": schedule.history if schedule.history > 1 else None,
            "execute": schedule.execute or None,
            "ensemble": schedule.ensemble,
            "env_kwargs": settings.env_kwargs or None,
            "instruction": settings.instruction or None,
            "observation_keys": settings.observation_keys or None,
            "checkpoint_name": None if source.checkpoint_digest else source.checkpoint,
        }
        return {
            "policy": settings.policy and source.name,
            "policy_digest": source.code_digest,
            "checkpoint_digest": source.checkpoint_digest,
            "obs_mode": runner.policy.obs_spec.obs_mode,
            "control_mode": runner.policy.control_mode,
            "seed": settings.seed,
            "max_groups": settings.max_groups,
            "k": settings.k,
            "video": settings.video,
            "stop_at_success": settings.stop_at_success,
            "device": self.device,
            **self.simulation.recipe(),
            **{name: value for name, value in later.items() if value is not None},
        }

    def _warn_about_groups(self, source: PolicySource, groups: Sequence[EvalGroup]) -> None:
        in_dist = [group for group in groups if group.split == IN_DIST]
        if unseen := sum(group.trained_on is False for group in in_dist):
            say(
                f"{source.checkpoint} never trained on {unseen} of the {len(in_dist)} starts "
                f"from {self.settings.dataset}, so _in_dist leaves them out."
            )
        if self.settings.k > 1 and self.settings.policy is None:
            say(f"the built-in policy does not sample, so a group's {self.settings.k} rollouts are alike.")


@contextmanager
def open_evaluator(
    settings: EvalSettings, checkpoint: str | None
) -> Iterator[tuple[Evaluator, PolicySource]]:
    """Start the workers, and check all that can be checked before a policy is loaded."""
    import_simulation(settings)
    load = users_imports(settings)
    has_own_simulator = any(name not in SIMULATOR_PACKAGES for name in settings.choices.simulators)
    code = PolicyCode() if load or has_own_simulator else None
    progress = Progress(settings.max_groups * settings.k, "episodes")
    with open_simulation(settings, progress, load) as simulation:
        source = find_policy(settings, checkpoint)
        if code:
            code.scan()
        simulation.choose_tasks(source.tasks)
        prepare_out(settings.out)
        # The job's GPU is then the server's, and this torch need not be able to use it.
        device = "cpu" if is_served(settings.policy) else choose_device(settings.device)
        yield Evaluator(settings, simulation, device, code, progress), source


def prepare_out(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'online_rollout.json'}.")
    make_folder(out.parent)
