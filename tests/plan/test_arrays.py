import pytest

from hpcjobs import InputError
from hpcjobs.plan.arrays import Standing, by_dependency, make_plan, runs_of, tables
from hpcjobs.plan.overrides import resolve_request
from hpcjobs.request import open_project


@pytest.fixture
def target(tmp_path):
    (tmp_path / "hpcjobs.yaml").touch()
    return resolve_request(open_project(tmp_path), "eval-rollout", {})


def started(target, done="", waiting="", running="", **options):
    """Runs are written as d, t0, t1, e0 and e1."""
    groups = runs_of([(target, [0, 1])])
    names = {run: run.job[0] + ("" if run.seed is None else str(run.seed)) for run in groups}
    known = Standing(
        *({run for run in groups if names[run] in text.split()} for text in (done, waiting, running))
    )
    plan = make_plan(groups, {target.run(0), target.run(1)}, known, **options)
    return " ".join(names[run] for run in plan.start)


def test_only_what_is_needed_starts(target):
    assert started(target) == "d t0 t1 e0 e1"
    assert started(target, done="d t0 e0", running="t1") == "e1"
    assert started(target, done="e0 e1") == ""
    assert started(target, done="d t0 t1 e0 e1", force=True) == "e0 e1"


def test_redoing_a_shared_run_redoes_what_was_asked_for_on_top_of_it(target):
    assert started(target, done="t0 e0") == "d t0 t1 e0 e1"


def test_a_run_that_waits_behind_a_failed_one_is_replaced(target):
    assert started(target, done="d t0 e0", waiting="e1") == "t1 e1"


def test_no_deps_and_force_refuse_what_they_cannot_do(target):
    with pytest.raises(InputError, match="hpcjobs submit train --seeds 1"):
        started(target, done="d t0", deps=False)
    with pytest.raises(InputError, match="still live"):
        started(target, running="e0", force=True)


def test_the_index_is_the_seed_where_it_can_be(target):
    assert [dict(t.seeds) for t in tables(target, [1, 5], 10)] == [{1: 1, 5: 5}]
    assert [dict(t.seeds) for t in tables(target, [1, 5, 9351], 2)] == [{0: 1, 1: 5}, {0: 9351}]


def test_aligned_rows_share_an_array_and_others_are_split_by_parent():
    rows = {0: ["7_0", "8_0"], 1: ["7_0", "8_1"], 2: ["7_0", "9_0"], 3: ["7_0"]}
    assert by_dependency(rows) == {
        ("aftercorr:8", "afterok:7_0"): [0, 1],
        ("afterok:7_0", "afterok:9_0"): [2],
        ("afterok:7_0",): [3],
    }
