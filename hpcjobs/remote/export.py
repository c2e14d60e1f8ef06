"""The remote's side of `pull`: each run's state, as judged where it ran, and the files to fetch."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..config.project import Config
from ..dispatch.wandb_sync import is_in_offline_run
from ..errors import InputError
from ..records.code import sent_files
from ..records.formats import Failure
from ..records.layout import Run, files_and_links, names_in
from ..records.result_files import is_curve_file
from ..records.usage import acceptances
from ..status.explain import explain
from ..status.select import Selection, all_runs, marked_states, select
from ..status.state import UNSUCCESSFUL, RunState
from ..store.catalog import HASHING_FOR_RESULTS, Catalog
from ..store.pulled import PulledRun

VIDEO_SUFFIXES = (".mp4", ".webm", ".gif")
MOST_JSON_BYTES = 16 << 20


def export(config: Config, selection: Mapping[str, Any], checkpoints: bool) -> dict[str, Any]:
    """Every run has its state and records, so that no seed is left out. Those picked have files too."""
    layout = config.layout
    catalog = Catalog(layout, budget=HASHING_FOR_RESULTS)
    only = [(job, group) for job, group in selection["only"]]  # JSON has made lists of the pairs.
    picked = set(_picked(config, catalog, Selection(**selection)._replace(only=only)))
    states = marked_states(config, catalog, all_runs(catalog))
    records, outputs, runs = [layout.aliases], list[Path](), []
    for job in catalog.jobs():
        records += [*layout.submissions(job).glob("[!.]*"), *layout.scripts(job).glob("*.sbatch")]
    for state in (each for whole in states.values() for each in (*whole.shards, whole)):
        is_picked = state.record.run in picked
        runs.append(_entry(config, state)._asdict())
        records += _records(state)
        outputs += _outputs(state, checkpoints and is_picked, results_only=not is_picked)
    contents = [*layout.texts.glob("[!.]*"), *layout.manifest("").parent.glob("[!.]*")]
    files = {"contents": contents, "records": records, "runs": outputs}
    return {
        "user": catalog.user,
        "site": config.site_name,
        "sent": sent_files(config.folder),
        "experiments": catalog.experiments.stored._asdict(),
        "runs": runs,
        # By the name of one of the layout's folders: its path here, and the files in it.
        "files": {
            name: (str(getattr(layout, name)), _relative(paths, getattr(layout, name)))
            for name, paths in files.items()
        },
    }


def _picked(config: Config, catalog: Catalog, selection: Selection) -> list[Run]:
    if not (selection.job or selection.only or selection.seeds or selection.params):
        return all_runs(catalog)
    jobs = {selection.job, *(job for job, _ in selection.only)} - {None}
    runs = select(config, catalog, selection) if jobs <= {*catalog.jobs()} else []
    if not runs:
        raise InputError("no run matches. `hpcjobs status` lists them.")
    return runs


def _relative(paths: Iterable[Path], top: Path) -> list[str]:
    """A labmate may have files that the user cannot read."""
    readable = (path for path in paths if top in path.parents and os.access(path, os.R_OK) and path.is_file())
    return sorted({str(path.relative_to(top)) for path in readable})


def _entry(config: Config, state: RunState) -> PulledRun:
    record, built_on = state.record, state.record.files.input_snapshot()
    # Logs stay behind. Only this machine knows the secrets to mask in them.
    has_problem = state.cause or state.state in UNSUCCESSFUL
    return PulledRun(
        *record.run,
        attempts=record.attempts,
        began=built_on.time if built_on else 0,
        state=state.state,
        cause=state.cause,
        detail=state.detail,
        progress=state.progress,
        elapsed=state.elapsed,
        outdated=[list(change) for change in state.outdated if change.job == record.run.job],
        explanation=list(explain(state, {}, config.secret_values)) if has_problem else [],
        accepted=acceptances(record.layout, record.run, 0),
    )


def _records(state: RunState) -> Iterator[Path]:
    layout, run = state.record.layout, state.record.run
    yield from (layout.spec(*run[:2]), layout.record(run) / "basis.json")
    for folder in (layout.attempt(run, number) for number in range(1, state.record.attempts + 1)):
        yield from (folder / name for name in names_in(folder) if name.endswith(".json") and name[0] != ".")
        yield from files_and_links(folder / "result")


def _outputs(state: RunState, everything: bool, results_only: bool) -> Iterator[Path]:
    files = state.record.files
    with contextlib.suppress(Failure):
        yield from files.kept_logs(state.record.attempts) if results_only else files.result_paths()
    folders = () if results_only else (files.out, files.layout.work(files.run))
    for folder in folders:
        for path in files_and_links(folder):
            if path.is_symlink() and not any(own.resolve() in path.resolve().parents for own in folders):
                continue
            is_summary = path.parent == folder and path.suffix == ".json"
            is_wandb = is_in_offline_run(path) and not path.is_symlink()  # `wandb.save` links checkpoints.
            is_shown = is_curve_file(path) or path.suffix.lower() in VIDEO_SUFFIXES
            if everything or is_wandb or is_shown or (is_summary and path.lstat().st_size < MOST_JSON_BYTES):
                yield path
