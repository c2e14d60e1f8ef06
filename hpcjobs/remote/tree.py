"""The files of a working tree that go to a remote, and the versions that both ends compare."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ..config.project import LOCAL_FILE, Config
from ..errors import Error, InputError
from ..records.contents import Contents
from ..records.layout import TRANSFERS, Layout, keep_out_of_git
from ..records.texts import is_private_name

FOLDER, UNREADABLE = "(a folder)", "(unreadable)"
_NEVER_SENT = re.compile(rf"(^|/)(__pycache__/|\.DS_Store$|{re.escape(LOCAL_FILE)}$)")
# These hold secrets, even where git tracks them.
_KEY_FILE = re.compile(
    r"\.env(\.(?!example|sample|template).*)?|id_(rsa|ecdsa|ed25519)"
    r"|\.(netrc|pypirc|s3cfg|git-credentials)|kaggle\.json|rclone\.conf"
)
_PRIVATE_SUFFIXES = (".pem", ".key", ".envrc")


class WorkingTree(NamedTuple):
    """`withheld` has the files that are not sent though git does not ignore them, each with the reason."""

    names: list[str]
    withheld: dict[str, str]


def working_tree(config: Config) -> WorkingTree:
    project, layout = config.folder, config.layout
    ours = [layout.runs, layout.logs, layout.records, layout.snapshots, layout.remotes, layout.diagnostics]
    files = dict(_unignored(project))
    venvs = [os.path.dirname(name) for name in files if name.endswith(("/pyvenv.cfg", "/conda-meta"))]
    venvs += [name.partition("/conda-meta/")[0] for name in files if "/conda-meta/" in name]
    left_out = tuple({f"{folder}/" for folder in (*map(layout.name_of, ours), *venvs, TRANSFERS)})
    secrets, tree = set(_secrets_files(config)), WorkingTree([], {})
    for name, is_tracked in sorted(files.items()):
        path, base = project / name, os.path.basename(name)
        if f"{name}/".startswith(left_out) or _NEVER_SENT.search(name) or path.resolve() in secrets:
            continue
        if base == "report.html" and not is_tracked:  # As `hpcjobs report` names it.
            continue
        if _KEY_FILE.fullmatch(base):
            tree.withheld[name] = "it may hold a secret"
        elif not is_tracked and (is_private_name(base) or base.endswith(_PRIVATE_SUFFIXES)):
            tree.withheld[name] = "its name suggests a secret. To send it, let git track it"
        elif path.is_symlink() and _leads_outside(name, os.readlink(path)):
            tree.withheld[name] = "it is a link that leaves the project"
        else:
            tree.names.append(name)
    return tree


def _leads_outside(name: str, target: str) -> bool:
    return os.path.normpath(os.path.join(os.path.dirname(name), target)).split("/")[0] in ("", "..")


def _secrets_files(config: Config) -> Iterator[Path]:
    jobs = (job for site in (None, *config.sites) for job in config.at_site(site).jobs.values())
    for setting in filter(None, {job.secrets_file for job in jobs}):
        with contextlib.suppress(InputError):
            yield (config.folder / config.value(setting)).resolve()


def _unignored(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each file and link that git does not ignore, and whether git tracks it. Submodules count too."""
    if not shutil.which("git"):
        raise InputError("git is not on PATH. Install it: it tells which files are not to be sent.")
    with contextlib.ExitStack() as stack:
        git = ["git"]
        # With no repository, or inside one that ignores the whole folder, its own .gitignore still counts.
        if subprocess.run([*git, "check-ignore", "-q", "."], cwd=folder, capture_output=True).returncode != 1:
            git += ["--git-dir", stack.enter_context(tempfile.TemporaryDirectory()), "--work-tree", "."]
            _output([*git, "init"], folder)
        listed = _output([*git, "ls-files", "-zt", "--cached", "--others", "--exclude-standard"], folder)
    for entry in listed.split("\0")[:-1]:
        name = entry[2:].rstrip("/")
        if (folder / name).is_symlink() or (folder / name).is_file():
            yield name, entry[0] != "?"
        elif (folder / name / ".git").exists():
            yield from ((f"{name}/{inner}", tracked) for inner, tracked in _unignored(folder / name))


def _output(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True)
    if done.returncode:
        raise Error(
            f"git could not list the files of {folder}: {done.stderr.decode(errors='replace').strip()}"
        )
    return os.fsdecode(done.stdout)


def file_versions(project: Path, names: Collection[str], remember_in: Path | None = None) -> dict[str, str]:
    """A hash with a mark for an executable file, or a link's target. What is absent is left out."""
    state = remember_in or project / TRANSFERS
    keep_out_of_git(state)
    plain = [name for name in names if not (project / name).is_symlink() and (project / name).is_file()]
    hashes, found = Contents(Layout(project, state, state)).code_hashes(plain), {}
    for name in names:
        path = project / name
        if name in hashes:
            found[name] = hashes[name] + ("x" if path.stat().st_mode & 0o100 else "")
        elif path.is_symlink():
            found[name] = f"-> {os.readlink(path)}"
        elif path.exists():
            found[name] = FOLDER if path.is_dir() else UNREADABLE
    return found
