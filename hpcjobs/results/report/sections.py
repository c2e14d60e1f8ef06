"""The data of the report's sections on compute, failures, gates, provenance and videos."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...records.formats import GateDecision
from ...records.layout import format_seeds
from ...records.value_text import show
from ...status.explain import acceptance_lines, explain
from ...status.state import UNSUCCESSFUL, RunState, with_copies
from ..recorded import recorded_gate
from .groups import ReportGroup
from .run_folders import RunFolder


@dataclass(frozen=True)
class Usage:
    """What runs cost over all their attempts.

    Times are in seconds, and None if no attempt recorded them. `untimed` counts the attempts that lack a
    start or an end, and so add nothing.
    """

    runs: int
    attempts: int
    untimed: int
    wall: float | None
    unsuccessful: float | None
    cpu: float | None
    gpu: float | None
    peak_mb: float | None
    asked_mb: float | None
    longest: float | None
    limit: float | None


@dataclass(frozen=True)
class _AttemptUsage:
    seconds: float | None
    is_unsuccessful: bool
    cpus: float | None
    gpus: float | None
    peak_mb: float | None
    asked_mb: float | None
    limit: float | None


def usage_of(states: Sequence[RunState]) -> Usage:
    attempts = [
        each
        for whole in with_copies(states)
        for state in (*whole.shards, whole)
        for each in _attempt_usages(state)
    ]
    timed = [(attempt, attempt.seconds) for attempt in attempts if attempt.seconds is not None]
    return Usage(
        runs=len(states),
        attempts=len(attempts),
        untimed=len(attempts) - len(timed),
        wall=_total([seconds for _, seconds in timed]),
        unsuccessful=_total([seconds if a.is_unsuccessful else 0 for a, seconds in timed]),
        cpu=_total([seconds * a.cpus for a, seconds in timed if a.cpus is not None]),
        gpu=_total([seconds * a.gpus for a, seconds in timed if a.gpus is not None]),
        peak_mb=max((a.peak_mb for a in attempts if a.peak_mb), default=None),
        asked_mb=max((a.asked_mb for a in attempts if a.asked_mb), default=None),
        longest=max((seconds for _, seconds in timed), default=None),
        limit=max((a.limit for a in attempts if a.limit), default=None),
    )


def _total(values: Sequence[float]) -> float | None:
    return sum(values) if values else None


def _amount(value: object) -> float | None:
    """The value if it is a plausible number. Records may be damaged."""
    return value if isinstance(value, int | float) and 0 <= value < 1e12 else None


def _attempt_usages(state: RunState) -> Iterator[_AttemptUsage]:
    history = state.record.history()
    for number, (start, end) in enumerate(history, 1):
        is_running = number == len(history) and state.state == "running" and not state.record.remote
        until = time.time() if is_running else None
        if end:
            until = _amount(end.time)
        since, asked = (_amount(start.time), start.asked) if start else (None, {})
        # Resources are asked for per node, and the runs of a pack share its GPUs.
        nodes, sharing = _amount(asked.get("nodes")) or 1, _amount(asked.get("at_once")) or 1
        cpus, gpus = _amount(asked.get("cpus")), _amount(asked.get("gpus"))
        yield _AttemptUsage(
            seconds=max(0, until - since) if until and since else None,
            # An interrupted attempt is not lost: the next one resumes from it.
            is_unsuccessful=bool(end and end.state not in ("done", "interrupted")),
            cpus=cpus and cpus * nodes,
            gpus=gpus and gpus * nodes / sharing,
            peak_mb=_amount(end.peak_mb) if end else None,
            asked_mb=_amount(asked.get("mem_mb")),
            limit=_amount(asked.get("seconds")),
        )


@dataclass(frozen=True)
class Passage:
    """A line of what `explain` says, or an excerpt from a log."""

    text: str
    is_log: bool


@dataclass(frozen=True)
class FailedSeeds:
    """A group's seeds that share a state and a cause. The passages explain the first of them."""

    title: str
    seeds: str
    state: str
    cause: str
    example: str
    passages: Sequence[Passage]


def failures_of(groups: Sequence[ReportGroup], secrets: Sequence[str]) -> list[FailedSeeds]:
    """Failed runs come first, since skipped ones only follow from them."""
    found = [failure for group in groups for failure in _group_failures(group, secrets)]
    return sorted(found, key=lambda failure: failure.state != "failed")


def _group_failures(group: ReportGroup, secrets: Sequence[str]) -> Iterator[FailedSeeds]:
    by_cause: dict[tuple[str, str], list[RunState]] = {}
    for state in group.states:
        if state.cause or state.state in UNSUCCESSFUL:
            by_cause.setdefault((state.state, state.cause or ""), []).append(state)
    for (name, cause), states in by_cause.items():
        seeds = format_seeds(state.record.run.seed for state in states)
        example = f"seed {states[0].record.run.seed}" if len(states) > 1 else ""
        lines = explain(states[0], group.full_label, secrets)
        yield FailedSeeds(group.title, seeds, name, cause, example, list(_passages(lines)))


def _passages(lines: Iterator[str]) -> Iterator[Passage]:
    for is_log, run in itertools.groupby(lines, key=lambda line: line.startswith("    ")):
        texts = [line.removeprefix("    ") for line in run]
        if is_log:
            yield Passage("\n".join(texts), is_log=True)
        else:
            yield from (Passage(text, is_log=False) for text in texts)


_PROVENANCE_FIELDS = {
    "commit": "commit",
    "changes": "uncommitted changes",
    "code": "code fingerprint",
    "script": "script",
    "setting": "env, setup, modules and render",
    "image": "image",
    "image_stamp": "image fingerprint",
    "node": "node",
    "gpu": "GPU",
}


@dataclass(frozen=True)
class GroupProvenance:
    """How a group's runs were made. Each trait maps its values to their seeds, or to "" if all have it."""

    title: str
    folder: str
    params: Mapping[str, str]
    traits: Mapping[str, Mapping[str, str]]


def provenance_of(groups: Sequence[ReportGroup]) -> list[GroupProvenance]:
    return [_recorded_provenance(group) if group.states else _external_provenance(group) for group in groups]


def gates_of(groups: Sequence[ReportGroup]) -> list[tuple[str, RunState, GateDecision]]:
    """Each gated run's title, its state, and what its gate decided in the last attempt."""
    return [
        (group.run_title(state.record.run.seed), state, decision)
        for group in groups
        for state in group.states
        if (decision := recorded_gate(state.record.provenance()))
    ]


def _external_provenance(group: ReportGroup) -> GroupProvenance:
    files: dict[str, list[int | None]] = {}
    for seed, path in group.files.items():
        files.setdefault(str(path), []).append(seed)
    params = {name: show(value) for name, value in group.described.params.items()}
    read = {path: format_seeds(seeds) for path, seeds in files.items()}
    return GroupProvenance(group.title, str(Path.cwd()), params, {"files": read})


def _recorded_provenance(group: ReportGroup) -> GroupProvenance:
    found: dict[str, dict[str, list[int | None]]] = {}
    for state in group.states:
        record, provenance = state.record, state.record.provenance()
        traits = {name: provenance.get(key) for key, name in _PROVENANCE_FIELDS.items()}
        traits |= {"Slurm id": state.slurm_id, "ended": record.end and format_time(record.end.time)}
        traits["remote"] = record.place
        traits["cluster"] = record.rows[-1].submission.cluster if record.rows else None
        traits["accepted"] = "; ".join(acceptance_lines(record))
        if not provenance:
            traits["record"] = "missing or damaged" if record.attempts else "never started"
        for name, value in traits.items():
            if value:
                found.setdefault(name, {}).setdefault(str(value), []).append(record.run.seed)
    files = group.states[0].record.files
    folder = files.out.parent
    if "..." in files.spec.params.values():  # An old group's name may hold the secret that is masked there.
        folder = folder.with_name(f"...{files.run.group[-12:]}")
    experiment = group.states[0].record.experiment
    if experiment.note:
        found = {"note": {experiment.note: [state.record.run.seed for state in group.states]}, **found}
    return GroupProvenance(
        f"#{experiment.number} {group.title.replace(f' #{experiment.number} ', ' ')}",
        str(folder),
        {name: show(value) for name, value in files.spec.params.items() if value is not None},
        {
            name: {value: _seeds_unless_all(seeds, group) for value, seeds in values.items()}
            for name, values in found.items()
        },
    )


def _seeds_unless_all(seeds: Sequence[int | None], group: ReportGroup) -> str:
    return format_seeds(seeds) if len(seeds) < len(group.states) else ""


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds)) if 0 < seconds < 1e11 else ""


MAX_VIDEO_BYTES = 20 << 20
MAX_VIDEOS = 48  # Browsers limit the players on a page.
Item = TypeVar("Item")


@dataclass(frozen=True)
class Video:
    run: str
    path: Path
    data: bytes


@dataclass(frozen=True)
class VideoSelection:
    """The videos that fit in the page, how many there are in all, and those that cannot be played."""

    shown: Sequence[Video]
    found: int
    damaged: Sequence[Path]


def choose_videos(groups: Sequence[ReportGroup]) -> VideoSelection:
    """Groups take turns, and so do a group's seeds, so that the first run does not use up the budget."""
    by_group = [[_video_files(group, folder) for folder in group.folders] for group in groups]
    files = _interleave(map(_interleave, by_group))
    shown: list[Video] = []
    damaged, bytes_left = [], MAX_VIDEO_BYTES
    for run, path in files:
        try:
            if len(shown) == MAX_VIDEOS or path.stat().st_size > bytes_left:
                continue
            data = path.read_bytes() if path.is_file() else b""
        except OSError:
            data = b""
        if _is_playable(data, path.suffix):
            shown.append(Video(run, path, data))
            bytes_left -= len(data)
        else:
            damaged.append(path)
    titles = [title for group in by_group for run in group for title, _ in run]
    order = {title: index for index, title in enumerate(titles)}
    return VideoSelection(sorted(shown, key=lambda video: order[video.run]), len(files), damaged)


def _video_files(group: ReportGroup, run: RunFolder) -> list[tuple[str, Path]]:
    title = group.run_title(run.seed)
    if run.is_unfinished:
        title += f" ({run.state})"
    walk = os.walk(run.path / "videos") if run.path else ()
    paths = (Path(folder, name) for folder, _, names in walk for name in names if not name.startswith("."))
    return [(title, path) for path in sorted(paths) if path.suffix in (".mp4", ".webm")]


def _interleave(lists: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]


def _is_playable(data: bytes, suffix: str) -> bool:
    """An encoder that was killed leaves an MP4 without its index, the `moov` box, and nothing plays it."""
    if suffix == ".webm":
        return data.startswith(b"\x1a\x45\xdf\xa3")
    offset, boxes = 0, set()
    while offset + 8 <= len(data):
        size = int.from_bytes(data[offset : offset + 4], "big")
        if size == 1:
            size = int.from_bytes(data[offset + 8 : offset + 16], "big")
        boxes.add(data[offset + 4 : offset + 8])
        offset += max(size, 8) if size else len(data) - offset
    return offset == len(data) and b"moov" in boxes
