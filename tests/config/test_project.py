import random

import pytest
from lab import CHECKOUT

import hpcjobs
from hpcjobs.request import open_project

JOB = "jobs:\n  a:\n    command: run\n"
BAD = [
    (JOB + "    resources: {memory: 4G}", ':4: unknown key "memory" in resources. Did you mean "mem"?'),
    ("job: {}", ':1: unknown key "job" in the file. Did you mean "jobs"?'),
    (JOB + "    resources: {mem: 32}", ':4: mem: "32" has no unit'),
    (JOB + "    command: again", ':4: "command" is repeated'),
    (JOB + "    needs: trian", ':4: unknown job "trian". Did you mean "train"?'),
    (JOB + "    needs: b\n  b: {command: x, needs: a}", ":5: the jobs need each other: a -> b -> a"),
    ("jobs:\n  a:\n    command: x {{ train.out }}\n    seeded: false", ":3: a is unseeded"),
    (
        "jobs:\n  a:\n    command: run {{ lrr }}\n    params: {lr: 1}",
        ':3: "lrr" is not defined for a. Did you mean "lr"?',
    ),
    ("jobs:\n  a:\n    command: run {{ seed + 1 }}", ':3: command: "{{ seed + 1 }}" is not a placeholder'),
    ("jobs:\n  a:\n    command: {{ python }} x.py", ":3: not valid YAML"),
    ("jobs:\n  a:\n    command: [run, {{ seed }}]", ":3: quote a value"),
    ("jobs:\n\ta: 1", "Use spaces, not tabs"),
    ("jobs:\n  eval-rolout: {params: {k: 2}}", 'Did you mean "eval-rollout"?'),
    ("jobs:\n  train: {params: {h: many}}", ':2: h: "many" is not a number'),
    ("jobs:\n  train: {params: {step: 5}}", ':2: train has no parameter "step". Did you mean "steps"?'),
    (JOB + "    params: {x: '{{ y }}', y: '{{ x }}'}", "refers to itself"),
    (JOB + "    params: {seed: 1}", ':4: "seed" cannot name a parameter'),
    ("container: {image: a.sif, render: software}", ":1: `render: software` needs `render_libs`"),
    ("env: {HPCJOBS_RENDER: unlit}", ":1: HPCJOBS_RENDER must be software or software-unlit"),
    ("env: {HPCJOBS_SEED: 1}", ":1: give a variable's name alone"),
    (
        JOB + "    env: {HPCJOBS_RENDER: software-unlit}\n"
        "    container: {image: a.sif, render: software, render_libs: libs}",
        ":2: a is drawn as `container.render` says",
    ),
    ("account: a b", ":1: account:"),
    ("secrets: [KEY]\njobs: {a: {command: run --key $KEY}}", ":2: the secret KEY would be written"),
    ("a: &a [*a]", "once aliases are expanded"),
    ("jobs: " + "[" * 5000, "nested more than"),
    ("- a", ":1: the file must hold `key: value` pairs"),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message[:30] for _, message in BAD])
def test_a_bad_file_is_refused_with_its_line_and_the_fix(tmp_path, text, message):
    (tmp_path / "hpcjobs.yaml").write_text(text)
    with pytest.raises(hpcjobs.InputError, match=r"hpcjobs\.yaml:\d+: ") as caught:
        hpcjobs.Project(tmp_path)
    assert message in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_yaml_does_not_reinterpret_what_was_typed(tmp_path, encoding):
    text = """
        account: 0123
        jobs:
          a:
            command: run {{ flags }}
            params: {lr: 1e-4, id: 010, names: [no, yes], py_v: 3.10, fast: true, slow: false, unset: }
            resources: {time: 2:00:00}
    """
    (tmp_path / "hpcjobs.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    script = hpcjobs.Project(tmp_path).render("a")
    assert "  run --lr=1e-4 --id=010 --names='no,yes' --py-v=3.10 --fast\n" in script
    assert "--account=0123\n" in script
    assert "--time=02:00:00\n" in script
    assert '"lr": 0.0001' in script


def test_a_mangled_file_loads_or_is_refused_but_never_crashes(tmp_path):
    original = (CHECKOUT / "examples/eval_h16_rollout/hpcjobs.yaml").read_text()
    chance, outcomes = random.Random(0), set()
    for _ in range(150):
        text = list(original)
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(text))
            text[place : place + chance.choice([0, 1, 12])] = chance.choice(
                [*":-[]{}\"'#&*!$~\n\t\0 ", "", "{{"]
            )
        (tmp_path / "hpcjobs.yaml").write_text("".join(text))
        try:
            outcomes.add(hpcjobs.Project(tmp_path).render("eval_h16_rollout")[:2])
        except hpcjobs.InputError:
            outcomes.add("refused")
    assert outcomes == {"#!", "refused"}


def test_the_file_is_found_from_a_subfolder_and_personal_values_win(tmp_path, monkeypatch):
    (tmp_path / "hpcjobs.yaml").write_text("root: shared")
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    assert open_project(None).layout.root == tmp_path / "shared"
    (tmp_path / "hpcjobs.local.yaml").write_text("root: $WHO/mine")
    monkeypatch.setenv("WHO", "me")
    assert open_project(None).layout.root == tmp_path / "me/mine"
    monkeypatch.setenv("HPCJOBS_ROOT", "exported")
    assert open_project(None).layout.root == tmp_path / "exported"


@pytest.mark.parametrize(
    ("job", "module"), [("demos", "demos"), ("train", "train"), ("eval-rollout", "eval_rollout")]
)
def test_built_in_jobs_have_the_flags_and_defaults_of_their_programs(tmp_path, job, module):
    (tmp_path / "hpcjobs.yaml").touch()
    parser = __import__(f"hpcjobs.robot.{module}", fromlist=["parser"]).parser()
    flags = {a.dest: a.default for a in parser._actions if a.dest not in ("help", "seed", "out")}
    params = open_project(tmp_path).jobs[job].params
    assert set(params) == set(flags)
    for name, default in flags.items():
        text = str(default).lower() if isinstance(default, bool) else default
        assert default is None or params[name].default.template == (text,)
