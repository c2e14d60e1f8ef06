"""Each start is evidence once, however often it is replayed, and an interval says no more than is known."""

import pytest
from rollout_results import rollout

TWELVE_OF_TWENTY = pytest.approx([0.387, 0.781], abs=5e-4)


def test_seeds_that_tie_and_name_no_starts_count_as_one(desk):
    desk.study(a=[{"success": 0.6, "episodes": 20}] * 5)
    done = desk("collect", "--strict")
    (group,) = desk.groups()
    assert (group["n"], group["mean"], group["ci"], done.stderr) == (5, 0.6, TWELVE_OF_TWENTY, "")
    assert "would need more episodes" in desk("compare", "--baseline", "0.45").stdout
    assert desk.comparisons("--baseline", "0.45")[0]["verdict"] == "not enough evidence"


@pytest.mark.parametrize("start", ["start_seed", "episode"])
def test_rollouts_from_one_start_count_as_one(desk, start):
    rows = [{start: n, "rollout": k, "success": n < 12} for n in range(20) for k in range(8)]
    desk.study(a=[rows, rows])
    assert desk.groups("--strict")[0]["ci"] == TWELVE_OF_TWENTY
    assert desk.comparisons("--baseline", "0.45")[0]["verdict"] == "not enough evidence"


def test_seeds_on_the_same_starts_add_none_and_seeds_on_others_do(desk):
    desk.study(a=[rollout(12, range(20))] * 3, b=[rollout(12, range(n, n + 20)) for n in (0, 20, 40)])
    same, others = desk.groups()
    assert same["ci"] == same["tasks"]["Push"]["ci"] == TWELVE_OF_TWENTY
    assert others["ci"] == pytest.approx([0.474, 0.714], abs=5e-4)


def test_a_tie_with_no_episodes_has_no_interval(desk):
    desk.study(a=[0.333, 0.333])
    (group,) = desk.groups("--strict")
    assert (group["mean"], group["ci"]) == (0.333, None)


@pytest.mark.parametrize(
    ("metric", "values", "limits"),
    [("success", (0.1, 0.9), [0, 1]), ("pc_success", (10, 90), [0, 100]), ("loss", (0.1, 0.9), [0, 5.5825])],
)
def test_an_interval_stays_in_the_range_of_its_metric(desk, metric, values, limits):
    desk.study(a=[{metric: value} for value in values])
    assert desk.groups()[0]["ci"] == pytest.approx(limits, abs=1e-4)


def test_a_difference_of_rates_is_at_most_one(desk):
    a, b = ([[{"start_seed": n, "success": won} for n in range(6)]] * 2 for won in (0, 1))
    desk.study(a=a, b=b)
    (found,) = desk.comparisons()
    assert 0 < found["ci"][0] < found["ci"][1] == 1
    assert "1,000 seeds" not in desk("compare").stdout


def test_a_seed_for_each_episode_names_its_start(desk):
    def played(won):
        return [{"episode_ix": n, "seed": 1000 + n, "success": n < won} for n in range(20)]

    desk.study(
        a=[played(won) for won in (11, 12, 13)], b=[{"per_episode": played(won)} for won in (11, 12, 13)]
    )
    assert desk.groups("method=a")[0]["ci"] == TWELVE_OF_TWENTY
    assert desk.groups("method=b", "--metric", "per_episode.success")[0]["ci"] == TWELVE_OF_TWENTY


def test_episodes_that_differ_in_another_column_are_no_repeats(desk):
    desk.write("r.csv", "suite,task_id,episode,success\na,0,0,1\na,0,1,1\nb,0,0,1\nb,0,1,0\n")
    assert desk.groups("--metric", "success:mean", pattern="r.csv")[0]["mean"] == 0.75
