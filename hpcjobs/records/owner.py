"""A root belongs to one records folder. With two, each would take the other's run folders for its own."""

import os

from .formats import Failure, RootOwner, load, save
from .layout import Layout, names_in


def check_root(layout: Layout, claim: bool = False) -> None:
    """Raise if other records, which still exist, own the root. With `claim`, own it from now on."""
    path = layout.runs / ".owner.json"
    me = RootOwner(os.path.realpath(layout.root), os.path.realpath(layout.records), str(layout.project))
    owner = load(RootOwner, path)
    if claim and not owner:
        save(path, me, replace=path.exists())
        owner = load(RootOwner, path)  # Another checkout may have been faster.
    if not owner or (owner.root, owner.records) == (me.root, me.records):
        return
    if owner.root == me.root and names_in(layout.project / owner.records):
        raise Failure(
            "path-in-use",
            f"{layout.root} holds the runs of {owner.project}, whose records are in {owner.records}. "
            "Give this checkout a `root` of its own, or that same `records`, in hpcjobs.local.yaml",
        )
    if claim:
        save(path, me)
