"""An evaluation from start to end: one checkpoint or the best of many, played here or merged from shards.

It is made of parts, each of which is one checkpoint on one set of starts.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...training.progress import say
from ..policies.loading import find_policy
from ..program import write_json
from ..settings import EvalSettings
from . import results
from .checkpoints import PLOT, Candidate, best_of, curve_of, find_checkpoints, write_curve
from .evaluator import Evaluator, open_evaluator, prepare_out
from .groups import HELD_OUT, VALIDATION
from .results import Scores
from .shards import MergedShards, shard_folders, this_shard, write_shard

# Returns the scores of the checkpoint at a place in the list, on a split.
Scorer = Callable[[int, str], Scores]


def evaluate(settings: EvalSettings) -> None:
    if folders := shard_folders(settings.out.parent):
        _merge(settings, folders)
        return
    candidates = candidates_of(settings)
    with open_evaluator(settings, candidates[0].path or None) as (evaluator, _):
        player = _Player(evaluator, candidates)
        if this_shard():
            parts = {_part_name(settings, *part): player.score(*part) for part in player.parts}
            write_shard(settings.out, candidates, parts)
        else:
            _write_result(settings, candidates, player.score)
    for journal in player.journals:
        journal.unlink(missing_ok=True)
    if settings.compares_checkpoints and not this_shard():
        shutil.rmtree(_work_folder(settings), ignore_errors=True)


def candidates_of(settings: EvalSettings) -> list[Candidate]:
    if settings.compares_checkpoints:
        return find_checkpoints(str(settings.checkpoint))
    return [Candidate(settings.checkpoint or "", None)]


def parts_of(settings: EvalSettings, checkpoints: int) -> list[tuple[int, str]]:
    """Return the parts that this process plays. The last may stand for whichever checkpoint is best.

    A shard cannot know which that is, so it plays the held-out starts with all of them.
    """
    if not settings.compares_checkpoints:
        return [(0, settings.split)]
    reported = range(checkpoints if this_shard() else 1) if settings.split == HELD_OUT else ()
    return [
        *((place, VALIDATION) for place in range(checkpoints)),
        *((place, HELD_OUT) for place in reported),
    ]


def _work_folder(settings: EvalSettings) -> Path:
    return settings.out.with_name(f"{settings.out.name}.parts")


def _part_name(settings: EvalSettings, place: int, split: str) -> str:
    """It is also the part's folder, from that of the result."""
    return f"{_work_folder(settings).name}/{split}_{place}" if settings.compares_checkpoints else ""


class _Player:
    def __init__(self, evaluator: Evaluator, candidates: Sequence[Candidate]) -> None:
        self._evaluator, self._candidates = evaluator, candidates
        self.parts = parts_of(evaluator.settings, len(candidates))
        self.journals: list[Path] = []

    def score(self, place: int, split: str) -> Scores:
        evaluator, settings = self._evaluator, self._evaluator.settings
        journal = Path(f"{settings.out}.partial")
        if settings.compares_checkpoints:
            say(f"{self._candidates[place].path}, on {split.replace('_', '-')} starts")
            if split == VALIDATION:
                evaluator = replace(evaluator, settings=replace(settings, video=0))
            if split == VALIDATION or this_shard():
                journal = settings.out.parent / _part_name(settings, place, split) / journal.name
        source = find_policy(settings, self._candidates[place].path or None)
        with evaluator.loaded(source) as runner:
            if not self.journals:
                plans = {
                    each: evaluator.plan(runner, source, each) for each in {split for _, split in self.parts}
                }
                whole, own = (sum(len(plans[each][n]) for _, each in self.parts) * settings.k for n in (0, 1))
                evaluator.progress.total = own
                if this_shard():  # `status` adds the shards up from this.
                    evaluator.progress.unit = f"episodes ({whole} in all shards)"
                    evaluator.progress.write()
            self.journals.append(journal)
            return evaluator.score(runner, source, split, journal)


def _merge(settings: EvalSettings, folders: Sequence[Path]) -> None:
    prepare_out(settings.out)
    shards = MergedShards([folder / settings.out.name for folder in folders])

    def score(place: int, split: str) -> Scores:
        return shards.scores(_part_name(settings, place, split), settings.video, settings.out.parent)

    _write_result(settings, shards.candidates, score)


def _write_result(settings: EvalSettings, candidates: Sequence[Candidate], score: Scorer) -> None:
    if settings.compares_checkpoints:
        result = _best_checkpoints_result(settings, candidates, score)
    else:
        scores = score(0, settings.split)
        result = results.summarise(scores.records, scores.meta, scores.splits)
    write_json(settings.out, result)
    print(results.table(result), flush=True)
    say(f"result: {settings.out}")


def _best_checkpoints_result(
    settings: EvalSettings, candidates: Sequence[Candidate], score: Scorer
) -> dict[str, object]:
    validated = [score(place, VALIDATION) for place in range(len(candidates))]
    curve = curve_of(candidates, validated)
    best = best_of(curve)
    parts = [score(best, HELD_OUT), validated[best]] if settings.split == HELD_OUT else [validated[best]]
    warnings = list(dict.fromkeys(text for part in (*parts, *validated) for text in part.meta["warnings"]))
    meta = parts[0].meta | {"checkpoint_step": candidates[best].step, "warnings": warnings}
    records, splits = [r for part in parts for r in part.records], [s for part in parts for s in part.splits]
    result = results.summarise(records, meta, splits)
    write_curve(settings.out.parent, curve, best, result.get(f"_{HELD_OUT}"))
    say(f"the best of {len(curve)} checkpoints is {meta['checkpoint']}; see {settings.out.parent / PLOT}")
    return {**result, "_checkpoints": curve}
