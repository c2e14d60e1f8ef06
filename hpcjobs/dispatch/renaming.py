"""Move a job's runs and records to its new name."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..config.project import Config
from ..errors import InputError, suggest
from ..plan.runs import describe_runs
from ..records.formats import ExperimentList, load, load_fields, save
from ..records.layout import Layout, names_in, shard_of
from ..records.run_files import out_variable
from ..status.select import with_downstream
from ..status.states import get_states
from ..store.catalog import Catalog


def check_renaming(config: Config, catalog: Catalog, old: str, new: str) -> None:
    orphans = [job for job in catalog.jobs() if job not in config.own_jobs and job != new]
    if old not in orphans:
        reason = (
            "hpcjobs.yaml still has that job" if old in config.own_jobs else "no run of that job is recorded"
        )
        raise InputError(f"--was {old}: {reason}. {suggest(old, orphans)}")
    states = get_states(catalog, with_downstream(catalog, catalog.runs(old)))
    if live := [run for run, state in states.items() if state.live]:
        raise InputError(f"{describe_runs(live)} are live. Wait for them, or cancel them.")


def rename_job(layout: Layout, catalog: Catalog, old: str, new: str) -> None:
    """The records move last, so that a renaming that was cut off can be repeated."""
    runs = with_downstream(catalog, catalog.runs(old))
    runs += [
        r
        for job in {run.job for run in runs}
        for r in catalog.runs(job, with_shards=True)
        if shard_of(r.group)
    ]
    files = [layout.spec(*key) for key in {run[:2] for run in runs}]
    files += [layout.record(run) / "basis.json" for run in runs]
    files += [path for job in {run.job for run in runs} for path in layout.submissions(job).glob("*.json")]
    files += [layout.aliases, *layout.path_claims("").glob("*/*/writer.json")]
    _rewrite(files, old, new)
    if listed := load(ExperimentList, layout.experiments):
        groups = {
            re.sub(rf"^{re.escape(old)}/", f"{new}/", key): entry for key, entry in listed.groups.items()
        }
        save(layout.experiments, listed._replace(groups=groups))
    # A checkpoint may hold the path of its run's folder, so the old path goes on working.
    if (layout.runs / old).is_dir() and not (layout.runs / old).is_symlink():
        _merge(layout.runs / old, layout.runs / new)
        (layout.runs / old).symlink_to(new)
    _merge(layout.records / old, layout.records / new)


def _merge(source: Path, target: Path) -> None:
    if not target.exists():
        source.rename(target)
    elif source.is_dir():
        for name in names_in(source):
            _merge(source / name, target / name)
        source.rmdir()
    else:
        source.unlink()  # A script or a supervisor, which is named by its content.


def _rewrite(files: Iterable[Path], old: str, new: str) -> None:
    """Replace the job's name wherever a record refers to the job, and nowhere in the user's own values."""

    def in_text(text: str) -> str:
        text = re.sub(rf"\{{\{{ ?{re.escape(old)}\.", f"{{{{ {new}.", text)
        return text.replace(f"${{{out_variable(old)}}}", f"${{{out_variable(new)}}}")

    def in_name(name: str) -> str:
        """As in JOB, JOB.PARAMETER, JOB/GROUP and `JOB seed 0`."""
        return re.sub(rf"^{re.escape(old)}(?=$|[./]| seed )", new, name)

    def renamed(value: Any, field: str) -> Any:
        if isinstance(value, dict):
            has_jobs = field in ("upstream", "began", "made", "groups", "definitions")
            keys = (in_name(key) if has_jobs or key.startswith(f"{old}.") else in_text(key) for key in value)
            return {new_key: renamed(value[key], key) for key, new_key in zip(value, keys, strict=True)}
        if isinstance(value, list):
            return [renamed(item, field) for item in value]
        if isinstance(value, str):
            is_name = field in ("job", "if_failed", "upstream", "optional_upstream") and value == old
            return new if is_name else in_text(value)
        return value

    for path in files:
        fields = load_fields(path)
        if fields and json.dumps(changed := renamed(fields, "")) != json.dumps(fields):
            with contextlib.suppress(FileNotFoundError):
                save(path, changed)
