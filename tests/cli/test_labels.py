"""A run is given what its label says, and advice repeats what the user asked for."""

import shlex
import sys

import pytest

TYRO = """
    import json, tyro
    def main(partial_reset: bool = True):
        print(json.dumps({"saw": int(partial_reset)}))
    tyro.cli(main)
"""


def flagged(lab, param):
    command = f"{sys.executable} t.py {{{{ flags }}}} > {{{{ out }}}}/r.json"
    lab.configure(
        f"jobs: {{t: {{command: '{command}', params: {{partial_reset: {param}}}, result: r.json}}}}"
    )


@pytest.mark.robot
def test_a_false_that_overrides_a_true_default_needs_a_spelling(lab):
    lab.write("t.py", TYRO)
    flagged(lab, "true")
    assert "if_false: negate}` for --no-partial-reset" in lab.refuses(
        "submit", "t", "partial_reset=true,false"
    )
    assert not (lab.folder / "outputs").exists()
    flagged(lab, "{default: true, if_false: negate}")
    lab("submit", "t", "partial_reset=true,false")
    assert {g["params"]["partial_reset"]: g["mean"] for g in lab.groups()} == {True: 1, False: 0}


def test_negate_enters_the_identity_of_the_runs_that_it_changes(lab):
    def names(spelling):
        flagged(lab, f"{{default: true, if_false: {spelling}}}")
        scripts = (lab("render", "t", f"partial_reset={value}").stdout for value in ("true", "false"))
        return [script.split('"group": ')[1].split(",")[0] for script in scripts]

    omitted, negated = names("omit"), names("negate")
    assert omitted[0] == negated[0] and omitted[1] != negated[1]


@pytest.mark.parametrize(
    ("job", "reaches"),
    [
        ("command: x", False),
        ("command: x, rules: [lr > 0]", False),
        ("command: 'x {{ other }}'", False),
        ("command: 'x {{ hydra }}', hydra: {a: 1, if other == 2: {lr: '{{ lr }}'}}", False),
        ("command: 'x {{ hydra }}', hydra: {a: 1, if lr > 1: {b: 2}}", True),
        ("command: 'x {{ twice }}'", True),
        ("command: 'x {{ flags }}'", True),
        ("command: x, env: {LR: '{{ lr }}'}", True),
    ],
)
def test_a_parameter_that_reaches_nothing_is_refused(lab, job, reaches):
    lab.configure(f"jobs: {{j: {{params: {{lr: 0.1, other: 1, twice: {{derive: 2 * lr}}}}, {job}}}}}")
    lab("submit", "j", "--dry-run")
    for values in ("10", "0.001,10"):
        done = lab("submit", "j", f"lr={values}", "--dry-run", status=0 if reaches else 2)
        assert reaches or "hpcjobs.yaml:1: j.lr would have no effect" in done.stderr


BATCHES = """
    jobs:
      fit:
        command: test -e ok; echo {{ batch }} {{ lr }} > {{ out }}/saw
        params: {lr: x, batch: {default: 4, identity: false}}
        resources: {mem: 100M}
      score: {command: "cat {{ fit.out }}/saw"}
"""


def test_retry_uses_the_parameters_of_the_submission_that_it_retries(lab):
    lab.configure(BATCHES)
    for seed, words in enumerate([["batch=8"], [], ["batch=16"]]):
        lab("submit", "fit", "--seeds", seed, *words, status=1)
    lab("retry", status=1)
    lab.write("ok", "")
    lab("retry")
    assert [(lab.out("fit", seed) / "saw").read_text() for seed in range(3)] == ["8 x\n", "4 x\n", "16 x\n"]


def test_advice_repeats_the_seeds_and_the_parameters(lab):
    lab.configure(BATCHES)
    asked = ["--seeds", "3-4", "lr=a\\,b", "batch=8"]
    first = lab.refuses("submit", "score", *asked, "--no-deps").partition("first: hpcjobs ")[2]
    assert shlex.split(first) == ["submit", "fit", *asked]
    assert "again: hpcjobs retry fit --seeds 3-4 lr=a,b" in lab("submit", "fit", *asked, status=1).stderr
    assert "hpcjobs retry fit --seeds 3-4 lr=a,b" in lab("explain").stdout
    lab.configure(BATCHES.replace("test -e ok;", ""))
    assert lab.refuses("retry").partition("definition: hpcjobs ")[2] == first


def test_advice_for_a_run_behind_a_gathering_one_names_the_gathered_seeds(lab):
    lab.configure("""
        jobs:
          fit: {command: "true"}
          all: {command: "true {{ fit.outs }}", seeded: false}
          use: {command: "true", needs: all, inputs: [data]}
    """)
    lab.write("data", "1")
    lab("submit", "use", "--seeds", "0-1")
    lab.write("data", "22")
    advice = lab("explain", "use", "--seeds", "1").stdout.partition("date: hpcjobs ")[2].partition(". ")[0]
    assert advice == "submit use --seeds 0-1"
    lab(*advice.split())
    assert [run["state"] for run in lab.runs("use")] == ["done", "done"]


def test_an_escape_in_a_message_is_spelt_out(lab):
    lab.configure(BATCHES)
    lab.write("r.json", '{"a\\u001b]0;T\\u0007": 1, "b": 2}')
    shown = [lab("submit", "fit", "lr=a,x\x1bc", status=1).stderr, lab("explain").stdout]
    shown.append(lab.refuses("collect", "--from", "r.json"))
    assert all("\\x1b" in text and "\x1b" not in text for text in shown)
