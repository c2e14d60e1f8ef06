"""One call that feeds `hpcjobs status`, `hpcjobs report`, Weights & Biases and TensorBoard."""

import importlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, SupportsFloat

from . import settings
from .journal import Journal
from .messages import describe, warn
from .to_tensorboard import ToTensorBoard
from .to_wandb import ToWandb

_RESERVED = ("version", "step", "time")


class _Mirror(Protocol):
    def log(self, step: int, now: float, values: Mapping[str, float]) -> None: ...

    def close(self, failed: bool) -> None: ...


class Metrics:
    """Writes `metrics.jsonl` in `folder`. Use it in a `with` block, or call `close`.

    `resume_from` is what `Checkpoints.resume` returned: lines after that step are dropped, and None starts a
    new file. So log a step before you save it. `hpcjobs status` shows the step, `total`, `unit` and the
    metric `show`, by default the first one logged. `wandb` names a project, and `config` is shown there.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        total: int,
        resume_from: int | None = None,
        unit: str = "steps",
        show: str | None = None,
        wandb: str | None = None,
        tensorboard: bool = False,
        config: Mapping[str, object] | None = None,
    ) -> None:
        self._total = settings.whole("total", total, 0)
        self._step = 0 if resume_from is None else settings.whole("resume_from", resume_from, 0)
        self._unit, self._show, self._shown = unit, show, ""
        settings.require(not wandb or isinstance(wandb, str), "wandb", wandb, "the name of a project")
        path = Path(folder).absolute()
        openers: dict[str, Callable[[], _Mirror]] = {}
        if wandb:
            _require_package("wandb")
            openers["Weights & Biases"] = lambda: ToWandb(path, wandb, config or {})
        if tensorboard:
            _require_package("tensorboard")
            openers["TensorBoard"] = lambda: ToTensorBoard(path / "tensorboard", resume_from)
        path.mkdir(parents=True, exist_ok=True)
        self._journal = Journal(path, resume_from)
        self._write_progress()
        self._mirrors: dict[str, _Mirror] = {}
        for name, opener in openers.items():
            with self._dropped_on_failure(name):
                self._mirrors[name] = opener()

    def log(self, step: int, values: Mapping[str, SupportsFloat]) -> None:
        """Record numbers. `step` may repeat but not fall. NaN and infinity are written as null."""
        step = settings.whole("step", step, self._step)
        numbers = {key: _number(key, value) for key, value in values.items()}
        self._step, now = step, time.time()
        strict = {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        self._journal.append({"step": step, "time": round(now, 3), **strict})
        self._show = self._show or next(iter(numbers), None)
        if self._show in numbers:
            self._shown = f", {self._show} {numbers[self._show]:.4g}"
        self._write_progress()
        for name, mirror in list(self._mirrors.items()):
            with self._dropped_on_failure(name):
                mirror.log(step, now, numbers)

    def close(self) -> None:
        self._close(failed=False)

    def __enter__(self) -> "Metrics":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(failed=kind is not None and issubclass(kind, Exception))

    def _close(self, failed: bool) -> None:
        while self._mirrors:
            name, mirror = self._mirrors.popitem()
            with self._dropped_on_failure(name):
                mirror.close(failed)

    def _write_progress(self) -> None:
        if path := os.environ.get("HPCJOBS_PROGRESS"):
            with suppress(OSError):
                Path(path).write_text(f"{self._step}/{self._total} {self._unit}{self._shown}\n", "utf-8")

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._mirrors.pop(name, None)
            warn(f"{name} failed ({describe(error)}); training goes on without it")


def _number(key: str, value: SupportsFloat) -> float:
    allowed = isinstance(key, str) and key not in _RESERVED
    settings.require(allowed, "a metric's name", key, "text other than version, step and time")
    if type(value) is int:
        return value
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"the metric {key} must be one number, not {value!r}") from None


def _require_package(name: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"logging to {name} needs its package ({error}). In the job's environment: pip install {name}",
            name=name,
        ) from None
