"""The options of the four programs. This is the only place where one is declared.

The built-in jobs' `params` are generated from these classes, because the login node must not import the
robot code. After a change here, run `python -m hpcjobs.robot.settings` to update hpcjobs/config/jobs.yaml.
Give a new option `identity="unless default"` or `identity=False`, so that existing runs keep their names.
"""

# ruff: noqa: RUF009  (`option` returns a dataclass field.)

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..rl_names import RlChoices
from ..rollout_names import BadSetting, RolloutChoices, is_pattern
from .options import REQUIRED, option, options_of
from .program import InputError

JOBS_FILE = Path(__file__).parents[1] / "config" / "jobs.yaml"

_DEMO_TASKS = ("PickCube-v1", "PlaceSphere-v1", "PullCube-v1", "PushCube-v1", "StackCube-v1")
_DATASET = "a ManiSkill .h5 with its .json, or a folder of them"
_TASKS = "tasks, separated by commas (default: all in the dataset)"
_WORKERS = "simulation processes; 0 is one for each usable core"
_MAX_SEED = 2**63 - 1

_BANDIT, _DIFFICULTY, _PHASES = (f"curriculum == '{name}'" for name in ("bandit", "difficulty", "phases"))
_ASYNC = "mode == 'async'"
_GRPO, _PPO, _SAC = (f"algorithm == '{name}'" for name in ("grpo", "ppo", "sac"))
_NOT_GRPO, _NOT_SAC = (f"algorithm != '{name}'" for name in ("grpo", "sac"))
_RGB = "obs_mode == 'rgb'"


# What `rl` does unless told otherwise. Larger steps or noise in GRPO would ruin a good warm start.
_ALGORITHM_DEFAULTS: dict[str, dict[str, float]] = {
    "grpo": {
        "lr": 1e-5,
        "noise": 0.03,
        "groups": 32,
        "k": 4,
        "epochs": 4,
        "validation_starts": 200,
        "validate_every": 10,
        "save_every": 5,
        "max_steps": 50_000,
    },
    "ppo": {
        "lr": 1e-3,
        "noise": 0.5,
        "groups": 32,
        "k": 1,
        "epochs": 8,
        "validation_starts": 100,
        "validate_every": 20,
        "save_every": 5,
        "max_steps": 500_000,
    },
    "sac": {
        "lr": 2e-3,
        "groups": 8,
        "k": 1,
        "validation_starts": 100,
        "validate_every": 50,
        "save_every": 50,
        "max_steps": 500_000,
    },
}
_FINE_TUNING = ("lr", "noise")  # PPO from a warm start takes GRPO's.


def _by_algorithm(name: str, help: str, **details: Any) -> Any:
    defaults = (f"{own[name]:,} for {key}" for key, own in _ALGORITHM_DEFAULTS.items() if name in own)
    return option(None, f"{help} (default: {', '.join(defaults)})", **details)


def _check(choices: RolloutChoices | RlChoices) -> None:
    try:
        choices.check()
    except BadSetting as error:
        raise InputError(str(error)) from None


# `eval-rollout` and `rl` share these.
_later = partial(option, identity="unless default")
_imports = partial(_later, None, "modules that register tasks of yours, separated by commas")
_env_kwargs = partial(_later, None, "arguments of the tasks", metavar="JSON")
_instruction = partial(_later, None, "what the policy is told, in place of the task's own")
_success = partial(
    _later, "auto", "outside ManiSkill: auto, info.KEY, info.KEY>=N, terminated, truncated, return>=N or none"
)
_max_episode_steps = partial(_later, 0, "steps in an episode; 0 is the dataset's or the task's limit", min=0)


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    out: Path = option(REQUIRED, "the folder for TASK.h5, TASK.json and demos.json", metavar="DIR")
    tasks: tuple[str, ...] = option(_DEMO_TASKS, "tasks, separated by commas")
    episodes: int = option(80, "successful demonstrations for each task", min=1, max=50_000)
    seed: int = option(0, "picks the starts; different seeds share none", min=0, max=20_000)
    workers: int = option(0, _WORKERS, min=0, identity=False)


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    dataset: Path = option(REQUIRED, _DATASET, metavar="PATH", job_default="{{ demos.out }}")
    out: Path = option(
        REQUIRED, "the folder for best.pt, final.pt, metrics.jsonl and train.json", metavar="DIR"
    )
    tasks: tuple[str, ...] | None = option(None, _TASKS)
    seed: int = option(0, "for the first weights and the order of the batches", min=0, max=_MAX_SEED)
    h: int = option(16, "actions in a chunk", min=1)
    steps: int = option(3000, "updates; 0 gives an untrained policy", min=0)
    batch_size: int = option(128, "chunks in an update", min=1)
    lr: float = option(0.002, "the peak learning rate", above=0)
    obs_mode: str = option(
        "state", "state, or rgb to learn from pictures", choices=("state", "rgb"), identity="unless default"
    )
    cameras: tuple[str, ...] = option(("base_camera",), "rgb: the cameras, separated by commas", when=_RGB)
    image_size: int = option(64, "rgb: the width and height of a picture", min=16, max=512, when=_RGB)
    checkpoint_every: int = option(
        0, "also keep checkpoints/step_N.pt at this interval; 0 is never", min=0, identity="unless default"
    )
    device: str = option("auto", "auto, cpu, cuda or cuda:N", identity=False)


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    checkpoint: str | None = option(
        None,
        "written by train, or whatever --policy loads; with a *, the best of all that match",
        metavar="FILE",
        job_type="path",
        job_default="{{ train.out }}/best.pt",
    )
    dataset: Path | None = option(None, _DATASET, metavar="PATH", job_default="{{ train.dataset }}")
    out: Path = option(REQUIRED, "the result, as JSON", metavar="FILE")
    tasks: tuple[str, ...] | None = option(
        None,
        "PushCube, gym:ID, metaworld:NAME or MODULE:NAME, separated by commas (default: the dataset's)",
        job_default="{{ train.tasks }}",
    )
    policy: str | None = option(
        None,
        "module:factory, maniskill:ppo, maniskill:sac, maniskill:bc, openpi://HOST:PORT or vla-eval://HOST:PORT",
    )
    imports: tuple[str, ...] | None = _imports()
    env_kwargs: dict[str, Any] | None = _env_kwargs()
    instruction: str | None = _instruction()
    control_mode: str | None = option(
        None, "ManiSkill's, for a policy that does not give one", identity="unless default"
    )
    success: str = _success()
    execute: int = option(
        0, "actions taken from each chunk; 0 is all, or 1 with --ensemble", min=0, identity="unless default"
    )
    ensemble: float | None = option(
        None,
        "blend overlapping chunks, with this decay of the newer ones' weights",
        min=-10,
        max=10,
        identity="unless default",
    )
    observation_keys: dict[str, Any] | None = option(
        None, "for a server: each of its keys, and what goes there", metavar="JSON", identity="unless default"
    )
    image_size: str | None = option(None, "for a server: such as 224 or 320x240", identity="unless default")
    server_timeout: int = option(300, "seconds that a server may take for one answer", min=1, identity=False)
    split: str = option(
        "held_out", "held_out or validation", choices=("held_out", "validation"), identity="unless default"
    )
    validation_starts: int = option(
        100, "starts on which the best of several checkpoints is chosen", min=1, identity="unless default"
    )
    shards: int = option(
        1, "array tasks for each seed, under hpcjobs submit", min=1, max=1000, identity=False
    )
    seed: int = option(0, "for a policy that samples; the starts do not depend on it", min=0)
    max_groups: int = option(100, "starts, spread evenly over the tasks", min=1)
    k: int = option(1, "rollouts from each start", min=1)
    max_episode_steps: int = _max_episode_steps()
    stop_at_success: bool = option(
        False, "end each episode at its first success; changes success_at_end", identity="unless default"
    )
    video: int = option(
        0,
        "record this many successes and failures of each task; 1 if bare",
        min=0,
        bare=1,
        identity="unless default",
    )
    check_frames: bool = option(
        True, "stop if the frames clearly differ from the dataset's; on by default", identity="unless default"
    )
    plain: bool = option(False, "step and draw through ManiSkill's own code, which is slower", identity=False)
    group_batch_size: int = option(16, "groups stepped together", min=1, identity=False)
    workers: int = option(0, _WORKERS, min=0, identity=False)
    device: str = option("auto", "for the policy: auto, cpu, cuda or cuda:N", identity=False)
    sim_backend: str = option(
        "auto", "physx_cpu (which auto means), physx_cuda or physx_cuda:N", identity=False
    )
    render_backend: str = option("auto", "auto, cpu, cuda, cuda:N or none", identity=False)

    def __post_init__(self) -> None:
        _check(self.choices)

    @property
    def choices(self) -> RolloutChoices:
        return RolloutChoices.of(vars(self))

    @property
    def compares_checkpoints(self) -> bool:
        return is_pattern(self.checkpoint)


@dataclass(frozen=True, kw_only=True)
class RlSettings:
    algorithm: str = option("grpo", "grpo, ppo or sac", choices=("grpo", "ppo", "sac"))
    warm_start: Path | None = option(
        None,
        "the checkpoint to start from: of train or rl, or whatever --policy loads",
        job_default="{{ train.out }}/best.pt",
    )
    policy: str | None = _later(None, "GRPO: a torch policy of your own, as module:factory")
    dataset: Path | None = option(None, _DATASET, metavar="PATH", job_default="{{ train.dataset }}")
    out: Path = option(
        REQUIRED, "the folder for final.pt, rl.json, metrics.jsonl and checkpoints", metavar="DIR"
    )
    tasks: tuple[str, ...] | None = option(
        None,
        "as in eval_rollout (default: the warm start's, or the dataset's)",
        job_default="{{ train.tasks }}",
    )
    imports: tuple[str, ...] | None = _imports()
    env_kwargs: dict[str, Any] | None = _env_kwargs()
    instruction: str | None = _instruction()
    control_mode: str | None = _later(
        None, "ManiSkill's (default: the warm start's, the dataset's, or one that suits the task)"
    )
    success: str = _success()
    max_episode_steps: int = _max_episode_steps()
    reward: str = _later("dense", "dense, success or module:function")
    seed: int = option(0, "for the starts, the noise and the first weights", min=0, max=_MAX_SEED)

    updates: int | None = option(None, "train for this long, whatever the success and --max-steps", min=0)
    max_steps: int = _by_algorithm(
        "max_steps", "steps of each task after which training ends unsolved", min=1, identity="unless default"
    )
    groups: int = _by_algorithm("groups", "starts in an update", min=1)
    k: int = _by_algorithm("k", "rollouts from each start", min=1)
    mini_batch: int | None = option(
        None, "groups in a gradient step (default: a quarter)", min=1, when=_NOT_SAC
    )
    epochs: int = _by_algorithm("epochs", "passes over an update's groups", min=1, when=_NOT_SAC)
    lr: float = _by_algorithm("lr", "Adam's learning rate", above=0)
    settle: int = option(0, "this many final updates use a fifth of the learning rate", min=0)
    noise: float = _by_algorithm("noise", "standard deviation of the exploration", above=0, when=_NOT_SAC)
    hold: int | None = option(
        None,
        "steps for which each action is held (default: 4 for ppo and 2 for sac in robot tasks, else 1)",
        min=1,
        when=_NOT_GRPO,
    )
    discount: float | None = _later(
        None,
        "for each step (default: from 0.9 to 0.99, by the step limit)",
        min=0,
        max=0.9999,
        when=_NOT_GRPO,
    )
    width: int | None = _later(
        None, "units in a hidden layer (default: 128)", min=1, max=8192, when=_NOT_GRPO
    )
    depth: int | None = _later(None, "hidden layers (default: 2)", min=1, max=16, when=_NOT_GRPO)
    entropy_bonus: float = _later(
        0.0, "PPO: the weight of the policy's entropy in the loss", min=0, when=_PPO
    )
    target_entropy: float = _later(
        -1.0, "SAC: the entropy to keep, for each number of an action", min=-10, max=0.6, when=_SAC
    )
    gradient_steps: float = _later(0.66, "SAC: for each action that is played", above=0, max=100, when=_SAC)
    validation_starts: int = _by_algorithm(
        "validation_starts",
        "starts on which final.pt is chosen; 0 takes the last policy",
        min=0,
        identity="unless default",
    )
    validate_every: int = _by_algorithm(
        "validate_every", "updates between two candidates for final.pt", min=1, identity="unless default"
    )

    curriculum: str = option(
        "uniform",
        "uniform, bandit, difficulty or phases",
        choices=("uniform", "bandit", "difficulty", "phases"),
    )
    bandit_signal: str = option("adv", "adv or progress", choices=("adv", "progress"), when=_BANDIT)
    bandit_lr: float = option(0.1, "how fast a task's value follows its signal", above=0, max=1, when=_BANDIT)
    bandit_temperature: float = option(1, "of the softmax over the tasks", above=0, when=_BANDIT)
    bandit_floor: float = option(0.02, "each task's least probability", min=0, max=1, when=_BANDIT)
    difficulty_window: int = option(20, "groups over which accuracy is measured", min=1, when=_DIFFICULTY)
    difficulty_cooldown: int = option(10, "groups between two changes of level", min=0, when=_DIFFICULTY)
    phase_thresholds: tuple[float, ...] = option(
        (0.6, 1.0), "the success rate that ends each phase", min=0, max=1, when=_PHASES
    )
    phase_episodes: int = option(500, "the fewest episodes in a phase", min=0, when=_PHASES)
    phase_window: int = option(200, "episodes over which the success rate is measured", min=1, when=_PHASES)

    mode: str = option("sync", "async rolls out on Ray during the updates", choices=("sync", "async"))
    staleness: float = option(0.5, "async: how far the rollouts may run ahead", min=0, max=10, when=_ASYNC)
    sync_every: int = option(1, "async: updates between two syncs of the weights", min=1, when=_ASYNC)
    partial_rollouts: str = option(
        "on", "async: running episodes switch to new weights", choices=("on", "off"), when=_ASYNC
    )
    worker_timeout: int = option(
        600, "async: seconds until a silent worker counts as lost", min=1, when=_ASYNC, identity=False
    )

    resume: str = option("auto", "auto, disable or the folder of a checkpoint", identity="unless default")
    save_every: int = _by_algorithm("save_every", "updates between checkpoints", min=1, identity=False)
    keep_last: int = option(2, "newest checkpoints to keep", min=1, identity=False)
    keep_every: int = option(5, "also keep every Nth checkpoint; 0 is none", min=0, identity=False)
    push: str | None = option(
        None, "a command that gets each checkpoint's folder, for {} or at its end", identity=False
    )
    curve_every: int = option(0, "updates between held-out scores; 0 is never", min=0, identity=False)
    curve_starts: int = option(20, "held-out starts of each task in such a score", min=1, identity=False)
    max_groups: int = option(100, "starts in the final evaluation, as in eval_rollout", min=1)
    video: int = option(
        0, "videos of the final evaluation, as in eval_rollout", min=0, bare=1, identity="unless default"
    )
    wandb: str | None = option(None, "also log to this project of Weights & Biases", identity=False)
    tensorboard: bool = option(False, "also log to OUT/tensorboard", identity=False)
    workers: int = option(0, _WORKERS, min=0, identity=False)
    device: str = option("auto", "for the updates: auto, cpu, cuda or cuda:N", identity=False)

    def __post_init__(self) -> None:
        defaults = _ALGORITHM_DEFAULTS[self.algorithm]
        if self.algorithm == "ppo" and self.warm_start:
            defaults = defaults | {name: _ALGORITHM_DEFAULTS["grpo"][name] for name in _FINE_TUNING}
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        _check(self.choices)

    @property
    def choices(self) -> RlChoices:
        return RlChoices.of(vars(self))

    def evaluation(self, checkpoint: Path | None, out: Path, **others: Any) -> EvalSettings:
        """Return the settings that score a checkpoint. It plays on the CPU, as it did when it learned."""
        shared = (
            *("policy", "dataset", "tasks", "imports", "env_kwargs", "instruction", "control_mode"),
            *("success", "max_episode_steps", "seed", "max_groups", "workers"),
        )
        values = {name: getattr(self, name) for name in shared} | others
        path = str(checkpoint) if checkpoint else None
        return EvalSettings(
            checkpoint=path, out=out, device="cpu", sim_backend="physx_cpu", render_backend="cpu", **values
        )


JOBS = {"demos": DemoSettings, "train": TrainSettings, "eval-rollout": EvalSettings, "rl": RlSettings}


def with_generated_params(text: str) -> str:
    """Return the text of jobs.yaml, with each job's `params` written from its settings class."""
    import yaml

    dump = partial(yaml.safe_dump, default_flow_style=True, sort_keys=False, width=1000)
    for job, settings in JOBS.items():
        lines = [
            f"    {name}: {dump(declared.job_parameter())}"
            for name, declared in options_of(settings).items()
            if name not in ("seed", "out")  # The job's command passes these.
        ]
        block = re.search(rf"(?m)^{job}:\n(?:  .*\n)*?  params:.*\n((?:    .*\n)*)", text)
        assert block, f"jobs.yaml has no params for {job}"
        text = text[: block.start(1)] + "".join(lines) + text[block.end(1) :]
    return text


if __name__ == "__main__":
    JOBS_FILE.write_text(with_generated_params(JOBS_FILE.read_text()))
