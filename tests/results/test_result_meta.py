"""What a result says of itself: its warnings, how it was drawn, and its score before training."""

import csv
import io
import json

from lab import invoke

from hpcjobs import Project


def figures(rate):
    return {"_held_out": {"pass1": rate}, "Push": {"pass1": rate}}


def write(desk, method, seed, result):
    path = desk.folder / f"runs/{method}/seed_{seed}/result.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(result))


def report(desk):
    done = invoke(desk.folder, ["report", "--from", desk.PATTERN, "-o", "report.html"])
    assert done.exit_code == 0, done.output
    return (desk.folder / "report.html").read_text()


def test_a_results_warnings_reach_collect_and_the_report(desk):
    for seed, warnings in enumerate([["<b>odd</b>."], "<b>odd</b>.", [], None]):
        write(desk, "a", seed, {**figures(0.5), "_meta": {"warnings": warnings}})
    assert "warns in seeds 0-1: <b>odd</b>.\n" in desk("collect", "--strict", status=1).stderr
    assert desk("collect", "--strict", "--seeds", "2-3").stderr == ""
    assert "warns in seeds 0-1: &lt;b&gt;odd&lt;/b&gt;" in report(desk)


def test_seeds_that_were_drawn_differently_get_separate_rows(desk):
    for seed, render in enumerate(["software", "software-unlit"]):
        write(desk, "a", seed, {**figures(0.5), "_meta": {"render": render}})
    assert [group["params"]["render"] for group in desk.groups()] == ["software", "software-unlit"]


def test_the_score_before_training_stands_beside_the_one_after(desk):
    for seed, (before, after) in enumerate([(0.2, 0.8), (0.3, 0.9)]):
        write(desk, "rl", seed, {**figures(after), "_before": figures(before)})
        write(desk, "partly", seed, figures(after) | ({"_before": figures(before)} if seed else {}))
    partly, rl = json.loads(desk("collect", "--format", "json").stdout)["groups"]
    assert rl["before"]["seeds"] == rl["tasks"]["Push"]["before"]["seeds"] == {"0": 0.2, "1": 0.3}
    assert "before" not in partly
    assert desk("collect", "method=rl").stdout.splitlines()[-1].split()[:5] == [
        *("before", "training", "0.200", "0.300", "0.250")
    ]
    _, header, *rows = (line.split() for line in desk("collect").stdout.splitlines())
    assert [row[header.index("before")] for row in rows] == ["-", "0.250"]
    table = csv.DictReader(io.StringIO(desk("collect", "--format", "csv").stdout))
    assert [row["mean_before"] for row in table] == ["", "0.25"]
    assert "| rl | 2/2 | 0.250 | 0.850 |" in desk("collect", "--format", "md").stdout
    latex = desk("collect", "--format", "latex").stdout
    assert "{lrrrrll}" in latex and "rl & 2/2 & 0.250 & 0.850 &" in latex
    assert Project().collect(files=desk.PATTERN)["mean_before"].tolist()[1] == 0.25
    assert '<td class="number">0.250</td>' in report(desk)


def test_success_at_the_last_step_stands_beside_that_of_rl(desk):
    def rates(once, at_end):
        own = {"pass1": once, "success_at_end": at_end}
        return {"_held_out": own, "Push": own}

    write(desk, "rl", 0, {**rates(0.9, 0.7), "_before": rates(0.4, 0.3), "_training": {}})
    write(desk, "sac", 0, {**rates(0.8, 0.6), "_training": {}})
    rl, sac = desk.groups()
    assert (rl["tasks"]["Push"]["at_end"]["mean"], rl["before"]["at_end"]["mean"]) == (0.7, 0.3)
    assert sac["at_end"]["seeds"] == {"0": 0.6}
    last_row = desk("collect", "method=sac").stdout.splitlines()[-1]
    assert " ".join(last_row.split()[:5]) == "at the last step 0.600"
    table = csv.DictReader(io.StringIO(desk("collect", "--format", "csv").stdout))
    assert [(row["mean_at_end"], row["mean_before_at_end"]) for row in table] == [("0.7", "0.3"), ("0.6", "")]
    assert "| rl | 1/1 | 0.400 | 0.300 | 0.700 | 0.900 |" in desk("collect", "--format", "md").stdout
    assert '<td class="number">0.600</td>' in report(desk)
