"""Remove whole experiments: their runs' folders, their logs and their records."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config.project import Config
from ..errors import Error, InputError
from ..plan.runs import describe_runs
from ..records.formats import Aliases, ExperimentList, Failure, load_fields, save
from ..records.layout import ELSEWHERE, Layout, Run, names_in, remove_tree, whole_run
from ..status.select import Selection, all_runs, select, with_downstream
from ..status.state import RunState
from ..status.states import and_shards, shown_states
from ..store.catalog import Catalog, RunRecord
from ..store.combined import open_catalog
from ..store.experiments import GroupKey, removal_digest
from ..store.lock import submit_lock
from ..store.pulled import PulledCatalog, pulled_file
from .checks import check_owner
from .clean import needed_by


@dataclass(frozen=True)
class Removal:
    """`runs` are by the catalog that has them: this machine's own, or one of copies that no pull follows.

    `kept` are files that stay: outputs outside the runs' folders, and what those once replaced.
    """

    config: Config
    catalog: Catalog
    runs: Mapping[Catalog, Sequence[Run]]
    kept: Sequence[Path]

    @property
    def groups(self) -> set[GroupKey]:
        return {self.catalog.experiments.get(*run[:2]).key for own in self.runs.values() for run in own}


def plan_removal(config: Config, selection: Selection) -> Removal:
    """Raises InputError if anything that stays needs one of the groups."""
    check_owner(config.layout)
    catalog = open_catalog(config.layout)
    parts = catalog.by_part(select(config, catalog, selection))
    runs = {part: own for part, own in parts.items() if own and part.place not in config.remotes}
    kept: list[Path] = []
    for part, own in runs.items():
        _check_unneeded(part, own, shown_states(part, all_runs(part)))
        for run in () if part.place else own:
            kept += config.layout.archive(run).glob(f"*/{ELSEWHERE}")
            with contextlib.suppress(Failure):
                kept += filter(os.path.exists, part.record(run).files.outside_outputs().values())
    return Removal(config, catalog, runs, list(dict.fromkeys(kept)))


def _check_unneeded(catalog: Catalog, runs: Sequence[Run], states: Mapping[Run, RunState]) -> None:
    chosen, user = set(runs), catalog.user

    def numbers(some: Collection[Run]) -> str:
        return " ".join(map(str, sorted({catalog.record(run).experiment.number or 0 for run in some})))

    live = [state.record for state in states.values() if state.live or any(s.live for s in state.shards)]
    if not chosen.isdisjoint(needed_by(live, states)):
        needing = [record.run for record in live if not chosen.isdisjoint(needed_by([record], chosen))]
        raise InputError(
            f"nothing was removed, as live runs need it: {describe_runs(needing)}. "
            f"Wait for them, or: hpcjobs cancel {numbers(needing[:1])}"
        )
    users = {row.submission.user for run in runs for row in states[run].record.rows} - {user}
    if users:
        raise InputError(f"nothing was removed, as {min(users)} has submitted some of these runs.")
    others = {run[:2]: state.record for run, state in states.items() if run not in chosen}.values()
    readers = [record.run for record in others if not chosen.isdisjoint(needed_by([record], chosen))]
    if below := [run for run in with_downstream(catalog, [*runs, *readers]) if run not in chosen]:
        raise InputError(
            f"nothing was removed, as other runs were built on it: {describe_runs(below)}. "
            f"To remove them too: hpcjobs rm {numbers([*runs, *below])}\n"
            "To free the space and keep every score, use `hpcjobs clean`."
        )


def remove(agreed: Removal) -> None:
    """The records go last, so that a removal that was cut off can be repeated."""
    layout = agreed.config.layout
    with submit_lock(layout, frees_space=True):
        # A run may have been submitted while the user read the list.
        plan = plan_removal(agreed.config, Selection(only=list(agreed.groups)))
        stored = _with_removals(plan)
        for part, runs in plan.runs.items():
            for run in and_shards(part, runs):
                _remove_logs(part.record(run))
            for job, group in dict.fromkeys(run[:2] for run in runs):
                for name in _with_shards(part.layout.runs / job, group):
                    _remove_folder(part.layout.runs / job / name, plan.kept)
        save(layout.experiments, stored)
        for part, runs in plan.runs.items():
            _forget(part, {run[:2] for run in runs})
        # An experiment keeps its number and its name while a remote still has runs of it.
        gone = {run[:2] for runs in plan.runs.values() for run in runs}
        for key in gone - open_catalog(layout).experiments.numbers.keys():
            stored.groups.pop("/".join(key), None)
        save(layout.experiments, stored)


def _with_removals(plan: Removal) -> ExperimentList:
    """Every group has its number, so that none changes."""
    stored = plan.catalog.experiments.with_numbers()
    records = (part.record(run) for part, runs in plan.runs.items() for run in runs)
    more = {removal_digest(row.submission, *record.run[:2]) for record in records for row in record.rows}
    return stored._replace(removed=sorted({*stored.removed, *more}))


def _forget(part: Catalog, keys: Collection[GroupKey]) -> None:
    if isinstance(part, PulledCatalog):
        entries = (entry for run, entry in part.entries.items() if whole_run(run)[:2] not in keys)
        save(pulled_file(part.layout), part.pulled.with_entries(entries))
    for job in {job for job, _ in keys}:
        _remove_records(part.layout, job, {group for owner, group in keys if owner == job})
    _remove_aliases(part.layout, part.aliases, keys)


def _with_shards(folder: Path, group: str) -> list[str]:
    return [name for name in names_in(folder) if _whole_group(name) == group]


def _whole_group(name: str) -> str:
    return whole_run(Run("", name, None)).group


def _remove_logs(record: RunRecord) -> None:
    for path in (path for row in record.rows for path in record.row_logs(row)):
        Path(path).unlink(missing_ok=True)


def _remove_folder(folder: Path, kept: Collection[Path]) -> None:
    """A link is removed, and never what it leads to."""
    if folder in kept and folder.name == ELSEWHERE:
        return
    if folder.is_symlink() or not folder.is_dir():
        folder.unlink(missing_ok=True)
    elif any(folder in path.parents and path.name == ELSEWHERE for path in kept):
        for name in names_in(folder):
            _remove_folder(folder / name, kept)
    else:
        with contextlib.suppress(OSError):
            folder.chmod(0o700)
        remove_tree(str(folder))
        if folder.exists():
            raise Error(
                f"{folder} could not be removed. Check who owns what is in it, and repeat the command."
            )


def _remove_records(layout: Layout, job: str, groups: Collection[str]) -> None:
    for path in layout.submissions(job).glob("*.json"):
        fields = load_fields(path)
        rows = [row for row in fields.get("rows", []) if _whole_group(row[1]) not in groups]
        if fields and not rows:
            path.unlink()
        elif len(rows) < len(fields.get("rows", [])):
            for name in (name for name in ("overrides", "earlier_seeds") if fields.get(name)):
                fields[name] = {
                    group: own for group, own in fields[name].items() if _whole_group(group) not in groups
                }
            save(path, fields | {"rows": rows})
    for name in names_in(layout.index(job)):
        if _whole_group(name.partition("@")[0]) in groups:
            (layout.index(job) / name).unlink(missing_ok=True)
    for name in names_in(layout.records / job):
        if _whole_group(name) in groups:
            _remove_folder(layout.records / job / name, ())
    if not Catalog(layout).runs(job, with_shards=True):
        _remove_folder(layout.records / job, ())
        with contextlib.suppress(OSError):
            (layout.runs / job).rmdir()


def _remove_aliases(layout: Layout, aliases: Aliases, keys: Collection[GroupKey]) -> None:
    left = Aliases(
        {
            name: group
            for name, group in aliases.groups.items()
            if (name.partition("/")[0], group) not in keys
        },
        {name: own for name, own in aliases.definitions.items() if tuple(name.split("/")) not in keys},
    )
    if left != aliases:
        save(layout.aliases, left)
