import json
import random
import sys

import pytest
from lab import AWKWARD

from hpcjobs import InputError
from hpcjobs.config.document import YamlNode
from hpcjobs.config.params import read_expression
from hpcjobs.request import open_project, submit_request

CONFIG = """
jobs:
  a:
    command: x {{ flags }}
    params:
      algorithm: {default: grpo, choices: [grpo, ppo]}
      batch: {type: int, default: 16, min: 1}
      staleness: {default: 0.5, min: 0, below: 2}
      k: {type: int, default: 8, when: algorithm == 'grpo'}
      start: {type: path, default: "{{ train.out }}", when: algorithm == 'grpo'}
      most: {type: int, derive: int((1 + staleness) * 4 * batch), max: 1000}
    rules:
      - batch % k == 0
      - resources.nodes <= batch
"""


@pytest.fixture
def groups(tmp_path):
    def resolve(config=CONFIG, **params):
        (tmp_path / "hpcjobs.yaml").write_text(config)
        return [
            group
            for group, _ in submit_request(open_project(tmp_path), "a", None, params, split=True).targets
        ]

    return resolve


def test_derived_values_follow_and_a_parameter_that_is_off_vanishes(groups):
    assert groups()[0].params["most"] == 96
    (ppo,) = groups(algorithm="ppo", batch="3", staleness="0")
    assert (ppo.params, ppo.upstream) == ({"algorithm": "ppo", "batch": 3, "staleness": 0, "most": 12}, ())
    assert [group.params.get("k") for group in groups(algorithm="grpo,ppo", k="2,4", h="1")] == [2, 4, None]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"staleness": "2"}, "a.staleness: 2 is out of range. It must be at least 0 and below 2."),
        ({"batch": "12"}, "hpcjobs.yaml:13: a needs `batch % k == 0`, but has batch=12, k=8."),
        ({"k": "0"}, "hpcjobs.yaml:13: cannot work out `batch % k == 0` with batch=16, k=0"),
        ({"batch": "800"}, "a.most is `int((1 + staleness) * 4 * batch)`: 4800 is out of range"),
        ({"most": "5"}, "a.most is derived"),
        (
            {"algorithm": "ppo", "k": "2"},
            "a.k would have no effect: it applies only when `algorithm == 'grpo'`",
        ),
        ({"resources.nodes": "17"}, "but has resources.nodes=17, batch=16"),
    ],
)
def test_a_knob_that_cannot_work_is_refused_by_name(groups, params, message):
    with pytest.raises(InputError) as caught:
        groups(**params)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch % k", "bach % k", ':13: a has no parameter "bach". Did you mean "batch"?'),
        ("== 'grpo'}", "== grpo}", "Text needs quotes: 'grpo'."),
        ("batch % k == 0", "__import__('os').getpid()", "is not an expression"),
        ("batch % k == 0", "batch.__class__.x", "is not an expression"),
        ("batch % k == 0", "9 ** 9 ** 9 ** 9", "cannot work out"),
        ("batch % k == 0", "algorithm * 99999999999", "arithmetic needs numbers"),
        ("4 * batch", "most", "a.most -> a.most refers to itself"),
        ("4 * batch", "resources.nodes", 'no parameter "resources.nodes"'),
        ("default: 16", "default: 0", ":7: batch: 0 is out of range"),
        ("{{ flags }}", "{{ hydra }}", "needs both a `hydra` section"),
    ],
)
def test_a_bad_declaration_is_refused(groups, old, new, message):
    with pytest.raises(InputError) as caught:
        groups(CONFIG.replace(old, new))
    assert message in str(caught.value)


def test_expressions_mean_what_they_do_in_python():
    chance, values = random.Random(0), {"a": 3, "b": 0, "c": 2.5}
    forms = [
        "({} + {})",
        "({} * -{})",
        "({} // {})",
        "({} % {})",
        "({} < {} <= 4)",
        "({} and {})",
        "({} or {})",
    ]
    forms += ["(not {} == {})", "max({}, {})", "({} if a > {} else 7)", "({} in [1, {}])", "int({} / {})"]

    def draw(depth):
        return (
            chance.choice(forms).format(draw(depth - 1), draw(depth - 1)) if depth else chance.choice("abc14")
        )

    for text in (draw(3) for _ in range(500)):
        try:
            expected = eval(text, dict(values))
        except ZeroDivisionError:
            with pytest.raises(InputError, match=r"by zero|modulo"):
                read_expression(YamlNode(text, "f:1")).evaluate(values.get)
        else:
            assert read_expression(YamlNode(text, "f:1")).evaluate(values.get) == expected


PARSER = """
import json, sys
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
overrides = OverridesParser.create().parse_overrides(sys.argv[2:])
values = {o.key_or_group.replace(".", "_"): o.value() for o in overrides}
json.dump(OmegaConf.to_container(OmegaConf.create(values), resolve=True), open(sys.argv[1], "w"))
"""


@pytest.mark.slow
def test_hydra_reads_the_overrides_as_they_were_meant(lab):
    lab.write("parse.py", PARSER)
    lab.configure(
        f"""
        jobs:
          a:
            command: {sys.executable} parse.py {{{{ out }}}}/o.json {{{{ hydra }}}}
"""
        + """
            params: {lr: 1e-6, kl: false, name: x, tasks: [A, 2], limit: null}
            hydra:
              actor: {lr: "{{ lr }}", +kl: "{{ kl }}", coef: 0}
              name: "{{ name }}"
              label: run {{ name }}
              tasks: "{{ tasks }}"
              limit: "{{ limit }}"
              seed: "{{ seed }}"
              dir: "{{ out }}"
              fixed: [1, "1", a b, true]
              nothing:
              same: ${seed}
              if kl:
                actor.coef: 0.001
    """
    )
    names = [name for name in AWKWARD if name] + ["007", "true", "null", '\\"', "\\${x}"]
    lab.write("s.yaml", json.dumps({"points": [{"name": name, "kl": name == "007"} for name in names]}))
    lab("submit", "a", "--sweep", "s.yaml", "--seeds", "3")
    runs = lab.runs()
    assert len(runs) == len(names)
    for run in runs:
        name = run["params"]["name"]
        assert json.loads((lab.folder / run["dir"] / "o.json").read_text()) == {
            "actor_lr": 1e-6,
            "actor_kl": name == "007",
            "actor_coef": 0.001 if name == "007" else 0,
            "name": name,
            "label": f"run {name}",
            "tasks": ["A", 2],
            "seed": 3,
            "dir": run["dir"],
            "fixed": [1, "1", "a b", True],
            "nothing": None,
            "same": 3,
        }
