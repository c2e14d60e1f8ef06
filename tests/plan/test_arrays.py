import itertools
import random

import pytest

from hpcjobs import InputError
from hpcjobs.plan.arrays import ArrayRules, arrays, by_dependency, tables
from hpcjobs.plan.runs import KnownStates, make_plan, runs_of
from hpcjobs.render.merging import script_kind
from hpcjobs.request import open_project, submit_request


@pytest.fixture
def target(tmp_path):
    (tmp_path / "hpcjobs.yaml").touch()
    return submit_request(open_project(tmp_path), "eval-rollout", None, {}).targets[0][0]


def started(target, done="", waiting="", running="", **options):
    """Runs are written as d, t0, t1, e0 and e1."""
    groups = runs_of([(target, [0, 1])])
    names = {run: run.job[0] + ("" if run.seed is None else str(run.seed)) for run in groups}
    known = KnownStates(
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
    def indexed(seeds, size):
        found = tables([(target, seed) for seed in seeds], lambda _: size)
        return [{index: seed for index, (_, seed) in table.rows.items()} for table in found]

    assert indexed([1, 5], 10) == [{1: 1, 5: 5}]
    assert indexed([1, 5, 9351], 2) == [{0: 1, 1: 5}, {0: 9351}]


def test_aligned_rows_share_an_array_and_others_are_split_by_parent():
    rows = {0: ["8_0"], 1: ["8_1"], 2: ["7_2", "9_0"], 3: ["7_0"], 4: ["7_0"]}
    assert by_dependency(rows) == {
        ("aftercorr:8?afterany:8",): [0, 1],
        ("afterany:7_2", "afterany:9_0"): [2],
        ("afterany:7_0",): [3, 4],
    }


def test_many_rows_with_several_parents_wait_for_whole_arrays():
    rows = {index: [f"7_{index}", f"8_{index}"] for index in range(11)}
    assert by_dependency(rows) == {("afterany:7", "afterany:8"): list(range(11))}


def laid_out(folder, job, seeds, config="", size=1001, is_capped=False, **params):
    (folder / "hpcjobs.yaml").write_text(config)
    targets = submit_request(open_project(folder), job, seeds, params, split=True).targets
    wanted = {group.run(seed) for group, asked in targets for seed in asked}
    plan = make_plan(runs_of(targets), wanted, KnownStates())
    names = (f"A{number}" for number in itertools.count())
    return plan, arrays(plan, {}, ArrayRules(script_kind, lambda _: size, names.__next__, is_capped))


def shapes(*args, **options):
    return [(len(array.indices), *array.dependencies) for array in laid_out(*args, **options)[1]]


def test_the_points_of_a_sweep_share_an_array_for_each_job(tmp_path):
    assert shapes(tmp_path, "eval-rollout", "0-2", h="1,4,16") == [
        (1,),
        (9, "afterany:A0_0"),
        (9, "aftercorr:A1?afterany:A1"),
    ]


def test_few_points_on_many_shared_runs_follow_their_parents(tmp_path):
    assert shapes(tmp_path, "eval-rollout", "0-99", k="1,2")[2:] == [(100, "aftercorr:A1?afterany:A1")] * 2


def test_under_a_cap_each_array_waits_for_all_before_it(tmp_path):
    assert shapes(tmp_path, "eval-rollout", "0-2", is_capped=True, k="1,2") == [
        (1,),
        (3, "afterany:A0"),
        (6, "afterany:A0", "afterany:A1"),
    ]


def test_in_any_sweep_each_run_starts_once_and_waits_for_all_its_upstream(tmp_path):
    config = """jobs:
      a: {command: 'x {{ flags }}', params: {p: 0}}
      b: {command: 'x {{ flags }}', params: {q: 0}, needs: a}
      all: {command: x, seeded: false, needs: b}
      c: {command: 'x {{ flags }}', params: {r: 0}, needs: [a, b, all]}"""
    chance = random.Random(0)
    for _ in range(60):
        values = {key: ",".join(map(str, range(chance.randint(1, 3)))) for key in "pqr"}
        size = chance.choice([10, 13, 1001])
        plan, found = laid_out(
            tmp_path, "c", chance.sample(range(30), chance.randint(1, 7)), config, size, **values
        )
        tasks, behind = {}, {}
        for array in found:
            assert max(array.indices) < size
            for index in array.indices:
                awaited = set()
                for kind, _, task in (need.partition("?")[0].partition(":") for need in array.dependencies):
                    task += f"_{index}" * (kind == "aftercorr")
                    awaited |= (
                        {tasks[task]}
                        if "_" in task
                        else {r for t, r in tasks.items() if t.startswith(task + "_")}
                    )
                run = array.table.run(index)
                behind[run] = awaited.union(*(behind[up] for up in awaited))
                assert behind[run] >= set(plan.upstream(run))
                assert awaited == set(plan.upstream(run)) or len(plan.upstream(run)) > 1
            tasks |= {f"{array.name}_{index}": array.table.run(index) for index in array.indices}
        assert sorted(tasks.values(), key=str) == sorted(plan.start, key=str)
