"""Logs of two attempts, each cut off by the time limit: did the second start from the beginning again?"""

import random

import pytest

from hpcjobs.records.formats import AttemptEnd, AttemptStart
from hpcjobs.supervisor.progress import Logged, _starts_over

STYLES = [
    "global_step={n}, episodic_return=[{x:.2f}]",
    "Epoch [{n}/5000] loss {x:.4f}",
    "|    total_timesteps      | {n}     |",
    " 3%|#  | {n}/900000 [00:10<10:00, 2.5it/s, train/loss={x:.3e}]",
    '{{"step": {n}, "val_acc": {x}}}',
]


def attempt(style, steps, values):
    start = AttemptStart("t", 0, "", "", 0, "", None, "", {}, {}, {})
    text = "\n".join(style.format(n=n, x=x) for n, x in zip(steps, values, strict=False))
    return Logged(start, AttemptEnd("failed", "time-limit", "", 100), text, "")


def curve(chance, length, slope=0.01):
    return [1 + slope * n + chance.gauss(0, 0.01) for n in range(length)]


@pytest.mark.parametrize("style", STYLES)
def test_only_a_training_that_begins_again_is_a_start_from_zero(style):
    chance = random.Random(style)
    for _ in range(50):
        stride, count = chance.choice([1, 10, 2048]), chance.randint(20, 60)
        steps, values = range(stride, 2 * count * stride + 1, stride), curve(chance, 2 * count)
        first, saved = attempt(style, steps[:count], values), chance.randint(1, count)
        assert _starts_over(first, attempt(style, steps[: chance.randint(9, count)], curve(chance, count)))
        assert not _starts_over(first, attempt(style, steps[saved : saved + count], values[saved:]))
        assert not _starts_over(first, attempt(style, steps, values))  # It counts through what it skips.


@pytest.mark.parametrize("slope", [0.01, 0])
def test_a_program_that_resumes_may_count_its_episodes_from_one(slope):
    chance, style = random.Random(0), "episode {n} return {x:.4f}"
    for _ in range(200):
        count = chance.randint(5, 60)
        steps, values = range(1, count + 1), curve(chance, 2 * count, slope)
        assert not _starts_over(attempt(style, steps, values), attempt(style, steps, values[count:]))
        assert _starts_over(attempt(style, steps, values), attempt(style, steps, values))
