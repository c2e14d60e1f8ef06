"""An evaluation under `hpcjobs preflight`: look for a wrong set-up, and time a few batches."""

from itertools import islice
from pathlib import Path

from ...training import Preflight
from ..settings import EvalSettings
from .episodes import play
from .evaluator import open_evaluator
from .run import candidates_of, parts_of


def check_setup(settings: EvalSettings, preflight: Preflight) -> None:
    """Of several checkpoints it takes the last, which should be trained best."""
    candidates = candidates_of(settings)
    with (
        open_evaluator(settings, candidates[-1].path or None) as (evaluator, source),
        evaluator.loaded(source) as runner,
    ):
        splits = [split for _, split in parts_of(settings, len(candidates))]
        plans = {split: evaluator.plan(runner, source, split) for split in set(splits)}
        groups, own = plans[splits[-1]]
        shapes = {name: runner.dry_run(group) for name, group in {g.task.name: g for g in groups}.items()}
        h, size = shapes[groups[0].task.name]
        taken = runner.schedule.execute or h
        preflight.report(
            "policy", True, f"gives chunks of shape ({h}, {size}), and is asked again after {taken}"
        )
        if settings.dataset:
            from .dataset_checks import check_against_dataset

            check_against_dataset(runner, preflight)
        else:
            preflight.report("the dataset's actions", None, "there is no dataset to check the set-up against")

        file = Path(f"{settings.out}.partial")
        journal, progress = evaluator.journal(runner, source, own, file), evaluator.progress
        progress.total = sum(len(plans[split][1]) for split in splits) * settings.k
        preflight.step(0, progress.total, "episode")
        for _ in islice(play(runner, own, journal, progress, file.parent), preflight.steps):
            preflight.step(progress.done, progress.total, "episode")
        resumed = evaluator.journal(runner, source, own, file).records
        detail = f"a second attempt finds {len(resumed)} of the {len(journal.records)} episodes so far"
        preflight.report("checkpoint of the episodes", resumed == journal.records, detail)
