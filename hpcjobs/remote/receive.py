"""The remote's side of `send`. Files arrive in a folder apart, and move in when all are whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..config.text import expand, parse_path
from ..errors import Error, InputError
from ..records.code import blob_id
from ..records.contents import some_names
from ..records.fingerprints import digest
from ..records.formats import Received, SentFiles, load, save
from ..records.layout import RECEIVED, SENT_FILES, TRANSFERS, files_and_links, keep_out_of_git, remove_tree
from ..store.lock import folder_lock
from .ssh import Request
from .tree import FOLDER, file_versions

MOST_BLOB_BYTES = 16 << 20


def project_folder(request: Request) -> Path:
    try:
        folder = Path(os.path.normpath(Path.home() / expand(parse_path(request.dir))))
    except ValueError as error:
        raise InputError(f"`dir`: {error}") from None
    if folder in (Path.home(), *Path.home().parents):
        raise InputError(f"`dir` is {folder} itself. Give the project a folder of its own.")
    return folder


def enter(request: Request) -> Path:
    """Go to the folder in which the command was typed. Returns the project's file."""
    project = project_folder(request).resolve()
    if not (project / request.file).exists():
        raise InputError(
            f"there is no {project / request.file} yet. Correct `dir`, or start with `hpcjobs submit`."
        )
    received = load(Received, project / RECEIVED)
    if request.tree and not (received and received.tree == request.tree):
        raise Error(
            f"someone else has just sent other code to {project}. Try again, or use a `dir` of your own."
        )
    os.chdir(project / request.subfolder if (project / request.subfolder).is_dir() else project)
    os.environ["PWD"] = os.getcwd()
    return project / request.file


def _sent(project: Path) -> dict[str, list[str]]:
    return (load(SentFiles, project / SENT_FILES) or SentFiles({})).versions


def _incoming(project: Path, versions: Mapping[str, str]) -> Path:
    """Named by the tree, so that a sending that was cut off goes on with what had arrived."""
    return project / TRANSFERS / f"incoming-{digest(versions)}"


def survey(project: Path, versions: Mapping[str, str]) -> dict[str, Any]:
    """What is here under the sender's names. `blobs` are git's names for other people's versions."""
    keep_out_of_git(project / TRANSFERS)
    for folder in set((project / TRANSFERS).glob("incoming-*")) - {_incoming(project, versions)}:
        remove_tree(str(folder))
    _incoming(project, versions).mkdir(0o700, exist_ok=True)
    sent, received = _sent(project), load(Received, project / RECEIVED)
    parents = {str(parent) for name in versions for parent in Path(name).parents} - {"."}
    there = file_versions(project, {*versions, *sent, *parents})
    foreign = [project / n for n in versions.keys() - sent.keys() if there.get(n, versions[n]) != versions[n]]
    small = [path for path in foreign if path.is_file() and path.stat().st_size < MOST_BLOB_BYTES]
    return {
        "folder": str(project),
        "incoming": str(_incoming(project, versions)),
        "there": there,
        "sent": sent,
        "blobs": {str(path.relative_to(project)): blob_id(path) for path in small if not path.is_symlink()},
        "withheld": received.withheld if received else [],
    }


def apply(
    project: Path, versions: Mapping[str, str], expected: Mapping[str, str | None], received: Sequence[Any]
) -> None:
    """`expected` has each file to write or delete, with the version that `survey` found."""
    incoming, record = _incoming(project, versions), Received(*received)
    written, deleted = [n for n in expected if n in versions], [n for n in expected if n not in versions]
    with folder_lock(project / TRANSFERS):
        _check(project, incoming, {name: versions[name] for name in written}, expected, deleted)
        sent = _sent(project)
        if expected:
            # After a crash from here on, either version of a file is ours, and nothing can be submitted.
            save(project / RECEIVED, record._replace(tree=""))
            both = {n: [*filter(None, [expected[n], versions.get(n)])] for n in expected}
            save(project / SENT_FILES, SentFiles(sent | both))
        for name in deleted:
            (project / name).unlink()
            with contextlib.suppress(OSError):
                os.removedirs((project / name).parent)
        for name in written:
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(incoming / name, project / name)
        save(project / SENT_FILES, SentFiles({name: [version] for name, version in versions.items()}))
        save(project / RECEIVED, record)
        remove_tree(str(incoming))


def _check(
    project: Path,
    incoming: Path,
    written: Mapping[str, str],
    expected: Mapping[str, str | None],
    deleted: Sequence[str],
) -> None:
    arrived, now = file_versions(incoming, written, incoming / ".hashes"), file_versions(project, expected)
    changed = [name for name in written if arrived.get(name) != written[name]]
    changed += [name for name in expected if now.get(name) != expected[name]]
    if changed:
        raise Error(f"{some_names(changed)} changed while it was being sent, so nothing was. Try again.")
    for name in (name for name in written if expected[name] == FOLDER):
        if {str(path.relative_to(project)) for path in files_and_links(project / name)} - {*deleted}:
            raise Error(f"nothing was sent, as {project / name} is a folder with other files. Move it away.")
