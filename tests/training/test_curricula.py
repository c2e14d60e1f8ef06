import json
import math
import re
from collections import Counter

import numpy as np
import pytest

from hpcjobs.training import AdaptiveDifficulty, Bandit, GroupResult, Lesson, Phases

KINDS = [AdaptiveDifficulty, Bandit, Phases]
LEVEL_CHANCES = {
    1: [0.45, 0.3167, 0.1833, 0.05, 0],
    3: [0.2556, 0.2611, 0.2667, 0.1611, 0.0556],
    5: [0.20, 0.15, 0.1833, 0.2167, 0.25],
}


def group(task, rewards, advantages=None, level=1):
    return GroupResult(
        Lesson(task, level), rewards, [r > 0 for r in rewards], advantages or [0] * len(rewards)
    )


def moves(curriculum, outcomes):
    """The new target, by the number of the outcome that moved it."""
    found = {}
    for number, correct in enumerate(outcomes, 1):
        before = curriculum.metrics()["difficulty/a/target"]
        curriculum.update([group("a", [correct])])
        if (target := curriculum.metrics()["difficulty/a/target"]) != before:
            found[number] = target
    return found


def weights(bandit):
    return {lesson.task: chance for lesson, chance in bandit.probabilities().items()}


def phase_changes(phases, rewards):
    found = []
    for number, reward in enumerate(rewards, 1):
        level = phases.sample().level
        phases.update([group("a", [reward], level=level)])
        if phases.sample().level != level:
            found.append(number)
    return found


def play(curriculum, batches):
    seen = []
    for batch in batches:
        lessons = [curriculum.sample() for _ in range(7)]
        rewards = [1] * 7 + [batch % 2]
        curriculum.update(group(x.task, rewards, [batch % 3] * 8, x.level) for x in lessons)
        seen += [lessons, curriculum.metrics()]
    return seen


@pytest.mark.parametrize("target", LEVEL_CHANCES)
def test_level_probabilities_have_the_right_values(target):
    stated = AdaptiveDifficulty(["a"], start=target).probabilities()
    assert [stated[Lesson("a", d)] for d in range(1, 6)] == pytest.approx(LEVEL_CHANCES[target], abs=5e-5)


@pytest.mark.parametrize("target", LEVEL_CHANCES)
def test_5000_draws_are_within_three_sigma_or_one_point(target):
    curriculum = AdaptiveDifficulty(["a"], start=target)
    counts = Counter(curriculum.sample().level for _ in range(5000))
    for level, chance in enumerate(LEVEL_CHANCES[target], 1):
        assert abs(counts[level] / 5000 - chance) <= max(3 * math.sqrt(chance * (1 - chance) / 5000), 0.01)
        assert bool(counts[level]) == bool(chance)


def test_all_correct_promotes_at_20_30_40_and_50():
    assert moves(AdaptiveDifficulty(["a"]), [1] * 100) == {20: 2, 30: 3, 40: 4, 50: 5}


def test_all_wrong_demotes_as_far_as_level_1():
    assert moves(AdaptiveDifficulty(["a"], start=5), [0] * 100) == {20: 4, 30: 3, 40: 2, 50: 1}


@pytest.mark.parametrize(("correct", "expected"), [(15, {20: 4}), (14, {}), (6, {}), (5, {20: 2})])
def test_an_accuracy_exactly_at_a_threshold_moves_the_target(correct, expected):
    assert moves(AdaptiveDifficulty(["a"], start=3), [1] * correct + [0] * (20 - correct)) == expected


@pytest.mark.parametrize(("correct", "outcome"), [(4, 0), (5, 1)])
def test_a_group_gives_one_outcome_by_strict_majority(correct, outcome):
    curriculum = AdaptiveDifficulty(["a"])
    curriculum.update([group("a", [1] * correct + [0] * (8 - correct))] * 19)
    assert curriculum.metrics()["difficulty/a/rolling_acc"] == outcome
    assert curriculum.metrics()["difficulty/a/target"] == 1


def test_each_task_has_its_own_target_and_logged_keys():
    curriculum = AdaptiveDifficulty(["a", "b"])
    curriculum.update([group("a", [1])] * 30)
    keys = ["target", "rolling_acc", "dist_d1", "dist_d3", "dist_d5"]
    right = {"a": [3, 1, 0.2556, 0.2667, 0.0556], "b": [1, 0, 0.45, 0.1833, 0]}
    expected = {f"difficulty/{t}/{key}": v for t in right for key, v in zip(keys, right[t], strict=True)}
    assert curriculum.metrics() == pytest.approx(expected, abs=5e-5)


def test_q_follows_the_mean_absolute_advantage_and_decays_when_a_task_is_absent():
    bandit = Bandit(["a", "b"])
    bandit.update([group("a", [1, 0], [1, -1]), group("a", [1, 0], [2, -2]), group("b", [1, 0], [1, -1])])
    assert [bandit.metrics()[f"bandit/{task}/q"] for task in "ab"] == pytest.approx([0.15, 0.1])
    bandit.update([group("b", [1, 0], [1, -1])])
    assert [bandit.metrics()[f"bandit/{task}/q"] for task in "ab"] == pytest.approx([0.135, 0.19])


def test_progress_is_the_signed_change_of_the_mean_reward():
    bandit, seen = Bandit(["a"], signal="progress"), []
    for batch in ([group("a", [1, 0])], [group("a", [1, 1])], [], [group("a", [0, 0])]):
        bandit.update(batch)
        seen.append(bandit.metrics()["bandit/a/q"])
    assert seen == pytest.approx([0, 0.05, 0.045, 0.0405 - 0.1])


@pytest.mark.parametrize("options", [{}, {"temperature": 0.1}, {"temperature": 0.3, "floor": 0.2}])
def test_bandit_weights_follow_the_formula(options):
    bandit = Bandit(["a", "b", "c"], **options)
    bandit.update([group("a", [1], [10]), group("b", [1], [7])])
    floor, powers = options.get("floor", 0.02), np.exp(np.array([1, 0.7, 0]) / options.get("temperature", 1))
    above = np.maximum(powers / powers.sum() - floor, 0)
    assert list(weights(bandit).values()) == pytest.approx(floor + (1 - 3 * floor) * above / above.sum())


def test_a_task_far_behind_is_still_drawn_at_the_floor():
    bandit = Bandit(["a", "b"])
    bandit.update([group("a", [1], [1e6])])
    assert weights(bandit) == pytest.approx({"a": 0.98, "b": 0.02})
    assert Counter(bandit.sample().task for _ in range(5000))["b"] / 5000 == pytest.approx(0.02, abs=0.01)


@pytest.mark.parametrize("count", [50, 60])
def test_the_bandit_is_uniform_when_the_floors_add_up_to_one(count):
    bandit = Bandit(map(str, range(count)))
    bandit.update([group("0", [1], [50])])
    assert list(weights(bandit).values()) == pytest.approx([1 / count] * count)


@pytest.mark.parametrize(
    ("rewards", "changes"),
    [
        pytest.param([1] * 2000, [500, 1000], id="at least 500 episodes, and three phases"),
        pytest.param([0.6] * 2000, [500], id="0.6 ends only the first"),
        pytest.param([0.599] * 1000, [], id="just below"),
        pytest.param([0] * 500 + [1] * 200, [620], id="the mean of the last 200"),
        pytest.param([1] * 999 + [0.99] + [1] * 300, [500, 1200], id="the second needs 1.0"),
        pytest.param([1] * 500 + [0] * 1000, [500], id="never back"),
    ],
)
def test_when_a_phase_ends(rewards, changes):
    assert phase_changes(Phases(["a"]), rewards) == changes


def test_a_new_phase_starts_with_an_empty_window():
    assert phase_changes(Phases(["a"], min_episodes=0), [1] * 500) == [200, 400]


def test_episodes_from_the_phase_before_do_not_count():
    phases = Phases(["a"])
    phases.update([group("a", [1] * 8)] * 200)
    assert phases.metrics() == {"phases/phase": 2, "phases/episodes": 0, "phases/rolling_reward": 0}


@pytest.mark.parametrize("kind", KINDS)
def test_a_restored_curriculum_goes_on_as_the_unbroken_one_does(kind):
    unbroken, restored = kind(["a", "b"], seed=1), kind(["b", "a"], seed=2)
    play(unbroken, range(11))
    restored.load_state_dict(json.loads(json.dumps(unbroken.state_dict(), allow_nan=False)))
    assert restored.metrics() == unbroken.metrics() != kind(["a", "b"]).metrics()
    assert play(restored, range(11, 30)) == play(unbroken, range(11, 30))


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_decides_the_draws(kind):
    first, again, other = (play(kind(["a", "b"], seed=seed), range(5)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("state", "name"),
    [
        (AdaptiveDifficulty(["b"]).state_dict(), "tasks"),
        (AdaptiveDifficulty(["a"], floor=[0, 0]).state_dict(), "levels"),
        (Bandit(["a"]).state_dict(), "kind"),
        (AdaptiveDifficulty(["a"]).state_dict() | {"format": 2}, "format"),
    ],
)
def test_the_state_of_another_curriculum_is_refused(state, name):
    with pytest.raises(ValueError, match=f"the saved curriculum's {name} must be"):
        AdaptiveDifficulty(["a"]).load_state_dict(state)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((Bandit, "tasks", tasks) for tasks in ("ab", [], ["a", "a"], [1], None)),
        (Bandit, "seed", -1),
        (Bandit, "signal", "reward"),
        (Bandit, "lr", 1.5),
        (Bandit, "temperature", 0),
        (Bandit, "floor", math.nan),
        (AdaptiveDifficulty, "start", 6),
        (AdaptiveDifficulty, "window", 2.5),
        (AdaptiveDifficulty, "lower_at", 0.8),
        (AdaptiveDifficulty, "floor", [0.5, 0.5]),
        (AdaptiveDifficulty, "floor", 0.1),
        (Phases, "thresholds", ["high"]),
        (Phases, "thresholds", 0.6),
        (Phases, "window", 0),
    ],
)
def test_a_bad_setting_is_refused_by_name(kind, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        kind(**{"tasks": ["a"], name: value})


def test_a_batch_with_an_unknown_task_changes_nothing():
    curriculum = AdaptiveDifficulty(["a"])
    with pytest.raises(ValueError, match=re.escape("must be one of ['a'], not 'z'")):
        curriculum.update([group("a", [1]), group("z", [1])])
    assert curriculum.state_dict() == AdaptiveDifficulty(["a"]).state_dict()


def test_a_result_copies_arrays():
    rewards = np.ones(2, np.float32)
    result = GroupResult(Lesson("a"), rewards, rewards > 0, rewards - 1)
    rewards[:] = 7
    assert json.dumps([result.rewards, result.successes]) == "[[1.0, 1.0], [true, true]]"


@pytest.mark.parametrize(
    ("rewards", "message"), [([1, 1], "lengths of rewards"), ([math.nan], "rewards must be finite")]
)
def test_a_bad_result_is_refused(rewards, message):
    with pytest.raises(ValueError, match=message):
        GroupResult(Lesson("a"), rewards, [True], [0])
