"""Scores policies: on validation starts to choose one, on held-out starts for the curve, and at the end.

The scores during training use no noise and no random draws, so they do not change the training.
"""

import json
import math
import shutil
from collections.abc import Callable, Collection, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

from ...training.progress import say, warn
from ..envs.processes import WorkerProcess
from ..envs.tasks import SeenStarts, Start
from ..evaluation.groups import held_out_seeds, validation_seeds
from ..evaluation.run import evaluate
from ..program import write_json
from ..settings import EvalSettings, RlSettings
from .actors import Snapshot
from .rollouts import GroupCollector, GroupRequest, RolloutGroup
from .selection import Outcomes
from .trainer import FORMAT_VERSION, Trainer, rates

POLICY = "final.pt"
_RESULT, _AFTER, _BEFORE = "rl.json", "online_rollout.json", "before.json"


def validate(trainer: Trainer, collector: GroupCollector, starts: int) -> dict[str, float]:
    """Offer the current policy to the selector. Return its rates, or none if it was scored before."""
    tasks = len(trainer.start_sampler.envs)
    of_each_task, values = math.ceil(starts / tasks), {}

    def play(policy: Snapshot) -> Outcomes:
        groups = _play(policy, trainer, collector, validation_seeds, of_each_task)
        if policy.step == trainer.step:
            values.update(rates(groups))
        return [
            (one.episodes[0].success, one.episodes[0].success_at_end, float(one.rewards[0])) for one in groups
        ]

    trainer.selector.consider(trainer.policy(), play, of_each_task * tasks)
    return values


def score_held_out(trainer: Trainer, collector: GroupCollector, of_each_task: int) -> dict[str, float]:
    return rates(_play(trainer.policy(), trainer, collector, held_out_seeds, of_each_task))


def _play(
    policy: Snapshot,
    trainer: Trainer,
    collector: GroupCollector,
    seeds: Callable[[Collection[int], int], list[int]],
    of_each_task: int,
) -> list[RolloutGroup]:
    seen: Mapping[str, SeenStarts] = getattr(policy.actor, "starts", {})
    requests = [
        GroupRequest(trainer.start_sampler.env(task), Start(seed), k=1, noise_seed=None)
        for task in trainer.start_sampler.envs
        for seed in seeds(seen[task].seeds if task in seen else (), of_each_task)
    ]
    return collector.collect(requests, policy.sampler())


def remove_results(out: Path) -> None:
    """Remove an earlier attempt's results, which no longer describe a run that trains further."""
    if (out / _AFTER).is_file():
        for episode in json.loads((out / _AFTER).read_text("utf-8"))["_episodes"]:
            if episode["video"]:
                (out / episode["video"]).unlink(missing_ok=True)
    if (out / POLICY).is_dir():  # A policy of the user's may save a folder.
        shutil.rmtree(out / POLICY)
    for name in (_RESULT, _AFTER, _BEFORE, POLICY):
        (out / name).unlink(missing_ok=True)


def write_results(
    trainer: Trainer, settings: RlSettings, collector: GroupCollector, evaluator: WorkerProcess[None]
) -> None:
    """Save final.pt, and evaluate it and the warm start.

    This runs eval_rollout's own code, so that `compare` can pair the result with any other, start by start.
    """
    out, start_sampler = settings.out, trainer.start_sampler
    plain = sorted(start_sampler.plain & start_sampler.envs.keys())
    workers = settings.workers if settings.mode == "sync" else 0

    def score(checkpoint: Path | None, name: str, video: int) -> dict[str, Any]:
        asked = settings.evaluation(
            checkpoint,
            out / name,
            tasks=tuple(start_sampler.envs),
            video=video,
            plain=bool(plain),
            workers=workers,
        )
        evaluator.submit(_evaluate, asked)()
        scored: dict[str, Any] = json.loads((out / name).read_text("utf-8"))
        if not plain and asked.choices.is_maniskill:
            from .maniskill_environment import has_fast_path

            # If the evaluation found the fast path wrong, the training cannot be trusted either.
            left: list[Any] = [
                env for task, env in start_sampler.envs.items() if task not in scored["_meta"]["fast_path"]
            ]
            had_it = collector.map(has_fast_path, left)
            collector.plain_tasks.add_and_restart(env.task.name for env in compress(left, had_it))
        return scored

    policy = trainer.selector.chosen if settings.validation_starts else trainer.policy()
    policy.save(out / POLICY)
    say(f"evaluating {POLICY}, the policy of update {policy.step}")
    result = score(out / POLICY, _AFTER, settings.video)
    if settings.warm_start or settings.policy:
        if policy.step:
            say("evaluating the warm start on the same starts")
            before = score(settings.warm_start, _BEFORE, video=0)
        else:
            say(f"{POLICY} is the warm start: no update was clearly better on the validation starts")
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
    training = {
        "version": FORMAT_VERSION,
        **trainer.recipe,
        "reward": settings.reward,
        "updates": trainer.step,
        **trainer.totals,
    }
    write_json(out / _RESULT, {**result, "_training": {**training, "chosen_update": policy.step}})
    if settings.algorithm == "grpo":
        say(f"{training['equal_groups']} of {training['groups']} groups had all rewards equal")
    say(f"with the training's totals: {out / _RESULT}")


def _evaluate(_: None, settings: EvalSettings) -> None:
    evaluate(settings)
