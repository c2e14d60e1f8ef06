import math
import random
import statistics

import pytest
from lab import CHECKOUT

from hpcjobs import InputError
from hpcjobs.plan.groups import with_upstream
from hpcjobs.plan.resolving import resolve
from hpcjobs.request import open_project, submit_request

CONFIG = """
jobs:
  up: {command: 'x {{ n }}', params: {n: 1}}
  a:
    command: x {{ flags }}
    needs: up
    params:
      lr: 0.1
      h: {type: int, default: 1}
      name: x
      file: {type: path, default: null}
      tasks: [A]
      fast: false
      workers: {default: 1, identity: false}
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpcjobs.yaml").write_text(CONFIG)

    def request(text=None, seeds=None, **params):
        (tmp_path / "s.yaml").write_text("job: a\n" + (text or ""))
        return submit_request(open_project(None), None, seeds, params, sweep="s.yaml", split=True)

    return request


def values(request, *keys):
    found = [tuple(group.params[key] for key in keys) for group, _ in request.targets]
    return [point[0] for point in found] if len(keys) == 1 else found


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("lr", "1e-3, 0.5,0.001", [0.001, 0.5]),
        ("fast", "true,no", [True, False]),
        ("name", "a,b/c", ["a", "b/c"]),
        ("name", r"a\,b,c", ["a,b", "c"]),
        ("name", "a, b", ["a, b"]),
        ("name", "f(a,b)", ["f(a,b)"]),
        ("name", '{"a":1,"b":2}', ['{"a":1,"b":2}']),
        ("name", "[64,64]", ["[64,64]"]),
        ("file", "a/{{ seed }}.pt,${HOME}/b", ["a/{{ seed }}.pt", "${HOME}/b"]),
        ("tasks", "A,B", ["A,B"]),
        ("tasks", "[A,B],[C]", ["A,B", "C"]),
    ],
)
def test_commas_on_the_command_line(ask, key, text, expected):
    assert values(ask(**{key: text}), key) == expected


def test_sections_multiply_and_exclusions_take_away(ask):
    request = ask("""
seeds: [0, 2-3]
params: {name: "a,b"}
grid: {up.n: [1, 2]}
zip: {lr: [0.1, 0.2], h: [1, 2]}
points: [{tasks: [A, B]}, {fast: true}]
exclude: [{n: 2, lr: 1e-1}, {h: [2, 3], tasks: [A, B]}]
max_running: 2
""")
    assert values(request, "up.n", "h", "tasks", "fast") == [
        (1, 1, "A,B", False),
        (1, 1, "A", True),
        (1, 2, "A", True),
        (2, 2, "A", True),
    ]
    assert (request.targets[0][1], request.max_running, set(values(request, "name"))) == (
        (0, 2, 3),
        2,
        {"a,b"},
    )


def test_arguments_win_over_the_file(ask):
    request = ask(
        "seeds: 0-9\ngrid: {lr: [1, 2]}\nzip: {h: [1, 2], name: [a, b]}", seeds="4", lr="7", h="3,4"
    )
    assert values(request, "lr", "h", "name") == [(7, 3, "a"), (7, 4, "a"), (7, 3, "b"), (7, 4, "b")]
    assert request.targets[0][1] == (4,)


def test_a_point_may_have_its_own_resources(ask):
    request = ask("points: [{h: 1}, {h: 2, resources: {mem: 9G}, n: 2, up.resources.cpus: 3}]")
    assert [(g.job.resources.mem, g.upstream[0].job.resources.cpus) for g, _ in request.targets] == [
        (4096, 1),
        (9216, 3),
    ]


RANDOM = "random: {count: %d, seed: %d, params: {lr: {log_uniform: [1e-5, 1e-1]}%s}}"


def test_random_draws_never_change_and_survive_widening(ask):
    first = values(ask(RANDOM % (3, 0, "")), "lr")
    assert first == [0.04291, 6.702e-05, 0.008098]
    assert values(ask(RANDOM % (9, 0, ", h: {int: [1, 4]}")), "lr")[:3] == first
    assert values(ask(RANDOM % (3, 1, "")), "lr") != first


def test_random_draws_have_their_distributions(ask):
    extra = ", h: {int: [1, 4]}, name: [a, b], n: {uniform: [0.99, 0.999]}"
    rates, horizons, names, ns = zip(
        *values(ask(RANDOM % (800, 0, extra)), "lr", "h", "name", "up.n"), strict=True
    )
    decades = [math.floor(math.log10(rate)) for rate in rates]
    assert all(160 < decades.count(decade) < 240 for decade in range(-5, -1))
    assert all(160 < horizons.count(h) < 240 for h in range(1, 5))
    assert 350 < names.count("a") < 450
    assert 0.99 <= min(ns) < max(ns) <= 0.999
    assert statistics.mean(ns) == pytest.approx(0.9945, abs=3e-4)


def test_any_value_makes_a_safe_and_distinct_folder_name(ask):
    names = [
        group.name for group, _ in ask("grid: {name: ['../x', 'a/b', 'a,b', '..', 'a b', 'a@b']}").targets
    ]
    assert len(set(names)) == 6
    assert not set("".join(names)) & set("/, @")


HUNDRED = str(list(range(100)))
BAD = [
    ("gird: {}", 's.yaml:2: unknown key "gird" in the file. Did you mean "grid"?'),
    ("grid:\n  lrr: [1]", 's.yaml:3: unknown parameter "lrr" for a. Did you mean "lr"?'),
    ("grid:\n  h:\n  - 1\n  - 1.5", 's.yaml:5: h: "1.5" is not a whole number'),
    ("grid: {lr: []}", "s.yaml:2: lr has no values"),
    ("grid: {lr: '1,2'}", 's.yaml:2: lr: "1,2" is not a number'),
    ("params: {lr: [1, 2]}", "s.yaml:2: lr must be one value"),
    ("grid: {lr: [1]}\nparams: {a.lr: 2}", "s.yaml:2: a.lr is given twice"),
    ("zip: {lr: [1, 2], h: [1]}", "s.yaml:2: zip needs lists of one length, but lr has 2, h has 1"),
    ("grid: {lr: [1]}\nexclude: {lr: 2}", "s.yaml:3: this exclusion matches no point"),
    ("grid: {lr: [1]}\nexclude: {lr: 1}", "s.yaml: `exclude` leaves no point"),
    ("grid: {workers: [1, 2]}", "differ only in a.workers would be one run"),
    ("grid: {resources.mem: [1G, 2G]}", "differ only in a.resources would be one run"),
    ("params: {resources.memory: 1G}", 's.yaml:2: unknown key "memory" in resources'),
    ("params: {train.h: 1}", "s.yaml:2: train.h would have no effect"),
    ("random: {count: 2, params: {lr: {log_uniform: [0, 1]}}}", "s.yaml:2: log_uniform needs bounds above 0"),
    ("random: {count: 2, params: {lr: {uniform: [2, 1]}}}", "the lower first"),
    ("random: {count: 2, params: {lr: {loguniform: [1, 2]}}}", 'Did you mean "log_uniform"?'),
    ("random: {count: 999999999, params: {lr: [1]}}", "s.yaml: the sweep has 999,999,999 points"),
    (
        "grid: {" + ", ".join(f"{k}: {HUNDRED}" for k in ("lr", "h", "name", "file", "n")) + "}",
        "10,000,000,000 points",
    ),
    (f"seeds: 0-9999\ngrid: {{h: {HUNDRED}}}", "100 points and 1,000,000 runs"),
    ("max_running: 0", "s.yaml:2: max_running:"),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message[-30:] for _, message in BAD])
def test_a_bad_sweep_is_refused_with_its_place(ask, text, message):
    with pytest.raises(InputError) as caught:
        ask(text)
    assert message in str(caught.value)


@pytest.mark.slow
def test_a_mangled_sweep_expands_or_is_refused_but_never_crashes(ask):
    original = (
        "seeds: 0-2\ngrid: {n: [1, 2]}\nzip: {h: [1, 2], name: [a, b]}\npoints: [{resources: {mem: 1G}}]\n"
    )
    original += "exclude: [{n: 1, h: [2]}]\n" + RANDOM % (2, 0, ", tasks: [[A, B], C]")
    chance, outcomes = random.Random(0), set()
    for _ in range(300):
        text = list(original)
        place = chance.randrange(len(text))
        text[place : place + chance.choice([0, 1, 5])] = chance.choice(
            [*":-[]{},.0e~\n ", "", "[]", "{}", "null"]
        )
        try:
            outcomes.add(bool(ask("".join(text)).targets))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_shipped_sweeps_are_found_by_name(ask):
    for path in (CHECKOUT / "sweeps").glob("*.yaml"):
        assert len(submit_request(open_project(None), None, None, None, sweep=path.stem).targets) > 1
    with pytest.raises(InputError, match='Did you mean "horizon"'):
        submit_request(open_project(None), None, None, None, sweep="horizons")


def test_a_false_switch_is_left_out_or_negated(lab):
    params = "{quiet: false, use_cache: {default: true, if_false: negate}}"
    lab.configure(f"jobs: {{a: {{command: 'echo {{{{ flags }}}} >{{{{ out }}}}/words', params: {params}}}}}")
    lab("submit", "a", "use_cache=true,false")
    words = {path.read_text() for path in lab.folder.glob("outputs/hpc/**/words")}
    assert words == {"--use-cache\n", "--no-use-cache\n"}
    lab.configure("jobs: {a: {command: x, params: {n: {default: 1, if_false: negate}}}}")
    assert "hpcjobs.yaml:1: if_false needs a parameter of type bool" in lab.refuses("submit", "a")


def test_points_share_an_upstream_group_only_where_all_that_it_reads_is_the_same(tmp_path):
    (tmp_path / "hpcjobs.yaml").write_text("""
jobs:
  data: {command: 'x {{ n }} {{ score.split }}', params: {n: 1}}
  fit: {command: 'x {{ data.out }} {{ lr }} {{ init }}', params: {lr: 1, init: {type: path, default: null}}}
  warm: {command: 'x {{ steps }}', params: {steps: 1}}
  score: {command: 'x {{ fit.out }} {{ noise }}', params: {noise: 0, split: 1}}
""")
    config = open_project(tmp_path / "hpcjobs.yaml", "local")
    grid = {"data.n": [1, 2], "split": [1, 2], "fit.init": ["", "{{ warm.out }}"], "warm.steps": [1, 2]}
    grid["noise"] = [0, 1, 2]
    groups = [group for group, _ in submit_request(config, "score", None, None, sweep=grid).targets]
    assert len(groups) == 36
    assert len({group.upstream[0] for group in groups}) == 12
    for group in groups:
        alone = resolve(config, "score", group.overrides)
        assert [stage.spec for stage in with_upstream(group)] == [s.spec for s in with_upstream(alone)]
