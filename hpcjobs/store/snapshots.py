"""The project's code as it is at submission: a list of its hashes, and for `snapshot`, a copy."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from ..records.atomic import temporary_name
from ..records.code import (
    VERSION_FILE,
    blob_id,
    code_files,
    code_version,
    current_commit,
    git_files,
    project_files,
    settings_files,
)
from ..records.contents import Contents
from ..records.fingerprints import digest
from ..records.formats import CodeList, save
from ..records.layout import Layout, keep_out_of_git
from ..records.processes import output_of
from ..records.texts import TextStore

MOST_SETTINGS_BYTES = 1 << 20


def record_code(contents: Contents, named: Collection[str], secrets: Sequence[str]) -> str:
    """Store the hashes of the project's code and of the `named` files, and return the list's id."""
    layout = contents.layout
    hashes = contents.code_hashes({*project_files(layout), *named})
    code = CodeList(dict(sorted(hashes.items())), current_commit(layout.project))
    if not layout.manifest(digest(code)).exists():
        # A later edit may turn out to be a comment. To tell, keep the text of what git does not have.
        modified = output_of(["git", "diff", "--name-only", "--relative", "-z", "HEAD"], layout.project)
        committed = (
            set(git_files(layout.project)) - set((modified or "").split("\0")) if code.commit else set()
        )
        TextStore(layout, secrets).keep(
            (layout.project / name, version)
            for name, version in hashes.items()
            if name.endswith(".py") and name not in committed
        )
        save(layout.manifest(digest(code)), code)
    return digest(code)


def _settings(layout: Layout) -> dict[str, str]:
    """Small files that a command may take its options from, whether or not they count as code."""
    paths = {n: layout.project / n for n in settings_files(layout.project, [layout.root, layout.records])}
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
