"""The training loop. It can stop at any step, and a resumed run ends with the same result."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ...training import Interruption
from ...training.progress import Progress, say
from ..data.dataset import read_dataset
from ..devices import choose_device
from ..envs.tasks import SeenStarts
from ..policies.network import (
    Checkpoint,
    NetworkLayout,
    VisionLayout,
    read_tensors,
    save_checkpoint,
    write_tensors,
)
from ..program import RobotError, importing, make_folder, write_json, write_text
from ..settings import TrainSettings
from .examples import DemoEpisode, Examples, episodes_digest, load_episodes, make_examples, split_episodes

FORMAT_VERSION = 1
_RESUME = "resume.pt"
_OUTPUTS = ("train.json", "final.pt", "best.pt", "metrics.jsonl")


@dataclass(frozen=True)
class _TrainingData:
    layout: NetworkLayout
    control_mode: str
    training: Examples
    validation: Examples
    starts: dict[str, SeenStarts]
    digest: str
    is_validated: bool


class _Trainer:
    """The network, the optimiser and the learning curve: all that resume.pt holds."""

    def __init__(self, settings: TrainSettings, data: _TrainingData, device: str) -> None:
        self._settings, self._data = settings, data
        torch.manual_seed(settings.seed)
        self._network = data.layout.network().to(device)
        self._network.fit_scales(data.training.inputs)
        self._optimizer = torch.optim.AdamW(self._network.parameters(), weight_decay=0.01, fused=True)
        self._batches = torch.Generator().manual_seed(settings.seed)
        self._best_weights: dict[str, torch.Tensor] = {}
        self.curve: list[dict[str, Any]] = []
        self.step = 0

    @property
    def best(self) -> dict[str, Any]:
        return min(self.curve, key=lambda point: point["val_loss"])

    def update(self) -> None:
        examples = self._data.training
        rows = torch.randint(len(examples), (self._settings.batch_size,), generator=self._batches)
        self._optimizer.param_groups[0]["lr"] = self._settings.lr * _schedule(self.step, self._settings.steps)
        self._optimizer.zero_grad()
        self._loss(examples, rows).backward()
        self._optimizer.step()
        self.step += 1

    def validate(self) -> None:
        losses = {
            "train_loss": self._mean_loss(self._data.training, limit=2048),
            "val_loss": self._mean_loss(self._data.validation, limit=32768),
        }
        if not all(map(math.isfinite, losses.values())):
            raise RobotError(f"the loss is NaN or infinite after {self.step} steps. Lower --lr.")
        self.curve.append({"version": FORMAT_VERSION, "step": self.step, **losses})
        if self.best["step"] == self.step:
            self._best_weights = self._weights()

    def checkpoint(self, best: bool) -> Checkpoint:
        weights, step = (self._best_weights, self.best["step"]) if best else (self._weights(), self.step)
        data = self._data
        return Checkpoint(data.layout, weights, data.control_mode, data.starts, self._settings.seed, step)

    def state(self) -> dict[str, Any]:
        return {
            "weights": self._weights(),
            "optimizer": self._optimizer.state_dict(),
            "batches": self._batches.get_state(),
            "best_weights": self._best_weights,
            "curve": self.curve,
            "step": self.step,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._batches.set_state(state["batches"])
        self._best_weights, self.curve, self.step = state["best_weights"], state["curve"], state["step"]

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.cpu().clone() for name, tensor in self._network.state_dict().items()}

    def _loss(self, examples: Examples, rows: torch.Tensor) -> torch.Tensor:
        inputs, actions = examples.take(rows)
        return torch.nn.functional.l1_loss(self._network(*inputs), actions)

    @torch.no_grad()
    def _mean_loss(self, examples: Examples, limit: int) -> float:
        limit = limit if examples.pictures is None else limit // 16
        return float(self._loss(examples, torch.arange(0, len(examples), math.ceil(len(examples) / limit))))


def train(settings: TrainSettings) -> None:
    # Threads change the order of sums, and so the result. This network is too small to gain much from them.
    torch.set_num_threads(1)
    device, data = _load_data(settings)
    make_folder(settings.out)
    trainer = _Trainer(settings, data, device)
    recipe = _recipe(settings, data, device)
    _resume_or_start(trainer, settings.out, recipe)
    _learn(trainer, settings, recipe)
    _write_best_and_curve(trainer, settings.out)
    save_checkpoint(settings.out / "final.pt", trainer.checkpoint(best=False))
    write_json(settings.out / "train.json", {**_scores(trainer, data.is_validated), **recipe})
    (settings.out / _RESUME).unlink(missing_ok=True)
    if settings.obs_mode == "rgb":
        from .frames import remove_frames

        remove_frames(settings.out)
    say(f"{settings.out / 'best.pt'}: val_loss {trainer.best['val_loss']:.4f} at step {trainer.best['step']}")


def _load_data(settings: TrainSettings) -> tuple[str, _TrainingData]:
    """Also returns the device, which can be chosen only after the workers that draw are forked."""
    dataset = read_dataset(settings.dataset, settings.tasks)
    cameras = dict.fromkeys(settings.cameras, (settings.image_size, settings.image_size))
    if settings.obs_mode == "rgb":
        with importing("mani_skill"):
            from .frames import start_drawing

        with start_drawing(cameras, settings.out) as drawer:
            device, episodes = choose_device(settings.device), drawer.episodes(dataset)
    else:
        device, episodes = choose_device(settings.device), load_episodes(dataset)
    training, validation = split_episodes(episodes)
    say(f"{len(dataset)} tasks: {len(training)} episodes for training, {len(validation)} for validation")
    if not validation:
        say("no task has a second start to validate on, so the training loss picks best.pt")
    sizes = {episode.task: episode.states.shape[1] for episode in episodes}
    layout = NetworkLayout(sizes, episodes[0].actions.shape[1], settings.h)
    if settings.obs_mode == "rgb":
        layout = VisionLayout(**asdict(layout), cameras=cameras)
    return device, _TrainingData(
        layout,
        dataset[0].task.control_mode,
        make_examples(training, layout, device),
        make_examples(validation or training, layout, device),
        {task: _seen_starts(task, training, validation) for task in sizes},
        episodes_digest(episodes),
        bool(validation),
    )


def _seen_starts(task: str, training: Sequence[DemoEpisode], validation: Sequence[DemoEpisode]) -> SeenStarts:
    trained, validated = ([e.demo.start for e in part if e.task == task] for part in (training, validation))
    return SeenStarts(
        seeds=sorted({start.seed for start in trained + validated}),
        training=[start.digest for start in trained],
        validation=[start.digest for start in validated],
    )


def _recipe(settings: TrainSettings, data: _TrainingData, device: str) -> dict[str, Any]:
    """Return the settings that decide the result. The dataset is hashed, since a node may stage a copy."""
    unused = ["dataset", "out", *([] if settings.checkpoint_every else ["checkpoint_every"])]
    if settings.obs_mode == "state":
        unused += ["obs_mode", "cameras", "image_size"]
    return {
        "version": FORMAT_VERSION,
        **{name: value for name, value in asdict(settings).items() if name not in unused},
        "tasks": ",".join(data.layout.state_sizes),
        "device": device,
        "control_mode": data.control_mode,
        "dataset_sha256": data.digest,
    }


def _resume_or_start(trainer: _Trainer, out: Path, recipe: dict[str, Any]) -> None:
    saved = read_tensors(out / _RESUME)
    if saved and saved.get("recipe") == recipe:
        trainer.restore(saved)
        say(f"resuming at step {trainer.step}")
        return
    if (out / _RESUME).exists():
        say(f"{out / _RESUME} is damaged or from other settings: starting again")
    for path in (*(out / name for name in _OUTPUTS), *out.glob("checkpoints/step_*.pt")):
        path.unlink(missing_ok=True)
    trainer.validate()


def _learn(trainer: _Trainer, settings: TrainSettings, recipe: dict[str, Any]) -> None:
    progress = Progress(settings.steps, "steps", done=trainer.step)
    interval = min(max(settings.steps // 20, 50), 1000)
    with Interruption() as stop:
        while trainer.step < settings.steps:
            trainer.update()
            progress.advance()
            every = settings.checkpoint_every
            if every and (trainer.step % every == 0 or trainer.step == settings.steps):
                make_folder(settings.out / "checkpoints")
                save_checkpoint(
                    settings.out / f"checkpoints/step_{trainer.step}.pt", trainer.checkpoint(best=False)
                )
            if due := trainer.step % interval == 0 or trainer.step == settings.steps:
                trainer.validate()
                _write_best_and_curve(trainer, settings.out)
                say(f"{progress}: val_loss {trainer.curve[-1]['val_loss']:.4f}")
            stopped = bool(stop)
            if due or stopped:
                write_tensors(settings.out / _RESUME, {"recipe": recipe, **trainer.state()})
            if stopped:
                break


def _write_best_and_curve(trainer: _Trainer, out: Path) -> None:
    save_checkpoint(out / "best.pt", trainer.checkpoint(best=True))
    write_text(out / "metrics.jsonl", "".join(json.dumps(point) + "\n" for point in trainer.curve))


def _scores(trainer: _Trainer, is_validated: bool) -> dict[str, float | None]:
    return {
        "val_loss": trainer.best["val_loss"] if is_validated else None,
        "train_loss": trainer.best["train_loss"],
        "best_step": trainer.best["step"],
        "final_val_loss": trainer.curve[-1]["val_loss"] if is_validated else None,
    }


def _schedule(step: int, steps: int) -> float:
    """A short linear warm-up, then a cosine down to zero."""
    return min(1.0, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
