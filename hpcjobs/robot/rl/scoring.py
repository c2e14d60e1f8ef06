"""Scores policies: on validation starts to choose one, on held-out starts for the curve, and at the end.

The scores during training use no noise and no random draws, so they do not change the training.
"""

import json
import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from ...training.progress import say, warn
from ..envs.processes import WorkerProcess
from ..evaluation.groups import held_out_seeds, validation_seeds
from ..evaluation.run import evaluate
from ..policies.network import Checkpoint, save_checkpoint
from ..program import write_json
from ..settings import EvalSettings, RlSettings
from .rollouts import ActionSampler, Episode, GroupCollector, has_fast_path
from .trainer import FORMAT_VERSION, Outcomes, Trainer

_RESULT, _AFTER, _BEFORE, _POLICY = "rl.json", "online_rollout.json", "before.json", "final.pt"


def validate(trainer: Trainer, collector: GroupCollector, starts: int) -> dict[str, float]:
    """Offer the current policy to the selector. Return its metrics, or none if it was scored before."""
    tasks = len(trainer.start_sampler.tasks)
    of_each_task, values = math.ceil(starts / tasks), {}

    def play(policy: Checkpoint) -> Outcomes:
        episodes = _play(policy, trainer, collector, validation_seeds, of_each_task)
        if policy.step == trainer.step:
            values.update(_rates("validation", episodes))
        return [(episode.success, episode.success_at_end) for episode in episodes]

    trainer.selector.consider(trainer.policy(), play, of_each_task * tasks)
    return values


def score_held_out(trainer: Trainer, collector: GroupCollector, of_each_task: int) -> dict[str, float]:
    return _rates("held_out", _play(trainer.policy(), trainer, collector, held_out_seeds, of_each_task))


def _play(
    policy: Checkpoint,
    trainer: Trainer,
    collector: GroupCollector,
    seeds: Callable[[Collection[int], int], list[int]],
    of_each_task: int,
) -> list[Episode]:
    requests = [
        trainer.start_sampler.scoring_request(task, seed)
        for task in trainer.start_sampler.tasks
        for seed in seeds(policy.starts[task].seeds if task in policy.starts else (), of_each_task)
    ]
    return [group.episodes[0] for group in collector.collect(requests, ActionSampler.of(policy))]


def _rates(split: str, episodes: Sequence[Episode]) -> dict[str, float]:
    return {
        f"{split}_success": sum(episode.success for episode in episodes) / len(episodes),
        f"{split}_success_at_end": sum(episode.success_at_end for episode in episodes) / len(episodes),
    }


def remove_results(out: Path) -> None:
    """Remove an earlier attempt's results, which no longer describe a run that trains further."""
    if (out / _AFTER).is_file():
        for episode in json.loads((out / _AFTER).read_text("utf-8"))["_episodes"]:
            if episode["video"]:
                (out / episode["video"]).unlink(missing_ok=True)
    for name in (_RESULT, _AFTER, _BEFORE, _POLICY):
        (out / name).unlink(missing_ok=True)


def write_results(
    trainer: Trainer, settings: RlSettings, collector: GroupCollector, evaluator: WorkerProcess[None]
) -> None:
    """Save final.pt, and evaluate it and the warm start.

    This runs eval_rollout's own code, so that `compare` can pair the result with any other, start by start.
    """
    out, start_sampler = settings.out, trainer.start_sampler
    plain = sorted(start_sampler.plain & start_sampler.tasks.keys())

    def score(checkpoint: Path, name: str, video: int) -> dict[str, Any]:
        asked = _eval_settings(
            settings, checkpoint, out / name, tuple(start_sampler.tasks), video, bool(plain)
        )
        evaluator.submit(_evaluate, asked)()
        scored: dict[str, Any] = json.loads((out / name).read_text("utf-8"))
        if not plain:
            # If the evaluation found the fast path wrong, the training cannot be trusted either.
            left = [
                task for task in start_sampler.tasks.values() if task.name not in scored["_meta"]["fast_path"]
            ]
            collector.plain_tasks.add_and_restart(
                task.name for task in left if collector.pool.call(has_fast_path, task)
            )
        return scored

    policy = trainer.selector.chosen if settings.validation_starts else trainer.policy()
    save_checkpoint(out / _POLICY, policy)
    say(f"evaluating {_POLICY}, the policy of update {policy.step}")
    result = score(out / _POLICY, _AFTER, settings.video)
    if settings.warm_start:
        if policy.step:
            say("evaluating the warm start on the same starts")
            before = score(settings.warm_start, _BEFORE, video=0)
        else:
            say(f"{_POLICY} is the warm start: no update was clearly better on the validation starts")
            before = result
            write_json(out / _BEFORE, before)
        result["_before"] = {key: part for key, part in before.items() if key not in ("_meta", "_episodes")}
    warnings = [
        f"the fast path differed on {task}, so the training started again with that task on the plain path."
        for task in plain
    ]
    for warning in warnings:
        warn(warning)
    result["_meta"]["warnings"] += warnings
    training = {"version": FORMAT_VERSION, **trainer.recipe, "updates": trainer.step, **trainer.totals}
    write_json(out / _RESULT, {**result, "_training": {**training, "chosen_update": policy.step}})
    say(f"{training['equal_groups']} of {training['groups']} groups had all rewards equal")
    say(f"with the training's totals: {out / _RESULT}")


def _evaluate(_: None, settings: EvalSettings) -> None:
    evaluate(settings)


def _eval_settings(
    settings: RlSettings, checkpoint: Path, out: Path, tasks: tuple[str, ...], video: int, plain: bool
) -> EvalSettings:
    # All on the CPU, like the rollouts that the policy learned from.
    return EvalSettings(
        checkpoint=str(checkpoint),
        dataset=settings.dataset,
        out=out,
        tasks=tasks,
        seed=settings.seed,
        max_groups=settings.max_groups,
        video=video,
        device="cpu",
        sim_backend="physx_cpu",
        render_backend="cpu",
        workers=settings.workers if settings.mode == "sync" else 0,
        plain=plain,
    )
