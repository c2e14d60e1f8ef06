"""Finished work survives copies, litter, purges and a second checkout. Inputs are judged by content."""

import os
import shutil
import time

import pytest

from hpcjobs.records import contents
from hpcjobs.store import catalog

READS = """
    jobs:
      a: {command: "cp data/labels.json {{ out }}/r.json", inputs: [data], result: r.json}
"""


@pytest.fixture
def lab(lab):
    lab.configure(READS)
    lab.write("data/labels.json", "0.1")
    return lab


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that commands hash in this process, which is the login node's part."""
    names, hash_file = [], contents.hash_file
    monkeypatch.setattr(contents, "SECONDS_PER_TICK", 0)
    monkeypatch.setattr(
        contents, "hash_file", lambda path, *a: names.append(str(path)) or hash_file(path, *a)
    )
    return names


def test_a_change_is_seen_behind_any_number_of_files(lab):
    for number in range(2500):
        (lab.folder / f"data/image_{number}.png").touch()
    lab("submit", "a")
    old = (lab.folder / "data/labels.json").stat()
    os.utime(lab.write("data/labels.json", "0.9"), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert lab.one("a")["detail"] == "data/labels.json has changed"
    assert lab.groups("--stale")[0]["outdated"] == ["stale, as data/labels.json has changed"]
    assert "data/labels.json has changed" in lab("submit", "a").stderr
    assert lab.groups("--strict")[0]["mean"] == 0.9


def test_a_copy_a_touch_and_litter_change_nothing_and_are_hashed_once(lab, tmp_path_factory, hashed):
    with (lab.folder / "data/big.h5").open("wb") as stream:
        stream.truncate(70 << 20)
    lab("submit", "a", "--seeds", "0-2")
    lab.folder = shutil.copytree(lab.folder, tmp_path_factory.mktemp("copy") / "p", copy_function=shutil.copy)
    for name in (".DS_Store", "._big.h5", "big.h5.lock", ".cache/x", ".git/HEAD", "__pycache__/a.pyc"):
        lab.write(f"data/{name}", "")
    for _ in range(2):
        assert lab.groups("--strict")[0]["n"] == 3
        assert "Already done" in lab("submit", "a", "--seeds", "0-2").stderr
    assert sum(name.endswith("big.h5") for name in hashed) == 1


def test_what_is_too_large_for_the_login_node_is_left_to_a_node(lab, hashed):
    size = catalog.HASHING_FOR_STATUS + 1
    with (lab.folder / "data/big.h5").open("wb") as stream:
        stream.truncate(size)
    lab("submit", "a")
    (lab.folder / "data/big.h5").chmod(0o600)
    assert (lab.one("a")["state"], lab.one("a")["cause"]) == ("done", None)
    (lab.folder / "data/big.h5").touch()
    assert (lab.one("a")["state"], lab.one("a")["cause"]) == ("done", "input-unchecked")
    with pytest.MonkeyPatch.context() as patch:
        for module in ("dispatch.submit", "results.source"):
            patch.setattr(f"hpcjobs.{module}.HASHING_FOR_RESULTS", size - 1)
        assert "may be stale" in lab("collect", "--strict", status=1).stderr
        lab("submit", "a")
    assert (lab.one("a")["cause"], lab.one("a")["attempts"]) == (None, 1)
    os.truncate(lab.folder / "data/big.h5", size + 1)
    assert lab.one("a")["state"] == "stale"
    assert not [name for name in hashed if name.endswith("big.h5")]


def test_accept_brings_scores_back_after_a_partial_purge(lab):
    purged = lab.write("data/a", "a")
    lab("submit", "a")
    purged.unlink()
    assert lab.one("a")["detail"] == "data/a is gone"
    assert "accepting data" in lab("accept").stderr
    assert "Already done" in lab("submit", "a").stderr
    lab.write("data/labels.json", "0.9")
    assert lab.one("a")["state"] == "stale"


def test_an_absent_input_revives_nothing(lab):
    lab("submit", "a", "--seeds", "0-1")
    lab.write("data/labels.json", "0.9")
    lab("submit", "a", "--seeds", "2-3")
    shutil.rmtree(lab.folder / "data")
    assert lab.groups()[0]["seeds"] == {"2": 0.9, "3": 0.9}


def test_a_cache_that_the_program_writes_in_its_input_is_named_and_can_be_left_out(lab):
    writes = READS.replace("cp data", "date +%N > data/index.pkl; cp data")
    lab.configure(writes)
    lab("submit", "a", status=1)
    assert lab.one("a")["detail"].startswith(
        "data/index.pkl is new. If that does not matter, list it under `ignore`"
    )
    lab.configure(writes + "    ignore: ['*.pkl']")
    lab("submit", "a", "--seeds", "0-2")
    assert (lab.groups("--strict")[0]["n"], lab.one("a")["attempts"]) == (3, 1)


def test_an_output_elsewhere_survives_a_touch(lab):
    lab.configure("jobs: {a: {command: 'echo 1 > m', outputs: [./m]}}")
    lab("submit", "a")
    lab.write("m", "1\n")
    assert lab.one("a")["cause"] is None
    lab.write("m", "2\n")
    assert lab.one("a")["cause"] == "outputs-gone"


def test_after_clean_a_new_seed_joins_the_others_and_the_curves_stay(lab):
    lab.configure("""
        jobs:
          data: {seeded: false, command: "echo 0.5 > {{ out }}/d; date +%N > {{ out }}/made.log"}
          a:
            command: |
              cp {{ data.out }}/d {{ out }}/r.json
              echo '{"step":1,"loss":1}' > {{ out }}/metrics.jsonl
            result: r.json
    """)
    lab("submit", "a", "--seeds", "0-1")
    lab("clean", "--yes")
    lab("submit", "a", "--seeds", "2")
    assert lab.groups("--strict")[0]["n"] == 3
    assert len(list(lab.folder.glob("outputs/hpc/runs/a/*/seed_*/metrics.jsonl"))) == 3


def test_seeds_whose_records_were_purged_still_count_as_missing(lab):
    lab("submit", "a", "--seeds", "0-2")
    old = [path for path in lab.folder.glob("outputs/**/*") if path.is_file() and path.name != "group.json"]
    lab("submit", "a", "--seeds", "3-4")
    for path in old:
        path.unlink(missing_ok=True)
    lab.run(["find", "outputs", "-type", "d", "-empty", "-delete"])
    assert "2 of 5 seeds" in lab("collect", "--strict", status=1).stdout


@pytest.mark.parametrize(("site", "is_safe"), [("purge_days: 60", True), ("max_jobs: 9", False)])
def test_on_a_site_that_purges_the_records_are_kept_off_scratch(lab, site, is_safe):
    lab.write("site.yaml", site)
    lab.configure(READS + "    root: scratch/mine\n    site: site.yaml")
    lab("render", "a", "--seeds", "1", "-o", "a.sbatch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcjobs.config.sites.Site.is_local", True)
        lab("submit", "a")
    lab.run(["bash", "a.sbatch"])
    shutil.rmtree(lab.folder / "scratch")
    assert len(lab.runs()) == (2 if is_safe else 0)


def test_records_that_are_on_scratch_already_stay_there(lab):
    lab.configure(READS + "    root: scratch/mine")
    lab("submit", "a")
    lab.write("site.yaml", "purge_days: 60")
    lab.configure(READS + "    root: scratch/mine\n    site: site.yaml")
    assert lab.groups("--strict")[0]["n"] == 1


def test_a_second_checkout_may_not_share_a_root_without_its_records(lab, tmp_path_factory):
    lab.configure(READS + f"    root: {tmp_path_factory.mktemp('root')}\n    records: kept")
    first, second = lab.folder, shutil.copytree(lab.folder, tmp_path_factory.mktemp("branch") / "p")
    lab("submit", "a")
    lab.folder = second
    for words in (["submit", "a"], ["clean", "--yes"]):
        assert f"holds the runs of {first}" in lab.refuses(*words)
    lab("render", "a", "-o", "a.sbatch")
    assert f"holds the runs of {first}" in lab.run(["bash", "a.sbatch"], status=1).stderr
    lab.folder = first.rename(second.with_name("moved"))
    first.mkdir()
    lab("submit", "a", "--seeds", "0-1")
    assert lab.groups("--strict")[0]["n"] == 2


def test_a_clock_that_is_ahead_hides_no_redone_upstream_run(lab):
    lab.configure("""
        jobs:
          fit: {command: "date +%s%N > {{ out }}/m"}
          a: {command: "cp {{ fit.out }}/m {{ out }}/r.json", result: r.json}
    """)
    with pytest.MonkeyPatch.context() as patch:
        now = time.time
        patch.setattr(time, "time", lambda: now() + 600)
        lab("submit", "a")
    shutil.rmtree(lab.folder / "outputs/hpc/records/fit")
    lab("submit", "fit")
    assert lab.one("a")["state"] == "stale"


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_path_parameter_that_is_too_large_to_hash_does_not_pass_as_current(lab, is_replaced):
    lab.configure("jobs: {a: {command: 'true {{ p }}', params: {p: {type: path, default: big.pt}}}}")
    big = lab.write("big.pt", "")
    os.truncate(big, catalog.HASHING_FOR_STATUS + 1)
    lab("submit", "a")
    with big.open("r+b") as stream:
        stream.write(bytes([is_replaced]))
    assert lab.one("a")["outdated"] == ["big.pt (copied or touched, and too large to hash here)"]
    assert ("Nothing was accepted" in lab("accept", status=2 * is_replaced).stderr) == is_replaced
    assert lab.one("a")["outdated"] == (["big.pt"] if is_replaced else [])
