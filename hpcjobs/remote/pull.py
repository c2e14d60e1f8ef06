"""Fetch a remote's runs into `ROOT/remotes/NAME`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ..config.project import Config
from ..errors import Error
from ..records.formats import Acceptances, load, save
from ..records.layout import Layout, Run, keep_out_of_git, shard_of
from ..status.select import Selection
from ..store.combined import CombinedCatalog
from ..store.lock import folder_lock, submit_lock
from ..store.pulled import Pulled, PulledCatalog, PulledRun, load_pulled, pulled_file, pulled_layout
from .ssh import Connection
from .superseded import make_room
from .tree import working_tree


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
        before = Pulled("", None, [], [], {})
        with contextlib.suppress(Error):  # This mends a damaged one.
            before = load_pulled(layout) or before
        new = {entry.run: entry for entry in (PulledRun(**each) for each in export["runs"])}
        _check_names(name, new)
        make_room(own, PulledCatalog(layout, before), new, export["experiments"]["removed"])
        for folder, (there, names) in export["files"].items():
            connection.download(there, getattr(layout, folder), names)
        for entry in (entry for entry in new.values() if entry.accepted):
            _add_acceptances(layout, entry)
        shared = sorted({*export["sent"], *working_tree(config).names})
        described = export["experiments"]["groups"]
        pulled = Pulled(export["user"], export["site"], shared, [], described)
        # This comes last, since it names the attempts to read.
        save(pulled_file(layout), pulled.with_entries(new.values()))
    _number_and_describe(own, before.described, described)
    return Counter(entry.state for entry in new.values() if not shard_of(entry.group))


def _check_names(remote: str, runs: Iterable[Run]) -> None:
    for run in runs:
        if any(name in ("", ".", "..") or "/" in name for name in map(str, run)):
            raise Error(f"{remote} names a run {run.job}/{run.group}, which cannot be a folder here.")


def _add_acceptances(layout: Layout, entry: PulledRun) -> None:
    """Those made here stay, beside those made there."""
    stored = load(Acceptances, layout.accepted(entry.run)) or Acceptances([])
    if more := [each for each in entry.accepted if each not in stored.entries]:
        save(layout.accepted(entry.run), Acceptances([*stored.entries, *more]))


def _number_and_describe(layout: Layout, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Give the new experiments the next numbers, and take over names and notes that are new there."""
    with submit_lock(layout):
        stored = CombinedCatalog(layout).experiments.with_numbers()
        for key, entry in now.items():
            for field in ("name", "note"):
                if entry.get(field) != before.get(key, {}).get(field):
                    stored.groups.setdefault(key, {})[field] = entry.get(field, "")
        save(layout.experiments, stored)
