"""The scalars in a run's TensorBoard event files."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..records.event_records import FOOTER, HEADER, BrokenRecord, small_records
from ..records.restarts import lasting_name
from ..records.tables import Unreadable
from .labels import shared_length


class Point(NamedTuple):
    name: str
    step: float
    value: float


class Restart(NamedTuple):
    """A writer's word that it has resumed at this step, so that what was logged from there on is void.

    With a `name`, it holds for that metric alone.
    """

    step: float
    name: str | None = None


def event_points(paths: Sequence[Path], problems: list[str]) -> Iterator[Point | Restart]:
    """The scalars of a run's event files, in the order of their writing.

    Where folders such as train/ and validation/ have the same tag, it gets its folder's name in front.
    """
    folders = {path: lasting_name(path.parent) for path in paths}
    owners: Counter[str] = Counter()
    if len(set(folders.values())) > 1:
        tags = {
            (folders[path], point.name)
            for path in paths
            for point in _scalars(path, [])
            if isinstance(point, Point)
        }
        owners.update(tag for _, tag in tags)
    shared = shared_length([Path(name).parts for name in folders.values()])
    ordered, last_steps = sorted(paths, key=_start_time), dict[str, float]()
    for path in ordered:
        own: list[str] = []
        prefix = "".join(f"{part}/" for part in Path(folders[path]).parts[shared:])
        earlier = dict(last_steps)
        for point in _scalars(path, own):
            if isinstance(point, Point):
                point = point._replace(name=prefix + point.name) if owners[point.name] > 1 else point
                if earlier and earlier.pop(point.name, None) == point.step:
                    yield Restart(point.step, point.name)
                last_steps[point.name] = point.step
                yield point
            elif not owners:
                yield point
        # A run that is preempted leaves a cut-off file, and its next one takes over.
        is_continued = any(folders[later] == folders[path] for later in ordered[ordered.index(path) + 1 :])
        problems += [] if is_continued else own


def _start_time(path: Path) -> float:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    try:
        return float(Event.FromString(next(small_records(path), b"")[HEADER:-FOOTER]).wall_time)
    except (BrokenRecord, DecodeError):
        return 0


def _masked_checksum(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _scalars(path: Path, problems: list[str]) -> Iterator[Point | Restart]:
    # TensorBoard's own loader imports TensorFlow if it finds it, and checksums every video in Python.
    from google.protobuf.message import DecodeError
    from google_crc32c import value as crc32c
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog

    damaged = Unreadable(f"{path} is damaged, or is no event file. Restore it, or move it away")
    try:
        for record in small_records(path):
            body = record[HEADER:-FOOTER]
            checked, checksum = (body, record[-FOOTER:]) if body else (record[:8], record[8:HEADER])
            if _masked_checksum(crc32c(checked)) != checksum:
                raise damaged
            event = Event.FromString(body)
            if event.HasField("session_log") and event.session_log.status == SessionLog.START:
                yield Restart(event.step)
            for entry in event.summary.value:
                if (value := _scalar(entry)) is not None:
                    yield Point(entry.tag, event.step, value)
    except BrokenRecord as broken:
        length, checksum = broken.header[:8], broken.header[8:]
        # After a crash, a file system may fill the end with zeros.
        if len(broken.header) == HEADER and any(length) and _masked_checksum(crc32c(length)) != checksum:
            raise damaged from None
        problems.append(f"{path} is cut off, and its last event was left out")
    except DecodeError:
        raise damaged from None


def _scalar(entry: Any) -> float | None:
    """PyTorch writes a simple value, and TensorFlow 2 and JAX a tensor with no dimensions."""
    if entry.HasField("simple_value"):
        return float(f"{entry.simple_value:.7g}")  # As a 32-bit float, 0.62 is 0.6200000047.
    tensor = entry.tensor
    if not entry.HasField("tensor") or tensor.tensor_shape.dim:
        return None
    layout = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}.get(tensor.dtype)  # TensorFlow's numbers for these types.
    if not layout:
        return None
    values = [*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        values += struct.unpack(layout, tensor.tensor_content)
    return (float(f"{values[0]:.7g}" if layout == "<f" else values[0])) if values else None
