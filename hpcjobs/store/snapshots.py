"""A copy of the project's code as it is now, for jobs that start later."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from ..records.atomic import temporary_name
from ..records.fingerprints import (
    SETTINGS_SUFFIXES,
    VERSION_FILE,
    blob_id,
    code_files,
    code_version,
    digest,
    git_files,
    walk_code,
)
from ..records.formats import save
from ..records.layout import Layout, keep_out_of_git

MOST_SETTINGS_BYTES = 1 << 20


def _settings(layout: Layout) -> dict[str, str]:
    """Small files that a command may take its options from, whether or not they count as code."""
    project, ours = layout.project, [layout.root, layout.records]
    tracked = git_files(project)
    untracked = (
        git_files(project, "--others", "--exclude-standard")
        if tracked
        else walk_code(project, ours, SETTINGS_SUFFIXES)
    )
    names = [n for n in tracked if n.endswith(".json")] + [
        n for n in untracked if n.endswith(SETTINGS_SUFFIXES)
    ]
    paths = {name: project / name for name in names if not _is_within(project / name, ours)}
    return {n: blob_id(p) for n, p in paths.items() if p.is_file() and p.stat().st_size < MOST_SETTINGS_BYTES}


def _is_within(path: Path, others: Collection[Path]) -> bool:
    return path in others or any(parent in others for parent in path.parents)


def take_snapshot(layout: Layout, live: Collection[Path]) -> str:
    """Copy code and settings, and link the rest. `live` (inputs, outputs, secrets) is always linked."""
    project = layout.project
    code = code_files(project, [layout.root, layout.records])
    version = code_version(project, code)
    settings = {
        name: blob for name, blob in _settings(layout).items() if not _is_within(project / name, live)
    }
    files = {name: blob for name, blob in (settings | code).items() if project / name not in live}
    folders = {parent for name in files for parent in Path(name).parents} | {Path()}
    entries = {folder / name for folder in folders for name in os.listdir(project / folder)}
    inside = [path.relative_to(project) for path in live if project in path.parents]
    entries |= {path for path in inside if path.parent in folders}
    links = sorted(str(p) for p in entries - folders if str(p) not in files and p.name != "__pycache__")
    target = layout.snapshots / digest([version, files, links, str(project)])
    if all((target / name).exists() for name in [*files, VERSION_FILE]):
        return target.name
    keep_out_of_git(layout.snapshots)
    if target.exists():  # Partly purged. What is left may still be in use.
        target = target.with_name(f"{target.name}-{os.urandom(3).hex()}")
    draft = temporary_name(target)
    try:
        for folder in folders:
            (draft / folder).mkdir(parents=True, exist_ok=True)
        for name in filter(lambda name: (project / name).is_file(), files):
            shutil.copyfile(project / name, draft / name)
            (draft / name).chmod((project / name).stat().st_mode & draft.stat().st_mode & 0o777)
        for name in links:
            (draft / name).symlink_to(project / name)
        save(draft / VERSION_FILE, version)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target.name
