"""A project after a week: names, labels, `list`, `diff` and `rm`."""

import csv
import io
import json
import re

import pytest
from lab import PIPELINE

import hpcjobs

JOB = """
jobs:
  sac:
    command: python3 t.py {{ out }} {{ flags }}
    params: {lr: 0.1, batch_size: 256, encoder_checkpoint: none, augmentation: none, tag: "a_{{ seed }}"}
    inputs: [data]
    result: r.json
    resources: {mem: 200M}
"""
PROGRAM = "import sys, model\nopen(sys.argv[1] + '/r.json', 'w').write('{\"success\": %s}' % model.TOP)\n"
CHECKPOINT = "/scratch/someone/project/outputs/hpc/runs/pre/lr-0.1_0123456789ab/seed_0/best.pt"


@pytest.fixture
def sac(lab):
    lab.configure(JOB)
    lab.write("t.py", PROGRAM)
    lab.write("model.py", "TOP = 0.5\n")
    lab.write("data/a.txt", "1")
    return lambda *words: lab("submit", "sac", *words)


def listed(lab, *words):
    return json.loads(lab("list", "--json", *words).stdout)["experiments"]


def numbers(lab):
    return [(each["number"], each["job"]) for each in listed(lab)]


def test_tables_fit_and_show_what_differs_after_a_weeks_mess(lab, sac):
    sac("--name", "baseline")
    sac("lr=0.2")
    sac(f"encoder_checkpoint={CHECKPOINT}")
    sac("augmentation=random_shift_and_colour_jitter", "batch_size=1024", "lr=0.3", "tag=b_{{ seed }}")
    lab.configure(JOB.replace("{{ flags }}", "{{ flags }} --double-q"))
    sac()
    for columns in ("80", "120"):
        for command in ("status", "collect", "list"):
            text = lab(command, env={"COLUMNS": columns}).stdout
            assert max(map(len, text.splitlines())) <= int(columns), text
            assert not re.search(r"[0-9a-f]{12}|\{\{", text), text
            assert all(label in text for label in ("baseline", "lr=0.2", "command=v2 (--double-q)")), text
    rows = list(csv.DictReader(io.StringIO(lab("collect", "--format", "csv").stdout)))
    assert (rows[0]["experiment"], rows[2]["encoder_checkpoint"]) == ("baseline", CHECKPOINT)


def test_a_new_parameter_is_no_new_command_and_an_edit_upstream_shows(lab):
    lab.pipeline()
    lab("submit", "score")
    lab.configure(
        PIPELINE.replace("fit {{ seed }}", "fit {{ seed }} --wd {{ wd }}").replace("0.5}", "0.5, wd: 1}")
    )
    lab("submit", "score")
    assert lab("collect").stdout.splitlines()[1].split()[:2] == ["fit.wd", "seeds"]
    lab.configure(PIPELINE.replace("fit {{ seed }}", "fit {{ seed }} --fast"))
    lab("submit", "score")
    assert "fit.command=v2 (--fast)" in lab("status", "score").stdout


def test_names_and_notes_are_no_part_of_identity_and_stay_text(lab, sac):
    name, note = "<b>a & $b$ | c_d", "=SUM(1) <script>x</script>"
    sac("--seeds", "0-1", "--name", "first", "--note", note)
    sac("lr=0.2")
    assert "Already done" in sac("--name", name).stderr
    (found,) = listed(lab, name)
    assert (found["number"], found["note"], found["seeds"], found["mean"]) == (1, note, "0-1", 0.5)
    assert found["bytes"] == 2 * len('{"success": 0.5}')
    assert note in lab("list").stdout
    assert [len(lab.runs(word)) for word in (name, "1", "#2", "sac")] == [2, 2, 1, 3]
    assert r"\textless{}b\textgreater{}a \& \$b\$" in lab("collect", "--format", "latex").stdout
    lab("report")
    page = (lab.folder / "report.html").read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page and "<b>a &" not in page
    assert hpcjobs.Project(lab.folder / "hpcjobs.yaml").collect([2, name]).lr.tolist() == [0.2, 0.1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--name", "12"], "Add a letter"),
        (["--name", "lr=0.5"], "equals sign"),
        (["--name", "x" * 61], "up to 60"),
        (["--name", "a\x1b[2J"], "printable"),
        (["--note", "key hf_" + "aB3" * 12], "secret"),
    ],
)
def test_a_bad_name_starts_nothing(lab, sac, words, message):
    assert message in lab.refuses("submit", "sac", *words)
    assert not (lab.folder / "outputs").exists()


def test_diff_shows_parameters_command_code_and_inputs(lab, sac):
    sac("--name", "old")
    lab.write("model.py", "# A comment.\nTOP = 0.5\n")
    sac("lr=0.2")
    assert lab("diff", "sac").stdout.splitlines()[2:] == [
        *("parameters:", "  lr  0.1  ->  0.2"),
        *("command: the same", "code: the same", "inputs: the same"),
    ]
    lab.configure(JOB.replace("{{ flags }}", "{{ flags }} --double-q"))
    lab.write("model.py", "TOP = 0.7\n")
    lab.write("data/a.txt", "2")
    sac()
    text = lab("diff", "old", "3").stdout
    for piece in (
        "parameters: the same",
        "+python3 t.py {{ out }} {{ flags }} --double-q",
        "+TOP = 0.7",
        "data/a.txt has changed",
    ):
        assert piece in text
    assert "-TOP = 0.7" in lab("diff", "3", "old").stdout
    assert "Name two" in lab.refuses("diff", "sac")
    assert "no experiment has the number 9" in lab.refuses("diff", "1", "9")


def test_rm_removes_one_group_of_an_array_and_leaves_no_trace(lab, sac):
    sac("--seeds", "0-1", "lr=0.1,0.2,0.3", "--name", "sweep")
    group = lab.out("sac", 0, "lr=0.2").parent.name
    (lab.out("sac", 0, "lr=0.2") / "link").symlink_to(lab.folder / "data")
    assert "Add --yes" in lab.refuses("rm", "2")
    assert all("is empty" in lab.refuses(command, "", "--yes") for command in ("rm", "clean"))
    assert "name what to remove" in lab.refuses("rm", "--yes")
    assert "lr=0.2" in lab("rm", "2", "--dry-run").stdout and len(lab.runs()) == 6
    lab("rm", "sac", "lr=0.2", "--yes")
    assert [(group["params"]["lr"], group["n"]) for group in lab.groups("--strict")] == [(0.1, 2), (0.3, 2)]
    files = [
        path for path in (lab.folder / "outputs").rglob("*") if path.is_file() and path.suffix != ".sbatch"
    ]
    assert not [path for path in files if group in str(path) or group.encode() in path.read_bytes()]
    assert (lab.folder / "data/a.txt").exists() and len(list(lab.folder.glob("outputs/hpc/logs/*.out"))) == 4
    lab("rm", "3", "--yes")
    sac("lr=0.2")
    assert [(each["number"], each["name"], each["seeds"]) for each in listed(lab)] == [
        (1, "sweep", "0-1"),
        (4, "", "0"),
    ]


def test_rm_refuses_what_a_live_run_needs_or_another_was_built_on(lab):
    lab.pipeline()
    hold = lab.flag("hold_score_0")
    child = lab.spawn("submit", "score")
    lab.until(lambda: lab.starts("score", 0))
    for job in ("fit", "score"):
        assert "live runs need it" in lab.refuses("rm", job, "--yes")
    hold.unlink()
    assert child.wait(60) == 0
    assert "hpcjobs rm 1 2" in lab.refuses("rm", "fit", "--yes")
    lab("rm", "score", "--yes")
    assert numbers(lab) == [(1, "fit")]
    lab("submit", "score")
    assert (lab.starts("fit", 0), lab.starts("score", 0)) == (1, 2)
    lab("rm", "1", "3", "--yes")
    assert numbers(lab) == [] and list((lab.folder / "outputs/hpc/runs").glob("[!.]*")) == []


def test_rm_refuses_a_run_whose_file_another_names(lab, sac):
    sac()
    sac(f"encoder_checkpoint={lab.out('sac')}/r.json")
    assert "hpcjobs rm 1 2" in lab.refuses("rm", "1", "--yes")
    lab("rm", "2", "--yes")


def test_rm_keeps_what_lies_outside_and_what_that_replaced(lab):
    lab.configure("jobs: {a: {command: 'echo new > mine.txt', outputs: [./mine.txt]}}")
    lab.write("mine.txt", "the only copy")
    lab("submit", "a")
    assert "mine.txt" in lab("rm", "a", "--yes").stderr
    assert sorted(path.read_text() for path in lab.folder.rglob("mine.txt")) == ["new\n", "the only copy"]
    assert numbers(lab) == []


def test_a_name_follows_its_job_to_a_new_name(lab, sac):
    sac("--name", "mine")
    lab.configure(JOB.replace("sac:", "td3:"))
    lab("accept", "td3", "--was", "sac")
    assert [(each["job"], each["name"]) for each in listed(lab)] == [("td3", "mine")]


def test_the_versions_of_an_sbatch_script(lab):
    lab.configure("")
    for word, seeds in (("one", "0"), ("two", "0-1")):
        lab.write("a.sh", f"#!/bin/bash\n#SBATCH --mem=100M\necho {word}\n")
        lab("submit", "a.sh", "--seeds", seeds)
    assert "a_sh script=v2" in lab("status").stdout
    assert re.findall(r"(?m)^  [-+].*", lab("diff", "a.sh").stdout) == ["  -echo one", "  +echo two"]
