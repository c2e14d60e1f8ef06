"""Improve a policy by reinforcement learning: GRPO from a warm start, or PPO from scratch."""

import argparse
import importlib
import importlib.util
import math
import sys
from collections.abc import Callable
from pathlib import Path

from hpcjobs.robot.program import names, positive, whole
from hpcjobs.training import Preflight

from .. import program
from ..program import InputError, first_line, suggest
from .settings import RlSettings

# GRPO's are small because a good warm start has much to lose.
_BY_ALGORITHM = {"grpo": {"lr": 1e-5, "noise": 0.05}, "ppo": {"lr": 3e-4, "noise": 0.5}}


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f'"{text}" is unknown. {suggest(text, choices).rstrip(".")}')
        return text

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f'"{text}" is not a number from {least} to {most}')
        return value

    return parse


def rates(text: str) -> tuple[float, ...]:
    return tuple(map(number(0, 1), names(text)))


def parser() -> program.Parser:
    flags = program.Parser("rl", __doc__)
    flags.required("--dataset", Path, "PATH", "a ManiSkill .h5 with its .json, or a folder of them")
    flags.required("--out", Path, "DIR", "the folder for final.pt, rl.json, metrics.jsonl and checkpoints")
    flags.optional(
        "--tasks", names, None, "separated by commas (default: the warm start's, or the dataset's)"
    )
    flags.optional("--seed", whole(0, 2**63 - 1), "0", "for the starts, the noise and PPO's first weights")
    _add_learning(flags)
    _add_curricula(flags)
    _add_asynchrony(flags)
    _add_records(flags)
    flags.optional("--device", str, "auto", "for the updates: auto, cpu, cuda or cuda:N")
    flags.optional("--workers", whole(0), "0", "simulation processes; 0 is one for each usable core")
    return flags


def _add_learning(flags: program.Parser) -> None:
    flags.optional("--algorithm", one_of("grpo", "ppo"), "grpo", "grpo or ppo")
    flags.optional("--warm-start", Path, None, "GRPO: the checkpoint to start from")
    flags.optional("--hold", whole(1), "4", "PPO: steps for which each action is held")
    flags.optional("--updates", whole(0), "30", "how long to train")
    flags.optional("--groups", whole(1), "8", "starts in an update")
    flags.optional("--k", whole(1), "8", "rollouts from each start")
    flags.optional("--mini-batch", whole(1), "2", "groups in a gradient step; must divide --groups")
    flags.optional("--epochs", whole(1), "4", "passes over an update's groups")
    flags.optional("--settle", whole(0), "0", "the last so many updates take a fifth of the learning rate")
    for name, text in (("lr", "Adam's learning rate"), ("noise", "standard deviation of the exploration")):
        defaults = ", ".join(f"{values[name]} for {key}" for key, values in _BY_ALGORITHM.items())
        flags.optional(f"--{name}", positive, None, f"{text} (default: {defaults})")
    flags.optional("--validation-starts", whole(0), "200", "to choose final.pt on; 0 takes the last policy")
    flags.optional("--validate-every", whole(1), "10", "updates between two candidates for final.pt")


def _add_curricula(flags: program.Parser) -> None:
    kinds = ("uniform", "bandit", "difficulty", "phases")
    flags.optional("--curriculum", one_of(*kinds), "uniform", ", ".join(kinds))
    flags.optional("--bandit-signal", one_of("adv", "progress"), "adv", "adv or progress")
    flags.optional("--bandit-lr", number(0, 1), "0.1", "how fast a task's value follows its signal")
    flags.optional("--bandit-temperature", positive, "1", "of the softmax over the tasks")
    flags.optional("--bandit-floor", number(0, 1), "0.02", "each task's least probability")
    flags.optional("--difficulty-window", whole(1), "20", "groups by which a task's accuracy is judged")
    flags.optional("--difficulty-cooldown", whole(0), "10", "groups between two changes of a task's level")
    flags.optional("--phase-thresholds", rates, "0.6,1.0", "the success rate that ends each phase")
    flags.optional("--phase-episodes", whole(0), "500", "the least episodes in a phase")
    flags.optional("--phase-window", whole(1), "200", "episodes by which a phase is judged")


def _add_asynchrony(flags: program.Parser) -> None:
    flags.optional("--mode", one_of("sync", "async"), "sync", "async rolls out on Ray during the updates")
    flags.optional("--staleness", number(0, 10), "0.5", "async: how far the rollouts may run ahead")
    flags.optional("--sync-every", whole(1), "1", "async: updates between two syncs of the weights")
    flags.optional("--partial-rollouts", one_of("on", "off"), "on", "async: episodes take up new weights")
    flags.optional("--worker-timeout", whole(1), "600", "async: seconds until a silent worker counts as lost")


def _add_records(flags: program.Parser) -> None:
    flags.optional("--resume", str, "auto", "auto, disable or the folder of a checkpoint")
    flags.optional("--save-every", whole(1), "5", "updates between checkpoints")
    flags.optional("--keep-last", whole(1), "2", "newest checkpoints to keep")
    flags.optional("--keep-every", whole(0), "5", "also keep every Nth checkpoint; 0 is none")
    flags.optional("--push", str, None, "a command that gets each checkpoint's folder, for {} or at its end")
    flags.optional("--curve-every", whole(0), "0", "updates between scores on held-out starts; 0 is never")
    flags.optional("--curve-starts", whole(1), "20", "held-out starts of each task in such a score")
    flags.optional("--max-groups", whole(1), "100", "starts in the final evaluation, as in eval_rollout")
    flags.optional("--video", whole(0), "0", "films of the final evaluation, as in eval_rollout", bare=1)
    flags.optional("--wandb", str, None, "also log to this project of Weights & Biases")
    flags.switch("--tensorboard", "also log to OUT/tensorboard")


def main() -> None:
    values = vars(parser().values())
    for name, default in _BY_ALGORITHM[values["algorithm"]].items():
        values[name] = values[name] or default
    settings, preflight = RlSettings(**values), Preflight()
    with preflight.check("imports") as check:
        check.detail = check_imports(settings)
    # A preflight has only recorded a failure, and nothing further can work after one.
    check_imports(settings)
    with program.importing():
        from .run import train

    train(settings, preflight)


def check_imports(settings: RlSettings) -> str:
    extras = {"ray": settings.mode == "async", "wandb": settings.wandb, "tensorboard": settings.tensorboard}
    for extra, is_needed in extras.items():
        if is_needed and importlib.util.find_spec(extra) is None:
            raise InputError(
                f"{sys.executable}: No module named {extra}. In hpcjobs' checkout: pip install '.[{extra}]'"
            )
    try:
        with program.importing("torch", "mani_skill", "h5py"):
            torch, maniskill = map(importlib.import_module, ("torch", "hpcjobs.robot.envs.maniskill"))
    except (ImportError, OSError) as error:
        raise InputError(f"{sys.executable} cannot load torch and ManiSkill: {first_line(error)}") from error
    return f"torch {torch.__version__}, ManiSkill {maniskill.VERSION}"


if __name__ == "__main__":
    program.run(main)
