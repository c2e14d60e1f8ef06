"""Fetch a remote's runs into `ROOT/remotes/NAME`."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Any

from ..config.project import Config
from ..errors import Error
from ..plan.runs import describe_runs
from ..records.fingerprints import digest
from ..records.formats import Acceptances, load, save
from ..records.layout import Layout, Run, keep_out_of_git, remove_tree, shard_of, whole_run
from ..status.select import Selection
from ..store.lock import folder_lock, submit_lock
from ..store.pulled import CombinedCatalog, Pulled, PulledRun, load_pulled, pulled_file, pulled_layout
from .ssh import Connection
from .tree import working_tree

log = logging.getLogger("hpcjobs")


def pull(config: Config, connection: Connection, selection: Selection, checkpoints: bool) -> Counter[str]:
    """Returns how many runs are in each state."""
    name, own = connection.remote.name, config.layout
    picked = selection._replace(params=dict(selection.params))._asdict()
    export = connection.call("export", selection=picked, checkpoints=checkpoints)
    layout = pulled_layout(own, name)
    own.make_folders()
    keep_out_of_git(own.remotes)
    layout.root.mkdir(exist_ok=True)
    with folder_lock(layout.root):
        before = Pulled(0, "", None, [], [], {})
        with contextlib.suppress(Error):  # This mends a damaged one.
            before = load_pulled(layout) or before
        old = {entry.run: entry for entry in before.entries}
        new = {entry.run: entry for entry in (PulledRun(**each["run"]) for each in export["runs"])}
        _check_names(name, new)
        removed = export["experiments"]["removed"]
        kept = {run: entry for run, entry in old.items() if _is_only_copy(entry, new.get(run), removed)}
        for run in old.keys() - kept.keys():
            if run not in new or new[run].began != old[run].began:
                for folder in (layout.record(run), layout.out(run), layout.work(run)):
                    remove_tree(str(folder))
        _download(connection, export, layout, skipped=kept)
        for entry in (entry for entry in new.values() if entry.accepted):
            _add_acceptances(layout, entry)
        shared = sorted({*export["sent"], *working_tree(config).names})
        described = export["experiments"]["groups"]
        listed = [entry._asdict() for entry in (new | kept).values()]
        pulled = Pulled(time.time(), export["user"], export["site"], shared, listed, described)
        save(pulled_file(layout), pulled)  # This comes last, since it names the attempts to read.
    _number_and_describe(own, before.described, described)
    if lost := [run for run in kept if not shard_of(run.group)]:
        log.info("%s no longer has the records of %s. The copies here stay.", name, describe_runs(lost))
    return Counter(entry.state for entry in (new | kept).values() if not shard_of(entry.group))


def _check_names(remote: str, runs: Iterable[Run]) -> None:
    for run in runs:
        if any(name in ("", ".", "..") or "/" in name for name in map(str, run)):
            raise Error(f"{remote} names a run {run.job}/{run.group}, which cannot be a folder here.")


def _download(
    connection: Connection, export: Mapping[str, Any], layout: Layout, skipped: Container[Run]
) -> None:
    runs = [each for each in export["runs"] if PulledRun(**each["run"]).run not in skipped]
    records = {*export["records"], *(path for each in runs for path in each["records"])}
    outputs = {path for each in runs for path in each["outputs"]}
    connection.download(export["folders"]["contents"], layout.contents, export["contents"])
    connection.download(export["folders"]["records"], layout.records, records)
    connection.download(export["folders"]["runs"], layout.runs, outputs)


def _is_only_copy(old: PulledRun, new: PulledRun | None, removed: Mapping[str, float]) -> bool:
    """Whether a purge has taken a finished run over there. One that `rm` took is meant to go."""
    run = whole_run(old.run)
    if old.state != "done" or (new is None and removed.get(digest(f"{run.job}/{run.group}"), 0) > old.began):
        return False
    has_lost_records = new is None or not new.attempts or new.cause in ("lost", "damaged-record")
    return has_lost_records and (new is None or new.began in (0, old.began))


def _add_acceptances(layout: Layout, entry: PulledRun) -> None:
    """Those made here stay, beside those made there."""
    stored = load(Acceptances, layout.accepted(entry.run)) or Acceptances([])
    if more := [each for each in entry.accepted if each not in stored.entries]:
        save(layout.accepted(entry.run), Acceptances([*stored.entries, *more]))


def _number_and_describe(layout: Layout, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Give the new experiments the next numbers, and take over names and notes that are new there."""
    with submit_lock(layout):
        catalog = CombinedCatalog(layout)
        stored = catalog.experiments.with_numbers(first=catalog.own)
        for key in now.keys() & stored.groups.keys():
            for field in ("name", "note"):
                if now[key].get(field) != before.get(key, {}).get(field):
                    stored.groups[key][field] = now[key].get(field, "")
        save(layout.experiments, stored)
