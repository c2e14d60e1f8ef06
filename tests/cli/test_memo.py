"""A bare `status` may repeat its last answer, but never one that has become false."""

import os
import shutil
import sys
import time

import pytest
from lab import Lab

from hpcjobs.memo import SECONDS_AT_REST

CONFIG = """
jobs:
  a: {command: "echo 1 > {{ out }}/r.json", result: r.json, inputs: [$DATA], resources: {mem: 99M}}
  b: {command: "touch b_{{ seed }}", outputs: ["./b_{{ seed }}"], needs: a, resources: {mem: 99M}}
"""
CHANGES = {
    "an output is purged": lambda lab: (lab.out("a") / "r.json").unlink(),
    "an output elsewhere is replaced": lambda lab: lab.write("b_0", "other"),
    "an input is edited": lambda lab: lab.write("data/deep/x", "2"),
    "an input gains a file": lambda lab: lab.write("data/empty/y", "2"),
    "a link is turned": lambda lab: lab.run(["ln", "-sfn", "../hpcjobs.yaml", "data/link"]),
    "a variable changes": lambda lab: lab.env.update(DATA="hpcjobs.yaml"),
    "a seed is added": lambda lab: lab("submit", "b", "--seeds", "1"),
    "a run is forced": lambda lab: lab("submit", "a", "--force"),
    "the root moves": lambda lab: lab.write("hpcjobs.local.yaml", "root: elsewhere"),
    "the records go": lambda lab: shutil.rmtree(lab.folder / "outputs/hpc/records/b"),
}


def status(lab):
    """What it prints, and whether it was spared loading the command line."""
    done = lab.run([sys.executable, "-X", "importtime", "-m", "hpcjobs", "status"])
    return done.stdout, " click" not in done.stderr


@pytest.mark.slow
def test_it_is_repeated_until_anything_changes(tmp_path):
    labs = {change: Lab(tmp_path / str(place)) for place, change in enumerate([*CHANGES, "damage"])}
    for lab in labs.values():
        lab.env = {"XDG_CACHE_HOME": str(lab.folder / "cache"), "DATA": "data", "KEY": "s3cret"}
        lab.configure(CONFIG)
        lab.write("data/deep/x", "1")
        os.mkdir(lab.folder / "data/empty")
        os.symlink("deep/x", lab.folder / "data/link")
        lab("submit", "b")
    time.sleep(SECONDS_AT_REST)
    for change, lab in labs.items():
        table, is_repeated = status(lab)
        assert (is_repeated, status(lab)) == (False, (table, True)), change
        memo = lab.folder / "cache/hpcjobs/status"
        assert b"s3cret" not in memo.read_bytes()
        if change == "damage":
            memo.write_bytes(memo.read_bytes().replace(b"done", b"dune"))
            assert status(lab) == (table, False)
        else:
            CHANGES[change](lab)
            assert status(lab)[0] != table, change
