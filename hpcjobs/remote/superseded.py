"""What a pull does with its copies of runs that the remote no longer has. It deletes none of their outputs.

After a purge they go to `remotes/NAME.1`, which counts as one more site, so that they are never judged by
later runs of the same name. After `rm` or a fresh start, they go to `remotes/NAME/replaced`.
"""

from __future__ import annotations

import itertools
import logging
import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ..plan.ordering import upstream_first
from ..plan.runs import describe_runs
from ..records.formats import save
from ..records.layout import Layout, Run, remove_tree, whole_run
from ..status.state import LIVE
from ..status.states import and_shards
from ..store.experiments import removal_digest
from ..store.pulled import PulledCatalog, PulledRun, pulled_file, pulled_layout

log = logging.getLogger("hpcjobs")


def make_room(
    own: Layout, old: PulledCatalog, new: Mapping[Run, PulledRun], removed: Collection[str]
) -> None:
    """Call it before anything is fetched. `removed` is the remote's, from `ExperimentList`."""
    layout = old.layout
    gone = {run for run, entry in old.entries.items() if not _is_same(entry, new.get(run))}
    renamed = _renamed(old.entries, new)
    for run, target in renamed.items():
        _move_outputs(layout, run, layout, target)
    if purged := _purged(old, new, gone - renamed.keys(), set(removed)):
        _keep_as_site(own, old, purged, gone)
    aside = layout.root / "replaced" / time.strftime("%Y-%m-%d_%H%M%S")
    moved = [run for run in old.entries if run in gone and _move_outputs(layout, run, _in(aside), run)]
    if moved:
        names = describe_runs(list(dict.fromkeys(map(whole_run, moved))))
        log.info("%s has replaced or removed %s. The earlier copies are now in %s.", old.remote, names, aside)
    # If the pull is cut off, no score may pass for current that the remote has withdrawn.
    interim = [
        PulledRun(*run, began=new[run].began, state="pending", cause=None, detail="the last pull was cut off")
        if run in gone or (entry.state == "done" and new[run].state != "done")
        else entry
        for run, entry in old.entries.items()
        if run in new
    ]
    save(pulled_file(layout), old.pulled.with_entries(interim))
    for run in gone:
        remove_tree(str(layout.record(run)))


def _in(folder: Path) -> Layout:
    return Layout(folder, folder, folder)


def _has_lost_records(new: PulledRun | None) -> bool:
    return new is None or not new.attempts or new.cause in ("lost", "damaged-record")


def _is_same(old: PulledRun, new: PulledRun | None) -> bool:
    return new is not None and new.began == old.began and not (old.state == "done" and _has_lost_records(new))


def _renamed(old: Mapping[Run, PulledRun], new: Mapping[Run, PulledRun]) -> dict[Run, Run]:
    """The runs whose job has another name now, after `accept --was`."""
    added = {(*run[1:], entry.began): run for run, entry in new.items() if run not in old and entry.began}
    found = ((run, added.get((*run[1:], entry.began))) for run, entry in old.items() if run not in new)
    return {run: target for run, target in found if target}


def _purged(
    old: PulledCatalog, new: Mapping[Run, PulledRun], gone: Collection[Run], removed: Collection[str]
) -> list[Run]:
    """In an experiment that has lost a finished seed, the other lost seeds too, as its tables expect them."""

    def was_removed(run: Run) -> bool:
        return any(removal_digest(row.submission, *run[:2]) in removed for row in old.record(run).rows[-1:])

    lost = [run for run in old.entries if run in gone and whole_run(run) == run]
    lost = [run for run in lost if _has_lost_records(new.get(run)) and not was_removed(run)]
    with_results = {run[:2] for run in lost if old.entry(run).state == "done"}
    return [run for run in lost if run[:2] in with_results]


def _keep_as_site(own: Layout, old: PulledCatalog, purged: list[Run], gone: Collection[Run]) -> None:
    """With the records of the runs that they were built on, whether or not the remote still has those."""
    layouts = (pulled_layout(own, f"{old.remote}.{number}") for number in itertools.count(1))
    source, target = old.layout, next(each for each in layouts if not pulled_file(each).exists())
    runs = and_shards(old, upstream_first(purged, lambda run: old.record(run).files.upstream))
    paths = {source.aliases, *(source.spec(*run[:2]) for run in runs), *map(source.record, runs)}
    paths |= {folder(run.job) for run in runs for folder in (source.submissions, source.scripts)}
    _copy(paths, source.records, target.records)
    for run in (run for run in runs if run in gone):
        _move_outputs(source, run, target, run)
    ended = (PulledRun(*run) if old.entry(run).state in LIVE else old.entry(run) for run in runs)
    save(pulled_file(target), old.pulled.with_entries(ended))
    log.info(
        "%s no longer has the records of %s. The copies here still count, and are shown as on %s.",
        old.remote,
        describe_runs(purged),
        target.root.name,
    )


def _copy(paths: Iterable[Path], source: Path, target: Path) -> None:
    for path in filter(Path.exists, paths):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy, dirs_exist_ok=True)
        else:
            shutil.copy2(path, copy)


def _move_outputs(source: Layout, run: Run, target: Layout, as_run: Run) -> bool:
    """Whether there were any."""
    pairs = ((source.out(run), target.out(as_run)), (source.work(run), target.work(as_run)))
    found = [(old, new) for old, new in pairs if old.exists()]
    for old, new in found:
        new.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(old, new)
    return bool(found)
