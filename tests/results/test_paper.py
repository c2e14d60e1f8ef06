"""`collect --layout paper`: methods as rows, and tasks as columns."""

import csv
import html
import io
import json
import re
import subprocess

import pytest
from markdown_it import MarkdownIt
from testbed import needs

PATTERN = "runs/{method}/{task}/{seed}.json"
SCORES = {
    "bc": {"lift": [0.50, 0.52, 0.48], "push": [0.70, 0.90, None]},
    "ppo": {"lift": [0.90, 0.92, 0.88], "push": [0.80, 0.90, 1.00]},
    "sac": {"lift": [0.85, 0.95, 0.75]},
}


def write(desk, scores, metric="success"):
    for method, tasks in scores.items():
        for task, values in tasks.items():
            for seed, value in enumerate(values):
                desk.write(f"runs/{method}/{task}/{seed}.json", {metric: value})


def paper(desk, *words, pattern=PATTERN, **options):
    return desk("collect", "--layout", "paper", *words, pattern=pattern, **options).stdout


def test_the_table_has_means_marks_and_bold_for_the_best_and_its_equals(desk):
    write(desk, SCORES)
    assert paper(desk, "--format", "md", "--percent").splitlines()[:5] == [
        "| Method | lift | push | Mean |",
        "| --- | ---: | ---: | ---: |",
        "| bc | 50.0 ± 2.0 | **80.0 ± 14.1** (2/3) | **65.5 ± 7.8** (2/3) |",
        "| ppo | **90.0 ± 2.0** | **90.0 ± 10.0** | **90.0 ± 4.6** |",
        "| sac | **85.0 ± 10.0** | - | - |",
    ]
    assert "| bc | 0.50 [0.45, 0.55] |" in paper(desk, "--format", "md", "--spread", "ci", "--digits", "2")
    assert "bc on push: seed 2 is missing" in paper(desk)
    cells = list(csv.DictReader(io.StringIO(paper(desk, "--format", "csv"))))
    assert [(cell["task"], cell["n"], cell["bold"]) for cell in cells[:2]] == [
        ("lift", "3", "False"),
        ("push", "2", "True"),
    ]


def bold(desk, *words):
    (table,) = json.loads(paper(desk, "--format", "json", *words))["tables"]
    return [cell["method"] for cell in table["cells"] if cell["bold"]]


@pytest.mark.parametrize(
    ("metric", "scores", "words", "best"),
    [
        ("loss", {"a": [1.0, 1.1, 0.9], "b": [5.0, 5.1, 4.9]}, [], ["a"]),
        ("reach", {"a": [1.0, 1.1, 0.9], "b": [5.0, 5.1, 4.9]}, [], []),
        ("reach", {"a": [1.0, 1.1, 0.9], "b": [5.0, 5.1, 4.9]}, ["--higher-is-better"], ["b"]),
        ("success", {"a": [0, 0, 0], "b": [1, 1, 1], "c": [1, 1, 1]}, [], ["b", "c"]),
        ("success", {"a": [0.1], "b": [0.9]}, [], ["a", "b"]),
        ("success", {"a": [0.5, 0.52, 0.48], "b": [0.9, 0.91, None, None, None]}, [], ["a", "b"]),
        ("success", {"a": [0.05], "b": [0.88], "c": [0.9, 0.92, 0.88]}, [], ["b", "c"]),
        ("success", {"a": [0.09, 0.1, 0.11], "b": [0.3, 0.31, 0.32], "c": [0.2, 0.5]}, [], ["b", "c"]),
    ],
    ids=["lower", "unknown", "given", "no noise", "one seed", "survivors", "one against several", "beaten"],
)
def test_what_is_bold(desk, metric, scores, words, best):
    write(desk, {method: {"t": values} for method, values in scores.items()}, metric)
    assert bold(desk, *words) == best


def test_labels_rename_and_order(desk):
    write(desk, SCORES)
    labels = ["sac=SAC (k=2)", "ppo", "push=Push", "Mean=Avg."]
    lines = paper(desk, "--format", "md", *(f"--label={label}" for label in labels)).splitlines()
    assert lines[0] == "| Method | Push | lift | Avg. |"
    assert [line.split(" | ")[0] for line in lines[2:5]] == ["| SAC (k=2)", "| ppo", "| bc"]
    for words, message in [
        (["--label", "td3=TD3"], 'OLD one of: "bc", "ppo", "sac"'),
        (["--label", "bc=X", "--label", "ppo=X"], "two methods with the same task"),
        (["--label", "lift=push"], "the same heading"),
    ]:
        assert message in desk.refuses("collect", "--layout", "paper", *words, pattern=PATTERN)
    assert "need --layout paper" in desk.refuses("collect", "--percent", pattern=PATTERN)


def test_several_patterns_share_a_table_only_if_they_measure_the_same(desk):
    for seed in range(2):
        desk.write(f"out/ppo/{seed}.csv", "task,eval/success_once\nlift,0.5\npush,0.7\n")
        desk.write(f"out/vla/{seed}.csv", "task,pc_success\nlift,80\npush,90\n")
        desk.write(f"out/sac/{seed}.csv", "task,return\nlift,80\npush,900\n")
    words, pattern = ["--from", "out/vla/{seed}.csv", "--format", "md"], "out/ppo/{seed}.csv"
    assert "Add --percent" in desk.refuses("collect", "--layout", "paper", *words, pattern=pattern)
    text = paper(desk, *words, "--percent", pattern=pattern)
    assert "| ppo | 50.0 ± 0.0 | 70.0 ± 0.0 | 60.0 ± 0.0 |" in text and "| vla | **80.0 ± 0.0** |" in text
    assert r"vla: scored by pc\_success" in text
    unlike = ["collect", "--layout", "paper", "--from", "out/sac/{seed}.csv"]
    assert "no result of out/sac" in desk.refuses(*unlike, "--metric", "eval/success_once", pattern=pattern)
    assert "unlike things" in desk.refuses(*unlike, pattern=pattern)


def test_jobs_are_rows_and_what_goes_with_a_task_splits_none(lab):
    command = "echo '{\"success\": 0.{{ level }}{{ seed }}}' > {{ out }}/r.json; : {{ flags }}"
    job = {"command": command, "result": "r.json", "resources": {"mem": "200M"}}
    jobs = {name: job | {"params": {"env_id": "Lift", "level": 1, "demos": "a"}} for name in ("ppo", "bc")}
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "jobs": jobs}))
    lab("submit", "ppo", "--seeds", "0-1", "env_id=Lift,Push", "level=8")
    for task in ("Lift", "Push"):
        lab("submit", "bc", "--seeds", "0-1", f"env_id={task}", f"demos={task}.h5")
    lines = lab("collect", "bc", "ppo", "--layout", "paper", "--percent").stdout.splitlines()
    assert [re.split("  +", line) for line in lines[1:4]] == [
        ["method", "Lift", "Push", "Mean"],
        ["bc", *["10.5 ± 0.7"] * 3],
        ["ppo", *["80.5 ± 0.7 *"] * 3],
    ]
    assert "bc has another demos for each task" in lines


TEXTS = ["a_b & 50% #1", "$x^2$ \\input{y}", "[a] <b> | c", "*d* -- ~e", "π₀", "=cmd()"]


@pytest.fixture
def awkward(desk):
    write(desk, {text: {"t_1": [-n, n + 0.5], text: [1, 2]} for n, text in enumerate(TEXTS)}, "return")
    return lambda *words: desk("collect", *words, pattern=PATTERN).stdout


def test_names_stay_text(awkward):
    page = MarkdownIt("commonmark").enable("table").render(awkward("--layout", "paper", "--format", "md"))
    assert set(TEXTS) <= {html.unescape(cell) for cell in re.findall("<td[^>]*>(.*)</td>", page)}
    cells = csv.DictReader(io.StringIO(awkward("--layout", "paper", "--format", "csv")))
    assert {cell["method"] for cell in cells} == {*TEXTS[:-1], "'=cmd()"}


def test_the_latex_compiles_and_shows_every_name(desk, awkward):
    layouts = [["--layout", "paper"], ["--layout", "paper", "--spread", "ci"], ["--layout", "groups"]]
    tables = "\n\n".join(awkward(*words, "--format", "latex") for words in layouts)
    head = r"\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=60cm]{geometry}"
    desk.write("t.tex", f"{head}\\begin{{document}}\n{tables}\\end{{document}}\n")
    done = subprocess.run(
        [needs.pdflatex(), "-interaction=nonstopmode", "t.tex"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    text = subprocess.run(
        ["pdftotext", "-layout", "t.pdf", "-"], capture_output=True, text=True, check=True
    ).stdout
    for piece in ("& 50% #1", "\\input{y}", "[a] <b> | c", "*d* --", "=cmd()", "π", "1.50 ± 0.71"):
        assert piece in text


def test_a_wide_table_fits_the_terminal(desk, monkeypatch):
    write(desk, {method: {f"task_{n}": [0.1, 0.2] for n in range(12)} for method in "ab"})
    monkeypatch.setenv("COLUMNS", "80")
    text = paper(desk)
    assert max(map(len, text.splitlines())) <= 80 and text.count("0.150 ± 0.071") == 26


def test_groups_that_share_a_task_are_two_rows_and_a_parameter_may_be_called_experiment(lab):
    rows = 'for t in $(echo {{ tasks }} | tr + " "); do echo $t,0.5; done'
    job = {
        "command": f"(echo task,success; {rows}) > {{{{ out }}}}/r.csv; : {{{{ experiment }}}}",
        "result": "r.csv",
    }
    lab.write(
        "hpcjobs.yaml",
        json.dumps({"site": "local", "jobs": {"a": job | {"params": {"tasks": "x", "experiment": "e"}}}}),
    )
    lab("submit", "a", "tasks=x,x+y")
    lines = lab("collect", "--layout", "paper").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["method", "#1", "#2"]
    lab("submit", "a", "experiment=f", "--name", "mine")
    last = list(csv.DictReader(io.StringIO(lab("collect", "--format", "csv").stdout)))
    assert {(row["experiment"], row["experiment_name"]) for row in last} == {("e", ""), ("f", "mine")}


def test_a_patterns_row_is_named_by_its_fixed_part(desk):
    for method in ("ppo", "bc"):
        desk.write(f"runs/{method}_seed0/r.json", {"success": 0.5})
    lines = paper(
        desk, "--from", "runs/bc_seed{seed}/r.json", pattern="runs/ppo_seed{seed}/r.json"
    ).splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["ppo", "bc"]
