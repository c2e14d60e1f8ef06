"""Metrics as TensorBoard's event files."""

from collections.abc import Mapping
from pathlib import Path
from time import time
from typing import Any

from . import files


class ToTensorBoard:
    def __init__(self, folder: Path, resume_from: int | None) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        # Files are read in the order of their names, and the clocks of two nodes need not agree.
        path = files.unused(folder, "events.out.tfevents.{:010}.hpcjobs")
        self._event = Event
        # EventFileWriter would write from a thread, where a full disk cannot be caught.
        self._writer = RecordWriter(path.open("xb"))
        self._write(Event(wall_time=time(), file_version="brain.Event:2"))
        # This tells TensorBoard to forget what earlier files hold from this step on.
        first = 0 if resume_from is None else resume_from + 1
        self._write(Event(wall_time=time(), step=first, session_log=SessionLog(status=SessionLog.START)))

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
