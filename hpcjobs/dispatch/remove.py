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
from ..records.formats import Aliases, Failure, load_fields, save
from ..records.layout import ELSEWHERE, Layout, Run, names_in, remove_tree, whole_run
from ..records.processes import this_process
from ..status.select import Selection, all_runs, select, with_downstream
from ..status.state import RunState
from ..status.states import shown_states
from ..store.catalog import Catalog
from ..store.experiments import GroupKey
from ..store.lock import submit_lock
from .checks import check_owner
from .clean import needed_by


@dataclass(frozen=True)
class Removal:
    """`kept` are files that stay: outputs outside the runs' folders, and what those once replaced."""

    config: Config
    selection: Selection
    catalog: Catalog
    groups: Mapping[GroupKey, Sequence[RunState]]
    kept: Sequence[Path]


def plan_removal(config: Config, selection: Selection) -> Removal:
    """Raises InputError if anything that stays needs one of the groups."""
    check_owner(config.layout)
    catalog = Catalog(config.layout)
    runs, states = select(config, catalog, selection), shown_states(catalog, all_runs(catalog))
    _check_unneeded(catalog, runs, states)
    groups: dict[GroupKey, list[RunState]] = {}
    kept: list[Path] = []
    for run in runs:
        groups.setdefault(run[:2], []).append(states[run])
        kept += config.layout.archive(run).glob(f"*/{ELSEWHERE}")
        with contextlib.suppress(Failure):
            kept += filter(os.path.exists, states[run].record.files.outside_outputs().values())
    return Removal(config, selection, catalog, groups, list(dict.fromkeys(kept)))


def _check_unneeded(catalog: Catalog, runs: Sequence[Run], states: Mapping[Run, RunState]) -> None:
    chosen, user = set(runs), this_process()["user"]

    def numbers(some: Collection[Run]) -> str:
        return " ".join(map(str, sorted({catalog.experiments.numbers[run[:2]] for run in some})))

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
        for (job, group), states in plan.groups.items():
            _remove_logs(states)
            for name in _with_shards(layout.runs / job, group):
                _remove_folder(layout.runs / job / name, plan.kept)
        index = plan.catalog.experiments
        stored = index.after_removing(plan.groups)
        save(layout.experiments, index.with_numbers())
        for job in dict.fromkeys(job for job, _ in plan.groups):
            _remove_records(layout, job, {group for owner, group in plan.groups if owner == job})
        save(layout.experiments, stored)
        _remove_aliases(layout, index.aliases, plan.groups)


def _with_shards(folder: Path, group: str) -> list[str]:
    return [name for name in names_in(folder) if _whole_group(name) == group]


def _whole_group(name: str) -> str:
    return whole_run(Run("", name, None)).group


def _remove_logs(states: Sequence[RunState]) -> None:
    for record in (each.record for state in states for each in (state, *state.shards)):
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
