"""One call that feeds `hpcjobs status`, `hpcjobs report`, Weights & Biases and TensorBoard."""

import importlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, SupportsFloat

from . import validation
from .checkpoints import LaterFormat, unused_path
from .preflight import Preflight
from .progress import describe, say, warn, write_progress

_RESERVED = ("version", "step", "time")

_FILE_NAME = "metrics.jsonl"
_FILE_VERSION = 1
_SYNC_INTERVAL_S = 1.0


class _Logger(Protocol):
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
        self.total = validation.integer("total", total, 0)
        self._step = 0 if resume_from is None else validation.integer("resume_from", resume_from, 0)
        self._unit, self._show, self._shown = unit, show, ""
        validation.require(not wandb or isinstance(wandb, str), "wandb", wandb, "the name of a project")
        path = Path(folder).absolute()
        openers: dict[str, Callable[[], _Logger]] = {}
        if wandb:
            _require_package("wandb")
            openers["Weights & Biases"] = lambda: _WandbLogger(path, wandb, config or {})
        if tensorboard:
            _require_package("tensorboard")
            openers["TensorBoard"] = lambda: _TensorBoardLogger(path / "tensorboard", resume_from)
        path.mkdir(parents=True, exist_ok=True)
        self._file = _MetricsFile(path, resume_from)
        self._write_progress()
        self._loggers: dict[str, _Logger] = {}
        for name, opener in openers.items():
            with self._dropped_on_failure(name):
                self._loggers[name] = opener()

    def log(self, step: int, values: Mapping[str, SupportsFloat]) -> None:
        """Record numbers. `step` may repeat but not fall. NaN and infinity are written as null."""
        step = validation.integer("step", step, self._step)
        numbers = {key: _number(key, value) for key, value in values.items()}
        self._step, now = step, time.time()
        strict = {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        self._file.append({"step": step, "time": round(now, 3), **strict})
        self._show = self._show or next(iter(numbers), None)
        if self._show in numbers:
            self._shown = f", {self._show} {numbers[self._show]:.4g}"
        self._write_progress()
        for name, logger in list(self._loggers.items()):
            with self._dropped_on_failure(name):
                logger.log(step, now, numbers)

    def close(self) -> None:
        self._close(failed=False)

    def __enter__(self) -> "Metrics":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(failed=kind is not None and issubclass(kind, Exception))

    def _close(self, failed: bool) -> None:
        while self._loggers:
            name, logger = self._loggers.popitem()
            with self._dropped_on_failure(name):
                logger.close(failed)

    def _write_progress(self) -> None:
        write_progress(f"{self._step}/{self.total} {self._unit}{self._shown}")

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._loggers.pop(name, None)
            warn(f"{name} failed ({describe(error)}); training goes on without it")


def _number(key: str, value: SupportsFloat) -> float:
    allowed = isinstance(key, str) and key not in _RESERVED
    validation.require(allowed, "a metric's name", key, "text other than version, step and time")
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


class _MetricsFile:
    """Appends to metrics.jsonl. On a resume it first drops the lines after the checkpoint's step."""

    def __init__(self, folder: Path, resume_from: int | None) -> None:
        self._path = folder / _FILE_NAME
        self._synced_at = -math.inf
        self._failing = False
        if not self._path.is_file() or not self._path.stat().st_size:
            return
        if resume_from is None:
            earlier = self._path.rename(unused_path(folder, "metrics.earlier_{}.jsonl"))
            say(f"moved an earlier {_FILE_NAME} to {earlier}")
        else:
            self._rewind(resume_from)

    def append(self, row: Mapping[str, object]) -> None:
        line = json.dumps({"version": _FILE_VERSION, **row}, allow_nan=False).encode() + b"\n"
        try:
            self._write(line)
        except OSError as error:
            if not self._failing:
                warn(f"{self._path} cannot be written ({error.strerror}); training goes on")
            self._failing = True
        else:
            self._failing = False

    def _write(self, line: bytes) -> None:
        with self._path.open("ab", buffering=0) as stream:
            end = stream.tell()
            try:
                while line:
                    line = line[stream.write(line) :]
            except OSError:
                # Half a line would spoil the next one too.
                stream.truncate(end)
                raise
            if time.monotonic() - self._synced_at >= _SYNC_INTERVAL_S:
                os.fsync(stream.fileno())
                self._synced_at = time.monotonic()

    def _rewind(self, step: int) -> None:
        with self._path.open("r+b") as stream:
            end, last = 0, b"\n"
            for line in iter(stream.readline, b""):
                found = self._step(line)
                if found is not None and found > step:
                    break
                if found is not None:
                    end, last = stream.tell(), line
            # Steps never fall, so cutting the end off is enough. Unlike a copy, that needs no free space.
            stream.truncate(end)
            if not last.endswith(b"\n"):
                stream.seek(end)
                stream.write(b"\n")

    def _step(self, line: bytes) -> int | None:
        try:
            row = json.loads(line)
            if row.get("version", _FILE_VERSION) > _FILE_VERSION:
                raise LaterFormat(f"{self._path} has version {row['version']}. Upgrade hpcjobs to go on.")
            return int(row["step"])
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
            return None


class _WandbLogger:
    """Under hpcjobs, the supervisor gives the run its id, name and group. Elsewhere each start is new."""

    def __init__(self, folder: Path, project: str, config: Mapping[str, object]) -> None:
        import wandb

        label = None if os.environ.get("HPCJOBS_HOOK") else "/".join(folder.parts[1:][-3:])

        def start(mode: Any) -> Any:
            return wandb.init(
                project=project,
                dir=folder,
                config=dict(config),
                mode=mode,
                group=os.environ.get("WANDB_RUN_GROUP") or label,
                name=os.environ.get("WANDB_NAME") or label,
                # Otherwise a run that the program has opened itself would be taken over, and finished.
                reinit="create_new",
            )

        # Many compute nodes have no internet, and a preflight's few steps do not belong in the project.
        mode = os.environ.get("WANDB_MODE") or "offline"
        if Preflight() and mode != "disabled":
            mode = "offline"
        try:
            self._run = start(mode)
        except wandb.Error as error:
            if mode == "offline":
                raise
            warn(f"Weights & Biases cannot be used online ({describe(error)}); logging offline")
            self._run = start("offline")

    def log(self, step: int, now: float, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _TensorBoardLogger:
    """Writes TensorBoard's event files."""

    def __init__(self, folder: Path, resume_from: int | None) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        # Files are read in the order of their names, and the clocks of two nodes need not agree.
        path = unused_path(folder, "events.out.tfevents.{:010}.hpcjobs")
        self._event = Event
        # EventFileWriter would write from a thread, where a full disk cannot be caught.
        self._writer = RecordWriter(path.open("xb"))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # This tells TensorBoard to forget what earlier files hold from this step on.
        first = 0 if resume_from is None else resume_from + 1
        self._write(Event(wall_time=time.time(), step=first, session_log=SessionLog(status=SessionLog.START)))

    def log(self, step: int, now: float, values: Mapping[str, float]) -> None:
        event = self._event(wall_time=now, step=step)
        for key, value in values.items():
            event.summary.value.add(tag=key, simple_value=value)
        self._write(event)

    def close(self, failed: bool) -> None:
        self._writer.close()

    def _write(self, event: Any) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()
