"""Send the working tree. Each file is compared in three versions: here, there, and as it was last sent."""

from __future__ import annotations

import logging
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..config.project import Config
from ..config.units import format_bytes
from ..errors import Error, InputError
from ..records.code import code_files, code_version
from ..records.contents import some_names
from ..records.fingerprints import digest
from ..records.formats import Received
from .ssh import Connection
from .tree import FOLDER, UNREADABLE, file_versions, working_tree

log = logging.getLogger("hpcjobs")
LARGE_BYTES = 100 << 20


class TransferPlan(NamedTuple):
    """`kept` were edited there and not here, and `conflicts` in both places."""

    written: list[str]
    deleted: list[str]
    kept: list[str]
    conflicts: list[str]


def plan_transfer(
    here: Mapping[str, str], there: Mapping[str, str], sent: Mapping[str, Sequence[str]]
) -> TransferPlan:
    """A file that git now ignores goes like a deleted one, or runs would go on with its last copy."""
    plan = TransferPlan([], [n for n in sorted(sent.keys() - here.keys()) if there.get(n) in sent[n]], [], [])
    for name, version in here.items():
        theirs, before = there.get(name), sent.get(name, ())
        # A file there may stand where a folder is needed, and the other way round.
        in_the_way = (str(p) for p in Path(name).parents if str(p) in there and str(p) not in plan.deleted)
        if any(there[parent] != FOLDER and not there[parent].startswith("->") for parent in in_the_way):
            plan.conflicts.append(name)
        elif theirs == version:
            continue
        elif theirs is None or theirs in before or (theirs == FOLDER and _holds_any(name, plan.deleted)):
            plan.written.append(name)
        else:
            (plan.kept if version in before else plan.conflicts).append(name)
    return plan


def _holds_any(folder: str, names: Collection[str]) -> bool:
    return any(name.startswith(f"{folder}/") for name in names)


def send(config: Config, connection: Connection) -> str:
    """Returns the digest of the tree."""
    project, remote, tree = config.folder, connection.remote, working_tree(config)
    if connection.file not in tree.names:
        raise InputError(f"git ignores {connection.file}, so it cannot be sent. Take it out of .gitignore.")
    here = file_versions(project, tree.names)
    if unreadable := [name for name, version in here.items() if version == UNREADABLE]:
        raise InputError(
            f"cannot read {some_names(unreadable)}. Change the permissions, or let git ignore it."
        )
    survey = connection.call("survey", versions=here)
    there, sent = survey["there"], survey["sent"]
    # In a clone over there, a file that some commit here has too is no work of anyone's to lose.
    known = _known_to_git(project, survey["blobs"].values())
    sent |= {name: [there[name]] for name, blob in survey["blobs"].items() if blob in known}
    plan = plan_transfer(here, there, sent)
    if plan.conflicts:
        raise Error(
            f"nothing was sent, as it would overwrite what was edited or made on {remote.name}: "
            f"{some_names(plan.conflicts, most=8)}, in {survey['folder']}. "
            "Take what you need from there, and then move it away there."
        )
    _announce(project, plan, remote.name)
    connection.upload(project, survey["incoming"], plan.written)
    version = code_version(project, code_files(project, [config.layout.root, config.layout.records]))
    changes = digest([version["changes"], [there[n] for n in plan.kept]]) if plan.kept else version["changes"]
    received = Received(remote.name, digest(here), version["commit"], changes, sorted(tree.withheld))
    expected = {name: there.get(name) for name in (*plan.written, *plan.deleted)}
    connection.call("apply", versions=here, expected=expected, received=received)
    for name in sorted(tree.withheld.keys() - survey["withheld"]):
        log.info("%s is not sent, as %s.", name, tree.withheld[name])
    return received.tree


def _announce(project: Path, plan: TransferPlan, remote: str) -> None:
    if plan.kept:
        log.warning("Runs on %s use what was edited there, and not yours: %s.", remote, some_names(plan.kept))
    if unsent := [name for name in plan.deleted if (project / name).is_file()]:
        log.warning("Removing from %s what is no longer sent: %s.", remote, some_names(unsent))
    sizes = {name: (project / name).lstat().st_size for name in plan.written}
    if sizes:
        log.info(
            "Sending %s to %s (%s).", some_names(plan.written), remote, format_bytes(sum(sizes.values()))
        )
    if sum(sizes.values()) > LARGE_BYTES:
        log.info("The largest is %s. What git ignores is not sent.", max(sizes, key=sizes.__getitem__))


def _known_to_git(project: Path, blobs: Collection[str]) -> set[str]:
    if not blobs:
        return set()
    command = ["git", "cat-file", "--batch-check=%(objectname)"]
    done = subprocess.run(command, cwd=project, input="\n".join(blobs).encode(), capture_output=True)
    return set(os.fsdecode(done.stdout).splitlines())
