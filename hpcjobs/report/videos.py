"""Choose the rollout videos that fit in the page."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .study import Folder, Group

MOST_BYTES = 20 << 20
MOST_VIDEOS = 48  # Browsers limit the players on a page.
Item = TypeVar("Item")


@dataclass(frozen=True)
class Video:
    run: str
    path: Path
    data: bytes


@dataclass(frozen=True)
class Reel:
    shown: Sequence[Video]
    found: int
    damaged: Sequence[Path]


def choose_videos(groups: Sequence[Group]) -> Reel:
    """Groups take turns, and so do a group's seeds, so that the first run does not use up the budget."""
    by_group = [[_files(group, folder) for folder in group.folders] for group in groups]
    files = _in_turn(map(_in_turn, by_group))
    shown: list[Video] = []
    damaged, room = [], MOST_BYTES
    for run, path in files:
        try:
            if len(shown) == MOST_VIDEOS or path.stat().st_size > room:
                continue
            data = path.read_bytes() if path.is_file() else b""
        except OSError:
            data = b""
        if _is_whole(data, path.suffix):
            shown.append(Video(run, path, data))
            room -= len(data)
        else:
            damaged.append(path)
    places = {title: place for place, (title, _) in enumerate(f for g in by_group for run in g for f in run)}
    return Reel(sorted(shown, key=lambda video: places[video.run]), len(files), damaged)


def _files(group: Group, run: Folder) -> list[tuple[str, Path]]:
    title = group.run_title(run.seed) + f" ({run.state})" * run.is_unfinished
    walk = os.walk(run.path / "videos")
    paths = (Path(folder, name) for folder, _, names in walk for name in names if not name.startswith("."))
    return [(title, path) for path in sorted(paths) if path.suffix in (".mp4", ".webm")]


def _in_turn(lists: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]


def _is_whole(data: bytes, suffix: str) -> bool:
    """An encoder that was killed leaves an MP4 without its index, the `moov` box, and nothing plays it."""
    if suffix == ".webm":
        return data.startswith(b"\x1a\x45\xdf\xa3")
    place, boxes = 0, set()
    while place + 8 <= len(data):
        size = int.from_bytes(data[place : place + 4], "big")
        if size == 1:
            size = int.from_bytes(data[place + 8 : place + 16], "big")
        boxes.add(data[place + 4 : place + 8])
        place += max(size, 8) if size else len(data) - place
    return place == len(data) and b"moov" in boxes
