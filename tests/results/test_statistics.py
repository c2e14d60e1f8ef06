"""Known values, and simulations of how often the methods are right."""

import numpy
import pytest
from scipy import stats

from hpcjobs.records.rows import Episodes, Score, episodes_of
from hpcjobs.results.significance import (
    Pairing,
    bootstrap_iqm,
    difference_from_baseline,
    difference_of_groups,
    holm,
    iqm,
    iqm_interval,
    mcnemar,
    newcombe,
    probability_of_improvement,
    seeds_needed,
)
from hpcjobs.results.statistics import estimate, t95, t_interval, wilson

X = numpy.array([[0.9, 0.5, 0.1, 0.7], [0.8, 0.6, 0, 0.7], [1, 0.4, 0.2, 0.3]])
Y = numpy.array([[0.8, 0.5, 0, 0.2], [0.7, 0.3, 0, 0.9], [0.6, 0.4, 0.1, 0.4]])


def near(expected):
    return pytest.approx(expected, abs=1e-6)


def plain(*values):
    return [Score(value) for value in values]


def counted(successes, episodes=100):
    return [Score(int(n) / episodes, Episodes(episodes, episodes)) for n in successes]


def on_shared_starts(outcomes):
    """From seeds by starts by rollouts."""
    named = (
        [(("task", str(n)), won) for n, each in enumerate(seed) for won in each] for seed in outcomes.tolist()
    )
    return [Score(seed.mean(), episodes_of(own, True)) for seed, own in zip(outcomes, named, strict=True)]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((8, 10), (0.490162, 0.943318)),
        ((0, 10), (0, 0.277533)),
        ((45, 50), (0.786398, 0.956524)),
        ((81, 263), (0.255289, 0.366210)),
        ((15, 148), (0.062386, 0.160487)),
        ((1, 29), (0.006113, 0.171755)),
    ],
)
def test_wilson(counts, expected):
    assert wilson(*counts) == near(expected)


def test_newcombe():
    assert newcombe((56, 70), (48, 80)) == near((0.052431, 0.333873))


def test_mcnemar():
    assert [mcnemar(10, 2), mcnemar(5, 15), mcnemar(3, 3), mcnemar(0, 0)] == near([0.038574, 0.041389, 1, 1])


def test_t_over_seeds():
    assert t_interval([0.62, 0.70, 0.58]) == near((0.481550, 0.785117))


def test_welch():
    found = difference_of_groups(plain(0.62, 0.70, 0.58), plain(0.50, 0.44, 0.56))
    assert (found.p, *found.ci) == near((0.054293, -0.003956, 0.270622))


def test_figures_across_tasks():
    assert iqm(X) == near(0.533333)
    assert bootstrap_iqm(X) == pytest.approx((0.4167, 0.6333), abs=0.001)
    assert probability_of_improvement(X, Y) == near(0.75)


def test_holm_keeps_the_order_and_never_lets_a_larger_p_overtake():
    assert holm([0.04, 0.01, 0.03, 0.6]) == near([0.09, 0.04, 0.09, 0.6])


def test_tests_agree_with_scipy_on_uneven_groups():
    random = numpy.random.default_rng(0)
    for _ in range(50):
        a, b = (random.normal(size=random.integers(2, 9)) * random.uniform(0.1, 5) for _ in range(2))
        for ours, theirs in [
            (difference_of_groups(plain(*a), plain(*b)), stats.ttest_ind(a, b, equal_var=False)),
            (difference_from_baseline(plain(*a), 0), stats.ttest_1samp(a, 0)),
        ]:
            assert (ours.p, *ours.ci) == near((theirs.pvalue, *theirs.confidence_interval()))


def test_the_interval_leaves_out_zero_exactly_when_p_is_small():
    random = numpy.random.default_rng(0)
    for _ in range(300):
        a, b = (counted(random.binomial(20, random.uniform(), 3), 20) for _ in range(2))
        for found in (difference_of_groups(a, b), difference_from_baseline(a, random.uniform())):
            assert (found.p < 0.05) == (not found.ci[0] <= 0 <= found.ci[1])


@pytest.mark.parametrize(("effect", "seeds"), [(0.5, 64), (0.8, 26), (1, 17), (2, 6)])
def test_seeds_needed_are_those_of_the_power_tables(effect, seeds):
    assert seeds_needed(effect, [plain(-1, 0, 1)] * 2) == seeds


def coverage(random, rates, mean):
    intervals = (estimate(counted(study)).ci for study in random.binomial(100, rates))
    return numpy.mean([low <= mean <= high for low, high in intervals])


def test_the_default_interval_covers_the_truth_at_three_seeds():
    random = numpy.random.default_rng(0)
    assert 0.93 <= coverage(random, random.normal(0.6, 0.1, (10_000, 3)).clip(0, 1), 0.6) <= 0.97


def test_near_a_rate_of_one_it_covers_nine_in_ten():
    random = numpy.random.default_rng(0)
    rates = random.beta(17.1, 0.9, (10_000, 3))  # Mean 0.95, spread 0.05.
    assert coverage(random, rates, 0.95) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(("between_seeds", "noise", "rollouts"), [(0, 0, 4), (0, 1, 1), (0.5, 1, 4)])
def test_it_covers_the_truth_on_shared_starts(between_seeds, noise, rollouts):
    """Three seeds meet the same 25 starts. With no noise, every rollout of every seed replays one outcome."""
    random, covered = numpy.random.default_rng(0), []
    for _ in range(2000):
        ease = random.normal(0, 1.5, (25, 1)) + random.normal(0, between_seeds, (3, 1, 1))
        low, high = estimate(
            on_shared_starts(1.0 * (noise * random.logistic(size=(3, 25, rollouts)) < ease))
        ).ci
        covered.append(low <= 0.5 <= high)
    assert numpy.mean(covered) >= 0.95


def test_the_interval_of_the_iqm_covers_the_truth_at_three_seeds():
    random, means = numpy.random.default_rng(0), numpy.linspace(0.3, 0.7, 5)
    intervals = [iqm_interval(random.normal(means, 0.1, (3, 5))) for _ in range(100)]
    assert numpy.mean([low <= 0.5 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("between_seeds", "between_starts"), [(0, 0), (0.5, 0), (0, 1.5), (0.5, 1.5)])
def test_equal_methods_on_shared_starts_are_seldom_called_different(between_seeds, between_starts):
    """`between_starts` is how much a start suits one method, for all of its seeds."""
    random, alarms = numpy.random.default_rng(0), []
    for _ in range(1000):
        ease = random.normal(0, 1.5, 50)
        odds = (
            ease + random.normal(0, between_starts, 50) + random.normal(0, between_seeds, (3, 1))
            for _ in range(2)
        )
        a, b = ((random.logistic(size=(3, 50)) < side).astype(float) for side in odds)
        starts = Pairing(a, b, ["task"] * 50).variance()
        alarms.append(
            difference_of_groups(on_shared_starts(a[..., None]), on_shared_starts(b[..., None]), starts).p
            < 0.05
        )
    assert numpy.mean(alarms) <= 0.06


def test_t_points_are_those_of_the_tables():
    assert [t95(1), t95(2), t95(30)] == near([12.706205, 4.302653, 2.042272])
