"""Scores on held-out starts: quick ones for the curve, and the run's result."""

import json
from pathlib import Path

from hpcjobs.robot import atomic
from hpcjobs.robot.checkpoint import save_checkpoint
from hpcjobs.robot.evaluation import evaluate
from hpcjobs.robot.groups import held_out_seeds
from hpcjobs.robot.progress import say
from hpcjobs.robot.rl.episodes import Order
from hpcjobs.robot.rl.rollouts import Team
from hpcjobs.robot.rl.settings import RlSettings
from hpcjobs.robot.rl.trainer import FORMAT_VERSION, Trainer
from hpcjobs.robot.settings import EvalSettings
from hpcjobs.robot.tasks import Start
from hpcjobs.robot.workers import Worker

RESULT, EVALUATION, POLICY = "rl.json", "online_rollout.json", "final.pt"


def held_out_success(trainer: Trainer, team: Team, starts: int) -> float:
    """Without noise. It draws nothing at random, so it leaves the training as it would have been."""
    orders, seen = [], trainer.syllabus.seen_starts()
    for name, task in trainer.syllabus.tasks.items():
        orders += [Order(task, Start(seed), 1, None) for seed in held_out_seeds(seen[name].seeds, starts)]
    groups = team.play(orders, trainer.learner.sampler(trainer.step))
    return sum(group.episodes[0].success for group in groups) / len(groups)


def publish(trainer: Trainer, settings: RlSettings, examiner: Worker[None]) -> None:
    """The result is eval_rollout's own, so that `compare` pairs it with any other, start by start."""
    save_checkpoint(settings.out / POLICY, trainer.policy())
    scored = settings.out / EVALUATION
    examiner.submit(_evaluate, _evaluation(settings, tuple(trainer.syllabus.tasks), scored))()
    training = {"version": FORMAT_VERSION, **trainer.recipe, "updates": trainer.step, **trainer.totals}
    atomic.write_json(settings.out / RESULT, {**json.loads(scored.read_text("utf-8")), "_training": training})
    say(f"{training['equal_groups']} of {training['groups']} groups had all rewards equal")
    say(f"with the training's totals: {settings.out / RESULT}")


def _evaluate(_: None, settings: EvalSettings) -> None:
    evaluate(settings)


def _evaluation(settings: RlSettings, tasks: tuple[str, ...], out: Path) -> EvalSettings:
    # All on the CPU, like the rollouts that the policy learned from.
    return EvalSettings(
        checkpoint=settings.out / POLICY,
        dataset=settings.dataset,
        out=out,
        tasks=tasks,
        policy=None,
        seed=settings.seed,
        max_groups=settings.max_groups,
        group_batch_size=16,
        k=1,
        max_episode_steps=0,
        video=settings.video,
        device="cpu",
        sim_backend="physx_cpu",
        render_backend="cpu",
        workers=settings.workers if settings.mode == "sync" else 0,
    )
