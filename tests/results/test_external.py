"""`--from`: which files are which runs, and what is said of them."""

import math

import pytest
from lab import HPCJOBS

import hpcjobs

TABLE = "method,seed,success\nbc,0,0.5\nbc,1,0.44\nrl,0,0.62\nrl,1,0.7\nrl,mean,0.66\nTotal,2,2.26\n"


def test_holes_become_parameters_in_order_of_value(desk):
    for h in (16, 1, 4):
        for seed in (0, 9351):
            desk.write(f"[old] runs/h{h}_lr1e-3/2026-{seed}/s{seed}.json", {"success": h / 100})
    groups = desk.groups(pattern="[old] runs/h{h}_lr{lr}/*/s{seed}.json")
    assert [(g["params"], g["seeds"]) for g in groups] == [
        ({"h": h, "lr": "1e-3"}, {"0": h / 100, "9351": h / 100}) for h in (1, 4, 16)
    ]


def test_every_seed_is_accounted_for(desk):
    desk.study(a=[0.6, 0.7, math.nan, '{"succ'])
    (desk.folder / "runs/a/seed_4").mkdir()
    (group,) = desk.groups("--seeds", "0-5")
    assert (group["n"], group["expected"], group["missing"]) == (2, 6, [2, 3, 4, 5])
    causes = ["is NaN", "not valid JSON", "No such file"]
    for seed, cause in enumerate(causes, 2):
        assert f"runs/a/seed_{seed}/result.json" in group["why_missing"][str(seed)]
        assert cause in group["why_missing"][str(seed)]
    strict = desk("collect", "--strict", status=1)
    assert "3 of 5 seeds are missing" in strict.stderr and "0.650" in strict.stdout
    desk("collect", "--strict", "--seeds", "0-1")


def test_one_table_may_hold_all_the_runs(desk):
    desk.write("all.csv", TABLE)
    groups = desk.groups("--group-by", "method", pattern="all.csv")
    assert [(g["params"], g["seeds"]) for g in groups] == [
        ({"method": "bc"}, {"0": 0.5, "1": 0.44}),
        ({"method": "rl"}, {"0": 0.62, "1": 0.7}),
    ]
    assert [g["seeds"] for g in desk.groups(pattern="all.csv")] == [g["seeds"] for g in groups]


def test_a_file_that_cannot_be_read_is_missing_from_each_group_that_it_would_hold(desk):
    for seed in range(2):
        desk.write(f"{seed}.csv", f"method,success\na,0.{seed}\nb,0.{seed + 5}\n")
    desk.write("2.csv", "")
    words, pattern = ["--group-by", "method"], "{seed}.csv"
    groups = desk.groups(*words, pattern=pattern)
    assert [(g["params"], g["missing"]) for g in groups] == [({"method": "a"}, [2]), ({"method": "b"}, [2])]
    desk("collect", "method=a", "--strict", *words, pattern=pattern, status=1)
    assert "2.csv is empty" in desk("compare", *words, pattern=pattern).stdout


def test_parameters_pick_groups(desk):
    desk.study(a=[0.1], b=[0.2], c=[0.3])
    assert [group["mean"] for group in desk.groups("method=a,c")] == [0.1, 0.3]


def test_tasks_that_are_spelt_almost_alike_get_a_warning(desk):
    desk.study(a=[[{"task": t, "success": 0.5} for t in ("Pick", "pick")]])
    assert "spelt almost alike" in desk("collect").stderr
    desk("collect", "--strict", status=1)


def test_a_difference_that_nobody_can_see_makes_no_second_group(desk):
    desk.write("r.csv", "method,seed,success\nppo\xa0base,0,0.62\nppo base,1,0.7\n")
    (group,) = desk.groups("--group-by", "method", "--strict", pattern="r.csv")
    assert group["mean"] == pytest.approx(0.66)


def test_words_that_are_no_parameter_get_no_warning(desk):
    desk.study(b=[{"hostname": name, "success": 0.5} for name in "aabb"])
    desk.study(a=[[{"episode": n, "end": "ab"[n % 2], "success": n % 2} for n in range(8)]])
    assert desk("collect", "--strict").stderr == ""


def test_groups_that_are_spelt_almost_alike_get_a_warning(desk):
    desk.write("r.csv", "method,seed,success\nCafé,0,1\nCafe\u0301,1,1\ncafé,2,1\n")
    groups = desk.groups("--group-by", "method", pattern="r.csv")
    assert [(g["n"], "several spellings" in g["warnings"][0]) for g in groups] == [(2, True), (1, True)]


@pytest.mark.parametrize(
    ("words", "pattern", "message"),
    [
        ([], "run/{method}/seed_{seed}/result.json", "no file matches run/"),
        ([], "", "no file matches"),
        ([], "runs/{}/result.json", "only a name goes between braces"),
        ([], "runs/*/seed_{seed}/result.json", "would be the same run"),
        (["runs/b/seed_0/result.json"], "runs/a/seed_0/result.json", "quote the pattern"),
        (["metod=a"], "runs/{method}/seed_0/result.json", 'Did you mean "method"?'),
        (["method=z"], "runs/{method}/seed_0/result.json", "no file matches those parameters"),
        (["--group-by", "lr"], "runs/a/seed_0/result.json", 'result.json has no "lr"'),
        (["--metric", "sucess"], "runs/a/seed_0/result.json", 'Did you mean "success"?'),
        ([], "**/seed_{seed}/result.json", "Write */ for each level"),
        ([], "words.json", "words.json: its result has no metric. A result must hold a number"),
        ([], "seeds.csv", 'seeds.csv has a row whose seed is "one"'),
        ([], "two.json", "Choose with --metric: loss, reward"),
    ],
)
def test_bad_requests(desk, words, pattern, message):
    desk.study(a=[0.5], b=[0.6])
    desk.write("seeds.csv", "seed,success\n0,1\none,1\n")
    desk.write("words.json", {"status": "ok"})
    desk.write("two.json", {"loss": 1, "reward": 2})
    assert message in desk.refuses("collect", *words, pattern=pattern)


def test_collect_loads_no_library_that_it_does_not_need(desk, lab):
    desk.study(a=[0.5, 0.6])
    log = lab.run([*HPCJOBS, "collect", "--from", desk.PATTERN], env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "hpcjobs.results.summary" in loaded
    assert not loaded & {"pandas", "matplotlib", "scipy.stats", "torch"}


def test_the_data_frame_has_a_row_for_each_group_metric_and_task(desk):
    rows = [{"task": "A", "success": 0.2, "loss": 3}, {"task": "B", "success": 0.6, "loss": 5}]
    desk.study(a=[rows, rows], b=[rows, "{"])
    project = hpcjobs.Project()
    frame = project.collect(files=desk.PATTERN, metric=["success", "loss"], by_task=True)
    assert len(frame) == 12
    means = frame[frame.method == "b"].set_index(["metric", "task"])["mean"]
    assert (means["loss", "B"], means["success", "all tasks"]) == (5, 0.4)
    assert frame.seed_1.isna().tolist() == (frame.method == "b").tolist()
    with pytest.raises(hpcjobs.Error, match="1 of 4 seeds"):
        project.collect(files=desk.PATTERN, strict=True)
    with pytest.raises(hpcjobs.InputError, match="--group-by is for --from"):
        project.collect(group_by="method")
