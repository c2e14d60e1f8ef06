"""A copy of the project's code as it is now, for jobs that start later."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..node.fingerprints import digest
from ..node.layout import Layout, keep_out_of_git
from ..node.records import save, temporary_name
from ..node.sources import code_files, code_version


def take_snapshot(layout: Layout) -> str:
    """Code is copied. Everything else is linked, so that relative paths to data still work."""
    project = layout.project
    files = code_files(project, [layout.root, layout.records])
    version = code_version(project, files)
    folders = {parent for name in files for parent in Path(name).parents} | {Path()}
    entries = {folder / name for folder in folders for name in os.listdir(project / folder)}
    links = sorted(str(p) for p in entries - folders if str(p) not in files and p.name != "__pycache__")
    target = layout.snapshots / digest([version, links, str(project)])
    if all((target / name).exists() for name in [*files, ".hpcjobs-version.json"]):
        return target.name
    keep_out_of_git(layout.snapshots)
    if target.exists():  # Partly purged. What is left may still be in use.
        target = target.with_name(f"{target.name}-{os.urandom(3).hex()}")
    draft = temporary_name(target)
    try:
        for folder in folders:
            (draft / folder).mkdir(parents=True, exist_ok=True)
        for name in filter(lambda name: (project / name).is_file(), files):
            shutil.copy(project / name, draft / name)
        for name in links:
            (draft / name).symlink_to(project / name)
        save(draft / ".hpcjobs-version.json", version)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target.name
