"""Plays the groups that a journal lacks, batch by batch, and records their episodes and videos."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...training.progress import Progress, say
from ..envs.simulator_worker import EpisodeOutcome
from ..envs.tasks import CHECK_EVERY
from ..program import make_folder
from .groups import EvalGroup, batches, groups_to_check
from .journal import Journal
from .results import EpisodeRecord
from .rollout import RolloutRunner
from .simulation import Batch, Rollout

VideoCounts = Counter[tuple[str, bool | None]]


def play(
    runner: RolloutRunner, groups: Sequence[EvalGroup], journal: Journal, progress: Progress, folder: Path
) -> Iterator[None]:
    """Yields after each batch. Videos go in `folder`."""
    settings, checked = runner.settings, groups_to_check(groups, CHECK_EVERY)
    if journal.records:
        progress.advance(len(journal.records))
        say(f"resuming at {progress}")
    runner.simulation.resume(journal.plain_tasks)
    while len(journal.records) < len(groups) * settings.k:
        done = {record.group_key for record in journal.records}
        video_counts = Counter(
            (record.task, record.success_once) for record in journal.records if record.video
        )
        for members in batches([group for group in groups if group.key not in done], runner.groups_at_once):
            task = members[0].task
            rollouts = [
                Rollout(group, number, checked=number == 0 and group.key in checked)
                for group in members
                for number in range(settings.k)
            ]
            needs_videos = min(video_counts[task.name, True], video_counts[task.name, False]) < settings.video
            batch = runner.run_batch(rollouts, needs_videos)
            if runner.simulation.falls_back(task):
                _discard_task(task.name, journal, progress, folder)
                break
            records = list(map(_record, rollouts, batch.outcomes()))
            journal.append(_with_videos(records, batch, video_counts, settings.video, folder))
            progress.advance(len(rollouts))
            progress.write()
            say(str(progress))
            yield


def _discard_task(task: str, journal: Journal, progress: Progress, folder: Path) -> None:
    """Drop all of a task's episodes after the fast path differed, since the unchecked may be wrong too."""
    say(f"playing all of {task} again, on the plain path")
    dropped = [record for record in journal.records if record.task == task]
    journal.discard_task(task)
    for record in dropped:
        if record.video:
            (folder / record.video).unlink(missing_ok=True)
    progress.done -= len(dropped)


def _record(rollout: Rollout, outcome: EpisodeOutcome) -> EpisodeRecord:
    group, success = rollout.group, outcome.success
    return EpisodeRecord(
        task=group.task.name,
        split=group.split,
        group=group.index,
        rollout=rollout.number,
        start_seed=group.start.seed,
        trained_on=group.trained_on,
        steps=outcome.steps,
        success_once=None if success is None else bool(success.any()),
        success_at_end=None if success is None else bool(success[-1]),
        first_success_step=int(success.argmax()) + 1 if success is not None and success.any() else None,
        final_state=outcome.final_state,
        video=None,
        episode_return=outcome.episode_return,
    )


def choose_videos(records: Sequence[EpisodeRecord], counts: VideoCounts, wanted: int) -> list[int]:
    """Return the places of the first `wanted` successes and failures of each task, and count them."""
    chosen = []
    for number, record in enumerate(records):
        if counts[record.task, record.success_once] < wanted:
            counts[record.task, record.success_once] += 1
            chosen.append(number)
    return chosen


def _with_videos(
    records: list[EpisodeRecord], batch: Batch, counts: VideoCounts, wanted: int, folder: Path
) -> list[EpisodeRecord]:
    names = {number: _video_name(records[number]) for number in choose_videos(records, counts, wanted)}
    if not names:
        return records
    make_folder(folder / "videos")
    written = batch.record_videos({number: folder.absolute() / name for number, name in names.items()})
    return [replace(record, video=names[n]) if n in written else record for n, record in enumerate(records)]


def _video_name(record: EpisodeRecord) -> str:
    verdict = {True: "success", False: "failure", None: "episode"}[record.success_once]
    task = re.sub(r"[^\w.-]", "_", record.task)
    return f"videos/{task}_{verdict}_{record.split}_{record.group}_{record.rollout}.mp4"
