import json
import os
import re
import shutil

import pytest
from laptop import JOBS, LOCAL_SITES

pytestmark = pytest.mark.slow
SCORE = "  score: {command: 'cp {{ fit.out }}/result.json {{ out }}', result: result.json}\n"
WITH_PACKAGE = """
sites:
  east: {site: local, setup: "export PYTHONPATH=$HOME/site-packages", env: {DATA: /east/data}}
  west: {site: local, setup: "export PYTHONPATH=~/site-packages", env: {DATA: /west/data}}
"""


def run_on(laptop, host, seeds, *words, status=0):
    laptop("--on", host, "submit", "fit", "--seeds", seeds, *words, status=status)
    return laptop("pull", host).stderr


def pulled(laptop, pattern):
    return sorted(laptop.folder.glob(f"outputs/hpc/remotes/*/runs/fit/*/{pattern}"))


def install_package(laptop, host, version):
    folder = laptop.server.homes[host] / "site-packages"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / f"physics-{version}.dist-info").mkdir(parents=True)
    (folder / "physics.py").touch()


def test_results_of_all_sites_are_collected_offline_and_each_seed_counts_once(laptop):
    laptop.project(
        "root: $SCRATCH/runs\nsites: {east: {site: local, root: out}, west: {site: local, root: out}}"
    )
    (laptop.server.homes["east"] / "fail_2").touch()
    (laptop.server.homes["west"] / "fail_3").touch()
    assert "2 done, 1 failed" in run_on(laptop, "east", "0-2", "--name", "base", status=1)
    run_on(laptop, "west", "1-3", status=1)
    run_on(laptop, "west", "0-2", "tag=other")
    (laptop.server.bin / "ssh").rename(laptop.server.bin / "no-ssh")
    try:
        assert laptop.scores("base") == [{0: 10, 1: 20, 2: 30}]
        assert "failed (error) on west" in laptop("collect", "1").stderr + laptop("collect", "1").stdout
        assert [(r["state"], r["remote"], r["cause"]) for r in laptop.runs("base")] == [
            ("done", "east", None),
            ("done", "west", None),
            ("done", "west", None),
            ("failed", "west", "error"),
        ]
        assert "hpcjobs --on west retry fit --seeds 3" in laptop("status").stderr
        assert "the loss is wrong" in laptop("explain").stdout
        assert "east,west" in laptop("list").stdout
        assert json.loads(laptop("compare", "fit", "--against", "tag=plain", "--format", "json").stdout)
        assert "plain  ->  other" in laptop("diff", "1", "2").stdout
        laptop("report")
        page = (laptop.folder / "report.html").read_text()
        assert "the loss is wrong" in page and "<video" in page and "loss" in page
        assert "also failed on east" in laptop("status").stdout
        assert "hpcjobs --on west retry fit group=" in laptop("retry", "1", "--site", "local").stderr
        advice = re.search("hpcjobs (--on west rm .*)", laptop.refuses("rm", "2", "--yes"))[1]
    finally:
        (laptop.server.bin / "no-ssh").rename(laptop.server.bin / "ssh")
    listed = laptop(*advice.split(), "--dry-run").stdout
    assert "tag=other" in listed and "tag=plain" not in listed
    assert "no run matches" in laptop.refuses("pull", "west", "fit", "--seeds", "77")
    assert (len(pulled(laptop, "*/videos/episode.webm")), pulled(laptop, "*/best.pt")) == (7, [])
    laptop("pull", "west", "2", "--seeds", "1", "--checkpoints")
    (checkpoint,) = pulled(laptop, "*/best.pt")
    assert str(checkpoint.parent) == laptop("path", "2", "--seeds", "1").stdout.strip()


def test_code_is_judged_here_and_packages_there(laptop):
    laptop.project(WITH_PACKAGE)
    laptop.write("model.py", "import physics\nSCALE = 10\n")
    for host, seeds in (("east", "0-1"), ("west", "2-3")):
        install_package(laptop, host, "1.0")
        run_on(laptop, host, seeds)
    assert laptop.scores("fit", "--strict") == [{0: 10, 1: 20, 2: 30, 3: 40}]
    laptop.write("model.py", "import physics\nSCALE = 10  # a comment\n")
    laptop("collect", "--strict")
    laptop.write("model.py", "import physics\nSCALE = 5 * 2\n")
    assert {tuple(run["outdated"]) for run in laptop.runs()} == {("model.py",)}
    assert "+SCALE = 5 * 2" in laptop("explain", "fit", "--seeds", "0").stdout
    laptop("accept", "fit")
    install_package(laptop, "west", "2.0")
    laptop("pull", "west")
    assert [run["outdated"] for run in laptop.runs()] == [[], [], *[["physics (1.0 -> 2.0)"]] * 2]
    laptop.project(WITH_PACKAGE + "env: {LR: 1}\n")
    assert all("env.LR (unset -> 1)" in run["outdated"] for run in laptop.runs())


@pytest.mark.parametrize("differing", ["physics", "data.txt"])
def test_seeds_from_unlike_sites_get_separate_rows_until_they_are_accepted(laptop, differing):

    laptop.project(WITH_PACKAGE, JOBS + "    inputs: [data.txt]\n")
    laptop.write("model.py", "import physics\nSCALE = 10\n")
    for host, seeds, version in (("east", "0-1", "1.0"), ("west", "2-3", "2.0")):
        install_package(laptop, host, version if differing == "physics" else "1.0")
        laptop.write_there(host, "data.txt", version if differing == "data.txt" else "")
        run_on(laptop, host, seeds)
    assert laptop.scores("fit") == [{0: 10, 1: 20}, {2: 30, 3: 40}]
    assert f"differ in {differing}" in laptop("collect", "--strict", status=1).stderr
    assert f"accepting {differing}" in laptop("accept", "fit").stderr
    laptop("pull", "east")
    assert laptop.scores("fit", "--strict") == [{0: 10, 1: 20, 2: 30, 3: 40}]


def test_a_pull_follows_a_new_run_and_a_removal_but_not_a_purge(laptop):
    laptop("submit", "fit", "tag=here", "--site", "local", env={"PATH": "/usr/bin:/bin"})
    run_on(laptop, "east", "0", "tag=bad")
    run_on(laptop, "east", "0-1")
    laptop("pull", "east", "--checkpoints")
    laptop.write("model.py", "SCALE = 11\n")
    laptop("--on", "east", "rm", "fit", "tag=bad", "--yes")
    run_on(laptop, "east", "0-1", "--force")
    assert laptop.scores("fit", "tag=plain") == [{0: 11, 1: 22}] and not pulled(laptop, "*/best.pt")
    shutil.rmtree(laptop.there("east", "outputs"))
    assert len(list(laptop.folder.glob("outputs/hpc/remotes/east/replaced/**/best.pt"))) == 3
    assert "The copies here still count" in laptop("pull", "east").stderr
    assert laptop.scores("3") == [{0: 11, 1: 22}]
    listed = json.loads(laptop("list", "--json").stdout)["experiments"]
    assert [(each["number"], each["params"]["tag"]) for each in listed] == [(1, "here"), (3, "plain")]
    laptop("rm", "1", "--yes")
    laptop.write("model.py", "SCALE = 12\n")
    run_on(laptop, "east", "0-1")
    assert laptop.scores("3") == [{0: 12, 1: 24}]


def test_scores_that_outlive_a_purge_are_judged_by_the_runs_they_were_built_on(laptop):
    laptop.project(LOCAL_SITES, JOBS + SCORE)
    laptop("--on", "east", "submit", "score", "--seeds", "0-1")
    laptop("pull", "east", "--checkpoints")
    shutil.rmtree(laptop.there("east", "outputs"))
    laptop.write("model.py", "SCALE = 100\n")
    laptop("--on", "east", "submit", "fit", "--seeds", "0-1")
    laptop("--on", "east", "submit", "score", "--seeds", "2")
    assert "shown as on east.1" in laptop("pull", "east").stderr
    assert "no longer has" not in laptop("pull", "east").stderr
    assert laptop.scores("score") == [{0: 10, 1: 20}, {2: 300}]
    assert ["model.py in fit" in run["outdated"] for run in laptop.runs("score")] == [True, True, False]
    assert laptop.scores("fit") == [{0: 100, 1: 200, 2: 300}] and len(pulled(laptop, "*/best.pt")) == 2
    assert "built on it" in laptop.refuses("rm", "fit", "--yes")
    laptop("rm", "fit", "score", "--yes")
    assert laptop.scores("2") == [{2: 300}] and not pulled(laptop, "*/best.pt")


@pytest.mark.parametrize("pulls_in_between", [False, True])
def test_rm_there_takes_only_the_seeds_that_it_saw(laptop, pulls_in_between):
    for seed in (2, 5):
        (laptop.server.homes["east"] / f"fail_{seed}").touch()
    run_on(laptop, "east", "0-2", status=1)
    shutil.rmtree(laptop.there("east", "outputs"))
    laptop("--on", "east", "submit", "fit", "--seeds", "5", status=1)
    if pulls_in_between:
        laptop("pull", "east")
    laptop("--on", "east", "rm", "fit", "--yes")
    laptop("pull", "east")
    (group,) = laptop.groups("fit")
    assert (group["seeds"], group["missing"]) == ({"0": 10, "1": 20}, [2])


def test_an_edit_that_one_site_has_accepted_does_not_split_the_experiment(laptop):
    laptop.project(LOCAL_SITES, JOBS + SCORE)
    laptop("--on", "east", "submit", "score", "--seeds", "0-1")
    laptop("pull", "east")
    edited = JOBS.replace("{{ tag }}", "{{ tag }} {{ width }}").replace("plain", "plain, width: 32")
    laptop.project(LOCAL_SITES, edited + SCORE)
    laptop("--on", "east", "accept", "fit", "width=32")
    laptop("--on", "west", "submit", "score", "--seeds", "1-2", "--name", "narrow")
    laptop("--on", "west", "submit", "score", "--seeds", "1", "width=64")
    laptop("submit", "score", "--seeds", "3", "--site", "local", env={"PATH": "/usr/bin:/bin"})
    for host in ("west", "east"):
        laptop("pull", host)
    joined = {0: 10, 1: 20, 2: 30, 3: 40}
    assert laptop.scores("score", "--strict") == laptop.scores("fit", "--strict") == [joined, {1: 20}]
    assert laptop.scores("narrow") == laptop.scores("2") == [joined]
    listed = json.loads(laptop("list", "score", "--json").stdout)["experiments"]
    assert [(each["name"], each["remotes"]) for each in listed] == [
        ("narrow", ["east", "west"]),
        ("", ["west"]),
    ]
    assert "32  ->  64" in laptop("diff", "narrow", str(listed[1]["number"])).stdout
    assert "also done on east" in laptop("status").stdout
    laptop("report")
    assert "4 of 4" in (laptop.folder / "report.html").read_text()
    laptop("pull", "west", "narrow", "--checkpoints")
    laptop("rm", "narrow", "--yes")
    assert laptop.scores("narrow") == [{0: 10, 1: 20, 2: 30}]


def test_a_renamed_job_keeps_its_copies_and_those_of_a_dropped_remote_can_be_removed(laptop):
    run_on(laptop, "east", "0-1")
    laptop("pull", "east", "--checkpoints")
    laptop.project(LOCAL_SITES, JOBS.replace("  fit:", "  learn:"))
    laptop("--on", "east", "accept", "learn", "--was", "fit")
    assert laptop("pull", "east").stderr == "Pulled from east: 2 done.\n"
    assert [run["job"] for run in laptop.runs()] == ["learn", "learn"]
    assert "best.pt" in os.listdir(laptop("path", "learn", "--seeds", "0").stdout.strip())
    laptop.write("hpcjobs.yaml", "site: local" + JOBS)
    assert "--on" not in laptop("rm", "learn", "--yes").stderr
    assert laptop.runs() == []


def test_a_pull_that_is_cut_off_leaves_the_last_one_whole(laptop):
    laptop.write("model.py", "SCALE = 10\n")
    run_on(laptop, "east", "0")
    laptop("--on", "east", "submit", "fit", "--seeds", "1")

    (video,) = laptop.there("east").glob("outputs/hpc/runs/fit/*/seed_1/videos/episode.webm")
    video.write_bytes(os.urandom(8 << 20))
    relay = laptop.server.relays["east"]
    relay.cut_after = relay.bytes + (2 << 20)
    assert "connection to east was lost" in laptop.fails("pull", "east")
    assert laptop.scores("fit", "--strict") == [{0: 10}]
    laptop("--on", "east", "submit", "fit", "--seeds", "0", "--force")
    relay.cut_after = relay.bytes + (2 << 20)
    laptop.fails("pull", "east")
    assert [(run["state"], run["detail"]) for run in laptop.runs()] == [
        ("pending", "the last pull was cut off")
    ]
    (laptop.folder / "outputs/hpc/remotes/east/pulled.json").write_text("{")
    assert "To mend it: hpcjobs pull east" in laptop.fails("collect")
    laptop("pull", "east")
    assert laptop.scores("fit") == [{0: 10, 1: 20}]


def test_accept_never_brings_back_a_seed_that_was_run_again_elsewhere(laptop):
    run_on(laptop, "east", "0-1")
    laptop.write("model.py", "SCALE = 11\n")
    run_on(laptop, "west", "1")
    laptop("accept", "1")
    assert {seed: score for row in laptop.scores("fit") for seed, score in row.items()} == {0: 10, 1: 22}
    laptop.project("sites: {west: {site: local}}", JOBS.replace("python3", "python3 -u"))
    assert "hpcjobs --on west accept fit" in laptop("status").stderr
    assert "add --on west" in laptop("accept", "fit").stderr
